from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, log_softmax

import owl
from owl import neural as N

Y = np.array([[2.0, -1.0, 0.5], [0.3, 0.1, -4.0]])
SOFT = np.array([[0.25, 0.75, 0], [0.5, 0.1, 0.4]])


@pytest.mark.parametrize(
    ("loss", "targets", "expected"),
    [
        (N.cross_entropy, [2, 0], -log_softmax(Y, 1)[[0, 1], [2, 0]].mean()),
        (N.cross_entropy, [[2.0], [0.0]], -log_softmax(Y, 1)[[0, 1], [2, 0]].mean()),
        (N.cross_entropy, [[0, 0, 0], [1, 0, 0]], -log_softmax(Y, 1)[1, 0] / 2),
        (N.cross_entropy, SOFT, -(SOFT * log_softmax(Y, 1)).sum() / 2),
        (
            N.binary_cross_entropy,
            SOFT,
            -np.mean(SOFT * np.log(expit(Y)) + (1 - SOFT) * np.log(1 - expit(Y))),
        ),
        (partial(N.cross_entropy, ignore=-100), [-100, 1], -log_softmax(Y, 1)[1, 1]),
        (partial(N.cross_entropy, ignore=0), [0, 0], 0),
        (
            partial(N.cross_entropy, ignore=9, smoothing=0.3),
            [2, 9],
            -log_softmax(Y[0]) @ [0.1, 0.1, 0.8],
        ),
        (
            partial(N.cross_entropy, smoothing=0.3),
            [[0, 0, 0], [1, 0, 0]],
            -log_softmax(Y[1]) @ [0.8, 0.1, 0.1] / 2,
        ),
        (
            partial(N.binary_cross_entropy, ignore=-1, smoothing=0.2),
            [[1, -1, -1], [-1, 0, -1]],
            -np.log(expit([2, -2, 0.1, -0.1])) @ [0.9, 0.1, 0.1, 0.9] / 2,
        ),
        (N.hinge, [[1, 1, -1], [1, -1, -1]], (0 + 2 + 1.5 + 0.7 + 1.1 + 0) / 6),
        (N.hinge, [0, 1], (0 + 1.2) / 2),
        (N.squared_error, SOFT, np.mean((Y - SOFT) ** 2)),
        (N.absolute_error, SOFT + 0.05, np.mean(np.abs(Y - SOFT - 0.05))),  # away from the kink
    ],
)
def test_values_and_slopes(loss, targets, expected):
    targets = np.array(targets)
    assert_allclose([loss(Y, targets), owl.compile(loss)(Y, targets)], expected, rtol=1e-13)
    assert loss(np.float32(Y), targets).dtype == np.float32
    owl.check_grads(lambda y: loss(y, targets), Y)


def test_extreme_logits():
    logits = np.float32([[1e4, 0, -np.inf]])
    assert N.cross_entropy(logits, [1]) == N.cross_entropy(logits, [[0, 1, 0]]) == 1e4
    assert owl.grad(N.cross_entropy)(logits, [1]).tolist() == [[1, -1, 0]]
    assert N.binary_cross_entropy(np.float32([1e4, -1e4]), [0, 0]) == 5e3
    assert owl.grad(N.binary_cross_entropy)(np.zeros(1), [1]) == -0.5


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("logit", [-np.inf, np.inf])
@pytest.mark.parametrize("target", [0, 0.25, 1])
def test_infinite_logits_give_the_limit(dtype, logit, target):
    logits, targets = np.array([logit, 0], dtype), np.array([target, 1], dtype)
    value = np.log(2) / 2 if target == expit(logit) else np.inf
    gradient = (expit(logits) - targets) / 2
    for driver in (owl.value_and_grad, lambda f: owl.compile(owl.value_and_grad(f))):
        found = driver(N.binary_cross_entropy)(logits, targets)
        assert_allclose(found[0], value, rtol=1e-6)
        assert found[1].tolist() == gradient.tolist()
    assert owl.jacobianv(N.binary_cross_entropy)(logits, np.ones(2), targets) == gradient.sum()
    assert owl.hessian(N.binary_cross_entropy)(logits, targets).tolist() == [[0, 0], [0, 0.125]]


def test_the_logits_of_an_ignored_label_do_not_matter():
    logits = np.array([[[0, 0], [np.nan, np.inf]]])
    loss = owl.value_and_grad(partial(N.cross_entropy, ignore=-1, smoothing=0.5))
    for run in (loss, owl.compile(loss)):
        value, gradient = run(logits, np.array([[1, -1]]))
        assert value == np.log(2)
        assert gradient.tolist() == [[[0.25, -0.25], [0, 0]]]


def test_a_column_is_not_broadcast_against_a_vector():
    assert N.squared_error([[1.0], [2.0]], [1, 2]) == 0


def test_single_numbers():
    assert N.cross_entropy([0, 0], 1) == np.log(2)
    assert N.cross_entropy([0, 0], np.uint8(1), ignore=-100) == np.log(2)
    assert N.binary_cross_entropy(0.0, 1, ignore=-1) == np.log(2)
    assert owl.grad(N.squared_error)(3.0, 1) == 4


def test_complex_numbers_are_refused():
    for outputs, targets in [([1.0], [1j]), ([1j], [0.0])]:
        with pytest.raises(TypeError, match="must be real"):
            N.squared_error(outputs, targets)


def test_gradients_for_each_sample():
    gradients = owl.vmap(owl.grad(N.cross_entropy))(Y, np.array([2, 0]))
    ignoring = owl.vmap(owl.grad(partial(N.cross_entropy, ignore=2)))(Y, np.array([2, 0]))
    assert_allclose(ignoring, gradients * [[0], [1]])
    assert_allclose(gradients, np.exp(log_softmax(Y, 1)) - np.eye(3)[[2, 0]])


@pytest.mark.parametrize(
    ("loss", "outputs", "targets", "message"),
    [
        (N.cross_entropy, Y, [0, 3], "label 3 is out of range.* 0 to 2"),
        (N.cross_entropy, Y, [0, -1], "label -1"),
        (N.cross_entropy, Y, [0, 0.5], "label 0.5"),
        (owl.compile(N.cross_entropy), Y, [0, 3], "label 3"),
        (N.cross_entropy, Y, [0, 1, 2], r"labels must have \(2,\)"),
        (partial(N.cross_entropy, ignore=-100), Y, [0, -1], "label -1"),
        (partial(N.cross_entropy, ignore=-100), Y, SOFT, "ignore needs labels"),
        (partial(N.cross_entropy, smoothing=1.5), Y, [0, 1], "smoothing is 1.5"),
        (N.cross_entropy, Y, Y, "between 0 and 1"),
        (N.cross_entropy, Y, [[1, 0, 1], [0, 1, 0]], "several classes, use binary"),
        (N.cross_entropy, Y[:, :1], [0, 0], "use binary_cross_entropy"),
        (N.binary_cross_entropy, Y[:, :1], [-1, 1], "between 0 and 1"),
        (N.hinge, Y[:, :1], [0, 1], "-1 or 1"),
        (N.squared_error, Y, Y[0], r"shape \(2, 3\), but the targets \(3,\)"),
    ],
)
def test_errors(loss, outputs, targets, message):
    with pytest.raises(ValueError, match=message):
        loss(outputs, np.array(targets))
