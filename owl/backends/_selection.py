"""Which backend runs a call: the one in force, unless an operand belongs to another."""

import weakref
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any

import numpy as np

from owl._util import records
from owl.backends._array_api import ArrayApi
from owl.backends._native import native
from owl.backends._protocol import Backend, DType

# What every backend can take in.
HOST_TYPES = (np.ndarray, np.generic, float, int, complex)

_backend: ContextVar[Backend] = ContextVar("owl_backend", default=native)
_dtype: ContextVar[DType] = ContextVar("owl_dtype", default=np.dtype(np.float64))  # noqa: B039
backend_in_force = _backend.get
dtype_in_force = _dtype.get

# The backends that are in use, by their user's id, so that an operator outside any driver can
# still find the backend of its operand.
_known: dict[int, Backend] = {}
_array_apis: dict[tuple[Any, str], Backend] = {}


class using:
    """Put a backend and a default float type in force."""

    def __init__(self, backend: Backend, dtype: DType) -> None:
        self._setting = backend, dtype

    def __enter__(self) -> None:
        self._tokens = _backend.set(self._setting[0]), _dtype.set(self._setting[1])

    def __exit__(self, *exception: object) -> None:
        _backend.reset(self._tokens[0])
        _dtype.reset(self._tokens[1])


def make_known(backend: Backend, user: object) -> None:
    """Recognise a backend's arrays for as long as `user` lives."""
    _known[id(user)] = backend
    weakref.finalize(user, _known.pop, id(user))


def owner_of(value: Any) -> Backend | None:
    """Find the backend of an array that is not NumPy's."""
    for backend in (backend_in_force(), *_known.copy().values()):
        if backend.owns(value):
            return backend
    named: Backend | None = getattr(value, "_owl_backend", None)  # as a TensorFlow node does
    if named is not None:
        return named
    if hasattr(value, "__array_namespace__"):
        return _array_api(value)
    return None


records.ARRAY_TESTS.append(owner_of)


def backend_for(values: Iterable[Any]) -> Backend:
    """Choose the backend for a call on plain values."""
    for value in values:
        if not isinstance(value, HOST_TYPES) and (owner := owner_of(value)) is not None:
            return owner
    return backend_in_force()


def _array_api(array: Any) -> Backend:
    """Make a backend for an array's namespace and device, once."""
    namespace, device = array.__array_namespace__(), getattr(array, "device", None)
    key = namespace, repr(device)  # a device need not be hashable
    if key not in _array_apis:
        _array_apis[key] = ArrayApi(namespace, device=device)
    return _array_apis[key]
