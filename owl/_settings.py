"""How the compiled kernels run: their threads and their instruction set."""

import operator

import numpy as np

from owl._core import parallel, simd


def version() -> str:
    """Return the installed distribution's version."""
    from importlib import metadata  # slow to import, and seldom needed

    return metadata.version("owl-numerics")


def set_num_threads(n: int) -> None:
    """Set the most threads that a kernel may use, for every Python thread.

    This sets OpenMP's own count, as threadpoolctl does, so another library that shares the
    runtime follows it too. A build without OpenMP stays serial.

    Parameters
    ----------
    n : int
        From 1 to 1024. Results don't depend on it.
    """
    if not 1 <= operator.index(n) <= parallel.MOST_THREADS:
        raise ValueError(
            f"set_num_threads: n is {n}, but must be from 1 to {parallel.MOST_THREADS}"
        )
    parallel.request_threads(n)


def get_num_threads() -> int:
    """Return the most threads that a kernel may use.

    Returns
    -------
    int
        The count set by threadpoolctl, `set_num_threads` or ``OMP_NUM_THREADS``. Without
        those, the CPUs that the process's affinity and its container's quota allow.
    """
    return parallel.thread_count()


def show_config() -> None:
    """Print the version, the instruction set in use and the thread count."""
    print(f"owl {version()} with NumPy {np.__version__}")
    print(f"instruction set: {simd.selected()} (this CPU runs {', '.join(simd.supported())})")
    print(f"threads: {get_num_threads()} ({'OpenMP' if parallel.HAS_OPENMP else 'no OpenMP'})")
