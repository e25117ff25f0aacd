"""The two primitives of attention: its value, and the adjoints of its queries, keys and values.

Their settings are the `scale`, whether it is `causal`, and whether it is `literal`. That treats inf
and NaN as the plain formula does, so that the compiler can put it in the place of that.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from owl._primitives import layout
from owl._primitives.care import CarefulLevel, Marked
from owl._tracing.dispatch import EVERY_OPERAND, RESULT
from owl._tracing.several import MultiPrimitive
from owl._tracing.values import (
    BOOL,
    FLOAT32,
    FLOAT64,
    Outcome,
    Settings,
    Spec,
    Value,
    describe,
    dtype_of,
    spec_of,
)
from owl.algodiff._attention.formula import at_once, in_blocks
from owl.algodiff._modes.dual import FlatFunction
from owl.algodiff._modes.forward import forward_jvp
from owl.algodiff._modes.tape import Tape
from owl.backends._native import native
from owl.backends._selection import backend_for

_Form = Callable[..., list[Value]]  # `at_once` or `in_blocks`


class _Fused(MultiPrimitive):
    """Its kernel stands for a formula, from which its derivatives come."""

    _arrays: int  # the operands before the mask, which is optional

    def formula(self, form: _Form, operands: Sequence[Value], settings: Settings) -> list[Value]:
        raise NotImplementedError

    def _evaluate(self, operands: Sequence[Value], settings: Settings) -> Outcome:
        self.specs(operands, settings)
        if backend_for(operands) is not native:
            return self.decompose(*operands, **settings)
        kernel: Any = native.kernel(self.name)
        return kernel(*(native.asarray(x, dtype_of(x)) for x in operands), **settings)

    def decompose(self, *operands: Value, **settings: Any) -> Outcome:
        return self.formula(at_once, operands, settings)

    def reads(self, varying: Sequence[int]) -> Collection[int]:
        return range(RESULT, EVERY_OPERAND.stop - 1)

    def jvp(
        self, tangents: dict[int, Value], y: Outcome, operands: Sequence[Value], settings: Settings
    ) -> Outcome:
        function = self._in_terms_of(list(tangents), range(len(y)), operands, settings)
        xs = [operands[i] for i in tangents]
        return forward_jvp(function, xs, [*tangents.values()], within_rule=True)[1]

    def vjp(
        self,
        varying: Sequence[int],
        dy: Outcome,
        y: Outcome,
        operands: Sequence[Value],
        settings: Settings,
    ) -> list[Value]:
        function = self._in_terms_of(varying, dy, operands, settings)
        return Tape(function, [operands[i] for i in varying], within_rule=True).vjp([*dy.values()])

    def batch(
        self, size: int, batched: Sequence[bool], /, *operands: Any, **settings: Any
    ) -> Outcome:
        count = self._arrays
        arrays, mask = layout.all_batched(size, batched[:count], operands[:count]), operands[count:]
        if any(batched[count:]):
            mask = (layout.with_item_rank(mask[0], len(arrays[0].shape) - 1),)
        return self(*arrays, *mask, **settings)

    def _in_terms_of(
        self,
        varying: Sequence[int],
        wanted: Collection[int],
        operands: Sequence[Value],
        settings: Settings,
    ) -> FlatFunction:
        def function(xs: list[Value]) -> tuple[list[Value], list[Value]]:
            given = dict(zip(varying, xs, strict=True))
            ys = self.formula(
                in_blocks, [given.get(i, x) for i, x in enumerate(operands)], settings
            )
            return [ys[i] for i in wanted], []

        return function


class _Attention(_Fused):
    """Maps q, k, v and perhaps a mask to the results and their *norms*, which have no derivative.

    A query's norms are its largest score, and the sum of its weights relative to that. One
    log-sum-exp would round the second away, in a row that a mask has lowered by 1e9.
    """

    _arrays = 3

    def specs(self, operands: Sequence[Value], settings: Settings) -> list[Spec]:
        q, k, v, *mask = map(spec_of, operands)
        kinds = [type(settings[name]) for name in ("scale", "causal", "literal")]
        if kinds != [float, bool, bool] or len(mask) > 1:
            raise ValueError("attention has a scale, two flags and at most one mask")
        if q.dtype not in (FLOAT32, FLOAT64) or {k.dtype, v.dtype} != {q.dtype}:
            raise TypeError("q, k and v must be real, and of one dtype")
        if any(len(x.shape) < 2 or 0 in x.shape for x in (q, k, v)):
            raise ValueError("q, k and v must be stacks of matrices that aren't empty")
        if k.shape != (*q.shape[:-2], v.shape[-2], q.shape[-1]) or k.shape[:-1] != v.shape[:-1]:
            raise ValueError(f"shapes {q.shape}, {k.shape} and {v.shape} don't match")
        scores = (*q.shape[:-1], k.shape[-2])
        for x in mask:
            fits = len(x.shape) > 1 and np.broadcast_shapes(x.shape, scores) == scores
            if not fits or x.dtype not in (BOOL, q.dtype):
                raise ValueError(f"the mask must be bool or {q.dtype}, and broadcast to {scores}")
        return [Spec((*q.shape[:-1], width), q.dtype) for width in (v.shape[-1], 2)]

    def formula(self, form: _Form, operands: Sequence[Value], settings: Settings) -> list[Value]:
        return form(operands, **settings)

    def vjp(
        self,
        varying: Sequence[int],
        dy: Outcome,
        y: Outcome,
        operands: Sequence[Value],
        settings: Settings,
    ) -> list[Value]:
        if self._arrays in varying or 0 not in dy:  # the kernel has no adjoint for the mask
            return super().vjp(varying, dy, y, operands, settings)
        found = adjoints.call([dy[0], *map(layout.stop_gradient, y), *operands], settings)
        return [found[i] for i in varying]


class _Adjoints(_Fused):
    """Maps dy, attention's two results and its operands to the adjoints of q, k and v.

    Those two results only save the kernel work, so it has no derivative in them.
    """

    _arrays = 6

    def specs(self, operands: Sequence[Value], settings: Settings) -> list[Spec]:
        y, norms = attention.specs(operands[3:], settings)
        if [describe(x)[:2] for x in operands[:3]] != [describe(x)[:2] for x in (y, y, norms)]:
            raise ValueError("the first three operands must be like attention's results")
        return list(map(spec_of, operands[3:6]))

    def formula(self, form: _Form, operands: Sequence[Value], settings: Settings) -> list[Value]:
        dy, xs, mask = operands[0], operands[3:6], operands[6:]
        tape = Tape(lambda xs: (form([*xs, *mask], **settings)[:1], []), xs, within_rule=True)
        return tape.vjp([dy])

    def carefully(
        self, level: CarefulLevel, marks: Sequence[Marked], settings: Settings
    ) -> list[Value]:
        return self.formula(in_blocks, marks, settings)


attention = _Attention("attention")
adjoints = _Adjoints("attention_adjoints")
