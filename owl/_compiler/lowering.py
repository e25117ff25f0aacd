"""Turn a subgraph into the executor's tasks, in one pass.

Each vertex ends up in one of three forms. A single number or a tiny array lies in registers. A
rearrangement is a view of another array. An elementwise result waits in a group until something
that can't join the group needs it. All else is computed by a job or, failing that, by Python.

A vertex may read only the arrays of its own inputs, since an array's last use may overwrite it.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from operator import attrgetter
from typing import Any, cast

import numpy as np

from owl._compiler import borrowing
from owl._compiler.fusion import Borrowed, Group, Member, Operation
from owl._compiler.kernels import ALIASES, JOBS, VIEWS, loop_for, scatter_into
from owl._compiler.linking import linked
from owl._compiler.loops import record_loop
from owl._compiler.recorder import MOVABLE_SIZES, Recorder
from owl._compiler.rules import swaps_matrices
from owl._compiler.unrolling import registers_for, unrolled
from owl._core.runtime import control
from owl._core.runtime.executor import owner_of
from owl._ir.loops import Sweep
from owl._ir.vertex import CONSTANT, Subgraph, Vertex
from owl._primitives.elementwise import Elementwise
from owl._primitives.indexing import take_slice
from owl._tracing.several import MultiPrimitive
from owl.backends._native import native, systems
from owl.backends._native.layout import Array
from owl.backends._protocol import Index

_UPDATES = ("scatter", "update_slice")
_MOST_WAITING_GROUPS = 6
_MOST_TILES = 16  # as each pair is compared
_SMALLEST_BURDEN = 64 << 10  # bytes that a small view should not keep alive


class Lowering:
    """The tasks for a subgraph, and the placeholders for its arguments, results and constants.

    The arguments at the positions `carried` are a loop's carries, whose next values are the first
    results. They may be overwritten, and `kept` tells which one's buffer each of those lies in.
    """

    def __init__(self, subgraph: Subgraph, carried: range = range(0)) -> None:
        operands = list(itertools.chain.from_iterable(map(attrgetter("inputs"), subgraph.body)))
        arrays = (x for x in subgraph.body if x.shape or (x.inputs and x.inputs[0].shape))
        self._tiny = {x: count for x in arrays if (count := registers_for(x))}
        count = len(subgraph.arguments) + len(subgraph.body) + len(operands)
        self.recorder = Recorder(count + sum(self._tiny.values()))
        self.arguments = [self.recorder.empty(x.shape, x.dtype) for x in subgraph.arguments]
        self.constants = self.recorder.constants
        self._given = set(map(id, self.arguments))

        self._arrays = dict(zip(subgraph.arguments, self.arguments, strict=True))
        self._registers: dict[Vertex, int] = {}
        self._elements: dict[Vertex, Array] = {}  # the registers of tiny arrays
        self._several: dict[Vertex, list[Array]] = {}  # the results of a call that has several
        self._factors: dict[Vertex, Array] = {}
        self._waiting: dict[Vertex, Member] = {}  # a reduction waits on the member it reduces
        self._groups: list[Group] = []  # those that wait, by when they last grew
        # Those whose buffers no other vertex has a view of.
        self._exclusive = {subgraph.arguments[i] for i in carried}
        self._fused_readers: dict[Vertex, list[Member]] = defaultdict(list)
        self._uses = Counter(filter(attrgetter("shape"), operands))
        self._uses.update(subgraph.results)
        self._copied_slices = _slices_to_copy(subgraph)

        for vertex in subgraph.body:
            if not vertex.shape and vertex.inputs and (operation := loop_for(vertex)):
                self._scalar(vertex, operation)  # such code is long, so it takes the shortest way
            elif not self._is_lowered(vertex):
                self._lower(vertex)
        results = list(map(self._array, subgraph.results))
        self.kept = _kept(results[: len(carried)], [self.arguments[i] for i in carried])
        fresh = [y for y, kept in itertools.zip_longest(results, self.kept) if kept is None]
        self.results = self._separate(fresh)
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

    def _is_lowered(self, vertex: Vertex) -> bool:
        return vertex in self._registers or vertex in self._arrays or vertex in self._elements

    def _lower(self, vertex: Vertex) -> None:
        name = vertex.primitive.name
        if vertex.size == 0 and vertex.primitive.can_fail:
            self._callback(vertex)
        elif vertex.size == 0:
            self._arrays[vertex] = self.recorder.empty(vertex.shape, vertex.dtype)
        elif vertex in self._tiny:
            self._unroll(vertex)
        elif vertex.inputs and (operation := loop_for(vertex)):
            self._elementwise(vertex, operation)
        elif name in _LOWERINGS:
            _LOWERINGS[name](self, vertex)
        elif isinstance(vertex.primitive, Elementwise) and (step := borrowing.step_for(vertex)):
            self._elementwise(vertex, step)
        elif isinstance(vertex.primitive, Elementwise):
            operands = map(self._array, vertex.inputs)
            self._own_or_call_back(vertex, borrowing.elementwise(self.recorder, vertex, *operands))
        else:
            self._callback(vertex)
        for x in vertex.inputs:
            self._uses[x] -= 1
        if vertex in self._waiting:
            self._limit_waiting(self._waiting[vertex])

    def _array(self, vertex: Vertex) -> Array:
        if vertex in self._waiting:
            self._record(self._waiting[vertex].group)
        if vertex in self._arrays:
            return self._arrays[vertex]
        if vertex not in self._registers:
            self._own(vertex, out := self.recorder.empty(vertex.shape, vertex.dtype))
            self.recorder.store(out, self._elements[vertex].ravel().tolist())
            return out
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
            number = native.asarray(vertex.value, vertex.dtype).reshape(())
            self._registers[vertex] = self.recorder.number(number)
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

    def _cast(self, vertex: Vertex) -> None:
        (self._alias if vertex.dtype == vertex.inputs[0].dtype else self._callback)(vertex)

    def _job(self, vertex: Vertex) -> None:
        operands = map(self._array, vertex.inputs)
        out = JOBS[vertex.primitive.name](self.recorder, *operands, **vertex.settings)
        self._own_or_call_back(vertex, out)

    def _own_or_call_back(self, vertex: Vertex, out: Any) -> None:
        if out is NotImplemented:
            self._callback(vertex)
        else:
            self._own(vertex, out)

    def _callback(self, vertex: Vertex) -> None:
        primitive, operands = vertex.primitive, list(map(self._array, vertex.inputs))
        if vertex.is_call:
            outs = self._results_of(vertex)
        else:
            outs = [self.recorder.empty(vertex.shape, vertex.dtype)]
            self._own(vertex, outs[0])
        self.recorder.call_back(primitive, vertex.settings, operands, outs)

    def _results_of(self, call: Vertex) -> list[Array]:
        specs = cast(MultiPrimitive, call.primitive).specs(call.inputs, call.settings)
        self._several[call] = [self.recorder.empty(x.shape, x.dtype) for x in specs]
        return self._several[call]

    def _loop(self, call: Vertex) -> None:
        def compiled(sweep: Sweep) -> control.Sweep:
            body = Lowering(sweep.body, sweep.carried)
            self.recorder.callbacks += body.recorder.callbacks
            program, _ = linked(body.recorder, body.arguments, body.results)
            return control.Sweep(program, sweep.constants, body.kept)

        operands = list(map(self._array, call.inputs))
        record_loop(self.recorder, call.settings, operands, self._results_of(call), compiled)

    def _result(self, vertex: Vertex) -> None:
        self._own(vertex, self._several[vertex.inputs[0]][vertex.settings["position"]])

    def _by_factors(self, vertex: Vertex) -> None:
        """Work from a matrix's LU factors, which all that uses it or its transpose shares."""
        a, *sides = vertex.inputs
        if not systems.can_factorise(a):
            self._callback(vertex)
            return
        is_transposed = swaps_matrices(a)
        source = a.inputs[0] if is_transposed else a
        if source not in self._factors:
            array = self._array(a)
            self._factors[source] = systems.factorised(
                self.recorder, array.mT if is_transposed else array
            )
        kernel = systems.BY_FACTORS[vertex.primitive.name]
        factors, arrays = self._factors[source], map(self._array, sides)
        self._own(vertex, kernel(self.recorder, factors, is_transposed, vertex.dtype, *arrays))

    # Tiny arrays

    def _unroll(self, vertex: Vertex) -> None:
        registers = self._elements[vertex] = unrolled(self.recorder, vertex, self._elements_of)
        if registers.size == 1:
            (self._registers[vertex],) = self.recorder.demand([registers.item()])

    def _elements_of(self, x: Vertex) -> Array:
        if x not in self._elements:
            if x.size == 1:
                registers = [self._register(x)]
            elif x.primitive is CONSTANT:
                registers = [self.recorder.number(np.asarray(y)) for y in self._arrays[x].flat]
            else:
                registers = self.recorder.load(self._array(x))
            self._elements[x] = np.reshape(registers, x.shape)
        return self._elements[x]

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

    def _elementwise(self, vertex: Vertex, operation: Operation) -> None:
        size = vertex.size
        if size == 1 and not isinstance(operation, Borrowed):
            self._scalar(vertex, operation)
            return
        for x in vertex.inputs:
            if x in self._waiting and not self._member(x, size):
                self._array(x)
        group = self._sibling_group(vertex) or Group(size)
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

    def _sibling_group(self, vertex: Vertex) -> Group | None:
        """Find a group that already gathers one of the operands, which is slow to do twice."""
        if not any(x in self._waiting for x in vertex.inputs):
            for group in reversed(self._groups):
                if group.size == vertex.size and any(map(group.gathers, vertex.inputs)):
                    return group if group.can_absorb(Group(0)) else None
        return None

    def _source(self, group: Group, x: Vertex, shape: tuple[int, ...]) -> Member:
        if x in self._waiting:
            return self._waiting[x]
        if x in self._registers:
            register = self._registers[x]
            return group.read(x, partial(self.recorder.register_view, register, shape, x.dtype))
        if x.size == group.size:
            return group.read(x, partial(self._array, x))
        return group.read((x, shape), lambda: np.broadcast_to(self._array(x), shape))

    def _reduction(self, vertex: Vertex) -> None:
        (x,) = vertex.inputs
        member = self._member(x, x.size) if vertex.dtype.kind == "f" else None
        if member and member.group.take_reduction(member, vertex):
            self._waiting[vertex] = member
        else:
            self._job(vertex)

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
        elif x in self._elements and not adding:
            self.recorder.store(out, self._elements[x].ravel().tolist())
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

    def _place_apart(self, pairs: Iterable[tuple[Vertex, Array]]) -> None:
        """Write vertices to views that don't overlap. Those of one group take one chain."""
        fused, others = [], []
        for x, out in pairs:
            if member := self._member(x, out.size):
                member.group.stores.append((member, out))
                fused.append((x, member.group))
            else:
                others.append((x, out))
        self._uses.subtract(x for x, _ in fused)  # these uses need no buffers of their own
        for group in dict.fromkeys(group for _, group in fused):
            self._record(group)
        self._uses.update(x for x, _ in fused)
        for x, out in others:
            self._place(x, out)

    def _join_parts(self, vertex: Vertex) -> None:
        out = self.recorder.empty(vertex.shape, vertex.dtype)
        self._place_apart(zip(vertex.inputs, (out.real, out.imag), strict=True))
        self._own(vertex, out)

    def _update_slice(self, vertex: Vertex) -> None:
        x, values = vertex.inputs
        out = self._overwritable(x)
        self._place(values, out[*vertex.settings["index"], ...])
        self._own(vertex, out)

    def _scatter(self, vertex: Vertex) -> None:
        if vertex.dtype.itemsize not in MOVABLE_SIZES:
            self._callback(vertex)
            return
        x, indices, values = vertex.inputs
        out = self._overwritable(x)
        if values.size:
            scatter_into(self.recorder, out, self._array(indices), self._array(values))
        self._own(vertex, out)

    def _overwritable(self, x: Vertex) -> Array:
        """Return x's own buffer if this is its last use, and else a copy."""
        while self._copied_slices.get(x):  # slices that come later must be read first
            reader = self._copied_slices[x].pop()
            if not self._is_lowered(reader):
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
        axis = vertex.settings["axis"]
        ends = itertools.accumulate((x.shape[axis] for x in vertex.inputs), initial=0)
        parts = (out[*[slice(None)] * axis, slice(*run)] for run in itertools.pairwise(ends))
        self._place_apart(zip(vertex.inputs, parts, strict=True))
        self._own(vertex, out)

    def _assemble(self, vertex: Vertex) -> None:
        if vertex.dtype.kind != "f":
            self._callback(vertex)
            return
        out, indices = self.recorder.empty(vertex.shape, vertex.dtype), vertex.settings["indices"]
        pairs = [(x, out[*index, ...]) for x, index in zip(vertex.inputs, indices, strict=True)]
        if _are_tiles([view for _, view in pairs], out):
            self._place_apart(pairs)
        else:
            covers_most = 2 * vertex.inputs[0].size > vertex.size
            for gap in _around(out, indices[0]) if covers_most else [out]:
                self.recorder.fill_with_zeros(gap)
            for i, (piece, view) in enumerate(pairs):
                self._place(piece, view, adding=i > 0)
        self._own(vertex, out)


