"""Traced values follow pandas. Each case is checked against pandas itself, on plain numbers."""

import numpy as np
import pytest
from scipy import special
from support.arrays import assert_close
from support.differences import check_compiled_and_forward

import owl
import owl.numpy as onp
from owl import neural
from owl.scipy import integrate, optimize

pd = pytest.importorskip("pandas")

P = np.array([1.5, 0.5])
DF = pd.DataFrame(
    {
        "t": [1.0, 2, 3, 4, 5.5, 7],
        "y": [2.0, np.nan, 7, 8, 3, 4.5],
        "n": [3, 1, 4, 1, 5, 9],
        "flag": [True, False, True, True, False, False],
        "site": list("abacab"),
        "code": [0, 1, 0, 1, 1, 0],
        "kind": pd.Categorical(["u", "v", None, "u", "v", "v"], ["u", "v", "w"]),
        "count": pd.array([1, None, 3, 4, 2, 2], "Int64"),
    },
    index=[5, 3, 1, 0, 9, 7],
)
XY = DF[["t", "y"]]
TWICE = pd.Series([1.0, 2, 3, 4], [3, 3, 5, 8])
DATED = pd.Series(DF.y.to_numpy(), pd.to_datetime([0, 1, 2, 5, 6, 9], unit="D"))


def r(p):
    return DF.y - p[0] * DF.t ** p[1]


def frame(p):
    return np.sin(p * XY)


def stored(p):
    df = DF.copy()
    df["pred"] = (p[0] * df.t).sort_index()
    df["bare"] = p[1] * df.t.to_numpy()
    df["y"] -= df.pred * df.bare
    return df


def updated(p):
    s = DF.y.copy()
    s *= p[0]
    s += p[1] * DF.t
    s.iloc[1] = p[1] ** 2
    s[s > 13] = 0.0
    return s


def updated_by_an_array(p):
    s = DF.y.copy()
    s -= p[0] * DF.t.to_numpy()
    return s


def buffered(p):
    buffer = onp.zeros(8)
    buffer[2:] = p[0] * DF.t
    buffer[:6] += DF.t ** p[1]
    return buffer


