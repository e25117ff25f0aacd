"""Give a recorder's arrays their places, and make a program of its jobs."""

from collections.abc import Callable, Sequence
from typing import Any

from owl._compiler.planner import aligned, plan_arena
from owl._compiler.recorder import Recorder
from owl._core.runtime.executor import Program, owner_of
from owl.backends._native.layout import Array


def linked(
    recorder: Recorder,
    inputs: Sequence[Array],
    outputs: Sequence[Array],
    on_singular: Callable[..., list[Any]] | None = None,
    alarm: Callable[[], None] | None = None,
) -> tuple[Program, int]:
    """Return the program that fills some placeholders from others, and the size of its arena."""
    constants = list(recorder.constants.values())
    regions = [recorder.registers, *inputs, *map(owner_of, outputs), *constants]
    places = {id(owner): (region, 0) for region, owner in enumerate(regions)}
    offsets, peak_bytes = plan_arena(recorder.tasks, places)
    start = aligned(recorder.registers.nbytes)
    places |= {buffer: (0, start + offset) for buffer, offset in offsets.items()}
    program = Program(
        [task.work for task in recorder.tasks],
        places,
        start + peak_bytes,
        recorder.registers[: recorder.preset],
        [(x.shape, x.dtype) for x in inputs],
        [(y.shape, y.dtype) for y in outputs],
        constants,
        on_singular,
        alarm,
    )
    return program, peak_bytes
