"""Every covered function against the original, on hard inputs and with every argument.

The two must give the same values, dtypes and shapes, or raise the same kind of error. Owl may also
refuse by name what it can't trace. `test_tables` checks that no entry is without a case.
"""

import contextlib
import functools
import inspect
import itertools
import re
import warnings
from collections import defaultdict

import numpy as np
import pytest
from support import covered
from support.cases import CASES
from support.covered import X

import owl
from owl._handle.operands import as_value
from owl._tracing.values import to_numpy

RANDOM = np.random.default_rng(13)


def among_others(*numbers):
    x = X.copy()
    x.flat[[1, 6, 4, 11][: len(numbers)]] = numbers
    return x


INPUTS = {
    "signed": RANDOM.normal(0, 3, X.shape),
    "nan": among_others(np.nan),
    "row of nan": np.where([[True], [False], [False]], np.nan, X),
    "inf": among_others(np.inf),
    "both infs": among_others(np.inf, -np.inf, np.nan),
    "zeros": among_others(0.0, -0.0, -0.0, 0.0),
    "all zero": np.zeros(X.shape),
    "ties": RANDOM.choice([0.1, 0.7], X.shape),
    "whole": RANDOM.integers(-3, 4, X.shape).astype(float),
    "huge": X * 1e60,
    "tiny": X * 1e-60,
    "ill-conditioned": np.outer(X[:, 0], X[0]) + 1e-5 * X,
    "float32": RANDOM.normal(0, 1, X.shape).astype(np.float32),
    "complex": X - 0.5 + 1j * RANDOM.normal(0, 1, X.shape),
    "integer": RANDOM.integers(-5, 9, X.shape),
    "unsigned": RANDOM.integers(0, 9, X.shape, np.uint32),
    "boolean": X > 0.4,
    "empty": X[:, :0],
    "one column": X[:, :1],
}

# The originals never return from these.
ENDLESS = dict.fromkeys(["lstsq", "pinv", "polyfit", "svd"], ("inf", "both infs"))
ENDLESS["hyp1f1"] = ("inf", "both infs", "huge")

NOT_FINITE = ("nan", "row of nan", "inf", "both infs")
# Inputs on which owl means to differ.
DEPARTURES = {
    # SciPy's formulas give NaN or an infinity there by the accident of their order.
    **dict.fromkeys(
        """eval_chebyt eval_chebyu eval_genlaguerre eval_legendre pseudo_huber voigt_profile
        scipy.special.spherical_kn""".split(),
        NOT_FINITE,
    ),
    "scipy.special.spherical_in": (*NOT_FINITE, "huge"),
    "eval_gegenbauer": ["integer"],  # SciPy has NaN for a negative whole alpha; owl the polynomial
    "scipy.special.log_softmax": ["unsigned", "boolean"],  # SciPy subtracts before it converts
    "scipy.special.logsumexp": ["empty"],  # SciPy fails on a matrix, and gives -inf for a vector
    "numpy.polydiv": ["tiny"],  # NumPy drops any remainder below 1e-8
    "numpy.polyfit": ["one column"],  # it has two faults, and a graph finds the other first
    "scipy.linalg.lu_factor": ["all zero"],  # SciPy warns of a pivot of 0, and owl raises
    "scipy.linalg.lu_solve": ["all zero", "empty"],  # owl also refuses factors that aren't square
    # SciPy stumbles over one unknown, negates integers unconverted, and has an "internal error".
    **dict.fromkeys(["scipy.linalg.solve_banded", "scipy.linalg.solveh_banded"], ("one column",)),
    "scipy.linalg.solve_discrete_are": ["unsigned", "boolean"],
    "scipy.linalg.sqrtm": NOT_FINITE,
    # SciPy's transforms and running sums spread NaN further than plain sums do.
    **dict.fromkeys(
        """scipy.fft.dct scipy.fft.idct scipy.fft.dst scipy.fft.idst scipy.fft.dctn scipy.fft.idctn
        scipy.fft.dstn scipy.fft.idstn scipy.signal.oaconvolve scipy.ndimage.uniform_filter
        scipy.ndimage.uniform_filter1d""".split(),
        NOT_FINITE,
    ),
    # SciPy ignores weights that are NaN, and takes those below 2e-16 for 0 or for symmetric.
    **dict.fromkeys(["scipy.ndimage.convolve", "scipy.ndimage.correlate"], (*NOT_FINITE, "tiny")),
    "scipy.signal.savgol_filter": ["huge"],
    "scipy.ndimage.gaussian_gradient_magnitude": ["one column"],  # a rounding error, for 0
    # SciPy negates before it converts, or gives complex frequencies.
    **dict.fromkeys(["scipy.signal.filtfilt", "scipy.signal.sosfiltfilt"], ("unsigned",)),
    **dict.fromkeys(["scipy.signal.freqz_sos", "scipy.signal.sosfreqz"], ("complex",)),
    # SciPy refuses a mask, or stores other bytes than 0 and 1 in one. Owl refuses an empty image.
    **dict.fromkeys(
        """scipy.signal.convolve2d scipy.signal.correlate2d scipy.ndimage.map_coordinates
        scipy.ndimage.rotate""".split(),
        ("boolean", "empty"),
    ),
    **dict.fromkeys(
        ["scipy.ndimage.prewitt", "scipy.ndimage.sobel", "scipy.ndimage.shift"], ("boolean",)
    ),
    "scipy.linalg.expm_frechet": ["huge"],  # it overflows, to an infinity or a NaN by accident
}
# A traced leading coefficient stays though it is 0, as it has a derivative.
POLYNOMIALS = ("numpy.polymul", "numpy.polydiv")
# In a graph their results are complex, since a dtype can't depend on the data.
EIGENVALUES = ("numpy.linalg.eig", "numpy.linalg.eigvals", "scipy.linalg.eig")

