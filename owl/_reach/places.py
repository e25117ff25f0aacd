"""Places: the variables, attributes and items that hold values."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any, ClassVar

from owl._core.runtime.guard import MISSING, attribute_of, item_of


class Place:
    """Somewhere that a survey found a value. This base class is for one that can't be changed.

    Attributes
    ----------
    holder, key
        What holds the value, and under which name or index.
    label
        How to write the place. A ``{}`` in it stands for the name of its parent.
    path
        A number for the way from the roots, which is the same in another survey.
    token
        All that matters of the value, apart from the places in it and an array's elements.
    is_sealed
        Whether it lies inside a library's object, which may hold nothing but what it put there.
    """

    __slots__ = ("holder", "is_sealed", "key", "label", "parent", "path", "token", "value")

    is_mutable: ClassVar[bool] = False
    is_attribute: ClassVar[bool] = False

    def __init__(self, parent: Place | None, holder: Any, key: Any, label: str, value: Any) -> None:
        self.parent, self.holder, self.key = parent, holder, key
        self.label, self.value = label, value
        self.path: int = hash((parent and parent.path, label))
        self.is_sealed: bool = parent is not None and parent.is_sealed
        self.token: Any = None

    @property
    def name(self) -> str:
        """The place as the user's code would write it."""
        name, place = self.label, self.parent
        while name.startswith("{}") and place is not None:
            name, place = place.label + name[2:], place.parent
        return name

    @property
    def variable(self) -> str | None:
        """The name by which code loads the value, if this is a variable or an attribute."""
        name = self.label.removeprefix("{}.")
        return name if self.is_mutable and name.isidentifier() and name[:2] != "__" else None

    @property
    def anchor(self) -> Place | None:
        """The mutable place that a write to this one changes, if it may be written to."""
        return self if self.is_mutable and not self.is_sealed else None

    def read(self) -> Any:
        """Return what the place holds by now."""
        return self.value

    def write(self, value: Any) -> None:
        """Put a value in the place, or empty it with `MISSING`."""
        raise NotImplementedError


class Item(Place):
    """An item of a list or a dict. Globals and most attributes are that too."""

    __slots__ = ()
    is_mutable = True

    def read(self) -> Any:
        return item_of(self.holder, self.key)

    def write(self, value: Any) -> None:
        base: Any = dict if isinstance(self.holder, dict) else list  # a subclass may do more
        if value is MISSING:
            base.__delitem__(self.holder, self.key)
        else:
            base.__setitem__(self.holder, self.key, value)


class ClassMember(Item):
    """An attribute of a class, whose caches must be told of a write."""

    __slots__ = ()

    def write(self, value: Any) -> None:
        assert self.parent is not None
        type.__setattr__(self.parent.value, self.key, value)


class Attribute(Place):
    """A slot, the contents of a closure's cell, or a part of a function."""

    __slots__ = ()
    is_mutable = is_attribute = True

    def read(self) -> Any:
        return attribute_of(self.holder, self.key)

    def write(self, value: Any) -> None:
        if isinstance(self.holder, functools.partial):  # whose attributes are read-only
            partial: Any = self.holder
            partial.__setstate__((partial.func, value, partial.keywords, vars(partial)))
        elif value is MISSING:
            object.__delattr__(self.holder, self.key)
        else:
            object.__setattr__(self.holder, self.key, value)


class _Part(Place):
    """A part of what must not be changed. A write replaces the whole by a changed copy."""

    __slots__ = ()
    parent: Place

    @property
    def anchor(self) -> Place | None:
        return None if self.is_sealed else self.parent.anchor

    def read(self) -> Any:
        return self._taken_from(self.parent.read())

    def write(self, value: Any) -> None:
        self.parent.write(self._replaced_in(self.parent.read(), value))

    def _taken_from(self, whole: Any) -> Any:
        return getattr(whole, self.key)

    def _replaced_in(self, whole: Any, value: Any) -> Any:
        raise NotImplementedError


class TupleItem(_Part):
    """An item of a tuple."""

    __slots__ = ()

    def _taken_from(self, whole: Any) -> Any:
        return item_of(whole, self.key)

    def _replaced_in(self, whole: Any, value: Any) -> Any:
        items = list(whole)
        items[self.key] = value
        return tuple.__new__(type(whole), items)


class LibraryMember(_Part):
    """A name in a library's module, which other code shares."""

    __slots__ = ()

    def _replaced_in(self, whole: Any, value: Any) -> Any:
        overlay = ModuleType(whole.__name__)
        vars(overlay).update({"__getattr__": functools.partial(getattr, whole), self.key: value})
        return overlay


class Receiver(_Part):
    """The generator that a method is bound to."""

    __slots__ = ()

    def _replaced_in(self, whole: Any, value: Any) -> Any:
        return getattr(value, self.parent.value.__name__)


@contextmanager
def replaced(replacements: Iterable[tuple[Place, Any]]) -> Iterator[list[Place]]:
    """Put other values in some places for a while. Then list those that were assigned to."""
    anchors: dict[Place, Any] = {}
    assigned: list[Place] = []
    try:
        for place, replacement in replacements:
            assert place.anchor is not None
            place.write(replacement)
            anchors[place.anchor] = place.anchor.read()
        yield assigned
    finally:
        assigned += [x for x, replacement in anchors.items() if x.read() is not replacement]
        for anchor in anchors:
            if anchor not in assigned:
                anchor.write(anchor.value)
