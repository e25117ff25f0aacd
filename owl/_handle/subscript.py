"""NumPy's ``x[key]`` and ``x[key] = values``, in terms of the indexing primitives."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from owl._handle.positions import coordinates_of, grid_of, reached, strides_of, walk_of
from owl._primitives import elementwise as ew
from owl._primitives import layout
from owl._primitives.indexing import (
    check_index,
    is_small_part,
    pick,
    scatter,
    take_slice,
    update_slice,
)
from owl._tracing.values import BOOL, INT64, Value, data_if_known, dtype_of, shape_of, to_numpy
from owl.backends._protocol import Index, Shape

_POSITION_COST = 8  # of finding an element by its position, beside moving it with its row


class Subscript:
    """A key, checked against a shape. Its arrays must already be values.

    It acts in two stages. Integers, slices and new axes give a *region*, which NumPy would
    return as a view. Arrays of indices then pick from that region.
    """

    def __init__(self, key: Sequence[Any], shape: Shape) -> None:
        self._whole = shape
        self._index: list[int | slice] = []
        self._sliced: list[int] = []  # the shape that the index gives
        self._reversed: list[int] = []  # ... and its axes that a negative step flips
        self._region: list[int] = []  # ... and that shape with the new axes
        self._picks: dict[int, Value] = {}  # indices, by axis of the region

        items = _expanded(key, len(shape))
        picking = [i for i, item in enumerate(items) if _is_array(item)]
        if picking:  # integers then count as arrays, in NumPy's rule for the order of axes
            picking = [i for i, item in enumerate(items) if _is_array(item) or type(item) is int]
        self._adjacent = not picking or picking[-1] - picking[0] < len(picking)

        for item in items:
            axis = len(self._index)
            if item is None:
                self._region.append(1)
            elif isinstance(item, slice):
                self._add_slice(item, shape[axis])
            elif type(item) is int:
                self._index.append(position(item, shape[axis], axis))
            elif item is not Ellipsis:
                self._add_array(item, shape[axis:])

        try:
            self._picked = np.broadcast_shapes(*map(shape_of, self._picks.values()))
        except ValueError:
            shapes = " and ".join(str(shape_of(indices)) for indices in self._picks.values())
            raise IndexError(f"indices of shapes {shapes} can't be broadcast together") from None
        self._rest = layout.without(tuple(self._region), *self._picks)
        self._place = min(self._picks, default=0) if self._adjacent else 0
        self.shape = self._rest[: self._place] + self._picked + self._rest[self._place :]

    @property
    def is_view(self) -> bool:
        """Whether NumPy would answer with a view."""
        return not self._picks

    @property
    def as_slice(self) -> Index | None:
        """The key as an index of the primitive ``slice``, if it is no more than that."""
        is_slice = not (self._picks or self._reversed) and self._region == self._sliced
        return tuple(self._index) if is_slice else None

    @property
    def memory_order(self) -> Shape | None:
        """The result's axes as NumPy lays them out, with the picked ones outermost, or None."""
        return tuple(layout.inverse_permutation(self._result_order())) if self._place else None

    def positions(self) -> Value:
        """Return the flat position in x of each element of ``x[key]``."""
        front, back = self._rest[: self._place], self._rest[self._place :]
        grid = grid_of(front + (1,) * len(self._picked) + back)
        rest = iter([*grid[: len(front)], *grid[len(grid) - len(back) :]])
        after = (1,) * len(back)
        coordinates = [
            layout.reshape(self._picks[axis], shape_of(self._picks[axis]) + after)
            if axis in self._picks
            else next(rest)
            for axis in range(len(self._region))
        ]
        return reached(*self._walk(), coordinates)

    def locate(self, positions: Value) -> Value:
        """Turn flat positions in ``x[key]``, which must be a view, into those in x."""
        return reached(*self._walk(), coordinates_of(positions, self.shape))

    def get(self, x: Value) -> Value:
        """Return ``x[key]``."""
        if self.is_view:
            return self._get_region(x)
        if self._goes_by_position():
            return pick(x, self.positions())
        region = layout.transpose(self._get_region(x), self._region_order())
        return layout.transpose(pick(region, self._rows(), len(self._picks)), self._result_order())

    def put(self, x: Value, values: Value) -> Value:
        """Return what x would be after ``x[key] = values``."""
        values = assignable(values, self.shape, x)
        if not self.is_view:
            if self._goes_by_position():
                return scatter(x, self.positions(), values)
            values = layout.transpose(values, layout.inverse_permutation(self._result_order()))
            order = self._region_order()
            region = layout.transpose(self._get_region(x), order)
            moved = scatter(region, self._rows(), values, len(self._picks))
            values = layout.transpose(moved, layout.inverse_permutation(order))
        values = layout.flip(layout.reshape(values, self._sliced), self._reversed)
        if not self.is_view and tuple(self._sliced) == self._whole:
            return values
        return update_slice(x, values, index=tuple(self._index))

    def _add_slice(self, part: slice, size: int) -> None:
        cells = range(size)[part]
        if cells.step < 0:
            self._reversed.append(len(self._sliced))
            cells = cells[::-1]
        self._index.append(_as_slice(cells))
        self._sliced.append(len(cells))
        self._region.append(len(cells))

    def _add_array(self, array: Value, sizes: Shape) -> None:
        dtype, shape = dtype_of(array), shape_of(array)
        if dtype.kind in "iu":
            picks = [check_index(array, sizes[0])]
        elif dtype != BOOL:
            raise IndexError(f"an array of indices must hold integers or booleans, not {dtype}")
        elif shape:
            _require_fit(shape, sizes)
            picks = list(to_numpy(array).nonzero())
        else:  # a lone boolean makes a new axis, of length 1 or 0
            self._picks[len(self._region)] = np.zeros(int(to_numpy(array)), INT64)
            self._region.append(1)
            return
        for indices, size in zip(picks, sizes, strict=False):
            self._picks[len(self._region)] = indices
            self._add_slice(layout.WHOLE, size)

    def _get_region(self, x: Value) -> Value:
        index: Index = tuple(self._index)
        if tuple(self._sliced) != shape_of(x):
            x = take_slice(x, index=index)
        return layout.reshape(layout.flip(x, self._reversed), self._region)

    def _region_order(self) -> list[int]:
        return [*self._picks, *(i for i in range(len(self._region)) if i not in self._picks)]

    def _result_order(self) -> list[int]:
        picked = len(self._picked)
        rest = range(picked, picked + len(self._rest))
        return [*rest[: self._place], *range(picked), *rest[self._place :]]

    def _rows(self) -> Value:
        """Number what is picked, as if the axes that it is picked from were one."""
        sizes = tuple(self._region[axis] for axis in self._picks)
        return reached(0, strides_of(sizes), self._picks.values())

    def _goes_by_position(self) -> bool:
        """Tell whether so little is picked that arranging x in rows would be most of the work."""
        has_rows = tuple(self._region) == self._whole and not self._reversed
        has_rows = has_rows and max(self._picks) < len(self._picks)
        return not has_rows and is_very_small_part(math.prod(self.shape), self._whole)

    def _walk(self) -> tuple[int, list[int]]:
        """Return the position in x at which the region starts, and its strides there."""
        start, strides = walk_of(tuple(self._index), self._whole)
        for axis in self._reversed:
            start += (self._sliced[axis] - 1) * strides[axis]
            strides[axis] *= -1
        long = (stride for stride, size in zip(strides, self._sliced, strict=True) if size != 1)
        return start, [0 if size == 1 else next(long) for size in self._region]


