"""An owl graph as nodes."""

from collections.abc import Sequence
from typing import Any

from owl._interchange.exporting import replayed
from owl.graph import Graph
from owl.onnx._emit.backend import backend
from owl.onnx._emit.nodes import NO_VALUE, Body, Scope, Tensor, within

# The primitives that SciPy or the user's own code computes.
_ON_THE_HOST = frozenset({"callback", "integral", "integral_derivative"})
_CURE = "compute that part beforehand and make it an input, or write it with other functions"


def emitted(graph: Graph, weights: Sequence[Any] = (), *, has_free_sizes: bool = False) -> Body:
    """Make the nodes of a graph, whose last inputs may be fixed at some weights."""
    if any(x.dtype.kind == "c" for x in (*graph.inputs, *graph.outputs)):
        raise NotImplementedError(
            "ONNX's operators take no complex inputs or outputs; pass their real and imaginary "
            "parts as separate arrays"
        )
    if names := _ON_THE_HOST & graph._subgraph.names():
        raise NotImplementedError(f"the primitive {min(names)!r} runs only in Python; {_CURE}")
    inputs = [Tensor(x.shape, x.dtype) for x in graph.inputs[: len(graph.inputs) - len(weights)]]
    try:
        with within(Scope(None, has_free_sizes)) as scope:
            return Body(scope, inputs, replayed(graph, backend, [*inputs, *weights]))
    except NotImplementedError as error:
        raise NotImplementedError(f"{error}; {_CURE}") from None
    except TypeError as error:
        if NO_VALUE not in str(error):
            raise
        raise NotImplementedError(
            f"a solver in it has a step that runs only in Python; {_CURE}"
        ) from error
