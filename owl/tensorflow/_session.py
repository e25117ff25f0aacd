"""Sessions, and the variables that they hold."""

import threading
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Any, Self

import numpy as np

from owl.tensorflow._graph import Graph
from owl.tensorflow._node import Node, listed, output_in, require_graph
from owl.tensorflow._raw.feeds import require_same_shapes, require_unread
from owl.tensorflow._raw.operations import Operation, Output
from owl.tensorflow._raw.running import RawSession
from owl.tensorflow._raw.tensors import Array, as_array
from owl.tensorflow._raw.types import Type, compatible


class Session:
    """Runs a graph, nodes that are added later included, and holds its variables.

    It is freed when it is no longer used, by `close`, or at the end of a ``with`` block. Several
    threads may run it at once.

    Parameters
    ----------
    graph : Graph
        What to run.
    config : bytes, optional
        A serialised ConfigProto.
    target : str, optional
        The address of a TensorFlow server. The default is this process.

    Examples
    --------
    >>> graph = owl.tensorflow.Graph()
    >>> x = graph.placeholder("x", [2], np.float32)
    >>> with owl.tensorflow.Session(graph) as session:
    ...     session.run([x * x], feeds={x: [3, 4]})
    [array([ 9., 16.], dtype=float32)]
    """

    __module__ = "owl.tensorflow"

    def __init__(self, graph: Graph, *, config: bytes | None = None, target: str = "") -> None:
        require_graph(graph)
        if not isinstance(config, bytes | bytearray | None):
            raise TypeError(f"config must be a serialised ConfigProto, not {type(config).__name__}")
        self._graph = graph
        self._raw: RawSession | None = RawSession(graph, bytes(config or b""), target)
        self._initialised, self._initialising = 0, threading.Lock()
        self._checked: set[Hashable] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def run(
        self,
        fetches: Iterable[Node],
        feeds: Mapping[Node, Any] | None = None,
        targets: Iterable[Node] = (),
    ) -> list[Array]:
        """Compute some nodes.

        Parameters
        ----------
        fetches : sequence of Node
            The nodes whose values are wanted.
        feeds : dict, optional
            Values for placeholders, or for other nodes whose values neither Python nor shape
            inference has read. An array must have the node's dtype, and Python's numbers and
            strings are converted to it.
        targets : sequence of Node
            Operations to run for their effects.

        Returns
        -------
        list of ndarray
            A new array for each fetch.
        """
        graph, raw = self._graph, self._raw
        require_graph(graph)
        if raw is None:
            raise ValueError("the session is closed")
        wanted = [self._with_a_value(node) for node in listed(fetches, "fetches")]
        effects = [output_in(graph, node).operation for node in listed(targets, "targets")]
        if not isinstance(feeds, Mapping | None):
            raise TypeError(f"feeds must map nodes to values, not be a {type(feeds).__name__}")
        given = {self._with_a_value(x): _fitted(value, x) for x, value in (feeds or {}).items()}
        require_unread(given)
        # TensorFlow refuses to fetch what was fed, and to run nothing.
        unfed = [x for x in wanted if x not in given]
        self._check_shapes(given, [*(x.operation for x in unfed), *effects])
        if self._initialised < len(graph._initialisers):
            self._initialise(raw)
        computed = iter(raw.run(unfed, given, effects) if unfed or effects else ())
        return [np.array(given[x], x.type.dtype) if x in given else next(computed) for x in wanted]

    def close(self) -> None:
        """Cancel the runs in progress, and free the session and its variables."""
        raw, self._raw = self._raw, None
        if raw is not None:
            raw.close()

    def _with_a_value(self, node: Node) -> Output:
        output = output_in(self._graph, node)
        output.as_c()
        try:
            output.type.dtype  # noqa: B018
        except TypeError as error:
            raise TypeError(f"{node.unique_name!r} can't be fetched or fed: {error}") from None
        return output

    def _check_shapes(self, given: Collection[Output], last: list[Operation]) -> None:
        if (run := (*given, *last)) not in self._checked:  # since the check may copy the graph
            require_same_shapes(given, last)
            self._checked.add(run)

    def _initialise(self, raw: RawSession) -> None:
        with self._initialising:
            if pending := self._graph._initialisers[self._initialised :]:
                raw.run([], {}, pending)
                self._initialised += len(pending)


def _fitted(value: Any, node: Node) -> Array:
    try:
        array = as_array(value, node.output_type)
    except (TypeError, ValueError, OverflowError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"the value for {node.unique_name!r}: {error}") from None
    if not compatible(array.shape, node.shape):
        raise ValueError(
            f"{node.unique_name!r} has shape {node.shape}, but its value has shape {array.shape}"
        )
    return array


class Variable:
    """State that each session keeps from one run to the next, and initialises by itself.

    Parameters
    ----------
    graph : Graph
        The graph to add it to.
    name : str
        Its name. In a GraphDef, the target ``name/initialise`` sets the initial value.
    initial_value : array_like
        It also fixes the shape and the type.

    Attributes
    ----------
    value : Node
        The value at the start of a run.
    handle : Node
        The resource, for operations such as ``ResourceApplyAdam``.

    Examples
    --------
    >>> graph = owl.tensorflow.Graph()
    >>> count = owl.tensorflow.Variable(graph, "count", 0)
    >>> step, session = count.assign(count.value + 1), owl.tensorflow.Session(graph)
    >>> [session.run([count.value], targets=[step]) for _ in range(2)]
    [[array(0)], [array(1)]]
    """

    __module__ = "owl.tensorflow"

    def __init__(self, graph: Graph, name: str, initial_value: Any) -> None:
        initial = as_array(initial_value)
        element = Type(initial.dtype)
        layout = {"dtype": element, "shape": initial.shape}
        self.handle: Node = Node.create(graph, name, "VarHandleOp", Type.RESOURCE, (), (), layout)
        self.value = self._add("read", "ReadVariableOp", element, attributes={"dtype": element})
        constant = graph.constant(initial, name=f"{self.handle.unique_name}/initial_value")
        initialiser = self._add("initialise", "AssignVariableOp", Type.UNIT, constant)
        graph._initialisers.append(initialiser._output.operation)

    def __repr__(self) -> str:
        return (
            f"Variable({self.handle.unique_name}: {self.value.dtype}{list(self.value.shape or ())})"
        )

    def assign(self, value: Any) -> Node:
        """Make a target that gives the variable a new value, after `value` has been read.

        Parameters
        ----------
        value : Node or array_like
            Of the variable's shape and type.
        """
        if not isinstance(value, Node):
            value = self.handle.graph.constant(_fitted(value, self.value))
        if value.output_type is not self.value.output_type:
            raise TypeError(f"{self!r} can't be assigned {value!r}, whose type differs")
        if not compatible(value.shape, self.value.shape):
            raise ValueError(f"{self!r} can't be assigned {value!r}, whose shape differs")
        return self._add(
            "assign",
            "AssignVariableOp",
            Type.UNIT,
            value,
            control_inputs=[self.value],
            attributes={"validate_shape": True},
        )

    def _add(self, name: str, op_name: str, element: Type, *inputs: Node, **options: Any) -> Node:
        graph, name = self.handle.graph, f"{self.handle.unique_name}/{name}"
        return Node.create(graph, name, op_name, element, [self.handle, *inputs], **options)
