"""Element types and shapes."""

from __future__ import annotations

import enum
import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from owl.backends._protocol import DType

# None stands for an unknown size, or for an unknown rank.
Sizes: TypeAlias = tuple[int | None, ...] | None

REFERENCE = 100  # what TensorFlow adds to the type of an output that can be assigned to
_HIGHEST_RANK = 254


class Type(enum.Enum):
    """An element type, with its name and number in the C API. ``UNIT`` is "no value".

    ``Type(dtype)`` converts from NumPy, and `dtype` back.

    Examples
    --------
    >>> owl.tensorflow.Type(np.float32), owl.tensorflow.Type.DOUBLE.dtype
    (Type.FLOAT, dtype('float64'))
    """

    __module__ = "owl.tensorflow"

    UNIT = 0
    FLOAT = 1
    DOUBLE = 2
    INT32 = 3
    UINT8 = 4
    INT16 = 5
    INT8 = 6
    STRING = 7
    COMPLEX64 = 8
    INT64 = 9
    BOOL = 10
    QINT8 = 11
    QUINT8 = 12
    QINT32 = 13
    BFLOAT16 = 14
    QINT16 = 15
    QUINT16 = 16
    UINT16 = 17
    COMPLEX128 = 18
    HALF = 19
    RESOURCE = 20
    VARIANT = 21
    UINT32 = 22
    UINT64 = 23

    def __repr__(self) -> str:
        return str(self)

    @classmethod
    def _missing_(cls, value: Any) -> Type | None:
        if value is None or isinstance(value, int):  # NumPy would read None as float64
            return None
        dtype = np.dtype(value)
        return cls.STRING if dtype.kind in "OSTU" else _TYPES.get(dtype.newbyteorder("="))

    @cached_property
    def dtype(self) -> DType:
        """NumPy's type. Strings are ``bytes`` in arrays of objects."""
        if self not in _DTYPES:
            raise TypeError(f"NumPy has no type for {self}")
        return _DTYPES[self]


_DTYPES: dict[Type, DType] = {
    member: np.dtype({"FLOAT": "float32", "STRING": "object"}.get(name, name.lower()))
    for name, member in Type.__members__.items()
    if not name.startswith(("Q", "UNIT", "BFLOAT", "RESOURCE", "VARIANT"))
}
_TYPES = {dtype: member for member, dtype in _DTYPES.items()}


@dataclass(frozen=True, init=False)
class Shape:
    """A shape as an attribute. It equals the tuple of its sizes.

    Parameters
    ----------
    sizes : sequence of int or None, or None
        None stands for an unknown size or, in place of the sequence, for an unknown rank.

    Examples
    --------
    >>> owl.tensorflow.Shape([None, 3])
    Shape(sizes=(None, 3))
    """

    __module__ = "owl.tensorflow"

    sizes: Sizes

    def __init__(self, sizes: Iterable[int | None] | None) -> None:
        if sizes is not None:
            sizes = tuple(None if n is None else operator.index(n) for n in sizes)
            known = [n for n in sizes if n]
            if min(known, default=0) < 0:
                raise ValueError(f"shape {sizes} has a negative size; write None for unknown ones")
            if len(sizes) > _HIGHEST_RANK or math.prod(known) >= 2**63:
                raise ValueError(f"shape {sizes} is too large for a tensor")
        object.__setattr__(self, "sizes", sizes)

    def __eq__(self, other: object) -> bool:
        return self.sizes == (other.sizes if isinstance(other, Shape) else other)

    def __hash__(self) -> int:
        return hash(self.sizes)


def is_known(sizes: Sizes) -> bool:
    """Tell whether the rank and every size are known."""
    return sizes is not None and None not in sizes


def compatible(a: Sizes, b: Sizes) -> bool:
    """Tell whether one tensor could have both shapes."""
    if a is None or b is None:
        return True
    return len(a) == len(b) and all(m == n or None in (m, n) for m, n in zip(a, b, strict=True))