# What each optional parameter is tried with. Any that is true or false is also tried as the other.
SETTINGS = {
    "axis": [None, 0, -1, (0, 1), (), 7],
    "axes": [(1, 0)],
    "axis1": [1, -1],
    "casting": ["no", "safe", "unsafe", "wrong"],
    "ddof": [1, 9],
    "decimals": [2, -1, 400],
    "dtype": [np.float32, np.float64, np.complex128, np.int64, bool],
    "edge_order": [2, 3],
    "endpoint": [False],
    "initial": [2.5, None],
    "k": [1, -1, 9],
    "keepdims": [True],
    "kind": ["stable", "wrong"],
    "method": """inverted_cdf averaged_inverted_cdf closest_observation interpolated_inverted_cdf
        hazen weibull median_unbiased normal_unbiased lower higher midpoint nearest
        wrong""".split(),
    "mode": ["wrap", "clip", "same", "wrong"],
    "n": [0, 1, 7, -1],
    "norm": ["ortho", "wrong"],
    "num": [0, 1, 2, -1],
    "offset": [1, -9],
    "order": ["C", "F", "A", "K", "wrong"],
    "side": ["right", "wrong"],
    "weights": [covered.C, np.zeros(X.shape), covered.C[0]],
    "where": [covered.C > 0.5, False],
}
UFUNC_SETTINGS = [
    *({"dtype": dtype} for dtype in SETTINGS["dtype"]),
    *({"dtype": dtype, "casting": "unsafe"} for dtype in (np.int64, bool)),
    {"dtype": np.float32, "casting": "safe"},
    {"casting": "no"},
    {"signature": "dd->d"},
    {"signature": "f->f"},
    {"order": "F", "subok": False},
]

BY_ENTRY = defaultdict(list)
for _case in CASES:
    BY_ENTRY[_case.entry].append(_case)
every_entry = pytest.mark.parametrize("entry", BY_ENTRY)


def outcome(function, *args):
    """Return the arrays that a function gives, or the error that it raises."""
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        try:
            return [y if type(y) in (int, float) else np.asarray(y) for y in function(*args)]
        except Exception as error:
            return error


def run_traced(case, x, *respelt):
    modules = covered.DROP_INS if case.needs_drop_ins else covered.ORIGINALS
    return case.run(x, modules, *respelt)


def eagerly(case, x, *respelt):
    results = []

    def keep(x):
        results.extend(to_numpy(as_value(y)) for y in run_traced(case, x, *respelt))
        return 0.0

    owl.vjp(keep, x)
    return results


def compiler(case):
    graphs = {}

    def arrays(x):
        return [np.asarray(y) if type(y) in (bool, int, float) else y for y in run_traced(case, x)]

    def compiled(x):
        if (key := (x.shape, x.dtype)) not in graphs:
            graphs[key] = owl.compile(arrays, frozen=True).graph(x)
        return graphs[key](x)

    return compiled


def is_refusal(result):
    reasons = {
        TypeError: ("owl can't trace", "not defined for complex numbers", "until the graph runs"),
        ValueError: (
            "a graph can't change a shape",
            "which can't change under compile",
            "a dtype can't depend on the data",
        ),
    }
    return any(reason in str(result) for reason in reasons.get(type(result), ()))


