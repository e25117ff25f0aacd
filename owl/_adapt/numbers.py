"""``float``, ``complex``, and the functions of ``math`` and ``cmath``, for traced numbers.

Each gives what stands for a Python number, as the original does.
"""

import cmath
import math
from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any

import numpy as np

from owl._core.runtime.rebinding import Gate
from owl._core.runtime.templates import repeatable
from owl._handle.cell import read
from owl._handle.handle import Traced, wrap
from owl._handle.object_arrays import is_object_array
from owl._handle.operands import as_value
from owl._primitives import elementwise as ew
from owl._primitives import layout
from owl._primitives.sequences import join_parts
from owl._tracing.values import FLOAT64, data_if_known, describe, innermost, to_numpy, tracing
from owl.numpy._covering.table import (
    converted,
    firm,
    fresh,
    holds_handles,
    is_complex,
    is_traced,
    operand,
    require,
)

_COMPLEX = np.dtype(complex)


def _number(x: Any, dtype: np.dtype[Any]) -> Any:
    """Convert a traced number to one that stands for a Python float or complex."""
    value = read(x)
    shape, own, weak = describe(value)
    if shape:
        if math.prod(shape) != 1:
            raise TypeError("only an array of one element can be converted to a number")
        float(np.zeros(shape))  # which NumPy allows or not, by its version
        value = as_value(x.reshape(()))
    if own.kind == "c" and dtype is FLOAT64:
        raise TypeError("a traced complex number can't be converted to a float; take its .real")
    if weak and own == dtype:
        return wrap(value)
    return wrap(ew.item(value if own == dtype else layout.cast(value, dtype)))


def _unboxed(x: Any) -> Any:
    return operand(x) if is_object_array(x) and x.size == 1 and is_traced(x.flat[0]) else x


def as_float(x: Any = 0.0, /) -> Any:
    """Do what ``float`` does."""
    x = _unboxed(x)
    return _traced_float(x) if is_traced(x) else float(x)


_traced_float: Callable[[Any], Any] = repeatable(partial(_number, dtype=FLOAT64), tracing)


def as_complex(*args: Any, **kwargs: Any) -> Any:
    """Do what ``complex`` does."""
    args, kwargs = tuple(map(_unboxed, args)), {key: _unboxed(x) for key, x in kwargs.items()}
    if not any(map(is_traced, (*args, *kwargs.values()))):
        return complex(*args, **kwargs)
    return _from_parts(*args, **kwargs)


def _from_parts(real: Any = 0, imag: Any = None) -> Any:
    return _number(real if imag is None else _joined(real, imag), _COMPLEX)


def _joined(real: Any, imag: Any) -> Any:
    if is_complex(operand(real)) or is_complex(operand(imag)):
        return real + 1j * imag
    return wrap(join_parts(*(layout.cast(as_value(as_float(x)), FLOAT64) for x in (real, imag))))


def as_numpy_scalar(kind: type[np.inexact]) -> Callable[..., Any]:
    """Make the version of a class such as ``np.float64``, which converts arrays too."""

    def convert(*args: Any) -> Any:
        if len(args) != 1 or not holds_handles(args):
            return kind(*args)
        return fresh(firm(converted(operand(args[0]), kind)))

    return convert


def _special(name: str) -> Callable[..., Any]:
    def function(x: Any) -> Any:
        from scipy import special

        return getattr(special, name)(x)

    return function


def _log(x: Any, base: Any = None) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _hypot(*coordinates: Any) -> Any:
    return reduce(np.hypot, coordinates) if coordinates[1:] else abs(coordinates[0])


def _remainder(x: Any, y: Any) -> Any:
    return x - y * np.rint(x / y)


def _is_close(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    gap = abs(a - b)
    allowed = np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    return (a == b) | (np.isfinite(gap) & (gap <= allowed))


def _sum(terms: list[Any]) -> Any:
    """Sum with the rounding errors added back, so that cancelling terms lose nothing."""
    sums = np.cumsum(addends := operand(terms))
    before, after = sums[:-1], sums[1:]
    absorbed = after - before
    lost = np.sum((before - (after - absorbed)) + (addends[1:] - absorbed))
    return sums[-1] + np.where(np.isfinite(lost), wrap(layout.stop_gradient(as_value(lost))), 0.0)


_OF_BOTH = {
    **{name: getattr(np, name) for name in "cos cosh exp log10 sin sinh sqrt tan tanh".split()},
    **{name: getattr(np, name) for name in "acos acosh asin asinh atan atanh".split()},
    **{name: getattr(np, name) for name in ("isfinite", "isinf", "isnan")},
    "isclose": _is_close,
    "log": _log,
}
_REAL = {
    **{name: getattr(np, name) for name in "atan2 cbrt copysign degrees exp2 expm1".split()},
    **{name: getattr(np, name) for name in "fabs fmod log1p log2 modf pow radians".split()},
    **{name: _special(name) for name in ("erf", "erfc", "gamma")},
    "fma": lambda x, y, z: x * y + z,
    "hypot": _hypot,
    "lgamma": _special("gammaln"),
    "remainder": _remainder,
}
_OF_SEQUENCES: dict[str, Callable[..., Any]] = {
    "dist": lambda p, q: _hypot(*(a - b for a, b in zip(p, q, strict=True))),
    "fsum": _sum,
}


def _is_at_a_pole(x: Any) -> Any:
    return (x <= 0) & (x == np.floor(x))


def _has_no_power(x: Any, y: Any) -> Any:
    is_root_of_negative = (x < 0) & np.isfinite(x) & (y > np.floor(y))
    return is_root_of_negative | ((x == 0) & (y < 0) & np.isfinite(y))


# Where each function raises a ValueError. No NaN is outside a domain.
_OUTSIDE: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys((math.acos, math.asin), lambda x: abs(x) > 1),
    **dict.fromkeys((math.fmod, math.remainder), lambda x, y: (y == 0) & ~np.isnan(x)),
    **dict.fromkeys((math.log2, math.log10), lambda x: x <= 0),
    math.acosh: lambda x: x < 1,
    math.atanh: lambda x: abs(x) >= 1,
    math.gamma: _is_at_a_pole,
    math.lgamma: lambda x: _is_at_a_pole(x) & np.isfinite(x),
    math.log: lambda x, base=2: (x <= 0) | (base <= 0),
    math.log1p: lambda x: x <= -1,
    math.pow: _has_no_power,
    math.sqrt: lambda x: x < 0,
}


