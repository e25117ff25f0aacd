"""Primitives that treat an axis as a sequence: running sums, order, and Fourier transforms."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from owl._primitives import elementwise as ew
from owl._primitives import layout
from owl._primitives.indexing import gather
from owl._primitives.layout import Linear
from owl._tracing.dispatch import EVERY_OPERAND, Domain, Primitive
from owl._tracing.values import INT64, Shaped, Spec, Value, dtype_of, shape_of


class _Cumsum(Linear):
    def infer(self, x: Spec, *, axis: int) -> Spec:
        return Spec(x.shape, x.dtype)

    def transposed(self, dy: Value, x: Spec, *, axis: int) -> Value:
        return layout.flip(self(layout.flip(dy, [axis]), axis=axis), [axis])

    def batch(self, size: int, batched: Sequence[bool], x: Value, *, axis: int) -> Value:
        return self(x, axis=axis + 1)


class _Fourier(Linear):
    """Of complex numbers, and unscaled in both directions. Its matrix is symmetric.

    Only the compiler gives it, or `irfft`, a `scale`, and only in a graph that is about to run.
    """

    def infer(self, x: Spec, *, axis: int, inverse: bool, scale: float = 1) -> Spec:
        return Spec(x.shape, x.dtype)

    def transposed(self, dy: Value, x: Spec, *, axis: int, inverse: bool) -> Value:
        return self(dy, axis=axis, inverse=inverse)

    def batch(
        self, size: int, batched: Sequence[bool], x: Value, *, axis: int, inverse: bool
    ) -> Value:
        return self(x, axis=axis + 1, inverse=inverse)


def _multiplicities(n: int, like: Value) -> Any:
    """Count how often each frequency of a real transform stands in the complex one."""
    counts = np.full(n // 2 + 1, 2, dtype_of(like).type(0).real.dtype)
    counts[[0, 0 if n % 2 else -1]] = 1
    return counts


class _RealFourier(Linear):
    """Along the last axis, and unscaled. It leaves out the negative frequencies."""

    domain = Domain.REAL

    def infer(self, x: Spec) -> Spec:
        return Spec((*x.shape[:-1], x.shape[-1] // 2 + 1), np.result_type(x.dtype, np.complex64))

    def decompose(self, x: Shaped) -> Value:
        last, dtype = len(x.shape) - 1, np.result_type(dtype_of(x), np.complex64)
        whole = fft(layout.cast(x, dtype), axis=last, inverse=False)
        return layout.slice_along(whole, last, slice(0, x.shape[-1] // 2 + 1, 1))

    def transposed(self, dy: Value, x: Spec) -> Value:
        n = x.shape[-1]
        return irfft(ew.mul(layout.conj(dy), 1 / _multiplicities(n, dy)), n=n)

    def batch(self, size: int, batched: Sequence[bool], x: Value) -> Value:
        return self(x)


class _InverseRealFourier(Linear):
    """Along the last axis, and unscaled, to n points."""

    def infer(self, z: Spec, *, n: int, scale: float = 1) -> Spec:
        if z.dtype.kind != "c" or n < 1 or z.shape[-1] != n // 2 + 1:
            raise ValueError(f"{n} points need {n // 2 + 1} complex amplitudes")
        return Spec((*z.shape[:-1], n), z.dtype.type(0).real.dtype)

    def decompose(self, z: Shaped, *, n: int) -> Value:
        last = len(z.shape) - 1
        mirrored = layout.flip(layout.slice_along(z, last, slice(1, (n + 1) // 2, 1)), [last])
        whole = layout.concatenate([z, layout.conj(mirrored)], last)
        return layout.real(fft(whole, axis=last, inverse=True))

    def transposed(self, dy: Value, z: Spec, *, n: int) -> Value:
        return ew.mul(layout.conj(rfft(dy)), _multiplicities(n, dy))

    def batch(self, size: int, batched: Sequence[bool], z: Value, *, n: int) -> Value:
        return self(z, n=n)


class _Argsort(Primitive):
    """Stable, along the last axis."""

    flat_in = EVERY_OPERAND

    def infer(self, x: Spec) -> Spec:
        return Spec(x.shape, INT64)

    def batch(self, size: int, batched: Sequence[bool], x: Value) -> Value:
        return self(x)


class _UnstableArgsort(_Argsort):
    """It leaves ties as NumPy's default sort does."""

    def decompose(self, x: Value) -> Value:
        return argsort(x)


