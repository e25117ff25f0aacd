"""The memory and the time of a long simulation's gradient, with and without checkpoints.

Each variant runs in a process of its own, and reports how far its peak resident memory rose.
"""

import multiprocessing
import resource
import time

import numpy as np

import owl

POINTS, BLOCKS, STEPS = 10_000, 50, 50


def advance(u, viscosity):
    """Take some steps of Burgers' equation on a ring."""
    for _ in range(STEPS):
        left, right = np.roll(u, 1), np.roll(u, -1)
        u = u + viscosity * (left - 2 * u + right) - 0.05 * u * (right - left)
    return u


def measure(use_checkpoints):
    """Print one variant's figures."""
    block = owl.checkpoint(advance) if use_checkpoints else advance

    def energy(u, viscosity):
        for _ in range(BLOCKS):
            u = block(u, viscosity)
        return np.sum(u**2)

    u = np.sin(np.linspace(0, 2 * np.pi, POINTS, endpoint=False))
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    _, slope = owl.grad(energy, argnums=(0, 1))(u, 0.2)
    seconds = time.perf_counter() - start
    megabytes = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024  # on Linux
    print(f"checkpoints={use_checkpoints}: {megabytes:.0f} MB, {seconds:.1f} s, slope {slope:.9f}")


if __name__ == "__main__":
    for variant in (False, True):
        process = multiprocessing.get_context("spawn").Process(target=measure, args=(variant,))
        process.start()
        process.join()
