"""From a subgraph to a program: optimise, lower, plan and link."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from owl._compiler.fading import guarded
from owl._compiler.kernels import ALIASES, VIEWS
from owl._compiler.linking import linked
from owl._compiler.lowering import Lowering
from owl._compiler.mending import Mender
from owl._compiler.planner import aligned
from owl._compiler.products.blocking import blocked
from owl._compiler.products.hoisting import hoisted
from owl._compiler.rewrites.inlining import inlined
from owl._core.runtime.executor import Program
from owl._ir.vertex import Subgraph, Vertex, collector_paused
from owl._tracing.values import FLOAT64
from owl._util.settings import is_exact
from owl.backends._native import native
from owl.backends._native.elementwise import alarm
from owl.backends._selection import using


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


@collector_paused
def build(subgraph: Subgraph) -> tuple[Program, Plan]:
    """Make the program that maps a subgraph's arguments to its results."""
    return _built(subgraph, Mender(subgraph, lambda twin: _built(twin)[0]))


@collector_paused
def build_kernel(subgraph: Subgraph) -> Program:
    """Make a program that leaves 0 * inf to its caller, as any kernel does."""
    return _built(subgraph, alarm=alarm)[0]


def _built(
    subgraph: Subgraph, mender: Mender | None = None, alarm: Callable[[], None] | None = None
) -> tuple[Program, Plan]:
    # A rewrite takes microseconds, and on single numbers it saves a nanosecond or two.
    if any(map(_needs_rewriting, subgraph.body)):
        subgraph = inlined(subgraph)
        with using(native, FLOAT64):
            subgraph = subgraph if is_exact() else hoisted(blocked(subgraph))
    with_guards, sweeps = (subgraph, []) if is_exact() else guarded(subgraph)
    if not sweeps:
        return _lowered(subgraph, [], mender, alarm)
    unflushed = cache(lambda: _lowered(subgraph, [], mender, alarm)[0])
    return _lowered(with_guards, sweeps, lambda *arguments: unflushed()(*arguments))


@collector_paused
def _lowered(
    subgraph: Subgraph,
    fade: list[Vertex],
    on_singular: Callable[..., Any] | None,
    alarm: Callable[[], None] | None = None,
) -> tuple[Program, Plan]:
    lowering = Lowering(subgraph, fade=fade)
    recorder = lowering.recorder
    program, peak_bytes = linked(recorder, lowering.arguments, lowering.results, on_singular, alarm)
    return program, Plan(peak_bytes, _unshared_bytes(subgraph), tuple(recorder.callbacks))


def _needs_rewriting(vertex: Vertex) -> bool:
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
