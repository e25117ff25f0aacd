"""What each function of owl.maths means, on plain and on traced values."""

import numpy as np
import pytest
from scipy import special
from support.arrays import LAYOUTS, assert_close, assert_same
from support.differences import check_derivatives

import owl
from owl import maths as M

A = np.array([[0.3, 1.2, 0.7], [1.9, 0.4, 0.6]])
CUBE = np.arange(24.0).reshape(2, 3, 4) / 10


def with_entry(x, index, value):
    x = x.copy()
    x[index] = value
    return x


MEANINGS = {
    "fma": (lambda x: M.fma(x, x[0], 2), lambda x: x * x[0] + 2),
    "signum": (lambda x: M.signum(x - 1), lambda x: np.sign(x - 1)),
    "average": (lambda x: M.average(x, 1, keepdims=True), lambda x: x.mean(1, keepdims=True)),
    "sum_reduce": (lambda x: M.sum_reduce(x, [0]), lambda x: x.sum(0, keepdims=True)),
    "sum_slices": (lambda x: M.sum_slices(M.tile(x, (4, 1, 1)), 1), lambda x: 4 * x),
    "l1norm": (lambda x: M.l1norm(x - 1), lambda x: abs(x - 1).sum()),
    "l2norm_sqr": (M.l2norm_sqr, lambda x: (x * x).sum()),
    "clip_by_value": (lambda x: M.clip_by_value(x, 0.5, amax=1), lambda x: x.clip(0.5, 1)),
    "clip_by_l2norm": (lambda x: M.clip_by_l2norm(x, 2), lambda x: 2 * x / np.linalg.norm(x)),
    "within the norm": (lambda x: M.clip_by_l2norm(x, np.inf), lambda x: x),
    "log_softmax": (lambda x: M.log_softmax(x, 0), lambda x: special.log_softmax(x, 0)),
    "logsumexp": (M.logsumexp, lambda x: special.logsumexp(x, -1)),
    "logsumexp of all": (lambda x: M.logsumexp(x, None), special.logsumexp),
    "cross_entropy": (lambda x: M.cross_entropy(x[0], x[1]), lambda x: -x[0] @ np.log(x[1])),
    "trace": (M.trace, np.trace),
    "flatten": (M.flatten, np.ravel),
    "transpose": (M.transpose, np.transpose),
    "tile": (lambda x: M.tile(x, 2), lambda x: np.tile(x, 2)),
    "repeat": (lambda x: M.repeat(x, [2, 3]), lambda x: x.repeat(2, 0).repeat(3, 1)),
    "split": (lambda x: M.split(x, [1, 0, 2], 1)[2], lambda x: x[:, 1:]),
    "get": (lambda x: M.get(x, [1, 2]), lambda x: x[1, 2]),
    "set": (lambda x: M.set(x, (1, 2), x[0, 0]), lambda x: with_entry(x, (1, 2), x[0, 0])),
    "row": (lambda x: M.row(x, -1), lambda x: x[1:]),
    "rows": (lambda x: M.rows(x, [1, 1, 0]), lambda x: x[[1, 1, 0]]),
    "copy_row_to": (lambda x: M.copy_row_to(x[1:], x, 0), lambda x: x[[1, 1]]),
    "copy_col_to": (lambda x: M.copy_col_to(x[:, :1], x, 2), lambda x: x[:, [0, 1, 0]]),
    "of_rows": (lambda x: M.of_rows(M.to_rows(x)[::-1]), lambda x: x[::-1]),
    "of_array": (lambda x: M.of_array([x[0, 0], x[1, 1]], (2, 1)), lambda x: x.diagonal()[:, None]),
    "of_arrays": (lambda x: M.of_arrays([x[1], x[0]]), lambda x: x[::-1]),
    "copy": (lambda x: M.copy(M.noop(M.mat_to_arr(M.arr_to_mat(x)))), lambda x: x),
    "map": (lambda x: M.map(lambda v: v * v if v > 1 else 0, x), lambda x: x * x * (x > 1)),
    "map without a branch": (lambda x: M.map(M.sin, x), np.sin),
    "fold": (lambda x: M.fold(lambda t, s: t * 2 - s, 1, x, 0), lambda x: 4 - 2 * x[0] - x[1]),
    "scan": (lambda x: M.scan(M.mul, x), lambda x: x.cumprod(-1)),
}
for name, ufunc in {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "pow": np.power,
    "atan2": np.arctan2,
    "hypot": np.hypot,
    "min2": np.minimum,
    "max2": np.maximum,
}.items():
    MEANINGS[f"{name}_scalar"] = (
        lambda x, f=getattr(M, f"{name}_scalar"): f(x, 1.5),
        lambda x, f=ufunc: f(x, 1.5),
    )
    MEANINGS[f"scalar_{name}"] = (
        lambda x, f=getattr(M, f"scalar_{name}"): f(1.5, x),
        lambda x, f=ufunc: f(1.5, x),
    )


