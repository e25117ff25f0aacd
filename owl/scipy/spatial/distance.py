"""A drop-in for ``scipy.spatial.distance``, whose metrics of real numbers take traced values."""

from owl.scipy._spatial.distances import VERSIONS as _VERSIONS
from owl.scipy._stand_ins import offer as _offer

_offer(globals(), _VERSIONS)
