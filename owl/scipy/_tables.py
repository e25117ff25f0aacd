"""Look points up among knots, and lay out what is found.

An interpolant keeps its knots on the first axis of its table. The other axes are its *columns*.
"""

from typing import Any

import numpy as np

from owl._primitives.indexing import gather
from owl.numpy._covering.table import applied, is_complex, is_known_finite, is_traced, require
from owl.scipy._stand_ins import doubles, known, numbers


def rows(table: Any, index: Any) -> Any:
    """Give ``table[index]``, where either may be traced. The index must be in range."""
    if not is_traced(index) and not (is_traced(table) and np.ndim(index)):
        return numbers(table)[index]
    return applied(gather, table, index)


def position(edges: Any, x: Any, side: str = "right", direction: Any = 1, skip: int = 0) -> Any:
    """Count the edges before each x, other than `skip` at each end. `direction` is their slope.

    A graph bisects by comparisons. Unlike ``searchsorted``, those fuse with the scalar code of a
    loop, such as an ODE's, and serve falling edges too.
    """
    size, data, points = len(edges) - 2 * skip, known(edges), known(x)
    if data is not None and points is not None and direction > 0:
        return np.searchsorted(data[skip : skip + size], points, side)  # type: ignore[call-overload]
    is_before = np.less if side == "right" else np.less_equal
    x, count = x * direction, np.zeros(np.shape(x), np.int64)[()]
    while size:  # the answer is from count to count + size
        step = (size + 1) // 2
        edge = rows(edges, count + (skip + step - 1)) * direction
        count, size = count + np.where(is_before(x, edge), 0, step), size - step
    return count


def piece_of(knots: Any, x: Any, side: str = "right", direction: Any = 1) -> Any:
    """Find the interval that holds each x. The first and the last reach on for ever."""
    return position(knots, x, side, direction, skip=1)


def spread(x: Any, columns: int) -> Any:
    """Append axes, so that x broadcasts against so many axes of columns."""
    return np.reshape(x, np.shape(x) + (1,) * columns) if columns and np.ndim(x) else x


def placed(y: Any, x: Any, axis: int) -> Any:
    """Move the axes of the points x, which lead in y, to where the knots' axis was."""
    points = range(np.ndim(x))
    return np.moveaxis(y, points, [axis + i for i in points]) if axis and points else y


def wrapped(x: Any, start: Any, stop: Any) -> Any:
    """Bring x into one period."""
    return start + (x - start) % (stop - start)


def real(x: Any, name: str = "x") -> Any:
    """Read positions, which must be real."""
    x = doubles(x)
    if is_complex(x):
        raise ValueError(f"`{name}` must contain real values.")
    return x


def finite(x: Any, name: str) -> Any:
    """Return x, but refuse an infinity or a NaN in it."""
    if is_known_finite(x):
        return x
    return require(x, np.isfinite(x), f"`{name}` must contain only finite values.")


def samples(x: Any, y: Any, axis: int, *, check_finite: bool = True) -> tuple[Any, Any, int]:
    """Read rising points and the values there. Those get the points' axis first."""
    x, y = real(x), doubles(y)
    axis = np.lib.array_utils.normalize_axis_index(axis, np.ndim(y))
    if np.ndim(x) != 1:
        raise ValueError("`x` must be 1-dimensional.")
    if len(x) != y.shape[axis]:
        raise ValueError(f"The length of `y` along `axis`={axis} doesn't match the length of `x`")
    if check_finite:
        x, y = finite(x, "x"), finite(y, "y")
    x = require(x, x[1:] > x[:-1], "`x` must be strictly increasing sequence.")
    return x, np.moveaxis(y, axis, 0) if axis else y, axis
