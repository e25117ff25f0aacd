"""Jobs that find eigenvectors, singular vectors and QR factors by the loops behind numpy.linalg.

They are NumPy's and not SciPy's, whose LAPACK is another build: where rounding decides a vector, as
in a null space, only the same build gives what eager code does. Like NumPy's functions, they work
in double precision. Each returns NotImplemented if there is no such loop.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from owl._compiler.recorder import Recorder
from owl._compiler.scalars.instructions import ZERO
from owl._core.array.fused import Chain
from owl._core.array.ufuncs import Loop, has_loop
from owl.backends._native import PLANNED_KERNELS
from owl.backends._native.layout import Array
from owl.backends._protocol import DType, Kernel

_LOOPS = getattr(np.linalg, "_umath_linalg", None)  # where NumPy 2 keeps them
_FAILURES = {
    "eig": "Eigenvalues did not converge",
    "qr_": "Incorrect argument found while performing QR factorization",
    "svd": "SVD did not converge",
}
_DOUBLE, _BOOL = np.dtype(float), np.dtype(bool)

# Beyond these sizes OpenBLAS starts threads of its own, and owl's would only compete with them.
_LARGEST_SERIAL = {"eigh_lo": 25, "eigh_up": 25, "svd_f": 40, "svd_s": 40}
_LARGEST_SERIAL_OTHERWISE = 63


class _NoLoop(Exception):
    """NumPy lacks a loop."""


def _call(recorder: Recorder, name: str, x: Array, *others: Array) -> None:
    function: Any = getattr(_LOOPS, name, None)
    arrays, size = tuple(a[None] for a in (x, *others)), max(x.shape[1:])
    if not has_loop(function, [a.dtype for a in arrays]):
        raise _NoLoop
    nanoseconds = 1000 + 100 * x[0].size * max(1, min(x.shape[1:]) / 100)
    has_threads = size > _LARGEST_SERIAL.get(name, _LARGEST_SERIAL_OTHERWISE)
    recorder.run(Loop(function, arrays, nanoseconds, _FAILURES[name[:3]], has_threads))


def _number(recorder: Recorder, x: float) -> Array:
    return recorder.register_view(recorder.number(np.array(x)) if x else ZERO, (), _DOUBLE)


def _apply(recorder: Recorder, name: str, out: Array, *operands: Any) -> Array:
    """Set an array to a vector loop's result, on arrays and numbers that broadcast to it."""
    arrays = (x if isinstance(x, np.ndarray) else _number(recorder, x) for x in operands)
    count, size = len(operands), 4 if out.dtype == np.float32 else 8
    steps: list[tuple[Any, ...]] = [("fetch", i, i) for i in range(count)]
    steps += [("apply", count, None, name, size, *range(count)), ("store", count, count)]
    wide = (np.broadcast_to(x, out.shape) for x in arrays)
    recorder.run(Chain(out.size, 1024, (*wide, out), steps))
    return out


def _floats(x: Array) -> Array:
    """View a C-ordered stack as one row of floats for each matrix."""
    return x.reshape(len(x), -1).view(x.real.dtype)


def _converted(recorder: Recorder, x: Array, dtype: DType) -> Array:
    if x.dtype == dtype:
        return x
    out = recorder.empty(x.shape, dtype)
    _apply(recorder, "from_other_float", _floats(out), _floats(recorder.contiguous(x)))
    return out


def _in_doubles(kernel: Callable[..., Array], recorder: Recorder, x: Array, **settings: Any) -> Any:
    """Run a kernel that takes one stack of double precision."""
    if x.dtype.char not in "fdFD" or not x.size:
        return NotImplemented
    stack = recorder.reshape(x, (math.prod(x.shape[:-2]), *x.shape[-2:]))
    wide = _converted(recorder, stack, np.promote_types(x.dtype, _DOUBLE))
    try:
        out = kernel(recorder, wide, **settings)
    except _NoLoop:
        return NotImplemented
    if out is NotImplemented:
        return out
    out = _converted(recorder, out, x.dtype if out.dtype.kind == "c" else x.real.dtype)
    return out.reshape(x.shape[:-2] + out.shape[1:])


