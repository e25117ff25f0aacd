"""Just enough of the wire format of protocol buffers for TensorFlow's own small messages.

The generated classes can't be had without ``import tensorflow``.
"""

from collections import defaultdict
from typing import Any

NODE, LIBRARY, VERSIONS = 1, 2, 4  # fields of a GraphDef
NAME, INPUT = 1, 3  # of a NodeDef; the first of an OpDef and an ArgDef too
FUNCTION, SIGNATURE = 1, 1  # of a FunctionDefLibrary; of a FunctionDef

_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


class Message:
    """The fields of a message, by number. Each is a list of ints or of bytes."""

    def __init__(self, data: bytes) -> None:
        self.fields: dict[int, list[Any]] = defaultdict(list)
        position = 0
        while position < len(data):
            key, position = _read_varint(data, position)
            if key & 7 in _FIXED_SIZES:
                number = _FIXED_SIZES[key & 7]
            else:
                number, position = _read_varint(data, position)
            if key & 7 == _VARINT:
                self.fields[key >> 3].append(number)
            else:
                self.fields[key >> 3].append(data[position : position + number])
                position += number

    def number(self, field: int) -> int:
        """Read an integer, an enumeration or a flag."""
        return int(self.fields[field][-1]) if self.fields[field] else 0

    def numbers(self, field: int) -> list[int]:
        """Read repeated integers, packed or not."""
        numbers = []
        for item in self.fields[field]:
            if isinstance(item, int):
                numbers.append(item)
                continue
            position = 0
            while position < len(item):
                number, position = _read_varint(item, position)
                numbers.append(number)
        return numbers

    def text(self, field: int) -> str:
        """Read a string."""
        return b"".join(self.fields[field][-1:]).decode()

    def messages(self, field: int) -> list["Message"]:
        """Read repeated messages."""
        return [Message(item) for item in self.fields[field]]


def encoded(field: int, value: int | bytes) -> bytes:
    """Encode one field. Joining fields makes a message, and joining messages merges them."""
    if isinstance(value, int):
        return _varint(field << 3 | _VARINT) + _varint(value % 2**64)
    return _varint(field << 3 | _DELIMITED) + _varint(len(value)) + value


def _varint(number: int) -> bytes:
    groups = bytearray()
    while number > 0x7F:
        groups.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*groups, number])


def _read_varint(data: bytes, position: int) -> tuple[int, int]:
    number = shift = 0
    while data[position] & 0x80:
        number |= (data[position] & 0x7F) << shift
        position, shift = position + 1, shift + 7
    number |= data[position] << shift
    return number - (number >> 63 << 64), position + 1
