"""The translation of ``Attention``. Its rarer attributes are left to the standard's definition."""

import math
from typing import Any

import numpy as np

from owl import maths
from owl.onnx._read.values import Translation, in_numpy


def _heads(x: Any, count: int) -> Any:
    batch, length, width = x.shape
    return x.reshape(batch, length, count, width // count).transpose(0, 2, 1, 3)


def _hidden(mask: Any, is_seen: Any) -> Any:
    """Hide some more keys."""
    if mask is None:
        return is_seen
    return mask & is_seen if mask.dtype == bool else np.where(is_seen, mask, -math.inf)


@in_numpy
def _attention(
    q: Any,
    k: Any,
    v: Any,
    mask: Any = None,
    past_k: Any = None,
    past_v: Any = None,
    lengths: Any = None,
    *,
    is_causal: int,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
) -> list[Any]:
    if is_packed := q.ndim == 3:
        q, k, v = _heads(q, q_num_heads), _heads(k, kv_num_heads), _heads(v, kv_num_heads)
    offset: Any = 0  # the number of keys before the first query's own
    if past_k is not None:
        offset = past_k.shape[2]
        k, v = np.concatenate([past_k, k], 2), np.concatenate([past_v, v], 2)
    (batch, heads, queries, width), (_, groups, keys, _) = q.shape, k.shape

    if mask is not None:
        mask = mask if mask.dtype == bool else mask.astype(q.dtype)
        if mask.shape[-1] < keys:
            rest = (*mask.shape[:-1], keys - mask.shape[-1])
            fill = False if mask.dtype == bool else -math.inf
            mask = np.concatenate([mask, np.full(rest, fill, mask.dtype)], -1)
    if lengths is not None:
        lengths = lengths.reshape(batch, 1, 1, 1)
        mask = _hidden(mask, np.arange(keys) < lengths)
        offset = offset if past_k is not None else lengths - queries
    if is_shifted := is_causal and (past_k is not None or lengths is not None):
        mask = _hidden(mask, np.arange(keys) <= np.arange(queries)[:, None] + offset)

    # The heads that share their keys get an axis of their own, along which those broadcast.
    shared = (groups, heads // groups)
    if mask is not None:
        mask = mask.reshape((1,) * (4 - mask.ndim) + mask.shape)
        mask = mask.reshape(len(mask), *(shared if mask.shape[1] > 1 else (1, 1)), *mask.shape[2:])
    y = maths.attention(
        q.reshape(batch, *shared, queries, width),
        k[:, :, None],
        v[:, :, None],
        mask=mask,
        causal=bool(is_causal and not is_shifted),
        scale=scale,
    ).reshape(batch, heads, queries, v.shape[-1])
    if is_packed:
        y = y.transpose(0, 2, 1, 3).reshape(batch, queries, heads * v.shape[-1])
    return [y, k, v]


ATTENTION: dict[str, Translation] = {"Attention": _attention}
