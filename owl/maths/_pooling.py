"""Max and average pooling in three ranks, each with its backward pass."""

from collections.abc import Callable

from owl._handle.operands import as_inexact
from owl._primitives import layout, pooling
from owl._tracing.dispatch import Primitive
from owl._tracing.values import Value, shape_of
from owl.backends._window import Window
from owl.maths import _geometry
from owl.maths._boundary import Operand, named
from owl.maths._geometry import Padding, Sizes

Function = Callable[..., Operand]

_DOC = """{summary}

Parameters
----------
x : array_like
    The input, ``[batch, {axes}, channels]``.
window, stride : int or tuple of int
    The window's size, and the step between windows: one, or one per spatial axis.{dy}
padding : str or sequence of pairs, optional
    ``"same"``, ``"valid"``, or ``(before, after)`` for each spatial axis.

Returns
-------
array
"""
_DY_DOC = "\ndy : array_like\n    The adjoint of the output."

_MAX = """Take the maximum of each window.

Padding never wins, and NaN does. The first maximum in row-major order takes the gradient."""
_AVERAGE = "Average each window over those of its cells that are inside the input."


def _window(x: Value, rank: int, size: Sizes, stride: Sizes, padding: Padding) -> Window:
    window = _geometry.sliding(
        _geometry.spatial_shape("x", shape_of(x), rank),
        _geometry.per_axis("window", size, rank),
        _geometry.per_axis("stride", stride, rank),
        (1,) * rank,
        padding,
    )
    for extent, output, cells, step, _, before in zip(*window, strict=True):
        if output and (before >= cells or (output - 1) * step - before >= extent or not extent):
            raise ValueError(f"with padding {padding!r}, a window would hold only padding")
    return window


def _family(pool: Primitive, rank: int, summary: str) -> tuple[Function, Function]:
    """Make a pooling and its backward pass."""

    def forward(x: Operand, window: Sizes, stride: Sizes, *, padding: Padding = "same") -> Operand:
        x = as_inexact(x)
        return pool(x, window=_window(x, rank, window, stride, padding))

    def backward(
        x: Operand, window: Sizes, stride: Sizes, dy: Operand, *, padding: Padding = "same"
    ) -> Operand:
        x, dy = as_inexact(x), as_inexact(dy)
        geometry = _window(x, rank, window, stride, padding)
        y = pool.check([x], {"window": geometry})
        if shape_of(dy) != y.shape:
            raise ValueError(
                f"dy has shape {shape_of(dy)}, but must have {y.shape} for padding {padding!r}"
            )
        dy = layout.cast(dy, pool.operand_dtypes((x, dy))[0])
        return pool.partial_vjp(0, dy, y, x, window=geometry)

    name, axes = f"{pool.name}{rank}d", _geometry.axis_names(rank)
    adjoint = f"Compute the adjoint of the input of `{name}`, given that of its output."
    return (
        named(name, _DOC.format(summary=summary, axes=axes, dy=""), forward),
        named(f"{name}_backward", _DOC.format(summary=adjoint, axes=axes, dy=_DY_DOC), backward),
    )


max_pool1d, max_pool1d_backward = _family(pooling.max_pool, 1, _MAX)
max_pool2d, max_pool2d_backward = _family(pooling.max_pool, 2, _MAX)
max_pool3d, max_pool3d_backward = _family(pooling.max_pool, 3, _MAX)
avg_pool1d, avg_pool1d_backward = _family(pooling.avg_pool, 1, _AVERAGE)
avg_pool2d, avg_pool2d_backward = _family(pooling.avg_pool, 2, _AVERAGE)
avg_pool3d, avg_pool3d_backward = _family(pooling.avg_pool, 3, _AVERAGE)
