"""Graphs."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import Any, Self

from numpy.typing import DTypeLike

from owl.tensorflow import capi
from owl.tensorflow._emit.backend import Backend
from owl.tensorflow._node import Node, node_at
from owl.tensorflow._raw.calls import c_text, written_by
from owl.tensorflow._raw.operations import Operation, Output, RawGraph
from owl.tensorflow._raw.tensors import as_array
from owl.tensorflow._raw.types import Shape, Type


class Graph(RawGraph):
    """A TensorFlow graph, to which nodes can be added at any time.

    It is freed when it is no longer used, by `close`, or at the end of a ``with`` block.

    Examples
    --------
    >>> graph = owl.tensorflow.Graph()
    >>> x = graph.placeholder("x", (None, 3), np.float32)
    >>> owl.tensorflow.Graph.from_graph_def(graph.to_graph_def()).node("x")
    Node(x: Placeholder, FLOAT[None, 3])
    """

    __module__ = "owl.tensorflow"

    def __init__(self) -> None:
        super().__init__()
        self._records: dict[Operation, Any] = {}  # what `Node.create` was given
        self._built: dict[Hashable, Node] = {}  # what backends made, so that they make it once
        self._initialisers: list[Operation] = []  # of variables, for sessions to run

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError("a Graph can't be copied or pickled; use to_graph_def and from_graph_def")

    @cached_property
    def _backend(self) -> Backend:
        return Backend(self)

    @classmethod
    def from_graph_def(cls, data: bytes) -> Self:
        """Read a serialised GraphDef, such as the contents of a ``.pb`` file."""
        if not isinstance(data, bytes | bytearray | memoryview):
            raise TypeError(
                f"expected the bytes of a GraphDef, but got {type(data).__name__}; use "
                "Path.read_bytes() or SerializeToString()"
            )
        graph = cls()
        graph._import(bytes(data))
        return graph

    def to_graph_def(self) -> bytes:
        """Serialise the graph as a GraphDef."""
        return written_by(capi.TF_GraphToGraphDef, self._pointer())

    @property
    def address(self) -> int:
        """The ``TF_Graph*``, for `capi`. It is valid until the graph is closed or freed."""
        return self._pointer().address

    @property
    def nodes(self) -> list[Node]:
        """The first output of every operation."""
        return [node_at(Output(operation, 0)) for operation in self._all()]

    def node(self, name: str) -> Node:
        """Find a node by its `~Node.unique_name`, or raise a KeyError.

        ``"split:1"`` is the second output of the operation ``"split"``.
        """
        stem, colon, index = c_text(name, "a node's name").decode().partition(":")
        operation = self._named(stem)
        if operation is None:
            raise KeyError(f"the graph has no node {stem!r}; Graph.nodes lists those it has")
        if not colon:
            return node_at(Output(operation, 0))
        if not index.isdecimal() or int(index) >= len(operation.type_codes):
            raise KeyError(f"{stem!r} has {len(operation.type_codes)} outputs, so no {name!r}")
        return node_at(Output(operation, int(index)), int(index))

    def placeholder(
        self, name: str, shape: Shape | Iterable[int | None] | None, dtype: Type | DTypeLike
    ) -> Node:
        """Add a node whose value is fed to each run.

        Parameters
        ----------
        name : str
            Its name.
        shape : sequence of int or None, or None
            As for a `Shape`.
        dtype : Type or dtype
            The type of its elements.
        """
        attributes = {"dtype": Type(dtype), "shape": shape}
        return Node.create(self, name, "Placeholder", Type(dtype), attributes=attributes)

    def constant(
        self, value: Any, dtype: Type | DTypeLike | None = None, *, name: str = "constant"
    ) -> Node:
        """Add a node that holds a copy of a value.

        Parameters
        ----------
        value : array_like
            Numbers or strings.
        dtype : Type or dtype, optional
            The type for Python's numbers. An array must have it already.
        name : str, optional
            Its name.
        """
        array = as_array(value, None if dtype is None else Type(dtype))
        attributes = {"dtype": Type(array.dtype), "value": array}
        return Node.create(self, name, "Const", Type(array.dtype), attributes=attributes)

    def close(self) -> None:
        """Let go of TensorFlow's graph. Using it, its nodes or its sessions is then an error."""
        self._owned = None
