import collections
import itertools
import pickle
import tracemalloc

import numpy as np
import pytest
from support.arrays import LAYOUTS, assert_close, assert_same

import owl
from owl import maths as M
from owl.algodiff import _jacobians
from owl.algodiff._modes import tape

X, V = np.array([1.0, 2.0]), np.array([1.0, -1.0])
GRADIENT, HESSIAN = [16.0, 12.0], [[16.0, 24.0], [24.0, 12.0]]


def monomial(x, scale=1):
    return x[0] ** 2 * x[1] ** 3 * scale


# The further arguments of each driver, and its results for the monomial.
RESULTS = {
    "grad": ((), [GRADIENT]),
    "jacobian": ((), [GRADIENT]),
    "jacobianv": ((V,), [4.0]),
    "jacobian_tv": ((0.5,), [[8.0, 6.0]]),
    "hessian": ((), [HESSIAN]),
    "hessianv": ((V,), [[-8.0, 12.0]]),
    "laplacian": ((), [28.0]),
    "gradhessian": ((), [GRADIENT, HESSIAN]),
    "gradhessianv": ((V,), [4.0, [-8.0, 12.0]]),
}


def assert_results(actual, expected, dtype=np.float64):
    for result, value in zip(actual if len(expected) > 1 else [actual], expected, strict=True):
        assert_same(result, value, dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", RESULTS)
def test_each_driver_and_its_value_form(ad, name, dtype):
    vectors, expected = RESULTS[name]
    x = X.astype(dtype)
    assert_results(getattr(ad, name)(monomial)(x, *vectors), expected, dtype)
    assert_results(getattr(ad, f"value_and_{name}")(monomial)(x, *vectors), [8, *expected], dtype)


@pytest.mark.parametrize("name", RESULTS)
def test_argnums_further_arguments_and_aux(name):
    def f(label, x, shift, *, scale):
        return monomial(x, scale) + shift, {"label": label, "twice": 2 * x}

    vectors, expected = RESULTS[name]
    driver = getattr(owl, f"value_and_{name}")(f, argnums=1, has_aux=True)
    *results, aux = driver("fit", X, *vectors, 1.0, scale=1)
    assert_results(results, [9, *expected])
    assert aux["label"] == "fit"
    assert_same(aux["twice"], 2 * X)


def test_diff_gives_any_shape(ad):
    assert_results(ad.value_and_diff(lambda s: M.mul(s**2, X))(3), [9 * X, 6 * X])


def test_nested_containers():
    Layer = collections.namedtuple("Layer", "w b")
    params = {"layers": [Layer(X, 3.0)], "unused": (np.ones(3, np.float32), None)}

    def f(p):
        return monomial(p["layers"][0].w) * p["layers"][0].b

    gradient = owl.grad(f)(params)
    assert_results(gradient["layers"][0], [np.multiply(GRADIENT, 3), 8])
    assert_same(gradient["unused"][0], np.zeros(3, np.float32))
    assert gradient["unused"][1] is None
    assert_same(owl.hessian(f)(params)["layers"][0].w["layers"][0].b, GRADIENT)
    v = {"unused": (np.ones(3), None), "layers": [(V, 1.0)]}
    assert owl.jacobianv(f)(params, v) == 3 * 4 + 8
    assert owl.laplacian(f)(params) == 3 * 28


def test_several_argnums():
    def f(a, b, c):
        return a * b**2 * c**3

    assert owl.grad(f, (2, 0))(1.0, 2.0, 3.0) == (108, 108)
    assert owl.grad(f, -2)(1.0, 2.0, 3.0) == 108
    assert owl.jacobianv(f, (2, 0))(1.0, 10.0, 2.0, 3.0, 1.0) == 1080 + 108


def test_a_list_of_numbers_gives_a_jacobian_the_right_way_round():
    def f(x):
        a, b = x
        return M.of_array([a * b, a, 5], 3)

    assert_same(owl.jacobian(f)([2, 3]), [[3.0, 2], [1, 0], [0, 0]])
    assert owl.grad(monomial)([1, 2]) == GRADIENT


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [np.float64, np.int32])
def test_awkward_arguments(layout, dtype):
    x = LAYOUTS[layout](X).astype(dtype, copy=False)
    assert_same(owl.grad(monomial)(x), GRADIENT)
    assert_same(owl.hessianv(monomial)(X, x), HESSIAN @ X)


