"""From a subgraph to a program: optimise, lower, plan and link."""

from dataclasses import dataclass
from functools import partial

from owl._compiler.inlining import inlined
from owl._compiler.kernels import ALIASES, VIEWS
from owl._compiler.lowering import Lowering
from owl._compiler.mending import Mender
from owl._compiler.planner import aligned, plan_arena
from owl._compiler.recorder import Callback
from owl._compiler.rules import optimised
from owl._core.runtime.executor import Program, owner_of
from owl._ir.vertex import Subgraph, Vertex, collector_paused


@dataclass(frozen=True)
class Plan:
    """How a graph runs. The memory is that of its intermediate arrays alone."""

    __module__ = "owl.graph"

    peak_bytes: int
    """The size of the arena, in which they share space by lifetime, or are fused away."""
    unshared_bytes: int
    """What they would take if each had a buffer of its own."""
    callbacks: tuple[str, ...]
    """The primitives that Python computes, in running order. Each costs microseconds."""


@collector_paused()
def build(subgraph: Subgraph, *, is_careful: bool = False) -> tuple[Program, Plan]:
    """Make the program that maps a subgraph's arguments to its results."""
    mender = None if is_careful else Mender(subgraph, lambda twin: build(twin, is_careful=True)[0])
    # A rewrite takes microseconds, and on single numbers it saves a nanosecond or two.
    if any(map(_computes_on_arrays, subgraph.body)):
        subgraph = inlined(subgraph, partial(optimised, to_run=True))
    lowering = Lowering(subgraph)
    recorder, constants = lowering.recorder, list(lowering.constants.values())

    regions = [
        recorder.registers,
        *lowering.arguments,
        *map(owner_of, lowering.results),
        *constants,
    ]
    places = {id(owner): (region, 0) for region, owner in enumerate(regions)}
    offsets, peak_bytes = plan_arena(recorder.tasks, places)
    start = aligned(recorder.registers.nbytes)
    places |= {buffer: (0, start + offset) for buffer, offset in offsets.items()}

    tasks = [task.work for task in recorder.tasks]
    callbacks = [task for task in tasks if isinstance(task, Callback)]
    for callback in callbacks:
        callback.link(places)
    inputs, outputs = (
        [(vertex.shape, vertex.dtype) for vertex in vertices]
        for vertices in (subgraph.arguments, subgraph.results)
    )
    program = Program(
        tasks,
        places,
        start + peak_bytes,
        recorder.registers,
        inputs,
        outputs,
        constants,
        mender,
    )
    names = tuple(callback.primitive.name for callback in callbacks)
    return program, Plan(peak_bytes, _unshared_bytes(subgraph), names)


def _computes_on_arrays(vertex: Vertex) -> bool:
    """Tell whether a vertex does more than real scalar arithmetic, or moving single elements."""
    if not vertex.inputs or not (vertex.shape or vertex.inputs[0].shape):
        return vertex.dtype.kind == "c" or vertex.is_call
    name = vertex.primitive.name
    if name == "varying":
        return False
    return not (vertex.size == 1 and name in ("slice", "reshape")) and not (
        name in ("assemble", "concatenate") and all(x.size == 1 for x in vertex.inputs)
    )


def _unshared_bytes(subgraph: Subgraph) -> int:
    results, free = set(subgraph.results), {*ALIASES, *VIEWS}
    return sum(
        aligned(vertex.size * vertex.dtype.itemsize)
        for vertex in subgraph.body
        if vertex.shape
        and vertex.inputs
        and vertex.primitive.name not in free
        and vertex not in results
    )
