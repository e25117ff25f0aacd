"""How a graph file's header describes nodes, and the checks that they get when they are read."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from owl._handle.operands import as_dtype, as_shape
from owl._ir.vertex import CONSTANT, GRAPH_ONLY, KEY, VARIABLE, GraphLevel, Subgraph, Vertex
from owl._primitives import resampling  # noqa: F401, as a file may name its primitive
from owl._tracing.dispatch import PRIMITIVES, Primitive
from owl._tracing.several import MultiPrimitive, result
from owl._tracing.values import Spec, describe
from owl._util.broadcasts import distinct
from owl.algodiff._loops.primitives import scan, while_loop
from owl.backends._protocol import DType, Shape
from owl.backends._window import Window
from owl.graph._lazy import LAZY, assign

MOST_AXES, MOST_ELEMENTS = 64, 2**40  # of any node
MOST_DEPTH, MOST_INNER_NODES = 32, 20_000_000  # of the subgraphs that calls hold

_CALL_SETTINGS = {
    "attention": ["causal", "literal", "scale"],
    "attention_adjoints": ["causal", "literal", "scale"],
    "checkpoint": ["body"],
    scan.name: ["bodies", "carries", "constants", "length", "reverse"],
    while_loop.name: ["bodies", "carries", "constants"],
}


class Writer:
    """Describes subgraphs, and gathers their `data` and the `subgraphs` that they hold."""

    def __init__(self) -> None:
        self.subgraphs: list[dict[str, Any]] = []
        self.data: list[bytes] = []
        self._numbers: dict[int, int] = {}  # of the subgraphs, by id
        self._nesting = _Nesting()

    def described(self, subgraph: Subgraph, **lists: Sequence[Vertex]) -> dict[str, Any]:
        """Describe a subgraph, after those that it holds."""
        for body in subgraph.bodies():
            if id(body) not in self._numbers:
                self.subgraphs.append(self.described(body, inputs=body.arguments))
                self._numbers[id(body)] = len(self._numbers)
        self._nesting.admit(subgraph)
        numbers = {vertex: i for i, vertex in enumerate((*subgraph.arguments, *subgraph.body))}
        nodes = [self._node(x) | {"inputs": [numbers[y] for y in x.inputs]} for x in numbers]
        lists["results"] = subgraph.results
        return {"nodes": nodes} | {k: [numbers[x] for x in xs] for k, xs in lists.items()}

    def _node(self, vertex: Vertex) -> dict[str, Any]:
        node: dict[str, Any] = {"op": vertex.primitive.name}
        if not vertex.is_call:
            node |= {"shape": _limited(vertex.shape), "dtype": vertex.dtype.name}
            node["weak"] = vertex.weak
        node["settings"] = {
            name: self._setting(x, name, vertex) for name, x in vertex.settings.items()
        }
        if vertex.primitive in (CONSTANT, VARIABLE) and vertex.value is not None:
            with np.errstate(over="ignore"):
                value = np.asarray(vertex.value, vertex.dtype)
            value = distinct(value)
            node["stored"] = value.shape
            self.data.append(value.astype(value.dtype.newbyteorder("<"), copy=False).tobytes())
        return node

    def _setting(self, setting: Any, name: str, vertex: Vertex) -> Any:
        if name == "bodies":
            return [self._setting(body, "body", vertex) for body in setting]
        return (
            {"subgraph": self._numbers[id(setting)]}
            if name == "body"
            else _encoded(setting, vertex)
        )


class _Nesting:
    """Limits what subgraphs that call one another expand to, since that can grow exponentially."""

    def __init__(self) -> None:
        self._measures: dict[int, tuple[int, int]] = {}  # depths and sizes, by id

    def admit(self, subgraph: Subgraph) -> None:
        """Measure a subgraph, all of whose bodies have been admitted."""
        called = [self._measures[id(body)] for x in subgraph.body for body in x.bodies]
        depth = max((depth + 1 for depth, _ in called), default=0)
        inner = sum(size for _, size in called)
        if depth > MOST_DEPTH or inner > MOST_INNER_NODES:
            raise ValueError(
                f"saved loops and checkpoints can be nested at most {MOST_DEPTH} deep, and stand "
                f"for at most {MOST_INNER_NODES:,} nodes"
            )
        self._measures[id(subgraph)] = depth, inner + len(subgraph.body)


def _limited(shape: Shape) -> Shape:
    if len(shape) > MOST_AXES or math.prod(n or 1 for n in shape) > MOST_ELEMENTS:
        raise ValueError(f"a saved node can have at most {MOST_AXES} axes and 2**40 elements")
    return shape


def _encoded(setting: Any, vertex: Vertex) -> Any:
    if isinstance(setting, Subgraph):
        raise TypeError(
            f"save: the node {vertex.primitive.name!r} belongs to a solver, which a graph file "
            "can't hold. Keep the Python function, and compile that again"
        )
    if isinstance(setting, Window):
        return {"window": setting}
    if isinstance(setting, tuple):
        return [_encoded(item, vertex) for item in setting]
    if isinstance(setting, slice):
        return {"slice": (setting.start, setting.stop, setting.step)}
    if isinstance(setting, np.dtype):
        return {"dtype": setting.name}
    if isinstance(setting, float):
        return {"float": setting.hex()}
    if setting is None or isinstance(setting, int | str):
        return setting
    raise TypeError(
        f"save: the node {vertex.primitive.name!r} holds a {type(setting).__name__}, which a file "
        "can't; a graph that calls back into your own Python code can't be saved"
    )


def _decoded(setting: Any) -> Any:
    match setting:
        case list():
            return tuple(map(_decoded, setting))
        case {"window": fields}:
            return Window(*map(as_shape, fields))
        case {"slice": bounds}:
            return slice(*bounds)
        case {"dtype": name}:
            return _dtype(name)
        case {"float": digits}:
            return float.fromhex(digits)
        case None | int() | str():
            return setting
    raise ValueError(f"{setting!r} is no setting")


def _dtype(name: Any) -> DType:
    if not isinstance(name, str) or not name.isalnum():
        raise ValueError(f"{name!r} is no dtype")
    return as_dtype(name)


def _are_normal(axes: Any, shape: Shape) -> bool:
    """Tell whether axes are as a reduction's caller promises, since its shape rule trusts them."""
    return bool(axes) and axes == tuple(axis for axis in range(len(shape)) if axis in axes)


