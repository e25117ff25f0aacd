"""Translations of the operators on sequences and optionals, whose structure must be fixed."""

from typing import Any

import numpy as np

from owl._interchange import operations
from owl._primitives import layout
from owl._primitives.reductions import normal_axis
from owl._tracing.values import Value, shape_of
from owl.onnx._read.values import NOTHING, Items, Translation, listed, number


def _items(xs: Any) -> list[Value]:
    if not isinstance(xs, Items):
        raise TypeError("a sequence is needed here, not a tensor")
    return list(xs)


def _inserted(xs: Items, x: Value, position: Any = None) -> Items:
    items = _items(xs)
    i = len(items) if position is None else number(position)
    if abs(i) > len(items):
        raise IndexError(f"a sequence of {len(items)} has no position {i}")
    return Items([*items[:i], x, *items[i:]])


def _erased(xs: Items, position: Any = None) -> Items:
    items = _items(xs)
    del items[-1 if position is None else number(position)]
    return Items(items)


def _joined(xs: Items, *, axis: int, new_axis: int) -> Value:
    items = _items(xs)
    axis = normal_axis(axis, len(shape_of(items[0])) + bool(new_axis))
    return (layout.stack if new_axis else layout.concatenate)(items, axis)


def _split(x: Value, split: Any = None, *, axis: int, keepdims: int) -> Items:
    n = shape_of(x)[axis]
    if split is None:
        return Items(operations.take(x, slice(i, i + 1) if keepdims else i, axis) for i in range(n))
    if shape_of(split):
        return Items(operations.split(x, listed(split), axis))
    size = number(split)
    return Items(operations.split(x, [min(size, n - i) for i in range(0, n, size)], axis))


def _content(x: Any) -> Any:
    if x is NOTHING:
        raise ValueError("the optional is empty")
    return x


SEQUENCES: dict[str, Translation] = {
    "ConcatFromSequence": _joined,
    "Optional": lambda x=None, *, type=None: NOTHING if x is None else x,
    "OptionalGetElement": _content,
    "OptionalHasElement": lambda x=None: np.bool_(x is not None and x is not NOTHING),
    "SequenceAt": lambda xs, position: _items(xs)[number(position)],
    "SequenceConstruct": lambda *xs: Items(xs),
    "SequenceEmpty": lambda *, dtype=0: Items(),
    "SequenceErase": _erased,
    "SequenceInsert": _inserted,
    "SequenceLength": lambda xs: np.int64(len(_items(xs))),
    "SplitToSequence": _split,
}
