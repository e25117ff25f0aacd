"""Lazy nodes: what users build graphs from by hand, and their incremental evaluation."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike

from owl._handle.cell import read
from owl._handle.handle import Traced, TracedArray, TracedScalar, wrap
from owl._handle.operands import as_dtype, as_shape, as_value
from owl._ir.vertex import CONSTANT, KEY, VARIABLE, GraphLevel, Subgraph, Vertex, ancestry
from owl._primitives import layout
from owl._primitives.care import PRODUCTS, has_nan
from owl._primitives.random import draw_key
from owl._tracing.dispatch import PRIMITIVES
from owl._tracing.errors import EXPLAINABLE, explained
from owl._tracing.values import (
    FLOAT64,
    Computed,
    Tracer,
    Value,
    describe,
    dtype_of,
    shape_of,
    to_numpy,
)
from owl.backends._native import native
from owl.backends._protocol import DType, Kernel
from owl.backends._selection import using


class LazyVertex(Vertex):
    """A vertex that remembers its result, and the latest assignment that went into it."""

    __slots__ = ("as_of", "checked_at", "own_handle", "result")

    def __init__(self, *description: Any) -> None:
        super().__init__(*description)
        self.as_of, self.checked_at, self.result = 0, -1, None
        self.own_handle: Node | None = None  # a variable's, the one that can assign to it

    def make_handle(self) -> Node:
        return _ArrayNode(self) if self.shape else _ScalarNode(self)


class _LazyLevel(GraphLevel):
    vertex = LazyVertex
    latest_assignment = 0


# Below every transformation, and never finished.
LAZY = _LazyLevel(tag=0)

_assignment_numbers = itertools.count(1)


def assigned(variable: Vertex) -> Computed:
    """Return a variable's value."""
    if variable.value is None:
        name = variable.settings["name"]
        raise ValueError(f"the variable {name!r} has no value; assign one, or make it an input")
    return variable.value


def assign(variable: Any, value: Value) -> None:
    """Give a variable a value that conforms to it, and that nobody else holds."""
    variable.value, variable.as_of = value, next(_assignment_numbers)
    LAZY.latest_assignment = variable.as_of


def conforming(value: Any, variable: Vertex) -> Computed:
    """Check a value for a variable, and convert it to the variable's dtype."""
    shape, dtype, _ = describe(value)
    name = variable.settings["name"]
    if shape != variable.shape:
        raise ValueError(f"the variable {name!r} has shape {variable.shape}, not {shape}")
    if dtype == variable.dtype:
        return value
    converted: Any = layout.cast(value, variable.dtype)
    if variable.dtype.kind in "fc":
        is_lossy = dtype.kind == "c" and variable.dtype.kind != "c"
    else:
        is_lossy = isinstance(value, Tracer) or not np.array_equal(converted, value)
    if is_lossy:
        raise TypeError(
            f"the variable {name!r} holds {variable.dtype}, which can't hold this {dtype}"
        )
    return converted


def _evaluated(target: Any) -> Computed:
    now = LAZY.latest_assignment
    unchecked: list[Any] = ancestry([target], lambda vertex: vertex.checked_at != now)
    for vertex in unchecked:
        if vertex.primitive is CONSTANT or vertex.primitive is VARIABLE:
            value = assigned(vertex)
            vertex.result = np.asarray(value).item() if vertex.weak else value
        elif vertex.primitive is KEY:
            vertex.result = draw_key(vertex.value) if vertex.result is None else vertex.result
        else:
            latest = max(x.as_of for x in vertex.inputs)
            if latest != vertex.as_of or vertex.result is None:
                operands = [x.result for x in vertex.inputs]
                vertex.result, vertex.as_of = vertex.primitive(*operands, **vertex.settings), latest
        vertex.checked_at = now
    if has_nan([target.result]):  # the chain rule may have met 0 * inf, which a replay mends
        subgraph = Subgraph.of([], [target])
        if not PRODUCTS.isdisjoint(subgraph.names()):
            return subgraph.replay([x.result for x in cast(list[Any], subgraph.arguments)])[0]
    return target.result