def _inside_domain(function: Callable[..., Any], numbers: list[Any]) -> list[Any]:
    """Have a batch or a graph, which has no one number to try, raise where a function would."""
    if function not in _OUTSIDE:
        return numbers
    unknown = [is_traced(x) and data_if_known(read(x)) is None for x in numbers]
    if not any(unknown):
        return numbers
    holds = np.logical_not(_OUTSIDE[function](*numbers))
    checked = partial(require, holds=holds, reason="math domain error")
    return [checked(x) if flag else x for x, flag in zip(numbers, unknown, strict=True)]


def _as_pythons(result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple(map(_as_pythons, result))
    if not is_traced(result):
        return result.item() if isinstance(result, np.generic) else result
    kind = describe(result._value)[1].kind
    return result if kind == "b" else _number(result, _COMPLEX if kind == "c" else FLOAT64)


def _of_numbers(
    original: Callable[..., Any], formula: Callable[..., Any], convert: Callable[[Any], Any]
) -> Gate:
    def traced(*args: Any, **kwargs: Any) -> Any:
        numbers = _inside_domain(original, list(map(convert, args)))
        result = formula(*numbers, **kwargs)
        if isinstance(result, Traced) and _is_known_infinite(result):  # the original may raise
            original(*(to_numpy(as_value(x)).item() for x in numbers), **kwargs)
        return _as_pythons(result)

    recorded = repeatable(traced, tracing)

    def version(*args: Any, **kwargs: Any) -> Any:
        args = tuple(map(_unboxed, args))
        return (recorded if any(map(is_traced, args)) else original)(*args, **kwargs)

    return Gate(original, version, Traced, tracing)


def _is_known_infinite(number: Traced) -> bool:
    data = innermost(read(number))
    return isinstance(data, float | complex) and not cmath.isfinite(data)


def _of_sequences(original: Callable[..., Any], formula: Callable[..., Any]) -> Gate:
    def version(*sequences: Iterable[Any]) -> Any:
        lists = [list(x) for x in sequences]
        if not any(is_traced(x) for items in lists for x in items):
            return original(*lists)
        return _as_pythons(formula(*([as_float(x) for x in items] for items in lists)))

    return Gate(original, version, Traced, tracing)


def _ldexp(x: Any, exponent: int) -> Any:
    half = exponent // 2  # each of two factors is finite wherever the result can be
    return (
        as_float(x) * 2.0**half * 2.0 ** (exponent - half)
        if is_traced(x)
        else math.ldexp(x, exponent)
    )


def _frexp(x: Any) -> tuple[Any, int]:
    if not is_traced(x):
        return math.frexp(x)
    exponent = math.frexp(to_numpy(read(x)))[1]
    return _ldexp(x, -exponent), exponent


# By the id of the original. ``floor``, ``ceil``, ``trunc`` and ``prod`` take traced numbers as is.
FUNCTIONS = {
    id(gate.__wrapped__): gate
    for gate in (
        *(
            _of_numbers(getattr(math, name), formula, as_float)
            for name, formula in (_OF_BOTH | _REAL).items()
            if hasattr(math, name)
        ),
        *(_of_numbers(getattr(cmath, name), x, as_complex) for name, x in _OF_BOTH.items()),
        _of_numbers(cmath.phase, np.angle, as_complex),
        _of_numbers(cmath.polar, lambda z: (abs(z), np.angle(z)), as_complex),
        _of_numbers(
            cmath.rect, lambda r, phi: as_complex(r * np.cos(phi), r * np.sin(phi)), as_float
        ),
        *(_of_sequences(getattr(math, name), x) for name, x in _OF_SEQUENCES.items()),
        Gate(math.ldexp, _ldexp, Traced, tracing),
        Gate(math.frexp, _frexp, Traced, tracing),
    )
}
