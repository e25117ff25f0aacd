"""Compiled results, from programs that need no Python."""

import numpy as np

import owl


def natively(f, *args):
    """Return compiled results beside plain ones, having checked that Python computed none."""
    fast = owl.compile(f)
    assert fast.graph(*args).plan().callbacks == ()
    with np.errstate(all="ignore"):
        return zip(fast(*args), f(*args), strict=True)
