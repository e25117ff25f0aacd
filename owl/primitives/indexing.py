"""Primitives that pick and place elements: by slices, and by arrays of indices."""

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from owl.backends._protocol import Index, Shape
from owl.primitives import elementwise as ew
from owl.primitives.dispatch import EVERY_OPERAND, Primitive
from owl.primitives.layout import (
    WHOLE,
    Linear,
    all_batched,
    cast,
    concatenate,
    full,
    reshape,
    with_item_rank,
    zeros_like,
)
from owl.primitives.values import INT64, Settings, Spec, Value, dtype_of, shape_of


class Piece(NamedTuple):
    """An adjoint that is zero outside one slice.

    The reverse pass assembles many at once, so that reading n elements one by one costs O(n).
    """

    value: Value
    place: Index


def sliced_shape(shape: Shape, index: Index) -> Shape:
    """Return the shape of ``x[index]``."""
    pairs = zip(shape, index, strict=True)
    return tuple(len(range(n)[part]) for n, part in pairs if isinstance(part, slice))


def _checked_part(shape: Shape, index: Index, values: Spec | None = None) -> Shape:
    """Like `sliced_shape`, for an index that must be in range and fit the values for it."""
    part = sliced_shape(shape, index)
    if len(part) < len(shape):
        for n, position in zip(shape, index, strict=True):
            if not isinstance(position, slice) and not 0 <= position < n:
                raise IndexError(f"index {position} is out of range for an axis of size {n}")
    if values is not None and values.shape != part:
        raise ValueError(f"values of shape {values.shape} don't fit a slice of shape {part}")
    return part


class _Slice(Linear):
    def infer(self, x: Spec, *, index: Index) -> Spec:
        return Spec(_checked_part(x.shape, index), x.dtype)

    def transposed(self, dy: Value, x: Spec, *, index: Index) -> Value:
        return Piece(dy, index)

    def batch(self, size: int, batched: Sequence[bool], x: Value, *, index: Index) -> Value:
        return self(x, index=(WHOLE, *index))


class _Assemble(Linear):
    """Add pieces into an array of zeros, each at its index."""

    def infer(self, *pieces: Spec, indices: tuple[Index, ...], shape: Shape) -> Spec:
        for piece, index in zip(pieces, indices, strict=True):
            _checked_part(shape, index, piece)
        return Spec(shape, pieces[0].dtype)

    def decompose(self, *pieces: Value, indices: tuple[Index, ...], shape: Shape) -> Value:
        total = full(shape, 0, dtype_of(pieces[0]))
        for piece, index in zip(pieces, indices, strict=True):
            total = update_slice(total, ew.add(take_slice(total, index=index), piece), index=index)
        return total

    def vjp(
        self,
        varying: Sequence[int],
        dy: Value,
        y: Value,
        operands: Sequence[Value],
        settings: Settings,
    ) -> list[Value]:
        return [take_slice(dy, index=settings["indices"][i]) for i in varying]

    def batch(
        self,
        size: int,
        batched: Sequence[bool],
        /,
        *pieces: Value,
        indices: tuple[Index, ...],
        shape: Shape,
    ) -> Value:
        indices = tuple((WHOLE, *index) for index in indices)
        return self(*all_batched(size, batched, pieces), indices=indices, shape=(size, *shape))


class _UpdateSlice(Linear):
    """Copy x, with one slice replaced by values of that slice's shape."""

    def infer(self, x: Spec, values: Spec, *, index: Index) -> Spec:
        _checked_part(x.shape, index, values)
        return x

    def pull(
        self, position: int, dy: Value, y: Spec, x: Spec, values: Spec, *, index: Index
    ) -> Value:
        if position == 0:
            return self(dy, zeros_like(values), index=index)
        return take_slice(dy, index=index)

    def batch(self, size: int, batched: Sequence[bool], /, *operands: Value, index: Index) -> Value:
        return self(*all_batched(size, batched, operands), index=(WHOLE, *index))


class _ByIndices(Primitive):
    """Linear in its first operand. The second holds indices, which `check_index` has passed."""

    passive = flat_in = (1,)

    def reads(self, varying: Sequence[int]) -> Collection[int]:
        return (1,)

    def push(
        self, position: int, tangent: Value, y: Spec, x: Spec, indices: Value, /, **settings: Any
    ) -> Value:
        return self(tangent, indices, **settings)


