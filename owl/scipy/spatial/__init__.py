"""A drop-in for ``scipy.spatial``, whose distances and rotations take traced values."""

from owl.scipy._spatial.distances import OF_ARRAYS as _OF_ARRAYS
from owl.scipy._stand_ins import offer as _offer
from owl.scipy.spatial import distance, transform  # noqa: F401

_offer(globals(), _OF_ARRAYS)
