"""Turn a group into a chain: choose its blocks and slots, and write its steps."""

import itertools
import math
from collections import Counter
from operator import attrgetter
from typing import Any

from owl._compiler.chaining.accumulation import Instruction, in_runs, instructions, is_worthwhile
from owl._compiler.chaining.fusion import LARGEST_BLOCK, Borrowed, Fold, Group, Member, Padding
from owl._compiler.recorder import Recorder
from owl._core.array.fused import Chain
from owl._core.runtime.executor import owner_of
from owl._ir.vertex import Vertex
from owl.backends._native import PLANNED_KERNELS
from owl.backends._native.layout import Array

CACHED_BYTES = 512 << 10  # a larger array is not expected to be in L2
_L1_BYTES = 24 << 10  # for the blocks of a chain, out of 32 kB
_SMALLEST_BLOCK = 256
_LARGEST_SLOW_BLOCK = 512  # so that threads can share a special function of a short array
_FEWEST_ACCUMULATED = 1024  # elements; fewer would mostly take the accumulator's slow last steps
_ROUND_SIZES = 128, 64, 16  # of blocks: whole accumulators, or at least whole vectors
# A sum down columns adds some blocks into one partial result, or those would be nearly as large
# as the array. That is limited, for the sake of accuracy and of having tasks for threads.
_ROWS_PER_PARTIAL, _MOST_BLOCKS_PER_PARTIAL, _FEWEST_PARTIALS = 128, 16, 16


