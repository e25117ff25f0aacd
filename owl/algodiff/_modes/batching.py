"""Batching: each value stands for the items along its first axis."""

from collections.abc import Callable, Sequence
from typing import Any

from owl._ir.vertex import gives_weak
from owl._primitives.layout import broadcast_to, full
from owl._tracing.dispatch import Primitive
from owl._tracing.several import MultiPrimitive
from owl._tracing.values import (
    Computed,
    Level,
    Outcome,
    Settings,
    Tracer,
    Value,
    describe,
    innermost,
    shape_of,
)
from owl.algodiff._modes.dual import belongs

NO_SINGLE_VALUE = (
    "under vmap a value differs from item to item, so it can't steer an `if` or a loop, be a "
    "Python number, or select by a mask; use np.where, owl.cond or owl.while_loop"
)


class Batched(Tracer):
    """One item of `items`, and each of them at once."""

    __slots__ = ("items",)

    level: "BatchLevel"

    def __init__(self, level: "BatchLevel", items: Value) -> None:
        self.level, self.items = level, items
        shape, self.dtype, self.weak = describe(items)
        self.shape = shape[1:]

    def innermost(self) -> Value:
        return innermost(self.items)

    def concrete(self) -> Value:
        raise TypeError(NO_SINGLE_VALUE)


class BatchLevel(Level):
    """Hands each call to the primitive's batching rule."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def apply(self, primitive: Primitive, operands: tuple[Value, ...], settings: Settings) -> Value:
        if primitive.is_shorthand:
            return primitive.decompose(*operands, **settings)
        item = primitive.check(operands, settings)  # so that errors speak of one item's shapes
        if self.size == 0:
            y = Batched(self, full((0, *item.shape), 0, item.dtype))
        else:
            y = Batched(self, self._by_rule(primitive, operands, settings))
        y.weak = not y.shape and gives_weak(primitive, operands, y.dtype)
        return y

    def apply_many(
        self, primitive: MultiPrimitive, operands: tuple[Value, ...], settings: Settings
    ) -> list[Value]:
        items = primitive.specs(operands, settings)
        if self.size == 0:
            return [Batched(self, full((0, *item.shape), 0, item.dtype)) for item in items]
        return [Batched(self, y) for y in self._by_rule(primitive, operands, settings)]

    def _by_rule(
        self, primitive: Primitive, operands: Sequence[Any], settings: Settings
    ) -> Outcome:
        batched = [belongs(operand, self) for operand in operands]
        stacked = [x.items if flag else x for x, flag in zip(operands, batched, strict=True)]
        return primitive.batch(self.size, batched, *stacked, **settings)

    def items_of(self, value: Any) -> Computed:
        """Return a value's items, which are all the same if it isn't batched."""
        if belongs(value, self):
            return value.items
        return broadcast_to(value, (self.size, *shape_of(value)))


def map_batch(
    f: Callable[[list[Value]], list[Value]], size: int, stacks: Sequence[Value]
) -> list[Value]:
    """Apply f to the items along the first axis of all its operands."""
    with BatchLevel(size) as level:
        return [level.items_of(y) for y in f([Batched(level, items) for items in stacks])]
