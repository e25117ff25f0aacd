"""How the compile time and the memory of a scan's gradient depend on its number of steps.

Each row comes from a new process. The memory is read from /proc, so it needs Linux.
"""

import math
import sys
from functools import partial
from typing import Any

import numpy as np
import report
from graph_size import timed
from peak_memory import in_new_process, rise_of_peak

import owl

START = np.array([1.0, 0.0, 9.81])  # the angle, its speed, and gravity over the length
ROUNDS = 5


def last_angle(steps: int, checkpoint: int | None, p: Any) -> Any:
    """Swing a pendulum that drag slows down, so that the slopes depend on both of its carries."""

    def step(state: Any, _: None) -> tuple[Any, None]:
        angle, speed = state
        speed = speed - 0.001 * (p[2] * np.sin(angle) + 0.01 * speed**3)
        return (angle + 0.001 * speed, speed), None

    return owl.scan(step, (p[0], p[1]), length=steps, checkpoint=checkpoint)[0][0]


def measure(steps: int, checkpoint: int | None) -> list[str]:
    def fresh(steps: int = steps) -> Any:
        return owl.compile(owl.value_and_grad(partial(last_angle, steps, checkpoint)))

    fresh(2 * (checkpoint or 1))(START)  # loads all the code that the other calls need
    fast = partial(fresh(), START)
    memory = f"{rise_of_peak(fast) / 1e6:.1f}" if sys.platform == "linux" else ""
    calls = lambda: fresh().graph(START).plan(), lambda: fresh()(START), fast
    seconds = [min(timed(call)[1] for _ in range(ROUNDS)) for call in calls]
    return [*(f"{1e3 * each:.2f}" for each in seconds), memory]


def table() -> str:
    rows = [["Steps", "``checkpoint``", "Compiling, ms", "First call, ms", "Warm call, ms", "MB"]]
    for has_checkpoints in (False, True):
        for steps in (10**4, 10**5, 10**6):
            checkpoint = math.isqrt(steps) if has_checkpoints else None
            figures = in_new_process("spawn", measure, steps, checkpoint)
            rows.append([f"{steps:,}", str(checkpoint), *figures])
    return report.table(rows)


if __name__ == "__main__":
    print(table(), end="")
