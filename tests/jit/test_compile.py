import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import array_api_strict
import numpy as np
import pytest
from support.arrays import LAYOUTS, assert_close, assert_same

import owl
from owl import maths as M
from owl._jit import MOST_SIGNATURES
from owl._util.containers import flatten

X, V = np.array([0.5, -1.0, 2.0]), np.array([1.0, 2.0, -1.0])


def energy(x):
    return np.sum(np.sin(x[1:] * x[:-1])) * M.l2norm(x)


@owl.compile
def decorated(x):
    return x * 2


@pytest.mark.parametrize(
    ("name", "args"),
    [(name, (X,)) for name in "grad jacobian hessian laplacian value_and_gradhessian".split()]
    + [(name, (X, V)) for name in ("jacobianv", "hessianv", "value_and_gradhessianv")]
    + [("jacobian_tv", (X, 2.0)), ("vmap", (np.stack([X, V]),)), ("compile", (X,))],
)
def test_composes_with_every_transformation_in_either_order(name, args):
    transform = getattr(owl, name)
    expected = flatten(transform(energy)(*args))[0]
    for composed in (owl.compile(transform(energy)), transform(owl.compile(energy))):
        for actual, value in zip(flatten(composed(*args))[0], expected, strict=True):
            assert_close(actual, value)


def test_stop_gradient_and_kinks_survive():
    fast = owl.compile(lambda x: np.sum(x * owl.stop_gradient(x)) + M.l2norm(x - X))
    fast(X)
    assert_same(owl.grad(fast)(X), X)


def test_nested_containers_and_static_values():
    def f(p, mode, *, scale, absent=None):
        y = p["a"][0] * scale if mode == "scale" else p["a"][0] + p["b"]
        return {"y": y, "rest": (mode, len(y), None, [p["b"], 1.5])}

    fast, p = owl.compile(f), {"a": [X], "b": 2.0}
    result = fast(p, "scale", scale=3)
    assert_same(result["y"], 3 * X)
    assert result["rest"] == ("scale", 3, None, [2.0, 1.5])
    assert_same(fast({"b": 5.0, "a": [X]}, "add", scale=3)["y"], X + 5)


def test_slices_functions_and_generators_are_static(rng):
    fast = owl.compile(lambda x, part, f, seed: (f(x[part]), M.uniform(9, seed=seed)))
    first, second = fast(X, slice(1), M.neg, rng), fast(X, slice(2), M.sqr, rng)
    assert_same([*first[0], *second[0]], [-0.5, 0.25, 1])
    assert not np.array_equal(fast(X, slice(1), M.neg, rng)[1], first[1])


def test_each_print_happens_on_each_call(capsys):
    fast = owl.compile(lambda x: M.print(x) + M.print(x))
    assert [fast(1.0), fast(2.0)] == [2, 4]
    assert capsys.readouterr().out.split() == ["1.0", "1.0", "2.0", "2.0"]


def test_traced_once_for_each_signature(traces):
    fast, single = owl.compile(lambda x, a: x * a), X.astype(np.float32)
    calls = [(X, 2.0), (V, 3.0), (single, 2.0), (X[:2], 2.0), (X, 1), (X, True), (X, 2), (X, V)]
    for args in [*calls, (single, np.float64(2)), *calls]:
        assert_same(fast(*args), args[0] * args[1])
    assert len(traces) == 8


def test_the_cache_is_bounded_and_keeps_what_is_in_use(traces):
    fast = owl.compile(lambda x, n: x * n)
    for n in range(2 * MOST_SIGNATURES):
        fast(X, n)
        fast(X, 0)
    assert len(traces) == 2 * MOST_SIGNATURES
    assert len(fast._sites) == MOST_SIGNATURES


@pytest.mark.parametrize("layout", LAYOUTS)
def test_awkward_arguments(layout):
    x = LAYOUTS[layout](np.outer(X, V[:2]))
    fast = owl.compile(lambda x: x[1] - x.T[0, :2])
    for _ in range(2):
        assert_same(fast(x), x[1] - x.T[0, :2], float)


def test_empty_arrays():
    def f(x):
        return x * 2, x.sum(0), x.T @ x, np.concatenate([x, np.ones((1, 2))])

    for actual, expected in zip(owl.compile(f)(np.ones((0, 2))), f(np.ones((0, 2))), strict=True):
        assert_same(actual, expected)


@pytest.mark.parametrize("size", [2, 5000])
def test_frozen_arrays_are_frozen_whole(size):
    weights = np.ones(size)
    fast = owl.compile(
        lambda x: (x * weights + weights.sum() * x + weights[::-1], weights), frozen=True
    )
    x = np.ones(size)
    owl.vjp(fast, x)  # traces it, but builds no program yet
    weights[:] = 100
    for y, same in (fast(x), fast(x), owl.vjp(fast, x)[0]):
        assert_same(y, np.full(size, size + 2.0))
        assert_same(same, x)
        same[:] = -1


