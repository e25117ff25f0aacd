"""Other libraries' arrays keep their meaning beside traced values, or are refused by name."""

import array
import collections
import operator

import numpy as np
import pytest
from scipy import special
from support.arrays import assert_close
from support.differences import check_derivatives

import owl
import owl.numpy as onp
from owl import maths

pd = pytest.importorskip("pandas")
xr = pytest.importorskip("xarray")
units = pytest.importorskip("astropy.units")

X = np.array([0.5, 1.5, 2.5])
DATA = np.array([2.0, 4.0, 7.0])
SERIES = pd.Series(DATA, [5, 3, 1])
GRID = xr.DataArray(
    [[1.0, 2, np.nan], [4, 6, 5], [9, 7, 8]], {"x": [0, 1, 2], "y": [0, 1, 2]}, ["x", "y"]
)


class Robust(np.ndarray):
    def mean(self):
        return np.median(np.asarray(self))


class Tagged(np.ndarray):
    def __array_finalize__(self, parent):
        self.tag = getattr(parent, "tag", None)


class Stored:
    def __array__(self, dtype=None, copy=None):
        return DATA.copy()


REFUSED = {
    "quantity.*to_value": DATA * units.percent,
    "np.matrix.*np.asarray": np.eye(3).view(np.matrix),
    "Robust.*np.asarray": DATA.view(Robust),
}
# Operators and ufuncs follow these, as test_pandas.py and test_masked.py check.
FOREIGN = REFUSED | {
    "pandas Series.*to_numpy": SERIES,
    "pandas DataFrame.*to_numpy": pd.DataFrame(np.eye(3)),
    "masked array.*filled": np.ma.masked_less(DATA, 3),
    "masked array": np.ma.array(DATA),
}


@pytest.mark.parametrize("message", REFUSED)
@pytest.mark.parametrize(
    "combine",
    [operator.mul, operator.sub, operator.truediv, operator.lt, operator.eq,
     np.multiply, np.maximum, onp.add, np.subtract.outer, np.kron],
)  # fmt: skip
def test_an_array_that_means_more_is_refused_on_either_side(message, combine):
    other = REFUSED[message]
    for traced in (lambda x: x, lambda x: x[0]):
        for pair in (lambda x: (x, other), lambda x: (other, x)):
            with pytest.raises(TypeError, match=message):
                owl.jacobian(lambda x: combine(*pair(traced(x))))(X)  # noqa: B023


@pytest.mark.parametrize("message", [*REFUSED, "masked array.*filled"])
@pytest.mark.parametrize("use", [operator.iadd, operator.matmul])
def test_it_is_refused_in_place_and_in_a_product(message, use):
    with pytest.raises(TypeError, match=message):
        owl.jacobian(use)(X, FOREIGN[message])


@pytest.mark.parametrize("message", FOREIGN)
def test_it_is_refused_in_a_list(message):
    with pytest.raises(TypeError, match=message):
        owl.jacobian(lambda x: x + [FOREIGN[message]])(X)  # noqa: RUF005


@pytest.mark.parametrize("message", [*FOREIGN, "xarray DataArray.*data"])
@pytest.mark.parametrize("driver", [owl.grad, owl.jacobian, owl.vmap])
def test_it_is_refused_as_an_argument(message, driver):
    with pytest.raises(TypeError, match=message):
        driver(lambda x: x.sum())(FOREIGN.get(message, GRID))


@pytest.mark.parametrize("f", [lambda x: x * units.m, lambda x: x[0] / units.s])
def test_a_unit_is_refused(f):
    with pytest.raises(TypeError, match="unit"):
        owl.jacobian(f)(X)


def test_what_is_only_storage_is_converted(tmp_path):
    mapped = np.memmap(tmp_path / "map", float, "w+", shape=3)
    mapped[:] = DATA
    column = pytest.importorskip("astropy.table").Column(DATA)
    with pytest.importorskip("h5py").File(tmp_path / "file", "w") as file:
        stores = [
            mapped, column, file.create_dataset("data", data=DATA), DATA.view(Tagged), Stored(),
            array.array("d", DATA), memoryview(DATA), collections.deque(DATA), DATA.astype(">f8"),
        ]  # fmt: skip
        for store in stores:
            assert_close(owl.grad(lambda x, a: (x * a + a * x).sum())(X, store), 2 * DATA)
            assert_close(owl.grad(lambda x: np.sum(x**2))(store), 2 * DATA)
    assert_close(owl.grad(lambda x: x @ range(3))(X), [0.0, 1, 2])


@pytest.mark.parametrize(
    "labelled", [SERIES, xr.DataArray(DATA, dims="t")], ids=["pandas", "xarray"]
)
@pytest.mark.parametrize(
    "f",
    [
        lambda x, a: np.dot(a, x),
        lambda x, a: np.concatenate([a, x]).var(),
        lambda x, a: np.where(a > 3, x, a).var(),
        lambda x, a: np.interp(x * 3.1, a, a**2),
        lambda x, a: np.polyval(x, a),
        lambda x, a: np.average(a, weights=x),
        lambda x, a: np.einsum("i,i->i", a, x),
        lambda x, a: np.column_stack([x, a]),
        lambda x, a: np.trapezoid(x, a),
        lambda x, a: x[a > 3] * x[(a % 3).astype(int)][1:],
        lambda x, a: onp.r_[x, a],
        lambda x, a: owl.scipy.linalg.solve(np.diag(x), a),
    ],
)
def test_what_goes_by_position_takes_labelled_data(f, labelled):
    assert isinstance(f(X, labelled), np.ndarray | np.generic)
    assert_close(owl.vjp(lambda x: f(x, labelled), X)[0], f(X, labelled))


