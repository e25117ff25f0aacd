"""NumPy's functions as compositions of primitives, entered in the handle's tables by name."""

from owl.numpy import _functions, _ufuncs  # noqa: F401

__all__: list[str] = []
