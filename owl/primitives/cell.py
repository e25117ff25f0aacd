"""The one mutable thing: a cell that holds a value, and the views into it.

A write replaces the value of the root cell by an updated one. Views notice that when they are
next read, so they behave as NumPy's do while every value stays immutable.
"""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import numpy as np

from owl.backends._native import native
from owl.backends._protocol import Shape
from owl.backends._selection import using
from owl.primitives import layout
from owl.primitives.values import BOOL, FLOAT64, Value, shape_of


class View(Protocol):
    """One step from an array to a view of it. A basic `Subscript` is one."""

    def get(self, x: Value) -> Value:
        """Return what the view shows of x."""

    def put(self, x: Value, values: Value) -> Value:
        """Return x with what the view shows replaced."""


class Reshaped(NamedTuple):
    """A view with another shape."""

    shape: Shape

    def get(self, x: Value) -> Value:
        return layout.reshape(x, self.shape)

    def put(self, x: Value, values: Value) -> Value:
        return layout.reshape(values, shape_of(x))


class Transposed(NamedTuple):
    """A view with its axes permuted."""

    axes: Shape

    def get(self, x: Value) -> Value:
        return layout.transpose(x, self.axes)

    def put(self, x: Value, values: Value) -> Value:
        return layout.transpose(values, layout.inverse_permutation(self.axes))


class _Link:
    """Where a view comes from, and the root's value that it was last read from."""

    __slots__ = ("parent", "root", "source", "view")

    def __init__(self, parent: Cell, view: View) -> None:
        self.parent, self.view = parent, view
        self.root: Cell = parent if parent._link is None else parent._link.root
        self.source = self.root._value


class Cell:
    """A value that can be replaced, or a view into another cell."""

    __slots__ = ("_link", "_value")

    def __init__(self, value: Value) -> None:
        self._value = value
        self._link: _Link | None = None


def make_view(cell: Cell, parent: Cell, view: View) -> None:
    """Make a new cell, which holds ``view.get(read(parent))``, follow its parent."""
    cell._link = _Link(parent, view)


def read(cell: Cell) -> Value:
    """Return a cell's present value."""
    link = cell._link
    if link is not None and link.source is not link.root._value:
        _refresh(cell)
    return cell._value


def write(cell: Cell, value: Value) -> None:
    """Replace a cell's value by one of the same shape and dtype."""
    while (link := cell._link) is not None:
        cell, value = link.parent, link.view.put(read(link.parent), value)
    cell._value = value


def numpy_layout(cell: Cell) -> np.ndarray[Any, Any]:
    """Make an array with the strides that the cell would have in NumPy. Its data is unset."""
    views = []
    while (link := cell._link) is not None:
        views.append(link.view)
        cell = link.parent
    stand_in = np.empty(shape_of(cell._value), BOOL)
    with using(native, FLOAT64):
        for view in reversed(views):
            stand_in = view.get(stand_in)
    return stand_in


def _refresh(cell: Cell) -> None:
    stale = []
    while (link := cell._link) is not None and link.source is not link.root._value:
        stale.append((cell, link))
        cell = link.parent
    for cell, link in reversed(stale):
        cell._value, link.source = link.view.get(link.parent._value), link.root._value
