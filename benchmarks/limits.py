"""What owl's threads could do at best: the FMA peak, and the memory's bandwidth."""

import ctypes
import mmap
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
from workloads import Case

import owl
from owl._core.runtime import simd

FLAGS = {
    "baseline": ["-DVECTOR_BYTES=16"],
    "avx2": ["-DVECTOR_BYTES=32", "-mavx2", "-mfma"],
    "avx512": ["-DVECTOR_BYTES=64", "-mavx512f"],
}


@cache
def loops() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_suffix(".c"), f"{folder}/limits.so"
        flags = ["-O2", "-shared", "-fPIC", "-ffp-contract=fast", "-DREAL_BITS=32"]
        compiler = os.environ.get("CC", "cc")
        subprocess.run([compiler, *flags, *FLAGS[simd.selected()], source, "-o", built], check=True)
        library = ctypes.CDLL(built)
    library.multiply_and_add.restype = library.stream.restype = ctypes.c_double
    return library


def best_rate(work: Callable[[np.ndarray], float], floats: int) -> float:
    """The most work in a second, when each thread has its share of so many floats."""
    threads, rates = owl.get_num_threads(), []
    pages = [mmap.mmap(-1, 4 * (floats // threads), mmap.MAP_PRIVATE) for _ in range(threads)]
    arrays = [np.frombuffer(aligned, np.float32) for aligned in pages]
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(8):
            for array in arrays:
                array.fill(0.5)
            start = time.perf_counter()
            rates.append(sum(pool.map(work, arrays)) / (time.perf_counter() - start))
    return max(rates)


@cache
def peak_flops() -> float:
    """In float32."""
    loop = loops().multiply_and_add
    return best_rate(lambda x: loop(ctypes.c_ssize_t(10**7), x.ctypes), 1 << 16)


@cache
def bandwidth(footprint: int) -> float:
    """Bytes in a second, from whichever cache or memory holds so many."""
    loop, rounds = loops().stream, ctypes.c_ssize_t(max(1, 4 * 10**8 // footprint))
    return best_rate(lambda x: loop(rounds, x.ctypes, ctypes.c_ssize_t(x.size)), footprint // 4)


def least_seconds(case: Case) -> dict[str, float]:
    """The time that each limit would allow a case. It is empty for one whose work is unknown."""
    limits = {}
    if case.flops:
        limits["FMA"] = case.flops * np.dtype(case.dtype).itemsize / 4 / peak_flops()
    if case.traffic:
        limits["memory"] = case.traffic / bandwidth(case.footprint)
    return limits
