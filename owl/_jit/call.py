"""The arguments of one call, sorted into what is traced, what is fixed and what is surveyed."""

from types import FunctionType, MethodType
from typing import Any

import numpy as np

from owl._handle.cell import Cell
from owl._handle.memory_order import order_of_argument
from owl._handle.operands import as_value
from owl._reach import kinds
from owl._reach.libraries import is_library_class
from owl._tracing.values import FLOAT32, FLOAT64, Tracer, Value, describe
from owl._util.settings import is_exact
from owl.backends._selection import dtype_in_force, owner_of

_USUAL = (FLOAT64, FLOAT32)
_NUMERIC = "?bBhHiIlLqQefdFD"


def is_traceable(leaf: Any) -> bool:
    """Tell whether something is a plain array or a float, for which a placeholder can stand."""
    kind = type(leaf)
    if kind is np.ndarray or kind is np.memmap or issubclass(kind, np.generic):
        return leaf.dtype.char in _NUMERIC
    if kind is float or kind is complex or issubclass(kind, Cell | Tracer):
        return True
    return not (issubclass(kind, np.ndarray | type) or kinds.is_atom(leaf) or callable(leaf)) and (
        owner_of(leaf) is not None
    )


def is_object(leaf: Any) -> bool:
    """Tell whether something is neither traced nor a mere constant, such as an int."""
    return not is_traceable(leaf) and not kinds.is_atom(leaf)


def _is_c_ordered(array: np.ndarray[Any, Any]) -> bool:
    return array.ndim > 0 and array.flags.c_contiguous


class Call:
    """Some arguments.

    Attributes
    ----------
    signature : tuple
        Their nesting, shapes and constants, and the settings in force.
    values : list
        The arrays and floats.
    objects : list
        The functions, the generators and the other objects.
    extras : list
        What else f can reach through them, such as the class of a named tuple.
    """

    __slots__ = ("args", "extras", "kwargs", "objects", "signature", "values")

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs = args, kwargs
        self.values: list[Value] = []
        self.objects: list[Any] = []
        self.extras: list[Any] = []
        parts: list[Any] = [dtype_in_force().char, is_exact()]
        self._describe(args, parts)
        if kwargs:
            self._describe(kwargs, parts)
        self.signature = tuple(parts)

    def _describe(self, tree: Any, parts: list[Any]) -> None:
        kind = type(tree)
        if kind is float:
            parts.append(kind)
            self.values.append(tree)
        elif issubclass(kind, list | tuple | dict):
            parts += (kind, len(tree))
            if kind is not tuple and kind is not list:
                tree = self._items_of(tree, parts)
            for item in tree:
                if type(item) is np.ndarray and item.dtype in _USUAL and _is_c_ordered(item):
                    parts += (item.shape, item.dtype, False)
                    self.values.append(item)
                else:
                    self._describe(item, parts)
        elif is_traceable(tree):
            self.values.append(as_value(tree))
            parts += describe(self.values[-1])
            if issubclass(kind, np.ndarray) and not _is_c_ordered(tree):
                parts.append(order_of_argument(tree))  # which decides if a reshape is a view
        elif kinds.is_atom(tree):
            parts.append(kinds.token_of(tree))
            self._note_class(kind)
        else:
            self.objects.append(tree)
            function = tree.__func__ if kind is MethodType else tree
            parts.append(function.__code__ if type(function) is FunctionType else kind)

    def _items_of(self, container: Any, parts: list[Any]) -> Any:
        if type(container) is not dict:
            self._note_class(type(container))
            self.extras += getattr(container, "__dict__", {}).values()
        if not isinstance(container, dict):
            return container
        for key in container:
            parts += (type(key), key)
            if type(key) is not str:
                self.extras.append(key)
        return container.values()

    def _note_class(self, kind: type) -> None:
        if kind not in kinds.PLAIN and not is_library_class(kind):
            self.extras.append(kind)
