"""A drop-in for ``scipy.ndimage``, whose covered functions take traced values."""

from owl.scipy import _ndimage  # noqa: F401  (it fills the table)
from owl.scipy._stand_ins import offer as _offer

_offer(globals(), {})
