"""A drop-in for ``numpy``: ``import owl.numpy as np``.

Plain NumPy traces wherever it lets a call be intercepted. This module adds the rest, such as
``np.zeros`` for a buffer that is filled later, and ``np.asarray(x, dtype=float)``. Outside a
transformation it behaves as NumPy does.

Its private modules hold NumPy's functions as compositions, entered in the handle's tables by name.
"""

import sys as _sys

from owl.numpy import (  # noqa: F401
    _calculus,
    _convolution,
    _creation,
    _drop_in,
    _fft,
    _histograms,
    _linalg,
    _padding,
    _piecewise,
    _polynomials,
    _products,
    _quantiles,
    _queries,
    _ranges,
    _selection,
    _shapes,
    _statistics,
    _ufuncs,
    fft,
    linalg,
)
from owl.numpy._methods import equip_handles as _equip_handles

_equip_handles()

__getattr__ = _drop_in.stand_in_for("numpy", globals())
_sys.meta_path.insert(0, _drop_in.Submodules(__name__))
