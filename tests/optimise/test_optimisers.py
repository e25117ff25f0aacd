"""The optimisers and schedules, against the formulas of their papers."""

import math
import pickle
from collections import namedtuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import owl
from owl import optimise
from owl.optimise import SGD, Adagrad, Adam, AdamW, RMSprop


def momentum(w, g, t, memory, nesterov=False):
    memory["v"] = 0.8 * memory.get("v", 0) + g
    return w - 0.1 * (g + 0.8 * memory["v"] if nesterov else memory["v"])


def adagrad(w, g, t, memory):
    memory["s"] = memory.get("s", 0) + g**2
    return w - 0.1 * g / (np.sqrt(memory["s"]) + 0.01)


def rmsprop(w, g, t, memory, momentum=0):
    memory["s"] = 0.9 * memory.get("s", 0) + 0.1 * g**2
    memory["v"] = momentum * memory.get("v", 0) + g / (np.sqrt(memory["s"]) + 0.01)
    return w - 0.1 * memory["v"]


def adam(w, g, t, memory, decay=0):
    memory["m"] = 0.7 * memory.get("m", 0) + 0.3 * g
    memory["v"] = 0.9 * memory.get("v", 0) + 0.1 * g**2
    m, v = memory["m"] / (1 - 0.7**t), memory["v"] / (1 - 0.9**t)
    return w - 0.1 * (m / (np.sqrt(v) + 0.01) + decay * w)


def clipped_and_penalised(w, g, t, memory):
    g = np.clip(g, -1, 1)
    return w - 0.1 * (g * min(1, 1.5 / np.linalg.norm(g)) + 0.2 * np.sign(w) + 0.3 * w)


