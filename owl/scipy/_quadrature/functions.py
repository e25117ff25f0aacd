"""The functions of ``scipy.integrate`` that integrate a function."""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from owl._handle.handle import hold
from owl._handle.operands import as_value
from owl._ir.vertex import COMPILING, Subgraph
from owl._primitives import elementwise as ew
from owl._primitives import layout
from owl._tracing.values import (
    COMPLEX128,
    FLOAT64,
    Computed,
    Settings,
    Value,
    data_if_known,
    dtype_of,
    shape_of,
)
from owl._util.settings import is_exact
from owl.algodiff._boundary import shown
from owl.algodiff._loops.building import strong
from owl.algodiff._solvers.closures import closure_of
from owl.numpy._covering.table import Array, covers, require, uncovered
from owl.scipy._operands import as_args
from owl.scipy._quadrature.integrand import Integrand
from owl.scipy._quadrature.primitives import by_scipy, integral

_covers = functools.partial(covers, within="scipy.integrate", calls_back=True)

_WEIGHTS = ("cos", "sin", "alg", "alg-loga", "alg-logb", "alg-log", "cauchy")
_TOLERANCE = 1.49e-8
_MOST_INTEGRANDS = 64


@dataclass(unsafe_hash=True)
class _Likeness:
    """A body, which equals those that the same programs serve."""

    outline: Hashable
    body: Subgraph = field(compare=False)


@functools.lru_cache(_MOST_INTEGRANDS)
def _shared(likeness: _Likeness, weight: str | None) -> Integrand:
    return Integrand(likeness.body, weight)


def _number(x: Any, name: str, to: Any = FLOAT64) -> Computed:
    value = as_value(x)
    if math.prod(shape_of(value)) != 1:
        raise TypeError(f"{name} must be one number, but has shape {shape_of(value)}")
    if dtype_of(value).kind == "c" and to.kind != "c":
        hint = "; pass complex_func=True" * (name == "the integrand")
        raise TypeError(f"{name} must be real, but is complex{hint}")
    return layout.reshape(layout.cast(value, to), ())


def _inside(a: Value, b: Value) -> Value:
    """Choose a point at which an integrand is likely to be defined."""
    ends = [float(x) for x in map(data_if_known, (a, b)) if x is not None] or [0.0]
    low, high = min(ends), max(ends) if len(ends) == 2 else math.inf
    if high - low < math.inf:
        return np.float64(low + 0.382 * (high - low))
    return np.float64(low + 0.382 if low > -math.inf else min(high, 0.0) - 0.382)


def _integrated(
    routine: str,
    functions: Sequence[Any],
    f: Callable[[Any], list[Value]],
    a: Any,
    b: Any,
    *,
    points: Any = None,
    weight: str | None = None,
    wvar: Any = None,
    **options: Any,
) -> tuple[list[Any], tuple[Any, ...]]:
    """Give the value, its error and the count of evaluations, and what `full_output` adds."""
    limits = _number(a, "a limit"), _number(b, "a limit")
    parameters: Value = np.float64(0)
    if weight is not None:
        if weight not in _WEIGHTS:
            raise ValueError(f"{weight} not a recognized weighting function.")
        parameters = layout.cast(as_value(wvar), FLOAT64)
        if shape_of(parameters) != (2,) * weight.startswith("alg"):
            raise TypeError("wvar must be two numbers for an algebraic weight, and else one")
    pole: Any = None
    if weight == "cauchy" and parameters is not layout.stop_gradient(parameters):
        pole, parameters = parameters, np.float64(0)  # t is measured from it, so it stays still
        limits = ew.sub(limits[0], pole), ew.sub(limits[1], pole)
    breaks = layout.stop_gradient(layout.cast(as_value([] if points is None else points), FLOAT64))
    breaks = layout.ravel(breaks)

    centre = None if pole is None else hold(pole)
    closure = closure_of(
        routine,
        [*functions, centre],
        lambda ts: f(shown(ts[0]) if centre is None else centre + shown(ts[0])),
        [_inside(*limits)],
    )
    body = closure.body
    if closure.is_opaque:
        integrand = Integrand(body, weight)
    else:
        integrand = _shared(_Likeness((body.outline(), is_exact()), body), weight)
    operands = [*map(strong, closure.constants), *limits, parameters, breaks]

    # A graph has no place for a message, so it warns in spite of `full_output`.
    is_full = options.pop("full_output", False)
    data = list(map(data_if_known, operands)) if is_full else [None]
    is_reported = all(x is not None for x in data)
    chosen = (*options.items(), ("full_output", is_reported))
    settings: Settings = {"integrand": integrand, "routine": routine, "options": chosen}
    settings |= {"steps": (), "stack": ()}
    if COMPILING.get() and integrand.may_need_probes:  # which can't see out of a rolled loop
        settings["unlike_others"] = object()
    value, error, count = integral.call(operands, settings)
    report: tuple[Any, ...] = ()
    if is_full:
        report = by_scipy(data, settings, [])[2:] if is_reported else ({"neval": hold(count)},)
    return [value, layout.stop_gradient(error), count], report


