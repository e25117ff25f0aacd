"""Turn a subgraph into the executor's tasks, in one pass.

Each vertex ends up in one of three forms. A single number is a register. A rearrangement is a
view of another array. An elementwise result waits in a group until something that can't join the
group needs it. All else is computed by a kernel's job or, failing that, by Python.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from operator import attrgetter

import numpy as np

from owl._compiler.fusion import Group, Member
from owl._compiler.kernels import ALIASES, JOBS, VIEWS, loop_for, scatter_into
from owl._compiler.recorder import MOVABLE_SIZES, Callback, Recorder
from owl._core.runtime.executor import owner_of
from owl._ir.vertex import CONSTANT, Subgraph, Vertex
from owl._primitives.indexing import take_slice
from owl.backends._native import native
from owl.backends._native.layout import Array
from owl.backends._protocol import Index

_UPDATES = ("scatter", "update_slice")
_MOST_WAITING_GROUPS = 6
_SMALLEST_BURDEN = 64 << 10  # bytes that a small view should not keep alive


class Lowering:
    """The tasks for a subgraph, and the stand-ins for its arguments, results and constants."""

    def __init__(self, subgraph: Subgraph) -> None:
        operands = list(itertools.chain.from_iterable(map(attrgetter("inputs"), subgraph.body)))
        self.recorder = Recorder(len(subgraph.arguments) + len(subgraph.body) + len(operands))
        self.arguments = [self.recorder.empty(x.shape, x.dtype) for x in subgraph.arguments]
        self.constants = self.recorder.constants
        self._given = set(map(id, self.arguments))

        self._arrays = dict(zip(subgraph.arguments, self.arguments, strict=True))
        self._registers: dict[Vertex, int] = {}
        self._waiting: dict[Vertex, Member] = {}  # a reduction waits on the member it reduces
        self._groups: list[Group] = []  # those that wait, by when they last grew
        self._exclusive: set[Vertex] = set()  # whose buffers no other vertex has a view of
        self._fused_readers: dict[Vertex, list[Member]] = defaultdict(list)
        self._uses = Counter(filter(attrgetter("shape"), operands))
        self._uses.update(subgraph.results)
        self._copied_slices = _slices_to_copy(subgraph)

        for vertex in subgraph.body:
            if not vertex.shape and vertex.inputs and (operation := loop_for(vertex)):
                self._scalar(vertex, operation)  # such code is long, so it takes the shortest way
            elif vertex not in self._registers and vertex not in self._arrays:
                self._lower(vertex)
        self.results = self._separate(list(map(self._array, subgraph.results)))
        self.recorder.end_scalar_code()

    def _separate(self, results: list[Array]) -> list[Array]:
        """Give each result a whole buffer that nothing else has."""
        taken = {*self._given, *self.constants, id(self.recorder.registers)}
        for i, result in enumerate(results):
            owner = owner_of(result)
            if id(owner) in taken or owner.nbytes != result.nbytes or not result.flags.c_contiguous:
                results[i] = owner = self.recorder.copy(result)
            taken.add(id(owner))
        return results

    def _lower(self, vertex: Vertex) -> None:
        name, size = vertex.primitive.name, vertex.size
        if size == 0 and name != "custom":  # the user's function may give more when it runs
            self._arrays[vertex] = self.recorder.empty(vertex.shape, vertex.dtype)
        elif vertex.primitive is CONSTANT:
            self._constant(vertex)
        elif operation := loop_for(vertex):
            self._elementwise(vertex, operation)
        elif name in ALIASES or (name == "cast" and vertex.dtype == vertex.inputs[0].dtype):
            self._alias(vertex)
        elif name in VIEWS:
            self._view(vertex)
        elif name == "update_slice":
            self._update_slice(vertex)
        elif name == "scatter" and vertex.dtype.itemsize in MOVABLE_SIZES:
            self._scatter(vertex)
        elif name == "concatenate":
            self._concatenate(vertex)
        elif name == "assemble" and vertex.dtype.kind == "f":
            self._assemble(vertex)
        elif name not in JOBS or vertex.dtype.kind != "f":
            self._callback(vertex)
        elif not self._joins_as_reduction(vertex):
            self._job(vertex)
        for x in vertex.inputs:
            self._uses[x] -= 1
        if vertex in self._waiting:
            self._limit_waiting(self._waiting[vertex])

    def _array(self, vertex: Vertex) -> Array:
        if vertex in self._waiting:
            self._record(self._waiting[vertex].group)
        if vertex in self._arrays:
            return self._arrays[vertex]
        return self.recorder.register_view(self._registers[vertex], vertex.shape, vertex.dtype)

    def _register(self, vertex: Vertex) -> int:
        if vertex not in self._registers:
            self._registers[vertex] = self._loaded(self._array(vertex))
        return self._registers[vertex]

    def _loaded(self, element: Array) -> int:
        register = self.recorder.new_register()
        self.recorder.move(register, element, element.itemsize)
        return register

    def _own(self, vertex: Vertex, array: Array) -> None:
        self._arrays[vertex] = array
        self._exclusive.add(vertex)

    def _constant(self, vertex: Vertex) -> None:
        if vertex.size == 1 and vertex.dtype.itemsize in MOVABLE_SIZES:
            self._registers[vertex] = self.recorder.new_register()
            self._array(vertex)[...] = native.asarray(vertex.value, vertex.dtype)
        else:
            array = self._arrays[vertex] = native.asarray(vertex.value, vertex.dtype)
            self.constants[id(owner_of(array))] = owner_of(array)

    def _scalar(self, vertex: Vertex, operation: tuple[str, int]) -> None:
        out = self._registers[vertex] = self.recorder.new_register()
        try:
            instruction = (*operation, out, *map(self._registers.__getitem__, vertex.inputs))
        except KeyError:
            instruction = (*operation, out, *map(self._register, vertex.inputs))
        self.recorder.code.append(instruction)

    def _alias(self, vertex: Vertex) -> None:
        (x,) = vertex.inputs
        if x in self._registers:
            self._registers[vertex] = self._registers[x]
        elif member := self._member(x, vertex.size):
            member.vertices[vertex] = None
            self._waiting[vertex] = member
        else:
            self._arrays[vertex] = self.recorder.reshape(self._array(x), vertex.shape)
            if x in self._exclusive and self._uses[x] == 1 and x not in self._fused_readers:
                self._exclusive.add(vertex)
            self._exclusive.discard(x)

    def _view(self, vertex: Vertex) -> None:
        (x,) = vertex.inputs
        view = VIEWS[vertex.primitive.name](self._array(x), **vertex.settings)
        if view.size == 1 and view.itemsize in MOVABLE_SIZES:
            self._registers[vertex] = self._loaded(view)
        elif vertex.primitive is take_slice and (x in self._copied_slices or self._burdens(view)):
            self._own(vertex, self.recorder.copy(view))
        else:
            self._arrays[vertex] = view
            self._exclusive.discard(x)

    def _burdens(self, view: Array) -> bool:
        """Tell whether a view would keep a far larger intermediate array alive."""
        owner = owner_of(view)
        is_large = owner.nbytes > max(_SMALLEST_BURDEN, 8 * view.nbytes)
        return is_large and id(owner) not in self._given and id(owner) not in self.constants

    def _job(self, vertex: Vertex) -> None:
        operands = map(self._array, vertex.inputs)
        self._own(vertex, JOBS[vertex.primitive.name](self.recorder, *operands, **vertex.settings))

    def _callback(self, vertex: Vertex) -> None:
        operands = list(map(self._array, vertex.inputs))
        out = self.recorder.empty(vertex.shape, vertex.dtype)
        self.recorder.run(Callback(partial(vertex.primitive, **vertex.settings), operands, out))
        self._own(vertex, out)

    # Fusion

    def _member(self, vertex: Vertex, size: int) -> Member | None:
        """Return a vertex's member, if it waits in a group of this size."""
        member = self._waiting.get(vertex)
        if member and member.group.size == size and vertex in member.vertices:
            return member
        return None

    def _record(self, group: Group) -> None:
        for vertex in [v for member in group.members for v in member.vertices]:
            del self._waiting[vertex]
        for _, reduction in group.reductions:
            del self._waiting[reduction.vertex]
        results = group.record(self.recorder, lambda v: self._uses[v] > 0 or not v.shape)
        group.members.clear()
        self._arrays.update(results)
        holders = Counter(id(owner_of(array)) for array in results.values())
        self._exclusive.update(
            v for v, array in results.items() if holders[id(owner_of(array))] == 1
        )

    def _limit_waiting(self, latest: Member) -> None:
        """Record the groups that would keep what they read alive for too long, or for nothing."""
        group = latest.group
        vertices = (v for member in reversed(group.members) for v in member.vertices)
        if not any(self._uses[vertex] for vertex in vertices):  # nothing more can join it
            self._record(group)
        others = [other for other in self._groups if other.members and other is not group]
        self._groups = [*others, group]
        if len(self._groups) > _MOST_WAITING_GROUPS:
            self._record(self._groups.pop(0))

    def _elementwise(self, vertex: Vertex, operation: tuple[str, int]) -> None:
        size = vertex.size
        if size == 1:
            self._scalar(vertex, operation)
            return
        for x in vertex.inputs:
            if x in self._waiting and not self._member(x, size):
                self._array(x)
        group = Group(size)
        for x in vertex.inputs:
            if (member := self._member(x, size)) and member.group is not group:
                if not member.group.can_absorb(group):
                    self._record(member.group)
                    continue
                member.group.absorb(group)
                group = member.group
        sources = tuple(self._source(group, x, vertex.shape) for x in vertex.inputs)
        self._waiting[vertex] = Member(group, vertex.dtype, operation, sources)
        self._waiting[vertex].vertices[vertex] = None
        for x in vertex.inputs:
            if x in self._exclusive:
                self._fused_readers[x].append(self._waiting[vertex])

    def _source(self, group: Group, x: Vertex, shape: tuple[int, ...]) -> Member:
        if x in self._waiting:
            return self._waiting[x]
        if x in self._registers:
            register = self._registers[x]
            return group.read(x, partial(self.recorder.register_view, register, shape, x.dtype))
        if x.size == group.size:
            return group.read(x, partial(self._array, x))
        return group.read((x, shape), lambda: np.broadcast_to(self._array(x), shape))

    def _joins_as_reduction(self, vertex: Vertex) -> bool:
        x = vertex.inputs[0]
        member = self._member(x, x.size) if vertex.primitive.name in ("sum", "max", "min") else None
        if member is None or not member.group.take_reduction(member, vertex):
            return False
        self._waiting[vertex] = member
        return True

    # Writing into parts of an array

    def _place(self, x: Vertex, out: Array, *, adding: bool = False) -> None:
        """Write a vertex's elements to a view of its shape, or add them to what is there."""
        itemsize = out.itemsize
        if out.size == 1 and itemsize in MOVABLE_SIZES:
            source = self._register(x)
            if adding:
                total = self._loaded(out)
                self.recorder.code.append(("add", itemsize, total, total, source))
                source = total
            self.recorder.move(out, source, itemsize)
        elif (adding and out.size) or self._member(x, out.size):
            member = self._member(x, out.size)
            if member is None:
                array = self._array(x)
                member = Group(out.size).read(x, lambda: array)
            group = member.group
            if adding:
                member = Member(
                    group, x.dtype, ("add", itemsize), (group.read(None, lambda: out), member)
                )
            group.stores.append((member, out))
            self._uses[x] -= 1  # this use needs no buffer of its own
            self._record(group)
            self._uses[x] += 1
        else:
            self.recorder.copy_to(out, self._array(x))

    def _update_slice(self, vertex: Vertex) -> None:
        x, values = vertex.inputs
        out = self._overwritable(x)
        self._place(values, out[*vertex.settings["index"], ...])
        self._own(vertex, out)

    def _scatter(self, vertex: Vertex) -> None:
        x, indices, values = vertex.inputs
        out = self._overwritable(x)
        if values.size:
            scatter_into(self.recorder, out, self._array(indices), self._array(values))
        self._own(vertex, out)

    def _overwritable(self, x: Vertex) -> Array:
        """Return x's own buffer if this is its last use, and else a copy."""
        while self._copied_slices.get(x):  # slices that come later must be read first
            reader = self._copied_slices[x].pop()
            if reader not in self._registers and reader not in self._arrays:
                self._lower(reader)
        out = self._array(x)
        if x in self._exclusive and self._uses[x] == 1 and out.flags.c_contiguous:
            for member in self._fused_readers.pop(x, ()):
                if member.group.members:
                    self._record(member.group)
            return out
        return self.recorder.copy(out)

    def _concatenate(self, vertex: Vertex) -> None:
        out = self.recorder.empty(vertex.shape, vertex.dtype)
        axis, start = vertex.settings["axis"], 0
        for x in vertex.inputs:
            self._place(x, out[(slice(None),) * axis + (slice(start, start + x.shape[axis]),)])
            start += x.shape[axis]
        self._own(vertex, out)

    def _assemble(self, vertex: Vertex) -> None:
        out, indices = self.recorder.empty(vertex.shape, vertex.dtype), vertex.settings["indices"]
        covers_most = 2 * vertex.inputs[0].size > vertex.size
        for gap in _around(out, indices[0]) if covers_most else [out]:
            self.recorder.fill_with_zeros(gap)
        for i, (piece, index) in enumerate(zip(vertex.inputs, indices, strict=True)):
            self._place(piece, out[*index, ...], adding=i > 0)
        self._own(vertex, out)


def _around(array: Array, index: Index) -> Iterator[Array]:
    """Yield views that cover all that lies outside ``array[index]``, and little else."""
    for axis, part in enumerate(index):
        cells = range(array.shape[axis])[part if isinstance(part, slice) else slice(part, part + 1)]
        front = (slice(None),) * axis
        if cells.step != 1:
            yield array
            return
        yield array[*front, : cells.start]
        yield array[*front, cells.stop :]


def _slices_to_copy(subgraph: Subgraph) -> dict[Vertex, list[Vertex]]:
    """Find the arrays that get updated and have only small slices, and list those slices.

    Copying the slices lets the update happen in place, so that filling n elements costs O(n).
    """
    updated = [v.inputs[0] for v in subgraph.body if v.primitive.name in _UPDATES]
    updated += [x.inputs[0] for x in updated if x.primitive.name == "reshape"]
    slices: dict[Vertex, list[Vertex]] = {x: [] for x in updated}
    for vertex in subgraph.body if slices else ():
        if vertex.primitive is take_slice and vertex.inputs[0] in slices:
            slices[vertex.inputs[0]].append(vertex)
    return {x: found for x, found in slices.items() if 2 * sum(v.size for v in found) <= x.size}
