"""Traced values in masked arrays. This package loads when a traced value first meets one."""

from owl.numpy._masked.arithmetic import apply_operator, apply_ufunc
from owl.numpy._masked.array import (
    TracedMaskedArray,
    holds_tracers,
    numbers,
    traced_part,
    with_traced_part,
)
from owl.numpy._masked.functions import apply_function

__all__ = [
    "TracedMaskedArray",
    "apply_function",
    "apply_operator",
    "apply_ufunc",
    "holds_tracers",
    "numbers",
    "traced_part",
    "with_traced_part",
]