CASES = {
    "residuals": r,
    "alignment": lambda p: p[0] * DF.t - DF.y.iloc[1:].sort_index() / p[1],
    "duplicates": lambda p: TWICE * r(p) + (p[0] * TWICE).sum(),
    "duplicates on both sides": lambda p: TWICE.iloc[:3] - p[0] * TWICE.iloc[::-1],
    "dtypes": lambda p: p[0] * DF.n + DF.flag * p[1] + p[1] ** DF["count"] * r(p),
    "array": lambda p: DF.t.to_numpy() / r(p) - np.repeat(p, 3) * DF.t,
    "fill_value": lambda p: r(p).add(DF.t.iloc[2:] * p[1], fill_value=1).rdiv(2),
    "plain flex": lambda p: DF.y.sub(r(p).iloc[1:], fill_value=0).mul(p[0]),
    "frame flex": lambda p: frame(p).sub(r(p), axis=0).div(p[0]),
    "plain frame flex": lambda p: XY.mul(r(p), axis=0) + XY.mul(p, axis=1),
    "frames": lambda p: XY / frame(p).iloc[::-1] - frame(p).mean(),
    "frame and series": lambda p: XY - frame(p).mean(),
    "frame and matrix": lambda p: XY * np.outer(DF.t.to_numpy(), p),
    "ufuncs": lambda p: np.hypot(DF.t, p[0]) * special.expit(r(p)) + np.maximum(DF.y, r(p) + 4),
    "three operands": lambda p: special.betainc(DF.n, 2.0, p[1] * DF.t / 8),
    "frame ufuncs": lambda p: np.maximum(frame(p), 0.1) + np.arctan2(p[0], XY),
    "drop-in": lambda p: onp.exp(r(p) / 4) + onp.sum(r(p)) + onp.asarray(p[0] * DF.t),
    "log of a negative": lambda p: np.log(r(p)).sum(),
    "np.where": lambda p: np.where(r(p) > 0, r(p), p[0] * DF.t),
    "by position": lambda p: np.linalg.norm(p[0] * DF.t) + np.diff(DF.t ** p[1]).var(),
    "interp": lambda p: np.interp(DF.t * p[1] + 0.1, DF.t, p[0] * DF.n),
    "masks": lambda p: ((r(p) > 0) & (DF.t < 4) | ~(r(p) < 4)) * r(p) * (r(p) > 1).mean(),
    "product": lambda p: DF.y - DF[["t", "flag"]] @ p,
    "product of matrices": lambda p: DF[["t", "n"]].dot(np.outer(p, p)),
    "aligned product": lambda p: DF[["t", "n"]] @ pd.Series(p, ["n", "t"]),
    "traced product": lambda p: (p[0] * DF[["t", "n"]]) @ p + DF.t @ np.repeat(p, 3),
    "inner products": lambda p: (p[0] * DF.t).dot(DF.n.sort_index()) + p @ XY.head(1).T,
    "numpy's reductions": lambda p: np.sum(r(p)) + np.mean(r(p)) * np.std(r(p)) + np.max(r(p)),
    "reductions": lambda p: [getattr(r(p), name)() for name in "var sem min median prod".split()],
    "options": lambda p: [r(p).std(ddof=0), r(p).sum(skipna=False), r(p).sum(min_count=6)],
    "nothing left": lambda p: [r(p).iloc[1:2].mean(), r(p).iloc[:0].sum(), r(p).head(1).var()],
    "quantile": lambda p: r(p).quantile(0.3),
    "correlation": lambda p: r(p).corr(DF.t) + r(p).cov(DF.n * p[1]),
    "down columns": lambda p: frame(p).sum() * frame(p).std(),
    "along rows": lambda p: frame(p).mean(axis=1) + frame(p).max(axis=1),
    "whole frame": lambda p: frame(p).mean(axis=None),
    "selection": lambda p: r(p).loc[[7, 5]] * r(p)[0] * r(p).iloc[-2] + frame(p).t.head(5).sum(),
    "frame selection": lambda p: frame(p).loc[DF.flag, ["y"]] * frame(p).iloc[2, 0],
    "row": lambda p: frame(p).loc[9],
    "by a traced mask": lambda p: r(p)[r(p) > 0] * DF.t[r(p) > 0],
    "dropna": lambda p: r(p).dropna() + frame(p).dropna().sum().sum(),
    "fillna": lambda p: r(p).fillna(p[0]) + r(p).fillna(DF.t) + r(p).ffill(),
    "clip": lambda p: r(p).clip(0, 3 * p[0]) + np.clip(r(p), None, DF.t) + np.clip(DF.t, p[0], 5),
    "where": lambda p: r(p).where(r(p) > 0, DF.t * p[1]).abs() + r(p).mask(DF.flag, p[0]),
    "plain where": lambda p: DF.t.where(DF.flag, r(p)),
    "frame where": lambda p: frame(p).where(frame(p) > 0, 0).clip(upper=0.9),
    "shifts": lambda p: r(p).shift(2) + r(p).diff(-1) + r(p).shift(1, fill_value=p[0]),
    "pct_change": lambda p: (DF.t + p[0]).pct_change(),
    "accumulations": lambda p: r(p).cumsum() + r(p).cumprod() + r(p).cummax() + np.cumsum(r(p)),
    "frame accumulations": lambda p: frame(p).cumsum().diff(),
    "groups": lambda p: r(p).groupby(DF.site).agg(["sum", "mean", "var", "max", "last", "count"]),
    "missing groups": lambda p: r(p).groupby(DF.kind, observed=False).mean(),
    "two keys": lambda p: frame(p).groupby([DF.site, DF.flag]).sum(),
    "transform": lambda p: r(p) - r(p).groupby(DF.site).transform("mean"),
    "transform by a function": lambda p: r(p).groupby(DF.code).transform(lambda x: x / x.std()),
    "in groups": lambda p: r(p).groupby(DF.kind, observed=True).cumsum(),
    "apply": lambda p: r(p).groupby(DF.site).apply(lambda x: (x**2).sum()) * p[0],
    "map": lambda p: r(p).apply(lambda v: v * v),
    "rolling": lambda p: r(p).rolling(3, min_periods=2, center=True).mean() + r(p).rolling(2).sum(),
    "rolling in time": lambda p: (DATED ** p[1]).rolling("3D").sum(),
    "expanding": lambda p: frame(p).expanding().mean(),
    "resample": lambda p: (DATED ** p[1]).resample("4D").mean(),
    "values": lambda p: (p[0] * DF.t).values[:, None] * frame(p).to_numpy(na_value=0).var(),
    "stored": lambda p: stored(p).groupby("site")[["y", "pred"]].mean(),
    "stored values": lambda p: stored(p).pred.values.var() * stored(p).bare.to_numpy(),
    "merged": lambda p: stored(p).merge(DF[["site", "n"]], on="site").sort_values("t").y.sum(),
    "assign": lambda p: DF.assign(e=lambda d: d.y - p[0] * d.t).query("flag").e.var(),
    "constructors": lambda p: pd.Series(p, [3, 5]) * pd.DataFrame({"a": p, "b": p**2}, [5, 3]).b,
    "matrix": lambda p: pd.DataFrame(np.outer(DF.y, p), DF.index, ["a", "b"]).var(),
    "concat": lambda p: pd.concat([r(p), DF.t]).std() * pd.concat([r(p), DF.t], axis=1),
    "a constant column": lambda p: (DF.assign(a=p[0]).a * DF.y).mean(),
    "objects": lambda p: ((DF.y - DF.site.map({"a": p[0], "b": p[1], "c": 1.0})) ** 2).sum(),
    "buffer": buffered,
    "lookup": lambda p: DF.y - p[DF.code] - p[DF.kind.cat.codes] * DF.t,
    "updated": updated,
    "updated by an array": updated_by_an_array,
}