def is_very_small_part(count: int, shape: Shape) -> bool:
    """Tell whether it pays to find so many elements one by one, rather than move them all."""
    return is_small_part(_POSITION_COST * count, shape)


def filled_by_mask(x: Value, key: Sequence[Any], number: Value) -> Value:
    """Return x after ``x[key] = number``, for a key that `has_one_unknown_mask`."""
    shape = shape_of(x)
    items = _expanded(key, len(shape))
    place = next(i for i, item in enumerate(items) if _is_array(item))
    mask, start = items[place], sum(map(_axes_used, items[:place]))
    _require_fit(shape_of(mask), shape[start:])
    items[place : place + 1] = [layout.WHOLE] * _axes_used(mask)
    spread = layout.reshape(mask, shape_of(mask) + (1,) * (len(shape) - start - _axes_used(mask)))
    return ew.where(spread, Subscript(items, shape).put(x, number), x)


def has_one_unknown_mask(key: Sequence[Any]) -> bool:
    """Tell whether a key's only array is a mask that can't be counted, as in a batch or a graph."""
    arrays = list(filter(_is_array, key))
    return len(arrays) == 1 and dtype_of(arrays[0]) == BOOL and data_if_known(arrays[0]) is None


def _require_fit(mask: Shape, sizes: Shape) -> None:
    if mask != sizes[: len(mask)]:
        raise IndexError(f"a mask of shape {mask} doesn't fit axes of {sizes[: len(mask)]}")


