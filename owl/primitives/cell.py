"""The one mutable thing: a cell that holds a value, and the views into it.

A write replaces the value of the root cell by an updated one. Views notice that when they are
next read, so they behave as NumPy's do while every value stays immutable.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import cast

import numpy as np

from owl.backends._protocol import Index, Shape
from owl.primitives import layout
from owl.primitives.draft import Draft, is_small_part
from owl.primitives.indexing import take_slice, update_slice
from owl.primitives.subscript import within
from owl.primitives.values import Spec, Value, shape_of
from owl.primitives.views import ReadOnly, Reshaped, Sliced, Transposed, View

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

    def __init__(self, value: Value) -> None:
        self._value = value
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


def read(cell: Cell) -> Value:
    """Return a cell's present value."""
    link = cell._link
    if link is None:
        if type(cell._value) is Draft:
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
        else:
            cell, value = link.parent, link.view.put(read(link.parent), value)
    cell._value = value
    _note_change(cell)


def read_slice(cell: Cell, index: Index) -> Value:
    """Return ``read(cell)[index]``, and leave the writes elsewhere in the array pending."""
    if is_drafted(cell):
        cell, index = _unsliced(cell, index)
        draft = cell._value
        if type(draft) is Draft and is_small_part(index, draft.shape):
            return draft.get(index)
    return take_slice.call((read(cell),), {"index": index})


def write_slice(cell: Cell, index: Index, values: Value) -> None:
    """Replace a slice of a cell by values of its shape and dtype."""
    cell, index = _unsliced(cell, index)
    if not _is_deferred(cell, index, values):
        write(cell, update_slice(read(cell), values, index=index))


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


def is_drafted(cell: Cell) -> bool:
    """Tell whether a cell's array has pending writes."""
    return type((cell if cell._link is None else cell._link.root)._value) is Draft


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


def _is_deferred(cell: Cell, index: Index, values: Value) -> bool:
    """Note a small write in a root's draft, if that pays."""
    base = cell._value
    if cell._link or not is_small_part(index, shape_of(base)) or getattr(base, "make_handle", None):
        return False
    if type(base) is not Draft:
        cell._value = Draft(base)
    cell._value.put(index, layout.detached(values))
    _note_change(cell)
    return True


def _note_change(root: Cell) -> None:
    root._version += 1
    if _watchers:
        for react in tuple(_watchers.get(id(root), ())):
            react()


def _refresh(cell: Cell) -> None:
    stale = []
    while (link := cell._link) is not None and link.version != link.root._version:
        stale.append((cell, link))
        cell = link.parent
    for cell, link in reversed(stale):
        if type(link.view) is Sliced:
            cell._value = read_slice(link.parent, link.view.index)
        else:
            cell._value = link.view.get(read(link.parent))
        link.version = link.root._version
