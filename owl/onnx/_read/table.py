"""ONNX's operators as owl's primitives.

A translation takes a node's inputs, with None for one that is left out, and by keyword those
attributes that it names. It may also name ``opset``, and ``outputs`` for their number. So a
parameter that was an attribute in old opsets and is an input in new ones serves both. A node that
sets any other attribute, like one that has no translation, runs by the function that defines it in
the standard, or else is refused.

The result is a value, or a list of them. Where it must have an input's type, it is cast to that.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from owl.onnx._read.arithmetic import ARITHMETIC
from owl.onnx._read.attention import ATTENTION
from owl.onnx._read.control import CONTROL
from owl.onnx._read.creation import CREATION, RANDOM
from owl.onnx._read.detection import DETECTION
from owl.onnx._read.indexing import INDEXING
from owl.onnx._read.layers import LAYERS
from owl.onnx._read.layouts import LAYOUTS
from owl.onnx._read.quantisation import QUANTISATION
from owl.onnx._read.recurrent import RECURRENT
from owl.onnx._read.reductions import REDUCTIONS
from owl.onnx._read.resampling import RESAMPLING
from owl.onnx._read.sequences import SEQUENCES
from owl.onnx._read.signals import SIGNALS
from owl.onnx._read.values import DTYPES, HALVES, Translation, type_name
from owl.onnx._read.windows import WINDOWS

TRANSLATIONS: dict[str, Translation] = {
    **ARITHMETIC,
    **ATTENTION,
    **CONTROL,
    **CREATION,
    **DETECTION,
    **INDEXING,
    **LAYERS,
    **LAYOUTS,
    **QUANTISATION,
    **RANDOM,
    **RECURRENT,
    **REDUCTIONS,
    **RESAMPLING,
    **SEQUENCES,
    **SIGNALS,
    **WINDOWS,
}

_TYPES = ("to", "dtype", "output_dtype", "output_datatype", "precision")  # 0 leaves some unset


def unsupported_form(
    kind: str, attributes: Mapping[str, Any], outputs: Sequence[str | None], is_in_body: bool
) -> str | None:
    """Name what keeps a node of a known kind from its translation."""
    for key in attributes.keys() & _TYPES:
        code = attributes[key]
        if not isinstance(code, int):
            return f"{key}={code}"
        if code not in DTYPES and (code or key in _TYPES[:2] or key == "output_datatype"):
            return type_name(code)
        if kind == "BitCast" and code in HALVES:
            return type_name(code)
    if kind == "Attention" and any(outputs[3:]):
        return "its scores as an output"
    if kind in RANDOM and is_in_body:  # every step would get the same numbers
        return "its draws inside a loop or a branch"
    return None
