"""A drop-in for ``scipy.spatial.transform``, whose rotations take traced values."""

from owl.scipy._spatial import rotations as _rotations
from owl.scipy._stand_ins import offer as _offer

_offer(globals(), {"Rotation": _rotations.Rotation, "Slerp": _rotations.Slerp})
