"""The forms that vertices take while a subgraph is lowered, and the passage between them.

A single number or a tiny array lies in registers. An elementwise result waits in a group until
something that can't join the group needs it. If it is large and cheap, it may then lie nowhere, and
be computed again by each group that reads it. All else is an array, or a view of one.

A vertex may read only the arrays of its own inputs, since an array's last use may overwrite it.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Container
from functools import partial

import numpy as np

from owl._compiler.chaining.chains import CACHED_BYTES, record_chain
from owl._compiler.chaining.fusion import Borrowed, Fold, Group, Member, Operation, Padding, Repeat
from owl._compiler.chaining.recomputing import recipes
from owl._compiler.recorder import Recorder
from owl._ir.vertex import CONSTANT, Vertex
from owl.backends._native.layout import Array, repeated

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
        self.unfused: set[Vertex] = set()  # large ones that something must have as an array
        self._recomputed: dict[Vertex, Operation] = {}
        self._pinned: set[Vertex] = set()  # what those are computed from
        self._in_hand: list[Vertex] = []  # the inputs of the vertices that are joining groups

    def is_lowered(self, vertex: Vertex) -> bool:
        return vertex in self.registers or vertex in self.arrays or vertex in self.elements

    def array(self, vertex: Vertex) -> Array:
        if vertex in self.waiting or vertex in self._recomputed:
            self._recompute(vertex)
            if vertex in self.waiting:
                self._in_hand.append(vertex)
                self.record(self.waiting[vertex].group)
                self._in_hand.pop()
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
            self.elements[x] = np.array(registers).reshape(x.shape)
        return self.elements[x]

    def scalar(self, vertex: Vertex, operation: tuple[str, int]) -> None:
        out = self.registers[vertex] = self.recorder.new_register()
        try:
            instruction = (*operation, out, *map(self.registers.__getitem__, vertex.inputs))
        except KeyError:
            instruction = (*operation, out, *map(self.register, vertex.inputs))
        self.recorder.code.append(instruction)

    def member(self, vertex: Vertex, size: int | None = None) -> Member | None:
        """Return a vertex's member, if it waits in a group, and that has any size that is given."""
        member = self.waiting.get(vertex)
        if member and vertex in member.vertices:
            return member if size is None or member.group.size == size == vertex.size else None
        return None

    def record(self, group: Group) -> None:
        def is_needed(x: Vertex) -> bool:
            return self.uses[x] > 0 or not x.shape or x in self._in_hand

        spared = self._spare(group, is_needed)
        needed: dict[Member, list[Vertex]] = {}
        for member in group.members:
            for x in member.vertices:
                del self.waiting[x]
                if x in self._pinned or (x not in spared and is_needed(x)):
                    needed.setdefault(member, []).append(x)
        for _, reduction in group.reductions:
            del self.waiting[reduction.vertex]
            self.exclusive.add(reduction.vertex)
        self.arrays.update(record_chain(group, self.recorder, needed))
        group.forget()
        for x, *aliases in needed.values():
            # A recipe may yet read one that is pinned or recomputed.
            if not aliases and x not in self._pinned and x not in self._recomputed:
                self.exclusive.add(x)

    def _spare(self, group: Group, is_needed: Callable[[Vertex], bool]) -> Container[Vertex]:
        """Choose the vertices of a group that will be computed again, and keep what they read."""
        if not group.members or group.size * group.members[-1].dtype.itemsize < CACHED_BYTES:
            return ()
        spared = recipes(
            group, self.arrays, is_needed, lambda x: x in self.unfused or x in self._in_hand
        )
        for recipe in spared.values():
            self._recomputed |= {x: self.waiting[x].operation for x in recipe.steps}
            self._pinned |= recipe.reads
            self.exclusive -= recipe.reads
        return spared

    def _recompute(self, x: Vertex) -> None:
        if x in self._recomputed and x not in self.arrays and x not in self.waiting:
            self.elementwise(x, self._recomputed[x])

    def limit_waiting(self, latest: Member) -> None:
        """Record the groups that would keep what they read alive for too long, or for nothing."""
        group = latest.group
        if not self._can_grow(group):
            self.record(group)
        if not self._groups or self._groups[-1] is not group:
            others = [other for other in self._groups if other.members and other is not group]
            self._groups = [*others, group]
            if len(self._groups) > _MOST_WAITING_GROUPS:
                self.record(self._groups.pop(0))

    def _can_grow(self, group: Group) -> bool:
        for member in reversed(group.members):
            for vertex in member.vertices:
                if self.uses[vertex]:
                    return True
        return False

    def elementwise(self, vertex: Vertex, operation: Operation) -> None:
        inputs = vertex.inputs
        if vertex.size == 1 and not isinstance(operation, Borrowed | Fold | Padding | Repeat):
            self.scalar(vertex, operation)
            return
        self._in_hand += inputs
        for x in inputs:
            if x in self._recomputed:
                self._recompute(x)
        span = self._ready_inputs(vertex)
        group = self._group_for(vertex, span)
        del self._in_hand[-len(inputs) :]
        sources = []
        for x in inputs:
            sources.append(self._source(group, x, vertex))
        self.wait(vertex, member := Member(group, vertex.dtype, operation, (*sources,), None, span))
        for x in self.exclusive.intersection(inputs):
            self.note_reader(x, member)

    def _group_for(self, vertex: Vertex, span: int) -> Group:
        """Merge the groups that a vertex's inputs wait in, and record those that don't fit."""
        if self.waiting.keys().isdisjoint(vertex.inputs):
            return (span == 1 and self._sibling_group(vertex)) or Group(vertex.size * span, span)
        group = None
        for x in vertex.inputs:
            if (member := self.waiting.get(x)) and member.group is not group:
                if not (member.group.can_absorb(group) if group else member.group.has_room()):
                    self.record(member.group)
                    continue
                if group:
                    member.group.absorb(group)
                group = member.group
        return group or Group(vertex.size * span, span)

    def _ready_inputs(self, vertex: Vertex) -> int:
        """Compute the inputs that can't share a chain with a vertex, and return its span there."""
        span = 1
        for x in vertex.inputs:
            if x in self.waiting:
                member = self.member(x)
                if not member or not (x.size == vertex.size or _repeats(member, x, vertex)):
                    self.array(x)
                elif x.size == vertex.size:
                    span = max(span, member.span)
        for x in vertex.inputs if span > 1 else ():
            if x in self.waiting and self.waiting[x].group.size != vertex.size * span:
                self.array(x)
        return span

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
        for group in reversed(self._groups):
            if group.size == vertex.size and any(map(group.gathers, vertex.inputs)):
                return group if group.has_room() else None
        return None

    def _source(self, group: Group, x: Vertex, reader: Vertex) -> Member:
        shape = reader.shape
        if member := self.waiting.get(x):
            return member if x.size == reader.size else group.repeated(member)
        if x in self.registers:
            view = partial(self.recorder.register_view, self.registers[x], shape, x.dtype)
            return group.read((x, reader.size), view)
        if x.size == reader.size:
            return group.read(x, partial(self.array, x))
        return group.read((x, shape), lambda: repeated(self.array(x), shape))


def _repeats(member: Member, x: Vertex, reader: Vertex) -> bool:
    """Tell whether a reader broadcasts x along the very rows that its member stands for."""
    if member.span == 1 or member.group.size != reader.size or x.dtype.kind != "f":
        return False
    shape = (1,) * (len(reader.shape) - len(x.shape)) + x.shape
    rank = max(axis for axis, n in enumerate(shape) if n > 1) + 1
    return shape[:rank] == reader.shape[:rank]
