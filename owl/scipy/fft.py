"""A drop-in for ``scipy.fft``, whose covered functions take traced values."""

from owl.numpy._intercept.drop_in import stand_in_for as _stand_in_for
from owl.scipy import _fft  # noqa: F401  (it fills the table)

__getattr__ = _stand_in_for("scipy.fft", globals())
