"""What the executor can compute without Python: its loops, its views and its jobs."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from owl._compiler import borrowing, spectra
from owl._compiler.recorder import MOVABLE_SIZES
from owl._core.array.checks import Check, CheckIndex, ToIndex
from owl._core.array.matmul import matmul
from owl._core.array.rows import Gather, Scatter, ScatterAdd
from owl._core.runtime.simd import operation_names
from owl._ir.vertex import Vertex
from owl._primitives.checks import ERRORS
from owl.backends._native import PLANNED_KERNELS, picking, sequences
from owl.backends._native.emitter import Emitter
from owl.backends._native.layout import Array, repeated

# These keep the elements and their order.
ALIASES = frozenset({"copy", "item", "reshape", "stop_gradient", "varying"})
VIEWS: dict[str, Callable[..., Array]] = {
    "broadcast_to": repeated,
    "flip": lambda x, axes: np.flip(x, axes),
    "imag": lambda z: z.imag,
    "real": lambda z: z.real,
    "slice": lambda x, index: x[*index, ...],
    "transpose": lambda x, axes: x.transpose(axes),
}

# The vector loops, by primitive and by the type of its last operand.
_LOOPS = {(name, kind): name for name in operation_names() for kind in "fd" if name != "copy"}
_LOOPS |= {(f"logical_{name}", "?"): f"logical_{name}" for name in ("and", "not", "or", "xor")}
_INT64 = np.dtype(np.int64).char
_LOOPS |= {
    (name, _INT64): f"int64_{name}"
    for name in "add equal less less_equal mul not_equal sub".split()
}
_LOOPS["where", _INT64] = "where"  # it only moves bits

# The loops of casts with the size of their floats, by the types that they go from and to.
_TO_FLOAT = {"?": "from_bool", "B": "from_uint8", "i": "from_int32", _INT64: "from_int64"}
_CASTS = {
    **{(old, "f"): (name, 4) for old, name in (_TO_FLOAT | {"d": "from_other_float"}).items()},
    **{(old, "d"): (name, 8) for old, name in (_TO_FLOAT | {"f": "from_other_float"}).items()},
    ("?", _INT64): ("int64_from_bool", 8),
    ("i", _INT64): ("int64_from_int32", 8),
    ("f", _INT64): ("int64_from_float", 4),
    ("d", _INT64): ("int64_from_float", 8),
}


def loop_for(vertex: Vertex) -> tuple[str, int] | None:
    """Name the vector loop that computes a vertex, with the size of its floats."""
    name, operand = vertex.primitive.name, vertex.inputs[-1].dtype.char
    if (name, operand) in _LOOPS:
        return _LOOPS[name, operand], 4 if operand == "f" else 8
    return _CASTS.get((operand, vertex.dtype.char)) if name == "cast" else None


def _conv_layer(emitter: Emitter, x: Array, kernel: Array, *bias: Array, **settings: Any) -> Any:
    return PLANNED_KERNELS["conv"](emitter, x, kernel, *map(emitter.contiguous, bias), **settings)


def _product_layer(
    emitter: Emitter, a: Array, b: Array, *bias: Array, transposed: tuple[bool, bool], relu: bool
) -> Any:
    a, b = (x.mT if flag else x for x, flag in zip((a, b), transposed, strict=True))
    return PLANNED_KERNELS["matmul"](emitter, a, b, *map(emitter.contiguous, bias), relu=relu)


def _panel_product(emitter: Emitter, a: Array, panels: Array, *, columns: int) -> Array:
    out, (count, spare) = (
        emitter.empty((len(a), columns), a.dtype),
        divmod(columns, panels.shape[2]),
    )
    whole = out[:, : columns - spare].reshape((len(a), count, -1), copy=False).swapaxes(0, 1)
    emitter.run(matmul(np.broadcast_to(a, (count, *a.shape)), panels[:count], whole))
    if spare:
        emitter.run(matmul(a[None], panels[count:, :, :spare], out[None, :, -spare:]))
    return out


def _gather(emitter: Emitter, x: Array, indices: Array) -> Any:
    if x.itemsize not in MOVABLE_SIZES:
        return NotImplemented
    if (out := picking.gather(emitter, x, indices)) is not NotImplemented:
        return out
    out, width = emitter.empty(indices.shape + x.shape[1:], x.dtype), math.prod(x.shape[1:])
    table, flat = (
        emitter.contiguous(x).reshape(len(x), width),
        emitter.contiguous(indices).reshape(-1),
    )
    emitter.run(Gather(table, flat, out.reshape(flat.size, width)))
    return out


def scatter_into(emitter: Emitter, out: Array, indices: Array, values: Array) -> None:
    """Replace rows of a C-ordered array."""
    rows = emitter.contiguous(values).reshape(len(values), -1)
    emitter.run(Scatter(out.reshape(len(out), -1), emitter.contiguous(indices), rows))


def _scatter_add(emitter: Emitter, values: Array, indices: Array, *, size: int) -> Any:
    if values.dtype.kind != "f":
        return NotImplemented
    if (out := picking.scatter_add(emitter, values, indices, size)) is not NotImplemented:
        return out
    out = emitter.empty((size, *values.shape[indices.ndim :]), values.dtype)
    add_into(emitter, out, indices, values, onto=False)
    return out


def add_into(emitter: Emitter, out: Array, indices: Array, values: Array, *, onto: bool) -> None:
    """Sum rows by their indices into a C-ordered array, or `onto` what that holds."""
    flat, width = emitter.contiguous(indices).reshape(-1), math.prod(out.shape[1:])
    rows = emitter.contiguous(values).reshape(flat.size, width)
    emitter.run(ScatterAdd(out.reshape(len(out), width), flat, rows, onto))


def _check_index(emitter: Emitter, indices: Array, *, size: int) -> Any:
    if indices.dtype != np.int64:
        return NotImplemented
    out = emitter.empty(indices.shape, indices.dtype)
    emitter.run(CheckIndex(emitter.contiguous(indices).reshape(-1), out.reshape(-1), size))
    return out


def _to_index(emitter: Emitter, numbers: Array, *, size: int, complaint: str) -> Any:
    if numbers.dtype not in (np.float32, np.float64, np.int64):
        return NotImplemented
    out = emitter.empty(numbers.shape, np.dtype(np.int64))
    emitter.run(ToIndex(emitter.contiguous(numbers), out.reshape(-1), size, complaint))
    return out


def _check(emitter: Emitter, holds: Array, *, error: str, reason: str) -> Any:
    if holds.nbytes != 1:
        return NotImplemented
    out = emitter.empty(holds.shape, holds.dtype)
    emitter.run(Check(holds, out, ERRORS[error], reason))
    return out


# Each takes a recorder, then a primitive's operands and settings. It may decline them by returning
# NotImplemented.
JOBS: dict[str, Callable[..., Any]] = {
    **PLANNED_KERNELS,
    **borrowing.JOBS,
    **sequences.JOBS,
    **spectra.JOBS,
    "check": _check,
    "check_index": _check_index,
    "conv_layer": _conv_layer,
    "gather": _gather,
    "panel_product": _panel_product,
    "product_layer": _product_layer,
    "scatter_add": _scatter_add,
    "to_index": _to_index,
}
