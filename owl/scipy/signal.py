"""A drop-in for ``scipy.signal``, whose covered functions take traced values."""

from owl.scipy import _signal
from owl.scipy._stand_ins import offer as _offer

_offer(globals(), dict.fromkeys(_signal.REFUSED))
