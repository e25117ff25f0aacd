"""What user code holds in place of an array or a number while it is being transformed.

The handle alone owns Python's operators, NumPy's protocols and mutation. It subclasses neither
``float`` nor ``ndarray``, or ``math.exp`` and ``np.asarray`` would strip it silently. Yet
``isinstance`` takes it for one, so that code which branches on its type does as it does untraced.

Here are its classes, and `hold`, which chooses among them. `arithmetic` generates their operators
from a table, and `owl.numpy` adds what an ndarray has.
"""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias, cast

import numpy as np

from owl._core.runtime.disguise import ApparentClass
from owl._core.runtime.templates import repeatable
from owl._handle import callers
from owl._handle.cell import (
    Cell,
    goes_by_position,
    has_pending_writes,
    is_slice_of,
    is_stale_view_of,
    make_view,
    read,
    read_at,
    read_slice,
    unread_view,
    write,
    write_at,
    write_slice,
)
from owl._handle.deciding import answer, any_of, truncated, whole
from owl._handle.foreign import PANDAS
from owl._handle.memory_order import order_like, order_of_argument, order_of_pick, ordered
from owl._handle.object_arrays import plain
from owl._handle.operands import as_data, as_key, as_value
from owl._handle.operators import (
    BinaryOperators,
    InPlaceOperators,
    Method,
    UnaryOperators,
)
from owl._handle.subscript import (
    Subscript,
    assignable,
    filled_by_mask,
    has_ellipsis,
    has_one_unknown_mask,
    simple_index,
    with_new_axes,
)
from owl._handle.views import Reshaped, Sliced, View
from owl._primitives import elementwise as ew
from owl._primitives import layout
from owl._primitives.indexing import check_index, gather, sliced_shape, take_slice
from owl._primitives.random import is_lazy
from owl._tracing.advice import is_search
from owl._tracing.errors import EXPLAINABLE, explained
from owl._tracing.values import (
    BOOL,
    INT64,
    Outcome,
    Spec,
    Tracer,
    Value,
    describe,
    dtype_of,
    innermost,
    shape_of,
    to_numpy,
    tracing,
)
from owl.backends._native import native
from owl.backends._protocol import DType, Index, Shape
from owl.backends._selection import backend_in_force

# Filled by `owl.numpy` and `owl.scipy`. A ufunc's entry, under its name, maps values to a value or
# a tuple of them. A function's, under its dotted name, takes the user's arguments and returns what
# the user gets. "scipy.sparse.operator" takes an operator whose other operand is a sparse matrix.
UFUNCS: dict[str, Callable[..., Outcome]] = {}
FUNCTIONS: dict[str, Callable[..., Any]] = {}


# These would hand an ndarray or a float to compiled code, and have a safer way for other objects.
_TOLD_THE_TRUTH = frozenset(
    """astropy dask h5py jax matplotlib mpmath numba numpy owl pandas pint polars scipy sklearn
    sympy tensorflow torch xarray""".split()
)


def _apparent_class(handle: Traced) -> type:
    """Give ``isinstance`` the class of the plain value that a handle stands for."""
    value = handle._value
    is_numpys = backend_in_force() is native and not getattr(value, "make_handle", None)
    if not is_numpys or callers.package() in _TOLD_THE_TRUTH:
        frame = callers.asker("pandas")
        if frame and (disguise := PANDAS.follower().apparent_class(handle, frame)):
            return cast(type, disguise)
        is_number = isinstance(handle, TracedScalar) and callers.may_take_for_a_number()
        return numbers.Number if is_number else type(handle)  # for np.isscalar
    return plain_class(handle)


def plain_class(handle: Traced) -> type:
    """Give the class of the plain value that a handle stands for."""
    if isinstance(handle, TracedArray | Element):
        return np.ndarray
    _, dtype, weak = describe(handle._value)
    return type(dtype.type(0).item()) if weak or handle._is_pythons else dtype.type


class Traced(Cell, UnaryOperators, BinaryOperators):
    """A value under a transformation."""

    __slots__ = ()

    _is_pythons = False  # whether it stands for a bool or an int, whose values are never weak

    __array_ufunc__: ClassVar[Method]
    __array_function__: ClassVar[Method]

    # So that libraries which would convert the other operand leave an operator to this class.
    __array_priority__ = 1_000_000

    @property
    def __pandas_priority__(self) -> int:
        return 0 if callers.is_pandas_updating() else self.__array_priority__

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    else:
        __class__ = ApparentClass(_apparent_class)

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

    def __copy__(self) -> Any:
        return +self

    def __deepcopy__(self, memo: object) -> Any:
        return +self

    def __reduce__(self) -> Any:
        return plain(self, "pickling").__reduce__()

    def __bool__(self) -> bool:
        return bool(answer(read(self), ew.as_mask))

    def __int__(self) -> int:
        return int(whole(truncated, read(self)))

    def __float__(self) -> float:
        return float(plain(self, "float(x), math's functions and storing x in a plain array"))

    def __complex__(self) -> complex:
        return complex(plain(self, "complex(x), cmath's functions and storing x in a plain array"))

    def __repr__(self) -> str:
        try:
            return f"Traced({to_numpy(read(self))})"
        except (TypeError, RuntimeError):
            if isinstance(tracer := innermost(self._value), Tracer):
                tracer.level.note_shown(tracer)
            return f"Traced({dtype_of(self._value)}{list(self.shape)})"

    def __format__(self, spec: str) -> str:
        return format(to_numpy(read(self)), spec) if spec else repr(self)


