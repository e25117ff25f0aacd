"""What user code holds in place of an array or a number while it is being transformed.

The handle alone owns Python's operators, NumPy's protocols and mutation. It subclasses neither
``float`` nor ``ndarray``, or ``math.exp`` and ``np.asarray`` would strip it silently. Yet
``isinstance`` takes it for one, so that code which branches on its type does as it does untraced.

Here are its classes, with what they answer in plain Python, and `hold`, which chooses among them.
Methods that give handles need `hold`, so modules above this one attach them: `handle_arithmetic`
the operators, `handle_indexing` the square brackets, and `owl.numpy` all that an ndarray has.
"""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from owl._core.runtime.disguise import ApparentClass
from owl._handle import callers
from owl._handle.cell import Cell, make_view, read, unread_view, write
from owl._handle.memory_order import order_like, order_of_argument, ordered
from owl._handle.object_arrays import plain
from owl._handle.operators import BinaryOperators, InPlaceOperators, Method, UnaryOperators
from owl._handle.subscript import assignable
from owl._handle.views import View
from owl._primitives.random import is_lazy
from owl._tracing.advice import is_search
from owl._tracing.values import (
    BOOL,
    Tracer,
    Value,
    describe,
    dtype_of,
    innermost,
    shape_of,
    to_numpy,
)
from owl.backends._native import native
from owl.backends._protocol import DType, Shape
from owl.backends._selection import backend_in_force

# Filled by `owl.numpy` and `owl.scipy`. A ufunc's entry, under its name, maps values to a value or
# a tuple of them. A function's, under its dotted name, takes the user's arguments and returns what
# the user gets. "scipy.sparse.operator" takes an operator whose other operand is a sparse matrix.
UFUNCS: dict[str, Callable[..., Value]] = {}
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
        return type(handle)
    if isinstance(handle, TracedArray | Element):
        return np.ndarray
    _, dtype, weak = describe(value)
    return type(dtype.type(0).item()) if weak or handle._is_pythons else dtype.type


class Traced(Cell, UnaryOperators, BinaryOperators):
    """A value under a transformation."""

    __slots__ = ()

    _is_pythons = False  # whether it stands for a bool or an int, whose values are never weak

    __array_ufunc__: ClassVar[Method]
    __array_function__: ClassVar[Method]

    # So that libraries which would convert the other operand leave an operator to this class.
    __array_priority__ = __pandas_priority__ = 1_000_000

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
            if isinstance(tracer := innermost(self._value), Tracer):
                tracer.level.note_shown(tracer)
            return f"Traced({dtype_of(self._value)}{list(self.shape)})"

    def __format__(self, spec: str) -> str:
        return format(to_numpy(read(self)), spec) if spec else repr(self)


class TracedArray(Traced, InPlaceOperators):
    """A traced value with axes, or a buffer without any."""

    __slots__ = ()

    __getitem__: ClassVar[Method]
    __setitem__: ClassVar[Method]
    __contains__: ClassVar[Method]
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
        return operator.index(to_numpy(read(self)))

    def __round__(self, digits: int | None = None) -> Any:
        value = read(self)
        if digits is None or describe(value)[2]:  # Python's floats round otherwise than NumPy's
            return round(to_numpy(value).item(), digits)
        return self.round(digits)

    def __floor__(self) -> int:
        return math.floor(float(to_numpy(read(self))))

    def __ceil__(self) -> int:
        return math.ceil(float(to_numpy(read(self))))

    def __trunc__(self) -> int:
        return int(self)


numbers.Number.register(TracedScalar)  # for np.isscalar


class IndexableScalar(TracedScalar):
    """A traced number that takes keys such as ``[..., None]``, as NumPy's do."""

    __slots__ = ()

    __getitem__: ClassVar[Method]


class Element(TracedScalar, InPlaceOperators):
    """A view of one real element. It is a scalar too, so that object arrays can hold it."""

    __slots__ = ()

    __setitem__: ClassVar[Method]

    # As on any array without axes, these exist but raise.
    __len__ = TracedArray.__len__
    __iter__ = TracedArray.__iter__


class IndexableElement(Element, IndexableScalar):
    """An `Element` that takes keys."""

    __slots__ = ()


def hold(value: Value, sources: Sequence[Any] = ()) -> Any:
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


def hold_argument(value: Value, argument: Any, batch_axis: int | None = None) -> Any:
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


def wrap(value: Value) -> Any:
    """Give the user a handle for a tracer, and a plain value as NumPy would."""
    if type(value) is np.ndarray:
        return value if value.ndim else value[()]
    return hold(value) if isinstance(value, Tracer) else value


def view_of(handle: Traced, view: View) -> Any:
    """Return a handle that shares the elements that a view shows."""
    spec = unread_view(handle, view) if isinstance(handle, TracedArray) else None
    value = view.get(read(handle)) if spec is None else spec
    result = hold(value) if spec is None else TracedArray(spec)
    if isinstance(handle, (TracedArray, Element)):
        if not shape_of(value) and can_be_buffered(value) and callers.is_users_reshape():
            is_real_tracer = isinstance(value, Tracer) and value.dtype.kind == "f"
            result = (IndexableElement if is_real_tracer else TracedArray)(value)
        if isinstance(result, (TracedArray, Element)):
            make_view(result, handle, view)
    return result


def same_view(cell: Cell, root: Any) -> Any:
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