def test_a_captured_traced_value_is_a_hidden_input():
    state = {}
    fast = owl.compile(lambda x: (np.sum(x * state["w"] ** 2), state["w"]))

    def f(w):
        state["w"] = w
        return sum(fast(X))

    assert [owl.grad(f)(w) for w in (1.0, 3.0)] == [4, 10]
    assert owl.compile(f, frozen=True)(2.0) == 8
    assert_same(owl.vmap(f)(V), 1.5 * V**2 + V)


def test_random_numbers(rng):
    def f(x):
        M.gaussian(1)
        return M.gaussian(50), M.dropout(x), M.uniform(50, seed=rng), M.gaussian(50, x, seed=4)

    fast, x = owl.compile(f), np.ones(50)
    for wrapped in (fast, owl.compile(lambda _: fast(x)), lambda x: owl.vjp(fast, x)[0]):
        pairs = zip(wrapped(x), wrapped(x), strict=True)
        assert [np.array_equal(a, b) for a, b in pairs] == [False, False, False, True]
    owl.seed(1)
    eager = f(x)
    owl.seed(1)
    compiled = fast(x)
    for i in (0, 1, 3):
        assert_same(compiled[i], eager[i])


def test_one_derivative_sees_one_draw():
    value, gradient = owl.compile(owl.value_and_grad(lambda x: M.sum(M.dropout(x))))(np.ones(99))
    assert value == gradient.sum()


def test_a_graph_refuses_a_branch_at_its_line():
    def f(x):
        if x.sum() > 0:
            return x
        return -x

    line = r"test_compile.py, line \d+: if x.sum\(\) > 0:.*owl.cond, owl.while_loop"
    assert_same(owl.compile(f)(-X), X)
    with pytest.raises(TypeError, match=line):
        owl.compile(f, frozen=True).graph(X)
    with pytest.raises(TypeError, match=line):
        owl.compile(f).graph(X)


def test_misuse():
    with pytest.raises(TypeError, match="expected a function"):
        owl.compile(X)
    with pytest.raises(TypeError, match="returns a set, but results must be arrays"):
        owl.compile(lambda x: {x.shape}, frozen=True)(X)
    kept = []
    owl.compile(kept.append, frozen=True)(X)
    with pytest.raises(RuntimeError, match="after the owl call"):
        kept[0] + 1


def test_another_backends_arrays():
    y = owl.compile(owl.grad(energy))(array_api_strict.asarray(X))
    assert isinstance(y, type(array_api_strict.asarray(X)))
    assert_close(y, owl.grad(energy)(X))


def test_can_be_sent_to_a_process_pool():
    fast = owl.compile(owl.grad(M.l2norm))
    fast(X)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_close(pool.submit(fast, X).result(), X / np.linalg.norm(X))
    assert_same(pickle.loads(pickle.dumps(owl.compile(owl.vmap(M.neg))))(X), -X)
    assert pickle.loads(pickle.dumps(decorated)) is decorated


def test_nothing_recurses_over_a_long_graph():
    def f(x):
        for _ in range(30_000):
            x = x * 1.0001
        return x

    assert owl.compile(owl.grad(f))(1.0) == pytest.approx(1.0001**30_000, rel=1e-10)


def test_a_warm_call_tells_nested_arguments_apart():
    def f(parts, *, options):
        (a, b), scale = parts, options.get("scale", 1)
        return a.sum(0) * scale + b * (type(parts) is list) + list(options).index("scale")

    fast, a = owl.compile(f), np.arange(4.0).reshape(2, 2)
    usual = ([a, 2.0], {"scale": 3, "name": "x"})
    others = [
        ((a, 2.0), usual[1]),
        ([a + 1, 5.0], usual[1]),
        ([a.astype(np.float32), 2.0], usual[1]),
        ([a.astype(np.float32), np.float64(2)], usual[1]),
        ([a.T, 2.0], usual[1]),
        ([a.reshape(4, 1), 2.0], usual[1]),
        ([a, 2], usual[1]),
        ([a, 2.0], {"scale": 4, "name": "x"}),
        ([a, 2.0], {"scale": True, "name": "x"}),
        ([a, 2.0], {"name": "x", "scale": 3}),
    ]
    for other in others:
        for parts, options in [usual] * 3 + [other] * 3:
            assert_same(fast(parts, options=options), f(parts, options=options))


@pytest.mark.parametrize(
    "number",
    [
        lambda x: owl.value_and_grad(lambda y: y * y)(x)[0],
        lambda x: owl.grad(lambda y: (y, 2 * y), has_aux=True)(x)[1],
        lambda x: owl.vjp(lambda y: y * y, x)[0],
    ],
)
def test_a_driver_gives_numpys_number_for_a_python_float(number):
    def f(x):
        return number(x) * np.ones(2, np.float32)

    assert_same(owl.compile(f)(0.1), f(0.1))


def test_a_batched_or_partial_function_goes_by_its_own_name():
    assert repr(owl.compile(owl.vmap(np.sum))) == "compile(vmap(sum))"
    assert repr(owl.compile(partial(np.sum, axis=0))) == "compile(sum)"