def record_chain(
    group: Group, recorder: Recorder, needed: dict[Member, list[Vertex]]
) -> dict[Vertex, Array]:
    """Record a group's chain, and return the arrays of its reductions and of `needed` vertices."""
    results: dict[Vertex, Array] = {}
    written: dict[Member, Array] = {}
    for member, vertices in needed.items():
        out = written[member] = recorder.empty((group.size // member.span,), member.dtype)
        for vertex in vertices:
            results[vertex] = out.reshape(vertex.shape)

    plan = _Plan(group, written)
    for member, out in group.stores:
        plan.steps.append(("store", plan.slots[member], plan.numbered(out)))
    partial_results = []
    for member, (vertex, rows, part, inner) in group.reductions:
        length = _partial_length(group.size, plan.block, rows, part, inner)
        out = recorder.empty((-(-group.size // (length * inner)), inner), member.dtype)
        step = "reduce", plan.slots[member], plan.numbered(out), vertex.primitive.name
        plan.steps.append((*step, length, inner))
        partial_results.append((vertex, out.reshape(vertex.size // inner, -1, inner)))

    recorder.run(Chain(group.size, plan.block, tuple(plan.arrays), plan.steps), plan.in_place())
    for vertex, out in partial_results:
        if out.size > vertex.size:
            out = PLANNED_KERNELS[vertex.primitive.name](recorder, out, axes=(1,), keepdims=False)
        results[vertex] = out.reshape(vertex.shape)
    return results


def _partial_length(size: int, block: int, rows: int, part: int, inner: int) -> int:
    """Choose how many rows the chain reduces to one."""
    if part == rows:
        return rows
    in_block = block // inner
    most = min(_MOST_BLOCKS_PER_PARTIAL, size // (block * _FEWEST_PARTIALS))
    for blocks in range(max(1, min(_ROWS_PER_PARTIAL // in_block, most)), 0, -1):
        if rows * inner == size or rows % (blocks * in_block) == 0:
            return blocks * in_block
    return part


class _Plan:
    """The steps that compute a group's members, some of which are `written` to arrays."""

    def __init__(self, group: Group, written: dict[Member, Array]) -> None:
        self._group, self._written = group, written
        self.arrays: list[Array] = []
        self.steps: list[tuple[Any, ...]] = []
        ends = [member for member, _ in (*group.stores, *group.reductions)]
        codes: dict[Member, list[Instruction]] = {}  # by the last member of each run
        in_runs_only: set[Member] = set()
        self._members = group.members
        unit, repeating = self._unit()
        if group.size >= _FEWEST_ACCUMULATED and unit % _ROUND_SIZES[1] == 0:
            runs = list(in_runs(group.members))
            self._members = list(itertools.chain.from_iterable(runs))
            reads = Counter([x for member in group.members for x in member.sources])
            kept = {*ends, *written}
            for run in runs:
                code = instructions(run, reads, kept) if len(run) > 1 else []
                if code and is_worthwhile(code, run):
                    codes[run[-1]] = code
                    in_runs_only.update(run)
        stored = {x for code in codes.values() for name, x in code if name == "store"}

        # The position of the last member that reads each. The ends read after them all.
        self._last = {x: i for i, member in enumerate(self._members) for x in member.sources}
        self._last |= dict.fromkeys(ends, len(self._members))
        self.slots = self._slots(repeating, in_runs_only - stored)
        self.block = self._block(unit, in_runs_only, repeating)

        for member in self._members:
            if member in codes:
                self._add_code(codes[member], member.dtype.itemsize)
            elif member not in in_runs_only:
                self.steps.append(self._step(member))

    def numbered(self, array: Array) -> int:
        """Give the chain another array, and return its position."""
        self.arrays.append(array)
        return len(self.arrays) - 1

    def _step(self, member: Member) -> tuple[Any, ...]:
        slot, operation = self.slots[member], member.operation
        if member.array is not None:
            return "fetch", slot, self.numbered(member.array)
        position = self.numbered(self._written[member]) if member in self._written else None
        sources = map(self.slots.get, member.sources)
        if type(operation) is tuple:
            return "apply", slot, position, *operation, *sources
        if isinstance(operation, Borrowed):
            return "call", slot, position, operation, *sources
        if isinstance(operation, Padding):
            return "pad", slot, position, self.numbered(operation.array), *operation[1:]
        kind = "fold" if isinstance(operation, Fold) else "repeat"
        return kind, slot, position, *operation, *sources

    def _add_code(self, code: list[Instruction], itemsize: int) -> None:
        for name, x in code:
            out = self._written.get(x) if x and name == "store" else None
            position = None if out is None else self.numbered(out)
            self.steps.append(("accumulate", self.slots[x] if x else 0, position, name, itemsize))

    def _unit(self) -> tuple[int, set[Member]]:
        """Choose what a block is a multiple of, and find the reads that all blocks then share."""
        unit, repeating = self._group.period, set()
        for member in self._members:
            if member.array is not None:
                period = _period(member.array) * member.span
                most = max(unit, LARGEST_BLOCK // 2 if unit > 1 else LARGEST_BLOCK)
                if period < self._group.size and math.lcm(unit, period) <= most:
                    unit = math.lcm(unit, period)
                    repeating.add(member)
        for size in _ROUND_SIZES:
            if math.lcm(unit, size) <= LARGEST_BLOCK // 2 + 2 * size:
                return math.lcm(unit, size), repeating
        return unit, repeating

    def _slots(self, repeating: set[Member], unstored: set[Member]) -> dict[Member, int]:
        """Number the blocks, reusing those that are no longer read."""
        last, slots, count = self._last, {}, 0
        free: list[int] = []
        shared = repeating | unstored
        for i, member in enumerate(self._members):
            # A read that all blocks share keeps a slot to itself, and is fetched only once.
            if free and member not in shared:
                slots[member] = free.pop()
            elif member not in unstored:
                slots[member], count = count, count + 1
            finished = []
            for x in {*member.sources, member}:
                if last.get(x, i) == i and x not in shared:
                    finished.append(slots[x])
            free += sorted(finished)
        return slots

    def _block(self, unit: int, in_runs: set[Member], repeating: set[Member]) -> int:
        """Choose the elements in a block, so that all that it touches fits in L1."""
        if self._group.size <= _SMALLEST_BLOCK:
            return -(-self._group.size // unit) * unit
        slots = self.slots
        if in_runs or self._group.period > 1:  # some slots are barely touched
            whole = {x for m in self._members if m not in in_runs for x in m.sources}
            slots = {
                m: slot
                for m, slot in slots.items()
                if m.span == 1 and (m in whole or m not in repeating)
            }
        widest = max(map(attrgetter("dtype.itemsize"), self._members))
        block = _L1_BYTES // (widest * max(1, len(set(slots.values()))))
        if Borrowed in {type(member.operation) for member in self._members}:
            block = min(block, _LARGEST_SLOW_BLOCK)
        return max(1, min(max(block, _SMALLEST_BLOCK), LARGEST_BLOCK) // unit) * unit

    def in_place(self) -> list[tuple[Array, Array]]:
        """Pair each result with the buffers that every block has finished reading by then."""
        if not self._written:
            return []
        read_until: dict[int, tuple[float, Array]] = {}
        for member in self._members:
            if isinstance(member.operation, Padding):
                owner = owner_of(member.operation.array)
                read_until[id(owner)] = math.inf, owner
            elif member.array is not None:
                owner = owner_of(member.array)
                in_step = member.array.flags.c_contiguous and member.array.nbytes == owner.nbytes
                until = self._last.get(member, 0) if in_step else math.inf
                read_until[id(owner)] = max(until, read_until.get(id(owner), (0,))[0]), owner
        return [
            (out, owner)
            for member, out in self._written.items()
            for position in [self._members.index(member)]
            for until, owner in read_until.values()
            if until <= position and owner.nbytes == out.nbytes
        ]


def _period(array: Any) -> int:
    """Count the elements after which a broadcast array repeats itself."""
    for axis, stride in enumerate(array.strides):
        if stride and array.shape[axis] > 1:
            return math.prod(array.shape[axis:])
    return 1
