"""The file format of graphs. The manual's page on graphs specifies it."""

import json
import math
import os
import struct
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from owl._handle.operands import as_dtype, as_shape
from owl._ir.vertex import CONSTANT, GRAPH_ONLY, KEY, VARIABLE, Subgraph, Vertex
from owl._tracing.dispatch import PRIMITIVES
from owl.backends._protocol import DType, Shape
from owl.backends._window import Window
from owl.graph._lazy import LAZY, assign

MAGIC, VERSION = b"OWLGRAPH", 1

# The magic, the version, the CRC-32 of all that follows, and the sizes of the header and the data.
_PREAMBLE = struct.Struct("<8sIIQQ")

MOST_AXES, MOST_ELEMENTS = 64, 2**40  # of any node
_BYTES_PER_READ = 64 << 20  # so that a pipe can't demand memory for more than it gives


def encode(subgraph: Subgraph, inputs: Sequence[Vertex], updated: Sequence[Vertex]) -> list[bytes]:
    """Return the parts of a file."""
    vertices = [*subgraph.arguments, *subgraph.body]
    numbers = {vertex: i for i, vertex in enumerate(vertices)}
    nodes, data = [], []
    for vertex in vertices:
        _limited(vertex.shape)
        node: dict[str, Any] = {"op": vertex.primitive.name}
        node |= {"shape": vertex.shape, "dtype": vertex.dtype.name, "weak": vertex.weak}
        node["inputs"] = [numbers[x] for x in vertex.inputs]
        node["settings"] = {k: _encoded(v, vertex) for k, v in vertex.settings.items()}
        if vertex.primitive in (CONSTANT, VARIABLE) and vertex.value is not None:
            with np.errstate(over="ignore"):
                value = np.asarray(vertex.value, vertex.dtype)
            value = value[*(slice(None if stride else 1) for stride in value.strides), ...]
            node["stored"] = value.shape
            data.append(value.astype(value.dtype.newbyteorder("<"), copy=False).tobytes())
        nodes.append(node)
    lists = {"inputs": inputs, "updated": updated, "results": subgraph.results}
    header = {"nodes": nodes} | {k: [numbers[x] for x in xs] for k, xs in lists.items()}
    parts = [json.dumps(header, separators=(",", ":")).encode(), *data]
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return [_PREAMBLE.pack(MAGIC, VERSION, checksum, len(parts[0]), sum(map(len, data))), *parts]


def _limited(shape: Shape) -> Shape:
    if len(shape) > MOST_AXES or math.prod(n or 1 for n in shape) > MOST_ELEMENTS:
        raise ValueError(f"a saved node can have at most {MOST_AXES} axes and 2**40 elements")
    return shape


def _encoded(setting: Any, vertex: Vertex) -> Any:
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


def read(path: str | os.PathLike[str]) -> bytes:
    """Read a file, but only the start of one that is no graph, or not of the size it declares."""
    with open(path, "rb") as file:
        parts = [file.read(_PREAMBLE.size)]
        left = sum(_preamble(parts[0])[2:])
        if file.seekable():
            _require_size(left, file.seek(0, os.SEEK_END) - _PREAMBLE.size)
            file.seek(_PREAMBLE.size)
        while left >= 0 and (part := file.read(min(left + 1, _BYTES_PER_READ))):
            parts.append(part)
            left -= len(part)
    return b"".join(parts)


def _preamble(content: bytes) -> tuple[int, int, int, int]:
    """Return the version, the checksum, and the sizes of the header and the data."""
    if not content or not MAGIC.startswith(content[: len(MAGIC)]):
        raise ValueError("this is not a graph that owl saved")
    if len(content) < _PREAMBLE.size:
        raise ValueError("the file is truncated")
    _, version, checksum, header_size, data_size = _PREAMBLE.unpack_from(content)
    if version > VERSION:
        raise ValueError(f"the file's format is version {version}, which needs a newer owl")
    return version, checksum, header_size, data_size