class TracedArray(Traced, InPlaceOperators):
    """A traced value with axes, or a buffer without any."""

    __slots__ = ()

    __array__: ClassVar[Method]

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return dtype_of(self._value)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array without axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, item: Any) -> bool:
        return bool(answer(ew.equal(read(self), as_value(item)), any_of).any())

    def _get(self, key: Any) -> Any:
        try:
            shape = shape_of(self._value)
            index = simple_index(key, shape)
            if index is None:
                is_usual = type(key) is np.ndarray and key.dtype is INT64 and shape
                if (
                    is_usual
                    and self._link is None
                    and self._order is None
                    and not has_pending_writes(self)
                ):
                    return hold(gather(read(self), check_index(key, shape[0])))
                if (spaced := with_new_axes(key, shape)) is not None:
                    return view_of(self, Reshaped(spaced))
                subscript = Subscript(items := as_key(key), shape)
                if not subscript.is_view:
                    order = subscript.memory_order
                    if self._order is not None and len(subscript.shape) > 2:
                        order = order_of_pick(self, items)
                    return ordered(hold(self._picked(subscript)), order)
                if (index := subscript.as_slice) is None:
                    return view_of(self, subscript)
                if not subscript.shape and has_ellipsis(key) and not callers.is_owl():
                    return self._element(index)
            return self._sliced(index)
        except EXPLAINABLE as error:
            raise explained(error, "indexing", [self]) from None

    __getitem__ = repeatable(_get, tracing)

    def __setitem__(self, key: Any, values: Any) -> None:
        try:
            index = simple_index(key, self.shape)
            if index is None:
                key = as_key(key)
                if has_one_unknown_mask(key) and not shape_of(number := as_data(values)):
                    write(self, filled_by_mask(read(self), key, number))
                    return
                subscript = Subscript(key, self.shape)
                if (index := subscript.as_slice) is None:
                    _put(self, subscript, as_data(values))
                    return
            if not is_slice_of(values, self, index):  # as it is at the end of a[i:j] += x
                if is_stale_view_of(values, self) and callers.is_shuffle():
                    raise TypeError("shuffle would duplicate rows; take x[rng.permutation(len(x))]")
                shape = sliced_shape(self.shape, index)
                write_slice(self, index, assignable(as_data(values), shape, self._value))
        except EXPLAINABLE as error:
            raise explained(error, "assignment", [self, values]) from None

    def _picked(self, subscript: Subscript) -> Value:
        if goes_by_position(self, math.prod(subscript.shape), writing=False):
            return read_at(self, subscript.positions())
        return subscript.get(read(self))

    def _sliced(self, index: Index) -> Handle:
        if not has_pending_writes(self):
            part = hold(take_slice.call((read(self),), {"index": index}))
        elif shape := sliced_shape(self.shape, index):
            # With writes pending, a view is read only when used: a[i][j] then skips the row.
            part = TracedArray(Spec(shape, self.dtype))
        else:
            return hold(read_slice(self, index))
        if isinstance(part, TracedArray):
            make_view(part, self, Sliced(index))
        return part

    def _element(self, index: Index) -> Handle:
        """Make the view without axes that ``a[..., i]`` is."""
        value = read_slice(self, index)
        if not can_be_buffered(value):
            return hold(value)
        is_real_tracer = isinstance(value, Tracer) and value.dtype.kind == "f"
        view = (IndexableElement if is_real_tracer else TracedArray)(value)
        make_view(view, self, Sliced(index))
        return view


class TracedScalar(Traced):
    """A traced number, which NumPy may keep in an object array, as in ``np.array([a, b])``."""

    __slots__ = ()

    @property
    def dtype(self) -> DType:
        """The number's type. NumPy would use it to convert the mean of an object array."""
        _, dtype, weak = describe(self._value)
        if weak or self._is_pythons or callers.package() in ("numpy", "scipy", "pandas"):
            raise AttributeError("this traced number has no dtype; write np.result_type(x)")
        return dtype

    def __index__(self) -> int:
        value = read(self)
        return operator.index(answer(value) if dtype_of(value).kind != "f" else to_numpy(value))

    def __round__(self, digits: int | None = None) -> Any:
        value = read(self)
        if digits is None:
            return round(whole(ew.round, value).item())
        if describe(value)[2]:  # Python's floats round otherwise than NumPy's
            return round(to_numpy(value).item(), digits)
        return self.round(digits)

    def __floor__(self) -> int:
        return math.floor(float(whole(ew.floor, read(self))))

    def __ceil__(self) -> int:
        return math.ceil(float(whole(ew.ceil, read(self))))

    def __trunc__(self) -> int:
        return int(self)


