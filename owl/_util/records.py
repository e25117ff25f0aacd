"""Dataclasses as containers: which count, what they hold, and which of that is a leaf.

A *record* is an instance that counts. Whatever in it is no leaf is a *setting*, such as a name.
"""

import dataclasses
import enum
import numbers
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, lru_cache
from types import BuiltinFunctionType, MemberDescriptorType
from typing import Any, NamedTuple

import numpy as np

CONTAINERS = (dict, list, tuple)
DEEPEST = 32  # what is nested further is a linked structure, or points back at itself

# Each tells whether a value is a backend's array, which may well be written as a dataclass.
ARRAY_TESTS: list[Callable[[Any], object]] = []

_CONVERSIONS = ("__array__", "__array_namespace__", "__array_interface__")
_WHOLE = re.compile(r"\b(u?int\d*|intp|integer|Integral|bool_?|Literal)\b")
_INEXACT = re.compile(r"float|complex|Real")


class Declared(enum.Enum):
    """What the nearest field round a value says of it."""

    NO_FIELD = enum.auto()
    NUMBERS = enum.auto()
    INTEGERS = enum.auto()
    STATIC = enum.auto()


# A rule is asked about each record and all that is in one. It answers with a leaf or one of these.
OPEN, SETTING = object(), object()
Rule = Callable[[Any, Declared], Any]


class _Layout(NamedTuple):
    fields: dict[str, Declared]
    defaults: dict[str, Any]  # those that `__init__` leaves in the class
    slots: dict[str, MemberDescriptorType]
    caches: frozenset[str]


def _declared(field: dataclasses.Field[Any]) -> Declared:
    if field.metadata.get("static"):
        return Declared.STATIC
    annotation = str(field.type)  # which may be text that can't be evaluated
    is_whole = _WHOLE.search(annotation) and not _INEXACT.search(annotation)
    return Declared.INTEGERS if is_whole else Declared.NUMBERS


def _is_built_in(base: type) -> bool:
    return base is not object and isinstance(vars(base).get("__new__"), BuiltinFunctionType)


@lru_cache(1024)
def _layout_of(kind: Any) -> _Layout | None:
    """Describe a class of records. owl's own layers and optimisers are objects, not data."""
    if (
        issubclass(kind, enum.Enum)
        or any(hasattr(kind, name) for name in _CONVERSIONS)
        or any(_is_built_in(x) or x.__module__.startswith("owl.") for x in kind.__mro__)
    ):
        return None
    members = {name: x for base in reversed(kind.__mro__) for name, x in vars(base).items()}
    fields = dataclasses.fields(kind)
    unset = (x.name for x in fields if not x.init and x.name in members)
    return _Layout(
        {field.name: _declared(field) for field in fields},
        {name: members[name] for name in unset if not hasattr(members[name], "__get__")},
        {name: x for name, x in members.items() if type(x) is MemberDescriptorType},
        frozenset(name for name, x in members.items() if isinstance(x, cached_property)),
    )


def _known_layout(kind: type) -> _Layout:
    layout = _layout_of(kind)
    assert layout is not None
    return layout


def is_record(x: Any) -> bool:
    """Tell whether x is a dataclass's instance that counts as a container."""
    kind: type = type(x)
    if not hasattr(kind, "__dataclass_fields__") or (layout := _layout_of(kind)) is None:
        return False
    has_shape = "shape" in layout.fields or hasattr(kind, "shape")
    return not (has_shape and any(test(x) for test in ARRAY_TESTS))


def attributes_of(record: Any) -> dict[str, Any]:
    """Read what a record stores, fields first. A cached property would go stale, so is left out."""
    layout = _known_layout(type(record))
    stored = layout.defaults | getattr(record, "__dict__", {})
    for name, slot in layout.slots.items():
        with suppress(AttributeError):
            stored[name] = slot.__get__(record)
    fields = {name: stored[name] for name in layout.fields if name in stored}
    if len(fields) == len(stored):
        return fields
    return fields | {name: x for name, x in stored.items() if name not in layout.caches}


def declared_for(kind: type, name: str) -> Declared:
    """Tell what a class says of an attribute. An int that is no field is most likely a size."""
    return _known_layout(kind).fields.get(name, Declared.INTEGERS)


def store(record: Any, attributes: dict[str, Any]) -> Any:
    """Set a record's attributes, even if it is frozen, and return it."""
    layout = _known_layout(type(record))
    for name, value in attributes.items():
        if name in layout.slots:
            layout.slots[name].__set__(record, value)
        else:
            record.__dict__[name] = value
    return record


def built(kind: type, attributes: dict[str, Any]) -> Any:
    """Make a record without ``__post_init__``, whose checks a gradient need not pass."""
    return store(object.__new__(kind), attributes)


def _is_numeric(x: Any) -> bool:
    if isinstance(x, np.ndarray | np.generic):
        return x.dtype.kind in "biufcO"
    if isinstance(x, numbers.Number):
        return not isinstance(x, enum.Enum)
    if callable(x) or not hasattr(x, "shape") or hasattr(type(x), "nnz"):  # or sparse
        return False
    return hasattr(x, "dtype") or hasattr(type(x), "__array__")


def items_of(container: Any) -> Any:
    """Give what a list, a tuple, a dict or a record holds."""
    if isinstance(container, dict):
        return container.values()
    return container if isinstance(container, CONTAINERS) else attributes_of(container).values()


def is_container(x: Any) -> bool:
    """Tell whether x is a list, a tuple, a dict or a record."""
    return isinstance(x, CONTAINERS) or is_record(x)


def holds(tree: Any, is_wanted: Callable[[Any], bool]) -> bool:
    """Tell whether a wanted leaf is in a tree. A linked structure is no tree, but an object."""
    found, level = False, [tree]
    for _ in range(DEEPEST):
        containers = {id(x): x for x in level if is_container(x)}
        found = found or any(id(x) not in containers and is_wanted(x) for x in level)
        if not containers:
            return found
        level = [item for x in containers.values() for item in items_of(x)]
    return False


def only(is_wanted: Callable[[Any], bool]) -> Rule:
    """Make a rule that opens just what it must to reach some leaves, such as the traced ones."""

    def rule(x: Any, _: Declared) -> Any:
        if is_container(x):
            return OPEN if holds(x, is_wanted) else SETTING
        return x if is_wanted(x) else SETTING

    return rule


def every_number(x: Any, declared: Declared) -> Any:
    """Make a leaf of each number and array, as a loop needs for a counter in its carry."""
    if declared is Declared.STATIC:
        return SETTING
    if is_container(x):
        return OPEN
    return x if _is_numeric(x) else SETTING


def data(x: Any, declared: Declared) -> Any:
    """Like `every_number`, but a plain bool, or a plain int that is declared one, is a setting."""
    is_count = declared is Declared.INTEGERS and isinstance(x, int | np.integer)
    return SETTING if is_count or isinstance(x, bool | np.bool_) else every_number(x, declared)


def parameters(x: Any, declared: Declared) -> Any:
    """Like `data`, but so is any mask, and any array or traced value that is declared integer."""
    if (leaf := data(x, declared)) is not x:
        return leaf
    kind = getattr(getattr(x, "dtype", None), "kind", "")
    return SETTING if kind == "b" or (kind in ("i", "u") and declared is Declared.INTEGERS) else x
