"""Pooling and its derivatives, which close among themselves."""

import itertools
import math
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from owl._primitives import elementwise as ew
from owl._primitives.indexing import assemble, take_slice, update_slice
from owl._primitives.layout import all_batched, copy, full, reshape
from owl._tracing.dispatch import Domain, Primitive
from owl._tracing.values import BOOL, Computed, Settings, Shaped, Spec, Value, dtype_of
from owl.backends._protocol import Shape
from owl.backends._window import Window, check_shapes


class _Pooling(Primitive):
    """From fine images to coarse ones or, if it spreads, back."""

    domain = Domain.REAL

    def __init__(self, name: str, *, spreads: bool = False) -> None:
        super().__init__(name)
        self._spreads = spreads

    def call(self, operands: Sequence[Value], settings: Settings) -> Computed:
        if max(settings["window"].dilation) > 1:  # no kernel takes a window with gaps
            self.check(operands, settings)
            return self.decompose(*self._promoted(operands), **settings)
        return super().call(operands, settings)

    def _shape(self, image: Shaped | Spec, window: Window) -> Shape:
        spatial = window.extent if self._spreads else window.output
        return (image.shape[0], *spatial, image.shape[-1])

    def infer(self, *images: Spec, window: Window) -> Spec:
        *deciders, source = (image.shape for image in images)
        check_shapes(window, **{"output" if self._spreads else "extent": source})
        if any(x != (source[0], *window.extent, source[-1]) for x in deciders):
            raise ValueError("the two images must have the same batch and channels")
        return Spec(self._shape(images[0], window), images[0].dtype)

    def batch(
        self, size: int, batched: Sequence[bool], /, *images: Shaped, window: Window
    ) -> Value:
        stacked = all_batched(size, batched, images)
        count = stacked[0].shape[1]
        result = self(*(reshape(x, (size * count, *x.shape[2:])) for x in stacked), window=window)
        return reshape(result, (size, count, *result.shape[1:]))

    def _carry(self, source: Shaped, window: Window, masks: Iterator[Value]) -> Value:
        """Add up what each tap takes from the source, where its mask allows."""
        shape = self._shape(source, window)
        total = copy(full(shape, 0, dtype_of(source)))
        for (_, cells, outputs), mask in zip(window.taps(), masks, strict=False):
            start, end = (outputs, cells) if self._spreads else (cells, outputs)
            piece = ew.where(mask, take_slice(source, index=start), 0)
            total = ew.add(total, assemble(piece, indices=(end,), shape=shape))
        return total


class _Average(_Pooling):
    def decompose(self, source: Shaped, *, window: Window) -> Value:
        counts = np.zeros((1, *window.output, 1), dtype_of(source))
        for _, _, outputs in window.taps():
            counts[outputs] += 1
        if self._spreads:
            return self._carry(ew.div(source, counts), window, itertools.repeat(True))
        return ew.div(self._carry(source, window, itertools.repeat(True)), counts)

    def partial_jvp(
        self, position: int, tangent: Value, y: Spec, x: Spec, *, window: Window
    ) -> Value:
        return self(tangent, window=window)

    def partial_vjp(self, position: int, dy: Value, y: Spec, x: Spec, *, window: Window) -> Value:
        return (avg_pool if self._spreads else avg_pool_spread)(dy, window=window)


class _AtMaxima(_Pooling):
    """Linear in its second operand, which it reads or writes where the first has its maxima."""

    flat_in = (0,)

    def decompose(self, x: Shaped, source: Shaped, *, window: Window) -> Value:
        return self._carry(source, window, _winners(x, window))

    def reads(self, varying: Sequence[int]) -> Collection[int]:
        return (0,)

    def partial_jvp(
        self, position: int, tangent: Value, y: Spec, x: Value, source: Spec, *, window: Window
    ) -> Value:
        return self(x, tangent, window=window)

    def partial_vjp(
        self, position: int, dy: Value, y: Spec, x: Value, source: Spec, *, window: Window
    ) -> Value:
        return (max_pool_select if self._spreads else max_pool_spread)(x, dy, window=window)


class _Maximum(_Pooling):
    def decompose(self, x: Shaped, *, window: Window) -> Value:
        best = copy(full(self._shape(x, window), -math.inf, dtype_of(x)))
        for _, cells, outputs in window.taps():
            larger = ew.maximum(take_slice(best, index=outputs), take_slice(x, index=cells))
            best = update_slice(best, larger, index=outputs)
        return best

    def reads(self, varying: Sequence[int]) -> Collection[int]:
        return (0,)

    def partial_jvp(
        self, position: int, tangent: Value, y: Spec, x: Value, *, window: Window
    ) -> Value:
        return max_pool_select(x, tangent, window=window)

    def partial_vjp(self, position: int, dy: Value, y: Spec, x: Value, *, window: Window) -> Value:
        return max_pool_spread(x, dy, window=window)


def _winners(x: Value, window: Window) -> Iterator[Value]:
    """For each tap, tell in which windows it holds the first maximum."""
    best = max_pool(x, window=window)
    undecided = full(tuple(best.shape), True, BOOL)
    for _, cells, outputs in window.taps():
        values, open_ = take_slice(x, index=cells), take_slice(undecided, index=outputs)
        is_best = ew.logical_or(
            ew.equal(values, take_slice(best, index=outputs)), ew.is_nan(values)
        )
        wins = ew.logical_and(is_best, open_)
        undecided = update_slice(undecided, ew.logical_xor(open_, wins), index=outputs)
        yield wins


avg_pool = _Average("avg_pool")
avg_pool_spread = _Average("avg_pool_spread", spreads=True)
max_pool = _Maximum("max_pool")
max_pool_select = _AtMaxima("max_pool_select")
max_pool_spread = _AtMaxima("max_pool_spread", spreads=True)
