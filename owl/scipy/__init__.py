"""A drop-in for ``scipy``, with ``special``, ``linalg`` and ``integrate`` of its own.

Its other submodules are SciPy's. SciPy itself loads on first use.
"""

import sys as _sys

from owl import numpy as _numpy  # noqa: F401  (before its parts, or two threads could deadlock)
from owl.numpy._intercept.drop_in import Submodules as _Submodules
from owl.numpy._intercept.drop_in import stand_in_for as _stand_in_for
from owl.scipy import (  # noqa: F401
    _integrate,
    _linalg,
    _ode,
    _optimize,
    _sparse,
    _special,
    integrate,
    linalg,
    optimize,
    sparse,
    special,
)
from owl.scipy._quadrature import functions as _quadrature_functions  # noqa: F401

__getattr__ = _stand_in_for("scipy", globals())
_sys.meta_path.insert(0, _Submodules(__name__, "sparse.linalg"))
