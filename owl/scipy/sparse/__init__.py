"""A drop-in for ``scipy.sparse``, whose matrices take traced entries."""

from owl.scipy._sparse import stand_in_with as _stand_in_with
from owl.scipy.sparse import linalg  # noqa: F401

__getattr__ = _stand_in_with("scipy.sparse", globals(), "classes", "construction")
