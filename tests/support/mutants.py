"""Saved graphs with random changes, which are mended just enough to get past the reader."""

import contextlib
import json
import struct
import zlib

import numpy as np

from owl._ir.vertex import GRAPH_ONLY
from owl._tracing.dispatch import PRIMITIVES
from owl._tracing.values import Spec
from owl.graph._nodes import _decoded

NUMBERS = [-(2**63), -7, -2, -1, 0, 0, 1, 1, 2, 2, 3, 4, 5, 9, 70, 2**31, 2**61, 2**64]
DTYPES = "bool uint8 int16 int32 int64 float32 float64 complex64 complex128".split()
ODDITIES = [None, True, "x", [], [[]], {"float": "nan"}, {"slice": [None, None, -1]}]


def split(content):
    """Return a file's header, and give each node that has some data its own bytes."""
    (size,) = struct.unpack_from("<Q", content, 16)
    header, data = json.loads(content[32 : 32 + size]), content[32 + size :]
    for node in header["nodes"]:
        if "stored" in node:
            size = int(np.prod(node["stored"])) * np.dtype(node["dtype"]).itemsize
            node["data"], data = data[:size].hex(), data[size:]
    return header


def joined(header):
    """Undo `split`, with a valid checksum."""
    data = b"".join(bytes.fromhex(node.pop("data", "")) for node in header["nodes"])
    text = json.dumps(header).encode()
    checksum = zlib.crc32(text + data)
    return struct.pack("<8sIIQQ", b"OWLGRAPH", 1, checksum, len(text), len(data)) + text + data


def _places(tree):
    for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(item, dict | list):
            yield from _places(item)


def _change_something(tree, random):
    container, key = random.choice(list(_places(tree)))
    item = container[key]
    if isinstance(item, list) and item:
        grown = [*item, random.choice(item)]
        container[key] = json.loads(json.dumps(random.choice([item[1:], item[::-1], grown])))
    elif isinstance(item, int) and random.random() < 0.9:
        container[key] = random.choice([item + 1, item - 1, random.choice(NUMBERS)])
    else:
        container[key] = json.loads(json.dumps(random.choice(ODDITIES)))


def _change_node(nodes, random):
    number = random.randrange(len(nodes))
    node, kind = nodes[number], random.random()
    if not node["inputs"]:
        if kind < 0.3:
            node["dtype"] = random.choice(DTYPES)
        elif kind < 0.4:
            node["weak"] = not node["weak"]
        else:
            _change_something({"shape": node["shape"]}, random)
        if "stored" in node:
            node["stored"], node["data"] = [], "01" * np.dtype(node["dtype"]).itemsize
    elif node["settings"] and kind < 0.7:
        _change_something(node["settings"], random)
    elif kind < 0.4 or 0.7 <= kind < 0.8:
        node["op"] = random.choice(sorted({*PRIMITIVES, *GRAPH_ONLY} - {"print"}))
    else:
        inputs, other = node["inputs"], random.randrange(number)
        node["inputs"] = random.choice(
            [[*inputs, other], [*inputs[:-1], other], [other, *inputs[1:]], inputs[1:]]
        )


def _mend(header):
    """Declare what each node now gives, and end the graph before the first that gives nothing."""
    nodes, specs = header["nodes"], []
    with contextlib.suppress(Exception):
        for node in nodes:
            spec = Spec(tuple(node["shape"]), np.dtype(node["dtype"]))
            if node["inputs"]:
                primitive = GRAPH_ONLY.get(node["op"]) or PRIMITIVES[node["op"]]
                settings = {name: _decoded(value) for name, value in node["settings"].items()}
                spec = primitive.check([specs[i] for i in node["inputs"]], settings)
                json.dumps(spec.shape)
                node["shape"], node["dtype"] = list(spec.shape), spec.dtype.name
            specs.append(spec)
    count = max(len(specs), *(i + 1 for i in header["inputs"]))
    del nodes[count:]
    header["results"] = [min(i, count - 1) for i in header["results"]]


def mutant(content, random):
    """Change a file that has no updates in one to three places."""
    header = split(content)
    for _ in range(random.choice([1, 1, 2, 3])):
        with contextlib.suppress(IndexError):  # there was nothing to change
            _change_node(header["nodes"], random)
    _mend(header)
    return joined(header)
