"""A drop-in for ``numpy``: ``import owl.numpy as np``.

Plain NumPy traces wherever it lets a call be intercepted. This module adds the rest, such as
``np.zeros`` for a buffer that is filled later, and ``np.asarray(x, dtype=float)``. Outside a
transformation it behaves as NumPy does.
"""

import sys as _sys

from owl.numpy import _functions, fft, linalg  # noqa: F401
from owl.numpy._intercept import drop_in as _drop_in
from owl.numpy._intercept.methods import equip_handles as _equip_handles

_equip_handles()

__getattr__ = _drop_in.stand_in_for("numpy", globals())
_sys.meta_path.insert(0, _drop_in.Submodules(__name__))
