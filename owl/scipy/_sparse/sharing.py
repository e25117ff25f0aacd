"""Plain matrices that have their entries in common, as ``A`` and ``A.T`` do.

So does a matrix with the array that it was built on. If either is given traced entries, the other
must see them. They go through one handle, which a plain matrix looks at whenever it is used.
"""

from typing import Any

import numpy as np

from owl._core.runtime.guard import have_same_bytes
from owl._handle.cell import read
from owl._handle.handle import TracedArray, overwrite
from owl._tracing.values import Tracer
from owl.scipy._sparse.entries import UNSTORED


class SharedEntries:
    """A vector of entries that plain matrices hold, and the handle that stands for it."""

    def __init__(self, array: Any, handle: TracedArray | None = None) -> None:
        self._array, self._handle = array, handle
        self._seen = None if handle is None else read(handle)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # a copy of a matrix shares nothing

    def _owl_reads(self) -> list[tuple[Any, str]]:
        return []

    def is_held_by(self, matrix: Any) -> bool:
        """Tell whether a plain matrix has these very entries."""
        data = vars(matrix)["data"]
        return data.size == self._array.size and np.may_share_memory(data, self._array)

    def catch_up(self) -> bool:
        """Pass the handle's changes on to the array. Fail if they are traced."""
        if self._handle is None or (value := read(self._handle)) is self._seen:
            return True
        if isinstance(value, Tracer):
            return False
        self._array[...] = self._seen = value
        return True

    def handle(self) -> TracedArray:
        """Give the handle, with any changes that SciPy has made to the array."""
        if self._handle is None:
            self._handle = TracedArray(self._array.copy())
            self._seen = read(self._handle)
        elif self.catch_up() and not have_same_bytes(self._array, np.asarray(self._seen)):
            overwrite(self._handle, self._array.copy())
        return self._handle


def shared_by(matrix: Any) -> SharedEntries | None:
    """Find the entries that a plain matrix has in common with something else."""
    shared: SharedEntries | None = vars(matrix).get("_shared")
    return shared if shared is not None and shared.is_held_by(matrix) else None


def share(new: Any, array: Any, source: Any) -> None:
    """Note it if a new matrix has not copied the array, which is a matrix's or a handle's."""
    if new.format in UNSTORED or not np.may_share_memory(vars(new)["data"], array):
        return
    array = array.ravel()
    if isinstance(source, TracedArray):
        vars(new)["_shared"] = SharedEntries(array, source.ravel() if source.ndim > 1 else source)
    else:
        vars(new)["_shared"] = vars(source)["_shared"] = shared_by(source) or SharedEntries(array)
