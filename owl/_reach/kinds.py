"""What kind of thing a value is, as far as a survey cares."""

import enum
import functools
import re
import sys
import threading
from collections import OrderedDict, deque
from types import (
    BuiltinFunctionType,
    CodeType,
    EllipsisType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    NoneType,
    NotImplementedType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from owl._core.runtime.guard import MISSING
from owl._reach.libraries import hides_state, is_library_class

PLAIN = frozenset({NoneType, bool, int, float, complex, str, bytes, np.float64, np.int64})
CONTAINERS = (dict, list, tuple, set, frozenset, deque, OrderedDict)
CachedFunction = type(functools.cache(len))

_ATOMS = (
    *(EllipsisType, NotImplementedType, range, slice, CodeType, re.Pattern, enum.Enum),
    *(np.number, np.bool_, np.character, np.datetime64, np.dtype),
)
_LOCKS = (type(threading.Lock()), type(threading.RLock()))
# Their objects hold caches and tables, but nothing that a user can change.
_MACHINERY = (
    *("owl._core", "owl.backends", "owl._tracing", "owl._primitives", "owl._handle"),
    *("owl.algodiff._functor", "owl.numpy", "owl._adapt"),
    *("logging", "typing", "__future__", "_abc"),
)
_PANDAS_CONSTANTS = ("Index", "BlockValuesRefs")
_NOT_CALLED_UNNAMED = frozenset(
    """__new__ __init__ __post_init__ __init_subclass__ __set_name__ __del__ __repr__ __eq__
    __replace__ __annotate__ __annotate_func__""".split()
)


class Identity:
    """Stands for an object in comparisons, as that very object."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Identity) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


def is_atom(value: object) -> bool:
    """Tell whether a value can't change, and holds nothing that can."""
    kind: type = type(value)
    return kind in PLAIN or value is MISSING or issubclass(kind, _ATOMS)


def token_of(atom: Any) -> Any:
    """Make something that is equal for atoms that act alike: not for 0.0 and -0.0, but for NaNs."""
    kind = type(atom)
    if issubclass(kind, np.generic):
        return atom.dtype, atom.tobytes()
    return kind, repr(atom) if kind in (float, complex, slice, range) else atom


def is_inert(value: object) -> bool:
    """Tell whether nothing in an object can change a result. Printing and logging don't count."""
    kind: type = type(value)
    return (
        kind in (object, GetSetDescriptorType, MemberDescriptorType, *_LOCKS)
        or kind.__name__ in ("_tuplegetter", "_lru_list_elem", "GenericAlias", "UnionType")
        or (is_library_class(kind) and kind.__module__.startswith(_MACHINERY))
        or (kind.__name__.endswith(_PANDAS_CONSTANTS) and kind.__module__.startswith("pandas"))
        or (kind.__module__, kind.__name__) == ("owl.algodiff", "Algodiff")
        or any(value is stream for stream in (sys.stdout, sys.stderr))
    )


def is_routine(value: object) -> bool:
    """Tell whether a value is a function or a method, compiled or not."""
    kind: type = type(value)
    if kind in (FunctionType, BuiltinFunctionType, MethodType, np.ufunc):
        return True
    return callable(value) and hides_state(kind) and hasattr(kind, "__get__")


def is_bound(routine: Any) -> bool:
    """Tell whether a compiled routine is some object's method."""
    return not isinstance(routine.__self__, NoneType | ModuleType | type)


def home_of(routine: Any) -> str:
    """Name the module that a compiled routine comes from."""
    owner = getattr(routine, "__objclass__", getattr(routine, "__self__", None))
    return getattr(routine, "__module__", None) or getattr(owner, "__module__", "")


def is_state(name: object) -> bool:
    """Tell whether an attribute's name is the user's, and not Python's own bookkeeping."""
    return isinstance(name, str) and not (name.startswith("__") and name.endswith("__"))


def is_called_unnamed(name: str, member: object) -> bool:
    """Tell whether a class's member is a method that syntax calls, such as ``__call__``."""
    is_code = callable(member) or isinstance(member, property)
    return not is_state(name) and name not in _NOT_CALLED_UNNAMED and is_code


def is_bag(kind: type) -> bool:
    """Tell whether a library's class only holds attributes for the user."""
    return kind is SimpleNamespace or (kind.__module__, kind.__name__) == ("argparse", "Namespace")


def shows_its_state(kind: type) -> bool:
    """Tell whether all that a class's objects hold is in their attributes."""
    return not hides_state(kind) or is_bag(kind)


def is_library_object(value: object) -> bool:
    """Tell whether a value is an object with attributes, whose methods are a library's."""
    kind: type = type(value)
    return is_library_class(kind) and not hides_state(kind) and not is_bag(kind)


def serves_a_library(kind: type) -> bool:
    """Tell whether a class inherits a library's methods, which may use any of its attributes."""
    harmless = ("builtins", "abc", "typing", "enum", "types")
    return any(is_library_class(x) and x.__module__ not in harmless for x in kind.__mro__[1:])


def extension_base(kind: type) -> type:
    """Find the class, among those that hide state, that a class gets its hidden fields from."""
    while kind.__base__ is not None and hides_state(kind.__base__):
        kind = kind.__base__
    return kind