def vector(result):
    """Flatten a result. A missing number becomes one that no case gives."""
    if isinstance(result, pd.Series | pd.DataFrame):
        result = result.astype(float)
    numbers = onp.ravel(onp.array(result))
    return np.where(np.isnan(numbers), -99.0, numbers)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")
def test_it_follows_pandas(name):
    case, expected = CASES[name], CASES[name](P)
    _, found = owl.grad(lambda p: (p.sum(), case(p)), has_aux=True)(P)
    if isinstance(expected, pd.Series | pd.DataFrame):
        assert type(found) is type(expected)
        assert all(a.equals(b) for a, b in zip(found.axes, expected.axes, strict=True))

    assert_close(vector(found), vector(case(P)))
    check_compiled_and_forward(lambda p: vector(case(p)), P)


def test_missing_data_spoils_no_hessian_and_no_batch():
    def f(p):
        return ((DF.y - p[0] * DF.t - p[1]) ** 2).groupby(DF.site).sum().sum()

    known = DF.dropna(subset="y")
    design, points = np.c_[known.t, np.ones(5)], np.stack([P, 2 * P])
    assert_close(owl.hessian(f)(P), 2 * design.T @ design)
    assert_close(owl.vmap(owl.grad(f))(points), 2 * (points @ design.T - known.y.values) @ design)


def test_a_rolling_sum_forgets_a_huge_number():
    data = pd.Series([1e20, 1, 2, 3])
    assert_close(owl.vjp(lambda a: (a * data).rolling(2).sum(), 1.0)[0][2:], [3, 5])


@pytest.mark.parametrize("is_argument", [False, True])
def test_a_compiled_function_sees_a_frame_change(is_argument):
    df = DF.copy()
    slope = owl.compile(owl.grad(lambda a, data=df: (a * data.y).groupby(data.site).mean().iloc[0]))
    args = [df] * is_argument
    assert_close(slope(1.0, *args), 4.0)
    df.loc[5, "y"] = np.nan
    assert_close(slope(1.0, *args), 5.0)
    df["site"] = list("bbbbba")
    assert_close(slope(1.0, *args), 4.5)


@pytest.mark.parametrize(
    "change",
    [
        "df.loc[5, 't'] = 9.0",
        "df.loc[5, 'site'] = 'c'",
        "df.loc[5, 'kind'] = 'v'",
        "df.loc[5, 'count'] = None",
        "df.index = range(6)",
        "df.index.name = 'row'",
        "df.columns = ['y', 't', *df.columns[2:]]",
        "df['t'] = df.n",
        "s.iloc[0] = 3.0",
        "s.index = s.index[::-1]",
    ],
)
def test_an_unchanged_frame_is_not_pickled_and_any_change_shows(change, monkeypatch):
    df, s = DF.copy(), DF.t.copy()

    def f(a):
        weights = (df.site == "a") + 2 * (df.kind == "u") + df["count"].isna() + df.index
        return (a * df.t * weights * s).cumsum().sum() + a * bool(df.index.name)

    compiled = owl.compile(f)
    compiled(1.0), compiled(1.0)
    with monkeypatch.context() as patch:
        patch.delattr("pickle.dumps")
        assert_close(compiled(2.0), f(2.0))
    before = f(1.0)
    exec(change, {"df": df, "s": s})
    assert f(1.0) != before
    assert_close(compiled(1.0), f(1.0))


def test_a_compiled_function_that_stores_columns_runs_uncompiled():
    df = DF.copy()

    def f(a):
        df["pred"] = a * df.t
        df["n"] = df.n + 1
        return df.pred.sum()

    with pytest.warns(owl.CompileWarning, match="keeps a traced value"):
        assert owl.compile(f)(2.0) == 45
    pd.testing.assert_frame_equal(df, DF.assign(n=DF.n + 1, pred=2 * DF.t))


def test_a_solver_that_captures_series_stays_compiled():
    def f(a):
        traced, weights = a * DF.y, 2 * DF.t
        return optimize.brentq(lambda m: (weights * (traced - m)).sum(), -99, 99)

    known = DF.dropna(subset="y")
    assert_close(owl.compile(owl.grad(f))(1.0), np.average(known.y, weights=known.t))


