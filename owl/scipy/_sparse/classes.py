"""The drop-in's classes, and the plain matrices that they make under a transformation.

Such a matrix may be given traced entries later, as ``np.zeros`` may. So it belongs to a subclass of
SciPy's class, and turns into a `TracedMatrix` when that happens. Until then it is SciPy's.
"""

import inspect
import math
from abc import ABCMeta
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from owl._handle import callers
from owl._handle.handle import TracedArray
from owl._handle.operands import as_dtype, as_value
from owl._primitives import layout
from owl._tracing.values import Value, shape_of, tracing
from owl.backends._protocol import Shape
from owl.scipy._sparse import entries as e
from owl.scipy._sparse.dense import as_array
from owl.scipy._sparse.entries import Entries
from owl.scipy._sparse.holding import FILLABLE, Changeable, fillable
from owl.scipy._sparse.matrix import OPERATORS, TracedMatrix, held, operate
from owl.scipy._sparse.pattern import FORMATS, class_of, positions
from owl.scipy._sparse.sharing import share, shared_by
from owl.scipy._sparse.storage import (
    Storage,
    entries_of,
    holds_tracers,
    storage_of,
    to_scipy,
    unwrapped,
)

# Each with its primitive, and whether the matrix comes first.
_BINARY = {f"__{r}{name}__": (f, not r) for name, f in OPERATORS.items() for r in ("", "r")}
_WRITERS = ("__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__", "setdiag")
_ORIGINALS: dict[type, Any] = {}  # by their stand-ins


class _TracedDok(TracedMatrix, dict[Any, Any]):
    """An object can take another class only if that has the same layout, and DOK is a dict."""

    def __getattribute__(self, name: str) -> Any:
        if name in vars(dict) and not hasattr(TracedMatrix, name):  # the dict itself is empty
            raise AttributeError(name)
        return super().__getattribute__(name)

    def __contains__(self, key: object) -> bool:
        raise TypeError("a traced dok matrix has no keys; use tocoo()")


def _change(matrix: Any, kind: type, state: dict[str, Any]) -> None:
    vars(object)["__class__"].__set__(matrix, kind)
    matrix.__dict__ = state


def _open(matrix: Any) -> None:
    """Turn a plain matrix into a `TracedMatrix`. It turns back if it stays plain to the end."""
    handle = shared.handle() if (shared := shared_by(matrix)) else None
    vars(matrix).pop("_shared", None)
    storage, kind = Storage(e.of_scipys(matrix), handle), type(matrix)
    _change(matrix, _TracedDok if storage.format == "dok" else TracedMatrix, {"_storage": storage})

    def close(_: bool) -> None:
        if not holds_tracers(matrix):
            _change(matrix, kind, vars(to_scipy(entries_of(matrix))))

    if (level := tracing.get()) is not None and storage.format not in e.UNSTORED:
        level.at_end(close)


def _catch_up(matrix: Any) -> None:
    if (shared := shared_by(matrix)) and not shared.catch_up():
        _open(matrix)


def _made_from(source: Any, array: Any, result: Any, given: tuple[Any, ...] = ()) -> Any:
    """Hand over a plain result, which may have kept the array of entries that `source` has."""
    result = fillable(result, given)
    if type(result) in _ORIGINALS and result is not source:
        share(result, array, source)
    return result


