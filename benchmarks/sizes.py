"""How owl's time depends on the size: the cost of a small call, and growth at ten times the size.

Each time is the least of many, taken in turns, as the machine's noise can only add to it.
"""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import report
from workloads import normal

from owl import maths as M

Call = Callable[[], object]
SECONDS = 1.0  # for each comparison

X, SQUARE = np.linspace(0.1, 0.9, 10), np.ones((3, 3))
SMALL = {
    "add": (partial(M.add, X, X), partial(np.add, X, X)),
    "elt_less": (partial(M.elt_less, X, X), lambda: (X < X).astype(float)),
    "exp": (partial(M.exp, X), partial(np.exp, X)),
    "pow": (partial(M.pow, X, X), partial(np.power, X, X)),
    "sum": (partial(M.sum, X), partial(np.sum, X)),
    "l2norm": (partial(M.l2norm, X), partial(np.linalg.norm, X)),
    "dot": (partial(M.dot, SQUARE, SQUARE), partial(np.matmul, SQUARE, SQUARE)),
    "transpose": (partial(M.transpose, SQUARE), lambda: np.transpose(SQUARE).copy()),
    "get_slice": (partial(M.get_slice, X, slice(1, None)), lambda: X[1:].copy()),
    "zeros": (partial(M.zeros, 10), partial(np.zeros, 10)),
    "concatenate": (partial(M.concatenate, [X, X]), partial(np.concatenate, [X, X])),
}


def convolution(x: np.ndarray) -> object:
    kernel = normal((3, 3, x.shape[-1], x.shape[-1]))
    backward = (M.conv2d_backward_input, M.conv2d_backward_kernel)
    return M.conv2d(x, kernel), *(f(x, kernel, 1, x) for f in backward)


# Each is a function and the usual shape, whose second axis grows.
LARGE = {
    "conv2d, three passes": (convolution, (8, 56, 56, 64)),
    "the same, one channel": (convolution, (1, 512, 512, 1)),
    "max_pool2d": (lambda x: M.max_pool2d(x, 3, 2), (8, 112, 112, 64)),
    "dot": (lambda x: M.dot(x[0], x[0, :512]), (1, 512, 512)),
    "exp": (M.exp, (1, 1_000_000)),
    "sum": (M.sum, (1, 1_000_000)),
}


def least_seconds(*calls: Call, repeats: int = 1) -> list[float]:
    least, end = [np.inf] * len(calls), time.perf_counter() + SECONDS
    while time.perf_counter() < end:
        for i, call in enumerate(calls):
            call()
            start = time.perf_counter()
            for _ in range(repeats):
                call()
            least[i] = min(least[i], (time.perf_counter() - start) / repeats)
    return least


def small_table() -> str:
    rows = [["Function", "µs", "NumPy's µs", "Times NumPy's"]]
    for name, calls in SMALL.items():
        own, numpys = least_seconds(*calls, repeats=100)
        rows.append([name, f"{1e6 * own:.2f}", f"{1e6 * numpys:.2f}", f"{own / numpys:.1f}"])
    return report.table(rows)


def growth_table() -> str:
    rows = [["Function", "Usual shape", "ms", "ms at 10 times", "ms at 30 times"]]
    for name, (f, shape) in LARGE.items():
        arrays = [normal((shape[0], n * shape[1], *shape[2:])) for n in (1, 10, 30)]
        times = [least_seconds(partial(f, x))[0] for x in arrays]
        rows.append([name, "x".join(map(str, shape)), *(f"{1e3 * t:.3g}" for t in times)])
    return report.table(rows)
