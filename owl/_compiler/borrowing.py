"""Jobs that run the loops of NumPy's and SciPy's ufuncs, and so give those libraries' own results.

Each returns NotImplemented if there is no such loop, and Python then makes the call.
"""

import math
from typing import Any

import numpy as np

from owl._compiler.chaining.fusion import Borrowed
from owl._compiler.recorder import MOVABLE_SIZES, Recorder
from owl._core.array.fused import Chain
from owl._core.array.ufuncs import Loop, has_loop
from owl._ir.vertex import Vertex
from owl.backends._native import library, ufunc_of
from owl.backends._native.layout import Array
from owl.backends._protocol import Kernel

# This is where NumPy 2 keeps the generalised ufuncs behind its public functions.
_FOURIER = getattr(np.fft, "_pocketfft_umath", None)


def _loop_for(vertex: Vertex) -> Borrowed | None:
    """Find the loop of an elementwise primitive that has no vector loop for these dtypes."""
    name = vertex.primitive.name
    function, output = ufunc_of(name)
    # Only Python can receive the error for a negative power of an integer.
    if not isinstance(function, np.ufunc) or (name == "pow" and vertex.dtype.kind == "i"):
        return None
    dtypes = [x.dtype for x in vertex.inputs] + [vertex.dtype] * function.nout
    if not has_loop(function, dtypes):
        # An order or a degree may be an integer where the loop wants a float.
        is_double = vertex.dtype == float and all(x in (np.int64, float) for x in dtypes)
        dtypes = [vertex.dtype] * len(dtypes)
        if not is_double or not has_loop(function, dtypes):
            return None
    is_cheap = vertex.dtype.kind in "biu" and not library.is_borrowed(name)
    return Borrowed(function, dtypes, output, 1 if is_cheap else 30)


def step_for(vertex: Vertex) -> Borrowed | None:
    """Find such a loop, if a chain can run it."""
    loop = _loop_for(vertex) if vertex.size > 1 else None
    fits = loop and all(x.kind != "c" and x.itemsize in MOVABLE_SIZES for x in loop.dtypes)
    return loop if fits else None


def elementwise(recorder: Recorder, vertex: Vertex, *operands: Array) -> Any:
    """Run such a loop as a job of its own."""
    if (loop := _loop_for(vertex)) is None:
        return NotImplemented
    pairs = zip(operands, loop.dtypes, strict=False)
    operands = tuple(x if x.dtype == dtype else _as_floats(recorder, x) for x, dtype in pairs)
    outs = [recorder.empty(vertex.shape, vertex.dtype) for _ in range(loop.function.nout)]
    wide = [np.broadcast_to(x, vertex.shape) for x in operands]
    rows = tuple(recorder.reshape(x, (1, vertex.size)) for x in (*wide, *outs))
    recorder.run(Loop(loop.function, rows, loop.nanoseconds))
    return outs[loop.output]


def _as_floats(recorder: Recorder, x: Array) -> Array:
    out = recorder.empty(x.shape, np.dtype(float))
    recorder.run(
        Chain(x.size, 1024, (x, out), [("fetch", 0, 0), ("apply", 1, 1, "from_int64", 8, 0)])
    )
    return out


def _transform(
    recorder: Recorder, name: str, x: Array, out: Array, axis: int, scale: float = 1
) -> Any:
    function: Any = getattr(_FOURIER, name, None)
    factor = np.array(scale, x.real.dtype)
    points = max(x.shape[axis], out.shape[axis])
    if not has_loop(function, (x.dtype, factor.dtype, out.dtype)) or not x.size:
        return NotImplemented
    before, after = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    lines = [recorder.reshape(a, (before, a.shape[axis], after)) for a in (x, out)]
    source, target = (a.transpose((0, 2, 1) if after > 1 else (2, 0, 1)) for a in lines)
    factors = recorder.register_view(recorder.number(factor), source.shape[:2], factor.dtype)
    recorder.run(Loop(function, (source, factors, target), 20 + points * math.log2(points)))
    return out


def _fft(recorder: Recorder, x: Array, *, axis: int, inverse: bool, scale: float = 1) -> Any:
    out = recorder.empty(x.shape, x.dtype)
    return _transform(recorder, "ifft" if inverse else "fft", x, out, axis, scale)


def _rfft(recorder: Recorder, x: Array) -> Any:
    *stack, n = x.shape
    out = recorder.empty((*stack, n // 2 + 1), np.result_type(x, np.complex64))
    return _transform(recorder, "rfft_n_odd" if n % 2 else "rfft_n_even", x, out, len(stack))


def _irfft(recorder: Recorder, x: Array, *, n: int, scale: float = 1) -> Any:
    out = recorder.empty((*x.shape[:-1], n), x.real.dtype)
    return _transform(recorder, "irfft", x, out, x.ndim - 1, scale)


JOBS: dict[str, Kernel] = {
    "fft": _fft,
    "irfft": _irfft,
    "rfft": _rfft,
}