@pytest.fixture(params=MEANINGS)
def meaning(request):
    return MEANINGS[request.param]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-14), (np.float32, 1e-6)])
def test_plain_values(meaning, layout, dtype, tolerance):
    f, reference = meaning
    x = LAYOUTS[layout](A.astype(dtype))
    result = f(x)
    assert result.dtype == dtype
    assert_close(result, reference(A), tolerance)
    assert_same(x, A, x.dtype)
    assert not np.shares_memory(result, x)


def test_traced_values(ad, meaning):
    f, reference = meaning
    assert_close(ad.vjp(f, A)[0], reference(A))
    check_derivatives(f, A, ad=ad)


@pytest.mark.parametrize("name", [name for name in MEANINGS if name != "map"])  # that one branches
def test_nodes(name):
    f, reference = MEANINGS[name]
    x = owl.graph.var("x", A.shape)
    y = f(x)
    x.assign(A)
    assert_close(y.eval(), reference(A))
    assert_close(owl.graph.Graph([x], [y])(A)[0], reference(A))


@pytest.mark.parametrize(
    "name", ["equal", "not_equal", "less", "greater", "less_equal", "greater_equal"]
)
def test_comparisons_are_floats(name):
    x = np.array([1, 2, 3, np.nan], np.float32)
    expected = getattr(np, name)(x, 2)
    assert_same(getattr(M, f"elt_{name}_scalar")(x, 2), expected, np.float32)
    assert_same(getattr(M, f"elt_{name}")(x, np.full(4, 2.0)), expected, np.float64)


def test_types():
    single = np.ones(2, np.float32)
    assert M.mul(single, M.sqrt(2)).dtype == M.where([True, False], single, 0).dtype == np.float32
    assert M.add(single, np.ones(2)).dtype == M.add(single, np.float64(1)).dtype == np.float64
    assert_same(M.div([1, 2], np.array([2, 0], np.uint8)), [0.5, np.inf])
    assert_same(M.sum(np.full(300, True)), 300.0)
    assert_same(M.reshape(np.arange(2), (1, 2)), [[0, 1]])
    assert_same(M.set(np.arange(2), 0, 0.5), [0.5, 1])
    assert (M.div(1, 0), type(M.exp(1)), M.round(2.5)) == (np.inf, float, 2)


def test_creation(ad):
    m = ad.maths
    assert ad.backend.owns(m.empty((2, 0)))
    assert_same(m.zeros(2), [0.0, 0])
    assert_same(m.ones([1, 2], dtype=np.float32), [[1, 1]], np.float32)
    assert_same(m.create((2,), 7), [7.0, 7])
    assert_same(m.sequential((2, 2), 1, -2), [[1.0, -1], [-3, -5]])
    assert_same(m.init((2, 2), lambda i: i * i), [[0.0, 1], [4, 9]])
    assert_same(m.of_array([1, 2], (2, 1)), [[1.0], [2]])
    assert_same(m.one_hot([[1.0], [0.0]], 2), [[[0.0, 1]], [[1, 0]]])
    traced = lambda a: m.create(2, a) + m.sequential(2, a, a) + m.init(2, lambda i: a * i)  # noqa: E731
    assert_same(ad.diff(traced)(1.0), [2.0, 4])


