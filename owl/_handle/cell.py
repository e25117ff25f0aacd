"""The one mutable thing: a cell that holds a value, and the views into it.

A write replaces the value of the root cell by an updated one. Views notice that when they are
next read, so they behave as NumPy's do while every value stays immutable.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from owl._handle.pending import Integers, PendingWrites
from owl._handle.positions import (
    Picked,
    are_known,
    coordinates_of,
    grid_of,
    reached,
    strides_of,
    walk_of,
)
from owl._handle.subscript import Subscript, is_very_small_part, within
from owl._handle.views import Component, ReadOnly, Reshaped, Sliced, Transposed, View
from owl._primitives import layout
from owl._primitives.indexing import (
    is_small_part,
    pick,
    scatter,
    sliced_shape,
    take_slice,
    update_slice,
)
from owl._tracing.values import Computed, Spec, Value, dtype_of, shape_of
from owl.backends._protocol import Index, Shape

_REORDERING = (Transposed, ReadOnly)

# What to call after a write, by the id of the root cell.
_watchers: dict[int, list[Callable[[], None]]] = {}


class _Link:
    """Where a view comes from, and the version of the root that it was last read from."""

    __slots__ = ("parent", "root", "version", "view")

    def __init__(self, parent: Cell, view: View) -> None:
        self.parent, self.view = parent, view
        self.root: Cell = parent if parent._link is None else parent._link.root
        self.version = self.root._version


class Cell:
    """A value that can be replaced, or a view into another cell.

    `_value` always has the right shape and dtype, but only `read` brings its data up to date.
    `_order` lists the axes as NumPy would lay them out, outermost first. It is None for C order,
    and empty for a view whose order must be worked out from its root's.
    """

    __slots__ = ("_link", "_order", "_value", "_version")

    def __init__(self, value: Value | Spec) -> None:
        self._value: Any = value  # a mere `Spec`, or pending writes, until it is read
        self._link: _Link | None = None
        self._order: Shape | None = None
        self._version = 0


def make_view(cell: Cell, parent: Cell, view: View) -> None:
    """Make a new cell, which holds ``view.get(read(parent))`` or its spec, follow its parent."""
    cell._link = _Link(parent, view)
    if parent._order is not None or type(view) in _REORDERING:
        cell._order = ()
    if type(cell._value) is Spec:
        cell._link.version = -1


def root_of(cell: Cell) -> Cell:
    """Return the cell that holds a view's elements, or any other cell itself."""
    return cell if cell._link is None else cell._link.root


def read(cell: Cell) -> Computed:
    """Return a cell's present value."""
    link = cell._link
    if link is None:
        if type(cell._value) is PendingWrites:
            cell._value = cell._value.finished()
    elif link.version != link.root._version:
        _refresh(cell)
    return cell._value


def write(cell: Cell, value: Value) -> None:
    """Replace a cell's value by one of the same shape and dtype."""
    while (link := cell._link) is not None:
        if type(link.view) is Sliced:
            parent, index = _unsliced(link.parent, link.view.index)
            if _is_deferred(parent, index, value):
                return
            cell, value = parent, update_slice(read(parent), value, index=index)
        elif _is_small_view(cell, Subscript, Picked):
            write_at(cell, _positions_of(cell, _all_of(cell)), value)
            return
        else:
            cell, value = link.parent, link.view.put(read(link.parent), value)
    cell._value = value
    _note_change(cell)


def read_slice(cell: Cell, index: Index) -> Computed:
    """Return ``read(cell)[index]``, and leave the writes elsewhere in the array pending."""
    if has_pending_writes(cell):
        cell, index = _unsliced(cell, index)
        shape = sliced_shape(shape_of(cell._value), index)
        if is_small_part(math.prod(shape), _root_shape(cell)):
            if cell._link is not None:
                return read_at(cell, _positions_of(cell, index))
            if 0 not in shape:
                return cell._value.get(index)
    return take_slice.call((read(cell),), {"index": index})


