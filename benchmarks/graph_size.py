"""Show that tracing, planning and running a graph take time in proportion to its size."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import report

import owl


def curve(step: int) -> Any:
    """Choose by the Thue-Morse sequence. No part of it comes thrice in a row, so no loop rolls."""
    return np.sin if step.bit_count() % 2 else np.tanh


def scalar_steps(steps: int, p: Any) -> Any:
    """Integrate an oscillator, one number at a time."""
    position, speed, stiffness = p
    for i in range(steps):
        position, speed = position + 0.01 * speed, speed - 0.01 * stiffness * curve(i)(position)
    return position


def array_steps(steps: int, u: Any) -> Any:
    """Smooth a short vector with a stencil."""
    for i in range(steps):
        inner = curve(i)(u[1:-1] + 0.1 * (u[2:] - u[:-2]))
        u = np.concatenate([u[:1], inner, u[-1:]])
    return np.sum(u)


def filling(steps: int, x: Any) -> Any:
    """Fill an array by a recurrence, one element at a time."""
    u = np.zeros_like(x, shape=steps)
    for i in range(1, steps):
        u[i] = curve(i)(u[i - 1]) * x[0] + x[1]
    return np.sum(u * u)


def timed(call: Callable[[], Any]) -> tuple[Any, float]:
    """Return a call's result and its seconds."""
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def table() -> str:
    """Give the microseconds for each node of a gradient's graph, at two sizes."""
    rows = [["Program", "Nodes", "Trace", "Plan", "Run"]]
    for program, size in [(scalar_steps, 3), (array_steps, 16), (filling, 2)]:
        x = np.linspace(0.1, 0.9, size)
        nodes_per_step = len(owl.compile(owl.grad(partial(program, 200))).graph(x).nodes) / 200
        for wanted in (10_000, 100_000):
            fast = owl.compile(owl.grad(partial(program, round(wanted / nodes_per_step))))
            graph, tracing = timed(partial(fast.graph, x))
            _, planning = timed(graph.plan)
            running = min(timed(partial(graph, x))[1] for _ in range(5))
            nodes = len(graph.nodes)
            figures = (1e6 * seconds / nodes for seconds in (tracing, planning, running))
            name = program.__name__.replace("_", " ")
            rows.append([name, f"{nodes:,}", *map(format, figures, (".1f", ".1f", ".3f"))])
    return report.table(rows)


if __name__ == "__main__":
    print(table(), end="")
