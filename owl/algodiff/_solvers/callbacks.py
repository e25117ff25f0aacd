"""A primitive that calls a Python function, and differentiates it by running it on tracers."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from owl._primitives import layout
from owl._primitives.journal import unrecorded
from owl._tracing.values import (
    Outcome,
    Settings,
    Spec,
    Value,
    describe,
    dtype_of,
    is_inexact,
    shape_of,
    to_numpy,
    untraced,
)
from owl.algodiff._modes.batching import map_batch
from owl.algodiff._modes.forward import forward_jvp
from owl.algodiff._modes.tape import Tape
from owl.algodiff._solvers.primitive import Solver

OnValues: TypeAlias = Callable[[list[Value]], list[Value]]


def called_back(f: OnValues, operands: Sequence[Value], likes: Sequence[Value | Spec]) -> list[Any]:
    """Call f once its operands have data. Its results must be like `likes`."""
    return _called({"primals": len(operands)}, f, operands, likes)


def _called(
    settings: Settings, f: OnValues, operands: Sequence[Value], likes: Sequence[Value | Spec]
) -> list[Any]:
    kinds = tuple(describe(x)[:2] for x in likes)
    return _callback.call(operands, settings | {"function": f, "results": kinds})


def in_terms_of(f: OnValues, operands: Sequence[Value], positions: Sequence[int]) -> Any:
    """Make f a function of the operands at some positions, as `Tape` and `forward_jvp` want it."""

    def function(xs: list[Value]) -> tuple[list[Value], list[Value]]:
        given = dict(zip(positions, xs, strict=True))
        return f([given.get(i, x) for i, x in enumerate(operands)]), []

    return function


class _Callback(Solver):
    """Its first operands are the `primals`. Any others are tangents or adjoints."""

    def specs(self, operands: Sequence[Value], settings: Settings) -> list[Spec]:
        return [Spec(*kind) for kind in settings["results"]]

    def _evaluate(self, operands: Sequence[Value], settings: Settings) -> Outcome:
        with untraced(), unrecorded():
            # They are copied, since a program uses its buffers again.
            ys = settings["function"]([np.array(to_numpy(x)) for x in operands])
        if [shape_of(y) for y in ys] != [shape for shape, _ in settings["results"]]:
            raise ValueError("a solver's function must give results of the same shape on each call")
        pairs = zip(ys, settings["results"], strict=True)
        return [
            np.array(y).astype(dtype, casting="same_kind", copy=False) for y, (_, dtype) in pairs
        ]

    def batch(
        self, size: int, batched: Sequence[bool], /, *operands: Value, **settings: Any
    ) -> Outcome:
        """Run the function once for all the columns of a Jacobian, as it can't branch on those."""
        if any(batched[: settings["primals"]]):
            return super().batch(size, batched, *operands, **settings)
        positions = [i for i, flag in enumerate(batched) if flag]

        def mapped(xs: list[Value]) -> list[Value]:
            function = in_terms_of(settings["function"], xs, positions)
            return map_batch(lambda items: function(items)[0], size, [xs[i] for i in positions])

        likes = [Spec((size, *shape), dtype) for shape, dtype in settings["results"]]
        return _called(settings, mapped, operands, likes)

    def jvp(
        self, tangents: dict[int, Value], y: Outcome, operands: Sequence[Value], settings: Settings
    ) -> Outcome:
        count, varying = len(operands), [i for i in tangents if is_inexact(operands[i])]

        def pushed(xs: list[Value]) -> list[Value]:
            function = in_terms_of(settings["function"], xs[:count], varying)
            return forward_jvp(function, [xs[i] for i in varying], xs[count:])[1]

        return _called(settings, pushed, [*operands, *(tangents[i] for i in varying)], y)

    def vjp(
        self,
        varying: Sequence[int],
        dy: dict[int, Value],
        y: Outcome,
        operands: Sequence[Value],
        settings: Settings,
    ) -> list[Value]:
        count, used = len(operands), list(dy)

        def chosen(xs: list[Value]) -> list[Value]:
            ys = settings["function"](xs)
            return [layout.cast(ys[i], settings["results"][i][1]) for i in used]

        def pulled(xs: list[Value]) -> list[Value]:
            tape = Tape(in_terms_of(chosen, xs[:count], varying), [xs[i] for i in varying])
            pairs = zip(tape.vjp(xs[count:]), varying, strict=True)
            return [layout.cast(dx, dtype_of(xs[i])) for dx, i in pairs]

        return _called(settings, pulled, [*operands, *dy.values()], [operands[i] for i in varying])


_callback = _Callback("callback")