class _ArgExtremum(_Argsort):
    def infer(self, x: Spec) -> Spec:
        if x.shape[-1] == 0:
            raise ValueError(f"there is no {self.name} along an empty axis")
        return Spec(x.shape[:-1], INT64)


class _Searchsorted(Primitive):
    domain = Domain.INTEGER
    flat_in = EVERY_OPERAND

    def infer(self, edges: Spec, x: Spec, *, side: str) -> Spec:
        if len(edges.shape) != 1 or side not in ("left", "right"):
            raise ValueError("it searches a vector, and side must be 'left' or 'right'")
        return Spec(x.shape, INT64)

    def batch(
        self, size: int, batched: Sequence[bool], edges: Value, x: Shaped, *, side: str
    ) -> Value:
        if not batched[0]:
            return self(edges, x, side=side)
        edges, x = layout.all_batched(size, batched, (edges, x))
        count = left = shape_of(edges)[1]
        edges = layout.reshape(edges, (size * count,))
        starts = (np.arange(size, dtype=INT64) * count).reshape(-1, *[1] * (len(x.shape) - 1))
        place = layout.broadcast_to(starts, x.shape)
        while left:  # all the items bisect together, and each answer is within this of its place
            step = (left + 1) // 2
            edge = gather(edges, ew.add(place, step - 1))
            passes = _precedes(edge, x) if side == "left" else ew.logical_not(_precedes(x, edge))
            place, left = ew.add(place, ew.where(passes, step, 0)), left - step
        return ew.sub(place, starts)


def _precedes(a: Value, b: Value) -> Value:
    """Compare as sorting does, which puts NaN last."""
    return ew.logical_or(ew.less(a, b), ew.logical_and(ew.is_nan(b), ew.equal(a, a)))


class _Mend(Primitive):
    """Pass on y, a composition that stands for one of NumPy's routines along the last axis.

    Where infinities or NaN meet, the two may differ. So unless y is finite, the native kernel calls
    that routine on the other operands. The derivative is the composition's.
    """

    passive = flat_in = range(1, 3)

    def infer(self, y: Spec, *operands: Spec, **settings: Any) -> Spec:
        return Spec(y.shape, y.dtype)

    def decompose(self, y: Value, *operands: Value, **settings: Any) -> Value:
        return y

    def batch(
        self, size: int, batched: Sequence[bool], /, *operands: Value, **settings: Any
    ) -> Value:
        return self(*layout.all_batched(size, batched, operands), **settings)

    def partial_jvp(self, position: int, change: Value, /, *values: Any, **settings: Any) -> Value:
        return change

    partial_vjp = partial_jvp


class _JoinParts(Linear):
    """Make complex numbers of two arrays of one shape. ``a + 1j * b`` would spread b's NaN to a."""

    domain = Domain.REAL

    def infer(self, real: Spec, imag: Spec) -> Spec:
        if real.shape != imag.shape:
            raise ValueError("the parts must have one shape")
        return Spec(real.shape, np.result_type(real.dtype, np.complex64))

    def decompose(self, real: Value, imag: Value) -> Value:
        return ew.add(real, ew.mul(imag, 1j))

    def batch(self, size: int, batched: Sequence[bool], /, *parts: Value) -> Value:
        return self(*layout.all_batched(size, batched, parts))

    def partial_vjp(self, position: int, dy: Value, y: Spec, /, *parts: Spec) -> Value:
        return ew.neg(layout.imag(dy)) if position else layout.real(dy)


cumsum = _Cumsum("cumsum")
fft = _Fourier("fft")
rfft = _RealFourier("rfft")
irfft = _InverseRealFourier("irfft")
argsort = _Argsort("argsort")
unstable_argsort = _UnstableArgsort("unstable_argsort")
argmax = _ArgExtremum("argmax")
argmin = _ArgExtremum("argmin")
searchsorted = _Searchsorted("searchsorted")
mend_convolve = _Mend("mend_convolve")
join_parts = _JoinParts("join_parts")
