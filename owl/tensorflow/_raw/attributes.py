"""Attributes: from Python values to the C API's setters, and from an AttrValue message back."""

import numbers
import operator
import struct
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_float, c_int, c_int64, c_size_t, c_ubyte, c_void_p
from typing import Any

import numpy as np

from owl.tensorflow import capi
from owl.tensorflow._raw.calls import c_array, checked
from owl.tensorflow._raw.tensors import Array, as_array, as_bytes, from_proto, to_array, to_tensor
from owl.tensorflow._raw.types import Shape, Type
from owl.tensorflow._raw.wire import Message

# Takes an unfinished operation and the attribute's name.
Setter = Callable[[int, bytes], object]

_LIST = 1
_FIELDS = {"string": 2, "int": 3, "float": 4, "bool": 5, "type": 6, "shape": 7, "tensor": 8}
_FUNCTION, _FUNCTIONS = 10, 9


def normalised(kind: str, value: Any) -> Any:
    """Check a value against a kind such as ``"list(int)"``, and return a frozen copy."""
    item_kind, is_list = _split(kind)
    if item_kind not in _CHECKS:
        raise TypeError(f"attributes of the kind {kind} can't be set")
    if not is_list:
        return _CHECKS[item_kind](value)
    if not isinstance(value, list | tuple | range | np.ndarray):
        raise TypeError(f"expected a list, but got {type(value).__name__}")
    return tuple(map(_CHECKS[item_kind], value))


def _split(kind: str) -> tuple[str, bool]:
    return (kind[5:-1], True) if kind.startswith("list(") else (kind, False)


def _string(value: Any) -> str | bytes:
    data = as_bytes(value)
    return str(value) if isinstance(value, str) else data


def _int(value: Any) -> int:
    if isinstance(value, bool):
        raise TypeError("expected an int, but got bool")
    if not -(2**63) <= operator.index(value) < 2**63:
        raise ValueError(f"{value} doesn't fit in 64 bits")
    return operator.index(value)


def _float(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"expected a float, but got {type(value).__name__}")
    return float(value)


def _bool(value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"expected a bool, but got {type(value).__name__}")
    return bool(value)


def _type(value: Any) -> Type:
    if isinstance(value, int) or Type(value) is Type.UNIT:
        raise TypeError(f"expected the Type of some elements, but got {value}")
    return Type(value)


def _tensor(value: Any) -> Array:
    array = as_array(value).copy()
    array.flags.writeable = False
    return array


_CHECKS: dict[str, Callable[[Any], Any]] = {
    "string": _string,
    "int": _int,
    "float": _float,
    "bool": _bool,
    "type": _type,
    "shape": lambda value: value if isinstance(value, Shape) else Shape(value),
    "tensor": _tensor,
}


def setter(kind: str, value: Any) -> Setter:
    """Prepare the call that sets a normalised value. All that can fail happens here."""
    item_kind, is_list = _split(kind)
    if kind == "func":
        return lambda draft, name: capi.TF_SetAttrFuncName(draft, name, value.encode(), len(value))
    function = getattr(capi, f"TF_SetAttr{item_kind.title()}{'List' * is_list}")
    items = value if is_list else [value]
    if item_kind == "tensor":
        tensors = list(map(to_tensor, items))

        def set_tensors(draft: int, name: bytes) -> None:
            listed = c_array(c_void_p, [tensor.address for tensor in tensors])
            checked(function, draft, name, *((listed, len(listed)) if is_list else tensors))

        return set_tensors

    # Each column is an argument: of its one item, or of an array of all.
    columns: list[tuple[Any, list[Any]]]
    if item_kind == "string":
        strings = list(map(as_bytes, items))
        columns = [(c_char_p, strings), (c_size_t, list(map(len, strings)))]
    elif item_kind == "shape":
        sizes = [[-1 if n is None else n for n in shape.sizes or ()] for shape in items]
        ranks = [-1 if shape.sizes is None else len(shape.sizes) for shape in items]
        columns = [(POINTER(c_int64), [c_array(c_int64, row) for row in sizes]), (c_int, ranks)]
    elif item_kind == "type":
        columns = [(c_int, [item.value for item in items])]
    else:
        columns = [({"int": c_int64, "float": c_float, "bool": c_ubyte}[item_kind], items)]
    if is_list:
        arguments = [*(c_array(*column) for column in columns), len(items)]
    else:
        arguments = [column[0] for _, column in columns]
    return lambda draft, name: function(draft, name, *arguments)


def decoded(kind: str, value: Message) -> Any:
    """Read an AttrValue. A function is given by its name."""
    item_kind, is_list = _split(kind)
    if is_list:
        value = Message(b"".join(value.fields[_LIST]))
    field = _FIELDS.get(item_kind, _FUNCTIONS if is_list else _FUNCTION)
    items: list[Any]
    match item_kind:
        case "string":
            items = list(map(_as_text, value.fields[field]))
        case "int" | "bool" | "type":
            convert: Any = {"int": int, "bool": bool, "type": Type}[item_kind]
            items = list(map(convert, value.numbers(field)))
        case "float":
            items = [x for (x,) in struct.iter_unpack("<f", b"".join(value.fields[field]))]
        case "shape":
            items = list(map(_as_shape, value.messages(field)))
        case "tensor":
            items = [to_array(from_proto(proto)) for proto in value.fields[field]]
        case _:
            items = [function.text(1) for function in value.messages(field)]
    return tuple(items) if is_list else items[0]


def _as_text(data: bytes) -> str | bytes:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


def _as_shape(proto: Message) -> Shape:
    sizes = [dim.number(1) for dim in proto.messages(2)]
    has_unknown_rank = proto.number(3)
    return Shape(None if has_unknown_rank else [None if n < 0 else n for n in sizes])
