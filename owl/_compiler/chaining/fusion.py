"""Groups of elementwise operations, each of which becomes one chain.

The members of a group have the same number of elements, or one for each row of so many. All else
that they read has been computed already. So a group can run at any time, and no two groups wait
for each other.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from owl._core.runtime.executor import owner_of
from owl._ir.vertex import Vertex
from owl.backends._native.layout import Array
from owl.backends._protocol import DType

_MOST_MEMBERS = 200  # a chain has 256 slots, and more gain little
_MOST_BUFFERS = 8  # of those that a group reads in full, and so keeps alive while it waits
LARGEST_BLOCK = 2048
_SHORTEST_ROW = 8  # whose reduction is worth repeating within a chain
_SMALLEST_PART = 512  # elements
_COPY = "copy", 8
_TO_FLOAT = "from_int64", 8


class Borrowed(NamedTuple):
    """One `output` of the loop that a ufunc has for some dtypes, and its time for an element."""

    function: np.ufunc
    dtypes: list[DType]
    output: int
    nanoseconds: float


class Padding(NamedTuple):
    """Rows of some `length`, which hold zeros but for `width` elements that follow `before` others.

    Those are the row of `array` that `rows` names. Where it has -1, they are zeros too.
    """

    array: Array
    rows: Array
    before: int
    width: int
    length: int


class Fold(NamedTuple):
    """The sum, max or min of each row of some length."""

    name: str
    length: int


class Repeat(NamedTuple):
    """Each row's number, for every element of that row."""


# A plain tuple is the name of a vector loop, with the size of its floats.
Operation: TypeAlias = tuple[str, int] | Borrowed | Padding | Fold | Repeat


class Member:
    """One value of a group: read from `array`, or computed by `operation` from `sources`.

    It has an element for each `span` of the group's.
    """

    __slots__ = ("array", "dtype", "group", "operation", "sources", "span", "vertices")

    def __init__(
        self,
        group: Group,
        dtype: DType,
        operation: Operation,
        sources: tuple[Member, ...] = (),
        array: Array | None = None,
        span: int = 1,
    ) -> None:
        if isinstance(operation, Borrowed):  # it may want floats where it is given int64
            sources = tuple(
                x if x.dtype == wanted else Member(group, wanted, _TO_FLOAT, (x,), span=span)
                for x, wanted in zip(sources, operation.dtypes, strict=False)
            )
        self.dtype: DType = dtype
        self.group, self.operation = group, operation
        self.sources, self.array, self.span = sources, array, span
        self.vertices: dict[Vertex, None] = {}  # that have its elements, in any shape
        group.members.append(self)


class _Reduction(NamedTuple):
    """Of each so many `rows` of `inner` elements. Blocks hold whole multiples of `part` rows."""

    vertex: Vertex
    rows: int
    part: int
    inner: int