def test_empty_and_constant_functions():
    assert_same(owl.hessian(np.sum)(np.ones(0)), np.ones((0, 0)))
    assert_same(owl.jacobian(lambda x: x[:0])(X), np.ones((0, 2)))
    assert_same(owl.jacobian(lambda x: np.ones(3))(X), np.zeros((3, 2)))
    assert_same(owl.grad(lambda x: 1)(X), [0.0, 0])


@pytest.mark.parametrize("chunk_bytes", [1, 3000, 1 << 20])
@pytest.mark.parametrize(("outputs", "unused_sweep"), [(2, "jvp"), (20, "vjp")])
def test_jacobians_run_f_once_in_the_cheaper_mode(
    ad, outputs, unused_sweep, chunk_bytes, monkeypatch, rng
):
    monkeypatch.setattr(_jacobians, "CHUNK_BYTES", chunk_bytes)
    monkeypatch.delattr(tape.Tape, unused_sweep)
    x, draws = rng.normal(size=(2, 3)), []

    def f(x):
        draws.append(rng.normal(size=(outputs, 6)))
        return M.sin(M.dot(draws[-1], M.flatten(x)))

    jacobian = ad.jacobian(f)(x)
    (matrix,) = draws
    assert_close(jacobian, (np.cos(matrix @ x.ravel())[:, None] * matrix).reshape(outputs, 2, 3))


