"""Scaled dot-product attention."""

import math

import numpy as np

from owl._handle.operands import as_inexact, as_value
from owl._primitives import elementwise as ew
from owl._primitives import layout, reductions
from owl._primitives.linalg import matmul, swap
from owl._tracing.values import Value, dtype_of, shape_of
from owl.maths._boundary import Operand, operation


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
    keys if k and v have size 1 along that axis. A query that sees no key gives zeros.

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
    scores = matmul(q, swap(k))
    dtype = dtype_of(scores)
    scores = ew.mul(scores, layout.cast(scale, dtype))
    if mask is not None:
        mask = as_value(mask)
        if dtype_of(mask).kind not in "bf":
            raise TypeError(
                f"the mask must hold booleans, which hide keys, or floats, which are added to the "
                f"scores, not {dtype_of(mask)}; for ones and zeros, pass mask != 0"
            )
        is_boolean = dtype_of(mask).kind == "b"
        scores = (
            ew.where(mask, scores, -math.inf)
            if is_boolean
            else ew.add(scores, layout.cast(mask, dtype))
        )
    if causal:
        scores = ew.where(np.tri(queries, keys, dtype=bool), scores, -math.inf)
    return matmul(_weights(scores) if keys else scores, v)


def _weights(scores: Value) -> Value:
    largest = reductions.max.over(layout.stop_gradient(scores), -1, keepdims=True)
    is_blind = ew.equal(largest, -math.inf)
    weights = ew.exp(ew.sub(scores, ew.where(is_blind, 0, largest)))
    return ew.div(weights, ew.where(is_blind, 1, reductions.sum.over(weights, -1, keepdims=True)))
