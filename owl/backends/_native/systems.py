"""Linear systems and determinants: bring stacks of matrices to the form that their jobs take."""

import math
from functools import partial
from typing import Any

import numpy as np

from owl._core.array.lapack import Determinant, Factorise, Solve
from owl._core.array.triangular import Cholesky, SolveLower
from owl.backends._native.emitter import Emitter
from owl.backends._native.layout import Array
from owl.backends._protocol import DType, Kernel, Shape

# Beyond these sizes LAPACK is called through Python, which then costs nothing to speak of.
_LARGEST_TRIANGLE = 1024  # whose strips stay in L2. LAPACK also shares one factor among threads
_LARGEST_LU = 4096


def _suits(largest: int, a: Array, *others: Array) -> bool:
    return a.dtype.kind == "f" and a.shape[-1] <= largest and all(x.size for x in (a, *others))


def stacks(emitter: Emitter, *arrays: Array) -> tuple[Shape, list[Array]]:
    """Broadcast the leading axes of some arrays, and merge them into one."""
    stack = np.broadcast_shapes(*(x.shape[:-2] for x in arrays))
    wide = (
        x if x.shape[:-2] == stack else np.broadcast_to(x, stack + x.shape[-2:]) for x in arrays
    )
    return stack, [emitter.reshape(x, (math.prod(stack), *x.shape[-2:])) for x in wide]


def _cholesky(emitter: Emitter, x: Array) -> Any:
    if not _suits(_LARGEST_TRIANGLE, x):
        return NotImplemented
    _, (a,) = stacks(emitter, x)
    out = emitter.empty(a.shape, x.dtype)
    emitter.run(Cholesky(a, out))
    return out.reshape(x.shape)


def _solve_triangular(emitter: Emitter, a: Array, b: Array, *, lower: bool) -> Any:
    if not _suits(_LARGEST_TRIANGLE, a, b):
        return NotImplemented
    stack, (a, b) = stacks(emitter, a, b)
    out = emitter.empty(b.shape, b.dtype)
    if lower:
        emitter.run(SolveLower(a, b, out))
    else:  # read backwards, an upper triangle is a lower one
        emitter.run(SolveLower(a[:, ::-1, ::-1], b[:, ::-1], out[:, ::-1]))
    return out.reshape(stack + b.shape[1:])


def can_factorise(a: Any) -> bool:
    """Tell whether there is a job for the LU factors of something with this shape and dtype."""
    return _suits(_LARGEST_LU, a)


def factorised(emitter: Emitter, x: Array) -> Array:
    """Find the LU factors of each matrix, with its pivots as a further row."""
    _, (a,) = stacks(emitter, x)
    factors = emitter.empty((len(a), x.shape[-1] + 1, x.shape[-1]), np.dtype(float))
    emitter.run(Factorise(a, factors))
    return factors.reshape(x.shape[:-2] + factors.shape[1:])


def _solve(
    emitter: Emitter, factors: Array, transposed: bool, dtype: DType, *sides: Array
) -> Array:
    """Solve for some right-hand sides, or without any find the inverse."""
    stack, (factors, *b) = stacks(emitter, factors, *sides)
    out = emitter.empty(b[0].shape if b else factors[:, 1:].shape, dtype)
    emitter.run(Solve(factors, b[0] if b else None, out, transposed))
    return out.reshape(stack + out.shape[1:])


def _determinant(measure: str, emitter: Emitter, factors: Array, _: bool, dtype: DType) -> Array:
    stack, (factors,) = stacks(emitter, factors)
    out = emitter.empty((len(factors), 1, 1), dtype)
    emitter.run(Determinant(factors, out, measure))
    return out.reshape(stack)


# On owl's own threads. Taking turns with those of two BLAS libraries is slower than one thread.
TRIANGULAR_KERNELS: dict[str, Kernel] = {
    "cholesky": _cholesky,
    "solve_lower": partial(_solve_triangular, lower=True),
    "solve_upper": partial(_solve_triangular, lower=False),
}
# Each takes what `factorised` gave, whether it stands for the transpose, and the result's dtype.
BY_FACTORS: dict[str, Kernel] = {
    **dict.fromkeys(("inv", "solve"), _solve),
    **{name: partial(_determinant, name) for name in ("det", "det_sign", "log_det")},
}
