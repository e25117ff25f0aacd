"""A graph in memory as the bytes of an ONNX model."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from owl._util.broadcasts import distinct
from owl.onnx._emit.nodes import (
    OPSET,
    Body,
    Node,
    Operand,
    Scope,
    Tensor,
    identity,
    in_order,
)

_IR_VERSION = 8  # the oldest that has the opset
_MOST_BYTES = 2**31 - 1  # in one protobuf message
_SMALLEST_EXPANDED = 4096  # elements; a smaller constant, such as a new bias, is stored as it is


def serialised(main: Body, inputs: Sequence[str], outputs: Sequence[str]) -> bytes:
    """Write the nodes that a graph's results need, under these names for its two ends."""
    writer = _Writer(main, inputs, outputs)
    graph = writer.graph(main, outputs)
    _require_room(sum(x.nbytes for x in writer.constants.values()))
    graph.initializer.extend(numpy_helper.from_array(x, n) for n, x in writer.constants.items())
    model = helper.make_model(
        graph,
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="owl",
        producer_version=version("owl-numerics"),
    )
    _require_room(model.ByteSize())
    data: bytes = model.SerializeToString()
    return data


def _require_room(size: int) -> None:
    if size > _MOST_BYTES:
        raise NotImplementedError(
            f"the model would take {size / 2**30:.1f} GB, but one ONNX file holds under 2; make "
            "the largest arrays inputs of a graph, and give them to the runtime"
        )


class _Writer:
    """Names the tensors, and gathers the constants, which all go in the main graph."""

    def __init__(self, main: Body, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        self.constants: dict[str, Any] = {}
        self._names: dict[Hashable, str] = dict(zip(main.arguments, inputs, strict=True))
        self._reserved, self._numbers = {*inputs, *outputs}, itertools.count()
        self._nodes: dict[Scope, list[Node]] = defaultdict(list)
        self._expansions: list[onnx.NodeProto] = []
        for node in in_order(main.results):
            self._nodes[node.scope].append(node)
        self._main = main

    def graph(self, body: Body, outputs: Sequence[str]) -> onnx.GraphProto:
        """Write a body. An output must be a result of its own, so others are copied."""
        pairs = list(zip(body.results, outputs, strict=True))
        for y, name in pairs:
            if isinstance(y, Tensor) and y.node and y.node.scope is body.scope:
                self._names.setdefault(y, name)
        nodes = list(map(self._node, self._nodes[body.scope]))
        sources = [(self._name(y), name) for y, name in pairs]
        nodes += [helper.make_node("Identity", [x], [y]) for x, y in sources if x != y]
        return helper.make_graph(
            self._expansions + nodes if body is self._main else nodes,
            "owl" if body is self._main else self._fresh("body"),
            [_described(x, self._name(x)) for x in body.arguments],
            [_described(y, name) for y, name in pairs],
        )

    def _node(self, node: Node) -> onnx.NodeProto:
        return helper.make_node(
            node.op_type,
            list(map(self._name, node.inputs)),
            list(map(self._name, node.outputs)),
            self._fresh(f"{node.label}; node ") if node.label else None,
            **{name: self._attribute(value) for name, value in node.attributes.items()},
        )

    def _attribute(self, value: Any) -> Any:
        if isinstance(value, Body):
            return self.graph(value, [self._fresh("y") for _ in value.results])
        return helper.np_dtype_to_tensor_dtype(value) if isinstance(value, np.dtype) else value

    def _name(self, x: Operand) -> str:
        if x is None:
            return ""
        if (key := identity(x)) not in self._names:
            self._names[key] = self._fresh("t") if isinstance(x, Tensor) else self._stored(x)
        return self._names[key]

    def _stored(self, array: Any) -> str:
        """Store a constant. Of one that repeats itself, only the distinct part takes room."""
        name = self._fresh("c")
        part = least(array) if array.size >= _SMALLEST_EXPANDED else np.asarray(array)
        if part.shape == array.shape:
            self.constants[name] = part
        else:
            inputs = [self._stored(part), self._name(np.array(array.shape, np.int64))]
            self._expansions.append(helper.make_node("Expand", inputs, [name]))
        return name

    def _fresh(self, stem: str) -> str:
        return next(name for i in self._numbers if (name := f"{stem}{i}") not in self._reserved)


def least(array: Any) -> Any:
    """Find the smallest array that broadcasts to a constant, bit for bit."""
    array = distinct(array)
    for axis in range(array.ndim):
        bits = np.moveaxis(array.view(f"u{array.itemsize}"), axis, 0)
        if (bits[-1] == bits[0]).all() and (bits == bits[0]).all():
            array = array.take([0], axis)
    return array


def _described(x: Operand, name: str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