def difference(actual, expected, tolerance):
    """Say how two outcomes differ, if they do."""
    if is_refusal(actual):
        return None
    if isinstance(expected, Exception):
        kind = next(kind for kind in type(expected).__mro__ if kind.__name__[0] != "_")
        kind = TypeError if issubclass(kind, TypeError) else kind
        if re.search(r"with size 0$|to squeeze out|failed for 1st argument", str(expected)):
            kind = (IndexError, ValueError)  # it stumbled over an input that is too short
        return None if isinstance(actual, kind) else f"{actual!r:.200} for {expected!r:.200}"
    if isinstance(actual, Exception):
        return f"raised {actual!r:.200}"
    if len(actual) != len(expected):
        return f"{len(actual)} results for {len(expected)}"
    actual = list(map(np.asarray, actual))
    expected = [  # Python's numbers, as from x.item(), take any precision
        np.asarray(y, np.result_type(ours, y)) if type(y) in (int, float) else y
        for y, ours in zip(expected, actual, strict=True)
    ]
    # NumPy takes the sine of a mask, say, in float16. Owl has none, and uses float64.
    kinds = [
        [(y.shape, y.dtype.name.replace("float16", "float64")) for y in ys]
        for ys in (actual, expected)
    ]
    if kinds[0] != kinds[1]:
        return f"{kinds[0]} for {kinds[1]}"
    for ours, theirs in zip(actual, expected, strict=True):
        if not is_close(ours, theirs, tolerance):
            return f"{ours.ravel()[:12].tolist()} for {theirs.ravel()[:12].tolist()}"
    return None


def is_close(ours, theirs, tolerance):
    if theirs.dtype.kind not in "fc":
        return np.array_equal(ours, theirs)
    finite = np.isfinite(theirs)
    if theirs.dtype.kind == "c":  # C leaves open which part of a complex infinity is NaN
        same_gaps = np.array_equal(np.isfinite(ours), finite)
    else:
        same_gaps = np.array_equal(ours[~finite], theirs[~finite], equal_nan=True)
    ours, theirs = ours[finite], theirs[finite]
    allowed = tolerance(theirs.dtype) * np.abs(theirs).max(initial=0)
    return same_gaps and bool(np.all(np.abs(ours - theirs) <= allowed))


def rounding(*dtypes):
    """Allow for a few thousand roundings in the narrowest of some dtypes."""
    return max({"e": 2e-3, "f": 2e-4, "F": 2e-4}.get(dtype.char, 1e-11) for dtype in dtypes)


def is_well_posed(case, x, expected, tolerance):
    """Tell whether the original's answer survives a change in the last digits of its input.

    Where it doesn't, as with the sine of 1e60 or the inverse of a singular matrix, two correct
    routines may differ. Equal elements change alike, so ties are kept, as are zeros and infinities.
    """
    if isinstance(expected, Exception):
        return True
    if x.dtype.kind not in "fc":  # of whole numbers, only a matrix may be singular
        x = x.astype(float)
        expected = outcome(case.run, x, covered.ORIGINALS)
        return "linalg" not in case.entry or is_well_posed(case, x, expected, tolerance)
    for rate in (977, 4241, 7919):
        nudges = np.sin(rate * np.frexp(abs(x))[0]) * 16 * np.finfo(x.dtype).eps
        nudged = x * (1 + np.nan_to_num(nudges))
        if difference(outcome(case.run, nudged, covered.ORIGINALS), expected, tolerance):
            return False
    return True


def as_owl_means_it(case, way, actual, expected):
    """Restate the original's outcome, where owl's has another form on purpose."""
    if isinstance(actual, Exception) or isinstance(expected, Exception):
        return expected
    if case.entry in EIGENVALUES and way == "compiled":
        return [y.astype(np.promote_types(y.dtype, np.complex64)) for y in expected]
    if case.entry == "scipy.linalg.fractional_matrix_power" and np.isrealobj(actual[0]):
        (y,) = expected  # in which SciPy leaves imaginary rounding errors
        return [y.real if np.all(abs(y.imag) <= 1e-5 * abs(y).max(initial=0)) else y]
    if case.entry in POLYNOMIALS:  # NumPy also keeps what is left of the cancelled terms
        pairs = zip(actual, expected, strict=True)
        return [np.pad(y, (len(ours), 0))[-len(ours) :] for ours, y in pairs]
    return expected


def faults_on_hard_inputs(case):
    compiled = compiler(case)
    for name, x in INPUTS.items():
        if name in ENDLESS.get(case.entry.rpartition(".")[2], ()):
            continue
        if name in DEPARTURES.get(case.entry, ()):
            continue
        if name in NOT_FINITE and "check_finite=False" in case.source:  # SciPy promises nothing
            continue
        expected = outcome(case.run, x.copy(), covered.ORIGINALS)
        tolerance = functools.partial(rounding, x.dtype)
        ways = {"eagerly": functools.partial(eagerly, case)} if x.dtype.kind in "fc" else {}
        for way, run in (ways | ({"compiled": compiled} if case.is_static else {})).items():
            actual = outcome(run, x.copy())
            fault = difference(actual, as_owl_means_it(case, way, actual, expected), tolerance)
            with np.errstate(all="ignore"):
                if fault and is_well_posed(case, x, expected, tolerance):
                    yield f"{case.source} on {name}, {way}: {fault}"
                    break


