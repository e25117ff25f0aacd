"""The jobs for loops."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from owl._compiler.products.splitting import in_parts
from owl._compiler.recorder import Recorder
from owl._compiler.scalars.scalar_steps import scalar_step, suits_scalar_code
from owl._compiler.scalars.staging import staged
from owl._core.array.lanes import Lanes
from owl._core.runtime import control
from owl._core.runtime.executor import owner_of
from owl._ir.loops import Sweep, parted, sweeps_of
from owl._tracing.values import Settings
from owl.backends._native.layout import Array


class Body(NamedTuple):
    """A sweep's program, and for some rows that it writes, a row read that it may replace."""

    sweep: control.Sweep
    reused: dict[int, int]


def record_loop(
    recorder: Recorder,
    settings: Settings,
    operands: list[Array],
    outs: list[Array],
    compiled: Callable[[Sweep], Body],
) -> None:
    """Record the job that fills a loop's results. Bodies on arrays are `compiled` on their own."""
    sweeps, (constants, carries, stacks) = sweeps_of(settings), parted(operands, settings)
    initial = [x for own in carries for x in own]
    final, length = outs[: len(initial)], settings.get("length")
    if length == 0:
        for out, x in zip(final, initial, strict=True):
            recorder.copy_to(out, x)
        return
    step = -1 if settings.get("reverse") else 1
    if length and suits_scalar_code(sweeps[0].body):
        matrices = [recorder.reshape(x, (1, x.size)) for x in (*constants, *initial)]
        matrices += [recorder.reshape(x, (length, x.size // length))[::step] for x in stacks]
        matrices += [x.reshape(1, -1) for x in final]
        matrices += [x.reshape(length, -1)[::step] for x in outs[len(final) :]]
        recorder.run(_lanes(recorder, sweeps[0], length, matrices))
        return
    whole = [tuple(map(recorder.contiguous, xs)) for xs in (constants, initial)]
    if length is None:
        programs = [compiled(sweep).sweep for sweep in sweeps]
        recorder.run(control.While(programs, whole[0], whole[1], tuple(final)))
        return
    stacks = [x if x[:1].flags.c_contiguous else recorder.copy(x) for x in stacks]
    rows = tuple(x[::step] for x in (*stacks, *outs[len(final) :]))
    sweep, count = sweeps[0], 1
    if settings.get("is_parallel"):  # each step is a sweep of its own
        count, length = length, 1
        arrays = [[_repeated(x, count) for x in whole[0]], [], [], [x[:, None] for x in rows]]
    elif parts := in_parts(sweep, length):
        count, sweep, inputs = parts
        given = dict(zip(sweeps[0].body.arguments, whole[0], strict=False))
        arrays = [[_cut(given[x], axis, count) for x, axis in inputs]]
        arrays += [[_cut(x, 0, count) for x in xs] for xs in (whole[1], final)]
        arrays += [[_cut(x, 1, count) for x in rows]]
    else:
        arrays = [[x[None] for x in xs] for xs in (*whole, final, rows)]
    body, readers = (
        compiled(sweep),
        Counter(id(owner_of(x)) for x in (*whole[0], *whole[1], *stacks)),
    )
    in_place = [
        (outs[len(final) + i], owner_of(x))
        for i, j in body.reused.items()
        if (x := stacks[j]).flags.c_contiguous
        and x.nbytes == owner_of(x).nbytes
        and x.shape == outs[len(final) + i].shape
        and readers[id(owner_of(x))] == 1
    ]
    recorder.run(control.Scan(body.sweep, count, length, *map(tuple, arrays)), in_place)


def _repeated(x: Array, count: int) -> Array:
    return np.broadcast_to(x, (count, *x.shape))


def _cut(x: Array, axis: int | None, count: int) -> Array:
    """View an array as equal parts of one axis, or else as the same whole for each part."""
    if axis is None:
        return _repeated(x, count)
    shape = (*x.shape[:axis], count, x.shape[axis] // count, *x.shape[axis + 1 :])
    return np.moveaxis(x.reshape(shape, copy=False), axis, 0)


def _lanes(recorder: Recorder, sweep: Sweep, length: int, matrices: list[Array]) -> Lanes:
    """Make the job for a small body, given a matrix for each of its arguments and results."""
    step = scalar_step(sweep.body)
    registers, first_result = step.arguments + step.results, len(step.arguments)

    def cells(start: int, stop: int) -> list[tuple[int, int, int]]:
        return [(x, i, j) for i in range(start, stop) for j, x in enumerate(registers[i])]

    constants, starts = cells(0, sweep.constants), cells(sweep.constants, sweep.carried.stop)
    loads = cells(sweep.carried.stop, first_result)
    ends = cells(first_result, first_result + sweep.carries)
    stores = cells(first_result + sweep.carries, len(registers))
    for bits, register in step.numbers.items():
        number = np.frombuffer(bits, f"u{len(bits)}").reshape(1, 1).copy()
        recorder.constants[id(number)] = number  # as the registers have no room for a body's
        constants.append((register, len(matrices), 0))
        matrices.append(number)

    carries = {old: new for (old, *_), (new, *_) in zip(starts, ends, strict=True)}
    kept = {x for x, *_ in (*stores, *step.required)} | {x for x in carries if carries[x] == x}
    plan = staged(step, carries, [x for x, *_ in loads], kept)
    # A carry starts and ends in the line that its next value is written to.
    ends = [(old, i, j) for (old, *_), (_, i, j) in zip(starts, ends, strict=True)]

    def placed(transfers: Sequence[Any], are_sums: bool = False) -> list[tuple[int, int, int]]:
        return [
            (plan.addresses[x] // 2 * 2, i, j)
            for x, i, j in transfers
            if x in plan.addresses and (x in plan.sums) == are_sums
        ]

    transfers = {
        "starts": placed(constants + starts),
        "ends": placed(ends),
        "sums": placed(starts, are_sums=True),
        "totals": placed(ends, are_sums=True),
        "loads": placed(loads),
        "stores": [(plan.addresses[x], i, j) for x, i, j in stores],
    }
    required = [(plan.addresses[x], error, reason) for x, error, reason in step.required]
    return Lanes(
        length, plan.lines, tuple(matrices), plan.stages, transfers, plan.carried, required
    )
