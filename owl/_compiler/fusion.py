"""Groups of elementwise operations, each of which becomes one chain.

The members of a group have the same number of elements, and everything else that they read has
been computed already. So a group can run at any time, and no two groups wait for each other.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from owl._compiler.recorder import Recorder
from owl._core.array.fused import Chain
from owl._core.runtime.executor import owner_of
from owl._ir.vertex import Vertex
from owl.backends._native import PLANNED_KERNELS
from owl.backends._native.layout import Array
from owl.backends._protocol import DType

_MOST_MEMBERS = 200  # a chain has 256 slots, and more gain little
_MOST_BUFFERS = 8  # of those that a group reads in full, and so keeps alive while it waits
_L1_BYTES = 24 << 10  # for the blocks of a chain, out of 32 kB
_SMALLEST_BLOCK, _LARGEST_BLOCK = 256, 2048
_LARGEST_SLOW_BLOCK = 512  # so that threads can share a special function of a short array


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


# The name of a vector loop with the size of its floats, a library's loop, or a read.
Operation: TypeAlias = tuple[str, int] | Borrowed | Padding


class Member:
    """One value of a group: read from `array`, or computed by `operation` from `sources`."""

    __slots__ = ("array", "dtype", "group", "operation", "sources", "vertices")

    def __init__(
        self,
        group: Group,
        dtype: DType,
        operation: Operation = ("copy", 8),
        sources: tuple[Member, ...] = (),
        array: Array | None = None,
    ) -> None:
        if isinstance(operation, Borrowed):  # it may want floats where it is given int64
            sources = tuple(
                x if x.dtype == wanted else Member(group, wanted, ("from_int64", 8), (x,))
                for x, wanted in zip(sources, operation.dtypes, strict=False)
            )
        self.dtype: DType = dtype
        self.group, self.operation = group, operation
        self.sources, self.array = sources, array
        self.vertices: dict[Vertex, None] = {}  # that have its elements, in any shape
        group.members.append(self)


class _Reduction(NamedTuple):
    """Of each `length` rows of `inner` elements. Without a length, of all the rows."""

    vertex: Vertex
    length: int | None
    inner: int


class Group:
    """Operations that have not been recorded yet."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.period = 1  # a block must be a multiple of it, so that it holds whole reductions
        self.members: list[Member] = []
        self.reductions: list[tuple[Member, _Reduction]] = []
        self.stores: list[tuple[Member, Array]] = []
        self._reads: dict[Hashable, Member] = {}
        self._buffers: set[int] = set()

    def read(self, key: Hashable, array: Callable[[], Array]) -> Member:
        """Return the member for an array that is computed already. Equal keys share one."""
        if key not in self._reads:
            view = array()
            self._reads[key] = Member(self, view.dtype, array=view)
            if all(view.strides):
                self._buffers.add(id(owner_of(view)))
        return self._reads[key]

    def read_padded(self, padding: Padding) -> Member:
        """Return a member for an array that is computed already, with zeros round it."""
        self._buffers.add(id(owner_of(padding.array)))
        return Member(self, padding.array.dtype, padding)

    def gathers(self, key: Hashable) -> bool:
        """Tell whether the group is still waiting, and reads an array whose elements lie apart."""
        array: Any = self._reads[key].array if self.members and key in self._reads else None
        return array is not None and all(array.strides) and not array.flags.c_contiguous

    def can_absorb(self, other: Group) -> bool:
        """Tell whether the two could run as one."""
        fits = len(self.members) + len(other.members) < _MOST_MEMBERS
        fits = fits and len(self._buffers | other._buffers) < _MOST_BUFFERS
        return fits and math.lcm(self.period, other.period) <= _LARGEST_BLOCK

    def absorb(self, other: Group) -> None:
        """Take over the work of a group of the same size."""
        twins = {m: self._reads[key] for key, m in other._reads.items() if key in self._reads}
        for member in other.members:
            if member not in twins:
                member.group = self
                member.sources = tuple(twins.get(source, source) for source in member.sources)
                self.members.append(member)
        self.reductions += other.reductions
        self._buffers |= other._buffers
        other.members.clear()
        self._reads = other._reads | self._reads
        self.period = math.lcm(self.period, other.period)

    def take_reduction(self, member: Member, vertex: Vertex) -> bool:
        """Have the chain end in a reduction of a member, if its blocks can hold that."""
        shape, axes = vertex.inputs[0].shape, vertex.settings["axes"]
        outer, inner = math.prod(shape[: axes[0]]), math.prod(shape[axes[-1] + 1 :])
        length = math.prod(shape[axis] for axis in axes)
        if outer * length * inner != self.size:  # other axes lie between the reduced ones
            return False
        if math.lcm(self.period, length * inner) <= _LARGEST_BLOCK:
            reduction = _Reduction(vertex, length, inner)
        elif outer == 1 and math.lcm(self.period, inner) <= _SMALLEST_BLOCK:
            reduction = _Reduction(vertex, None, inner)
        else:
            return False
        self.period = math.lcm(self.period, (reduction.length or 1) * inner)
        self.reductions.append((member, reduction))
        return True

    def record(
        self, recorder: Recorder, is_needed: Callable[[Vertex], bool]
    ) -> dict[Vertex, Array]:
        """Record the chain, and return the arrays of the vertices that are needed after it."""
        unit, repeating = self._unit()
        slots = self._slots(repeating)
        widest = max(member.dtype.itemsize for member in self.members)
        block = _L1_BYTES // (widest * (max(slots.values()) + 1))
        if any(isinstance(member.operation, Borrowed) for member in self.members):
            block = min(block, _LARGEST_SLOW_BLOCK)
        block = max(1, min(max(block, _SMALLEST_BLOCK), _LARGEST_BLOCK) // unit) * unit

        arrays: list[Array] = []
        steps: list[tuple[Any, ...]] = []
        results: dict[Vertex, Array] = {}
        written: list[tuple[Member, Array]] = []

        def numbered(array: Array) -> int:
            arrays.append(array)
            return len(arrays) - 1

        for member in self.members:
            if member.array is not None:
                steps.append(("fetch", slots[member], numbered(member.array)))
                continue
            position = None
            if needed := list(filter(is_needed, member.vertices)):
                out = recorder.empty((self.size,), member.dtype)
                results |= {vertex: out.reshape(vertex.shape) for vertex in needed}
                written.append((member, out))
                position = numbered(out)
            sources = map(slots.get, member.sources)
            if isinstance(member.operation, Borrowed):
                steps.append(("call", slots[member], position, member.operation, *sources))
            elif isinstance(member.operation, Padding):
                array, *layout = member.operation
                steps.append(("pad", slots[member], position, numbered(array), *layout))
            else:
                steps.append(("apply", slots[member], position, *member.operation, *sources))

        steps += [("store", slots[member], numbered(out)) for member, out in self.stores]
        partial_results = []
        for member, (vertex, length, inner) in self.reductions:
            length = length or block // inner
            out = recorder.empty((-(-self.size // (length * inner)), inner), member.dtype)
            steps.append(
                ("reduce", slots[member], numbered(out), vertex.primitive.name, length, inner)
            )
            partial_results.append((vertex, out))

        recorder.run(Chain(self.size, block, tuple(arrays), steps), self._in_place(written))
        for vertex, out in partial_results:
            if out.size > vertex.size:
                out = PLANNED_KERNELS[vertex.primitive.name](
                    recorder, out, axes=(0,), keepdims=False
                )
            results[vertex] = out.reshape(vertex.shape)
        return results

    def _unit(self) -> tuple[int, set[Member]]:
        """Choose what a block is a multiple of, and find the reads that all blocks then share."""
        unit, repeating = self.period, set()
        for member in self._reads.values():
            period = _period(member.array)
            if period < self.size and math.lcm(unit, period) <= max(unit, _LARGEST_BLOCK // 2):
                unit = math.lcm(unit, period)
                repeating.add(member)
        in_whole_vectors = math.lcm(unit, 16)
        return in_whole_vectors if in_whole_vectors <= _LARGEST_BLOCK // 2 else unit, repeating

    def _last_readers(self) -> dict[Member, int]:
        """Find the position of the last member that reads each. The ends read after them all."""
        last = {source: i for i, member in enumerate(self.members) for source in member.sources}
        return last | {member: len(self.members) for member, _ in (*self.stores, *self.reductions)}

    def _slots(self, repeating: set[Member]) -> dict[Member, int]:
        """Number the blocks, reusing those that are no longer read."""
        last, slots, count = self._last_readers(), {}, 0
        free: list[int] = []
        for i, member in enumerate(self.members):
            # A read that all blocks share keeps a slot to itself, and is fetched only once.
            if free and member not in repeating:
                slots[member] = free.pop()
            else:
                slots[member], count = count, count + 1
            finished = {x for x in (*member.sources, member) if last.get(x, i) == i}
            free += sorted(slots[x] for x in finished - repeating)
        return slots

    def _in_place(self, written: list[tuple[Member, Array]]) -> list[tuple[Array, Array]]:
        """Pair each result with the buffers that every block has finished reading by then."""
        last = self._last_readers()
        read_until: dict[int, tuple[float, Array]] = {}
        for member in self.members:
            if isinstance(member.operation, Padding):
                owner = owner_of(member.operation.array)
                read_until[id(owner)] = math.inf, owner
            elif member.array is not None:
                owner = owner_of(member.array)
                in_step = member.array.flags.c_contiguous and member.array.nbytes == owner.nbytes
                until = last[member] if in_step else math.inf
                read_until[id(owner)] = max(until, read_until.get(id(owner), (0,))[0]), owner
        return [
            (out, owner)
            for member, out in written
            for position in [self.members.index(member)]
            for until, owner in read_until.values()
            if until <= position and owner.nbytes == out.nbytes
        ]


def _period(array: Any) -> int:
    """Count the elements after which a broadcast array repeats itself."""
    axes = zip(array.shape, array.strides, strict=True)
    return math.prod(n for n, _ in itertools.dropwhile(lambda a: a[0] == 1 or not a[1], axes))