class IndexableScalar(TracedScalar):
    """A traced number that takes keys such as ``[..., None]``, as NumPy's do."""

    __slots__ = ()

    def __getitem__(self, key: Any) -> Any:
        value = read(self)
        array = TracedArray(layout.cast(value, dtype_of(value)))  # which is no longer weak
        if isinstance(self, Element):
            make_view(array, self, Reshaped(()))
        part = array[key]
        is_whole = has_ellipsis(key) and not part.shape
        return array._element(()) if is_whole and not callers.is_owl() else part


class Element(TracedScalar, InPlaceOperators):
    """A view of one real element. It is a scalar too, so that object arrays can hold it."""

    __slots__ = ()

    __setitem__ = TracedArray.__setitem__

    # As on any array without axes, these exist but raise.
    __len__ = TracedArray.__len__
    __iter__ = TracedArray.__iter__


class IndexableElement(Element, IndexableScalar):
    """An `Element` that takes keys."""

    __slots__ = ()


# What user code is given. `Any` stands for a plain array or number, which may need no handle.
Handle: TypeAlias = TracedArray | IndexableScalar | Any


def hold(value: Value, sources: Sequence[Any] = ()) -> Handle:
    """Wrap the result of an operation on handles. It takes the memory order of its `sources`.

    An array of plain floats is wrapped too, so that traced values can be stored in it later. So is
    another backend's mask, which NumPy's functions couldn't take.
    """
    if isinstance(value, Tracer):
        if value.make_handle is not None:
            return value.make_handle()
        shape = value.shape
        if not shape:
            return IndexableScalar(value)
    elif type(value) is np.bool_ or (
        type(value) is np.ndarray and value.dtype is BOOL and value.ndim == 1
    ):
        _check_who_decides(sources)
        return value
    else:
        shape, dtype, _ = describe(value)
        if dtype.kind == "b":
            _check_who_decides(sources)
        is_for_numpy = type(value) is np.ndarray or is_lazy(value)  # its functions take those
        if not shape or (dtype.kind not in "fc" and is_for_numpy):
            return ordered(wrap(value), order_like(sources, shape) if len(shape) > 1 else None)
    handle = TracedArray(value)
    if len(shape) > 1 and sources:
        handle._order = order_like(sources, shape)
    return handle


def hold_argument(value: Value, argument: Any, batch_axis: int | None = None) -> Handle:
    """Wrap the value that f gets for an argument, or for each item along one of its axes.

    The handle lies in memory as the argument does, so reshaping it copies just where NumPy would.
    """
    handle = hold(value)
    if type(handle) is TracedArray:
        handle._order = order_of_argument(argument, batch_axis)
    return handle


def _check_who_decides(compared: Sequence[Any]) -> None:
    """Refuse a comparison that would steer one of SciPy's searches."""
    if not compared or not is_search(frame := callers.client(depth=4)):  # past hold
        return
    if any(isinstance(x, Cell) and isinstance(x._value, Tracer) for x in compared):
        callers.refuse_search(frame)


def can_be_buffered(value: Value) -> bool:
    """Tell whether a number may go in a writable handle. A graph's node has a handle of its own."""
    return dtype_of(value).kind in "fc" and not getattr(value, "make_handle", None)


def wrap(value: Value) -> Handle:
    """Give the user a handle for a tracer, and a plain value as NumPy would."""
    if type(value) is np.ndarray:
        return value if value.ndim else value[()]
    return hold(value) if isinstance(value, Tracer) else value


def view_of(handle: Traced, view: View) -> Handle:
    """Return a handle that shares the elements that a view shows."""
    spec = unread_view(handle, view) if isinstance(handle, TracedArray) else None
    value: Any = view.get(read(handle)) if spec is None else spec
    result = hold(value) if spec is None else TracedArray(spec)
    if isinstance(handle, (TracedArray, Element)):
        if not shape_of(value) and can_be_buffered(value) and callers.is_users_reshape():
            is_real_tracer = isinstance(value, Tracer) and value.dtype.kind == "f"
            result = (IndexableElement if is_real_tracer else TracedArray)(value)
        if isinstance(result, (TracedArray, Element)):
            make_view(result, handle, view)
    return result


def same_view(cell: Cell, root: Any) -> Handle:
    """Make the view of another array that a cell is of its own root."""
    if cell._link is None:
        return root
    parent, view = same_view(cell._link.parent, root), cell._link.view
    value = view.get(read(parent))
    handle = hold(value) if shape_of(value) else TracedArray(value)
    if isinstance(handle, Cell) and isinstance(parent, Cell):
        make_view(handle, parent, view)
    return handle


def overwrite(handle: TracedArray, value: Value) -> None:
    """Replace all of a handle's elements by a value that nobody else can change."""
    write(handle, assignable(value, handle.shape, handle._value))


def _put(cell: Cell, subscript: Subscript, values: Value) -> None:
    if goes_by_position(cell, math.prod(subscript.shape), writing=True):
        write_at(cell, subscript.positions(), assignable(values, subscript.shape, cell._value))
    else:
        write(cell, subscript.put(read(cell), values))