def _indices_in(settings: dict[str, Any]) -> list[Any]:
    return [settings.get("index", ()), *settings.get("indices", ())]


class Reader:
    """Builds each node anew, so that it gets the checks that any other node does."""

    def __init__(self, data: memoryview) -> None:
        self._data, self._nesting = data, _Nesting()
        self._subgraphs: dict[int, Subgraph] = {}

    def read(self, header: Any) -> tuple[list[Vertex], list[Vertex], list[Vertex]]:
        """Return the inputs, the updated variables and the results."""
        for number, described in enumerate(header.get("subgraphs", ())):  # version 1 has none
            inputs, results = self._lists(described, GraphLevel(), "inputs", "results")
            body = self._subgraphs[number] = Subgraph.of(inputs, results)
            if body.arguments != inputs or any(x.primitive is not VARIABLE for x in inputs):
                raise ValueError(f"the inputs of subgraph {number} must be all its variables")
            self._nesting.admit(body)
        inputs, updated, results = self._lists(header, LAZY, "inputs", "updated", "results")
        if len(self._data):
            raise ValueError("the nodes declare less data than the file holds")
        self._nesting.admit(Subgraph.of([], results))
        return inputs, updated, results

    def _lists(self, described: Any, level: GraphLevel, *names: str) -> list[list[Vertex]]:
        vertices: dict[int, Vertex] = {}
        calls: dict[int, list[Vertex]] = {}  # their results
        for number, node in enumerate(described["nodes"]):
            primitive = GRAPH_ONLY.get(node["op"]) or PRIMITIVES[node["op"]]
            settings = {name: self._setting(name, x) for name, x in node["settings"].items()}
            if isinstance(primitive, MultiPrimitive):
                inputs = tuple(vertices[i] for i in node["inputs"])
                if sorted(settings) != _CALL_SETTINGS.get(primitive.name):
                    raise ValueError(
                        f"node {number} must have the settings of a checkpoint, a loop or attention"
                    )
                calls[number] = level.apply_many(primitive, inputs, settings)
                continue
            shape, dtype = _limited(as_shape(node["shape"])), _dtype(node["dtype"])
            if primitive is result:
                vertex = calls[node["inputs"][0]][settings["position"]]
            elif primitive in (CONSTANT, VARIABLE, KEY):
                vertex = self._source(
                    level, primitive, node, Spec(shape, dtype, node["weak"] is True)
                )
            else:
                inputs = tuple(vertices[i] for i in node["inputs"])
                vertex = _applied(level, primitive, inputs, settings, number)
            if (vertex.shape, vertex.dtype) != (shape, dtype):
                raise ValueError(f"node {number} declares a shape or a dtype that it doesn't have")
            vertices[number] = vertex
        return [[vertices[i] for i in described[name]] for name in names]

    def _setting(self, name: str, setting: Any) -> Any:
        if name == "bodies":
            return tuple(self._setting("body", body) for body in setting)
        return self._subgraphs[setting["subgraph"]] if name == "body" else _decoded(setting)

    def _source(self, level: GraphLevel, primitive: Primitive, node: Any, spec: Spec) -> Vertex:
        shape, dtype, weak = describe(spec)
        if primitive is KEY:
            return level.key(None)
        if primitive is CONSTANT:
            value = self._value(node, spec)
            return level.constant(value.item() if weak else value, dtype)
        name = str(_decoded(node["settings"]["name"]))
        variable = level.variable(name, shape, dtype, weak and not shape)
        if "stored" in node:
            assign(variable, self._value(node, spec))
        return variable

    def _value(self, node: Any, spec: Spec) -> Any:
        stored = _limited(as_shape(node["stored"]))
        size = math.prod(stored) * spec.dtype.itemsize
        if size > len(self._data):
            raise ValueError("a node declares more data than the file holds")
        flat = np.frombuffer(self._data[:size], spec.dtype.newbyteorder("<"))
        self._data = self._data[size:]
        return np.broadcast_to(flat.astype(spec.dtype).reshape(stored), spec.shape)


def _applied(
    level: GraphLevel,
    primitive: Primitive,
    inputs: tuple[Vertex, ...],
    settings: dict[str, Any],
    number: int,
) -> Vertex:
    if [x.dtype for x in inputs] != primitive.operand_dtypes(inputs):
        raise ValueError(f"the operands of node {number} are not of one dtype")
    if "body" in settings or "bodies" in settings:
        raise ValueError(f"node {number} can't hold a subgraph")
    if "keepdims" in settings and not _are_normal(settings["axes"], inputs[0].shape):
        raise ValueError(f"node {number} must reduce distinct axes of its operand, in order")
    if any(type(i) is bool for index in _indices_in(settings) for i in index):
        raise ValueError(f"node {number} has a flag for an index")  # NumPy's is a mask
    vertex: Vertex = level.apply(primitive, inputs, settings)
    return vertex
