"""A drop-in for ``scipy.optimize``, whose covered functions take traced values."""

from owl.numpy._intercept.drop_in import stand_in_for as _stand_in_for

__getattr__ = _stand_in_for("scipy.optimize", globals())
