"""Functions that make arrays, on the backend in force."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from owl._handle.handle import wrap
from owl._handle.operands import as_dtype, as_inexact, as_shape, as_value
from owl._primitives import elementwise as ew
from owl._primitives import layout
from owl._primitives.indexing import check_index
from owl._tracing.values import INT64, Computed, Tracer, Value, dtype_of, shape_of
from owl.backends._protocol import DType
from owl.backends._selection import backend_in_force, dtype_in_force
from owl.maths._boundary import Operand, as_matrix, explaining, named, operation

ShapeLike: TypeAlias = int | Sequence[int]

_FILLED_DOC = """{}

Parameters
----------
shape : int or tuple of int
    The size of each axis.
dtype : dtype, optional
    The element type: float64, unless an `~owl.Algodiff` of another type is in force.

Returns
-------
array
"""


def chosen_dtype(dtype: DTypeLike | None) -> DType:
    """Read a creation function's ``dtype=``."""
    return dtype_in_force() if dtype is None else as_dtype(dtype)


def _on_backend(value: Value, dtype: DType) -> Computed:
    """Convert a value that was made on the host."""
    if isinstance(value, np.ndarray | np.generic):
        return backend_in_force().asarray(value, dtype)
    return layout.cast(value, dtype)


def _stored(value: Value, asked: DTypeLike | None, default: DType) -> Value:
    """Convert to the dtype that was asked for, or else to a default that is wide enough."""
    dtype = default if asked is None else as_dtype(asked)
    if dtype_of(value).kind == "c" and dtype.kind != "c":
        if asked is not None:
            raise TypeError(f"{dtype} can't hold complex numbers; take their real part first")
        dtype = np.result_type(dtype, np.complex64)
    if type(value) is int:
        value = dtype.type(value)  # refuses one that is out of range
    return _on_backend(value, dtype)


def _filled(shape: ShapeLike, value: Value, dtype: DTypeLike | None) -> Value:
    element = _stored(value, dtype, dtype_in_force())
    return layout.detached(layout.broadcast_to(element, as_shape(shape)))


def _filling(name: str, value: float, summary: str) -> Callable[..., Operand]:
    def fill(shape: ShapeLike, *, dtype: DTypeLike | None = None) -> Operand:
        return _filled(shape, value, dtype)

    return named(name, _FILLED_DOC.format(summary), fill)


empty = _filling("empty", 0.0, "Make an array whose elements are yet to be set.")
zeros = _filling("zeros", 0.0, "Make an array of zeros.")
ones = _filling("ones", 1.0, "Make an array of ones.")


@operation
def create(shape: ShapeLike, value: Operand, *, dtype: DTypeLike | None = None) -> Operand:
    """Make an array that repeats one value.

    Parameters
    ----------
    shape : int or tuple of int
        The size of each axis.
    value : number
        The value, which may be traced.
    dtype : dtype, optional
        The element type, as for `zeros`.

    Returns
    -------
    array

    Examples
    --------
    >>> maths.create(3, 7)
    array([7., 7., 7.])
    """
    return _filled(shape, as_value(value), dtype)


@operation
def sequential(
    shape: ShapeLike, a: Operand = 0, step: Operand = 1, *, dtype: DTypeLike | None = None
) -> Operand:
    """Make an array whose element at flat index i is ``a + i * step``.

    Parameters
    ----------
    shape : int or tuple of int
        The size of each axis.
    a, step : number, optional
        The first element, and the difference between neighbours.
    dtype : dtype, optional
        The element type, as for `zeros`.

    Returns
    -------
    array

    Examples
    --------
    >>> maths.sequential((2, 2), 1, 0.5)
    array([[1. , 1.5],
           [2. , 2.5]])
    """
    sizes = as_shape(shape)
    positions = np.arange(math.prod(sizes), dtype=np.float64).reshape(sizes)
    values = ew.add(ew.mul(positions, as_inexact(step)), as_inexact(a))
    return _stored(values, dtype, dtype_in_force())


