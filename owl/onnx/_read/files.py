"""A model's file and its tensors, none of which is trusted."""

import math
import os
import re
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

# How the files begin that are often taken for a model.
_MISTAKES = {
    rb"version https://git-lfs": "it is only a pointer to one; run `git lfs pull`",
    rb"(?i)\s*<(!doctype|html)": "it is a web page; download the raw file",
    rb"\x1f\x8b": "it is compressed; unpack it with gzip",
    rb"PK\x03\x04|\x80[\x02-\x05]": "it is a zip archive or a pickle; if PyTorch saved it, use "
    "torch.onnx.export",
    rb".{4}\x00{4}\{": "it holds only weights, as safetensors",
    rb"\s*<?\s*ir_version": "it is one as text; convert it with onnx.load or onnx.parser",
    rb"\n.{1,4}\n": "it may be TensorFlow's GraphDef, for owl.tensorflow.import_graph",
}


def parsed(source: Any) -> tuple[onnx.ModelProto, Path | None]:
    """Read a model, and give its file's path if it has one."""
    if isinstance(source, onnx.ModelProto):
        source = source.SerializeToString()
    if isinstance(source, bytes | bytearray | memoryview):
        model, origin = _decoded(bytes(source), "these bytes"), None
    elif isinstance(source, str | os.PathLike):
        path = Path(source)
        with path.open("rb") as file:
            if (size := os.fstat(file.fileno()).st_size) > _LARGEST_FILE:
                raise ValueError(f"{path} is beyond the limit of 2 GiB for an ONNX file")
            model, origin = _decoded(file.read(size), str(path)), path.absolute()
    else:
        raise TypeError(f"expected a path or bytes, but got a {type(source).__name__}")
    return model, origin


def _decoded(data: bytes, where: str) -> Any:
    try:
        model = onnx.ModelProto.FromString(data)
        if model.ir_version and model.graph.output:
            return model
        fault = "it has no version, or no graph with outputs"
    except (DecodeError, UnicodeDecodeError):
        fault = "it is damaged, cut short, or in another format"
    hints = (hint for start, hint in _MISTAKES.items() if re.match(start, data, re.DOTALL))
    raise ValueError(f"what is in {where} is not an ONNX model: {next(hints, fault)}")


@dataclass(frozen=True)
class Foreign:
    """Stands for a tensor of a type that owl lacks."""

    code: int

    def __str__(self) -> str:
        return type_name(self.code)


def weights_of(graph: onnx.GraphProto, origin: Path | None) -> dict[str, Any]:
    """Read a graph's initializers."""
    tensors: list[tuple[str, Any]] = [(x.name, x) for x in graph.initializer]
    tensors += [(x.values.name, x) for x in graph.sparse_initializer]
    return {name: array_of(x, origin) for name, x in tensors}


def array_of(tensor: Any, origin: Path | None) -> Array | Foreign:
    """Read a dense or a sparse tensor, as an array that nobody can change."""
    values = getattr(tensor, "values", tensor)
    if (
        values.data_type not in DTYPES
        and values.data_type in onnx.TensorProto.DataType.values()[1:]
    ):
        return Foreign(values.data_type)
    try:
        bounded(tensor.dims)
        return frozen(_dense(tensor, origin) if values is tensor else _scattered(tensor, origin))
    except (IndexError, OverflowError, TypeError, ValueError) as error:
        raise ValueError(f"the tensor {values.name!r} can't be read: {error}") from None


def _dense(tensor: Any, origin: Path | None) -> Array:
    if tensor.data_type not in DTYPES:
        raise ValueError("its type is unknown")
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        stored = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        data = _external(tensor, origin, math.prod(bounded(tensor.dims)) * stored.itemsize)
        tensor = onnx.TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=data)
    array: Array = onnx.numpy_helper.to_array(tensor)
    return array != 0 if array.dtype == bool else array.astype(DTYPES[tensor.data_type], copy=False)


def _scattered(tensor: Any, origin: Path | None) -> Array:
    if math.prod(tensor.dims) > _LARGEST_SPARSE:
        raise ValueError("it is beyond the limit of 2**26 elements for a sparse tensor")
    values, indices = _dense(tensor.values, origin), _dense(tensor.indices, origin)
    array = np.zeros(tuple(tensor.dims), values.dtype)
    if indices.ndim == 2:
        array[tuple(indices.T)] = values
    else:
        array.reshape(-1)[indices] = values
    return array


def _external(tensor: onnx.TensorProto, origin: Path | None, size: int) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, offset = entries.get("location", ""), int(entries.get("offset", 0))
    if origin is None:
        raise ValueError(f"it lies in the file {location!r}, so give the model's path, not bytes")
    folder, relative = origin.parent, Path(location)
    path = Path(os.path.realpath(folder / location))
    # Hugging Face's cache links both the model and its weights to files in one other folder.
    is_inside = path.is_relative_to(folder.resolve()) or path.parent == origin.resolve().parent
    if relative.anchor or ".." in relative.parts or not is_inside:
        raise ValueError(
            f"{location!r} leads out of the model's folder. Weights must be files inside it, so "
            "replace any link by a copy"
        )
    if not os.path.isfile(path):  # a pipe would never open
        raise ValueError(f"its file {location!r} is missing from {folder}")
    if int(entries.get("length", size)) != size or not 0 <= offset <= path.stat().st_size - size:
        raise ValueError(
            f"{location!r} doesn't hold its {size} bytes at offset {offset}; it may be cut short, "
            "or only a pointer for Git LFS"
        )
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(size)
