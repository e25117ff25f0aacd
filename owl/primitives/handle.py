"""What user code holds in place of an array or a number while it is being transformed.

The handle alone owns Python's operators, NumPy's protocols and mutation. It subclasses neither
``float`` nor ``ndarray``, or ``math.exp`` and ``np.asarray`` would strip it silently. `owl.numpy`
gives it the methods of an ndarray.

`hold` chooses the class for a value. The classes all call it for their results, so they stay here.
"""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from owl.backends._protocol import DType, Index, Shape
from owl.primitives import callers, layout
from owl.primitives import elementwise as ew
from owl.primitives.cell import (
    Cell,
    is_drafted,
    is_slice_of,
    is_stale_view_of,
    make_view,
    read,
    read_slice,
    write,
    write_slice,
)
from owl.primitives.dispatch import Primitive
from owl.primitives.errors import EXPLAINABLE, explained
from owl.primitives.indexing import check_index, gather, sliced_shape, take_slice
from owl.primitives.linalg import matmul
from owl.primitives.memory_order import order_like, ordered
from owl.primitives.object_arrays import lent, plain, warn_if_large
from owl.primitives.operands import NotNumericError, as_key, as_value, is_sparse
from owl.primitives.special import bitwise_and, bitwise_or, bitwise_xor, invert
from owl.primitives.subscript import (
    Subscript,
    assignable,
    has_ellipsis,
    simple_index,
    with_new_axes,
)
from owl.primitives.values import (
    INT64,
    NO_SETTINGS,
    Spec,
    Tracer,
    Value,
    describe,
    dtype_of,
    shape_of,
    to_numpy,
)
from owl.primitives.views import Reshaped, Sliced, View

# Filled by `owl.numpy` and `owl.scipy`. A ufunc's entry, under its name, maps values to a value or
# a tuple of them. A function's, under its dotted name, takes the user's arguments and returns what
# the user gets. Three more entries stand for no one function: "numpy.ufunc" takes all but a ufunc's
# plain call, "numpy.uncovered" the functions without an entry, and "scipy.sparse.operator" an
# operator whose other operand is a sparse matrix.
UFUNCS: dict[str, Callable[..., Value]] = {}
FUNCTIONS: dict[str, Callable[..., Any]] = {}

Method = Callable[..., Any]
Binary = Callable[[Value, Value], Value]

_LOSES_IMAGINARY_PARTS = (
    "NumPy keeps traced numbers in an object array, where the imaginary part of a complex one is "
    "lost. Build the array with owl.numpy.array or np.stack in place of np.array or np.asarray"
)


def _as_operand(x: Any) -> Value:
    if isinstance(x, np.matrix):
        raise TypeError("np.matrix gives * and ** other meanings; use np.asarray(A) and @")
    return as_value(x)


def _operator(function: Binary, *, reflected: bool = False) -> Method:
    call = function.call if isinstance(function, Primitive) else lambda pair, _: function(*pair)

    def method(self: Traced, given: Any) -> Any:
        if type(given) is TracedScalar:
            other = given._value
        elif type(given) is float or type(given) is int:
            other = given
        elif type(given) is TracedArray:
            other = read(given)
        else:
            try:
                other = _as_operand(given)
            except NotNumericError:
                if is_sparse(given):
                    return FUNCTIONS["scipy.sparse.operator"](function, self, given, reflected)
                return NotImplemented
        own = self._value if type(self) is TracedScalar else read(self)
        result = call((other, own) if reflected else (own, other), NO_SETTINGS)
        return hold(result, () if function is matmul else (self, given))

    return method


def _operators(function: Binary) -> tuple[Method, Method]:
    return _operator(function), _operator(function, reflected=True)


