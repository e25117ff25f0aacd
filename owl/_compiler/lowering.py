"""Turn a subgraph into the executor's tasks, in one pass.

Each vertex is computed in registers, in a fused chain, as a view of another array, by a job or,
failing all those, by Python.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import nullcontext
from operator import attrgetter
from typing import Any, cast

from owl._compiler import borrowing, ordering, parts
from owl._compiler.chaining.chains import CACHED_BYTES
from owl._compiler.chaining.fusion import Group, Member, Operation, row_length
from owl._compiler.fading import fading
from owl._compiler.forms import Forms
from owl._compiler.kernels import ALIASES, JOBS, VIEWS, add_into, loop_for, scatter_into
from owl._compiler.linking import linked
from owl._compiler.loops import Body, record_loop
from owl._compiler.planner import reusable
from owl._compiler.recorder import MOVABLE_SIZES, Recorder
from owl._compiler.rewrites.rules import swaps_matrices
from owl._compiler.scalars.unrolling import MOST_ELEMENTS, registers_for, unrolled
from owl._core.runtime import control
from owl._core.runtime.executor import owner_of
from owl._ir.loops import Sweep
from owl._ir.vertex import Subgraph, Vertex
from owl._primitives.elementwise import Elementwise
from owl._primitives.indexing import gather, take_slice
from owl._primitives.sparse import lu_solve
from owl._tracing.several import MultiPrimitive
from owl.backends._native import native, systems
from owl.backends._native.layout import Array
from owl.backends._native.sparse import FactorCache

_UPDATES = ("scatter", "update_slice")
_SMALLEST_BURDEN = 64 << 10  # bytes that a small view should not keep alive


class Lowering(Forms):
    """The tasks for a subgraph, and the placeholders for its arguments, results and constants.

    The arguments at the positions `carried` are a loop's carries, whose next values are the first
    results. They may be overwritten, and `kept` tells which one's buffer each of those lies in.
    Derivatives flush their subnormal numbers from the vertices that `fade` onwards.
    """

    def __init__(
        self, subgraph: Subgraph, carried: range = range(0), fade: Collection[Vertex] = ()
    ) -> None:
        operands = list(itertools.chain.from_iterable(map(attrgetter("inputs"), subgraph.body)))
        self._tiny = {
            x: count
            for x in subgraph.body
            if x.size <= MOST_ELEMENTS and x.inputs and (x.shape or x.inputs[0].shape)
            if (count := registers_for(x))
        }
        count = len(subgraph.arguments) + len(subgraph.body) + len(operands)
        uses = Counter([*filter(attrgetter("shape"), operands), *subgraph.results])
        super().__init__(Recorder(count + sum(self._tiny.values())), uses)
        self.arguments = [self.recorder.empty(x.shape, x.dtype) for x in subgraph.arguments]
        self.constants = self.recorder.constants
        self.arrays.update(zip(subgraph.arguments, self.arguments, strict=True))
        self.exclusive.update(subgraph.arguments[i] for i in carried)
        self._returned = set(subgraph.results)
        self._given = set(map(id, self.arguments))
        self._several: dict[Vertex, list[Array]] = {}  # the results of a call that has several
        self._factors: dict[Vertex, Array] = {}
        self._caches: dict[Vertex, FactorCache] = defaultdict(FactorCache)  # by their entries
        self._copied_slices = _slices_to_copy(subgraph)
        self._gathers = Counter(
            [x.inputs[0] for x in subgraph.body if x.primitive is gather and x not in self._tiny]
        )
        self._fading = fading(subgraph, fade)
        self._lenders: dict[Vertex, Vertex] = {}  # by an alias that is only gathered from

        body: Iterable[Vertex] = subgraph.body
        if large := {x for x in uses if x.size * x.dtype.itemsize >= CACHED_BYTES}:
            self.unfused = ordering.unfused(subgraph.body, large) | self._returned
            body = ordering.in_few_passes(subgraph.body, large)
        for vertex in body:
            if not vertex.shape and vertex.inputs and (operation := loop_for(vertex)):
                self.scalar(vertex, operation)  # such code is long, so it takes the shortest way
            elif not self.is_lowered(vertex):
                self._lower(vertex)
        results = list(map(self.array, subgraph.results))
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

    def _lower(self, vertex: Vertex) -> None:
        name = vertex.primitive.name
        if vertex.size == 0 and vertex.primitive.can_fail:
            self._callback(vertex)
        elif vertex.size == 0:
            self.arrays[vertex] = self.recorder.empty(vertex.shape, vertex.dtype)
        elif vertex in self._tiny:
            self._unroll(vertex)
        elif vertex.inputs and (operation := loop_for(vertex)):
            if name == "checked" and vertex in self._returned and vertex.inputs[0] in self.arrays:
                self._check_where_it_lies(vertex, operation)
            elif vertex in self._fading and vertex.size > 1:
                self.elementwise(vertex, ("flushing_product", 4))
            else:
                self.elementwise(vertex, operation)
        elif name in _LOWERINGS:
            _LOWERINGS[name](self, vertex)
        elif isinstance(vertex.primitive, Elementwise) and (step := borrowing.step_for(vertex)):
            self.elementwise(vertex, step)
        elif isinstance(vertex.primitive, Elementwise):
            operands = map(self.array, vertex.inputs)
            self._own_or_call_back(vertex, borrowing.elementwise(self.recorder, vertex, *operands))
        else:
            self._callback(vertex)
        for x in vertex.inputs:
            self.uses[x] = self.uses.get(x, 0) - 1  # numbers weren't counted
            if x in self._lenders and not self.uses[x]:
                self.uses[self._lenders.pop(x)] -= 1
        if vertex in self.waiting:
            self.limit_waiting(self.waiting[vertex])

    def _constant(self, vertex: Vertex) -> None:
        if vertex.size == 1 and vertex.dtype.itemsize in MOVABLE_SIZES:
            number = native.asarray(vertex.value, vertex.dtype).reshape(())
            self.registers[vertex] = self.recorder.number(number)
        else:
            array = self.arrays[vertex] = native.asarray(vertex.value, vertex.dtype)
            self.constants[id(owner_of(array))] = owner_of(array)

    def _alias(self, vertex: Vertex) -> None:
        (x,) = vertex.inputs
        if x in self.registers:
            self.registers[vertex] = self.registers[x]
        elif member := self.member(x):
            self.wait(vertex, member)
        else:
            self.arrays[vertex] = self.recorder.reshape(self.array(x), vertex.shape)
            if x in self.exclusive and self._gathers[vertex] == self.uses[vertex] > 0:
                self._lenders[vertex] = x  # which may be overwritten again after those gathers
                self.uses[x] += 1
                return
            if x in self.exclusive and self.uses[x] == 1 and x not in self.fused_readers:
                self.exclusive.add(vertex)
            self.exclusive.discard(x)

    def _check_where_it_lies(self, vertex: Vertex, operation: Operation) -> None:
        """Look for inf and NaN in a result, such as a layer's gradient, and spare it a copy."""
        group, (x,) = Group(vertex.size), vertex.inputs
        Member(group, vertex.dtype, operation, (group.read(x, lambda: self.arrays[x]),))
        self.record(group)
        self._alias(vertex)

    def _view(self, vertex: Vertex) -> None:
        (x,) = vertex.inputs
        view = VIEWS[vertex.primitive.name](self.array(x), **vertex.settings)
        if view.size == 1 and view.itemsize in MOVABLE_SIZES:
            self.registers[vertex] = self.loaded(view)
        elif vertex.primitive is take_slice and (x in self._copied_slices or self._burdens(view)):
            self.own(vertex, self.recorder.copy(view))
        else:
            self.arrays[vertex] = view
            self.exclusive.discard(x)

    def _burdens(self, view: Array) -> bool:
        """Tell whether a view would keep a far larger intermediate array alive."""
        owner = owner_of(view)
        is_large = owner.nbytes > max(_SMALLEST_BURDEN, 8 * view.nbytes)
        return is_large and id(owner) not in self._given and id(owner) not in self.constants

    def _cast(self, vertex: Vertex) -> None:
        (self._alias if vertex.dtype == vertex.inputs[0].dtype else self._callback)(vertex)

    def _job(self, vertex: Vertex) -> None:
        operands = list(map(self.array, vertex.inputs))
        with self.recorder.flushing() if vertex in self._fading else nullcontext():
            out = JOBS[vertex.primitive.name](self.recorder, *operands, **vertex.settings)
        self._own_or_call_back(vertex, out)

    def _own_or_call_back(self, vertex: Vertex, out: Any) -> None:
        if out is NotImplemented:
            self._callback(vertex)
        elif vertex.is_call:
            self._several[vertex] = out
        else:
            self.own(vertex, out)

    def _callback(self, vertex: Vertex) -> None:
        primitive, operands = vertex.primitive, list(map(self.array, vertex.inputs))
        if vertex.is_call:
            outs = self._results_of(vertex)
        else:
            outs = [self.recorder.empty(vertex.shape, vertex.dtype)]
            self.own(vertex, outs[0])
        self.recorder.call_back(primitive, vertex.settings, operands, outs)

    def _results_of(self, call: Vertex) -> list[Array]:
        specs = cast(MultiPrimitive, call.primitive).specs(call.inputs, call.settings)
        self._several[call] = [self.recorder.empty(x.shape, x.dtype) for x in specs]
        return self._several[call]

    def _loop(self, call: Vertex) -> None:
        def compiled(sweep: Sweep) -> Body:
            fade = sweep.body.arguments if call in self._fading else ()
            body = Lowering(sweep.body, sweep.carried, fade)
            self.recorder.callbacks += body.recorder.callbacks
            written = body.results[body.kept.count(None) :]
            pairs = reusable(body.recorder.tasks, written, body.arguments[sweep.carried.stop :])
            program, _ = linked(body.recorder, body.arguments, body.results)
            return Body(control.Sweep(program, sweep.constants, body.kept), pairs)

        operands = list(map(self.array, call.inputs))
        record_loop(self.recorder, call.settings, operands, self._results_of(call), compiled)

    def _result(self, vertex: Vertex) -> None:
        self.own(vertex, self._several[vertex.inputs[0]][vertex.settings["position"]])

    def _by_factors(self, vertex: Vertex) -> None:
        """Work from a matrix's LU factors, which all that uses it or its transpose shares."""
        a, *sides = vertex.inputs
        if not systems.can_factorise(a):
            self._callback(vertex)
            return
        is_transposed = swaps_matrices(a)
        source = a.inputs[0] if is_transposed else a
        if source not in self._factors:
            array = self.array(a)
            self._factors[source] = systems.factorised(
                self.recorder, array.mT if is_transposed else array
            )
        kernel = systems.BY_FACTORS[vertex.primitive.name]
        factors, arrays = self._factors[source], map(self.array, sides)
        self.own(vertex, kernel(self.recorder, factors, is_transposed, vertex.dtype, *arrays))

    def _sparse_solve(self, vertex: Vertex) -> None:
        """Call SciPy back. The program keeps each matrix's latest factors, for all its systems."""
        solve = lu_solve.keeping(self._caches[vertex.inputs[0]])
        operands = list(map(self.array, vertex.inputs))
        self.own(vertex, out := self.recorder.empty(vertex.shape, vertex.dtype))
        self.recorder.call_back(solve, vertex.settings, operands, [out])

    def _unroll(self, vertex: Vertex) -> None:
        registers = self.elements[vertex] = unrolled(self.recorder, vertex, self.elements_of)
        if registers.size == 1:
            (self.registers[vertex],) = self.recorder.demand([registers.item()])

    def _reduction(self, vertex: Vertex) -> None:
        (x,) = vertex.inputs
        if vertex.dtype.kind != "f":
            self._job(vertex)
            return
        member = self.member(x, x.size)
        is_plain = x in self.arrays and self.arrays[x].flags.c_contiguous
        if not member and is_plain and row_length(vertex):  # start a chain for what follows
            member = Group(x.size).read(x, lambda: self.arrays[x])
        if member and (fold := member.group.fold(member, vertex)):
            self.wait(vertex, fold)
            self.note_reader(x, fold)
        elif member and member.group.take_reduction(member, vertex):
            self.waiting[vertex] = member
        else:
            self._job(vertex)

    def _assemble(self, vertex: Vertex) -> None:
        (parts.assemble if vertex.dtype.kind == "f" else Lowering._callback)(self, vertex)

    def _update_slice(self, vertex: Vertex) -> None:
        x, values = vertex.inputs
        out = self._overwritable(x)
        parts.place(self, values, out[*vertex.settings["index"], ...])
        self.own(vertex, out)

    def _scatter(self, vertex: Vertex) -> None:
        if vertex.dtype.itemsize not in MOVABLE_SIZES:
            self._callback(vertex)
            return
        x, indices, values = vertex.inputs
        out = self._overwritable(x)
        if values.size:
            scatter_into(self.recorder, out, self.array(indices), self.array(values))
        self.own(vertex, out)

    def _add_rows(self, vertex: Vertex) -> None:
        x, values, indices = vertex.inputs
        out = self._overwritable(x)
        add_into(self.recorder, out, self.array(indices), self.array(values), onto=True)
        self.own(vertex, out)

    def _overwritable(self, x: Vertex) -> Array:
        """Return x's own buffer if this is its last use, and else a copy."""
        while self._copied_slices.get(x):  # slices that come later must be read first
            reader = self._copied_slices[x].pop()
            if not self.is_lowered(reader):
                self._lower(reader)
        out = self.array(x)
        if x in self.exclusive and self.uses[x] == 1 and out.flags.c_contiguous:
            for member in self.fused_readers.pop(x, ()):
                if member.group.members:
                    self.record(member.group)
            if x in self.exclusive:  # unless those have left something to compute from it
                return out
        return self.recorder.copy(out)


# By primitive, for what is neither tiny nor has a vector loop. The rest calls back.
_LOWERINGS: dict[str, Callable[[Lowering, Vertex], None]] = {
    **dict.fromkeys(JOBS, Lowering._job),
    **dict.fromkeys(systems.BY_FACTORS, Lowering._by_factors),
    **dict.fromkeys(ALIASES, Lowering._alias),
    **dict.fromkeys(VIEWS, Lowering._view),
    **dict.fromkeys(ordering.REDUCTIONS, Lowering._reduction),
    "add_rows": Lowering._add_rows,
    "assemble": Lowering._assemble,
    "cast": Lowering._cast,
    "concatenate": parts.concatenate,
    "constant": Lowering._constant,
    "join_parts": parts.join_parts,
    "result": Lowering._result,
    "scan": Lowering._loop,
    "scatter": Lowering._scatter,
    "sparse_solve": Lowering._sparse_solve,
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