def peak_bytes(f, *args):
    tracemalloc.start()
    try:
        f(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_chunks_bound_the_memory():
    def f(x):  # all 400 tangents of the outer product at once would take 512 MB
        return np.sum(np.sin(x[:, None] * x), axis=1)

    assert peak_bytes(owl.jacobian(f), np.ones(400)) < 2 * _jacobians.CHUNK_BYTES


def test_the_tape_keeps_only_what_rules_read():
    matrix = np.ones((300, 300))

    def f(x):
        for _ in range(100):
            x = x + matrix * x * 0.5
        return np.sum(x)

    assert peak_bytes(owl.grad(f), matrix / 2) < 12 * matrix.nbytes


@pytest.mark.parametrize("size", [2, 2000])
def test_arrays_may_be_overwritten_before_the_reverse_pass(size):
    def f(x):
        buffer, indices, total = np.empty(size), np.zeros(1, int), 0
        older_view = buffer[:]
        for k in (1, 1, 2):
            older_view[:] = k
            total = total + np.sum(x * buffer) + np.sum(x[indices])
        older_view[:], indices[:] = np.nan, 1
        return total + np.sum(x * x) / 2

    x = np.ones(size)
    _, pullback = owl.vjp(f, x)
    x[:] = np.nan
    assert_same(pullback(1)[0], [8.0] + [5.0] * (size - 1))


def test_arrays_may_be_overwritten_in_forward_mode():
    def f(s):
        buffer = np.full(3, 2.0)
        y = (s + np.zeros(3)) * buffer
        buffer[:] = np.nan
        return y

    assert_same(owl.diff(f)(1.0), [2.0, 2, 2])


def test_results_and_arguments_share_no_memory():
    def f(a, b):
        a += b
        return np.exp(a)

    x = np.zeros(2)
    y, pullback = owl.vjp(f, x, x)
    y[:] = np.nan
    first, second = pullback(V)
    first[:] = np.nan
    assert_results((x, second, pullback(X)[0]), [[0, 0], V, X])


def test_python_numbers_widen_nothing():
    value, slope = owl.value_and_grad(lambda s: np.sum(s * np.ones(2, np.float32)))(2.0)
    assert (value.dtype, slope.dtype, slope) == (np.float32, np.float64, 2)


def test_slopes_are_computed_in_the_wider_type():
    assert owl.grad(lambda x: x / np.float32(3))(np.float64(1)) == 1 / 3
    assert_same(owl.grad(lambda x: np.sum(x ** np.array([0, 2], np.uint8)))(X), [0.0, 4])


def test_complex_values():
    z = np.array([1 + 2j, -3j])
    assert_close(owl.grad(lambda z: np.sum(abs(z) ** 2))(z), 2 * z)
    assert_close(owl.jacobian(lambda z: abs(z) ** 2)(z), np.diag(2 * z))
    assert_close(owl.jacobian(lambda x: np.sum(np.exp(1j * x)))(X), 1j * np.exp(1j * X))


def test_a_derivative_can_be_pickled():
    assert_same(pickle.loads(pickle.dumps(owl.grad(monomial)))(X), GRADIENT)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: owl.grad(np.sin)(X), r"grad: f must return a scalar.*\(2,\)"),
        (lambda: owl.hessian(lambda x: (x[0], x[1]))(X), "hessian: f must return a scalar"),
        (lambda: owl.grad(lambda x: x * 1j)(1.0), "real number"),
        (lambda: owl.grad(lambda x: None)(1.0), "returned None"),
        (lambda: owl.grad(np.sin)("one"), "grad: expected numbers"),
        (lambda: owl.grad(np.sin, 1)(1.0), "argnums is 1"),
        (lambda: owl.grad(np.add, True)(1.0, 2.0), "pass has_aux by keyword"),
        (lambda: owl.grad(np.add, (0, -2))(1.0, 2.0), "twice"),
        (lambda: owl.grad(np.sin, has_aux=True)(1.0), "must return a pair"),
        (lambda: owl.grad(3), "expected a function"),
        (lambda: owl.diff(np.sin)(X), r"diff: x must be one scalar.*\(2,\)"),
        (lambda: owl.jacobianv(np.sin)(X), "v is missing"),
        (lambda: owl.jacobianv(np.sin)(X, np.ones(3)), r"jacobianv: .*\(3,\).*\(2,\)"),
        (lambda: owl.jacobian_tv(np.sum)(X, X), r"jacobian_tv: .*\(2,\).*\(\)"),
        (lambda: owl.hessianv(lambda p: p["a"])({"a": 1}, {"b": 1}), "nested like"),
        (lambda: owl.jacobian(np.sin)(X * 1j), "no single Jacobian"),
        (lambda: owl.hessian(abs)(1j), "no single matrix"),
    ],
)
def test_misuse(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


MODES = [owl.diff, owl.grad, owl.jacobian]


@pytest.mark.parametrize(("outer", "inner"), list(itertools.product(MODES, MODES)))
def test_nested_derivatives_are_kept_apart(outer, inner):
    assert outer(lambda a: a * inner(lambda b: a * b + b)(2.0))(3.0) == 7
    assert outer(lambda a: inner(lambda b: a**3)(a))(3.0) == 0
    assert outer(lambda a: inner(lambda b: (a * b, a * b**2), has_aux=True)(a)[1])(3.0) == 27


@pytest.mark.parametrize("modes", list(itertools.product(MODES[:2], repeat=4)))
def test_fourth_order(modes):
    f = lambda x: np.exp(2 * x) * x  # noqa: E731
    for mode in modes:
        f = mode(f)
    assert f(0.0) == 32


def test_nothing_recurses_over_a_long_tape():
    def f(x):
        for _ in range(30_000):
            x = x * 1.0001
        return x

    assert owl.grad(f)(1.0) == pytest.approx(1.0001**30_000, rel=1e-10)
    assert owl.jacobian(f)(1.0) == pytest.approx(1.0001**30_000, rel=1e-10)


def test_an_exception_leaves_no_trace():
    with pytest.raises(ZeroDivisionError):
        owl.Algodiff(owl.backends.native, np.float32).grad(lambda x: 1 // 0)(1.0)
    assert M.zeros(1).dtype == np.float64
    assert owl.grad(np.square)(3.0) == 6
