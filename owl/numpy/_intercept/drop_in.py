"""Modules that stand in for NumPy's and SciPy's, for the calls that can't be intercepted.

Under a transformation, their functions take traced values inside lists, and return arrays that
can be filled with traced values. At other times they call the original.
"""

import functools
import importlib
import inspect
import itertools
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import numpy as np

from owl._core.runtime.templates import repeatable
from owl._handle.cell import read
from owl._handle.foreign import is_pandas, numbers_of
from owl._handle.handle import FUNCTIONS, Traced, TracedArray
from owl._reach import Survey
from owl._tracing.values import to_numpy, tracing, untraced
from owl.numpy._covering.table import (
    CALLING_BACK,
    holds_handles,
    is_matrix,
    is_traced,
    on_data,
    operand,
)
from owl.numpy._functions.shapes import in_order
from owl.numpy._intercept.joiners import Joiner
from owl.numpy._intercept.protocols import array_ufunc, beside_foreign, holds_foreign, is_covered
from owl.numpy._intercept.rehearsals import entry_for

# They take no traced values, but what they make is often filled with some.
_BUFFER_MAKERS = frozenset(
    f"numpy.{name}" for name in "empty eye fromfunction identity ones tri zeros".split()
)

# By a function's name: what gives its result the class of an argument that stands for an np.matrix.
KEEPING_CLASS: dict[str, Callable[[Any, Any, Any], Any]] = {}


def stand_in_for(module: str, namespace: dict[str, Any]) -> Callable[[str], Any]:
    """Make the ``__getattr__`` of the module with this namespace."""

    def attribute(name: str) -> Any:
        if name == "__all__":
            return importlib.import_module(module).__all__
        if name.startswith("__") and name not in ("__version__", "__array_namespace_info__"):
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        importlib.import_module(f"owl.{module.partition('.')[0]}")  # another thread may be in it
        found, path = getattr(importlib.import_module(module), name), f"{module}.{name}"
        if isinstance(found, np.ufunc):
            found = _Ufunc(found) if is_covered(found) else found
        elif path in CALLING_BACK:
            found = _calling_back(found, FUNCTIONS[path])
        elif path in FUNCTIONS:
            found = _standing_in(
                found, repeatable(functools.partial(_covered, path, found), tracing)
            )
        elif path in _BUFFER_MAKERS:
            found = _standing_in(found, found)
        elif path == "numpy.concat":
            found = attribute("concatenate")
        elif path in ("numpy.r_", "numpy.c_"):
            found = Joiner(found, fillable)
        elif path == "numpy.ma":
            found = importlib.import_module("owl.numpy.ma")
        elif path == "numpy.vectorize":
            found = _Vectorized
        elif path == "numpy.polynomial":
            found = _lifting(found)
        namespace[name] = found
        return found

    namespace["__dir__"] = lambda: dir(importlib.import_module(module))
    namespace.setdefault("__path__", [])  # so that it may have submodules
    return attribute


class Submodules:
    """Lets each submodule of the original be imported from a drop-in that has none of that name.

    `nested` names the drop-ins that lie inside others.
    """

    def __init__(self, package: str, *nested: str) -> None:
        self._prefix, self._nested = f"{package}.", nested

    def find_spec(self, name: str, path: Any, target: object = None) -> ModuleSpec | None:
        """Offer to load ``owl.scipy.optimize`` if there is a ``scipy.optimize``, and so on."""
        rest = name.removeprefix(self._prefix)
        if rest == name or rest.startswith("_") or rest in self._nested:
            return None
        others = (finder for finder in sys.meta_path if not isinstance(finder, Submodules))
        if "." not in rest and any(finder.find_spec(name, path) for finder in others):
            return None
        from importlib.util import find_spec  # slow to import, and seldom needed

        return find_spec(name.removeprefix("owl.")) and ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Leave it to Python."""

    def exec_module(self, module: ModuleType) -> None:
        """Put the original in the module's place."""
        original = importlib.import_module(module.__name__.removeprefix("owl."))
        is_lifted = original.__name__.startswith("numpy.polynomial")
        sys.modules[module.__name__] = _lifting(original) if is_lifted else original