def _bounded(kernel: Callable[..., Array], recorder: Recorder, x: Array, **settings: Any) -> Any:
    """Give NaN for each matrix that holds an infinity, on which LAPACK's SVD may never end."""
    floats, bounded = _floats(recorder.contiguous(x)), recorder.empty(x.shape, x.dtype)
    marks = _floats(bounded)  # its room is free until the matrices are copied to it
    infinity = np.broadcast_to(_number(recorder, np.inf), floats.shape)
    steps: list[tuple[Any, ...]] = [("fetch", 0, 0), ("fetch", 1, 1)]
    steps += [("apply", 2, None, "abs", 8, 0), ("apply", 3, None, "equal", 8, 2, 1)]
    steps += [("apply", 2, 2, "from_bool", 8, 3)]
    recorder.run(Chain(floats.size, 512, (floats, infinity, marks), steps))
    counts = PLANNED_KERNELS["sum"](recorder, marks, axes=(1,), keepdims=True)
    is_bounded = _apply(recorder, "equal", recorder.empty(counts.shape, _BOOL), counts, 0.0)
    _apply(recorder, "where", _floats(bounded), is_bounded, floats, 0.0)
    out = kernel(recorder, bounded, **settings)
    if out is not NotImplemented:
        _apply(recorder, "where", _floats(out), is_bounded, _floats(out), np.nan)
    return out


def _with_spectrum(recorder: Recorder, x: Array, rows: int) -> tuple[Array, Array]:
    """Make room for some rows under a real spectrum. Return it all, and the spectrum's part."""
    out = recorder.empty((len(x), 1 + rows, min(x.shape[1:])), x.dtype)
    if x.dtype.kind == "c":
        recorder.fill_with_zeros(out[:, 0].imag)
    return out, out[:, 0].real


def _conjugate(recorder: Recorder, x: Array) -> None:
    if x.dtype.kind == "c":
        _apply(recorder, "neg", x.imag, x.imag)


def _eigh(recorder: Recorder, x: Array, *, triangle: str) -> Array:
    out, values = _with_spectrum(recorder, x, x.shape[1])
    _call(recorder, "eigh_lo" if triangle.upper() == "L" else "eigh_up", x, values, out[:, 1:])
    return out


def _values(name: str, recorder: Recorder, x: Array) -> Array:
    out = recorder.empty((len(x), min(x.shape[1:])), _DOUBLE)
    _call(recorder, name, x, out)
    return out


def _svd(recorder: Recorder, x: Array) -> Array:
    _, rows, columns = x.shape
    out, values = _with_spectrum(recorder, x, rows + columns)
    u, v = out[:, 1 : 1 + rows], out[:, 1 + rows :]
    _call(recorder, "svd_s", x, u, values, v.mT)
    _conjugate(recorder, v)
    return out


def _reflections(recorder: Recorder, x: Array) -> tuple[Array, Array]:
    """Find R with Householder's vectors below its diagonal, and their scales."""
    packed, scales = recorder.copy(x), recorder.empty((len(x), x.shape[2]), x.dtype)
    _call(recorder, "qr_r_raw", packed, scales)  # it overwrites its operand
    return packed, scales


def _qr(recorder: Recorder, x: Array) -> Any:
    count, rows, columns = x.shape
    if rows < columns:
        return NotImplemented
    out = recorder.empty((count, rows + columns, columns), x.dtype)
    packed, scales = _reflections(recorder, x)
    _call(recorder, "qr_reduced", packed, scales, out[:, :rows])

    # Each row of the triangle's mask is a window on one row of twice the length.
    row = np.arange(1 - columns, columns) >= 0
    recorder.constants[id(row)] = row
    is_upper = np.ndarray((columns, columns), _BOOL, row, columns - 1, (-1, 1))
    for part in (np.real, np.imag) if x.dtype.kind == "c" else (np.real,):
        _apply(recorder, "where", part(out[:, rows:]), is_upper, part(packed[:, :columns]), 0.0)
    return out


def _complement(recorder: Recorder, x: Array, *, of: str) -> Any:
    """Find the columns that a full factorisation has beyond those of the reduced one."""
    count, rows, columns = x.shape
    if of == "qr" and rows > columns:
        q = recorder.empty((count, rows, rows), x.dtype)
        _call(recorder, "qr_complete", *_reflections(recorder, x), q)
        return recorder.copy(q[..., columns:])
    if of != "svd":
        return NotImplemented
    u, vh = (recorder.empty((count, n, n), x.dtype) for n in (rows, columns))
    _call(recorder, "svd_f", x, u, recorder.empty((count, min(rows, columns)), _DOUBLE), vh)
    if rows > columns:
        return recorder.copy(u[..., columns:])
    rest = recorder.copy(vh.mT[..., rows:])
    _conjugate(recorder, rest)
    return rest


_KERNELS: dict[str, Kernel] = {
    "complement": partial(_bounded, _complement),
    "eigh": _eigh,
    "eigvalsh": partial(_values, "eigvalsh_lo"),
    "qr": _qr,
    "svd": partial(_bounded, _svd),
    "svdvals": partial(_values, "svd"),
}
JOBS: dict[str, Kernel] = {name: partial(_in_doubles, kernel) for name, kernel in _KERNELS.items()}
