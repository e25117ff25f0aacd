"""A drop-in for ``numpy.ma``, whose functions make and take masked arrays of traced values."""

import functools as _functools
from typing import Any as _Any

from owl.numpy._covering.table import holds_handles as _holds_handles
from owl.numpy._intercept.drop_in import stand_in_for as _stand_in_for
from owl.numpy._masked.functions import VERSIONS as _VERSIONS

_original = _stand_in_for("numpy.ma", globals())


class _Function:
    """Calls owl's version on traced values. It keeps the original's attributes, such as `outer`."""

    def __init__(self, original: _Any, version: _Any) -> None:
        _functools.update_wrapper(self, original, updated=())
        self._original, self._version = original, version

    def __call__(self, *args: _Any, **kwargs: _Any) -> _Any:
        is_traced = _holds_handles([*args, *kwargs.values()])
        return (self._version if is_traced else self._original)(*args, **kwargs)

    def __getattr__(self, name: str) -> _Any:
        return getattr(self.__dict__.get("_original"), name)

    def __instancecheck__(self, x: _Any) -> bool:  # masked_array is a class
        return isinstance(x, self._original)


def __getattr__(name: str) -> _Any:
    found = _original(name)
    if name in _VERSIONS:
        found = globals()[name] = _Function(found, _VERSIONS[name])
    return found
