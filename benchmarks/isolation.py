"""Run each library in a process of its own, so that none shares threads or memory with another."""

import multiprocessing
import resource
import sys
from concurrent.futures import ProcessPoolExecutor


def isolated(function, *args):
    """Return the function's result, and the peak resident memory of its process in MB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measured, function, *args).result()


def _measured(function, *args):
    result = function(*args)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return result, peak / (2**20 if sys.platform == "darwin" else 2**10)


def default_threads():
    """Ask owl, without loading it here, how many threads this machine allows."""
    return isolated(_owl_threads)[0]


def _owl_threads():
    import owl

    return owl.get_num_threads()
