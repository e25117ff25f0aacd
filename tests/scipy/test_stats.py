"""Distributions and summaries: SciPy's values and their differences, and mpmath's far tails."""

import copy
import pickle

import mpmath as mp
import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose

import owl
from owl.scipy import stats
from owl.scipy._stats.laws import FAMILIES

pytestmark = pytest.mark.filterwarnings(
    "ignore::RuntimeWarning:scipy", "ignore:The shape parameter of the erlang"
)

# Shapes for each family that 5.3 and 9.1 don't suit. A whole number is not varied.
SHAPES = {
    **dict.fromkeys(["bernoulli", "geom", "logser", "planck", "triang"], (0.31,)),
    **dict.fromkeys(["fatiguelife", "foldnorm", "invgauss", "lognorm"], (0.8,)),
    "betabinom": [9, 2.3, 1.4],
    "binom": [9, 0.31],
    "nbinom": [2.6, 0.31],
    "genextreme": [0.3],
    "genpareto": [-0.2],
    "truncnorm": [-0.4, 1.5],
    "johnsonsu": [0.4, 2.1],
}
NO_TAILS = {"betabinom", "logser", "rice", "skellam", "vonmises"}
NO_MOMENTS = {"gompertz", "rice", "vonmises"}
NO_ENTROPY = set(
    """betabinom binom burr12 exponnorm fatiguelife foldnorm gompertz invgauss johnsonsu logser
    nbinom poisson rice skellam skewnorm wald""".split()
)
POINTS = np.random.default_rng(0).normal(size=(5, 3))
MATRIX = POINTS.T @ POINTS
TIMES = np.array([0, 0.3, 1.2, 4, 9])
COUNTS = np.arange(4)


def differences(f, x, step=1e-6):
    return np.transpose([f(x + h) - f(x - h) for h in step * np.eye(len(x))]) / (2 * step)


@pytest.mark.parametrize("name", FAMILIES)
def test_family(name):
    original = getattr(scipy.stats, name)
    is_discrete = hasattr(original, "pmf")
    shapes = SHAPES.get(name, [5.3, 9.1][: original.numargs])
    fixed = [x for x in shapes if type(x) is int]
    point = np.array([*shapes[len(fixed) :], *([] if is_discrete else [0.25, 2.0])])
    q = np.array([0.043, 0.4, 0.96])
    x = original.ppf(q, *fixed, *point)
    outside = np.add(original.support(*fixed, *point), [-1, 1])
    x = np.concatenate([x, outside[np.isfinite(outside)], x[1:2] + 0.5])
    densities = ["pmf", "logpmf"] if is_discrete else ["pdf", "logpdf"]
    tails = [] if name in NO_TAILS else ["cdf", "logcdf", "sf", "logsf"]

    def everything(module, p):
        family, p = getattr(module, name), [*fixed, *p]
        found = [getattr(family, method)(x, *p) for method in densities + tails]
        found += [family.ppf(q, *p), family.isf(q, *p)] if tails else []
        found += [] if name in NO_MOMENTS else family.stats(*p, moments="mvsk")
        found += [] if name in NO_ENTROPY else [family.entropy(*p)]
        return np.hstack(found)

    direction = np.cos(1 + np.arange(len(point)))
    expected, (value, pull) = (
        everything(scipy.stats, point),
        owl.vjp(lambda p: everything(stats, p), point),
    )
    assert_allclose(value, expected, 1e-8, 1e-12)
    is_finite = np.isfinite(expected)
    slope = differences(
        lambda t: everything(scipy.stats, point + t * direction)[is_finite], [0.0], 1e-5
    )[:, 0]
    forward = owl.jacobianv(lambda p: everything(stats, p)[is_finite])(point, direction)
    assert_allclose(forward, slope, 1e-5, 1e-6)
    assert_allclose(np.ravel(pull(is_finite * 1.0)) @ direction, forward.sum(), 1e-9)


def flat_normal(s, p):
    basis = MATRIX[:, :2] + p[0]
    return s.multivariate_normal.logpdf(basis @ [1, p[1]], None, basis @ basis.T, True)