def by_position(signature, f, *args, **kwargs):
    call = signature.bind(*args, **kwargs)
    call.apply_defaults()
    return f(*call.args, **call.kwargs)


def by_name(signature, f, *args, **kwargs):
    call = signature.bind(*args, **kwargs)
    call.apply_defaults()
    kinds = {name: parameter.kind.name for name, parameter in signature.parameters.items()}
    if "VAR_POSITIONAL" in kinds.values():
        return f(*call.args, **call.kwargs)
    named = {
        name: x for name, x in call.arguments.items() if kinds[name] == "POSITIONAL_OR_KEYWORD"
    }
    return f(*call.args[: len(call.args) - len(named)], **named, **call.kwargs)


def with_setting(name, value, signature, f, *args, **kwargs):
    call = signature.bind(*args, **kwargs)
    call.arguments[name] = value
    return f(*call.args, **call.kwargs)


def with_out(signature, f, *args, **kwargs):
    result = f(*args, **kwargs)
    out = buffer_for(result, np.result_type(result), args)
    return by_position(signature, f, *args, **kwargs | {"out": out})


def buffer_for(result, dtype, operands):
    """Make an array of ones that can hold traced values, if any operand is traced."""
    model = next(
        x for x in [*flattened(operands), X] if type(x).__module__.startswith("owl") or x is X
    )
    return np.ones_like(np.ravel(model), dtype, shape=np.shape(result))


def flattened(operands):
    return [x for item in operands for x in (item if type(item) in (list, tuple) else [item])]


def ufunc_with(settings, f, *args):
    return f(*args, **settings)


def ufunc_with_out(dtype, settings, f, *args):
    results = f(*args)
    outs = [buffer_for(y, dtype, args) for y in (results if f.nout > 1 else [results])]
    if "where" in settings:
        settings = {"where": np.resize([True, False, True], np.shape(outs[0]))}
    f(*args, *outs, **settings)
    return outs


def ufunc_method(name, settings, f, x, *others):
    return getattr(f, name)(
        x, *{"outer": others, "reduceat": [[0, 2, 1]]}.get(name, ()), **settings
    )


def respellings(function):
    """Yield other ways to make a call, as functions of f and its arguments."""
    if isinstance(function, np.ufunc):
        yield from (functools.partial(ufunc_with, settings) for settings in UFUNC_SETTINGS)
        # SciPy 1.17's own ufuncs write out of bounds if they are given a mask.
        masked = [{"where": True}] if getattr(np, function.__name__, None) is function else []
        for dtype, settings in itertools.product(
            [np.float32, np.complex128], [{}, {"casting": "safe"}, *masked]
        ):
            yield functools.partial(ufunc_with_out, dtype, settings)
        if function.nin == 2:
            for name in ("reduce", "accumulate", "reduceat", "outer"):
                yield functools.partial(ufunc_method, name, {})
            for settings in [{"axis": None}, {"initial": 1}, {"dtype": np.float32}]:
                yield functools.partial(ufunc_method, "reduce", settings)
        return
    with contextlib.suppress(TypeError, ValueError):  # older C functions have no signature
        signature = inspect.signature(function)
        yield functools.partial(by_position, signature)
        yield functools.partial(by_name, signature)
        for name, parameter in signature.parameters.items():
            if name == "out":
                yield functools.partial(with_out, signature)
            elif parameter.default is not parameter.empty:
                is_flag = isinstance(parameter.default, bool) and "overwrite" not in name
                for value in [not parameter.default] if is_flag else SETTINGS.get(name, []):
                    yield functools.partial(with_setting, name, value, signature)


SAME_MEANING = (by_position, by_name, with_out)


def faults_in_arguments(case):
    plain = outcome(case.run, X.copy(), covered.ORIGINALS)
    for call in respellings(eval(case.function, dict(covered.ORIGINALS))):

        def respelt(f, call=call):
            return functools.partial(call, f)

        expected = outcome(case.run, X.copy(), covered.ORIGINALS, respelt)
        if call.func in SAME_MEANING and difference(expected, plain, rounding):
            continue  # the original belies its signature, as np.where(x, None, None) does
        if "nanpercentile" in case.entry and isinstance(expected, IndexError):
            continue  # NumPy fails on a vector of weights, which percentile takes
        if fault := difference(outcome(eagerly, case, X.copy(), respelt), expected, rounding):
            settings = [x for x in call.args if not isinstance(x, inspect.Signature)]
            yield f"{case.source} {call.func.__name__} {settings!r:.80}: {fault}"


@every_entry
@pytest.mark.parametrize("find", [faults_on_hard_inputs, faults_in_arguments])
def test_it_does_what_the_original_does(entry, find):
    faults = [fault for case in BY_ENTRY[entry] for fault in find(case)]
    assert not faults, "\n".join(faults)