def test_maths_takes_the_numbers_unless_they_need_a_unit_or_a_mask():
    for data in (SERIES, xr.DataArray(DATA), np.ma.array(DATA), DATA.view(Robust)):
        assert_close(owl.grad(lambda x, a: maths.sum(maths.mul(x, a)))(X, data), DATA)
        assert_close(maths.concatenate([data, data]), [*DATA, *DATA])
    for message in ("quantity.*to_value", "masked array.*filled"):
        with pytest.raises(TypeError, match=message):
            maths.sin(FOREIGN[message])


def test_an_untraced_buffer_leaves_the_work_to_pandas():
    def f(x):
        weights = onp.linspace(0, 1, 3)
        return x * (
            (weights * SERIES).var() + (SERIES - weights).std() + np.add(weights, SERIES)[5]
        )

    assert_close(owl.grad(f)(1.0), f(1.0))


def along_x(x):
    return xr.DataArray(x, {"x": [2, 1, 0]}, ["x"])


@pytest.mark.parametrize(
    "f",
    [
        lambda x: ((x[0] * GRID - GRID.T) ** 2).sum(),
        lambda x: ((GRID * x).mean("x") ** 2).sum("y"),
        lambda x: (x * GRID.fillna(0)).var("y", ddof=1).data,
        lambda x: np.exp(-x[1] / GRID.fillna(1)).T.isel(x=1).data,
        lambda x: np.hypot(x, GRID.fillna(1)).sel(y=2).max(),
        lambda x: onp.multiply(x, GRID.fillna(1)).mean("x").data,
        lambda x: (along_x(x) * GRID).sum("x").data,
        lambda x: (along_x(x) ** 2).diff("x").data,
        lambda x: xr.dot(along_x(x), GRID.fillna(0), dim="x").data,
        lambda x: along_x(x).where(along_x(x) > 1, 0).cumsum("x").data,
        lambda x: xr.concat([along_x(x), along_x(x * x)], "z").std("z").data,
        lambda x: (xr.Dataset({"a": GRID}) * x[0]).a.sum() * x[1],
    ],
)
@pytest.mark.filterwarnings("ignore::owl.SingularityWarning")
def test_xarray_wraps_traced_arrays(f):
    def plain(x):
        y = f(x)
        return y.data if isinstance(y, xr.DataArray) else y

    assert_close(owl.vjp(f, X)[0], plain(X))
    assert_close(owl.compile(plain, frozen=True)(X), plain(X))
    check_derivatives(plain, X)


@pytest.mark.filterwarnings("ignore::owl.CompileWarning", "ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("other", [*FOREIGN.values(), GRID], ids=[*FOREIGN, "xarray"])
def test_compile_does_what_the_function_does(other):
    def f(x, other):
        return np.asarray((x * other * other).mean())

    assert_close(owl.compile(f)(2.0, other), f(2.0, other))


def test_xarray_comes_back_as_aux():
    _, aux = owl.grad(lambda x: (x.sum(), x * GRID), has_aux=True)(X)
    xr.testing.assert_allclose(aux, X * GRID)


def test_methods_have_the_names_by_which_wrappers_know_them():
    def f(x):
        assert [x.sum.__name__, x.clip.__name__, x.copy.__name__] == ["sum", "clip", "copy"]
        return x

    owl.jacobian(f)(X)


def test_a_users_wrapper_is_left_to_do_the_work():
    class Doubling(np.lib.mixins.NDArrayOperatorsMixin):
        def __array_ufunc__(self, ufunc, method, *inputs):
            return 2 * ufunc(*(DATA if x is self else x for x in inputs))

    def f(x):
        return x * Doubling() + Doubling() / x + np.hypot(x, Doubling())

    assert_close(owl.vjp(f, X)[0], f(X))


def named(name, function):
    function.__name__ = name
    return function


def test_a_ufunc_is_known_by_identity():
    gamma = pytest.importorskip("numba").vectorize(["f8(f8)"])(named("gamma", lambda v: 2 * v))
    assert_close(owl.grad(special.gamma)(1.0), -np.euler_gamma)
    for ufunc in (gamma, gamma.ufunc):
        with pytest.raises(TypeError, match="not NumPy's or SciPy's"):
            owl.grad(ufunc)(1.0)
        assert owl.grad(lambda x, f=ufunc: x * f(onp.ones(1))[0])(1.0) == 2


def test_a_function_is_known_by_identity():
    def impostor(x):
        return x.__array_function__(impostor, (type(x),), (x,), {})

    impostor.__module__, impostor.__name__ = "numpy", "sum"
    with pytest.raises(TypeError, match="can't trace"):
        owl.grad(impostor)(X)
