"""A drop-in for ``scipy``.

A submodule in which owl covers nothing is SciPy's own. SciPy itself loads on first use.
"""

import sys as _sys
from importlib import import_module as _import

from owl import numpy as _numpy  # noqa: F401  (before its parts, or two threads could deadlock)
from owl.numpy._intercept.drop_in import Submodules as _Submodules
from owl.numpy._intercept.drop_in import stand_in_for as _stand_in_for
from owl.scipy import (  # noqa: F401
    _linalg,
    _ode,
    _optimize,
    _quadrature,
    _sparse,
    _special,
    integrate,
    linalg,
    optimize,
    sparse,
    special,
)

_original = _stand_in_for("scipy", globals())
_sys.meta_path.insert(
    0, _Submodules(__name__, "sparse.linalg", "spatial.distance", "spatial.transform")
)


def __getattr__(name: str) -> object:
    """Import a submodule when it is first named, so that a drop-in is preferred."""
    if not name.startswith("_") and name in _import("scipy").submodules:
        return _import(f"{__name__}.{name}")
    return _original(name)
