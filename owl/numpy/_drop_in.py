"""Modules that stand in for NumPy's and SciPy's, for the calls that can't be intercepted.

Under a transformation, their functions take traced values inside lists, and return arrays that
can be filled with traced values. At other times they call the original.
"""

import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from owl.numpy._shapes import in_order
from owl.numpy._table import holds_handles, operand
from owl.numpy._ufunc_methods import apply_ufunc
from owl.primitives.handle import FUNCTIONS, UFUNCS, Traced, TracedArray
from owl.primitives.values import tracing

# They take no traced values, but what they make is often filled with some.
_BUFFER_MAKERS = frozenset(
    f"numpy.{name}" for name in "empty eye fromfunction identity ones tri zeros".split()
)


def stand_in_for(module: str, namespace: dict[str, Any]) -> Callable[[str], Any]:
    """Make the ``__getattr__`` of the module with this namespace."""

    def attribute(name: str) -> Any:
        if name == "__all__":
            return importlib.import_module(module).__all__
        if name.startswith("__") and name != "__version__":
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        found, path = getattr(importlib.import_module(module), name), f"{module}.{name}"
        if isinstance(found, np.ufunc):
            found = _Ufunc(found) if found.__name__ in UFUNCS else found
        elif path in FUNCTIONS or path in _BUFFER_MAKERS:
            found = _standing_in(found, FUNCTIONS.get(path, found))
        elif path == "numpy.concat":
            found = attribute("concatenate")
        elif path in ("numpy.r_", "numpy.c_"):
            found = _Joiner(found)
        elif path == "numpy.vectorize":
            found = _Vectorized
        elif path == "numpy.polynomial":
            found = _Lifting(found)
        namespace[name] = found
        return found

    namespace["__dir__"] = lambda: dir(importlib.import_module(module))
    return attribute


def _standing_in(original: Callable[..., Any], traced: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def function(*args: Any, **kwargs: Any) -> Any:
        if not tracing.get():
            is_traced = args and isinstance(args[0], Traced)  # by the low-level interface
            return (traced if is_traced else original)(*args, **kwargs)
        if original is np.fromiter:
            args = (list(args[0]), *args[1:])
        given = (*args, *kwargs.values())
        if holds_handles(given) or original is np.piecewise:  # whose pieces may capture some
            return traced(*args, **kwargs)
        return _fillable(original(*args, **kwargs), given)

    return function


def _fillable(result: Any, given: tuple[Any, ...]) -> Any:
    """Put a new array of floats in a handle. An alias of an argument stays as it is."""
    if type(result) in (tuple, list):
        return type(result)(_fillable(part, given) for part in result)
    if type(result) is np.ndarray and holds_handles([result]):  # from a function of the user's
        return operand(result)
    if type(result) is not np.ndarray or result.dtype.char not in "fdFD":
        return result
    arrays = (x for x in given if hasattr(x, "__array__") and not isinstance(x, type))
    if not result.dtype.isnative or any(np.may_share_memory(result, x) for x in arrays):
        return result
    return in_order(result, is_fortran=result.flags.fnc) if result.ndim else TracedArray(result)


class _Ufunc:
    def __init__(self, ufunc: np.ufunc) -> None:
        self._ufunc, self.__doc__ = ufunc, ufunc.__doc__
        self._call = self._method("__call__")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not tracing.get() or (args and isinstance(args[0], Traced)):
            return self._ufunc(*args, **kwargs)
        if len(args) > self._ufunc.nin:
            args, kwargs["out"] = args[: self._ufunc.nin], args[self._ufunc.nin :]
        return self._call(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        is_method = name in ("reduce", "accumulate", "reduceat", "outer", "at")
        return self._method(name) if is_method else getattr(self._ufunc, name)

    def __repr__(self) -> str:
        return repr(self._ufunc)

    def __reduce__(self) -> Any:
        return _Ufunc, (self._ufunc,)

    def _method(self, name: str) -> Callable[..., Any]:
        def traced(*args: Any, **kwargs: Any) -> Any:
            if name in ("reduce", "accumulate"):
                kwargs |= zip(
                    ("axis", "dtype", "out", "keepdims", "initial", "where"), args[1:], strict=False
                )
                args = args[:1]
            if not isinstance(kwargs.get("out", ()), tuple):
                kwargs["out"] = None if kwargs["out"] is None else (kwargs["out"],)
            return apply_ufunc(self._ufunc, name, *args, **kwargs)

        return _standing_in(getattr(self._ufunc, name), traced)


class _Lifting:
    """Stands in for a package of plain Python, whose functions work on object arrays."""

    def __init__(self, module: Any) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._module, name)
        if inspect.isfunction(found):
            return _standing_in(
                found, lambda *args, **kwargs: _fillable(found(*args, **kwargs), ())
            )
        return _Lifting(found) if inspect.ismodule(found) else found


class _Joiner:
    """Stands in for ``r_`` and ``c_``."""

    def __init__(self, original: Any) -> None:
        self._original = original

    def __getitem__(self, key: Any) -> Any:
        items = key if isinstance(key, tuple) else (key,)
        if not holds_handles(items):
            joined = self._original[key]
            return _fillable(joined, items) if tracing.get() else joined
        if isinstance(items[0], str):
            return operand(self._original[key])
        parts = [np.r_[item] if isinstance(item, slice) else operand(item) for item in items]
        if self._original is np.c_:
            return FUNCTIONS["numpy.column_stack"](parts)
        return np.concatenate([np.atleast_1d(part) for part in parts])


class _Vectorized(np.vectorize):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        is_simple = callable(self.pyfunc) and not (self.signature or self.excluded or kwargs)
        if not tracing.get() or not is_simple or set(self.otypes or "") - {"d"}:
            return super().__call__(*args, **kwargs)
        arrays = np.broadcast_arrays(*map(operand, args))
        results = [self.pyfunc(*row) for row in zip(*map(np.ravel, arrays), strict=True)]
        if results and isinstance(results[0], tuple):
            columns = zip(*results, strict=True)
            return tuple(np.reshape(operand(column), np.shape(arrays[0])) for column in columns)
        return np.reshape(operand(results), np.shape(arrays[0]))
