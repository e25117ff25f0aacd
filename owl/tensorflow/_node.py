"""Nodes: typed, immutable names for the outputs of operations."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeAlias, cast

import numpy as np

from owl._interchange.walking import flattened
from owl.backends._protocol import Backend, DType
from owl.tensorflow import capi
from owl.tensorflow._arithmetic import Arithmetic
from owl.tensorflow._raw.operations import (
    Output,
    RawGraph,
    c_outputs,
    checked_attributes,
    next_id,
    types_of,
)
from owl.tensorflow._raw.types import Sizes, Type, is_known

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    from owl.tensorflow._graph import Graph

    T = TypeVar("T", bound=np.generic, default=Any)
    U = TypeVar("U", bound=np.generic, default=Any)
else:
    from typing import TypeVar

    T, U = TypeVar("T", bound=np.generic), TypeVar("U", bound=np.generic)

Input: TypeAlias = "Node | Sequence[Node]"


class _Record(NamedTuple):
    """What a node was made from. A node without one asks TensorFlow."""

    name: str
    op_name: str
    id: int
    inputs: tuple[Input, ...]
    control_inputs: tuple[Node, ...]
    attributes: dict[str, Any]


class Node(Arithmetic, Generic[T]):
    """One output of an operation in a `Graph`. It never changes.

    To a type checker it is generic in its NumPy element type, as in ``Node[np.float32]``.
    Operators, indexing, array methods, `owl.maths` and NumPy's functions add further nodes, if the
    shape is fully known. Between two nodes, ``==`` tells whether they are the same output.

    Examples
    --------
    >>> tf = owl.tensorflow
    >>> graph = tf.Graph()
    >>> x = graph.constant([1.0, 4.0])
    >>> root = tf.Node.create(graph, "root", "Sqrt", tf.Type.DOUBLE, [x])
    >>> root
    Node(root: Sqrt, DOUBLE[2])
    >>> tf.Session(graph).run([root + 1])
    [array([2., 3.])]
    """

    __slots__ = ("_record", "_shape", "_stated_index")
    __module__ = "owl.tensorflow"

    _record: _Record | None
    _shape: Sizes
    _stated_index: int | None

    def __init__(self) -> None:
        raise TypeError("a Node comes from Node.create, or from the methods of a Graph")

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("a Node can't be changed")

    def __delattr__(self, name: str) -> None:
        raise AttributeError("a Node can't be changed")

    def __copy__(self) -> Node[T]:
        return self

    def __deepcopy__(self, memo: object) -> Node[T]:
        return self

    def __repr__(self) -> str:
        described = self.output_type.name
        if self.output_type is not Type.UNIT and self.graph._owned is not None:
            described += "[...]" if self.shape is None else str(list(self.shape))
        return f"Node({self._output}: {self.op_name}, {described})"

    @staticmethod
    def create(
        graph: Graph,
        name: str,
        op_name: str,
        output_type: Type | type[U] | np.dtype[U],
        inputs: Iterable[Input] = (),
        control_inputs: Iterable[Node] = (),
        attributes: Mapping[str, Any] | None = None,
        output_idx: int | None = None,
    ) -> Node[U]:
        """Add an operation to a graph. If that is refused, the graph is unchanged.

        Parameters
        ----------
        graph : Graph
            The graph, which must hold the inputs too.
        name : str
            If it is taken, the graph knows the node by a `unique_name` with a number added.
        op_name : str
            The kind of operation, such as ``"MatMul"``.
        output_type : Type or dtype
            The type of the chosen output, or ``Type.UNIT`` if there is none. It is checked.
        inputs : sequence of Node or list of Node
            In the order that the operation declares.
        control_inputs : sequence of Node
            Operations that must run first.
        attributes : dict, optional
            Python values, arrays, `Type` and `Shape` objects, and lists of those. The types and
            the numbers of the inputs are inferred.
        output_idx : int, optional
            The output that the node stands for; the first by default.

        Returns
        -------
        Node

        Raises
        ------
        NotImplementedError
            If TensorFlow has no CPU kernel for these types.
        """
        require_graph(graph)
        signature = graph._signature(op_name)
        given = tuple(tuple(x) if isinstance(x, list) else x for x in listed(inputs, "inputs"))
        earlier = tuple(listed(control_inputs, "control_inputs"))
        sources: list[Output | list[Output]] = [
            [output_in(graph, item) for item in x] if isinstance(x, tuple) else output_in(graph, x)
            for x in given
        ]
        c_outputs(flattened(sources))  # refuses an input that has no value
        values = checked_attributes(signature, dict(attributes or {}))
        index = 0 if output_idx is None else operator.index(output_idx)
        found = signature.output_type(index, signature.resolved(types_of(sources), values))
        _check_output(op_name, index, found, output_type)
        controls = [output_in(graph, x).operation for x in earlier]
        operation = graph._add(name, op_name, sources, controls, values)
        record = _Record(name, op_name, operation.id, given, earlier, values)
        graph._records[operation] = record
        return node_at(Output(operation, index), None if output_idx is None else index)

    @staticmethod
    def create_gradient(
        graph: Graph, output: capi.TF_Output, output_type: Type | type[U] | np.dtype[U]
    ) -> Node[U]:
        """Wrap a result of ``TF_AddGradients``, with ``"gradient"`` as its name and `op_name`.

        Parameters
        ----------
        graph : Graph
            The graph that the output is in.
        output : capi.TF_Output
            The output. It is checked, as is the type.
        output_type : Type or dtype
            Its type.

        Returns
        -------
        Node
        """
        require_graph(graph)
        if not isinstance(output, capi.TF_Output):
            raise TypeError(f"expected a capi.TF_Output, but got {type(output).__name__}")
        if output.oper not in graph._operations:
            graph._all()
        if output.oper not in graph._operations:
            raise ValueError("the output is null, or belongs to another graph")
        first = node_at(Output(graph._operations[output.oper], 0))
        chosen = first.set_output_idx_and_output_type(output.index, output_type)._output
        return node_at(chosen, output.index, _Record("gradient", "gradient", next_id(), (), (), {}))

    @property
    def graph(self) -> Graph:
        """The graph that the node is in."""
        return cast("Graph", self._output.operation.graph)

    @property
    def name(self) -> str:
        """The name that it was given."""
        return (self._record or self._output.operation).name

    @property
    def unique_name(self) -> str:
        """The name by which `Graph.node` and a GraphDef know it, as in ``"split:1"``."""
        return str(self._output)

    @property
    def op_name(self) -> str:
        """The kind of operation."""
        return (self._record or self._output.operation).op_name

    @property
    def id(self) -> int:
        """A number that only the outputs of this operation have, in the whole process."""
        return (self._record or self._output.operation).id

    @property
    def output_type(self) -> Type:
        """The type of the elements."""
        return self._output.type

    @property
    def dtype(self) -> DType:
        """NumPy's name for `output_type`."""
        return self._output.type.dtype

    @property
    def is_real(self) -> bool:
        """Whether the type is ``FLOAT`` or ``DOUBLE``."""
        return self.output_type in (Type.FLOAT, Type.DOUBLE)

    @property
    def shape(self) -> Sizes:
        """The inferred sizes, with None for unknown ones; None if even the rank is unknown."""
        if self._shape is None:
            object.__setattr__(self, "_shape", self._output.shape())
        return self._shape

    @property
    def inputs(self) -> list[Node | list[Node]]:
        """The inputs, each a node or a list of nodes."""
        if self._record:
            return [x if isinstance(x, Node) else list(x) for x in self._record.inputs]
        grouped = self._output.operation.grouped_inputs()
        return [list(map(node_at, x)) if isinstance(x, list) else node_at(x) for x in grouped]

    @property
    def flat_inputs(self) -> list[Node]:
        """The inputs in order, with the lists among them opened."""
        return flattened(self.inputs)

    @property
    def control_inputs(self) -> list[Node]:
        """The nodes that must run first."""
        if self._record:
            return list(self._record.control_inputs)
        return [node_at(Output(x, 0)) for x in self._output.operation.control_inputs]

    @property
    def attributes(self) -> Mapping[str, Any]:
        """The attributes given to `create` or, for any other node, all that TensorFlow holds."""
        held = self._record.attributes if self._record else self._output.operation.attributes()
        return MappingProxyType({k: list(v) if type(v) is tuple else v for k, v in held.items()})

    @property
    def output_idx(self) -> int | None:
        """Which output it is. None means the first."""
        return self._stated_index

    @property
    def operation(self) -> int:
        """The ``TF_Operation*``, for `capi`. It is valid while the graph is."""
        self.graph._pointer()
        return self._output.operation.address

    @property
    def output(self) -> capi.TF_Output:
        """The ``TF_Output``, for `capi`."""
        return capi.TF_Output(self.operation, self._output.position)

    @property
    def _owl_backend(self) -> Backend:
        require_sizes(self)
        return self.graph._backend

    def _owl_lazy_key(self, generator: object) -> Node:
        return self.graph._backend._owl_lazy_key(generator)

    def get_attr_bool(self, name: str) -> bool | None:
        """Return one of the `attributes`, or None if it is absent or not a bool."""
        value = self.attributes.get(name)
        return value if isinstance(value, bool) else None

    def get_attr_string(self, name: str) -> str | bytes | None:
        """Return one of the `attributes`, or None if it is absent or not a string."""
        value = self.attributes.get(name)
        return value if isinstance(value, str | bytes) else None

    def get_attr_int(self, name: str) -> int | None:
        """Return one of the `attributes`, or None if it is absent or not an int."""
        value = self.attributes.get(name)
        return value if type(value) is int else None

    def get_attr_int_list(self, name: str) -> list[int] | None:
        """Return one of the `attributes`, or None if it is absent or not a list of ints."""
        is_ints = self._output.operation.signature.kinds.get(name) == "list(int)"
        return self.attributes.get(name) if is_ints else None

    def set_output_idx(self, output_idx: int | None) -> Node[T]:
        """Return the node for another output of the operation, which has the same type."""
        return self.set_output_idx_and_output_type(output_idx, self.output_type)

    def set_output_idx_and_output_type(
        self, output_idx: int | None, output_type: Type | type[U] | np.dtype[U]
    ) -> Node[U]:
        """Return the node for another output of the operation, which has this type."""
        operation = self._output.operation
        output = Output(operation, 0 if output_idx is None else operator.index(output_idx))
        exists = 0 <= output.position < max(len(operation.type_codes), 1)
        found = output.type if exists else None
        _check_output(operation.op_name, output.position, found, output_type)
        return node_at(output, None if output_idx is None else output.position, self._record)

    def extract(self, output_type: Type | type[U] | np.dtype[U]) -> Node[U] | None:
        """Return the node if it has this type, and otherwise None."""
        return cast("Node[U]", self) if Type(output_type) is self.output_type else None

    def extract_exn(self, output_type: Type | type[U] | np.dtype[U]) -> Node[U]:
        """Return the node if it has this type, and otherwise raise a TypeError."""
        _check_output(self.op_name, self._output.position, self.output_type, output_type)
        return cast("Node[U]", self)


