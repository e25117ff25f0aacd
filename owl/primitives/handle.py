"""What user code holds in place of an array or a number while it is being transformed.

The handle alone owns Python's operators, NumPy's protocols and mutation. It subclasses neither
``float`` nor ``ndarray``, or ``math.exp`` and ``np.asarray`` would strip it silently.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from owl.backends._protocol import DType, Shape
from owl.primitives import elementwise as ew
from owl.primitives import layout
from owl.primitives.cell import Cell, View, make_view, read, write
from owl.primitives.errors import EXPLAINABLE, explained
from owl.primitives.indexing import take_slice
from owl.primitives.linalg import matmul
from owl.primitives.operands import NotNumericError, as_dtype, as_key, as_value
from owl.primitives.subscript import Subscript, assignable
from owl.primitives.values import Tracer, Value, describe, dtype_of, shape_of, to_numpy

# Filled by `owl.numpy`. A ufunc's entry, under its name, maps values to a value. A function's,
# under its dotted name, takes NumPy's arguments and returns what the user gets.
UFUNCS: dict[str, Callable[..., Value]] = {}
FUNCTIONS: dict[str, Callable[..., Any]] = {}

Method = Callable[..., Any]


def _operator(function: Callable[[Value, Value], Value], *, reflected: bool = False) -> Method:
    def method(self: Traced, other: Any) -> Any:
        try:
            other = as_value(other)
        except NotNumericError:
            return NotImplemented
        return hold(function(other, read(self)) if reflected else function(read(self), other))

    return method


def _operators(function: Callable[[Value, Value], Value]) -> tuple[Method, Method]:
    return _operator(function), _operator(function, reflected=True)


def _in_place(function: Callable[[Value, Value], Value]) -> Method:
    def method(self: TracedArray, other: Any) -> TracedArray:
        overwrite(self, function(read(self), as_value(other)))
        return self

    return method


def _unary(function: Callable[[Value], Value]) -> Method:
    return lambda self: hold(function(read(self)))


def _numpy_method(name: str) -> Method:
    return lambda *args, **kwargs: _call_numpy(f"numpy.{name}", args, kwargs)


class Traced(Cell):
    """A value under a transformation."""

    __slots__ = ()

    __add__, __radd__ = _operators(ew.add)
    __sub__, __rsub__ = _operators(ew.sub)
    __mul__, __rmul__ = _operators(ew.mul)
    __truediv__, __rtruediv__ = _operators(ew.div)
    __floordiv__, __rfloordiv__ = _operators(ew.floor_divide)
    __mod__, __rmod__ = _operators(ew.remainder)
    __pow__, __rpow__ = _operators(ew.power)
    __matmul__, __rmatmul__ = _operators(matmul)
    __and__, __rand__ = _operators(ew.on_masks(ew.logical_and))
    __or__, __ror__ = _operators(ew.on_masks(ew.logical_or))
    __xor__, __rxor__ = _operators(ew.on_masks(ew.logical_xor))
    __lt__, __gt__ = _operators(ew.less)
    __le__, __ge__ = _operators(ew.less_equal)
    __eq__ = _operator(ew.equal)
    __ne__ = _operator(ew.not_equal)
    __neg__ = _unary(ew.neg)
    __abs__ = _unary(ew.magnitude)
    __invert__ = _unary(ew.on_masks(ew.logical_not))
    __pos__ = __copy__ = _unary(lambda value: value)
    conj = conjugate = _unary(layout.conj)

    clip = _numpy_method("clip")
    copy = _numpy_method("copy")
    dot = _numpy_method("dot")
    max = _numpy_method("max")
    mean = _numpy_method("mean")
    min = _numpy_method("min")
    ravel = _numpy_method("ravel")
    sum = _numpy_method("sum")
    T = property(_numpy_method("transpose"))
    real = property(_numpy_method("real"))
    imag = property(_numpy_method("imag"))

    @property
    def shape(self) -> Shape:
        """The size of each axis."""
        return shape_of(self._value)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    def reshape(self, *shape: Any, order: str = "C") -> Any:
        """Give the elements another shape, as ``ndarray.reshape`` does."""
        return _call_numpy(
            "numpy.reshape", (self, shape[0] if len(shape) == 1 else shape, order), {}
        )

    def transpose(self, *axes: Any) -> Any:
        """Permute the axes, as ``ndarray.transpose`` does."""
        return _call_numpy(
            "numpy.transpose", (self, axes[0] if len(axes) == 1 else axes or None), {}
        )

    def flatten(self, order: str = "C") -> Any:
        """Copy the elements into a vector."""
        return self.copy().ravel(order)

    def astype(self, dtype: Any, *, copy: bool = True) -> Any:
        """Convert to another dtype. Integers carry no derivative."""
        if not copy and as_dtype(dtype) == dtype_of(self._value):
            return self
        return hold(layout.cast(read(self), as_dtype(dtype)))

    def __deepcopy__(self, memo: object) -> Any:
        return self.copy()

    def __reduce__(self) -> Any:
        return _plain(self, "pickling").__reduce__()

    def __bool__(self) -> bool:
        return bool(to_numpy(read(self)))

    def __int__(self) -> int:
        return int(to_numpy(read(self)))

    def __float__(self) -> float:
        return float(_plain(self, "float(x), math's functions and storing x in a plain array"))

    def __complex__(self) -> complex:
        return complex(_plain(self, "complex(x), cmath's functions and storing x in a plain array"))

    def __repr__(self) -> str:
        try:
            return f"Traced({to_numpy(read(self))})"
        except (TypeError, RuntimeError):
            return f"Traced({dtype_of(self._value)}{list(self.shape)})"

    def __format__(self, spec: str) -> str:
        return format(to_numpy(read(self)), spec) if spec else repr(self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        if name not in UFUNCS:
            raise _not_covered(name)
        result = UFUNCS[name](*map(as_value, inputs))
        if not options:
            return hold(result)
        (out,) = options.pop("out", (None,))
        if options:
            raise TypeError(f"{name}: traced values don't support {', '.join(options)}=")
        if not isinstance(out, TracedArray):
            raise TypeError(
                f"{name}: a plain array can't hold a traced result; write `a = a + x` in place of "
                "`a += x`, or start from a traced array such as np.zeros_like(x)"
            )
        overwrite(out, result)
        return out

    def __array_function__(
        self, function: Callable[..., Any], types: object, args: Any, kwargs: Any
    ) -> Any:
        return _call_numpy(f"{function.__module__}.{function.__name__}", args, kwargs)


class TracedArray(Traced):
    """A traced value with axes."""

    __slots__ = ()

    __iadd__ = _in_place(ew.add)
    __isub__ = _in_place(ew.sub)
    __imul__ = _in_place(ew.mul)
    __itruediv__ = _in_place(ew.div)
    __ifloordiv__ = _in_place(ew.floor_divide)
    __imod__ = _in_place(ew.remainder)
    __ipow__ = _in_place(ew.power)
    __imatmul__ = _in_place(matmul)
    __iand__ = _in_place(ew.on_masks(ew.logical_and))
    __ior__ = _in_place(ew.on_masks(ew.logical_or))
    __ixor__ = _in_place(ew.on_masks(ew.logical_xor))

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return dtype_of(self._value)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, item: Any) -> bool:
        return bool(to_numpy(ew.equal(read(self), as_value(item))).any())

    def __getitem__(self, key: Any) -> Any:
        x = read(self)
        if type(key) is int and len(x.shape) == 1 and 0 <= key < x.shape[0]:  # scalar code's staple
            return hold(take_slice(x, index=(key,)))
        try:
            subscript = Subscript(as_key(key), shape_of(x))
            return view_of(self, subscript) if subscript.is_view else hold(subscript.get(x))
        except EXPLAINABLE as error:
            raise explained(error, "indexing", [self]) from None

    def __setitem__(self, key: Any, values: Any) -> None:
        try:
            subscript = Subscript(as_key(key), self.shape)
            write(self, subscript.put(read(self), as_value(values)))
        except EXPLAINABLE as error:
            raise explained(error, "assignment", [self, values]) from None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        array = np.array(
            _plain(self, "np.asarray(x), np.array(x) and storing x in a plain array"), dtype
        )
        array.flags.writeable = bool(copy)  # a write to this copy could never reach the handle
        return array


class TracedScalar(Traced):
    """A traced number.

    NumPy keeps these in object arrays, as in ``np.array([a, b])``, and calls a method of the
    ufunc's name on each. With ``__getitem__`` it would hide our errors behind its own, and with
    ``dtype`` it would try to convert means to floats.
    """

    __slots__ = ()

    def __getattr__(self, name: str) -> Method:
        if name not in UFUNCS:
            raise AttributeError(f"a traced scalar has no attribute {name!r}")
        return partial(lambda *inputs: hold(UFUNCS[name](*map(as_value, inputs))), self)

    def __index__(self) -> int:
        return operator.index(to_numpy(read(self)))

    def __round__(self, digits: int | None = None) -> Any:
        return round(to_numpy(read(self)).item(), digits)

    def __floor__(self) -> int:
        return math.floor(float(to_numpy(read(self))))

    def __ceil__(self) -> int:
        return math.ceil(float(to_numpy(read(self))))


class _TracedComplex(TracedScalar):
    __slots__ = ()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        raise TypeError(
            "an object array would lose the imaginary part of a traced complex number; "
            "join the numbers with np.stack instead"
        )


def hold(value: Value) -> Any:
    """Wrap the result of an operation on handles.

    An array of plain floats is wrapped too, so that traced values can be stored in it later.
    """
    shape, dtype, _ = describe(value)
    if isinstance(value, Tracer):
        if value.make_handle is not None:
            return value.make_handle()
        if shape:
            return TracedArray(value)
        return _TracedComplex(value) if dtype.kind == "c" else TracedScalar(value)
    return TracedArray(value) if shape and dtype.kind in "fc" else wrap(value)


def wrap(value: Value) -> Any:
    """Give the user a handle for a tracer, and a plain value as NumPy would."""
    if type(value) is np.ndarray:
        return value if value.ndim else value[()]
    return hold(value) if isinstance(value, Tracer) else value


def view_of(handle: Traced, view: View) -> Any:
    """Return a handle that shares the elements that a view shows."""
    result = hold(view.get(read(handle)))
    if isinstance(result, TracedArray) and isinstance(handle, TracedArray):
        make_view(result, handle, view)
    return result


def overwrite(handle: TracedArray, value: Value) -> None:
    """Replace all of a handle's elements by a value that nobody else can change."""
    write(handle, assignable(value, handle.shape, handle._value))


def _plain(handle: Traced, what: str) -> np.ndarray[Any, Any]:
    value = read(handle)
    if isinstance(value, Tracer):
        value.level.require_running()
        raise TypeError(
            f"{what} can't carry a traced value. Use NumPy's or owl.maths's functions on x itself, "
            "collect values with np.stack, or take owl.stop_gradient(x) to treat it as a constant"
        )
    return np.asarray(value)


def _call_numpy(name: str, args: Any, kwargs: Any) -> Any:
    if name not in FUNCTIONS:
        raise _not_covered(name)
    try:
        return FUNCTIONS[name](*args, **kwargs)
    except EXPLAINABLE as error:
        raise explained(error, name, args) from None


def _not_covered(name: str) -> TypeError:
    return TypeError(
        f"owl can't trace {name}. Write it with the functions that the manual lists, or pass it "
        "owl.stop_gradient(x) if its derivative doesn't matter"
    )