def write_slice(cell: Cell, index: Index, values: Value) -> None:
    """Replace a slice of a cell by values of its shape and dtype."""
    cell, index = _unsliced(cell, index)
    if not _is_deferred(cell, index, values):
        write(cell, update_slice(read(cell), values, index=index))


def goes_by_position(cell: Cell, count: int, *, writing: bool) -> bool:
    """Tell whether `read_at` or `write_at` is the quickest way to so many of a cell's elements."""
    if writing or has_pending_writes(cell):
        return is_small_part(count, _root_shape(cell))
    return cell._link is not None and is_very_small_part(count, _root_shape(cell))


def read_at(cell: Cell, positions: Value) -> Value:
    """Return the elements at some flat positions, and leave the writes elsewhere pending."""
    if is_small_part(math.prod(shape_of(positions)), _root_shape(cell)):
        cell, positions = _located(cell, positions)
        if (link := cell._link) is not None and type(link.view) is Component:
            return link.view.get(read_at(link.parent, positions))
        if type(cell._value) is PendingWrites and are_known(positions):
            return cell._value.get_at(np.array(positions))
    return pick(read(cell), positions)


def write_at(cell: Cell, positions: Value, values: Value) -> None:
    """Replace the elements at some flat positions by values of their shape and the cell's dtype."""
    if is_small_part(math.prod(shape_of(positions)), _root_shape(cell)):
        cell, positions = _located(cell, positions)
        if (link := cell._link) is not None and type(link.view) is Component:
            numbers = link.view.put(read_at(link.parent, positions), values)
            write_at(link.parent, positions, numbers)
            return
        if link is None and are_known(positions) and _can_defer_writes(cell):
            _defer(cell, np.array(positions), values)
            return
    write(cell, scatter(read(cell), positions, values))


def unread_view(cell: Cell, view: View) -> Spec | None:
    """Describe a view of an array whose pending writes it need not see until it is used."""
    if not has_pending_writes(cell):
        return None
    shape, dtype = shape_of(cell._value), dtype_of(cell._value)
    match view:
        case Subscript():
            shape = view.shape
        case Reshaped() if math.prod(view.shape) == math.prod(shape):
            shape = view.shape
        case Transposed(axes) if sorted(axes) == list(range(len(shape))):
            shape = tuple(shape[axis] for axis in axes)
        case Component():
            dtype = dtype.type(0).real.dtype
        case _:
            return None
    return Spec(shape, dtype) if shape and dtype.kind in "fc" else None


def is_slice_of(part: object, cell: Cell, index: Index) -> bool:
    """Tell whether `part` is the view ``cell[index]``."""
    link = part._link if isinstance(part, Cell) else None
    if link is None or link.parent is not cell:
        return False
    return type(link.view) is Sliced and link.view.index == index


def is_stale_view_of(part: object, cell: Cell) -> bool:
    """Tell whether `part` is a view of a cell that has been written to since `part` was read."""
    link = part._link if isinstance(part, Cell) else None
    return link is not None and link.parent is cell and link.version != link.root._version


def has_pending_writes(cell: Cell) -> bool:
    """Tell whether a cell's array has pending writes."""
    return type((cell if cell._link is None else cell._link.root)._value) is PendingWrites


def view_path(cell: Cell) -> tuple[Cell, list[View]]:
    """Return a cell's root, and the steps from there to the cell."""
    views = []
    while (link := cell._link) is not None:
        views.append(link.view)
        cell = link.parent
    return cell, views[::-1]


def watch(cell: Cell, react: Callable[[], None]) -> Callable[[], None]:
    """Call `react` after each write to a cell's array, until the function returned is called."""
    root, _ = view_path(cell)
    _watchers.setdefault(id(root), []).append(react)

    def stop() -> None:
        _watchers[id(root)].remove(react)
        if not _watchers[id(root)]:
            del _watchers[id(root)]

    return stop


