"""Reductions and matrix products: bring the operands to the few layouts that the kernels take."""

import math
from functools import partial
from typing import Any

import numpy as np

from owl._core.array.matmul import matmul as multiply_stacks
from owl._core.array.reduce import reduce_middle
from owl.backends._native.emitter import Emitter
from owl.backends._native.layout import Array
from owl.backends._protocol import Kernel, Shape

# Chosen here by dtype, as Cython takes longer to choose than a small sum takes to run.
_fused: Any = reduce_middle
_REDUCE_MIDDLE = {"f": _fused["float"], "d": _fused["double"]}


def _reduce(name: str, emitter: Emitter, x: Array, *, axes: Shape, keepdims: bool) -> Any:
    if x.dtype.kind != "f":
        return NotImplemented
    if len(axes) == x.ndim and x.flags.c_contiguous:  # the usual sum of everything
        out = emitter.empty((1, 1), x.dtype)
        emitter.run(_REDUCE_MIDDLE[x.dtype.char](x.reshape(1, x.size, 1), out, name))
        return out.reshape((1,) * x.ndim if keepdims else ())
    if x.flags.f_contiguous and not x.flags.c_contiguous:
        mirrored = tuple(x.ndim - 1 - axis for axis in reversed(axes))
        return _reduce(name, emitter, x.T, axes=mirrored, keepdims=keepdims).T

    # Each run of neighbouring axes is the middle axis of one pass.
    data, shape = emitter.contiguous(x), list(x.shape)
    starts = [axis for axis in axes if axis - 1 not in axes]
    ends = [axis + 1 for axis in axes if axis + 1 not in axes]
    for start, end in zip(starts, ends, strict=True):
        outer, length, inner = map(math.prod, (shape[:start], shape[start:end], shape[end:]))
        shape[start:end] = [1] * (end - start)
        out = emitter.empty((outer, inner), x.dtype)
        emitter.run(_REDUCE_MIDDLE[x.dtype.char](data.reshape(outer, length, inner), out, name))
        data = out
    return data.reshape(shape if keepdims else [n for i, n in enumerate(shape) if i not in axes])


def _matmul(
    emitter: Emitter, a: Array, b: Array, bias: Array | None = None, *, relu: bool = False
) -> Any:
    if a.dtype.kind != "f":
        return NotImplemented
    if a.ndim == b.ndim == 2 and b.shape[1] == 1 and a.size and bias is None and not relu:
        out = emitter.empty((len(a), 1), a.dtype)  # the usual product with a vector
        _matrix_times_vector(emitter, a, b[:, 0], out)
        return out
    stack = a.shape[:-2] if b.ndim == 2 else np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    rows, depth, columns = *a.shape[-2:], b.shape[-1]
    shape, count = (*stack, rows, columns), math.prod(stack)
    if 0 in (count, rows, depth, columns):
        return emitter.zeros(shape, a.dtype)

    out = emitter.empty(shape, a.dtype)
    if b.size == depth * columns:  # one b for the whole stack: a is one tall matrix
        count, rows = 1, count * rows
    else:
        a, b = (np.broadcast_to(x, stack + x.shape[-2:]) for x in (a, b))
    a, b = emitter.reshape(a, (count, rows, depth)), emitter.reshape(b, (count, depth, columns))
    is_plain = count == 1 and bias is None and not relu
    if is_plain and columns == 1:
        _matrix_times_vector(emitter, a[0], b[0, :, 0], out)
    elif is_plain and rows == 1:
        _matrix_times_vector(emitter, b[0].T, a[0, 0], out)
    else:
        multiply_into(emitter, a, b, out.reshape(count, rows, columns), bias, relu)
    return out


def multiply_into(
    emitter: Emitter, a: Array, b: Array, out: Array, bias: Array | None = None, relu: bool = False
) -> None:
    """Multiply two stacks of matrices with the register tile."""
    job = multiply_stacks(a, b, out, bias, relu)
    if (copies := emitter.packed_copies(b)) is not None:
        job.pack_once(copies)
    emitter.run(job)


def _matrix_times_vector(emitter: Emitter, matrix: Array, vector: Array, out: Array) -> None:
    """Use a weighted sum: each element is read once, so there is nothing for a tile to reuse."""
    if matrix.flags.f_contiguous:
        terms, out = matrix.T[None], out.reshape(1, -1)
    else:
        terms, out = emitter.contiguous(matrix)[..., None], out.reshape(-1, 1)
    emitter.run(_REDUCE_MIDDLE[out.dtype.char](terms, out, "sum", emitter.contiguous(vector)))


KERNELS: dict[str, Kernel] = {
    "matmul": _matmul,
    **{name: partial(_reduce, name) for name in ("sum", "max", "min")},
}