def _in_place(function: Binary, symbol: str) -> Method:
    def method(self: TracedArray, other: Any) -> TracedArray:
        dense = other.toarray() if is_sparse(other) else other
        try:
            result = function(read(self), _as_operand(dense))
            if shape_of(result) != self.shape:
                raise ValueError(f"a result of shape {shape_of(result)} doesn't fit {self.shape}")
            overwrite(self, result)
        except EXPLAINABLE as error:
            raise explained(error, symbol, [self, other]) from None
        return self

    return method


def _unary(function: Callable[[Value], Value]) -> Method:
    return lambda self: hold(function(read(self)), (self,))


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
    __and__, __rand__ = _operators(bitwise_and)
    __or__, __ror__ = _operators(bitwise_or)
    __xor__, __rxor__ = _operators(bitwise_xor)
    __lt__, __gt__ = _operators(ew.less)
    __le__, __ge__ = _operators(ew.less_equal)
    __eq__ = _operator(ew.equal)
    __ne__ = _operator(ew.not_equal)
    __neg__ = _unary(ew.neg)
    __abs__ = _unary(ew.magnitude)
    __invert__ = _unary(invert)
    __pos__ = __copy__ = _unary(lambda value: value)
    conj = conjugate = _unary(layout.conj)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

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

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __deepcopy__(self, memo: object) -> Any:
        return self.__copy__()

    def __reduce__(self) -> Any:
        return plain(self, "pickling").__reduce__()

    def __bool__(self) -> bool:
        return bool(to_numpy(read(self)))

    def __int__(self) -> int:
        return int(to_numpy(read(self)))

    def __float__(self) -> float:
        return float(plain(self, "float(x), math's functions and storing x in a plain array"))

    def __complex__(self) -> complex:
        return complex(plain(self, "complex(x), cmath's functions and storing x in a plain array"))

    def __repr__(self) -> str:
        try:
            return f"Traced({to_numpy(read(self))})"
        except (TypeError, RuntimeError):
            return f"Traced({dtype_of(self._value)}{list(self.shape)})"

    def __format__(self, spec: str) -> str:
        return format(to_numpy(read(self)), spec) if spec else repr(self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        function = UFUNCS.get(ufunc.__name__)
        if function is not None and method == "__call__" and not options and ufunc.nout == 1:
            return ufunc_result(ufunc, function(*map(as_value, inputs)), inputs)
        return FUNCTIONS["numpy.ufunc"](ufunc, method, *inputs, **options)

    def __array_function__(
        self, function: Callable[..., Any], types: object, args: Any, kwargs: Any
    ) -> Any:
        name = _dotted_name(function)
        if name in FUNCTIONS:
            return FUNCTIONS[name](*args, **kwargs)
        return FUNCTIONS["numpy.uncovered"](name, function, args, kwargs)


class TracedArray(Traced):
    """A traced value with axes, or a buffer without any."""

    __slots__ = ()

    __iadd__ = _in_place(ew.add, "+=")
    __isub__ = _in_place(ew.sub, "-=")
    __imul__ = _in_place(ew.mul, "*=")
    __itruediv__ = _in_place(ew.div, "/=")
    __ifloordiv__ = _in_place(ew.floor_divide, "//=")
    __imod__ = _in_place(ew.remainder, "%=")
    __ipow__ = _in_place(ew.power, "**=")
    __imatmul__ = _in_place(matmul, "@=")
    __iand__ = _in_place(bitwise_and, "&=")
    __ior__ = _in_place(bitwise_or, "|=")
    __ixor__ = _in_place(bitwise_xor, "^=")

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return dtype_of(self._value)

    def conj(self) -> Any:
        """Conjugate. As in NumPy, a real array answers with itself."""
        return super().conj() if self.dtype.kind == "c" else self

    conjugate = conj

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array without axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, item: Any) -> bool:
        return bool(to_numpy(ew.equal(read(self), as_value(item))).any())

    def __getitem__(self, key: Any) -> Any:
        try:
            shape = shape_of(self._value)
            index = simple_index(key, shape)
            if index is None:
                if type(key) is np.ndarray and key.dtype is INT64 and shape:  # the usual array
                    return hold(gather(read(self), check_index(key, shape[0])))
                if (spaced := with_new_axes(key, shape)) is not None:
                    return view_of(self, Reshaped(spaced))
                subscript = Subscript(as_key(key), shape)
                if not subscript.is_view:
                    return ordered(hold(subscript.get(read(self))), subscript.memory_order)
                if (index := subscript.as_slice) is None:
                    return view_of(self, subscript)
                if not subscript.shape and has_ellipsis(key) and not callers.is_owl():
                    return self._element(index)
            return self._sliced(index)
        except EXPLAINABLE as error:
            raise explained(error, "indexing", [self]) from None

    def _sliced(self, index: Index) -> Any:
        if not is_drafted(self):
            part = hold(take_slice.call((read(self),), {"index": index}))
        elif shape := sliced_shape(self.shape, index):
            # With writes pending, a view is read only when used: a[i][j] then skips the row.
            part = TracedArray(Spec(shape, self.dtype))
        else:
            return hold(read_slice(self, index))
        if isinstance(part, TracedArray):
            make_view(part, self, Sliced(index))
        return part

    def _element(self, index: Index) -> Any:
        """Make the view without axes that ``a[..., i]`` is."""
        value = read_slice(self, index)
        if not can_be_buffered(value):
            return hold(value)
        is_real_tracer = isinstance(value, Tracer) and value.dtype.kind == "f"
        view = (_Element if is_real_tracer else TracedArray)(value)
        make_view(view, self, Sliced(index))
        return view

    def __setitem__(self, key: Any, values: Any) -> None:
        try:
            index = simple_index(key, self.shape)
            if index is None:
                subscript = Subscript(as_key(key), self.shape)
                if (index := subscript.as_slice) is None:
                    write(self, subscript.put(read(self), as_value(values)))
                    return
            if not is_slice_of(values, self, index):  # as it is at the end of a[i:j] += x
                if is_stale_view_of(values, self) and callers.is_shuffle():
                    raise TypeError("shuffle would duplicate rows; take x[rng.permutation(len(x))]")
                shape = sliced_shape(self.shape, index)
                write_slice(self, index, assignable(as_value(values), shape, self._value))
        except EXPLAINABLE as error:
            raise explained(error, "assignment", [self, values]) from None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if callers.is_sparse_operator():
            return np.empty((), object)  # which makes it defer to our reflected operator
        convert = partial(self._converted, dtype)
        return convert() if copy else lent(self, convert)

    def _converted(self, dtype: Any) -> np.ndarray[Any, Any]:
        value = read(self)
        if self.dtype.kind not in "fc":
            return np.array(to_numpy(value), dtype)
        if not isinstance(value, Tracer) or (dtype is not None and np.dtype(dtype) != object):
            what = "np.asarray(x, dtype), np.array(x, dtype) and storing x in a plain array"
            return np.array(plain(self, what), dtype)
        if self.dtype.kind == "c":
            raise TypeError(_LOSES_IMAGINARY_PARTS)
        warn_if_large(self.size)
        elements = np.empty(self.shape, object)
        for index in np.ndindex(self.shape):
            elements[index] = _boxed(hold(read_slice(self, index)))
        return elements