def test_a_batch_of_mapped_numbers_skips_missing_data():
    def f(p):
        return (DF.code.map({0: p[0], 1: p[1]}) * DF.y).sum()

    assert_close(owl.vmap(f)(np.stack([P, 2 * P])), [f(P), f(2 * P)])


def test_a_compiled_function_follows_a_mask_that_changes():
    slope = owl.compile(owl.grad(lambda a: (a * DF.t)[a * DF.t > 5].sum()))
    assert_close([slope(1.0), slope(2.0), slope(1.0)], [12.5, 19.5, 12.5])


def test_a_frame_that_outlives_the_derivative_keeps_the_numbers():
    df = DF.copy()

    def f(a):
        flagged = df[df.flag]  # which has the last call's column
        df["pred"] = a * df.t
        return df.pred.sum() + a * flagged.t.sum()

    assert_close([owl.grad(f)(1.0), owl.grad(f)(2.0)], [30.5, 30.5])
    assert_close(df.pred.to_numpy(), 2 * DF.t.to_numpy())
    for use in (
        lambda x: x.skew(),
        lambda x: x.shift().bfill().where(DF.n > 1).interpolate(),
        lambda x: x.groupby(DF.site).rank(),
        lambda x: x.groupby(DF.site).idxmax(),
        lambda x: x.map({2.0: 5.0}),
    ):
        assert_close(np.asarray(use(df.pred)), np.asarray(use(2 * DF.t)))
    with pytest.warns(owl.CompileWarning, match="traced values have been stored"):
        assert_close(owl.compile(owl.grad(f))(3.0), 30.5)


def test_solvers_take_and_capture_series():
    def decay(a):
        path = integrate.solve_ivp(lambda t, y: -y / 4, (0, 7), [a], t_eval=DF.t, rtol=1e-9)
        return (DF.y * path.y[0]).sum()

    def fit(a):
        target = a * DF.n
        return optimize.least_squares(lambda q, df: target - q[0] * df.t, [1.0], args=(DF,)).x[0]

    np.testing.assert_allclose(owl.grad(decay)(1.0), (DF.y * np.exp(-DF.t / 4)).sum(), 1e-5)
    np.testing.assert_allclose(owl.grad(fit)(1.0), DF.n @ DF.t / (DF.t @ DF.t), 1e-6)


def set_in_part(p):
    df = DF.copy()
    df.loc[df.flag, "y"] = r(p)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda p: r(p).skew(), "pandas' skew"),
        (lambda p: r(p).interpolate(), "pandas' interpolate"),
        (lambda p: r(p).nunique(), "pandas' nunique"),
        (lambda p: r(p).ewm(2).mean(), "pandas' ExponentialMovingWindow.mean"),
        (lambda p: r(p).groupby(DF.site).rank(), "pandas' rank"),
        (lambda p: np.asarray(r(p), float), "to_numpy"),
        (lambda p: XY.mul(p[0]), r"df \* x"),
        (lambda p: pd.Series([p[0], p[1] * np.nan]), "one array"),
        (set_in_part, "whole column"),
    ],
)
def test_the_rest_is_refused_by_name(use, message):
    with pytest.raises(TypeError, match=message):
        owl.grad(use)(P)


def test_a_shape_that_does_not_fit_is_refused():
    with pytest.raises(ValueError, match="doesn't fit"):
        owl.grad(lambda p: p[:, None] * DF.t)(P)


def test_networks_take_frames_of_mixed_columns():
    x = pd.get_dummies(DF[["t", "n", "site", "count"]].fillna(0))
    results = []
    for inputs, targets in [(x, DF[["t"]]), (x.to_numpy(float), DF[["t"]].to_numpy())]:
        net = neural.Sequential([neural.Dense(1)], 6, seed=0)
        net.fit(inputs, targets, loss="squared_error", epochs=2)
        results.append(net.predict(inputs))
    assert_close(*results)


def test_networks_match_columns_by_name(tmp_path):
    x, y = DF[["t", "n", "code"]], DF[["t", "n"]]
    net = neural.Sequential([neural.Dense(2)], 3, seed=0)
    net.fit(x, y, loss="squared_error")
    net.save(tmp_path / "net")
    expected, mixed = net.predict(x), x.iloc[:, ::-1]
    for predict in (net.predict, net.predictor(), neural.load(tmp_path / "net").predict):
        assert_close(predict(mixed), expected)
    losses = net.evaluate(x, y, loss="squared_error")
    assert net.evaluate(mixed, y.iloc[:, ::-1], loss="squared_error") == losses
    assert net.evaluate([(mixed, y)], loss="squared_error") == losses
    assert_close(net.predict(pd.DataFrame(x.to_numpy())), expected)
    with pytest.raises(ValueError, match=r"lacks the columns \['code'\]"):
        net.predict(DF[["t", "n", "flag"]])
