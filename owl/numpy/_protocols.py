"""Where NumPy hands a call over: ``__array_function__`` and ``__array_ufunc__``."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from owl.numpy._table import uncovered
from owl.numpy._ufunc_methods import apply_ufunc, held
from owl.primitives.handle import FUNCTIONS, UFUNCS, Traced
from owl.primitives.operands import as_value


@cache
def _dotted_name(function: Callable[..., Any]) -> str:
    module = function.__module__.replace("_scimath_impl", "scimath")  # as NumPy 2.1 calls it
    return f"{module}.{function.__name__}"


def array_function(
    self: Traced, function: Callable[..., Any], types: object, args: Any, kwargs: Any
) -> Any:
    """Implement ``__array_function__``."""
    name = _dotted_name(function)
    if name in FUNCTIONS:
        return FUNCTIONS[name](*args, **kwargs)
    return uncovered(name, function, args, kwargs)


def array_ufunc(self: Traced, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    """Implement ``__array_ufunc__``, with a short way for a plain call."""
    function = UFUNCS.get(ufunc.__name__)
    if function is not None and method == "__call__" and not options and ufunc.nout == 1:
        return held(ufunc, function(*map(as_value, inputs)), inputs)
    return apply_ufunc(ufunc, method, *inputs, **options)
