"""The steps that lead from an array to a view of it, and that carry a write back."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from owl._primitives import layout
from owl._primitives.indexing import take_slice, update_slice
from owl._tracing.dispatch import PRIMITIVES
from owl._tracing.values import Value, shape_of
from owl.backends._protocol import Index, Shape


class View(Protocol):
    """One step from an array to a view of it. A basic `Subscript` is one."""

    def get(self, x: Value) -> Value:
        """Return what the view shows of x."""

    def put(self, x: Value, values: Value) -> Value:
        """Return x with what the view shows replaced."""


class Sliced:
    """A view by integers and ascending slices."""

    __slots__ = ("index",)

    def __init__(self, index: Index) -> None:
        self.index = index

    def get(self, x: Value) -> Value:
        return take_slice(x, index=self.index)

    def put(self, x: Value, values: Value) -> Value:
        return update_slice(x, values, index=self.index)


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


class Component(NamedTuple):
    """The real or the imaginary part of a complex array."""

    imaginary: bool

    def get(self, z: Value) -> Value:
        return layout.imag(z) if self.imaginary else layout.real(z)

    def put(self, z: Value, values: Value) -> Value:
        real, imag = (layout.real(z), values) if self.imaginary else (values, layout.imag(z))
        return PRIMITIVES["join_parts"](real, imag)


class ReadOnly(NamedTuple):
    """A view that follows its array, and refuses writes."""

    maker: str
    get: Callable[[Value], Value]

    def put(self, x: Value, values: Value) -> Value:
        raise ValueError(f"the result of {self.maker} is a read-only view; write to a .copy()")
