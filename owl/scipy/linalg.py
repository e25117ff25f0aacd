"""A drop-in for ``scipy.linalg``, whose covered functions take traced values. It adds `lq`."""

from owl.numpy._intercept.drop_in import stand_in_for as _stand_in_for
from owl.scipy._linalg.basics import lq  # noqa: F401

__getattr__ = _stand_in_for("scipy.linalg", globals())