class Group:
    """Operations that have not been recorded yet."""

    def __init__(self, size: int, period: int = 1) -> None:
        self.size = size
        self.period = period  # a block must be a multiple of it, so that it holds whole reductions
        self.members: list[Member] = []
        self.reductions: list[tuple[Member, _Reduction]] = []
        self.stores: list[tuple[Member, Array]] = []
        self._reads: dict[Hashable, Member] = {}
        self._repeats: dict[Member, Member] = {}
        self._buffers: set[int] = set()

    def read(self, key: Hashable, array: Callable[[], Array]) -> Member:
        """Return the member for an array that is computed already. Equal keys share one."""
        if key not in self._reads:
            view = array()
            self._reads[key] = Member(self, view.dtype, _COPY, (), view, self.size // view.size)
            if all(view.strides) and view.size == self.size:
                self._buffers.add(id(owner_of(view)))
        return self._reads[key]

    def read_padded(self, padding: Padding) -> Member:
        """Return a member for an array that is computed already, with zeros round it."""
        self._buffers.add(id(owner_of(padding.array)))
        return Member(self, padding.array.dtype, padding)

    def repeated(self, member: Member) -> Member:
        """Return the member that has a row's number at each element of the row."""
        if member not in self._repeats:
            self._repeats[member] = Member(self, member.dtype, Repeat(), (member,))
        return self._repeats[member]

    def gathers(self, key: Hashable) -> bool:
        """Tell whether the group is still waiting, and reads an array whose elements lie apart."""
        array: Any = self._reads[key].array if self.members and key in self._reads else None
        return array is not None and all(array.strides) and not array.flags.c_contiguous

    def has_room(self) -> bool:
        """Tell whether another operation may join."""
        return len(self.members) < _MOST_MEMBERS and len(self._buffers) < _MOST_BUFFERS

    def forget(self) -> None:
        """Let go of the members, which point back here, so that they are freed by count."""
        for book in (self.members, self.reductions, self.stores, self._reads, self._repeats):
            book.clear()

    def can_absorb(self, other: Group) -> bool:
        """Tell whether the two could run as one."""
        fits = len(self.members) + len(other.members) < _MOST_MEMBERS
        fits = fits and len(self._buffers | other._buffers) < _MOST_BUFFERS
        return fits and math.lcm(self.period, other.period) <= LARGEST_BLOCK

    def absorb(self, other: Group) -> None:
        """Take over the work of a group of the same size."""
        twins = {m: self._reads[key] for key, m in other._reads.items() if key in self._reads}
        for member in other.members:
            if member not in twins:
                member.group = self
                member.sources = tuple(map(twins.get, member.sources, member.sources))
                self.members.append(member)
        self.reductions += other.reductions
        self._buffers |= other._buffers
        self._repeats |= other._repeats
        self._reads = other._reads | self._reads
        self.period = math.lcm(self.period, other.period)
        other.forget()

    def fold(self, member: Member, vertex: Vertex) -> Member | None:
        """Return a member for a reduction of another's rows, if the blocks can hold them."""
        length = row_length(vertex)
        if not length or math.lcm(self.period, length) > LARGEST_BLOCK:
            return None
        self.period = math.lcm(self.period, length)
        operation = Fold(vertex.primitive.name, length)
        return Member(self, member.dtype, operation, (member,), span=length)

    def take_reduction(self, member: Member, vertex: Vertex) -> bool:
        """Have the chain end in a reduction of a member, if its blocks can hold that."""
        shape, axes = vertex.inputs[0].shape, vertex.settings["axes"]
        outer, inner = math.prod(shape[: axes[0]]), math.prod(shape[axes[-1] + 1 :])
        length = math.prod(shape[axis] for axis in axes)
        if outer * length * inner != self.size:  # other axes lie between the reduced ones
            return False
        part = length if outer > 1 or length * inner <= LARGEST_BLOCK else 1
        if math.lcm(self.period, part * inner) > LARGEST_BLOCK:
            part = self._part(length, inner) if outer > 1 else 1
        if not part or math.lcm(self.period, part * inner) > LARGEST_BLOCK:
            return False
        self.period = math.lcm(self.period, part * inner)
        self.reductions.append((member, _Reduction(vertex, length, part, inner)))
        return True

    def _part(self, rows: int, inner: int) -> int:
        """Find a number of rows that divides one result's and is worth a partial result, or 0."""
        for part in range(max(4, _SMALLEST_PART // inner), LARGEST_BLOCK // inner + 1):
            if rows % part == 0 and math.lcm(self.period, part * inner) <= LARGEST_BLOCK:
                return part
        return 0


def row_length(reduction: Vertex) -> int | None:
    """Count the terms of a reduction over the last axes, if a chain could use its result."""
    (x,), axes = reduction.inputs, reduction.settings["axes"]
    length = math.prod(x.shape[axes[0] :])
    is_of_rows = reduction.size > 1 and reduction.size * length == x.size
    return length if is_of_rows and _SHORTEST_ROW <= length <= LARGEST_BLOCK else None
