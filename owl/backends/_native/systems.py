"""Linear systems and determinants: bring stacks of matrices to the form that their jobs take."""

import math
from functools import partial
from typing import Any

import numpy as np

from owl._core.array.lapack import Determinant, Solve
from owl._core.array.triangular import Cholesky, SolveLower
from owl.backends._native.emitter import Emitter
from owl.backends._native.layout import Array
from owl.backends._protocol import Kernel, Shape

# Beyond these sizes LAPACK is called through Python, which then costs nothing to speak of.
_LARGEST_TRIANGLE = 1024  # whose strips stay in L2. LAPACK also shares one factor among threads
_LARGEST_LU, _MOST_SIDES = 64, 1024


def _suits(largest: int, a: Array, *others: Array) -> bool:
    return a.dtype.kind == "f" and a.shape[-1] <= largest and all(x.size for x in (a, *others))


def _stacks(emitter: Emitter, *arrays: Array) -> tuple[Shape, list[Array]]:
    """Broadcast the leading axes of some arrays, and merge them into one."""
    stack = np.broadcast_shapes(*(x.shape[:-2] for x in arrays))
    wide = (
        x if x.shape[:-2] == stack else np.broadcast_to(x, stack + x.shape[-2:]) for x in arrays
    )
    return stack, [emitter.reshape(x, (math.prod(stack), *x.shape[-2:])) for x in wide]


def _cholesky(emitter: Emitter, x: Array) -> Any:
    if not _suits(_LARGEST_TRIANGLE, x):
        return NotImplemented
    _, (a,) = _stacks(emitter, x)
    out = emitter.empty(a.shape, x.dtype)
    emitter.run(Cholesky(a, out))
    return out.reshape(x.shape)


def _solve_triangular(emitter: Emitter, a: Array, b: Array, *, lower: bool) -> Any:
    if not _suits(_LARGEST_TRIANGLE, a, b):
        return NotImplemented
    stack, (a, b) = _stacks(emitter, a, b)
    out = emitter.empty(b.shape, b.dtype)
    if lower:
        emitter.run(SolveLower(a, b, out))
    else:  # read backwards, an upper triangle is a lower one
        emitter.run(SolveLower(a[:, ::-1, ::-1], b[:, ::-1], out[:, ::-1]))
    return out.reshape(stack + b.shape[1:])


def _solve(emitter: Emitter, *operands: Array) -> Any:
    """Solve for the second operand, or without one find the inverse."""
    if not _suits(_LARGEST_LU, *operands) or operands[-1].shape[-1] > _MOST_SIDES:
        return NotImplemented
    stack, (a, *sides) = _stacks(emitter, *operands)
    out = emitter.empty((len(a), *operands[-1].shape[-2:]), a.dtype)
    emitter.run(Solve(a, sides[0] if sides else None, out))
    return out.reshape(stack + out.shape[1:])


def _determinant(measure: str, emitter: Emitter, x: Array) -> Any:
    if not _suits(_LARGEST_LU, x):
        return NotImplemented
    stack, (a,) = _stacks(emitter, x)
    out = emitter.empty((len(a), 1, 1), x.dtype)
    emitter.run(Determinant(a, out, measure))
    return out.reshape(stack)


# On owl's own threads. Taking turns with those of two BLAS libraries is slower than one thread.
TRIANGULAR_KERNELS: dict[str, Kernel] = {
    "cholesky": _cholesky,
    "solve_lower": partial(_solve_triangular, lower=True),
    "solve_upper": partial(_solve_triangular, lower=False),
}
# These only spare a compiled graph its calls of Python. An eager call has no need to load SciPy.
LU_KERNELS: dict[str, Kernel] = {
    **dict.fromkeys(("inv", "solve"), _solve),
    **{name: partial(_determinant, name) for name in ("det", "det_sign", "log_det")},
}
