"""Tensors to and from NumPy.

Both ways copy. TensorFlow may keep a buffer that it was fed, or go on writing to one that was
fetched, and would call a deallocator from its own threads.
"""

import ctypes
from typing import Any, TypeAlias

import numpy as np

from owl.tensorflow import capi
from owl.tensorflow._raw.calls import Owned, buffer_of, c_array, checked
from owl.tensorflow._raw.types import Type
from owl.tensorflow._raw.wire import encoded

Array: TypeAlias = np.ndarray[Any, Any]

_WIDTHS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}  # of the kinds of number
_STRING_CELL = 24  # bytes in a TF_TString
_DTYPE, _SHAPE, _STRING_VALUES = 1, 2, 8  # in a TensorProto
_DIM, _SIZE = 2, 1  # in a TensorShapeProto


def as_array(value: Any, wanted: Type | None = None) -> Array:
    """Read a value for a tensor. Python's numbers take the wanted type, and arrays must have it."""
    if np.ma.is_masked(value):
        raise TypeError("a masked array would lose its mask; pass x.filled(...) instead")
    array = np.asarray(value)
    found = Type(array.dtype)
    if found is Type.STRING or (wanted is Type.STRING and not array.size):
        strings = np.asarray(value, object)  # or bytes would lose their trailing zeros
        array, found = np.empty(strings.shape, object), Type.STRING
        array.reshape(-1)[:] = [as_bytes(item) for item in strings.flat]
    if wanted is None or wanted is found:
        return array
    if not hasattr(value, "dtype") and Type.STRING not in (found, wanted):
        is_no_wider = _WIDTHS[found.dtype.kind] <= _WIDTHS[wanted.dtype.kind]
        if is_no_wider or not array.size:
            return np.array(value, wanted.dtype)  # which refuses integers out of range
    raise TypeError(f"expected {wanted.dtype}, but got {found.dtype}; convert it with astype")


def as_bytes(text: Any) -> bytes:
    """Encode a string as TensorFlow holds it."""
    if not isinstance(text, str | bytes):
        raise TypeError(f"expected a str or bytes, but got {type(text).__name__}")
    return text.encode() if isinstance(text, str) else bytes(text)


def to_tensor(array: Array) -> Owned:
    """Copy a result of `as_array` into a new tensor."""
    element = Type(array.dtype)
    if element is Type.STRING:
        # Only a tensor that TensorFlow fills frees its strings once the last user lets go.
        shape = b"".join(encoded(_DIM, encoded(_SIZE, n)) for n in array.shape)
        strings = b"".join(encoded(_STRING_VALUES, item) for item in array.flat)
        return from_proto(encoded(_DTYPE, element.value) + encoded(_SHAPE, shape) + strings)
    array = np.asarray(array, element.dtype, order="C")
    sizes = c_array(ctypes.c_int64, array.shape)
    address = capi.TF_AllocateTensor(element.value, sizes, array.ndim, array.nbytes)
    tensor = Owned(address, capi.TF_DeleteTensor)
    if array.size:
        if not (data := capi.TF_TensorData(tensor)):
            raise MemoryError(f"TensorFlow has no room for a tensor of shape {array.shape}")
        ctypes.memmove(data, array.ctypes.data, array.nbytes)
    return tensor


def from_proto(proto: bytes) -> Owned:
    """Make the tensor that a TensorProto describes."""
    tensor = to_tensor(np.empty(0))
    checked(capi.TF_TensorFromProto, buffer_of(proto), tensor)
    return tensor


def to_array(tensor: Owned) -> Array:
    """Copy a tensor into a new array."""
    element = Type(capi.TF_TensorType(tensor))
    shape = [capi.TF_Dim(tensor, axis) for axis in range(capi.TF_NumDims(tensor))]
    array = np.empty(shape, element.dtype)
    if not array.size:
        return array
    if not (data := capi.TF_TensorData(tensor)):
        raise ValueError("the tensor has no data; a variable must be assigned to before it is read")
    if element is Type.STRING:
        array.reshape(-1)[:] = [
            ctypes.string_at(capi.TF_StringGetDataPointer(cell), capi.TF_StringGetSize(cell))
            for cell in range(data, data + array.size * _STRING_CELL, _STRING_CELL)
        ]
    else:
        ctypes.memmove(array.ctypes.data, data, array.nbytes)
    return array