def node_at(output: Output, index: int | None = None, record: _Record | None = None) -> Node:
    """Make the node for an output that exists."""
    node: Node = object.__new__(Node)
    graph = cast("Graph", output.operation.graph)
    object.__setattr__(node, "_output", output)
    object.__setattr__(node, "_stated_index", output.position or index)
    object.__setattr__(node, "_record", record or graph._records.get(output.operation))
    object.__setattr__(node, "_shape", None)
    return node


def _check_output(op_name: str, index: int, found: Type | None, declared: Any) -> None:
    if found is None:
        raise IndexError(f"this {op_name} has no output {index}")
    if found is not Type(declared):
        raise TypeError(f"output {index} of this {op_name} is {found}, not {Type(declared)}")


def require_graph(graph: object) -> None:
    """Refuse anything but an open graph."""
    if not isinstance(graph, RawGraph):
        raise TypeError(f"expected an owl.tensorflow.Graph, but got {type(graph).__name__}")
    graph._pointer()


def require_sizes(node: Node) -> None:
    """Refuse a node that owl's primitives can't work on."""
    if not is_known(node.shape):
        raise ValueError(
            f"owl needs every size, but {node.unique_name!r} has shape {node.shape}; give its "
            "placeholders full shapes, or add operations with Node.create"
        )


def listed(nodes: Iterable[Any], what: str) -> list[Any]:
    """Read a collection of nodes, which a single node is not."""
    if not isinstance(nodes, Iterable) or isinstance(nodes, str | np.ndarray):
        raise TypeError(f"{what} must be a list of nodes, not a {type(nodes).__name__}")
    return list(nodes)


def output_in(graph: RawGraph, node: object) -> Output:
    """Return a node's output. TensorFlow would take another graph's for one of its own."""
    if not isinstance(node, Node):
        raise TypeError(
            f"expected a Node, but got {type(node).__name__}; see Graph.constant and Graph.node"
        )
    if node._output.operation.graph is not graph:
        raise ValueError(f"the node {node.unique_name!r} belongs to another graph")
    return node._output
