"""ONNX's operators as a graph in memory, to which kernels add tersely, and each only once."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, TypeAlias, TypeVar

import numpy as np

from owl._interchange import walking
from owl._tracing.values import INT64, Shaped, Spec
from owl._util.broadcasts import distinct
from owl.backends._protocol import BackendArray, DType

T = TypeVar("T")

OPSET = 18
_LARGEST_COMPARED = 4096  # bytes; larger constants are equal only if they share their memory

NO_VALUE = "its value is known only when the model runs"


class Tensor(BackendArray):
    """A result of a node, or an argument of a graph. Constants stay NumPy's arrays."""

    __slots__ = ("dtype", "node", "shape")

    shape: Any
    dtype: DType
    _owl_backend: ClassVar[Any]

    def __init__(self, shape: Sequence[int], dtype: DType, node: Node | None = None) -> None:
        self.shape, self.dtype, self.node = tuple(shape), dtype, node

    def __array__(self, *_: object, **__: object) -> Any:
        raise TypeError(NO_VALUE)

    def _owl_lazy_key(self, generator: object) -> Any:
        raise NotImplementedError("a model can't draw owl's random numbers")


Operand: TypeAlias = Any  # a Tensor, a constant, or None for an input that is left out


@dataclass(eq=False)
class Scope:
    """The main graph, or a body inside it, which may read the tensors of those around it."""

    parent: Scope | None = None
    has_free_sizes: bool = False  # if so, no choice of operators may depend on a size
    known: dict[Hashable, Any] = field(default_factory=dict)

    def outwards(self) -> Iterator[Scope]:
        """List this scope and those around it."""
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent


class Body(NamedTuple):
    """A graph as a function."""

    scope: Scope
    arguments: list[Tensor]
    results: list[Operand]


@dataclass(eq=False)
class Node:
    """An operator's call. A runtime that fails in it shows its label."""

    op_type: str
    inputs: list[Operand]
    attributes: dict[str, Any]
    scope: Scope
    label: str = ""
    outputs: list[Tensor] = field(default_factory=list)

    @property
    def bodies(self) -> list[Body]:
        return [x for x in self.attributes.values() if isinstance(x, Body)]


_scope: ContextVar[Scope] = ContextVar("owl_onnx_scope")
current_scope = _scope.get


@contextmanager
def within(scope: Scope) -> Iterator[Scope]:
    """Add nodes to a scope."""
    token = _scope.set(scope)
    try:
        yield scope
    finally:
        _scope.reset(token)


def body_of(f: Callable[[list[Tensor]], list[Operand]], likes: Iterable[Shaped | Spec]) -> Body:
    """Record a function of tensors that are like some values, in a scope of its own."""
    outer = current_scope()
    arguments = [Tensor(x.shape, x.dtype) for x in likes]
    with within(Scope(outer, outer.has_free_sizes)) as scope:
        return Body(scope, arguments, f(arguments))


def several(
    op_type: str, inputs: Sequence[Operand], likes: Iterable[Shaped | Spec], **attributes: Any
) -> list[Tensor]:
    """Add a node whose results are like some values. Ints and tuples become int64 constants."""
    operands = [np.asarray(x, INT64) if type(x) in (int, tuple) else x for x in inputs]
    label = attributes.pop("label", "")
    node = Node(op_type, operands, attributes, current_scope(), label)
    node.outputs = [Tensor(x.shape, x.dtype, node) for x in likes]
    return node.outputs


def op(
    op_type: str,
    *inputs: Operand,
    shape: Sequence[int] | None = None,
    dtype: DType | None = None,
    **attributes: Any,
) -> Tensor:
    """Add a node with one result, unless it is there. By default that is like its first input."""
    shape = inputs[0].shape if shape is None else tuple(shape)
    like = Spec(shape, inputs[0].dtype if dtype is None else dtype)
    key = op_type, repr(attributes)
    return once(key, inputs, lambda: several(op_type, inputs, [like], **attributes)[0])


def once(key: Hashable, operands: Sequence[Operand], make: Callable[[], T]) -> T:
    """Add some nodes, unless those of the same key and operands are within reach."""
    key = key, *map(identity, operands)
    for scope in current_scope().outwards():
        if key in scope.known:
            break
    else:
        scope = current_scope()
        scope.known[key] = make(), operands  # which must live, as their addresses are in the key
    made: T = scope.known[key][0]
    return made


def identity(x: Operand) -> Any:
    """Return what equal operands share, for as long as they live."""
    if not isinstance(x, np.ndarray | np.generic):
        return x
    if x.nbytes <= _LARGEST_COMPARED:
        return x.dtype, x.shape, x.tobytes()
    return x.dtype, x.shape, x.strides, x.__array_interface__["data"]


def made_by(x: Operand, op_type: str) -> Node | None:
    """Return the node that computes an operand, if it is of this type."""
    node = x.node if isinstance(x, Tensor) else None
    return node if node and node.op_type == op_type else None


def cast(x: Operand, dtype: DType) -> Operand:
    """Convert an operand's elements."""
    if x.dtype == dtype:
        return x
    if not isinstance(x, Tensor):
        return np.broadcast_to(distinct(x).astype(dtype), x.shape)
    if (node := made_by(x, "Cast")) and node.inputs[0].dtype.kind == "b":
        return cast(node.inputs[0], dtype)
    return op("Cast", x, dtype=dtype, to=dtype)


def iota(size: int) -> Tensor:
    """Count up to a size, with no constant that long."""
    return op("Range", 0, size, 1, shape=(size,), dtype=INT64)


def in_order(results: Iterable[Operand]) -> list[Node]:
    """List the nodes that some results need, those in bodies too, each after what it reads."""

    def makers(values: Iterable[Operand]) -> list[Node]:
        return [x.node for x in values if isinstance(x, Tensor) and x.node][::-1]

    def earlier(node: Node) -> list[Node]:
        return makers(node.inputs + [y for body in node.bodies for y in body.results])

    return walking.in_order(makers(results), earlier)