def init(
    shape: ShapeLike, f: Callable[[int], Operand], *, dtype: DTypeLike | None = None
) -> Operand:
    """Make an array whose element at flat index i is ``f(i)``.

    Parameters
    ----------
    shape : int or tuple of int
        The size of each axis.
    f : callable
        Gives a number, which may be traced, for each index.
    dtype : dtype, optional
        The element type, as for `zeros`.

    Returns
    -------
    array

    Examples
    --------
    >>> maths.init(4, lambda i: i * i)
    array([0., 1., 4., 9.])
    """
    with explaining("init"):
        sizes = np.empty(as_shape(shape)).shape  # refuses an impossible size before f is called
    elements = [f(i) for i in range(math.prod(sizes))]
    with explaining("init"):
        return from_elements(elements, sizes, dtype, dtype_in_force())


def from_elements(
    elements: list[Any], shape: Sequence[int], asked: DTypeLike | None, default: DType
) -> Operand:
    """Arrange the numbers that a user's function returned."""
    flat = as_inexact(elements)
    if shape_of(flat) != (len(elements),):
        raise ValueError(f"f must return a number, not shape {shape_of(flat)[1:]}")
    return wrap(_stored(layout.reshape(flat, shape), asked, default))


def _converted(x: Operand, dtype: DTypeLike | None) -> Value:
    """Read data that keeps its own float type, if it has one and no other is asked for."""
    value = as_inexact(x)
    first = x
    while isinstance(first, list | tuple) and first:
        first = first[0]
    has_type = (
        isinstance(value, Tracer)
        or dtype_of(value).kind == "c"
        or (hasattr(first, "dtype") and dtype_of(as_value(first)).kind == "f")
    )
    return layout.detached(_stored(value, dtype, dtype_of(value) if has_type else dtype_in_force()))


@operation
def of_array(flat: Operand, shape: ShapeLike, *, dtype: DTypeLike | None = None) -> Operand:
    """Make an array from its elements in row-major order.

    Parameters
    ----------
    flat : array_like
        The elements, which may be traced.
    shape : int or tuple of int
        The size of each axis. One may be -1.
    dtype : dtype, optional
        The element type. By default floats keep theirs, and Python numbers get that of `zeros`.

    Returns
    -------
    array

    Examples
    --------
    >>> maths.of_array([1, 2, 3, 4], (2, 2))
    array([[1., 2.],
           [3., 4.]])
    """
    value = _converted(flat, dtype)
    return layout.reshape(value, as_shape(shape, size=math.prod(shape_of(value))))


@operation
def of_arrays(rows: Operand, *, dtype: DTypeLike | None = None) -> Operand:
    """Make a matrix from a sequence of equally long sequences of numbers.

    Parameters
    ----------
    rows : array_like
        The rows, whose elements may be traced.
    dtype : dtype, optional
        The element type, as for `of_array`.

    Returns
    -------
    array

    Examples
    --------
    >>> maths.of_arrays([[1, 2], [3, 4]])
    array([[1., 2.],
           [3., 4.]])
    """
    return as_matrix(_converted(rows, dtype))


@operation
def one_hot(x: Operand, depth: int, *, dtype: DTypeLike | None = None) -> Operand:
    """Turn each label into a vector with a 1 at that position and 0 elsewhere.

    Parameters
    ----------
    x : array_like
        Whole numbers in ``range(depth)``, as integers or as floats.
    depth : int
        The number of classes.
    dtype : dtype, optional
        The element type. By default it is that of float labels, or else that of `zeros`.

    Returns
    -------
    array
        Of shape ``x.shape + (depth,)``.

    Examples
    --------
    >>> maths.one_hot([2, 0], 3)
    array([[0., 0., 1.],
           [1., 0., 0.]])
    """
    labels, (depth,) = as_value(x), as_shape(operator.index(depth))
    if dtype is None and dtype_of(labels).kind == "f" and hasattr(x, "dtype"):
        dtype = dtype_of(labels)
    np.empty((*shape_of(labels), depth))  # refuses an impossible size
    whole = layout.cast(labels, INT64)
    valid = ew.logical_and(ew.equal(whole, labels), ew.less_equal(0, whole))
    try:
        positions = check_index(ew.where(valid, whole, depth), depth)
    except IndexError:
        raise IndexError(f"every label must be a whole number from 0 to {depth - 1}") from None
    hits = ew.equal(layout.reshape(positions, (*shape_of(labels), 1)), np.arange(depth))
    return layout.cast(hits, chosen_dtype(dtype))