def _method(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        if storage_of(self) is not None:  # it shares entries that have become traced
            return getattr(self, name)(*args, **kwargs)
        if name in ("__getitem__", "__setitem__"):
            args = (positions(args[0]), *args[1:])
        if not holds_tracers([*args, *kwargs.values()]):
            result = original(self, *unwrapped(args), **kwargs)
            if callers.is_library():
                return result
            return _made_from(self, vars(self).get("data"), result, args)
        if name in _BINARY:
            return operate(self, *_BINARY[name], *args)
        if name == "dot":
            return TracedMatrix.dot(self, *args, **kwargs)
        if name not in _WRITERS:
            return getattr(TracedMatrix(Storage(entries_of(self))), name)(*args, **kwargs)
        if name in ("__iadd__", "__isub__") and self.format != "lil":
            return NotImplemented
        _open(self)
        return getattr(self, name)(*args, **kwargs)

    return method


def _get_data(self: Any) -> Any:
    """Give a handle to the function that made the matrix, as it may go on to write to that."""
    if storage_of(self) is not None:
        return self.data
    data = vars(self)["data"]
    if (level := tracing.get()) is None or vars(self).get("_made_under") != level.tag:
        return data
    if data.dtype.char not in "fdFD" or callers.is_library():
        return data
    _open(self)
    return self.data


def _transposed(self: Any) -> Any:
    if storage_of(self) is not None or callers.is_library():
        return self.transpose()
    return _made_from(self, vars(self).get("data"), self.transpose())


def _set_data(self: Any, data: Any) -> None:
    if holds_tracers(data):
        _open(self)
        self.data = data
    else:
        vars(self)["data"] = unwrapped(data)


class _StandIn(ABCMeta):
    """The type of a class that passes for SciPy's. A user's subclass of that is an ordinary one."""

    def __instancecheck__(cls, x: Any) -> bool:
        return cls in type(x).__mro__ or isinstance(x, _ORIGINALS.get(cls, ()))

    def __subclasscheck__(cls, kind: type) -> bool:
        return _ORIGINALS.get(cls, cls) in kind.__mro__

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if cls not in _ORIGINALS:
            return super().__call__(*args, **kwargs)
        if holds_tracers([*args, *kwargs.values()]):
            return _constructed(_ORIGINALS[cls], *args, **kwargs)
        plain, named = unwrapped(args), {name: unwrapped(x) for name, x in kwargs.items()}
        result = _ORIGINALS[cls](*plain, **named)
        match args:
            case ((source, *_), *_) if type(source) is TracedArray:
                return _made_from(source, plain[0][0], result)
            case (source, *_) if type(source) in _ORIGINALS:
                return _made_from(source, vars(source).get("data"), result)
        return fillable(result)


def _constructed(
    kind: type,
    arg1: Any,
    shape: Any = None,
    dtype: Any = None,
    copy: bool = False,
    *,
    maxprint: Any = None,
    **options: Any,
) -> Any:
    format, is_matrix = kind.__name__[:3], kind.__name__.endswith("matrix")
    shape = positions(shape)
    if isinstance(arg1, tuple) and format not in e.UNSTORED:
        given, *places = arg1
        shared = given.ravel() if type(given) is TracedArray and given.ndim > 1 else given
        data = as_value(as_array(shared))
        sizes = shape_of(data) if shared is given else given.shape
        entries = _of_arrays(format, e.flat(data), sizes, places, shape)
    else:
        entries, storage = entries_of(arg1), storage_of(arg1)
        shared = None if storage is None or format in e.UNSTORED else storage.handle
    if is_matrix and len(entries.shape) == 1:
        entries = e.reshaped(entries, (1, *entries.shape))
    if shape is not None and tuple(shape) != entries.shape:
        raise ValueError(f"inconsistent shapes {tuple(shape)} and {entries.shape}")
    entries = e.as_format(entries._replace(is_matrix=is_matrix), format, **options)
    if dtype is not None:
        entries = entries._replace(data=layout.cast(entries.data, as_dtype(dtype)))
    return held(entries, shared if type(shared) is TracedArray and not copy else None)


def _of_arrays(format: str, data: Value, sizes: Shape, places: list[Any], shape: Any) -> Entries:
    """Read triplets, diagonals with their offsets, or compressed arrays. The data is flattened."""
    labels = np.arange(1, math.prod(sizes) + 1).reshape(sizes)
    if len(places) == 1 and format != "dia":
        format = "coo"  # which alone doesn't add labels together
    matrix = class_of(format, False)((labels, *positions(places)), shape)
    entries = e.of_scipys(matrix)
    return entries._replace(data=e.picked(data, entries.data))


def _stand_in(kind: Any) -> type:
    names = [*_BINARY, *_WRITERS, "__abs__", "__getitem__", "__neg__", "__pow__"]
    names += [x for x in dir(TracedMatrix) if x[0] != "_"]
    members: dict[str, Any] = {
        name: _method(name, original)
        for name in names
        if inspect.isfunction(original := getattr(kind, name, None))
    }
    if not kind.__name__.startswith(e.UNSTORED):
        members["data"] = property(_get_data, _set_data)
    members |= {"T": property(_transposed), "_owl_catch_up": _catch_up}
    members |= {"__module__": "owl.scipy.sparse", "__doc__": kind.__doc__}
    return _StandIn(kind.__name__, (Changeable, kind), members)


for _kind in (class_of(format, is_matrix) for format in FORMATS for is_matrix in (False, True)):
    FILLABLE[_kind] = _stand_in(_kind)
    _ORIGINALS[FILLABLE[_kind]] = _kind
VERSIONS = {kind.__name__: kind for kind in _ORIGINALS}