# By primitive, for what is neither tiny nor has a vector loop. The rest calls back.
_LOWERINGS: dict[str, Callable[[Lowering, Vertex], None]] = {
    **dict.fromkeys(JOBS, Lowering._job),
    **dict.fromkeys(systems.BY_FACTORS, Lowering._by_factors),
    **dict.fromkeys(ALIASES, Lowering._alias),
    **dict.fromkeys(VIEWS, Lowering._view),
    **dict.fromkeys(("max", "min", "sum"), Lowering._reduction),
    "assemble": Lowering._assemble,
    "cast": Lowering._cast,
    "concatenate": Lowering._concatenate,
    "constant": Lowering._constant,
    "join_parts": Lowering._join_parts,
    "result": Lowering._result,
    "scan": Lowering._loop,
    "scatter": Lowering._scatter,
    "update_slice": Lowering._update_slice,
    "while_loop": Lowering._loop,
}


def _kept(results: list[Array], carries: list[Array]) -> list[int | None]:
    """For each result, find the carry whose whole buffer it is, unless an earlier one has that."""
    free = {id(x): i for i, x in enumerate(carries)}
    return [
        free.pop(id(owner_of(y)), None)
        if y.flags.c_contiguous and y.nbytes == owner_of(y).nbytes
        else None
        for y in results
    ]


def _are_tiles(views: list[Array], array: Array) -> bool:
    """Tell whether a few views cover each of an array's elements exactly once."""
    if len(views) > _MOST_TILES or sum(view.size for view in views) != array.size:
        return False
    return not any(itertools.starmap(np.shares_memory, itertools.combinations(views, 2)))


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
