"""The two primitives that hold loops."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from owl._ir.loops import Sweep, parted, sweeps_of
from owl._ir.vertex import Vertex, frozen
from owl._primitives import layout
from owl._primitives.care import CarefulLevel, Marked
from owl._tracing.dispatch import EVERY_OPERAND, RESULT
from owl._tracing.several import MultiPrimitive, result
from owl._tracing.values import BOOL, Outcome, Settings, Spec, Value, describe, to_numpy
from owl.algodiff._loops import forward, reverse
from owl.algodiff._loops.batching import batched_loop
from owl.algodiff._loops.programs import program_for
from owl.algodiff._modes.batching import map_batch
from owl.backends._native import native
from owl.backends._selection import backend_for


class _Loop(MultiPrimitive):
    def specs(self, operands: Sequence[Value], settings: Settings) -> list[Spec]:
        constants, carries, stacks = parted([describe(x)[:2] for x in operands], settings)
        length: Any = settings.get("length")
        if any(shape[:1] != (length,) for shape, _ in stacks):
            raise ValueError("a loop's stacks must have one row for each step")
        rows = [(shape[1:], dtype) for shape, dtype in stacks]
        for sweep, own in zip(sweeps_of(settings), carries, strict=True):
            given, made = ([describe(x)[:2] for x in xs] for xs in sweep.body[::2])
            if given != constants + own + rows or made[: sweep.carries] != own:
                raise ValueError("a loop's operands must be like its subgraph's arguments")
            if (len(constants), len(own)) != sweep[1:]:
                raise ValueError("a loop has too few operands")
            rows = rows + made[sweep.carries :]
        written = [] if length is None else rows[len(stacks) :]
        specs = [Spec(*x) for own in carries for x in own]
        return specs + [Spec((length, *shape), dtype) for shape, dtype in written]

    def _evaluate(self, operands: Sequence[Value], settings: Settings) -> Outcome:
        backend = backend_for(operands)
        is_recurrence = settings["carries"][0] and settings.get("length") != 0
        if hasattr(backend, "_owl_loop") and is_recurrence:
            return backend._owl_loop(operands, settings)
        if backend is not native or not operands:  # a program is traced from its operands
            return self.decompose(*operands, **settings)
        key = self, frozen(settings)
        return program_for(key, lambda xs: self.call(xs, settings), operands)(*operands)

    def value_and_jvp(
        self, tangents: dict[int, Value], operands: Sequence[Value], settings: Settings
    ) -> tuple[list[Value], list[Value]]:
        return forward.with_tangents(tangents, operands, settings)

    def jvp(
        self, tangents: dict[int, Value], y: Outcome, operands: Sequence[Value], settings: Settings
    ) -> Outcome:
        pairs = zip(*self.value_and_jvp(tangents, operands, settings), strict=True)
        return [layout.zeros_like(y) if tangent is None else tangent for y, tangent in pairs]

    def vjp(
        self,
        varying: Sequence[int],
        dy: Outcome,
        y: Outcome,
        operands: Sequence[Value],
        settings: Settings,
    ) -> list[Value]:
        return reverse.adjoints(varying, dy, y, operands, settings)

    def batch(
        self, size: int, batched: Sequence[bool], /, *operands: Value, **settings: Any
    ) -> Outcome:
        return batched_loop(size, batched, operands, settings)

    def carefully(
        self, level: CarefulLevel, marks: Sequence[Marked], settings: Settings
    ) -> list[Value]:
        return forward.carefully(level, marks, settings)


class _Scan(_Loop):
    """Takes `length` steps, from the last row to the first if `reverse`."""

    def specs(self, operands: Sequence[Value], settings: Settings) -> list[Spec]:
        length = settings["length"]
        if len(settings["bodies"]) != 1 or type(length) is not int or not 0 <= length < 2**62:
            raise ValueError("a scan has one body, and takes from 0 to 2**62 steps")
        return super().specs(operands, settings)

    def reads(self, varying: Sequence[int]) -> Collection[int]:
        return range(RESULT, EVERY_OPERAND.stop - 1)

    def fallible(self, settings: Settings) -> Iterable[int]:
        (sweep,) = sweeps_of(settings)
        rows = enumerate(sweep.rows_written, sweep.carries)
        return [i for i, y in rows if _can_fail(y)]

    def for_reverse(
        self, varying: Sequence[int], operands: Sequence[Value], settings: Settings
    ) -> Settings:
        return reverse.keeping_residuals(varying, len(operands), settings)

    def decompose(self, *operands: Any, **settings: Any) -> Outcome:
        (sweep,), (constants, (carry,), stacks) = sweeps_of(settings), parted(operands, settings)
        length = settings["length"]
        if not length:
            return carry + [
                layout.zeros_like(y) for y in self.specs(operands, settings)[len(carry) :]
            ]
        if not carry:
            return map_batch(lambda rows: sweep.body.run([*constants, *rows]), length, stacks)
        step = -1 if settings["reverse"] else 1
        rows = [[layout.slice_along(x, 0, i) for x in stacks] for i in range(length)]
        carry = _swept(sweep, constants, carry, rows[::step])
        return carry + [layout.stack(y) for y in zip(*rows, strict=True)][len(stacks) :]


class _While(_Loop):
    def specs(self, operands: Sequence[Value], settings: Settings) -> list[Spec]:
        specs = [] if "length" in settings else super().specs(operands, settings)
        if not specs or not settings["carries"][0] or describe(specs[0])[:2] != ((), BOOL):
            raise ValueError("a while loop has no length, and its first carry is a flag")
        return specs

    def reads(self, varying: Sequence[int]) -> Collection[int]:
        return EVERY_OPERAND

    def decompose(self, *operands: Value, **settings: Any) -> Outcome:
        (first, *others), (constants, carries, _) = sweeps_of(settings), parted(operands, settings)
        rows: list[list[Value]] = []
        while to_numpy(carries[0][0]):
            row: list[Value] = []
            carries[0] = _swept(first, constants, carries[0], [row])
            rows += [row] * bool(others)
        for i, sweep in enumerate(others, 1):
            carries[i] = _swept(sweep, constants, carries[i], rows[:: (-1) ** i])
        return [x for carry in carries for x in carry]


def _can_fail(y: Vertex) -> bool:
    """Tell whether a row is that of a check, perhaps one in an inner loop."""
    while y.primitive.name == "slice":
        (y,) = y.inputs
    if y.primitive is not result:
        return y.primitive.can_fail
    call: Any = y.inputs[0]
    return y.settings["position"] in call.primitive.fallible(call.settings)


def _swept(
    sweep: Sweep, constants: list[Value], carry: list[Value], steps: Iterable[list[Value]]
) -> list[Value]:
    """Run a sweep in Python. Add to each step's rows, and return the last carry."""
    for rows in steps:
        ys = sweep.body.run([*constants, *carry, *rows])
        ys = [layout.cast(y, like.dtype) for y, like in zip(ys, sweep.body.results, strict=True)]
        carry = ys[: sweep.carries]
        rows += ys[sweep.carries :]
    return carry


scan = _Scan("scan")
while_loop = _While("while_loop")