def _covered(name: str, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    try:
        result = entry_for(name, original)(*args, **kwargs)
        return KEEPING_CLASS[name](result, args, kwargs) if name in KEEPING_CLASS else result
    except TypeError:
        if not holds_foreign(args, kwargs):
            raise
    result = beside_foreign(name, original, args, kwargs)
    return original(*args, **kwargs) if result is NotImplemented else result


def _standing_in(original: Callable[..., Any], traced: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def function(*args: Any, **kwargs: Any) -> Any:
        if not tracing.get():
            is_handle = args and isinstance(args[0], Traced)  # by the low-level interface
            return (traced if is_handle else original)(*args, **kwargs)
        if original is np.fromiter:  # whose items must be seen
            args, kwargs = _with_items_listed(*args, **kwargs), {}
        given = (*args, *kwargs.values())
        if holds_handles(given) or original is np.piecewise:  # whose pieces may capture some
            return traced(*args, **kwargs)
        return fillable(original(*args, **kwargs), given)

    return function


def passes_plain_data_on(version: Any) -> bool:
    """Tell whether a drop-in's function only makes the original's result on plain data fillable."""
    shared = _standing_in(id, id).__code__  # a mark would be copied to any wrapper of the function
    return isinstance(version, _Ufunc) or getattr(version, "__code__", None) is shared


def _calling_back(original: Callable[..., Any], traced: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def function(*args: Any, **kwargs: Any) -> Any:
        given = (*args, *kwargs.values())
        if not tracing.get() and not holds_handles(given):
            return original(*args, **kwargs)
        if any(is_traced(place.value) for place in Survey(given).handles):
            names = itertools.chain(inspect.signature(original).parameters, itertools.repeat(""))
            named = {name: _unlabelled(name, x) for name, x in kwargs.items()}
            return traced(*map(_unlabelled, names, args), **named)
        with untraced():  # so that the user's function gives plain arrays
            result = on_data(original, lambda x: to_numpy(read(x)), args, kwargs)
        return fillable(result, given)

    return function


def _unlabelled(parameter: str, x: Any) -> Any:
    """Convert a Series as a solver would, unless it is passed on to the user's function."""
    return numbers_of(x) if is_pandas(x) and parameter not in ("args", "xdata") else x


def _with_items_listed(iter: Any, dtype: Any, count: int = -1, like: Any = None) -> tuple[Any, ...]:
    return list(itertools.islice(iter, count if count >= 0 else None)), dtype, count


def fillable(result: Any, given: tuple[Any, ...]) -> Any:
    """Put a new array of floats in a handle. An alias of an argument stays as it is."""
    if type(result) in (tuple, list):
        return type(result)(fillable(part, given) for part in result)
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
        if not tracing.get() or (args and (isinstance(args[0], Traced) or is_matrix(args[-1]))):
            return self._ufunc(*args, **kwargs)  # NumPy asks the handle, so a matrix gives a matrix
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
            result = array_ufunc(None, self._ufunc, name, *args, **kwargs)
            if result is NotImplemented:
                return getattr(self._ufunc, name)(*args, **kwargs)
            return result

        return _standing_in(getattr(self._ufunc, name), traced)


@functools.cache
def _lifting(original: ModuleType) -> ModuleType:
    """Stand in for a module of plain Python, whose functions work on object arrays."""

    def attribute(name: str) -> Any:
        found = getattr(original, name)
        if inspect.isfunction(found):
            return _standing_in(found, lambda *args, **kwargs: fillable(found(*args, **kwargs), ()))
        return _lifting(found) if inspect.ismodule(found) else found

    module = ModuleType(f"owl.{original.__name__}", original.__doc__)
    module.__spec__ = ModuleSpec(module.__name__, None)
    vars(module).update(__getattr__=attribute, __dir__=lambda: dir(original))
    return module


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
