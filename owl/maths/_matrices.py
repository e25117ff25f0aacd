"""Linear algebra, and functions of a matrix's rows and columns."""

import math
import operator
from collections.abc import Iterable
from types import EllipsisType, NoneType

import numpy as np

from owl._handle.operands import as_inexact, as_value
from owl._primitives import layout, linalg, reductions
from owl._primitives.indexing import gather
from owl._tracing.values import Value, dtype_of, shape_of
from owl.maths._boundary import Operand, as_matrix, operation
from owl.maths._indexing import get_slice, set_slice


@operation
def dot(x: Operand, y: Operand) -> Operand:
    """Compute the matrix product ``x @ y``.

    Parameters
    ----------
    x, y : array_like
        Vectors, matrices, or stacks of matrices that broadcast together.

    Returns
    -------
    array or number

    Examples
    --------
    >>> maths.dot(np.ones((2, 2)), [1, 2])
    array([3., 3.])
    """
    return linalg.matmul(as_inexact(x), as_inexact(y))


@operation
def inv(x: Operand) -> Operand:
    """Invert a matrix.

    Parameters
    ----------
    x : array_like
        A square matrix, or a stack of them.

    Returns
    -------
    array

    Raises
    ------
    numpy.linalg.LinAlgError
        If a matrix is singular.

    Examples
    --------
    >>> maths.inv([[2, 0], [0, 4]])
    array([[0.5 , 0.  ],
           [0.  , 0.25]])
    """
    return linalg.inv(as_inexact(x))


@operation
def trace(x: Operand) -> Operand:
    """Return the sum of the diagonal of the matrix x.

    Examples
    --------
    >>> maths.trace(np.eye(3))
    np.float64(3.0)
    """
    x = as_inexact(as_matrix(x))
    height, width = shape_of(x)
    diagonal = np.arange(min(height, width)) * (width + 1)
    return reductions.sum.over(gather(layout.reshape(x, (height * width,)), diagonal))


@operation
def row_num(x: Operand) -> int:
    """Return the number of rows in the matrix x.

    Examples
    --------
    >>> maths.row_num(np.ones((2, 3)))
    2
    """
    return shape_of(as_matrix(x))[0]


@operation
def col_num(x: Operand) -> int:
    """Return the number of columns in the matrix x.

    Examples
    --------
    >>> maths.col_num(np.ones((2, 3)))
    3
    """
    return shape_of(as_matrix(x))[1]


@operation
def row(x: Operand, i: int) -> Operand:
    """Return row i of the matrix x, as a matrix with one row.

    Examples
    --------
    >>> maths.row(np.eye(3), 1)
    array([[0., 1., 0.]])
    """
    is_key = isinstance(i, NoneType | EllipsisType | slice)
    if is_key or np.ndim(i) or dtype_of(as_value(i)).kind == "b":
        raise TypeError("i must be one row number; for several, use rows or get_slice")
    return get_slice(as_matrix(x), (None, i))


@operation
def rows(x: Operand, indices: Operand) -> Operand:
    """Return the matrix of those rows of x that `indices` names, in that order.

    Examples
    --------
    >>> maths.rows(np.eye(3), [2, 0])
    array([[0., 0., 1.],
           [1., 0., 0.]])
    """
    if len(shape_of(as_value(indices))) != 1:
        raise ValueError("indices must be a sequence of row numbers")
    return get_slice(as_matrix(x), (indices,))


def _as_vector(v: Operand) -> Value:
    """Read a vector that may have the form of a single row or column."""
    v = as_value(v)
    shape = shape_of(v)
    if len(shape) != 1 and (len(shape) != 2 or 1 not in shape):
        raise ValueError(f"expected a vector, a single row or a single column, not shape {shape}")
    return layout.reshape(v, (math.prod(shape),))


def _with_line(v: Operand, x: Operand, axis: int, position: int) -> Operand:
    x, v = as_matrix(x), _as_vector(v)
    if shape_of(v)[0] != shape_of(x)[1 - axis]:
        raise ValueError(f"v has {shape_of(v)[0]} elements, but must have {shape_of(x)[1 - axis]}")
    return set_slice(x, (layout.WHOLE,) * axis + (operator.index(position),), v)


@operation
def copy_row_to(v: Operand, x: Operand, i: int) -> Operand:
    """Return a copy of the matrix x whose row i is the vector v.

    Examples
    --------
    >>> maths.copy_row_to([1, 2], np.zeros((2, 2)), 0)
    array([[1., 2.],
           [0., 0.]])
    """
    return _with_line(v, x, 0, i)


@operation
def copy_col_to(v: Operand, x: Operand, j: int) -> Operand:
    """Return a copy of the matrix x whose column j is the vector v.

    Examples
    --------
    >>> maths.copy_col_to([1, 2], np.zeros((2, 2)), 0)
    array([[1., 0.],
           [2., 0.]])
    """
    return _with_line(v, x, 1, j)


@operation
def to_rows(x: Operand) -> list[Operand]:
    """Return the rows of the matrix x, as a list of matrices with one row each.

    Examples
    --------
    >>> maths.to_rows(np.eye(2))
    [array([[1., 0.]]), array([[0., 1.]])]
    """
    x = as_matrix(x)
    return [row(x, i) for i in range(shape_of(x)[0])]


@operation
def of_rows(rows: Iterable[Operand]) -> Operand:
    """Return the matrix with these rows, each a vector or a matrix with one row.

    Examples
    --------
    >>> maths.of_rows([np.zeros(2), np.ones(2)])
    array([[0., 0.],
           [1., 1.]])
    """
    vectors = [_as_vector(v) for v in rows]
    if not vectors:
        raise ValueError("there must be at least one row")
    return layout.stack(vectors)


@operation
def mat_to_arr(x: Operand) -> Operand:
    """Check that x has two axes, and pass it on: a matrix is an array.

    Examples
    --------
    >>> maths.mat_to_arr(np.ones((1, 2)))
    array([[1., 1.]])
    """
    as_matrix(x)
    return x if hasattr(x, "shape") else layout.detached(as_value(x))


@operation
def arr_to_mat(x: Operand) -> Operand:
    """Check that x has two axes, and pass it on: such an array is a matrix.

    Examples
    --------
    >>> maths.arr_to_mat(np.ones((1, 2)))
    array([[1., 1.]])
    """
    return mat_to_arr(x)
