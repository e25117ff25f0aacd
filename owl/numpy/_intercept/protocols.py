"""Where NumPy hands a call over: ``__array_function__`` and ``__array_ufunc__``.

The tables go by name, but anyone may make a ufunc called ``gamma``. So a function is first checked
to be the very one that NumPy or SciPy has under its name.
"""

import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from owl._core.runtime.templates import repeatable
from owl._handle.foreign import (
    ForeignArrayError,
    follower_of,
    foreign,
    holds_tracers,
    is_labelled,
    numbers_of,
    wraps,
)
from owl._handle.handle import FUNCTIONS, UFUNCS, Traced
from owl._handle.operands import as_value
from owl._tracing.values import tracing
from owl._util.late import cover_scipy
from owl.numpy._covering.table import is_traced, uncovered
from owl.numpy._functions.ufunc_methods import apply_ufunc, held
from owl.numpy._intercept.rehearsals import entry_for

_HOMES_OF_UFUNCS = ("numpy._core.umath", "scipy.special._ufuncs", "scipy.special")

# NumPy's own versions drop the labels of a Series or a DataArray too, and give a plain array.
_BY_POSITION = frozenset(
    f"numpy.{name}"
    for name in """allclose append array asarray average bincount column_stack concatenate convolve
    copyto corrcoef correlate cov cross digitize dot dstack einsum histogram hstack inner interp
    linalg.lstsq linalg.multi_dot linalg.solve outer polyfit polyval select stack tensordot
    trapezoid vdot vstack where""".split()
)

# The entries of the functions and ufuncs that have passed the check.
_entries: dict[Any, Callable[..., Any]] = {}


def is_covered(ufunc: Any) -> bool:
    """Tell whether a ufunc is one of NumPy's or SciPy's that owl has a version of."""
    name = getattr(ufunc, "__name__", "")
    if vars(np).get(name) is not ufunc:
        cover_scipy()
    homes = map(sys.modules.get, _HOMES_OF_UFUNCS)
    return name in UFUNCS and any(getattr(home, name, None) is ufunc for home in homes)


def array_function(
    self: Traced, function: Callable[..., Any], types: object, args: Any, kwargs: Any
) -> Any:
    """Implement ``__array_function__``."""
    entry = _entries.get(function)
    if entry is None:
        name = _dotted_name(function)
        home = sys.modules.get(function.__module__)
        if name not in FUNCTIONS or getattr(home, function.__name__, None) is not function:
            return uncovered(name, function, args, kwargs)
        entry = _entries[function] = entry_for(name, function)
    try:
        return entry(*args, **kwargs)
    except TypeError:
        if not holds_foreign(args, kwargs):
            raise
    return beside_foreign(_dotted_name(function), function, args, kwargs)


def holds_foreign(args: Any, kwargs: Any) -> bool:
    """Look for another library's array among a call's arguments, and in their lists."""
    return any(map(foreign, _items([*args, *kwargs.values()])))


def beside_foreign(name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call a covered function that has another library's array among its arguments."""
    if name == "numpy.polyval" and args and isinstance(args[0], np.poly1d):
        args = (args[0].coeffs, *args[1:])
    items = list(_items([*args, *kwargs.values()]))
    goes_by_position = name in _BY_POSITION or name.startswith(("scipy.linalg", "scipy.integrate"))
    if goes_by_position and all(map(is_labelled, filter(foreign, items))):
        args, kwargs = numbers_of(args), {key: numbers_of(x) for key, x in kwargs.items()}
    elif not any(is_traced(x) or holds_tracers(x) for x in items):
        return uncovered(name, function, args, kwargs)
    elif follower := follower_of(items):
        return follower.apply_function(name, function, args, kwargs)
    elif any(wraps(x) and hasattr(x, "__array_function__") for x in items):
        return NotImplemented
    return FUNCTIONS[name](*args, **kwargs)


def array_ufunc(self: object, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    """Implement ``__array_ufunc__``, with a short way for a plain call."""
    function = _entries.get(ufunc)
    if function is not None and method == "__call__" and not options:
        try:
            return _called(ufunc, *inputs)
        except ForeignArrayError:
            pass
    operands = (*inputs, *(options.get("out") or ()))
    if any(wraps(x) and hasattr(x, "__array_ufunc__") for x in operands):
        return NotImplemented
    if function is None:
        if not is_covered(ufunc):
            return uncovered(_unknown_name(ufunc), getattr(ufunc, method), inputs, options)
        if ufunc.nout == 1:
            _entries[ufunc] = UFUNCS[ufunc.__name__]
    if any(map(foreign, inputs)) and not any(map(is_traced, operands)) and method != "at":
        return uncovered(ufunc.__name__, getattr(ufunc, method), inputs, options)
    if follower := follower_of(inputs):
        return follower.apply_ufunc(ufunc, method, inputs, options)
    return apply_ufunc(ufunc, method, *inputs, **options)


@partial(repeatable, tracing=tracing)
def _called(ufunc: np.ufunc, *inputs: Any) -> Any:
    return held(ufunc, _entries[ufunc](*map(as_value, inputs)), inputs)


def _dotted_name(function: Callable[..., Any]) -> str:
    module = function.__module__.replace("_scimath_impl", "scimath")  # as NumPy 2.1 calls it
    return f"{module}.{function.__name__}"


def _unknown_name(ufunc: Any) -> str:
    name: str = getattr(ufunc, "__name__", repr(ufunc))
    return f"this {name}, which is not NumPy's or SciPy's" if name in UFUNCS else name


def _items(arguments: Iterable[Any]) -> Iterable[Any]:
    for x in arguments:
        yield from _items(x) if type(x) in (list, tuple) else (x,)
