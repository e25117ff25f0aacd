"""What translations share: ONNX's types as owl holds them, its sequences, and limits on sizes."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn, TypeVar

import numpy as np
from onnx import TensorProto

from owl._handle.handle import wrap
from owl._interchange.operations import fixed
from owl._tracing.values import FLOAT32
from owl.backends._protocol import DType, Shape

Translation = Callable[..., Any]
T = TypeVar("T")

MOST_ELEMENTS = 2**31

_NAMES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64".split()
HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
# By ONNX's code for each type that owl can compute in.
DTYPES: dict[int, DType] = {
    **{getattr(TensorProto, name.upper()): np.dtype(name) for name in _NAMES},
    **dict.fromkeys((*HALVES, TensorProto.FLOAT), FLOAT32),
    TensorProto.DOUBLE: np.dtype(np.float64),
    TensorProto.COMPLEX64: np.dtype(np.complex64),
    TensorProto.COMPLEX128: np.dtype(np.complex128),
}


class Items(tuple[Any, ...]):
    """A sequence of tensors, which may differ in shape."""

    @property
    def shape(self) -> NoReturn:
        raise TypeError("a tensor is needed here, not a sequence or an empty optional")

    dtype = shape


NOTHING = Items()  # an empty optional. Any other is just its value


def type_name(code: int) -> str:
    """Name one of ONNX's element types."""
    is_known = code in TensorProto.DataType.values()
    return str(TensorProto.DataType.Name(code)).lower() if is_known else f"type {code}"


def bounded(shape: Iterable[int]) -> Shape:
    """Check a shape that a model asks for, before any memory is spent on it."""
    sizes = tuple(shape)
    if min(sizes, default=0) < 0:
        raise ValueError(f"the shape {sizes} has a negative size")
    if math.prod(max(n, 1) for n in sizes) > MOST_ELEMENTS:
        raise OverflowError(f"the shape {sizes} is beyond the limit of 2**31 elements for a tensor")
    return sizes


def listed(value: Any) -> list[Any]:
    """Read some fixed numbers, from an input or from the attribute that it once was."""
    return [] if value is None else list(fixed(value).ravel().tolist())


def number(value: Any) -> Any:
    """Read one fixed number, which may come in a vector."""
    return fixed(value).item()


def one_of(name: str, choice: Any, table: Mapping[Any, T]) -> T:
    """Look up what an attribute selects."""
    if choice not in table:
        raise ValueError(f"{name} is {choice!r}, but must be one of {list(table)}")
    return table[choice]


def in_numpy(f: Translation) -> Translation:
    """Give a translation arrays or handles, so that it can be written as NumPy code."""

    @functools.wraps(f)
    def translation(*inputs: Any, **attributes: Any) -> Any:
        return f(*map(wrap, inputs), **attributes)

    return translation
