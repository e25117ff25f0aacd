"""``np.piecewise``."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from owl._handle.handle import TracedArray
from owl._handle.operands import as_value
from owl.numpy._covering.table import (
    Array,
    constant,
    converted,
    covers,
    dtype,
    firm,
    fresh,
    is_traced,
    operand,
    require,
)
from owl.numpy._functions.selection import indexed


@covers("piecewise")
def _piecewise(x: Array, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any) -> Any:
    x = firm(x)
    is_single = np.isscalar(condlist) or (np.ndim(x) and not np.ndim(condlist[0]))
    masks = [converted(firm(operand(c)), bool) for c in ([condlist] if is_single else condlist)]
    if len(funclist) == len(masks) + 1:
        masks.append(~np.any(np.stack(masks), 0))
    if len(funclist) != len(masks):
        raise ValueError("there must be a piece for each condition, and at most one more")
    result: Any = np.zeros(np.shape(x), dtype(x))
    for mask, piece in zip(masks, funclist, strict=True):
        function = (lambda part, piece=piece: piece(part, *args, **kw)) if callable(piece) else None
        if is_traced(mask) and (function or np.size(piece) == 1):
            values = _as_if_selected(function, x, mask) if function else operand(piece)
            mask = np.reshape(mask, np.shape(mask) + (1,) * (np.ndim(x) - np.ndim(mask)))
            result = np.where(mask, converted(values, dtype(x)), result)
        elif not function or np.any(mask):
            result = TracedArray(as_value(result))
            values = function(indexed(x, mask)) if function else piece
            result[mask] = converted(operand(values), dtype(x))
    return fresh(result)


def _as_if_selected(function: Callable[[Any], Any], x: Any, mask: Any) -> Any:
    """Apply a piece to all of x, since how many elements a mask selects isn't known yet.

    That is right only if the elements left out don't matter, so a second call checks it.
    """
    if np.shape(mask) != np.shape(x):
        raise TypeError("owl can't trace it with a traced condition that lacks the shape of x")
    flat, chosen = np.ravel(x), np.ravel(mask)
    values = np.broadcast_to(operand(function(fresh(flat))), flat.shape)
    if flat.size:
        plain = np.real(constant(flat))
        filler = np.max(np.where(chosen, plain, np.min(plain)))
        others = np.append(np.where(chosen, constant(flat), filler), filler)
        again = np.broadcast_to(operand(function(others)), others.shape)[:-1]
        reason = (
            "owl can't trace piecewise under compile or vmap with a piece that mixes elements; "
            "write it with np.where, and where= in its sums"
        )
        is_same = np.isclose(values, again, 1e-6, 0, equal_nan=True)
        values = require(values, is_same | ~chosen, reason, TypeError)
    return np.reshape(values, np.shape(x))
