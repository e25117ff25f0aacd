"""What every exporter does with a graph, whatever the format: checking it and replaying it."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from owl._ir.loops import Sweep
from owl._ir.vertex import KEY, Subgraph
from owl._tracing.values import FLOAT64, Value, dtype_of
from owl.backends._protocol import Backend
from owl.backends._selection import dtype_in_force, using
from owl.graph import Graph
from owl.graph._lazy import assigned

T = TypeVar("T")
# Runs a sweep from a carry over some lists of rows, backwards if asked. It gives the last carry,
# and the lists of its new rows.
Sweeper: TypeAlias = Callable[[Sweep, list[T], list[Any], bool], tuple[list[T], list[Any]]]


def output_names(g: Graph) -> list[str]:
    """Check that a graph can be exported, and name its outputs."""
    if not isinstance(g, Graph):
        raise TypeError(
            f"export_graph: expected an owl.graph.Graph, but got {type(g).__name__}; for a "
            "function, pass owl.compile(f).graph(*args)"
        )
    require_a_pure_function(g, "export_graph: ")
    outputs = [f"output_{i}" for i in range(len(g.outputs))]
    names = Counter([*(x.name for x in g.inputs), *outputs])
    if repeated := [name for name, count in names.items() if count > 1]:
        raise ValueError(f"export_graph: inputs and outputs need distinct names, unlike {repeated}")
    return outputs


def require_a_pure_function(g: Graph, prefix: str = "") -> None:
    """Refuse what only owl's own process can run."""
    if g.updates:
        reason = "updates; make those variables inputs, and their new values outputs"
    elif any(x.primitive is KEY for x in g._subgraph.arguments):
        reason = "random draws; give them an int seed, or pass the numbers as an input"
    elif "custom" in g._subgraph.names():
        reason = "a custom_op, which is Python code; write it with functions that owl can trace"
    else:
        return
    raise NotImplementedError(f"{prefix}a frozen graph can't hold {reason}")


def replayed(
    g: Graph, backend: Backend, inputs: Sequence[Value], *, with_care: bool = True
) -> list[Any]:
    """Compute a graph's outputs on a backend. Its other variables keep their present values.

    Without care, its derivatives are plain products, in which 0 * inf gives NaN.
    """
    subgraph = g._subgraph
    run = subgraph.replay if with_care else subgraph.run
    with using(backend, FLOAT64):
        frozen = [backend.asarray(assigned(x), x.dtype) for x in subgraph.arguments[len(inputs) :]]
        return _as_results(run([*inputs, *frozen]), subgraph, backend)


def stepped(sweep: Sweep, backend: Backend, arguments: Sequence[Value]) -> list[Any]:
    """Compute one step of a loop on a backend."""
    with using(backend, dtype_in_force()):
        return _as_results(sweep.body.run(arguments), sweep.body, backend)


def _as_results(ys: list[Value], subgraph: Subgraph, backend: Backend) -> list[Any]:
    return [backend.asarray(y, dtype_of(x)) for y, x in zip(ys, subgraph.results, strict=True)]


def with_later_sweeps(
    sweeps: Sequence[Sweep], carries: list[list[T]], rows: list[Any], swept: Sweeper[T]
) -> list[T]:
    """Finish a while loop, given its first sweep's last carry and rows, and list its results."""
    results = list(carries[0])
    for i in range(1, len(sweeps)):
        carry, written = swept(sweeps[i], carries[i], rows, i % 2 == 1)
        results, rows = results + carry, rows + written
    return results
