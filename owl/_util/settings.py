"""How the compiled kernels run: their threads, their instruction set and their precision."""

import operator
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Literal

import numpy as np

from owl._core.runtime import parallel, simd

_exact = ContextVar("owl_exact", default=False)
is_exact = _exact.get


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


def precision(mode: Literal["exact", "fast"]) -> AbstractContextManager[None]:
    """Choose, for a ``with`` block, whether float32 convolutions may use Winograd's algorithm.

    That is up to three times as fast as the plain sums, and rounds more: see :doc:`/convolution`.
    A convolution is exact if it is either called or computed inside an exact block, and then so
    are its derivatives. Other Python threads are not affected.

    An exact block also keeps the subnormal derivatives of :ref:`recurrent networks
    <loops:Recurrent networks>`, and leaves their products in the loop.

    Parameters
    ----------
    mode : {"exact", "fast"}
        Outside any block it is "fast".

    Examples
    --------
    >>> x, kernel = np.ones((1, 32, 32, 64), np.float32), np.ones((3, 3, 64, 64), np.float32)
    >>> with owl.precision("exact"):
    ...     print(np.unique(maths.conv2d(x, kernel)))
    [256. 384. 576.]
    """
    if mode not in ("exact", "fast"):
        raise ValueError(f"precision: mode is {mode!r}, but must be 'exact' or 'fast'")
    return _with_exactness(mode == "exact")


@contextmanager
def _with_exactness(exact: bool) -> Iterator[None]:
    token = _exact.set(exact)
    try:
        yield
    finally:
        _exact.reset(token)


def show_config() -> None:
    """Print the version, the instruction set in use and the thread count."""
    print(f"owl {version()} with NumPy {np.__version__}")
    print(f"instruction set: {simd.selected()} (this CPU runs {', '.join(simd.supported())})")
    print(f"threads: {get_num_threads()} ({'OpenMP' if parallel.HAS_OPENMP else 'no OpenMP'})")
