"""An owl graph as nodes."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from owl._interchange.exporting import replayed
from owl._primitives import elementwise as ew
from owl._primitives import reductions
from owl._primitives.care import PRODUCTS
from owl._tracing.values import BOOL, FLOAT64
from owl.backends._selection import using
from owl.graph import Graph
from owl.onnx._emit.backend import backend
from owl.onnx._emit.nodes import (
    NO_VALUE,
    Body,
    Operand,
    Scope,
    Tensor,
    body_of,
    in_order,
    several,
    within,
)

# The primitives that SciPy or the user's own code computes.
_ON_THE_HOST = frozenset({"callback", "integral", "integral_derivative"})
_FEW_NODES = 12  # about what it takes to look for a NaN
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
        with within(Scope(None, has_free_sizes)) as scope, using(backend, FLOAT64):
            return Body(scope, inputs, _outputs(graph, [*inputs, *weights]))
    except NotImplementedError as error:
        raise NotImplementedError(f"{error}; {_CURE}") from None
    except TypeError as error:
        if NO_VALUE not in str(error):
            raise
        raise NotImplementedError(
            f"a solver in it has a step that runs only in Python; {_CURE}"
        ) from error


def _outputs(graph: Graph, arguments: list[Operand]) -> list[Operand]:
    """Find derivatives as owl does: by plain products, and again with care if they hold a NaN.

    Care takes up to ten times the nodes. So they lie in a branch of an If, unless they are few.
    """
    plain = replayed(graph, backend, arguments, with_care=False)
    if PRODUCTS.isdisjoint(graph._subgraph.names()):
        return plain
    careful = body_of(lambda _: replayed(graph, backend, arguments), [])
    if len(in_order(careful.results)) <= len(in_order(plain)) + _FEW_NODES:
        return replayed(graph, backend, arguments)
    places = [i for i, y in enumerate(plain) if y.dtype.kind == "f" and y is not careful.results[i]]
    doubtful = [plain[i] for i in places]
    if not doubtful:
        return plain
    totals = (ew.is_nan(reductions.sum.over(y)) for y in doubtful)
    mended = several(
        "If",
        [backend.asarray(reduce(ew.logical_or, totals), BOOL)],
        doubtful,
        then_branch=careful._replace(results=[careful.results[i] for i in places]),
        else_branch=body_of(lambda _: doubtful, []),
    )
    for i, y in zip(places, mended, strict=True):
        plain[i] = y
    return plain