def _offsets(count: int, step: int, like: Value) -> Value:
    """Return a multiple of `step` for each item of a batch, to add to the batched `like`."""
    return with_item_rank(np.arange(count, dtype=INT64) * step, len(like.shape) - 1)


class _Gather(_ByIndices):
    """Pick rows of x, that is, items along its first axis."""

    def infer(self, x: Spec, indices: Spec) -> Spec:
        return Spec(indices.shape + x.shape[1:], x.dtype)

    def pull(self, position: int, dy: Value, y: Spec, x: Spec, indices: Value) -> Value:
        return scatter_add(dy, indices, size=x.shape[0])

    def batch(self, size: int, batched: Sequence[bool], x: Value, indices: Value) -> Value:
        if not batched[0]:
            return self(x, indices)
        x, indices = all_batched(size, batched, (x, indices))
        _, rows, *row = x.shape
        return self(reshape(x, (size * rows, *row)), ew.add(indices, _offsets(size, rows, indices)))


class _ScatterAdd(_ByIndices):
    """Add each row of the values to the row of `size` zeros that its index names."""

    def infer(self, values: Spec, indices: Spec, *, size: int) -> Spec:
        return Spec((size, *values.shape[len(indices.shape) :]), values.dtype)

    def pull(
        self, position: int, dy: Value, y: Spec, x: Spec, indices: Value, *, size: int
    ) -> Value:
        return gather(dy, indices)

    def batch(self, count: int, batched: Sequence[bool], /, *operands: Value, size: int) -> Value:
        values, indices = all_batched(count, batched, operands)
        rows = self(values, ew.add(indices, _offsets(count, size, indices)), size=count * size)
        return reshape(rows, (count, size, *rows.shape[1:]))


class _CheckIndex(Primitive):
    """Refuse indices outside an axis of some size, and count the negative ones from the front."""

    flat_in = EVERY_OPERAND

    def infer(self, indices: Spec, *, size: int) -> Spec:
        return indices

    def batch(self, count: int, batched: Sequence[bool], indices: Value, *, size: int) -> Value:
        return self(indices, size=size)


class _LastOccurrence(Primitive):
    """For each number below `size`, its last position in a vector of indices, or -1."""

    flat_in = EVERY_OPERAND

    def infer(self, indices: Spec, *, size: int) -> Spec:
        return Spec((size,), INT64)

    def batch(self, count: int, batched: Sequence[bool], indices: Value, *, size: int) -> Value:
        length = indices.shape[1]
        spaced = reshape(ew.add(indices, _offsets(count, size, indices)), (count * length,))
        last = reshape(self(spaced, size=count * size), (count, size))
        return ew.maximum(ew.sub(last, _offsets(count, length, last)), -1)


take_slice = _Slice("slice")
assemble = _Assemble("assemble")
update_slice = _UpdateSlice("update_slice")
gather = _Gather("gather")
scatter_add = _ScatterAdd("scatter_add")
_check_index = _CheckIndex("check_index")
_last_occurrence = _LastOccurrence("last_occurrence")


def check_index(indices: Value, size: int) -> Value:
    """Turn integers into positions along an axis, or raise an IndexError."""
    signed = cast(indices, INT64)
    if dtype_of(indices) == np.uint64:  # the largest have wrapped round to valid negative ones
        signed = ew.where(ew.less(signed, 0), 2**63 - 1, signed)
    return _check_index(signed, size=size)


def scatter(x: Value, indices: Value, values: Value) -> Value:
    """Replace rows of x. Where an index is repeated, its last row wins, as in NumPy."""
    rows, *row = shape_of(x)
    count = math.prod(shape_of(indices))
    last = _last_occurrence(reshape(indices, (count,)), size=rows)
    sources = ew.where(ew.less(last, 0), np.arange(rows, dtype=INT64), ew.add(last, rows))
    return gather(concatenate([x, reshape(values, (count, *row))], 0), sources)


def with_pieces(whole: Value, pieces: Sequence[Piece], shape: Shape) -> Value:
    """Add pieces to an adjoint of some shape, which is None if there is none yet."""
    values, places = zip(*pieces, strict=True)
    total = assemble.call(values, {"indices": places, "shape": shape})
    return total if whole is None else ew.add(whole, total)
