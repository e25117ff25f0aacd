"""The tables of NumPy's and SciPy's functions, which ``import owl`` leaves until they are needed.

They lie in higher folders than the code that first needs them, so they are imported by name. An
import waits for any other thread that has begun it, so nobody sees half a table.
"""

from functools import cache
from importlib import import_module


@cache
def cover_numpy() -> None:
    """Enter NumPy's functions, and give handles the protocols and methods of an ndarray."""
    import_module("owl.numpy")


@cache
def cover_scipy() -> None:
    """Enter SciPy's functions and declare their primitives. SciPy itself is not loaded."""
    import_module("owl.scipy")
