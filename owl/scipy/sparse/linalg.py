"""A drop-in for ``scipy.sparse.linalg``, whose solvers take traced matrices and sides."""

from owl.scipy._sparse import stand_in_with as _stand_in_with

__getattr__ = _stand_in_with("scipy.sparse.linalg", globals(), "direct", "iterative")