class Nodes(list["Node"]):
    """A list in which ``in`` looks for a node itself, since ``==`` would make another."""

    def __init__(self, vertices: Iterable[Vertex]) -> None:
        super().__init__(map(node_of, vertices))

    def __contains__(self, node: object) -> bool:
        return isinstance(node, Node) and any(read(item) is read(node) for item in self)


def node_of(vertex: Any) -> Node:
    """Return a handle for a vertex: for a variable, always the one that can assign to it."""
    own: Node | None = vertex.own_handle if vertex.primitive is VARIABLE else None
    if own is not None and read(own) is vertex:
        return own
    node: Node = vertex.make_handle()
    if vertex.primitive is VARIABLE:
        vertex.own_handle = node
    return node


class Node(Traced):
    """A value that has not been computed yet, though its shape and dtype are known.

    `var` and `const` make nodes. Operators and functions make further ones from those, and raise
    at once if shapes don't fit.
    """

    __slots__ = ()
    __module__ = "owl.graph"
    __hash__ = object.__hash__

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return dtype_of(read(self))

    @property
    def op(self) -> str:
        """The name of the primitive, or ``"variable"`` or ``"constant"``."""
        return vertex_of(self).primitive.name

    @property
    def name(self) -> str:
        """A variable's name, and any other node's `op`."""
        return str(vertex_of(self).settings.get("name", self.op))

    @property
    def inputs(self) -> list[Node]:
        """The nodes that this one is computed from."""
        return Nodes(vertex_of(self).inputs)

    @property
    def is_variable(self) -> bool:
        """Whether the node can be assigned to. A variable's copy follows it, but can't be."""
        return getattr(read(self), "own_handle", None) is self

    def assign(self, value: Any) -> None:
        """Give a variable a value, which makes the nodes that depend on it stale.

        Parameters
        ----------
        value : array_like or Node
            Of the variable's shape. It is copied, and a node is evaluated first.
        """
        try:
            if not self.is_variable:
                raise TypeError("only a variable can be assigned to, not a node made from one")
            value = _plain(value)
            with using(native, FLOAT64):
                assign(read(self), layout.copy(conforming(value, vertex_of(self))))
        except EXPLAINABLE as error:
            raise explained(error, "assign", ()) from None

    def eval(self) -> Any:
        """Compute the node, by evaluating only those behind it that are stale.

        A random node keeps its first draw, so that all nodes agree on it.

        Returns
        -------
        array or number
            A copy of the value.
        """
        if vertex_of(self).is_call:
            raise TypeError(f"eval: {self.op} has several results; evaluate a node that uses it")
        with using(native, FLOAT64):
            return wrap(layout.copy(native.asarray(_evaluated(vertex_of(self)), self.dtype)))

    def _owl_reads(self) -> list[tuple[object, str]]:
        variables = (x for x in ancestry([vertex_of(self)]) if x.primitive is VARIABLE)
        return [(self, "_version"), *((x, "value") for x in variables)]

    def __repr__(self) -> str:
        vertex = read(self)
        if not isinstance(vertex, Vertex):
            return super().__repr__()
        return f"Node({self.name}: {self.dtype}{list(self.shape)})"


class _ArrayNode(Node, TracedArray):
    __slots__ = ()


class _ScalarNode(Node, TracedScalar):
    __slots__ = ()


class _Unshaped(LazyVertex):
    """Stands in for a variable until its first assignment. Its shape is unset."""

    __slots__ = ()

    def __getattr__(self, attribute: str) -> Any:
        if attribute not in ("shape", "dtype"):
            raise AttributeError(attribute)
        raise ValueError(
            f"the variable {self.settings['name']!r} has no shape yet; give graph.var a shape=, or "
            "assign a value before building on it"
        )


