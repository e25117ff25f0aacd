"""``np.pad``."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from owl._primitives.reductions import normal_axis
from owl.numpy._covering.table import (
    Array,
    converted,
    covers,
    operand,
)
from owl.numpy._functions.selection import moved


@covers("pad")
def _pad(array: Array, pad_width: Any, mode: str = "constant", **options: Any) -> Any:
    if mode in ("edge", "wrap", "reflect", "symmetric") and options.get("reflect_type") != "odd":
        return moved(np.pad, array, pad_width, mode, **options)
    if mode not in _BORDERS:
        if callable(mode):
            raise TypeError("owl can't trace it with a function for its mode")
        raise ValueError(f"there is no mode {mode!r}")
    keyword, default, border = _BORDERS[mode]
    if isinstance(pad_width, dict):
        chosen = {normal_axis(axis, array.ndim): width for axis, width in pad_width.items()}
        pad_width = [np.broadcast_to(chosen.get(axis, 0), 2) for axis in range(array.ndim)]
    if np.asarray(pad_width).dtype.kind != "i":
        raise TypeError("pad_width must hold integers")
    widths = np.broadcast_to(pad_width, (array.ndim, 2)).tolist()
    setting = options.pop(keyword, default)
    setting = setting if isinstance(setting, str) else operand(setting)
    settings = np.broadcast_to(setting, (array.ndim, 2))
    if options:
        raise ValueError(f"mode {mode!r} takes no {', '.join(options)}")
    if not array.size and mode not in ("constant", "empty"):
        return moved(np.pad, array, widths, "edge")
    for axis, ((before, after), (first, last)) in enumerate(zip(widths, settings, strict=True)):
        rows = np.moveaxis(array, axis, 0)
        head, tail = (
            np.broadcast_to(border(side, width, given), (width, *rows.shape[1:]))
            for side, width, given in [(rows, before, first), (rows[::-1], after, last)]
        )
        parts = [np.moveaxis(part, 0, axis) for part in (head, rows, tail[::-1])]
        array = np.concatenate([converted(part, array.dtype) for part in parts], axis)
    return array


def _ramp(rows: Any, width: int, end: Any) -> Any:
    return np.linspace(end, rows[0], width, endpoint=False, dtype=rows.dtype)


def _odd_reflection(skipped: int, rows: Any, width: int, kind: str) -> Any:
    length = len(rows)
    if length == 1:
        return rows[0]
    while (missing := length + width - len(rows)) > 0:
        mirrored = rows[skipped : min(skipped + missing, length)][::-1]
        rows = np.concatenate([2 * rows[0] - mirrored, rows])
    return rows[:width]


def _statistic(function: Callable[..., Any], rows: Any, width: int, length: Any) -> Any:
    value = function(rows[:length], 0)
    return np.round(value) if rows.dtype.kind in "iu" else value


# mode: (its keyword, the default, what goes in front of some rows)
_BORDERS: dict[str, tuple[str, Any, Callable[[Any, int, Any], Any]]] = {
    "constant": ("constant_values", 0, lambda rows, width, value: value),
    "empty": ("constant_values", 0, lambda rows, width, value: value),
    "linear_ramp": ("end_values", 0, _ramp),
    "reflect": ("reflect_type", "odd", partial(_odd_reflection, 1)),
    "symmetric": ("reflect_type", "odd", partial(_odd_reflection, 0)),
    "maximum": ("stat_length", None, partial(_statistic, np.max)),
    "minimum": ("stat_length", None, partial(_statistic, np.min)),
    "mean": ("stat_length", None, partial(_statistic, np.mean)),
    "median": ("stat_length", None, partial(_statistic, np.median)),
}