class TracedScalar(Traced):
    """A traced number.

    NumPy keeps these in object arrays, as in ``np.array([a, b])``, and calls a method of the
    ufunc's name on each. With ``__getitem__`` it would hide our errors behind its own, and with
    ``dtype`` it would try to convert means to floats.
    """

    __slots__ = ()

    def __getattr__(self, name: str) -> Method:
        if name == "__array_struct__":  # NumPy looks for this as it makes an array of us
            _boxed(self)
        if name not in UFUNCS:
            raise AttributeError(f"a traced scalar has no attribute {name!r}")
        return lambda *others: _boxed(hold(UFUNCS[name](read(self), *map(as_value, others))))

    def __index__(self) -> int:
        return operator.index(to_numpy(read(self)))

    def __round__(self, digits: int | None = None) -> Any:
        return round(to_numpy(read(self)).item(), digits)

    def __floor__(self) -> int:
        return math.floor(float(to_numpy(read(self))))

    def __ceil__(self) -> int:
        return math.ceil(float(to_numpy(read(self))))

    def __trunc__(self) -> int:
        return int(self)


numbers.Number.register(TracedScalar)  # for np.isscalar


class _TracedComplex(TracedScalar):
    __slots__ = ()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        raise TypeError(_LOSES_IMAGINARY_PARTS)