def _quadpack(
    functions: Sequence[Any],
    f: Callable[[Any], list[Value]],
    a: Any,
    b: Any,
    epsabs: float = _TOLERANCE,
    epsrel: float = _TOLERANCE,
    limit: int = 50,
    wopts: Any = None,  # it only saves time
    **options: Any,
) -> tuple[list[Any], tuple[Any, ...]]:
    options |= {"epsabs": float(epsabs), "epsrel": float(epsrel), "limit": limit}
    return _integrated("quad", functions, f, a, b, **options)


def _as_python(found: Sequence[Value]) -> tuple[Any, ...]:
    """Give the value and its error as Python's numbers, or as what stands for those."""
    return hold(ew.item(found[0])), hold(ew.item(found[1]))


@_covers("quad")
def _quad(func: Any, a: Any, b: Any, args: Any = (), **options: Any) -> Any:
    if not callable(func) or type(func).__module__ == "ctypes":
        from scipy.integrate import quad

        return uncovered("quad on compiled code", quad, (func, a, b, args), options)
    args, to = as_args(args), COMPLEX128 if options.get("complex_func") else FLOAT64
    found, report = _quadpack(
        [func, args], lambda t: [_number(func(t, *args), "the integrand", to)], a, b, **options
    )
    return *_as_python(found), *report


@_covers("quad_vec", hints="workers")
def _quad_vec(
    f: Any,
    a: Any,
    b: Any,
    epsabs: float = 1e-200,
    epsrel: float = 1e-8,
    *,
    limit: int = 10000,
    args: Any = (),
    **options: Any,
) -> Any:
    def values(t: Any) -> list[Value]:
        y = as_value(f(t, *as_args(args)))
        return [y if dtype_of(y).kind in "fc" else layout.cast(y, FLOAT64)]

    options |= {"epsabs": float(epsabs), "epsrel": float(epsrel), "limit": limit}
    found, report = _integrated("quad_vec", [f, args], values, a, b, **options)
    return hold(found[0]), hold(ew.item(found[1])), *report


def _nested(
    func: Any, ranges: Sequence[Any], opts: Sequence[Any], args: tuple[Any, ...]
) -> list[Value]:
    """Integrate over the last of the ranges, and within that over the others."""
    low, high = ranges[-1](*args) if callable(ranges[-1]) else ranges[-1]
    options = opts[-1](*args) if callable(opts[-1]) else opts[-1]

    def inner(t: Any) -> list[Value]:
        if len(ranges) == 1:
            return [_number(func(t, *args), "the integrand")]
        return _nested(func, ranges[:-1], opts[:-1], (t, *args))

    return _quadpack([func, ranges, opts, args], inner, low, high, **options)[0]


@_covers("nquad")
def _nquad(
    func: Any, ranges: Any, args: Any = None, opts: Any = None, full_output: bool = False
) -> Any:
    opts = [opts or {}] * len(ranges) if opts is None or isinstance(opts, dict) else opts
    found = _nested(func, list(ranges), list(opts), () if args is None else tuple(args))
    return *_as_python(found), *[{"neval": hold(found[2])}] * bool(full_output)


def _between(low: Any, high: Any, outer: int) -> Callable[..., list[Any]]:
    """Make a range whose limits may be functions of the outer variables, the outermost first."""
    return lambda *args: [x(*args[:outer][::-1]) if callable(x) else x for x in (low, high)]


@_covers("dblquad")
def _dblquad(func: Any, a: Any, b: Any, gfun: Any, hfun: Any, args: Any = (), **opts: Any) -> Any:
    return _nquad(func, [_between(gfun, hfun, 1), (a, b)], args, opts)


@_covers("tplquad")
def _tplquad(
    func: Any,
    a: Any,
    b: Any,
    gfun: Any,
    hfun: Any,
    qfun: Any,
    rfun: Any,
    args: Any = (),
    **opts: Any,
) -> Any:
    return _nquad(func, [_between(qfun, rfun, 2), _between(gfun, hfun, 1), (a, b)], args, opts)


@_covers("fixed_quad")
def _fixed_quad(func: Any, a: Array, b: Array, args: Any = (), n: int = 5) -> Any:
    from scipy.special import roots_legendre

    nodes, weights = roots_legendre(n)
    is_finite = ~(np.isinf(a) | np.isinf(b))
    width = require(b - a, is_finite, "Gaussian quadrature is only available for finite limits.")
    return width / 2.0 * np.sum(weights * func(width * (nodes + 1) / 2.0 + a, *args), axis=-1), None