class _UnshapedNode(Node, TracedArray):
    __slots__ = ()
    is_variable = True

    def assign(self, value: Any) -> None:
        pending, value = vertex_of(self), _plain(value)
        dtype = pending.settings["dtype"]
        if dtype is None:
            dtype = dtype_of(value) if hasattr(value, "dtype") else FLOAT64
        node = var(self.name, shape_of(value), dtype)
        node.assign(value)
        self._value, self.__class__ = read(node), type(node)  # type: ignore[assignment]
        self._value.own_handle = self

    def __repr__(self) -> str:
        return f"Node({self.name}: no shape yet)"


def _plain(x: Any) -> Computed:
    value = as_value(x)
    if isinstance(value, LazyVertex):
        return wrap(value).eval()
    if isinstance(value, Tracer):
        raise TypeError("a traced value would lose its derivative; pass owl.stop_gradient(x)")
    return value if isinstance(value, int | float | complex) else to_numpy(value)


def vertex_of(x: Any) -> Vertex:
    """Return a node's vertex, or a constant for a plain value."""
    value = as_value(x)
    if isinstance(value, Tracer) and not isinstance(value, LazyVertex):
        raise TypeError("expected a graph node, but got a value under another transformation")
    return value if isinstance(value, Vertex) else LAZY.constant(value, dtype_of(value))


def var(name: str, shape: Any = None, dtype: DTypeLike | None = None) -> Node:
    """Make a variable: a node that gets its value by assignment, or as a graph's input.

    Parameters
    ----------
    name : str
        For messages, pictures and saved graphs.
    shape : int or tuple of int, optional
        Without one, the first assignment decides it, and must come before the variable is used.
    dtype : dtype, optional
        float64 by default or, if the shape waits, that of the first array assigned.

    Returns
    -------
    Node

    Examples
    --------
    >>> x = owl.graph.var("x", shape=2)
    >>> y = maths.sum(x * x)
    >>> x.assign([3, 4]); y.eval()
    np.float64(25.0)
    """
    try:
        if not isinstance(name, str):
            raise TypeError(f"the name must be a str, not a {type(name).__name__}")
        chosen = None if dtype is None else as_dtype(dtype)
        if shape is not None:
            spec = layout.full(as_shape(shape), 0, FLOAT64)  # refuses an impossible size
            return node_of(
                LAZY.variable(name, shape_of(spec), FLOAT64 if chosen is None else chosen)
            )
    except EXPLAINABLE as error:
        raise explained(error, "var", ()) from None
    pending = _Unshaped(LAZY, VARIABLE, (), {"name": name, "dtype": chosen}, (), FLOAT64)
    del pending.shape, pending.dtype
    return _UnshapedNode(pending)


def const(value: Any) -> Node:
    """Make a node for a copy of a plain value.

    Parameters
    ----------
    value : array_like
        The value. A Python number still widens nothing.

    Returns
    -------
    Node

    Examples
    --------
    >>> (owl.graph.const([1.0, 2.0]) * 3).eval()
    array([3., 6.])
    """
    plain = _plain(value)
    return node_of(vertex_of(float(plain) if type(plain) is int else plain))


class _LazyBackend:
    """The backend whose arrays are nodes."""

    def __repr__(self) -> str:
        return "owl.graph.backend"

    def asarray(self, value: Any, dtype: DType, /) -> Any:
        value = as_value(value)
        if isinstance(value, Tracer):
            return layout.cast(value, dtype)
        return LAZY.constant(native.asarray(to_numpy(value), dtype), dtype)

    def owns(self, value: Any, /) -> bool:
        return isinstance(value, LazyVertex | Node)

    def kernel(self, name: str, /) -> Kernel | None:
        return PRIMITIVES.get(name)  # on vertices, a primitive builds a vertex

    def _owl_lazy_key(self, generator: object) -> Vertex:
        return LAZY.key(generator)


backend = _LazyBackend()
