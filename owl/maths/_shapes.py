"""Functions that inspect, rearrange, join and split arrays. They keep the dtype."""

import itertools
import math
import operator
from collections.abc import Iterable, Sequence

from owl._handle.handle import Traced, wrap
from owl._handle.operands import as_shape, as_value
from owl._primitives import layout, printing
from owl._primitives.random import is_lazy
from owl._primitives.reductions import normal_axes, normal_axis
from owl._tracing.values import Value, innermost, shape_of
from owl.backends._protocol import Shape
from owl.maths._boundary import Operand, operation
from owl.maths._creation import ShapeLike


@operation
def shape(x: Operand) -> Shape:
    """Return the size of each axis of x, as a tuple.

    Examples
    --------
    >>> maths.shape(np.ones((2, 3)))
    (2, 3)
    """
    return shape_of(as_value(x))


@operation
def numel(x: Operand) -> int:
    """Return the number of elements in x.

    Examples
    --------
    >>> maths.numel(np.ones((2, 3)))
    6
    """
    return math.prod(shape_of(as_value(x)))


def noop(x: Operand) -> Operand:
    """Return x itself."""
    return x


@operation
def copy(x: Operand) -> Operand:
    """Return an array with the elements of x, which later writes to either don't connect.

    Examples
    --------
    >>> maths.copy(np.ones(2))
    array([1., 1.])
    """
    return layout.detached(as_value(x))


def print(x: Operand) -> Operand:
    """Print x, and pass it on.

    Parameters
    ----------
    x : array_like
        What to print. A traced value shows its present elements.

    Returns
    -------
    array_like
        x itself. In a graph, it is a node that prints x whenever it is computed.

    Examples
    --------
    >>> y = 2 * maths.print(np.ones(2))
    [1. 1.]
    """
    if isinstance(x, Traced) and is_lazy(value := as_value(x)):
        return wrap(printing.print(value))
    printing.show(x, innermost(as_value(x)) if isinstance(x, Traced) else x)
    return x


@operation
def reshape(x: Operand, shape: ShapeLike) -> Operand:
    """Give the elements, in row-major order, another shape.

    Parameters
    ----------
    x : array_like
        The elements.
    shape : int or tuple of int
        The size of each axis. One may be -1, for whatever is left.

    Returns
    -------
    array

    Examples
    --------
    >>> maths.reshape(np.arange(4.0), (2, -1))
    array([[0., 1.],
           [2., 3.]])
    """
    x = as_value(x)
    return layout.reshape(layout.detached(x), as_shape(shape, size=math.prod(shape_of(x))))


@operation
def flatten(x: Operand) -> Operand:
    """Return the elements of x as a vector, in row-major order.

    Examples
    --------
    >>> maths.flatten(np.eye(2))
    array([1., 0., 0., 1.])
    """
    return reshape(x, -1)


@operation
def transpose(x: Operand, axes: Sequence[int] | None = None) -> Operand:
    """Permute the axes.

    Parameters
    ----------
    x : array_like
        The array.
    axes : sequence of int, optional
        The axes of x in their new order; reversed by default.

    Returns
    -------
    array

    Examples
    --------
    >>> maths.transpose(np.ones((2, 3, 4)), (2, 0, 1)).shape
    (4, 2, 3)
    """
    x = as_value(x)
    order = normal_axes(axes, len(shape_of(x)))
    return layout.detached(layout.transpose(x, order[::-1] if axes is None else order))


@operation
def reverse(x: Operand) -> Operand:
    """Return x with the order along every axis reversed.

    Examples
    --------
    >>> maths.reverse(maths.sequential((2, 2)))
    array([[3., 2.],
           [1., 0.]])
    """
    x = as_value(x)
    return layout.detached(layout.flip(x, range(len(shape_of(x)))))


def _repeated(x: Value, counts: Shape, *, as_a_whole: bool) -> Value:
    """Broadcast along a new axis beside each old one, and merge the two."""
    sizes = shape_of(x)
    order = 1 if as_a_whole else -1
    spaced = [size for n in sizes for size in (1, n)[::order]]
    spread = tuple(size for pair in zip(counts, sizes, strict=True) for size in pair[::order])
    copies = layout.detached(layout.broadcast_to(layout.reshape(x, spaced), spread))
    return layout.reshape(copies, list(map(operator.mul, counts, sizes)))


@operation
def tile(x: Operand, repeats: ShapeLike) -> Operand:
    """Lay copies of the whole array side by side, as ``numpy.tile`` does.

    Parameters
    ----------
    x : array_like
        The array.
    repeats : int or sequence of int
        The number of copies along each axis. The shorter of this and the shape gains leading ones.

    Returns
    -------
    array

    Examples
    --------
    >>> maths.tile([1.0, 2.0], 2)
    array([1., 2., 1., 2.])
    """
    x, counts = as_value(x), as_shape(repeats)
    lacking = len(counts) - len(shape_of(x))
    x = layout.reshape(x, (1,) * lacking + shape_of(x))
    return _repeated(x, (1,) * -lacking + counts, as_a_whole=True)


@operation
def repeat(x: Operand, repeats: ShapeLike) -> Operand:
    """Repeat each element in place.

    Parameters
    ----------
    x : array_like
        The array.
    repeats : sequence of int
        The number of copies along each axis: one count per axis.

    Returns
    -------
    array

    Examples
    --------
    >>> maths.repeat([1.0, 2.0], [2])
    array([1., 1., 2., 2.])
    """
    x, counts = as_value(x), as_shape(repeats)
    if len(counts) != len(shape_of(x)):
        raise ValueError(f"repeats is {counts}, but must have one count for each axis")
    return _repeated(x, counts, as_a_whole=False)


@operation
def concatenate(xs: Iterable[Operand], axis: int = 0) -> Operand:
    """Join arrays along an axis that they have.

    Parameters
    ----------
    xs : sequence of array_like
        The arrays, whose other axes must agree.
    axis : int, optional
        The axis to join along.

    Returns
    -------
    array

    Examples
    --------
    >>> maths.concatenate([np.zeros(2), np.ones(1)])
    array([0., 0., 1.])
    """
    values = [as_value(x) for x in xs]
    if not values:
        raise ValueError("there must be at least one array")
    return layout.concatenate(values, normal_axis(axis, len(shape_of(values[0]))))


@operation
def split(x: Operand, sizes: Sequence[int], axis: int = 0) -> list[Operand]:
    """Cut an array into pieces of given lengths.

    Parameters
    ----------
    x : array_like
        The array.
    sizes : sequence of int
        The length of each piece. They must add up to the size of the axis.
    axis : int, optional
        The axis to cut along.

    Returns
    -------
    list of array

    Examples
    --------
    >>> maths.split([1.0, 2.0, 3.0], [1, 2])
    [array([1.]), array([2., 3.])]
    """
    x, lengths = as_value(x), as_shape(sizes)
    axis = normal_axis(axis, len(shape_of(x)))
    if sum(lengths) != shape_of(x)[axis]:
        raise ValueError(
            f"sizes {lengths} must add up to {shape_of(x)[axis]}, the size of the axis"
        )
    bounds = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return [wrap(layout.detached(layout.slice_along(x, axis, slice(*pair)))) for pair in bounds]
