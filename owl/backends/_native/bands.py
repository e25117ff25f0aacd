"""Band matrices: bring stacks of them to the form that their jobs take."""

from typing import Any

from owl._core.array.banded import FactoriseBand, SolveBand
from owl.backends._native.emitter import Emitter
from owl.backends._native.layout import Array
from owl.backends._native.systems import stacks
from owl.backends._protocol import Kernel, Shape


def shape_of_factors(shape: Shape, below: int, definite: bool) -> Shape:
    """Make room for the diagonals, for what swaps of rows fill in, and for the swaps themselves."""
    return (*shape[:-2], shape[-1], shape[-2] + (0 if definite else below) + 1)


def _band_lu(emitter: Emitter, ab: Array, *, below: int, definite: bool) -> Any:
    if ab.dtype.char not in "fdFD":
        return NotImplemented
    stack, (ab,) = stacks(emitter, ab)
    factors = emitter.empty(shape_of_factors(ab.shape, below, definite), ab.dtype)
    if factors.size:
        emitter.run(FactoriseBand(ab, factors, below, definite))
    return factors.reshape(stack + factors.shape[1:])


def _band_solve(
    emitter: Emitter, ab: Array, factors: Array, b: Array, *, below: int, transposed: bool
) -> Any:
    if b.dtype.char not in "fdFD":
        return NotImplemented
    if factors.strides[-2:] != (factors.shape[-1] * factors.itemsize, factors.itemsize):
        factors = emitter.copy(factors)
    stack, (_, factors, b) = stacks(emitter, ab[..., :0], factors, b)
    out = emitter.empty(b.shape, b.dtype)
    if out.size:
        emitter.run(SolveBand(factors, b, out, below, transposed))
    return out.reshape(stack + out.shape[1:])


KERNELS: dict[str, Kernel] = {"band_lu": _band_lu, "band_solve": _band_solve}