MODELS = {
    "censored gamma": lambda s, p: (
        s.gamma.logsf(TIMES, p[0], scale=p[1]).sum() + s.gamma(a=p[0], scale=p[1]).pdf(TIMES).sum()
    ),
    "censored t": lambda s, p: s.t(*p).logcdf([*TIMES, np.inf]).sum() + s.t.nnlf(p, TIMES),
    "beta": lambda s, p: sum(s.beta(*p[:2]).interval(0.9)) + s.beta.moment(3, *p[:2], 0, p[2]),
    "counts": lambda s, p: (
        s.nbinom.logsf([-1, 0, 3], p[0], p[1]).sum() + s.poisson(p[2]).cdf(s.poisson.median(p[0]))
    ),
    "a searched quantile": lambda s, p: s.exponnorm.ppf(0.2, *p),
    "an infinite bound": lambda s, p: s.truncnorm.logpdf(
        1.0, -p[1] / p[2], (np.inf - p[1]) / p[2], *p[1:]
    ),
    "through Gumbel's law": lambda s, p: s.genextreme(p[0] - 2.5, *p[1:]).logpdf(TIMES).sum(),
    "normal": lambda s, p: (
        s.multivariate_normal.logpdf(POINTS, p, MATRIX + np.diag(p)).sum()
        + s.multivariate_normal(cov=MATRIX).pdf(p)
        + s.multivariate_normal(p, p[0], seed=1).entropy()
    ),
    "a rectangle's probability": lambda s, p: (
        s.multivariate_normal.logcdf(POINTS[:, :2], p[1:], [[p[0], p[1]], [p[1], p[2]]]).sum()
        + s.multivariate_normal(cov=MATRIX[1:, 1:]).cdf(lower_limit=[-np.inf, 0], x=p[:2])
        + s.multivariate_normal.cdf([np.inf, 1], p[:2], maxpts=99, lower_limit=[0, p[1]])
        + s.multivariate_normal.cdf(TIMES, p[1], p[0]).sum()
    ),
    "singular normal": flat_normal,
    "t": lambda s, p: (
        s.multivariate_t.logpdf(POINTS, p, MATRIX * p[1], df=p[0]).sum()
        + s.multivariate_t(p[:2], df=p[2]).entropy()
    ),
    "simplex": lambda s, p: (
        s.dirichlet(p).pdf([[0.2, 0.1], [0.3, 0.4]]).sum()
        + s.dirichlet(p).entropy()
        + s.dirichlet.cov(p)[0, 1]
        + s.dirichlet.var(p)[0]
        + s.multinomial.pmf([[1, 2, 3], [1, 2, 2]], 6, p / p.sum()).sum()
    ),
    "moments of samples": lambda s, p: (
        s.zscore(POINTS * p, 1)[0, 1]
        + s.skew(np.r_[TIMES, np.nan] * np.r_[p, p[:2], 1], bias=False, nan_policy="omit")
        + s.kurtosis(POINTS * p, None, bias=False)
        + s.sem(POINTS * p).sum()
        + s.moment(p, [2, 3]).sum()
        + s.variation(p)
    ),
    "means and transforms": lambda s, p: (
        s.gmean(p, weights=[1, 2, 3])
        + s.hmean(p)
        + s.entropy(p, p**2, 2)
        + s.entropy(p)
        + s.boxcox(p, p[0]).sum()
        + s.yeojohnson(POINTS[:, 0], p[0]).sum()
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_models_under_every_transformation(name):
    point, f = np.array([2.5, 0.4, 1.3]), lambda p: MODELS[name](stats, p)
    plain = owl.grad(f)
    value, gradient = owl.value_and_grad(f)(point)
    with np.errstate(all="ignore"):
        assert_allclose(value, MODELS[name](scipy.stats, point), 1e-10)
        assert_allclose(
            gradient, differences(lambda p: MODELS[name](scipy.stats, p), point), 1e-6, 1e-7
        )
    assert_allclose(owl.hessian(f)(point), differences(plain, point), 1e-6, 1e-7)
    assert_allclose(owl.compile(plain)(point), gradient, 1e-10, 1e-14)
    assert_allclose(owl.vmap(plain)(np.stack([1.1 * point, point]))[1], gradient, 1e-10, 1e-14)


def student(x, df):
    return mp.betainc(df / 2, 0.5, 0, df / (df + x * x), True) / 2


@pytest.mark.parametrize(
    ("f", "x", "shape", "mass"),
    [
        (stats.norm.logcdf, -300, 0.5, lambda x, m: mp.ncdf(x - m)),
        (stats.gamma.logsf, 900, 2.5, lambda x, a: mp.gammainc(a, x, mp.inf, True)),
        (stats.gamma.logcdf, 1e-300, 0.4, lambda x, a: mp.gammainc(a, 0, x, True)),
        (stats.gamma.logcdf, 60, 2.5, lambda x, a: 1 - mp.gammainc(a, x, mp.inf, True)),
        (stats.poisson.logsf, 899, 300, lambda k, m: mp.gammainc(k + 1, 0, m, True)),
        (stats.loggamma.logcdf, -800, 0.01, lambda x, c: mp.gammainc(c, 0, mp.exp(x), True)),
        (stats.t.logcdf, -60, 900, student),
        (stats.t.logsf, 1e160, 3, student),
        (lambda x, b: stats.beta.logsf(x, 2, b), 0.9, 400, lambda x, b: (1 - x) ** b * (1 + b * x)),
        (stats.weibull_min.logcdf, 1e-100, 5, lambda x, c: -mp.expm1(-(x**c))),
        (stats.gumbel_r.logsf, 900, 1, lambda x, m: -mp.expm1(-mp.exp(m - x))),
        (lambda x, m: stats.skewnorm.logcdf(x, 1, m), -9, 1, lambda x, m: mp.ncdf(x - m) ** 2),
        (
            lambda x, a: stats.truncnorm.logsf(x, a, np.inf),
            60,
            50,
            lambda x, a: mp.ncdf(-x) / mp.ncdf(-a),
        ),
    ],
)
def test_far_tails(f, x, shape, mass):
    def ours(shape):
        return f(x, shape)

    with mp.workdps(45):
        expected = [float(y) for y in mp.diffs(lambda s: mp.log(mass(mp.mpf(x), s)), shape, 2)]
    shape = float(shape)
    found = *owl.value_and_grad(ours)(shape), owl.diff(owl.grad(ours))(shape)
    assert_allclose(found[:2], expected[:2], 1e-11)
    assert_allclose(found[2], expected[2], 1e-7, 1e-30)


@pytest.mark.parametrize("name", ["exponnorm", "foldnorm", "invgauss", "skewnorm"])
def test_a_searched_quantile_reaches_the_far_tails(name):
    family, q = getattr(stats, name), np.array([1e-250, 1e-12, 0.999])
    for log, inverse in [(family.logcdf, family.ppf), (family.logsf, family.isf)]:
        found = owl.vjp(lambda a: log(inverse(q, a), a), 4.0)[0]  # noqa: B023
        assert_allclose(found, np.log(q), 1e-10)


@pytest.mark.parametrize("wrapper", [lambda f: f, owl.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("name", ["gamma", "lognorm", "weibull_min", "invgamma", "pareto"])
def test_points_outside_the_support_add_nothing(name, wrapper):
    def f(p, x):
        law = getattr(stats, name)(p[0], scale=p[1])
        return np.sum(law.pdf(x) + law.sf(x))

    point, gradient = np.array([2.5, 1.3]), wrapper(owl.grad(f))
    assert_allclose(gradient(point, np.array([-np.inf, -1, 0, 2, np.inf])), owl.grad(f)(point, 2.0))


@pytest.mark.parametrize(
    ("mass", "point", "slopes", "curvatures"),
    [
        (lambda mu: stats.poisson.pmf(COUNTS, mu), 0, [-1, 1, 0, 0], [1, -2, 1, 0]),
        (lambda p: stats.binom.pmf(COUNTS, 3, p), 0, [-3, 3, 0, 0], [6, -12, 6, 0]),
        (lambda p: stats.binom.pmf([1000, 1999], 2000, p), 1, [0, -2000], [0, -4000 * 1999]),
        (lambda p: stats.bernoulli.pmf(COUNTS, p), 1, [-1, 1, 0, 0], 0),
        (lambda p: stats.geom.pmf(COUNTS, p), 1, [0, 1, -1, 0], [0, 0, -2, 2]),
        (lambda p: stats.nbinom.pmf(COUNTS, 2, p), 1, [2, -2, 0, 0], [2, -8, 6, 0]),
        (lambda p: stats.multinomial.pmf([[1, 2], [2, 1]], 3, [p, 1 - p]), 0, [3, 0], [-12, 6]),
    ],
)
def test_a_mass_has_slopes_where_an_outcome_is_certain(mass, point, slopes, curvatures):
    slope, point = owl.jacobian(mass), float(point)
    assert_allclose(slope(point), slopes, 1e-10)
    assert_allclose(owl.compile(slope)(point), slopes, 1e-10)
    assert_allclose(owl.jacobian(slope)(point), curvatures, 1e-10)


@pytest.mark.parametrize(
    ("name", "end", "shapes"), [("betaprime", 0, [0.5, 2]), ("genextreme", 0.5, [2])]
)
def test_a_pole_that_scipy_leaves_out(name, end, shapes):
    found = owl.value_and_grad(lambda x: getattr(stats, name).pdf(x, *shapes))(float(end))
    assert found == (getattr(scipy.stats, name).pdf(end, *shapes), 0)


def test_an_unlisted_function_of_plain_python_still_runs():
    assert owl.grad(owl.adapt(lambda x: scipy.stats.trim_mean(x * TIMES, 0.2)))(2.0) == (
        pytest.approx(TIMES[1:4].mean())
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_broadcasting_and_invalid_parameters():
    def f(module, a):
        return module.gamma.cdf([[-1.0], [2]], a, scale=np.array([1, 1, -1], np.float32))

    shapes = np.array([2, -1, 2], np.float32)
    value = owl.vjp(lambda a: f(stats, a), shapes)[0]
    assert value.dtype == np.float64
    assert_allclose(value, f(scipy.stats, shapes))
    assert np.isnan(owl.grad(lambda s: stats.norm.logpdf(1, 0, s))(-1.0))
    assert owl.vjp(lambda m: stats.norm.var(m), shapes)[0].shape == (3,)
    ends = owl.vjp(lambda s: stats.expon.ppf([0, 1, 2, np.nan], 1, s), 2.0)[0]
    assert_allclose(ends, [1, np.inf, np.nan, np.nan])


def test_plain_data_goes_to_scipy():
    frozen = stats.gamma(2.0, scale=3)
    assert isinstance(stats.gamma, scipy.stats.rv_continuous)
    assert frozen.rvs(3, 0).tolist() == scipy.stats.gamma(2.0, scale=3).rvs(3, 0).tolist()
    assert stats.gamma.fit(TIMES + 1, floc=0, method="MM") == scipy.stats.gamma.fit(
        TIMES + 1, floc=0, method="MM"
    )
    for twin in (frozen, copy.deepcopy(frozen), pickle.loads(pickle.dumps(frozen))):
        assert owl.compile(owl.grad(twin.logpdf))(2.0) == pytest.approx(1 / 2 - 1 / 3)


def test_adapt_reaches_a_frozen_distribution():
    prior, joint = scipy.stats.norm(0, 5), scipy.stats.multivariate_normal([0, 1])
    f = owl.adapt(lambda x: prior.logpdf(x).sum() + joint.logpdf(x))
    assert_allclose(owl.grad(f)(np.ones(2)), [-1.04, -0.04])


def test_adapt_reaches_the_priors_in_a_container():
    def log_prior(x, more):
        return sum(prior.logpdf(x) for prior in [*priors.values(), *more])

    priors, more = {"rate": scipy.stats.gamma(3)}, [scipy.stats.norm(0, 2)]
    slope = owl.grad(owl.adapt(log_prior))
    assert_allclose([slope(1.0, more), owl.compile(slope)(1.0, more)], 0.75)
    priors["rate"] = scipy.stats.gamma(4)
    assert_allclose([slope(1.0, more), owl.compile(slope)(1.0, more)], 1.75)
    assert type(priors["rate"]).__module__.startswith("scipy.")


def test_a_draw_is_not_compiled_as_a_constant():
    with pytest.warns(owl.CompileWarning, match="draws from"):
        owl.compile(lambda x: x + stats.norm.rvs())(1.0)


@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (lambda x: stats.norm.rvs(x), TypeError, "can't trace scipy.stats.norm.rvs"),
        (lambda x: stats.norm(x).rvs(), TypeError, "can't trace scipy.stats.norm.rvs"),
        (lambda x: stats.norm.fit([x, 1]), TypeError, "can't trace scipy.stats.norm.fit"),
        (lambda x: stats.rice(x).cdf(1), TypeError, "can't trace scipy.stats.rice.cdf"),
        (lambda x: stats.ncx2.pdf(x, 2, 1), TypeError, "can't trace scipy.stats.ncx2.pdf"),
        (lambda x: stats.ttest_1samp(x * TIMES, 0), TypeError, "trace scipy.stats.ttest_1samp"),
        (lambda x: x * stats.trim_mean(TIMES, 0.9), ValueError, "Proportion too big"),
        (lambda x: stats.multivariate_normal.cdf([x, 0, 0], [0] * 3), TypeError, "than two"),
        (lambda x: stats.boxcox([x, 1]), TypeError, "search for lmbda"),
        (lambda x: stats.gamma.pdf(x), TypeError, "'a'"),
        (lambda x: stats.norm.interval(x), ValueError, "between 0 and 1"),
        (lambda x: stats.dirichlet.pdf([0.5, 0.6], [x, 1]), ValueError, "simplex"),
        (lambda x: stats.multivariate_normal.pdf(0, 0, -x), ValueError, "positive definite"),
    ],
)
def test_refusals(f, error, message):
    with pytest.raises(error, match=message):
        owl.grad(f)(2.0)