def _staying_real(name: str) -> Method:
    method = getattr(TracedScalar, name)
    return lambda self, *others: _boxed(method(self, *others))


class _Boxed(TracedScalar):
    """A number that may be in an object array, as may its results. So none may turn complex."""

    __slots__ = ()

    __add__, __radd__ = _staying_real("__add__"), _staying_real("__radd__")
    __sub__, __rsub__ = _staying_real("__sub__"), _staying_real("__rsub__")
    __mul__, __rmul__ = _staying_real("__mul__"), _staying_real("__rmul__")
    __truediv__, __rtruediv__ = _staying_real("__truediv__"), _staying_real("__rtruediv__")
    __pow__, __rpow__ = _staying_real("__pow__"), _staying_real("__rpow__")
    __neg__, __abs__ = _staying_real("__neg__"), _staying_real("__abs__")
    __mod__, conjugate = _staying_real("__mod__"), _staying_real("conjugate")


class _Element(TracedScalar):
    """A view of one real element. It is a scalar too, so that object arrays can hold it."""

    __slots__ = ()

    __iadd__, __isub__ = TracedArray.__iadd__, TracedArray.__isub__
    __imul__, __itruediv__ = TracedArray.__imul__, TracedArray.__itruediv__
    __ifloordiv__, __imod__ = TracedArray.__ifloordiv__, TracedArray.__imod__
    __ipow__, __setitem__ = TracedArray.__ipow__, TracedArray.__setitem__


def _boxed(number: Any) -> Any:
    if type(number) is _Element:  # NumPy would copy the element, but it keeps this very object
        number._value, number._link = read(number), None
        number.__class__ = _Boxed  # type: ignore[assignment]
    if type(number) is _TracedComplex:
        raise TypeError(_LOSES_IMAGINARY_PARTS)
    if type(number) is TracedScalar:
        number.__class__ = _Boxed
    return number


@cache
def _dotted_name(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{function.__name__}"


def hold(value: Value, sources: Sequence[Any] = ()) -> Any:
    """Wrap the result of an operation on handles. It takes the memory order of its `sources`.

    An array of plain floats is wrapped too, so that traced values can be stored in it later.
    """
    if isinstance(value, Tracer):
        if value.make_handle is not None:
            return value.make_handle()
        shape = value.shape
        if not shape:
            return _TracedComplex(value) if value.dtype.kind == "c" else TracedScalar(value)
    else:
        shape, dtype, _ = describe(value)
        if not shape or dtype.kind not in "fc":
            return ordered(wrap(value), order_like(sources, shape) if len(shape) > 1 else None)
    handle = TracedArray(value)
    if len(shape) > 1 and sources:
        handle._order = order_like(sources, shape)
    return handle


def can_be_buffered(value: Value) -> bool:
    """Tell whether a number may go in a writable handle. A graph's node has a handle of its own."""
    return dtype_of(value).kind in "fc" and not getattr(value, "make_handle", None)


def ufunc_result(ufunc: np.ufunc, value: Value, inputs: Sequence[Any]) -> Any:
    """Hold what a ufunc gave. As in NumPy, that is never a Python number."""
    if isinstance(value, Tracer) and value.weak:
        value = layout.cast(value, value.dtype)
    return hold(value, () if ufunc.signature else inputs)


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
