"""Primitives that pick and place elements: by slices, and by arrays of indices."""

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from owl._primitives import elementwise as ew
from owl._primitives import reductions
from owl._primitives.layout import (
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
from owl._tracing.dispatch import EVERY_OPERAND, Primitive
from owl._tracing.values import INT64, Settings, Shaped, Spec, Tracer, Value, dtype_of, shape_of
from owl.backends._protocol import Index, Shape

_SMALLEST_ARRAY = 1024  # elements; a smaller array is quicker to copy than to keep notes on
_SMALL_SHARE = 16  # a part is small if the array holds this many like it
_MOST_PAIRED = 64  # indices, of which each may be compared with every other
_IN_PLACE_COST = 16  # of adding an element by its index, beside adding it with all the others


class Piece(NamedTuple):
    """An adjoint that is zero outside one slice, or outside the rows that some indices name.

    The reverse pass assembles many at once, so that reading n elements one by one costs O(n).
    """

    value: Value
    place: Index | Value


def is_small_part(count: int, shape: Shape) -> bool:
    """Tell whether so many elements are worth handling apart from the rest of their array."""
    size = math.prod(shape)
    return size >= _SMALLEST_ARRAY and count * _SMALL_SHARE <= size


def sliced_shape(shape: Shape, index: Index) -> Shape:
    """Return the shape of ``x[index]``."""
    pairs = zip(shape, index, strict=True)
    return tuple([len(range(n)[part]) for n, part in pairs if type(part) is slice])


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

    def transposed(self, dy: Value, x: Spec, *, index: Index) -> Piece:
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

    def partial_vjp(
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

    def partial_jvp(
        self, position: int, tangent: Value, y: Spec, x: Spec, indices: Value, /, **settings: Any
    ) -> Value:
        return self(tangent, indices, **settings)


def _offsets(count: int, step: int, like: Shaped) -> Value:
    """Return a multiple of `step` for each item of a batch, to add to the batched `like`."""
    return with_item_rank(np.arange(count, dtype=INT64) * step, len(like.shape) - 1)


class _Gather(_ByIndices):
    """Pick rows of x, that is, items along its first axis."""

    def infer(self, x: Spec, indices: Spec) -> Spec:
        return Spec(indices.shape + x.shape[1:], x.dtype)

    def partial_vjp(
        self, position: int, dy: Value, y: Spec, x: Spec, indices: Value
    ) -> Value | Piece:
        if is_small_part(math.prod(y.shape), x.shape):
            return Piece(dy, indices)
        return scatter_add(dy, indices, size=x.shape[0])

    def batch(self, size: int, batched: Sequence[bool], x: Shaped, indices: Value) -> Value:
        if not batched[0]:
            return self(x, indices)
        x, indices = all_batched(size, batched, (x, indices))
        _, rows, *row = x.shape
        return self(reshape(x, (size * rows, *row)), ew.add(indices, _offsets(size, rows, indices)))


class _Pick(_ByIndices):
    """Gather from x with its first axes merged. A reshape between would make the adjoint whole."""

    is_shorthand = True

    def infer(self, x: Spec, indices: Spec, *, merged: int) -> Spec:
        return Spec(indices.shape + x.shape[merged:], x.dtype)

    def decompose(self, x: Value, indices: Value, *, merged: int) -> Value:
        return gather(_as_rows(x, merged), indices)

    def partial_vjp(
        self, position: int, dy: Value, y: Spec, x: Spec, indices: Value, *, merged: int
    ) -> Value | Piece:
        if is_small_part(math.prod(y.shape), x.shape):
            return Piece(dy, indices)
        return reshape(scatter_add(dy, indices, size=math.prod(x.shape[:merged])), x.shape)


class _Scatter(Primitive):
    """Copy x, with the rows that a vector names replaced. As in NumPy, the last for a row wins."""

    passive = flat_in = (1,)

    def infer(self, x: Spec, indices: Spec, values: Spec) -> Spec:
        if not x.shape or len(indices.shape) != 1 or values.shape != indices.shape + x.shape[1:]:
            raise ValueError("there must be a row like the array's for each of a vector of indices")
        return Spec(x.shape, x.dtype)

    def decompose(self, x: Value, indices: Value, values: Value) -> Value:
        rows = shape_of(x)[0]
        last = _last_occurrence(indices, size=rows)
        sources = ew.where(ew.less(last, 0), np.arange(rows, dtype=INT64), ew.add(last, rows))
        return gather(concatenate([x, values], 0), sources)

    def reads(self, varying: Sequence[int]) -> Collection[int]:
        return (1,)

    def jvp(
        self, tangents: dict[int, Value], y: Value, operands: Sequence[Value], settings: Settings
    ) -> Value:
        x, values = (tangents[i] if i in tangents else zeros_like(operands[i]) for i in (0, 2))
        return self(x, operands[1], values)

    def vjp(
        self,
        varying: Sequence[int],
        dy: Value,
        y: Value,
        operands: Sequence[Shaped],
        settings: Settings,
    ) -> list[Value]:
        x, indices, values = operands
        adjoints = {}
        if 2 in varying:  # first, so that a compiled function may then overwrite dy
            count, *row = shape_of(values)
            wins = ew.equal(_last_like(indices, x.shape[0]), np.arange(count, dtype=INT64))
            adjoints[2] = gather(dy, indices)
            if type(wins) is not np.ndarray or not wins.all():
                adjoints[2] = ew.where(reshape(wins, (count, *[1] * len(row))), adjoints[2], 0)
        if 0 in varying:
            adjoints[0] = self(dy, indices, zeros_like(values))
        return [adjoints[position] for position in varying]

    def batch(self, size: int, batched: Sequence[bool], /, *operands: Shaped) -> Value:
        x, indices, values = all_batched(size, batched, operands)
        return scatter(x, ew.add(indices, _offsets(size, x.shape[1], indices)), values, 2)


class _ScatterAdd(_ByIndices):
    """Add each row of the values to the row of `size` zeros that its index names."""

    def infer(self, values: Spec, indices: Spec, *, size: int) -> Spec:
        return Spec((size, *values.shape[len(indices.shape) :]), values.dtype)

    def partial_vjp(
        self, position: int, dy: Value, y: Spec, x: Spec, indices: Value, *, size: int
    ) -> Value:
        return gather(dy, indices)

    def batch(self, count: int, batched: Sequence[bool], /, *operands: Value, size: int) -> Value:
        values, indices = all_batched(count, batched, operands)
        rows = self(values, ew.add(indices, _offsets(count, size, indices)), size=count * size)
        return reshape(rows, (count, size, *rows.shape[1:]))


class _CheckIndex(Primitive):
    """Refuse indices outside an axis of some size, and count the negative ones from the front."""

    can_fail = True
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

    def batch(self, count: int, batched: Sequence[bool], indices: Shaped, *, size: int) -> Value:
        length = indices.shape[1]
        spaced = reshape(ew.add(indices, _offsets(count, size, indices)), (count * length,))
        last = reshape(self(spaced, size=count * size), (count, size))
        return ew.maximum(ew.sub(last, _offsets(count, length, last)), -1)


class _LastEqual(Primitive):
    """For each of a vector's indices, which are below `size`, the last position that holds it."""

    flat_in = EVERY_OPERAND

    def infer(self, indices: Spec, *, size: int) -> Spec:
        return Spec(indices.shape, INT64)

    def decompose(self, indices: Value, *, size: int) -> Value:
        return gather(_last_occurrence(indices, size=size), indices)

    def batch(self, count: int, batched: Sequence[bool], indices: Shaped, *, size: int) -> Value:
        length = indices.shape[1]
        spaced = reshape(ew.add(indices, _offsets(count, size, indices)), (count * length,))
        last = reshape(self(spaced, size=count * size), (count, length))
        return ew.sub(last, _offsets(count, length, last))


take_slice = _Slice("slice")
assemble = _Assemble("assemble")
update_slice = _UpdateSlice("update_slice")
gather = _Gather("gather")
_scatter = _Scatter("scatter")
scatter_add = _ScatterAdd("scatter_add")
_pick = _Pick("pick")
_last_equal = _LastEqual("last_equal")
_check_index = _CheckIndex("check_index")
_last_occurrence = _LastOccurrence("last_occurrence")


def check_index(indices: Value, size: int) -> Value:
    """Turn integers into positions along an axis, or raise an IndexError."""
    signed = cast(indices, INT64)
    if dtype_of(indices) == np.uint64:  # the largest have wrapped round to valid negative ones
        signed = ew.where(ew.less(signed, 0), 2**63 - 1, signed)
    return _check_index(signed, size=size)


def pick(x: Value, indices: Value, merged: int | None = None) -> Value:
    """Gather from x, with its first axes counted as one. By default they all are."""
    merged = len(shape_of(x)) if merged is None else merged
    return gather(x, indices) if merged == 1 else _pick(x, indices, merged=merged)


def scatter(x: Value, indices: Value, values: Value, merged: int | None = None) -> Value:
    """Return x with what `pick` would give replaced by values of that shape."""
    shape, count = shape_of(x), math.prod(shape_of(indices))
    rows = _as_rows(x, len(shape) if merged is None else merged)
    values = reshape(values, (count, *shape_of(rows)[1:]))
    return reshape(_scatter(rows, reshape(indices, (count,)), values), shape)


def totals_by_index(values: Value, indices: Value, size: int) -> Value:
    """Replace each row of the values by the sum of all those that have its index, in a vector."""
    if shape_of(indices) == (1,):
        return values
    last = _last_like(indices, size)
    return gather(scatter_add(values, last, size=shape_of(indices)[0]), last)


def _last_like(indices: Value, size: int) -> Value:
    """Do what `_last_equal` does. A few traced indices, as in a loop's step, need no Python."""
    (count,) = shape_of(indices)
    if count == 1:
        return np.zeros(1, INT64)
    if not isinstance(indices, Tracer) or not 0 < count <= _MOST_PAIRED:
        return _last_equal(indices, size=size)
    are_equal = ew.equal(reshape(indices, (count, 1)), indices)
    positions = ew.where(are_equal, np.arange(count, dtype=float), 0.0)
    return cast(reductions.max.over(positions, 1), INT64)


def with_pieces(whole: Value, pieces: Sequence[Piece], shape: Shape) -> Value:
    """Add pieces to an adjoint of some shape, which is None if there is none yet."""
    kinds: dict[int | None, list[Piece]] = {}  # by the rank of a row, which slices don't have
    for piece in pieces:
        value, place = piece
        rank = None if isinstance(place, tuple) else len(shape_of(value)) - len(shape_of(place))
        kinds.setdefault(rank, []).append(piece)
    for rank, alike in kinds.items():
        values, places = zip(*alike, strict=True)
        if rank is None:
            total = assemble.call(values, {"indices": places, "shape": shape})
            whole = total if whole is None else ew.add(whole, total)
        else:
            whole = _with_rows(whole, values, places, shape, len(shape) - rank)
    return whole


def _with_rows(
    whole: Value, parts: Sequence[Value], places: Sequence[Value], shape: Shape, merged: int
) -> Value:
    size, row = math.prod(shape[:merged]), shape[merged:]
    counts = [math.prod(shape_of(place)) for place in places]
    indices = joined([reshape(x, (n,)) for x, n in zip(places, counts, strict=True)])
    values = joined([reshape(x, (n, *row)) for x, n in zip(parts, counts, strict=True)])
    # Wide rows cost no more for having an index. The compiler has its own way to add those.
    is_quick = type(whole) is np.ndarray and math.prod(row) >= _IN_PLACE_COST
    cost = math.prod(shape_of(values)) * (1 if is_quick else _IN_PLACE_COST)
    if whole is None or not is_small_part(cost, shape):
        total = reshape(scatter_add(values, indices, size=size), shape)
        return total if whole is None else ew.add(whole, total)
    sums = ew.add(pick(whole, indices, merged), totals_by_index(values, indices, size))
    return scatter(whole, indices, sums, merged)  # which a compiled function does in place


def joined(parts: Sequence[Value]) -> Value:
    """Join values along their first axis, with no copy of a single one."""
    return concatenate(parts, 0) if len(parts) > 1 else parts[0]


def _as_rows(x: Value, merged: int) -> Value:
    shape = shape_of(x)
    return reshape(x, (math.prod(shape[:merged]), *shape[merged:]))
