"""The forms that vertices take while a subgraph is lowered, and the passage between them.

A single number or a tiny array lies in registers. An elementwise result waits in a group until
something that can't join the group needs it. All else is an array, or a view of one.

A vertex may read only the arrays of its own inputs, since an array's last use may overwrite it.
"""

from collections import Counter, defaultdict
from functools import partial

import numpy as np

from owl._compiler.fusion import Borrowed, Group, Member, Operation, Padding
from owl._compiler.recorder import Recorder
from owl._core.runtime.executor import owner_of
from owl._ir.vertex import CONSTANT, Vertex
from owl.backends._native.layout import Array

_MOST_WAITING_GROUPS = 6


class Forms:
    """Where each vertex lies. Asking for it in another form records the tasks that convert it."""

    def __init__(self, recorder: Recorder, uses: Counter[Vertex]) -> None:
        self.recorder, self.uses = recorder, uses  # those that are still to come
        self.arrays: dict[Vertex, Array] = {}
        self.registers: dict[Vertex, int] = {}
        self.elements: dict[Vertex, Array] = {}  # the registers of tiny arrays
        self.waiting: dict[Vertex, Member] = {}  # a reduction waits on the member it reduces
        self.exclusive: set[Vertex] = set()  # those whose buffers no other vertex has a view of
        self.fused_readers: dict[Vertex, list[Member]] = defaultdict(list)
        self._groups: list[Group] = []  # those that wait, by when they last grew

    def is_lowered(self, vertex: Vertex) -> bool:
        return vertex in self.registers or vertex in self.arrays or vertex in self.elements

    def array(self, vertex: Vertex) -> Array:
        if vertex in self.waiting:
            self.record(self.waiting[vertex].group)
        if vertex in self.arrays:
            return self.arrays[vertex]
        if vertex not in self.registers:
            self.own(vertex, out := self.recorder.empty(vertex.shape, vertex.dtype))
            self.recorder.store(out, self.elements[vertex].ravel().tolist())
            return out
        return self.recorder.register_view(self.registers[vertex], vertex.shape, vertex.dtype)

    def register(self, vertex: Vertex) -> int:
        if vertex not in self.registers:
            self.registers[vertex] = self.loaded(self.array(vertex))
        return self.registers[vertex]

    def loaded(self, element: Array) -> int:
        register = self.recorder.new_register()
        self.recorder.move(register, element, element.itemsize)
        return register

    def own(self, vertex: Vertex, array: Array) -> None:
        self.arrays[vertex] = array
        self.exclusive.add(vertex)

    def elements_of(self, x: Vertex) -> Array:
        if x not in self.elements:
            if x.size == 1:
                registers = [self.register(x)]
            elif x.primitive is CONSTANT:
                registers = [self.recorder.number(np.asarray(y)) for y in self.arrays[x].flat]
            else:
                registers = self.recorder.load(self.array(x))
            self.elements[x] = np.reshape(registers, x.shape)
        return self.elements[x]

    def scalar(self, vertex: Vertex, operation: tuple[str, int]) -> None:
        out = self.registers[vertex] = self.recorder.new_register()
        try:
            instruction = (*operation, out, *map(self.registers.__getitem__, vertex.inputs))
        except KeyError:
            instruction = (*operation, out, *map(self.register, vertex.inputs))
        self.recorder.code.append(instruction)

    def member(self, vertex: Vertex, size: int) -> Member | None:
        """Return a vertex's member, if it waits in a group of this size."""
        member = self.waiting.get(vertex)
        if member and member.group.size == size and vertex in member.vertices:
            return member
        return None

    def record(self, group: Group) -> None:
        for vertex in [v for member in group.members for v in member.vertices]:
            del self.waiting[vertex]
        for _, reduction in group.reductions:
            del self.waiting[reduction.vertex]
        results = group.record(self.recorder, lambda v: self.uses[v] > 0 or not v.shape)
        group.members.clear()
        self.arrays.update(results)
        holders = Counter(id(owner_of(array)) for array in results.values())
        self.exclusive.update(
            v for v, array in results.items() if holders[id(owner_of(array))] == 1
        )

    def limit_waiting(self, latest: Member) -> None:
        """Record the groups that would keep what they read alive for too long, or for nothing."""
        group = latest.group
        vertices = (v for member in reversed(group.members) for v in member.vertices)
        if not any(self.uses[vertex] for vertex in vertices):  # nothing more can join it
            self.record(group)
        others = [other for other in self._groups if other.members and other is not group]
        self._groups = [*others, group]
        if len(self._groups) > _MOST_WAITING_GROUPS:
            self.record(self._groups.pop(0))

    def elementwise(self, vertex: Vertex, operation: Operation) -> None:
        size = vertex.size
        if size == 1 and not isinstance(operation, Borrowed | Padding):
            self.scalar(vertex, operation)
            return
        for x in vertex.inputs:
            if x in self.waiting and not self.member(x, size):
                self.array(x)
        group = self._sibling_group(vertex) or Group(size)
        for x in vertex.inputs:
            if (member := self.member(x, size)) and member.group is not group:
                if not member.group.can_absorb(group):
                    self.record(member.group)
                    continue
                member.group.absorb(group)
                group = member.group
        sources = tuple(self._source(group, x, vertex.shape) for x in vertex.inputs)
        self.wait(vertex, member := Member(group, vertex.dtype, operation, sources))
        for x in vertex.inputs:
            self.note_reader(x, member)

    def wait(self, vertex: Vertex, member: Member) -> None:
        """Have a member stand for a vertex."""
        self.waiting[vertex] = member
        member.vertices[vertex] = None

    def note_reader(self, x: Vertex, member: Member) -> None:
        """Note that a member must be computed before x's buffer is overwritten."""
        if x in self.exclusive:
            self.fused_readers[x].append(member)

    def _sibling_group(self, vertex: Vertex) -> Group | None:
        """Find a group that already gathers one of the operands, which is slow to do twice."""
        if not any(x in self.waiting for x in vertex.inputs):
            for group in reversed(self._groups):
                if group.size == vertex.size and any(map(group.gathers, vertex.inputs)):
                    return group if group.can_absorb(Group(0)) else None
        return None

    def _source(self, group: Group, x: Vertex, shape: tuple[int, ...]) -> Member:
        if x in self.waiting:
            return self.waiting[x]
        if x in self.registers:
            register = self.registers[x]
            return group.read(x, partial(self.recorder.register_view, register, shape, x.dtype))
        if x.size == group.size:
            return group.read(x, partial(self.array, x))
        return group.read((x, shape), lambda: np.broadcast_to(self.array(x), shape))
