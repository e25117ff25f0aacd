"""A drop-in for ``scipy.interpolate``, whose interpolants take traced values, knots and points."""

from owl.scipy._interpolate import VERSIONS as _VERSIONS
from owl.scipy._stand_ins import offer as _offer

_offer(globals(), _VERSIONS)
