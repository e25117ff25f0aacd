"""Scaled dot-product attention."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from owl._handle.operands import as_inexact, as_value
from owl._primitives import elementwise as ew
from owl._primitives import layout
from owl._tracing.dispatch import PRIMITIVES
from owl._tracing.values import BOOL, Outcome, Settings, Value, dtype_of, shape_of
from owl.backends._protocol import DType, Shape
from owl.maths._boundary import Operand, operation

_LONG_CACHE = 1 << 17  # elements of k, from which plain products serve one query sooner


@operation
def attention(
    q: Operand,
    k: Operand,
    v: Operand,
    *,
    mask: Operand = None,
    causal: bool = False,
    scale: Operand = None,
) -> Operand:
    """Compute ``softmax(q @ k.T * scale) @ v``: each query takes a weighted mean of the values.

    The leading axes of all the operands broadcast. So several heads of queries share one head of
    keys if k and v have size 1 along that axis. A query that sees no key gives zeros, and
    what a query can't see has no effect on it, even if that is NaN. The scores are never stored,
    so memory grows in proportion to the length, for derivatives too.

    Parameters
    ----------
    q : array_like
        The queries, of shape ``[..., queries, width]``.
    k : array_like
        The keys, of shape ``[..., keys, width]``.
    v : array_like
        The values, of shape ``[..., keys, value_width]``.
    mask : array_like, optional
        It broadcasts to ``[..., queries, keys]``. Booleans hide a key where they are False.
        Floats are added to the scaled scores, and hide a key where they are ``-inf``.
    causal : bool, optional
        Whether query i sees only the keys 0 to i.
    scale : float, optional
        The factor on the scores: ``1 / sqrt(width)`` by default.

    Returns
    -------
    array
        Of shape ``[..., queries, value_width]``.

    Examples
    --------
    >>> tokens = np.zeros((3, 4))  # equal scores, so each query takes a plain mean
    >>> maths.attention(tokens, tokens, [[1.0], [3.0], [8.0]], causal=True)
    array([[1.],
           [2.],
           [4.]])
    """
    q, k, v = as_inexact(q), as_inexact(k), as_inexact(v)
    if not isinstance(causal, int | np.bool_):
        raise TypeError(f"causal must be True or False, not {causal!r}; an array goes in mask=")
    if min(len(shape_of(x)) for x in (q, k, v)) < 2:
        raise ValueError("q, k and v each need at least two axes: [..., length, width]")
    (queries, width), (keys, key_width) = shape_of(q)[-2:], shape_of(k)[-2:]
    if key_width != width:
        raise ValueError(f"the queries have width {width} but the keys have width {key_width}")
    if shape_of(v)[-2] != keys:
        raise ValueError(f"there are {keys} keys but {shape_of(v)[-2]} values")
    scale = 1 / math.sqrt(width or 1) if scale is None else as_inexact(scale)
    if shape_of(scale):
        raise ValueError("the scale must be one number")
    if any(dtype_of(x).kind == "c" for x in (q, k, v, scale)):
        raise TypeError("attention is not defined for complex numbers; take their real part or abs")
    dtype = np.result_type(*map(dtype_of, (q, k, v)))
    masks = [] if mask is None else [_as_mask(mask, (queries, keys), dtype)]
    stacks = [shape_of(x)[:-2] for x in (q, k, v, *masks)]
    try:
        stack = stacks[0] if len(set(stacks)) == 1 else np.broadcast_shapes(*stacks)
    except ValueError:
        raise ValueError(
            f"the leading axes {', '.join(map(str, stacks))} don't broadcast"
        ) from None

    q, k, v = (layout.cast(x, dtype) for x in (q, k, v))
    if 0 in (*stack, queries, keys, shape_of(v)[-1]):
        return layout.copy(layout.full((*stack, queries, shape_of(v)[-1]), 0, dtype))
    if width == 0:  # every score is an empty sum
        q, k = (layout.full((length, 1), 0, dtype) for length in (queries, keys))
    if not isinstance(scale, float | np.floating):
        q, scale = ew.mul(q, layout.cast(scale, dtype)), 1.0
    settings = {"scale": float(scale), "causal": bool(causal), "literal": False}
    if queries == 1 and stack and not causal:
        return _for_one_query(stack, [q, k, v, *masks], settings)
    return _fused(stack, [q, k, v, *masks], settings)


def _fused(stack: Shape, operands: list[Value], settings: Settings) -> Value:
    arrays = [layout.broadcast_to(x, (*stack, *shape_of(x)[-2:])) for x in operands[:3]]
    results: Outcome = PRIMITIVES["attention"].call(arrays + operands[3:], settings)
    y: Value = results[0]
    # The kernel lays its result out like q. Whether a reshape of it is a view must not show that.
    return np.ascontiguousarray(y) if type(y) is np.ndarray else y


def _for_one_query(stack: Shape, operands: list[Value], settings: Settings) -> Value:
    """Decode a step. The kernel puts a query in each lane of a vector, so one would waste most."""
    q, k, v, *masks = operands
    if stack[-1] > 1 and all(shape_of(x)[-3:-2] in ((), (1,)) for x in (k, v)):
        # Heads that share their keys and values are as good as the queries of one head.
        q = layout.broadcast_to(q, (*stack, *shape_of(q)[-2:]))
        q, *masks = (layout.move_axis(x, -3, -2) if shape_of(x)[2:] else x for x in (q, *masks))
        y = _fused((*stack[:-1], 1), [q, k, v, *masks], settings)
        return layout.reshape(y, (*stack, 1, shape_of(v)[-1]))
    is_whole = all(shape_of(x)[:-2] == stack for x in (q, k, v))
    if is_whole and not masks and math.prod(shape_of(k)) >= _LONG_CACHE:
        attend: Callable[..., Any] = PRIMITIVES["attention"].decompose
        results: list[Value] = attend(q, k, v, **settings)
        return results[0]
    return _fused(stack, operands, settings)


def _as_mask(given: Operand, scores: Shape, dtype: DType) -> Value:
    """Give a mask two axes at least, and the scores' dtype unless it holds booleans."""
    mask = as_value(given)
    kind, shape = dtype_of(mask).kind, shape_of(mask)
    if kind not in "bf":
        raise TypeError(
            "the mask must hold booleans, which hide keys, or floats, which are added to the "
            f"scores, not {dtype_of(mask)}; for ones and zeros, pass mask != 0"
        )
    if any(own not in (1, wanted) for own, wanted in zip(shape[::-1], scores[::-1], strict=False)):
        raise ValueError(
            f"the mask has shape {shape}, which doesn't broadcast to [..., queries, keys] = "
            f"[..., {scores[0]}, {scores[1]}]"
        )
    mask = layout.cast(mask, BOOL if kind == "b" else dtype)
    return layout.reshape(mask, (1,) * (2 - len(shape)) + shape)
