"""Give every intermediate buffer a place in one arena, sharing memory by lifetime."""

import bisect
from collections import defaultdict
from collections.abc import Container, Sequence

from owl._compiler.recorder import Task
from owl._core.runtime.executor import owner_of
from owl.backends._native.layout import Array

_ALIGNMENT = 64


class _Arena:
    """Hands out ranges, best fit first, and merges the gaps that are given back."""

    def __init__(self) -> None:
        self.size = 0
        self._by_size: list[tuple[int, int]] = []  # (size, start) of each gap
        self._ends: dict[int, int] = {}  # by start
        self._starts: dict[int, int] = {}  # by end

    def take(self, size: int) -> int:
        best = bisect.bisect_left(self._by_size, (size, 0))
        if best < len(self._by_size):
            start = self._by_size[best][1]
        else:  # grow, from a gap at the top if there is one
            start = self._starts.get(self.size, self.size)
        end = self._close(start) if start in self._ends else start
        self.size = max(self.size, start + size)
        if start + size < end:
            self._open(start + size, end)
        return start

    def give_back(self, start: int, size: int) -> None:
        end = start + size
        if end in self._ends:
            end = self._close(end)
        if start in self._starts:
            start = self._starts[start]
            self._close(start)
        self._open(start, end)

    def _open(self, start: int, end: int) -> None:
        self._ends[start], self._starts[end] = end, start
        bisect.insort(self._by_size, (end - start, start))

    def _close(self, start: int) -> int:
        end = self._ends.pop(start)
        del self._starts[end]
        del self._by_size[bisect.bisect_left(self._by_size, (end - start, start))]
        return end


def aligned(size: int) -> int:
    """Round up to whole cache lines."""
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def plan_arena(tasks: Sequence[Task], placed: Container[int]) -> tuple[dict[int, int], int]:
    """Return each buffer's offset by its id, and the arena's size. `placed` ones lie elsewhere."""
    sizes: dict[int, int] = {}
    last_use: dict[int, int] = {}
    born: dict[int, list[int]] = defaultdict(list)
    for time, task in enumerate(tasks):
        for owner in map(owner_of, task.work.arrays):
            if (buffer := id(owner)) not in placed:
                if buffer not in sizes:
                    sizes[buffer] = aligned(owner.nbytes or 1)
                    born[time].append(buffer)
                last_use[buffer] = time
    dying: dict[int, list[int]] = defaultdict(list)
    for buffer, time in last_use.items():
        dying[time].append(buffer)

    arena = _Arena()
    offsets: dict[int, int] = {}
    for time, task in enumerate(tasks):
        leaving = dict.fromkeys(dying.get(time, ()))
        for result, operand in task.in_place:
            if id(operand) in leaving and id(result) in sizes and id(result) not in offsets:
                offsets[id(result)] = offsets[id(operand)]
                del leaving[id(operand)]
        for buffer in born.get(time, ()):
            if buffer not in offsets:
                offsets[buffer] = arena.take(sizes[buffer])
        for buffer in leaving:
            arena.give_back(offsets[buffer], sizes[buffer])
    return offsets, arena.size


def reusable(
    tasks: Sequence[Task], results: Sequence[Array], arguments: Sequence[Array]
) -> dict[int, int]:
    """Pair results with arguments of their size that are done with by then, by their positions."""
    times: dict[int, list[int]] = defaultdict(list)
    for time, task in enumerate(tasks):
        for x in task.work.arrays:
            times[id(owner_of(x))].append(time)
    pairs: dict[int, int] = {}
    free = {i: x for i, x in enumerate(arguments) if times[id(x)]}
    for i, y in enumerate(map(owner_of, results)):
        for first in times[id(y)][:1]:
            in_place = {id(x) for out, x in tasks[first].in_place if out is y}
            for j, x in free.items():
                if x.nbytes == y.nbytes and times[id(x)][-1] < first + (id(x) in in_place):
                    pairs[i] = j
                    del free[j]
                    break
    return pairs