ADAM = {"beta1": 0.7, "beta2": 0.9, "epsilon": 0.01}
CASES = [
    (SGD(0.1), lambda w, g, *_: w - 0.1 * g),
    (SGD(optimise.StepDecay(1, 2, factor=0.5)), lambda w, g, t, _: w - 0.5 ** ((t - 1) // 2) * g),
    (SGD(0.1, momentum=0.8), momentum),
    (SGD(0.1, momentum=0.8, nesterov=True), lambda *args: momentum(*args, nesterov=True)),
    (SGD(0.1, clip_value=1, clip_norm=1.5, l1=0.2, l2=0.3), clipped_and_penalised),
    (Adagrad(0.1, epsilon=0.01), adagrad),
    (RMSprop(0.1, decay=0.9, epsilon=0.01), rmsprop),
    (RMSprop(0.1, decay=0.9, epsilon=0.01, momentum=0.5), lambda *args: rmsprop(*args, 0.5)),
    (Adam(np.float64(0.1), **ADAM), adam),
    (AdamW(0.1, weight_decay=0.2, **ADAM), lambda *args: adam(*args, decay=0.2)),
]
Pair = namedtuple("Pair", "matrix number")


def nested(flat):
    return {"a": [flat[:2]], "b": Pair(flat[2:6].reshape(2, 2), flat[6]), "none": None}


def flattened(tree):
    return np.hstack([tree["a"][0], tree["b"].matrix.ravel(), tree["b"].number])


@pytest.mark.parametrize("wrapper", [lambda f: f, owl.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("optimiser", "formula"), CASES, ids=range(len(CASES)))
def test_steps(optimiser, formula, dtype, wrapper, rng):
    expected, memory = rng.normal(size=7).astype(dtype).astype(float), {}
    w, update = nested(expected.astype(dtype)), wrapper(optimiser.update)
    state = optimiser.init(w)
    for t in range(1, 7):
        g = rng.normal(size=7) * (0.1 if t % 2 else 2)
        w, state = update(w, nested(g), state)
        expected = formula(expected, g, t, memory)
        assert_allclose(flattened(w), expected, atol=40 * np.finfo(dtype).eps, rtol=0)
    assert flattened(w).dtype == dtype
    assert state["step"] == 6
    assert pickle.loads(pickle.dumps(optimiser)) == optimiser


def test_no_argument_is_changed():
    w, g, optimiser = np.ones(3), np.ones(3), Adam(l2=0.1, clip_norm=0.1)
    state = optimiser.init(w)
    optimiser.update(w, g, state)
    assert_array_equal([w, g, state["mean"] + 1, state["squares"] + 1], 1)
    assert state["step"] == 0


def test_a_step_can_be_differentiated_in_its_rate():
    def loss_after_a_step(rate):
        w, _ = SGD().update(np.ones(2), np.array([1.0, 2]), SGD().init(np.ones(2)), rate=rate)
        return np.sum(w**2)

    assert owl.grad(loss_after_a_step)(0.25) == pytest.approx(-2 * (0.75 + 2 * 0.5))


def test_clipping_survives_huge_and_zero_gradients():
    optimiser, w = SGD(1, clip_norm=5), np.zeros(2, np.float32)
    for gradient, expected in [([3e30, 4e30], [-3, -4]), ([0, 0], [0, 0])]:
        assert_allclose(
            optimiser.update(w, np.float32(gradient), optimiser.init(w))[0], expected, 1e-6
        )


def test_moments_decay_to_zero_and_not_to_slow_subnormal_numbers():
    optimiser, w = Adam(), np.zeros(2, np.float32)
    state = optimiser.init(w) | {"mean": np.float32([1.2e-38, 1e-30])}
    assert_allclose(optimiser.update(w, w, state)[1]["mean"], [0, 0.9e-30], rtol=1e-6)


@pytest.mark.parametrize(
    ("schedule", "formula"),
    [
        (optimise.StepDecay(2, 3, factor=0.5), lambda t: 2 * 0.5 ** (t // 3)),
        (optimise.ExponentialDecay(2, 3, factor=0.5), lambda t: 2 * 0.5 ** (t / 3)),
        (optimise.LinearDecay(2, 4, final=1), lambda t: max(2 - t / 4, 1)),
        (optimise.CosineDecay(3, 5, final=1), lambda t: 2 + math.cos(math.pi * min(t, 5) / 5)),
        (optimise.Warmup(2, 4), lambda t: min((t + 1) / 2, 2)),
        (
            optimise.Warmup(lambda t: 1 / (t + 1), 2),
            lambda t: (t + 1) / 2 if t < 2 else 1 / (t - 1),
        ),
    ],
)
def test_schedules(schedule, formula):
    compiled = owl.compile(schedule)
    for t in range(10):
        assert_allclose([schedule(t), compiled(np.int64(t))], formula(t), rtol=1e-14)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Adam(-1), ValueError, "Adam: rate is -1"),
        (lambda: Adam([np.ones(2)]), TypeError, "rate is"),
        (lambda: Adam(optimise.CosineDecay), TypeError, r"write CosineDecay\(\.\.\.\)"),
        (lambda: Adam(beta2=1), ValueError, "beta2 is 1, but must be at least 0 and less than 1"),
        (lambda: SGD(clip_norm=0), ValueError, "clip_norm"),
        (lambda: SGD(l2=math.nan), ValueError, "l2"),
        (lambda: SGD(nesterov=True), ValueError, "needs a momentum"),
        (lambda: SGD(momentum=0.5, nesterov=0.9), TypeError, "True or False"),
        (lambda: SGD().update(1.0, 1.0, {"step": 0}, rate=np.ones(2)), ValueError, "a number"),
        (lambda: optimise.StepDecay(1, 0.5), TypeError, "every is 0.5"),
        (lambda: optimise.Optimiser(1).init(1.0), TypeError, "base class"),
        (lambda: SGD().init(np.ones(2, complex)), TypeError, "complex"),
        (lambda: SGD().update(1.0, 1j, {"step": 0}), TypeError, "real numbers"),
        (lambda: Adam().update(1.0, 1.0, SGD().init(1.0)), ValueError, "state must come from"),
        (lambda: SGD().update(np.ones(2), 1.0, {"step": 0}), ValueError, r"shape \(2,\)"),
        (lambda: SGD().update({"a": 1.0}, {"b": 1.0}, {"step": 0}), ValueError, "nested like"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
