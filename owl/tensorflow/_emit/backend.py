"""The backend whose arrays are the nodes of one TensorFlow graph."""

from __future__ import annotations

import typing
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from owl._primitives import layout
from owl._primitives.random import draw_key
from owl._tracing.dispatch import PRIMITIVES
from owl._tracing.values import INT64, Settings, Value, dtype_of, spec_of
from owl._util.broadcasts import distinct
from owl.backends._native import native
from owl.backends._protocol import DType, Kernel
from owl.tensorflow._emit import kernels, loops, windows
from owl.tensorflow._emit.building import SCOPE, cast, constant
from owl.tensorflow._node import Node, output_in, require_graph, require_sizes
from owl.tensorflow._raw.signatures import NoKernelError
from owl.tensorflow._raw.types import is_known

if TYPE_CHECKING:
    from owl.tensorflow._graph import Graph

_KERNELS = kernels.KERNELS | windows.KERNELS


class Backend:
    """The backend that adds TensorFlow operations to a graph, in place of computing.

    Parameters
    ----------
    graph : Graph
        The graph. Its nodes are the arrays, and their shapes must be fully known.

    Examples
    --------
    >>> tf = owl.tensorflow
    >>> graph = tf.Graph()
    >>> x = graph.placeholder("x", (), np.float64)
    >>> ad = owl.Algodiff(tf.Backend(graph))
    >>> curvature = ad.grad(ad.grad(lambda x: x**3))(x)
    >>> tf.Session(graph).run([curvature], feeds={x: 2.0})
    [array(12.)]
    """

    __module__ = "owl.tensorflow"

    def __init__(self, graph: Graph) -> None:
        require_graph(graph)
        self._graph = graph

    def __repr__(self) -> str:
        return "owl.tensorflow.Backend"

    def asarray(self, value: Any, dtype: DType, /) -> Node:
        """Convert a node, or add a constant."""
        dtype = np.dtype(dtype)
        if not isinstance(value, Node):
            return self._constant(np.asarray(native.asarray(value, dtype)))
        output_in(self._graph, value)
        require_sizes(value)
        return cast(value, dtype)

    def owns(self, value: Any, /) -> bool:
        """Tell whether `value` is a node of the graph, with a fully known shape."""
        return isinstance(value, Node) and value.graph is self._graph and is_known(value.shape)

    def kernel(self, name: str, /) -> Kernel | None:
        """Look up the function that adds a primitive's operations."""
        return partial(self._build, name) if name in _KERNELS else None

    def _owl_lazy_key(self, generator: Any) -> Node:
        """Add a random key that each run draws anew. The generator seeds the series of them."""
        first, second = map(int, draw_key(generator))
        bounds = [constant(self._graph, np.array(x, INT64)) for x in ([2], 0, 2**63 - 1)]
        name, seeds = f"{SCOPE}key", {"seed": first, "seed2": second}
        return Node.create(self._graph, name, "RandomUniformInt", INT64, bounds, attributes=seeds)

    def _owl_loop(self, operands: Sequence[Value], settings: Settings) -> list[Node]:
        """Add a scan or a while loop, which Python could only unroll."""
        nodes = [self.asarray(x, dtype_of(x)) for x in operands]
        if "length" in settings:
            return loops.scan(self._graph, nodes, settings)
        return loops.while_loop(nodes, settings)

    def _constant(self, array: np.ndarray[Any, Any]) -> Node:
        """Store only the distinct elements of a broadcast array."""
        if 0 not in array.strides:
            return constant(self._graph, array)
        part = constant(self._graph, distinct(array))
        return typing.cast(Node, layout.broadcast_to(part, array.shape))

    def _build(self, name: str, /, *operands: Node, **settings: Any) -> Any:
        primitive = PRIMITIVES[name]
        result = primitive.infer(*map(spec_of, operands), **settings)
        if 0 in result.shape:  # many of TensorFlow's kernels refuse to make an empty tensor
            return constant(self._graph, np.empty(result.shape, result.dtype))
        try:
            return _KERNELS[name](*operands, **settings)
        except NoKernelError:
            # Kernels for booleans and narrow integers are patchy, and int64 holds them all.
            narrow = [
                i not in primitive.passive and x.dtype != INT64 and np.can_cast(x.dtype, INT64)
                for i, x in enumerate(operands)
            ]
            if not any(narrow):
                return NotImplemented
        wide = [cast(x, INT64) if flag else x for x, flag in zip(operands, narrow, strict=True)]
        y = self._build(name, *wide, **settings)
        return y if y is NotImplemented else cast(y, result.dtype)
