"""What pandas keeps a table's data in: a frame's *manager*, or a Series' one *block*.

A survey pickles these. That tells any change, but is too slow for every call, and undoes none.
"""

import pickle
from typing import Any

import numpy as np

from owl._core.runtime.guard import MISSING, Guard, attribute_of
from owl._reach.kinds import PLAIN

_BUFFERS = ("_ndarray", "_data", "_mask", "_pa_array")  # of pandas' own extension arrays
_CONSTANTS = {x.__name__ for x in PLAIN} | {"NAType", "NaTType", "Timestamp", "date", "datetime"}


def is_storage(value: object) -> bool:
    """Tell whether a value is a manager or a block."""
    return str(type(value).__module__).startswith("pandas.core.internals")


def blocks_of(storage: Any) -> Any:
    """List a manager's blocks, or a block itself."""
    return getattr(storage, "blocks", [storage])


class Layout:
    """The arrays and labels that a manager or a block refers to at present."""

    def __init__(self, storage: Any) -> None:
        self._storage, self._axes = storage, getattr(storage, "axes", [])
        self._labels = tuple(self._axes)
        places = [(storage, key) for key in ("axes", "blocks") if hasattr(storage, key)]
        places += [(x, key) for x in blocks_of(storage) for key in ("values", "_mgr_locs")]
        self._bindings = [(holder, key, True, getattr(holder, key)) for holder, key in places]

    def undo(self) -> None:
        """Take back any columns that have been added, replaced or dropped."""
        if Guard(self._bindings, [(self._axes, self._labels)], [], [], []).read() is not None:
            return
        self._axes[:] = self._labels
        for holder, key, _, value in self._bindings:
            setattr(holder, key, value)
        if self._axes:
            self._storage._known_consolidated = False
            self._storage._rebuild_blknos_and_blklocs()

    def guard(self) -> Guard | None:
        """Make a check of the elements too, unless some can change unseen."""
        bindings, arrays = list(self._bindings), []
        for values in (block.values for block in blocks_of(self._storage)):
            if isinstance(values, np.ndarray):
                arrays.append(values)
                continue
            parts = {key: attribute_of(values, key) for key in _BUFFERS}
            is_pandas_own = type(values).__module__.partition(".")[0] == "pandas"
            if not is_pandas_own or all(x is MISSING for x in parts.values()):
                return None
            parts["_dtype"] = attribute_of(values, "_dtype")
            bindings += [(values, key, True, x) for key, x in parts.items()]
            arrays += [x for x in parts.values() if isinstance(x, np.ndarray)]
        held = {kind for x in arrays if x.dtype.hasobject for kind in set(map(type, x.flat))}
        if not {kind.__name__ for kind in held} <= _CONSTANTS:
            return None

        def names() -> list[Any]:
            return [tuple(x.names) for x in self._labels]

        copies = [(x, x.copy("K")) for x in arrays]
        return Guard(bindings, [(self._axes, self._labels)], copies, [(names, names())], [])


class Pickler:
    """Pickles a manager or a block, but only compares it while its pickle is the `known` one."""

    def __init__(self, storage: Any, known: bytes) -> None:
        self._storage, self._known = storage, known
        self._guard: Guard | None = None

    def __call__(self) -> bytes:
        if self._guard is not None and self._guard.read() is not None:
            return self._known
        present = pickle.dumps(self._storage)
        self._guard = Layout(self._storage).guard() if present == self._known else None
        return present
