"""Functions that apply the user's function piece by piece. They are Python loops."""

import functools
import itertools
from collections.abc import Callable, Iterator

from owl._handle.handle import wrap
from owl._handle.operands import as_inexact, as_value
from owl._primitives import elementwise as ew
from owl._primitives import layout
from owl._primitives.reductions import normal_axis
from owl._tracing.values import Shaped, dtype_of, shape_of
from owl.maths._boundary import Operand, explaining
from owl.maths._creation import from_elements


def map(f: Callable[[Operand], Operand], x: Operand) -> Operand:
    """Apply a function to each element.

    Parameters
    ----------
    f : callable
        Maps a number to a number. It may branch on its argument.
    x : array_like
        The elements.

    Returns
    -------
    array
        With the shape and the float type of x.

    See Also
    --------
    owl.vmap : Far faster, for a function that doesn't branch.

    Examples
    --------
    >>> maths.map(lambda a: a if a > 0 else -2 * a, np.array([-1.0, 3.0]))
    array([2., 3.])
    """
    x = as_inexact(x)
    flat = layout.ravel(x)
    elements = [f(item) for item in _slices(flat, 0)]
    with explaining("map", x):
        return from_elements(elements, shape_of(x), None, dtype_of(x))


def fold(
    f: Callable[[Operand, Operand], Operand], start: Operand, x: Operand, axis: int = -1
) -> Operand:
    """Combine the slices along an axis, from the left.

    Parameters
    ----------
    f : callable
        ``f(total, slice)`` gives the next total.
    start : array_like
        The first total.
    x : array_like
        The array.
    axis : int, optional
        The axis to remove.

    Returns
    -------
    array or number
        The last total.

    Examples
    --------
    >>> maths.fold(maths.mul, 1, [[1.0, 2.0], [3.0, 4.0]])
    array([ 2., 12.])
    """
    x = as_inexact(x)
    with explaining("fold", x):
        axis = normal_axis(axis, len(shape_of(x)))
    start = as_inexact(start)
    if shape_of(x)[axis] == 0:  # no slice gives the total its shape and type
        return wrap(ew.add(start, layout.full(layout.without(shape_of(x), axis), 0, dtype_of(x))))
    first = wrap(layout.detached(start) if shape_of(start) else start)
    return functools.reduce(f, _slices(x, axis), first)


def scan(f: Callable[[Operand, Operand], Operand], x: Operand, axis: int = -1) -> Operand:
    """Combine the slices along an axis from the left, and keep every running total.

    Parameters
    ----------
    f : callable
        ``f(total, slice)`` gives the next total. The first total is the first slice.
    x : array_like
        The array.
    axis : int, optional
        The axis to run along.

    Returns
    -------
    array
        Shaped like x.

    Examples
    --------
    >>> maths.scan(maths.add, [1.0, 2.0, 3.0])
    array([1., 3., 6.])
    """
    x = as_inexact(x)
    with explaining("scan", x):
        axis = normal_axis(axis, len(shape_of(x)))
    # Each total is copied as it comes, in case f goes on to update it in place.
    totals = [
        layout.detached(as_value(total)) for total in itertools.accumulate(_slices(x, axis), f)
    ]
    return wrap(layout.stack(totals, axis) if totals else layout.detached(x))


def _slices(x: Shaped, axis: int) -> Iterator[Operand]:
    for i in range(shape_of(x)[axis]):
        yield wrap(layout.detached(layout.slice_along(x, axis, i)))
