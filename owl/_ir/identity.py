"""Keys under which vertices that must have the same value meet."""

from collections.abc import Hashable
from typing import Any

from owl._ir.vertex import Vertex, frozen
from owl._primitives import printing
from owl._tracing.dispatch import Primitive
from owl._tracing.several import MultiPrimitive
from owl._tracing.values import PYTHON_NUMBERS, Settings

_LARGEST_COMPARED = 4096  # bytes; larger equal constants already share one snapshot


def constant_identity(vertex: Vertex) -> Hashable:
    """Return what equal constants share."""
    value = vertex.value
    if type(value) in PYTHON_NUMBERS:
        identity: Hashable = repr(value)  # tells -0.0 from 0.0
    elif not any(value.strides) or (value.nbytes >= _LARGEST_COMPARED and _is_uniform(value)):
        identity = value.flat[:1].tobytes()
    else:
        identity = value.tobytes() if value.nbytes < _LARGEST_COMPARED else id(value)
    return identity, vertex.shape, vertex.dtype


def _is_uniform(array: Any) -> bool:
    """Tell whether all elements have the same bits, as those of the seed of a sum's gradient do."""
    if array.dtype.kind != "f" or array.itemsize > 8 or array.flat[0] != array.flat[-1]:
        return False
    bits = array.view(f"u{array.itemsize}")
    return bool(bits.min() == bits.max())


def call_identity(primitive: Primitive, inputs: tuple[Vertex, ...], settings: Settings) -> Hashable:
    """Return what equal calls share, or None for one that must run as often as it was made."""
    if not settings:
        return None if primitive is printing.print else (primitive, inputs)
    # Merging calls would undo a checkpoint, or skip the user's code.
    return None if isinstance(primitive, MultiPrimitive) else (primitive, inputs, frozen(settings))
