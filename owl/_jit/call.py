"""The arguments of one call, sorted into what is traced, what is fixed and what is surveyed."""

from functools import lru_cache
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from owl._handle.cell import Cell
from owl._handle.memory_order import order_of_argument
from owl._handle.operands import as_value
from owl._reach import kinds
from owl._reach.libraries import is_library_class
from owl._tracing.values import FLOAT32, FLOAT64, Tracer, Value, describe
from owl._util.containers import Structure, flatten
from owl._util.records import (
    CONTAINERS,
    DEEPEST,
    OPEN,
    Declared,
    attributes_of,
    declared_for,
    is_container,
    is_record,
    items_of,
)
from owl._util.settings import is_exact
from owl.backends._selection import dtype_in_force, owner_of

_USUAL = (FLOAT64, FLOAT32)
_NUMERIC = "?bBhHiIlLqQefdFD"
_LONGEST = 256  # of the lists in a dataclass. A guard checks a longer one faster than a call can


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


@lru_cache(1024)
def _is_data(kind: Any) -> bool:
    """Tell whether a copy of a dataclass will do. It won't for a function, a key or a ``self``."""
    members = (x for base in kind.__mro__ for x in vars(base).values())
    return not (
        is_library_class(kind)
        or any("__call__" in vars(base) for base in kind.__mro__)
        or kind.__hash__ is object.__hash__
        or any(type(x).__module__ == "owl._jit.compiled" for x in members)
    )


def _is_input(part: Any, declared: Declared) -> bool:
    """Tell whether a part of a dataclass is traced.

    f may well branch on a Python float or select by a mask there. So those are surveyed, which
    makes them inputs only once they change, and only if f can do without their values.
    """
    if declared is Declared.STATIC or type(part) in (float, complex) or not is_traceable(part):
        return False
    return not (isinstance(part, np.ndarray | np.generic) and part.dtype.kind == "b")


def _is_long(part: Any) -> bool:
    return isinstance(part, CONTAINERS) and len(part) > _LONGEST


def _holds_inputs(tree: Any, declared: Declared) -> bool:
    """Tell whether a container has something to trace, and holds no container twice."""
    found, seen, unvisited = False, set(), [(tree, declared, 0)]
    for part, declared, depth in unvisited:
        if type(part) in kinds.PLAIN or declared is Declared.STATIC or _is_long(part):
            found = found or _is_input(part, declared)
        elif isinstance(part, CONTAINERS) or (is_record(part) and _is_data(part.__class__)):
            if depth > DEEPEST or (id(part) in seen and not isinstance(part, tuple)):
                return False
            seen.add(id(part))
            unvisited += [(*pair, depth + 1) for pair in _parts_of(part, declared)]
        else:
            found = found or _is_input(part, declared)
    return found


def _parts_of(container: Any, declared: Declared) -> list[tuple[Any, Declared]]:
    if isinstance(container, CONTAINERS):
        return [(x, declared) for x in items_of(container)]
    kind = type(container)
    return [(x, declared_for(kind, name)) for name, x in attributes_of(container).items()]


def _sorted(part: Any, declared: Declared) -> Any:
    """Open a dataclass or a part of one, or give its leaf. What is to be surveyed is wrapped."""
    if is_container(part):
        is_opened = (type(part) is tuple and not _is_long(part)) or _holds_inputs(part, declared)
        return OPEN if is_opened else kinds.Identity(part)
    is_constant = kinds.is_atom(part) and not is_traceable(part)
    return part if is_constant or _is_input(part, declared) else kinds.Identity(part)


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

    def flattened(self) -> tuple[list[Any], Structure]:
        """Take the arguments apart. The leaves that `is_object` picks stand for the `objects`."""
        return flatten((self.args, self.kwargs), _sorted)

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
        elif is_record(tree):
            self._describe_part(tree, Declared.NO_FIELD, parts)
        else:
            self._note_object(tree, parts)

    def _describe_part(self, part: Any, declared: Declared, parts: list[Any]) -> None:
        leaf = _sorted(part, declared)
        if leaf is part:
            self._describe(part, parts)
        elif leaf is not OPEN:
            self._note_object(part, parts)
        else:
            kind = type(part)
            if is_record(part):
                parts += (kind, tuple(attributes_of(part)))
                self._note_class(kind)
            else:
                parts += (kind, len(part))
                if kind is not tuple and kind is not list:
                    self._items_of(part, parts)
            for pair in _parts_of(part, declared):
                self._describe_part(*pair, parts)

    def _note_object(self, x: Any, parts: list[Any]) -> None:
        self.objects.append(x)
        function = x.__func__ if type(x) is MethodType else x
        # Wrapped, since a float that is traced is described by its bare type.
        parts.append(function.__code__ if type(function) is FunctionType else (type(x),))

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
