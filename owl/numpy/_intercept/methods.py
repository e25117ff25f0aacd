"""The protocols, methods and attributes of an ndarray, given to the handle."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from owl._core.runtime.disguise import make_no_sequence
from owl._handle import callers
from owl._handle.cell import read
from owl._handle.foreign import MASKED, PANDAS
from owl._handle.handle import (
    FUNCTIONS,
    UFUNCS,
    IndexableScalar,
    Traced,
    TracedArray,
    TracedScalar,
    hold,
    wrap,
)
from owl._handle.memory_order import numpy_layout
from owl._handle.object_arrays import plain
from owl._handle.operands import as_value
from owl._primitives import elementwise as ew
from owl._primitives import layout
from owl.numpy._covering.table import dtype, fresh, is_traced, operand
from owl.numpy._functions.creation import astype_method
from owl.numpy._functions.flat import assign_flat, positions, read_flat
from owl.numpy._intercept import blind_spots
from owl.numpy._intercept.conversion import as_ndarray, on_conversion, ufunc_as_method
from owl.numpy._intercept.protocols import array_function, array_ufunc

# These are NumPy's functions of the same names.
_AS_FUNCTIONS = """
    all any argmax argmin argpartition argsort choose cumprod cumsum diagonal dot max
    mean min nonzero prod put ravel repeat round searchsorted squeeze std sum swapaxes take trace
    var
"""
_ASKED_BY_PANDAS = "_mgr _typ _values columns dtypes index reindex"


class _Flat:
    """What ``x.flat`` gives."""

    def __init__(self, array: Traced) -> None:
        self._array = array

    def __len__(self) -> int:
        return self._array.size

    def __iter__(self) -> Iterator[Any]:
        yield from self._array.ravel()

    def __getitem__(self, key: Any) -> Any:
        return read_flat(self._array, positions((len(self),), key))

    def __setitem__(self, key: Any, values: Any) -> None:
        assign_flat(self._array, positions((len(self),), key), operand(values))


def _function(name: str) -> Callable[..., Any]:
    return FUNCTIONS[f"numpy.{name}"]


def _reshape(self: Traced, *shape: Any, **options: Any) -> Any:
    return _function("reshape")(self, shape[0] if len(shape) == 1 else shape, **options)


def _transpose(self: Traced, *axes: Any) -> Any:
    return _function("transpose")(self, axes[0] if len(axes) == 1 else axes or None)


def _clip(self: Traced, min: Any = None, max: Any = None, *more: Any, **options: Any) -> Any:
    return _function("clip")(self, min, max, *more, **options)


def _compress(self: Traced, condition: Any, axis: int | None = None, out: Any = None) -> Any:
    return _function("compress")(condition, self, axis, out)


def _conjugate(self: Traced) -> Any:
    """As in NumPy, a real array answers with itself."""
    return hold(layout.conj(read(self)), (self,)) if dtype(self).kind == "c" else self


def _item(self: Traced, *index: Any) -> Any:
    """Return a number, which stays traced so as to keep its derivative."""
    if not index and self.size != 1:
        raise ValueError("only an array of one element can be converted to a number")
    index = index[0] if len(index) == 1 and isinstance(index[0], tuple) else index
    array: Any = self
    number = array[index] if len(index) > 1 else self.ravel()[index or 0]
    if isinstance(number, np.generic) or dtype(number).kind not in "fc":
        return number.item() if isinstance(number, np.generic) else number
    return wrap(ew.item(layout.cast(as_value(number), np.promote_types(dtype(number), float))))


def _tolist(self: Any) -> Any:
    return [part.tolist() for part in self] if self.ndim else _item(self)


def _for_pandas(name: str) -> property:
    """Make an attribute of a Series or a frame, which pandas alone can see."""

    def attribute(self: Traced) -> Any:
        frame = callers.asker("pandas")
        if not frame or (found := PANDAS.follower().attribute_for(self, name, frame)) is None:
            raise AttributeError(f"an array has no attribute {name!r}")
        return found

    return property(attribute)


def _data(self: Traced) -> Traced:
    """Keep the functions of ``numpy.ma`` from converting a handle."""
    if not callers.asker("numpy.ma") or not is_traced(self):
        raise AttributeError("an array has no attribute '_data'")
    return self


def _view(self: TracedArray, dtype: Any = None) -> Any:
    if getattr(dtype, "__name__", "") == "MaskedArray":
        return MASKED.follower().TracedMaskedArray(self)
    if dtype is not None and dtype is not np.ndarray and np.dtype(dtype) != self.dtype:
        return plain(self, "viewing x as another dtype").copy().view(dtype)
    return self[...]


def _set_all(array: TracedArray, values: Any) -> None:
    array[...] = values


def _refuse_new_shape(*_: Any, **__: Any) -> None:
    raise TypeError("a traced array can't change shape in place; write `a = a.reshape(shape)`")


def _in_place(name: str) -> Callable[..., None]:
    return lambda self, *args, **kwargs: _set_all(self, _function(name)(self, *args, **kwargs))


def _part(name: str) -> property:
    return property(_function(name), lambda self, values: _set_all(_function(name)(self), values))


def equip_handles() -> None:
    """Give the handles their members, once every function has been entered."""
    blind_spots.note_answers()
    of_all: dict[str, Any] = {name: _function(name) for name in _AS_FUNCTIONS.split()} | {
        "T": property(_transpose),
        "__array_function__": array_function,
        "__array_ufunc__": callers.before_masked_arrays(array_ufunc),
        "_data": property(_data),
        **{name: _for_pandas(name) for name in _ASKED_BY_PANDAS.split()},
        "astype": astype_method,
        "clip": _clip,
        "compress": _compress,
        "conj": _conjugate,
        "conjugate": _conjugate,
        "copy": lambda self, order="C": _function("copy")(self, order),
        "flat": property(_Flat, lambda self, values: _Flat(self).__setitem__(..., values)),
        "flatten": lambda self, order="C": fresh(self.ravel(order)),
        "imag": _part("imag"),
        "item": _item,
        "itemsize": property(lambda self: dtype(self).itemsize),
        "nbytes": property(lambda self: self.size * self.itemsize),
        "real": _part("real"),
        "reshape": _reshape,
        "tolist": _tolist,
        "transpose": _transpose,
    }
    of_arrays: dict[str, Any] = {
        "__array__": as_ndarray,
        "fill": _set_all,
        "flags": property(lambda self: numpy_layout(self).flags),
        "mT": property(_function("matrix_transpose")),
        "partition": _in_place("partition"),
        "resize": _refuse_new_shape,
        "shape": vars(Traced)["shape"].setter(_refuse_new_shape),
        "sort": _in_place("sort"),
        "tobytes": lambda self, order="C": plain(self, "tobytes").tobytes(order),
        "view": _view,
    }
    of_scalars: dict[str, Any] = {
        **{name: ufunc_as_method(name) for name in UFUNCS if name not in of_all},
        "__array_struct__": property(on_conversion),
    }

    for owner, members in [(Traced, of_all), (TracedArray, of_arrays), (TracedScalar, of_scalars)]:
        for name, member in members.items():
            if hasattr(member, "__code__") and not name.startswith("__"):
                member.__name__ = name  # by which pint knows what a method does to a unit
            setattr(owner, name, member)
    _keep_from_iterating(IndexableScalar)


def _keep_from_iterating(kind: type[Traced]) -> None:
    make_no_sequence(kind)
    for subclass in kind.__subclasses__():
        _keep_from_iterating(subclass)
