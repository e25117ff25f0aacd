"""A model's file and its tensors, none of which is trusted."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from owl._util.frozen import frozen
from owl.onnx._read.values import DTYPES, bounded, type_name

Array = np.ndarray[Any, Any]

_LARGEST_FILE = 2**31  # bytes, which is protobuf's own limit
_LARGEST_SPARSE = 2**26  # elements, for which a few bytes of a file can ask


def parsed(source: Any) -> tuple[onnx.ModelProto, Path | None]:
    """Read a model, and find its folder if it has one."""
    if isinstance(source, onnx.ModelProto):
        source = source.SerializeToString()
    if isinstance(source, bytes | bytearray | memoryview):
        model, folder = _decoded(bytes(source), "these bytes"), None
    elif isinstance(source, str | os.PathLike):
        path = Path(source)
        with path.open("rb") as file:
            if (size := os.fstat(file.fileno()).st_size) > _LARGEST_FILE:
                raise ValueError(f"{path} is beyond the limit of 2 GiB for an ONNX file")
            model, folder = _decoded(file.read(size), str(path)), path.absolute().parent
    else:
        raise TypeError(f"expected a path or bytes, but got a {type(source).__name__}")
    if not (model.ir_version and model.graph.output):
        raise ValueError("this is not an ONNX model: it has no version, or no graph with outputs")
    return model, folder


def _decoded(data: bytes, where: str) -> Any:
    try:
        return onnx.ModelProto.FromString(data)
    except (DecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"what is in {where} is damaged, or not an ONNX model ({error})") from None


@dataclass(frozen=True)
class Foreign:
    """Stands for a tensor of a type that owl lacks."""

    code: int

    def __str__(self) -> str:
        return type_name(self.code)


def weights_of(graph: onnx.GraphProto, folder: Path | None) -> dict[str, Any]:
    """Read a graph's initializers."""
    tensors: list[tuple[str, Any]] = [(x.name, x) for x in graph.initializer]
    tensors += [(x.values.name, x) for x in graph.sparse_initializer]
    return {name: array_of(x, folder) for name, x in tensors}


def array_of(tensor: Any, folder: Path | None) -> Array | Foreign:
    """Read a dense or a sparse tensor, as an array that nobody can change."""
    values = getattr(tensor, "values", tensor)
    if (
        values.data_type not in DTYPES
        and values.data_type in onnx.TensorProto.DataType.values()[1:]
    ):
        return Foreign(values.data_type)
    try:
        bounded(tensor.dims)
        return frozen(_dense(tensor, folder) if values is tensor else _scattered(tensor, folder))
    except (IndexError, OverflowError, TypeError, ValueError) as error:
        raise ValueError(f"the tensor {values.name!r} can't be read: {error}") from None


def _dense(tensor: Any, folder: Path | None) -> Array:
    if tensor.data_type not in DTYPES:
        raise ValueError("its type is unknown")
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        stored = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        data = _external(tensor, folder, math.prod(bounded(tensor.dims)) * stored.itemsize)
        tensor = onnx.TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=data)
    array: Array = onnx.numpy_helper.to_array(tensor)
    return array != 0 if array.dtype == bool else array.astype(DTYPES[tensor.data_type], copy=False)


def _scattered(tensor: Any, folder: Path | None) -> Array:
    if math.prod(tensor.dims) > _LARGEST_SPARSE:
        raise ValueError("it is beyond the limit of 2**26 elements for a sparse tensor")
    values, indices = _dense(tensor.values, folder), _dense(tensor.indices, folder)
    array = np.zeros(tuple(tensor.dims), values.dtype)
    if indices.ndim == 2:
        array[tuple(indices.T)] = values
    else:
        array.reshape(-1)[indices] = values
    return array


def _external(tensor: onnx.TensorProto, folder: Path | None, size: int) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, offset = entries.get("location", ""), int(entries.get("offset", 0))
    if folder is None:
        raise ValueError(f"it lies in the file {location!r}, so give the model's path, not bytes")
    path, relative = Path(os.path.realpath(folder / location)), Path(location)
    if relative.anchor or ".." in relative.parts or not path.is_relative_to(folder.resolve()):
        raise ValueError(
            f"{location!r} leads out of the model's folder. Weights must be files inside it, so "
            "replace any link by a copy"
        )
    if not os.path.isfile(path):  # a pipe would never open
        raise ValueError(f"its file {location!r} is missing from {folder}")
    if int(entries.get("length", size)) != size or not 0 <= offset <= path.stat().st_size - size:
        raise ValueError(f"{location!r} doesn't hold its {size} bytes at offset {offset}")
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(size)
