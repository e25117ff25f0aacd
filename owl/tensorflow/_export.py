"""An owl graph as a GraphDef."""

from owl import graph as lazy
from owl._interchange.exporting import output_names, replayed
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
    names = output_names(g)
    with Graph() as graph:
        inputs = [graph.placeholder(x.name, x.shape, x.dtype) for x in g.inputs]
        for name, y in zip(names, replayed(g, Backend(graph), inputs), strict=True):
            Node.create(graph, name, "Identity", y.dtype, [y])
        return graph.to_graph_def()