def _require_size(declared: int, held: int) -> None:
    if held < declared:
        raise ValueError(f"the file is truncated: it declares {declared} bytes but holds {held}")
    if held > declared:
        raise ValueError(f"the file has bytes to spare after the {declared} that it declares")


def decode(content: bytes) -> tuple[list[Vertex], list[Vertex], list[Vertex]]:
    """Return a file's inputs, updated variables and results, or raise a ValueError."""
    version, checksum, header_size, data_size = _preamble(content)
    body = memoryview(content)[_PREAMBLE.size :]
    _require_size(header_size + data_size, len(body))
    if version < 1 or zlib.crc32(body) != checksum:
        raise ValueError("the file is damaged: its checksum doesn't match its content")
    try:
        return _rebuilt(json.loads(bytes(body[:header_size])), body[header_size:])
    except (
        ValueError,
        TypeError,
        LookupError,
        ArithmeticError,
        AttributeError,
        RecursionError,
    ) as error:
        raise ValueError(f"the file is damaged, or needs a newer owl: {error!r}") from None


def _are_normal(axes: Any, shape: Shape) -> bool:
    """Tell whether axes are as a reduction's caller promises, since its shape rule trusts them."""
    return bool(axes) and axes == tuple(axis for axis in range(len(shape)) if axis in axes)


def _indices_in(settings: dict[str, Any]) -> list[Any]:
    return [settings.get("index", ()), *settings.get("indices", ())]


def _rebuilt(header: Any, data: memoryview) -> tuple[list[Vertex], list[Vertex], list[Vertex]]:
    """Build each node anew, so that it gets the checks that any other node does."""
    vertices: dict[int, Vertex] = {}
    for number, node in enumerate(header["nodes"]):
        shape, dtype = _limited(as_shape(node["shape"])), _dtype(node["dtype"])
        weak = node["weak"] is True
        primitive = GRAPH_ONLY.get(node["op"]) or PRIMITIVES[node["op"]]
        settings = {name: _decoded(value) for name, value in node["settings"].items()}
        if "stored" in node or primitive is CONSTANT:
            stored = _limited(as_shape(node["stored"]))
            size = math.prod(stored) * dtype.itemsize
            if size > len(data):
                raise ValueError(f"node {number} declares more data than the file holds")
            flat, data = np.frombuffer(data[:size], dtype.newbyteorder("<")), data[size:]
            value = np.broadcast_to(flat.astype(dtype).reshape(stored), shape)
        if primitive is CONSTANT:
            vertex = LAZY.constant(value.item() if weak else value, dtype)
        elif primitive is VARIABLE:
            vertex = LAZY.variable(str(settings["name"]), shape, dtype, weak and not shape)
            if "stored" in node:
                assign(vertex, value)
        elif primitive is KEY:
            vertex = LAZY.key(None)
        else:
            inputs = tuple(vertices[i] for i in node["inputs"])
            if [x.dtype for x in inputs] != primitive.operand_dtypes(inputs):
                raise ValueError(f"the operands of node {number} are not of one dtype")
            if "keepdims" in settings and not _are_normal(settings["axes"], inputs[0].shape):
                raise ValueError(
                    f"node {number} must reduce distinct axes of its operand, in order"
                )
            if any(type(i) is bool for index in _indices_in(settings) for i in index):
                raise ValueError(f"node {number} has a flag for an index")  # NumPy's is a mask
            vertex = LAZY.apply(primitive, inputs, settings)
        if (vertex.shape, vertex.dtype) != (shape, dtype):
            raise ValueError(f"node {number} declares a shape or a dtype that it doesn't have")
        vertices[number] = vertex
    if len(data):
        raise ValueError("the nodes declare less data than the file holds")
    inputs_, updated, results = (
        [vertices[i] for i in header[k]] for k in ("inputs", "updated", "results")
    )
    return inputs_, updated, results
