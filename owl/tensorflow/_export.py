"""An owl graph as a GraphDef."""

from collections import Counter

from owl import graph as lazy
from owl._ir.vertex import KEY
from owl._tracing.values import FLOAT64
from owl.backends._selection import using
from owl.graph._lazy import assigned
from owl.tensorflow._emit.backend import Backend
from owl.tensorflow._graph import Graph
from owl.tensorflow._node import Node


def export_graph(g: lazy.Graph) -> bytes:
    """Turn an owl graph into a frozen GraphDef, which TensorFlow runs without owl.

    Parameters
    ----------
    g : owl.graph.Graph
        Variables that are not inputs are stored as constants, with their present values.

    Returns
    -------
    bytes
        A GraphDef with a placeholder under each input's name, and the outputs ``output_0``,
        ``output_1`` and so on.

    Raises
    ------
    NotImplementedError
        If the graph has updates, unseeded random draws, a `~owl.custom_op`, or a primitive that
        TensorFlow can't compute.

    Examples
    --------
    >>> tf, x = owl.tensorflow, owl.graph.var("x", shape=2)
    >>> data = tf.export_graph(owl.graph.Graph([x], [owl.grad(maths.l2norm)(x)]))
    >>> graph = tf.Graph.from_graph_def(data)
    >>> tf.Session(graph).run([graph.node("output_0")], feeds={graph.node("x"): [3, 4]})
    [array([0.6, 0.8])]
    """
    if not isinstance(g, lazy.Graph):
        raise TypeError(
            f"export_graph: expected an owl.graph.Graph, but got {type(g).__name__}; for a "
            "function, pass owl.compile(f).graph(*args)"
        )
    _require_a_pure_function(g)
    inputs, subgraph = g.inputs, g._subgraph
    output_names = [f"output_{i}" for i in range(len(g.outputs))]
    names = Counter([*(x.name for x in inputs), *output_names])
    if repeated := [name for name, count in names.items() if count > 1]:
        raise ValueError(f"export_graph: inputs and outputs need distinct names, unlike {repeated}")
    with Graph() as graph, using(backend := Backend(graph), FLOAT64):
        arguments = [graph.placeholder(x.name, x.shape, x.dtype) for x in inputs]
        frozen = subgraph.arguments[len(inputs) :]
        arguments += [backend.asarray(assigned(x), x.dtype) for x in frozen]
        results = subgraph.replay(arguments)
        for name, y, vertex in zip(output_names, results, subgraph.results, strict=True):
            Node.create(graph, name, "Identity", vertex.dtype, [backend.asarray(y, vertex.dtype)])
        return graph.to_graph_def()


def _require_a_pure_function(g: lazy.Graph) -> None:
    if g.updates:
        reason = "updates; make those variables inputs, and their new values outputs"
    elif any(x.primitive is KEY for x in g._subgraph.arguments):
        reason = "random draws; give them an int seed, or pass the numbers as an input"
    elif "custom" in g._subgraph.names():
        reason = "a custom_op, which is Python code; write it with functions that owl can trace"
    else:
        return
    raise NotImplementedError(f"export_graph: a frozen graph can't hold {reason}")
