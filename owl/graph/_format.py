"""The file format of graphs. The manual's page on graphs specifies it."""

import json
import os
import struct
import zlib
from collections.abc import Sequence

from owl._ir.vertex import Subgraph, Vertex
from owl.graph._nodes import Reader, Writer

MAGIC, VERSION = b"OWLGRAPH", 2

# The magic, the version, the CRC-32 of all that follows, and the sizes of the header and the data.
_PREAMBLE = struct.Struct("<8sIIQQ")

_BYTES_PER_READ = 64 << 20  # so that a pipe can't demand memory for more than it gives


def encode(subgraph: Subgraph, inputs: Sequence[Vertex], updated: Sequence[Vertex]) -> list[bytes]:
    """Return the parts of a file."""
    writer = Writer()
    header = writer.described(subgraph, inputs=inputs, updated=updated)
    header["subgraphs"] = writer.subgraphs
    parts = [json.dumps(header, separators=(",", ":")).encode(), *writer.data]
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    sizes = len(parts[0]), sum(map(len, writer.data))
    return [_PREAMBLE.pack(MAGIC, VERSION, checksum, *sizes), *parts]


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
        return Reader(body[header_size:]).read(json.loads(bytes(body[:header_size])))
    except (
        ValueError,
        TypeError,
        LookupError,
        ArithmeticError,
        AttributeError,
        RecursionError,
    ) as error:
        raise ValueError(f"the file is damaged, or needs a newer owl: {error!r}") from None
