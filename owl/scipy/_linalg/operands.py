"""What ``scipy.linalg``'s functions ask of their operands."""

from functools import partial
from typing import Any

import numpy as np

from owl.numpy._covering.table import converted, covers, dtype
from owl.numpy._functions.factorisations import dagger
from owl.scipy._operands import finite

covers_linalg = partial(
    covers, within="scipy.linalg", hints="blocksize lwork overwrite_a overwrite_ab overwrite_b"
)


def for_lapack(a: Any) -> Any:
    """Convert to the narrowest of LAPACK's types that holds an operand, so a mask to float32."""
    return converted(a, np.promote_types(dtype(a), np.float32))


def alike(*operands: Any) -> list[Any]:
    """Convert to the narrowest of LAPACK's types that holds all the operands."""
    common = np.result_type(np.float32, *map(dtype, operands))
    return [converted(x, common) for x in operands]


def hermitian_part(a: Any) -> Any:
    """Average each matrix with its conjugate transpose."""
    return (a + dagger(a)) / 2


def matrices(a: Any, check_finite: bool = True) -> Any:
    """Like `finite`, for a matrix or a stack of them."""
    if np.ndim(a) < 2:
        raise ValueError("expected a matrix, or a stack of them")
    return finite(a, check_finite)


def square(a: Any, check_finite: bool = True) -> Any:
    """Like `matrices`, for square ones."""
    if np.ndim(a) < 2 or a.shape[-1] != a.shape[-2]:
        raise ValueError("expected a square matrix, or a stack of them")
    return finite(a, check_finite)


def single(a: Any) -> Any:
    """Return a, which must be one matrix."""
    if np.ndim(a) != 2:
        raise ValueError("expected one matrix; for a stack of them, write a loop")
    return a
