"""The functions of ``.mat`` and ``.arr`` that differ from their namesakes in `owl.maths`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from owl import maths
from owl._primitives.random import Seed, next_key
from owl._tracing.values import to_numpy
from owl.maths._boundary import Operand
from owl.maths._creation import ShapeLike

Function = Callable[..., Any]


def _uniform(shape: ShapeLike, *bounds: Operand, scale: Operand = None, **options: Any) -> Operand:
    """Like `owl.maths.uniform`, where ``scale=`` stands for the bounds 0 and scale."""
    if scale is None:
        return maths.uniform(shape, *bounds, **options)
    if bounds or options.keys() & {"a", "b"}:
        raise TypeError("uniform: give either scale= or the bounds, not both")
    return maths.uniform(shape, 0, scale, **options)


def _pair(name: str, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Join two leading numbers into a pair, unless they are one already."""
    pair, *rest = args if args and np.ndim(args[0]) else (args[:2], *args[2:])
    if len(pair) != 2:
        raise ValueError(f"mat.{name}: a matrix needs one number for each of its two axes")
    return (tuple(pair), *rest)


def _of_shape(name: str, function: Function) -> Function:
    def made(*args: Any, **options: Any) -> Operand:
        if "rows" in options and "cols" in options:
            args = (options.pop("rows"), options.pop("cols"), *args)
        return function(*_pair(name, args), **options)

    made.__doc__ = f"Like `owl.maths.{name}`, with ``rows, cols`` for the shape."
    return made


def _get(x: Operand, i: int, j: int) -> Operand:
    """Return the element in row i and column j."""
    return maths.get(maths.arr_to_mat(x), (i, j))


def _set(x: Operand, i: int, j: int, v: Operand) -> Operand:
    """Return a copy of x with v in row i and column j."""
    return maths.set(maths.arr_to_mat(x), (i, j), v)


def _reshape(x: Operand, rows: int, cols: int) -> Operand:
    """Arrange the elements of x as a matrix."""
    return maths.reshape(x, (rows, cols))


def _of_array(flat: Operand, *shape: Any, **options: Any) -> Operand:
    """Make a matrix from its elements in row-major order, given ``rows, cols``."""
    return maths.of_array(flat, *_pair("of_array", shape), **options)


def _mapi(f: Callable[..., Operand], x: Operand) -> Operand:
    """Return the matrix of ``f(i, j, x[i, j])``."""
    places = np.ndindex(maths.row_num(x), maths.col_num(x))
    return maths.map(lambda value: f(*next(places), value), x)


def _map_by_row(f: Callable[[Operand], Operand], x: Operand) -> Operand:
    """Apply f to each row, as a matrix with one row, and stack the results."""
    results = [f(row) for row in maths.to_rows(x)]
    return maths.concatenate(
        [y if len(maths.shape(y)) > 1 else maths.reshape(y, (1, -1)) for y in results] or [x]
    )


def _same_height(name: str, x: Operand, y: Operand) -> int:
    if maths.row_num(x) != maths.row_num(y):
        raise ValueError(
            f"mat.{name}: shapes {maths.shape(x)} and {maths.shape(y)} must have as many rows"
        )
    return int(maths.row_num(x))


def _iter2_rows(f: Callable[[Operand, Operand], object], x: Operand, y: Operand) -> None:
    """Call f on each row of x together with the same row of y."""
    for i in range(_same_height("iter2_rows", x, y)):
        f(maths.row(x, i), maths.row(y, i))


def _draw_rows2(
    x: Operand, y: Operand, n: int, replacement: bool = True, *, seed: Seed = None
) -> tuple[Operand, Operand, Operand]:
    """Pick n rows at random, and return those of x, those of y, and their indices."""
    height = _same_height("draw_rows2", x, y)
    if n < 0 or (n > height and not (replacement and height)):
        raise ValueError(f"mat.draw_rows2: {n} rows can't be drawn from {height}")
    if replacement:
        samples, indices = maths.draw(x, n, seed=seed)
        return samples, maths.rows(y, indices), indices
    indices = np.random.default_rng(to_numpy(next_key(seed))).choice(height, n, replace=False)
    return maths.rows(x, indices), maths.rows(y, indices), indices


MATHS: dict[str, Function] = {name: getattr(maths, name) for name in maths.__all__}
ARR: dict[str, Function] = MATHS | {"uniform": _uniform}
_CREATORS = (
    "empty",
    "zeros",
    "ones",
    "create",
    "sequential",
    "init",
    "uniform",
    "gaussian",
    "bernoulli",
)
MAT: dict[str, Function] = (
    ARR
    | {name: _of_shape(name, ARR[name]) for name in _CREATORS}
    | {
        "get": _get,
        "set": _set,
        "reshape": _reshape,
        "of_array": _of_array,
        "mapi": _mapi,
        "map_by_row": _map_by_row,
        "iter2_rows": _iter2_rows,
        "draw_rows2": _draw_rows2,
    }
)