def test_creation_keeps_imaginary_parts():
    made = (
        M.create(1, 1j),
        M.sequential(1, 1j),
        M.init(1, lambda i: 1j),
        M.map(lambda v: v * 1j, [1]),
    )
    for array in made:
        assert_same(array, [1j])
    with pytest.raises(TypeError, match="create: float64 can't hold complex"):
        M.create(1, 1j, dtype=float)
    with pytest.raises(ValueError, match=r"create: .*too large"):
        M.create(1, 300, dtype=np.uint8)


def test_sizes():
    assert (M.shape(CUBE), M.numel(CUBE), M.row_num(A), M.col_num(A)) == ((2, 3, 4), 24, 2, 3)


def test_print_passes_its_operand_on(capsys):
    assert owl.grad(lambda x: M.print(x) * 2)(1.5) == 2
    assert capsys.readouterr().out == "Traced(1.5)\n"


def test_in_place_functions():
    out = np.full((2, 3), np.nan)
    M.reset(out)
    assert_same(out, np.zeros((2, 3)))
    M.copy_(A[0], out)
    assert_same(out, A[[0, 0]])

    def f(x):
        source = np.ones(3)
        M.copy_(source, x[0])
        source[:] = 5
        return M.sum(x[0] * x[1])

    assert_same(owl.grad(f)(A), [[0.0] * 3, [1.0] * 3])


def test_extreme_values():
    assert M.l2norm([3e200, 4e200]) == pytest.approx(5e200, rel=1e-15)
    assert M.l2norm(np.array([3e-30, 4e-30], np.float32)) == pytest.approx(5e-30, rel=1e-6, abs=0)
    assert M.l2norm([np.finfo(float).max]) == np.finfo(float).max
    assert_same(M.logsumexp([[-np.inf, -np.inf], [np.inf, 0], [-np.inf, 1]]), [-np.inf, np.inf, 1])
    assert_same(M.log_softmax([0, -2000]), [0.0, -2000])
    assert M.cross_entropy([0, 1], [0, 1]) == 0
    assert_same(owl.grad(M.cross_entropy, 1)([0, 1], np.array([0.0, 1])), [0.0, -1])


@pytest.mark.parametrize(
    ("f", "shape"),
    [
        (M.softmax, (0, 3, 2)),
        (M.l2norm, ()),
        (lambda x: M.scan(M.add, x, 0), (0, 3, 2)),
        (lambda x: M.fold(M.add, 1, x, 0), (3, 2)),
        (lambda x: M.map(M.sin, x), (0, 3, 2)),
        (lambda x: M.conv1d(x, np.ones((2, 2, 4))), (0, 3, 4)),
        (lambda x: M.conv1d(M.transpose(x, (1, 0, 2)), np.ones((2, 2, 4))), (3, 0, 4)),
        (lambda x: M.conv1d(M.transpose(x), np.ones((2, 0, 4))), (2, 3, 4)),
        (lambda x: M.transpose_conv1d(x, np.ones((2, 2, 4)), 2), (0, 6, 4)),
        (lambda x: M.max_pool1d(x, 2, 2), (0, 2, 2)),
        (lambda x: M.avg_pool1d(M.transpose(x), 2, 2), (2, 2, 0)),
    ],
)
def test_empty_arrays(ad, f, shape):
    y, pullback = ad.vjp(f, np.ones((0, 3, 2)))
    assert y.shape == shape
    assert pullback(np.ones(shape))[0].shape == (0, 3, 2)


@pytest.mark.parametrize("padding", ["same", "VALID"])
def test_backward_convolutions_find_the_padding(padding):
    x, kernel = CUBE, np.arange(16.0).reshape(2, 4, 2)
    for kind in ("conv1d", "transpose_conv1d"):
        dy, pullback = owl.vjp(lambda x, k, f=getattr(M, kind): f(x, k, padding=padding), x, kernel)
        for part, expected in zip(("input", "kernel"), pullback(dy), strict=True):
            assert_close(getattr(M, f"{kind}_backward_{part}")(x, kernel, 1, dy), expected)
