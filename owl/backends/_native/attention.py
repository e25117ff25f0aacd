"""Attention's kernels. They read their operands where they lie, and lay out results likewise."""

from typing import Any

import numpy as np

from owl._core.array.attention import Attend
from owl._util.settings import is_exact
from owl.backends._native.emitter import Emitter
from owl.backends._native.layout import Array
from owl.backends._protocol import Kernel


def _like(emitter: Emitter, x: Array, width: int) -> Array:
    """Make room for rows of some width, with their heads side by side if those of x are.

    Joining the heads again is then a view.
    """
    *steps, row = map(abs, x.strides[:-1])
    inner = [axis for axis, step in enumerate(steps) if 0 < step < row]
    order = [*(axis for axis in range(x.ndim - 1) if axis not in inner), *inner]
    room = emitter.empty((*(x.shape[axis] for axis in order), width), x.dtype)
    return room.transpose(*map(order.index, range(x.ndim - 1)), -1) if inner else room


def _spread(q: Array, k: Array, mask: Array | None = None) -> Array | None:
    return mask if mask is None else np.broadcast_to(mask, (*q.shape[:-1], k.shape[-2]))


def _attention(emitter: Emitter, *operands: Array, **how: Any) -> list[Array]:
    q, k, v, *mask = operands
    y, norms = _like(emitter, q, v.shape[-1]), emitter.empty((*q.shape[:-1], 2), q.dtype)
    emitter.run(Attend(q, k, v, y, norms, _spread(q, k, *mask), (), **how))
    return [y, norms]


def _adjoints(emitter: Emitter, *operands: Array, **how: Any) -> list[Array]:
    dy, y, norms, q, k, v, *mask = operands
    y = y if y.strides[-1] == y.itemsize else emitter.contiguous(y)
    adjoints = [_like(emitter, x, x.shape[-1]) for x in (q, k, v)]
    how["flushes"] = not is_exact()
    emitter.run(Attend(q, k, v, y, norms, _spread(q, k, *mask), (dy, *adjoints), **how))
    return adjoints


KERNELS: dict[str, Kernel] = {"attention": _attention, "attention_adjoints": _adjoints}