def _unsliced(cell: Cell, index: Index) -> tuple[Cell, Index]:
    """Restate a slice of slices as one slice, and one element of any view as its array's."""
    while (link := cell._link) is not None:
        view = link.view
        if type(view) is Sliced:
            index = within(view.index, index)
        elif any(type(part) is slice for part in index):
            break
        elif type(view) is Transposed:
            index = tuple(index[axis] for axis in layout.inverse_permutation(view.axes))
        elif type(view) is Reshaped:
            flat = np.ravel_multi_index(cast(Shape, index), view.shape)
            index = tuple(map(int, np.unravel_index(flat, shape_of(link.parent._value))))
        else:
            break
        cell = link.parent
    return cell, index


def _root_shape(cell: Cell) -> Shape:
    return shape_of((cell if cell._link is None else cell._link.root)._value)


def _positions_of(cell: Cell, index: Index) -> Value:
    shape = shape_of(cell._value)
    return reached(*walk_of(index, shape), grid_of(sliced_shape(shape, index)))


def _located(cell: Cell, positions: Value) -> tuple[Cell, Value]:
    """Restate flat positions in a view as those in its array, or as near to that as can be."""
    while (link := cell._link) is not None:
        view, own, shape = link.view, shape_of(cell._value), shape_of(link.parent._value)
        if type(view) is Sliced:
            positions = reached(*walk_of(view.index, shape), coordinates_of(positions, own))
        elif type(view) is Transposed:
            strides = map(strides_of(shape).__getitem__, view.axes)
            positions = reached(0, strides, coordinates_of(positions, own))
        elif type(view) is Subscript:
            positions = view.locate(positions)
        elif type(view) is Picked:
            positions = pick(view.positions, positions)
        elif type(view) is not Reshaped:
            break
        cell = link.parent
    return cell, positions


def _is_deferred(cell: Cell, index: Index, values: Value) -> bool:
    """Note a small write to a slice among its array's pending writes, if that pays."""
    count = math.prod(shape_of(values))
    if not is_small_part(count, _root_shape(cell)):
        return False
    if cell._link is not None:
        write_at(cell, _positions_of(cell, index), values)
    elif _can_defer_writes(cell):
        _defer(cell, index, values)
    else:
        return False
    return True


def _can_defer_writes(root: Cell) -> bool:
    return not getattr(root._value, "make_handle", None)


def _defer(root: Cell, place: Index | Integers, values: Value) -> None:
    if 0 in shape_of(values):
        return
    if type(root._value) is not PendingWrites:
        root._value = PendingWrites(root._value)
    root._value.put(place, layout.detached(values))
    _note_change(root)


def _note_change(root: Cell) -> None:
    root._version += 1
    if _watchers:
        for react in tuple(_watchers.get(id(root), ())):
            react()


def _refresh(cell: Cell) -> None:
    """Read a view anew, and only those of its parents that it can't be read without."""
    stale, is_pending = [], has_pending_writes(cell)
    while (link := cell._link) is not None and link.version != link.root._version:
        if is_pending and _is_small_view(cell, Sliced):
            cell._value = read_slice(link.parent, cast(Sliced, link.view).index)
        elif is_pending and _is_small_view(cell, Subscript, Picked):
            cell._value = read_at(cell, _positions_of(cell, _all_of(cell)))
        else:
            stale.append((cell, link))
            cell = link.parent
            continue
        link.version = link.root._version
    for cell, link in reversed(stale):
        cell._value = link.view.get(read(link.parent))
        link.version = link.root._version


def _all_of(cell: Cell) -> Index:
    return (layout.WHOLE,) * len(shape_of(cell._value))


def _is_small_view(cell: Cell, *kinds: type) -> bool:
    """Tell whether a cell is a view of one of some kinds, and shows little of its array."""
    is_of_kind = cell._link is not None and type(cell._link.view) in kinds
    return is_of_kind and is_small_part(math.prod(shape_of(cell._value)), _root_shape(cell))