def simple_index(key: Any, shape: Shape) -> Index | None:
    """Read the commonest keys quickly: integers in range and ascending slices. Else give None."""
    items = key if type(key) is tuple else (key,)
    if len(items) > len(shape):
        return None
    index: list[int | slice] = []
    for item in items:
        size = shape[len(index)]
        if type(item) is slice and item.step is None:
            start, stop, _ = item.indices(size)
            index.append(slice(start, stop, 1) if start < stop else slice(0, 0, 1))
        elif (type(item) is int or type(item) is np.int64) and -size <= item < size:
            index.append(int(item) % size)
        else:
            return None
    for size in shape[len(items) :]:
        index.append(slice(0, size, 1))
    return tuple(index)


def with_new_axes(key: Any, shape: Shape) -> Shape | None:
    """Return the shape that a key of only ``:`` and None gives, and None for any other key."""
    sizes, result = list(shape[::-1]), []
    for item in key if type(key) is tuple else (key,):
        if item is None:
            result.append(1)
        elif type(item) is slice and item == layout.WHOLE and sizes:
            result.append(sizes.pop())
        else:
            return None
    return (*result, *sizes[::-1])


def has_ellipsis(key: Any) -> bool:
    """Tell whether a key holds ``...``."""
    return any(item is Ellipsis for item in (key if type(key) is tuple else (key,)))


def within(outer: Index, inner: Index) -> Index:
    """Return the index that does what ``x[outer][inner]`` does."""
    parts, index = iter(inner), []
    for item in outer:
        if isinstance(item, slice):
            cells = range(item.start, item.stop, item.step)[next(parts)]
            item = _as_slice(cells) if isinstance(cells, range) else cells
        index.append(item)
    return tuple(index)


def _as_slice(cells: range) -> slice:
    if not cells:
        return slice(0, 0, 1)
    return slice(cells[0], cells[-1] + 1, cells.step if len(cells) > 1 else 1)


def position(index: int, size: int, axis: int) -> int:
    """Check an integer index, and count it from the front."""
    if not -size <= index < size:
        raise IndexError(f"index {index} is out of range for axis {axis}, of size {size}")
    return index % size


def assignable(values: Value, shape: Shape, target: Value) -> Value:
    """Convert and broadcast values for a place of some shape in `target`."""
    own, wanted = dtype_of(values), dtype_of(target)
    if not np.can_cast(own, wanted, "same_kind") and own.kind in "fc":
        raise TypeError(
            f"{own} values can't be stored in an array of {wanted} without loss; convert the "
            "array or the values first"
        )
    given = shape_of(values)
    extra = len(given) - len(shape)
    if extra > 0 and math.prod(given[:extra]) == 1:
        values = layout.reshape(values, given[extra:])
    return layout.broadcast_to(layout.cast(values, wanted), shape)


def _is_array(item: Any) -> bool:
    return not (item is None or item is Ellipsis or type(item) is int or isinstance(item, slice))


def _axes_used(item: Any) -> int:
    if item is None or item is Ellipsis:
        return 0
    return len(shape_of(item)) if _is_array(item) and dtype_of(item) == BOOL else 1


def _expanded(key: Sequence[Any], rank: int) -> list[Any]:
    """Spell out the axes that the key leaves whole. The ellipsis stays, as it parts arrays."""
    items = list(key)
    ellipses = [i for i, item in enumerate(items) if item is Ellipsis]
    used = sum(map(_axes_used, items))
    if len(ellipses) > 1:
        raise IndexError("an index can hold only one ellipsis")
    if used > rank:
        raise IndexError(f"{used} axes are indexed, but the array has {rank}")
    gap = ellipses[0] if ellipses else len(items)
    items[gap:gap] = [layout.WHOLE] * (rank - used)
    return items
