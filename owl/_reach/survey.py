"""Walk from some functions and objects to every place that their code may read or write.

The walk errs towards too much. It follows each global that any code names, and each attribute whose
name occurs in any code that it meets. It reads no library's code, so it takes a library's object
whole.
"""

import enum
import sys
import threading
from collections.abc import Collection, Sequence
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from owl._reach import code, data, kinds
from owl._reach.generators import generator_behind, global_generators, is_generator
from owl._reach.libraries import is_installed, is_library, is_library_class
from owl._reach.places import Item, Place, Receiver
from owl._reach.walk import Walk
from owl._util.frozen import is_frozen

MOST_PLACES = 200_000  # which take about a second to find, and milliseconds to check


class Survey(Walk):
    """The places that can be reached from some roots. Installed `packages` are read as well.

    A name with a dot in front, among those, is of a method that a library has been seen to call.

    Attributes
    ----------
    roots : list
        The roots, whose places are this list's items.
    places : list of Place
        In an order that depends only on what they hold.
    arrays, generators, handles : list of Place
        Those that hold such things. One object may be in several.
    containers : list of Container
        The lists, sets and dicts, those of attributes included.
    pickles : list of Place
        Objects that Python can't see into. The token of each is its pickle.
    caches : list of Container
        The tables of the user's functions under ``functools.lru_cache``.
    obstacle : str or None
        Something whose state can't be known, in words that follow a function's name.
    has_opaque_callbacks : bool
        Whether there is such a thing that only the functions inside `custom_op` reach.
    may_go_outside : bool
        Whether the code might use a file, a clock, or a generator that it doesn't name.
    habits : set of Habit
        What the code does that a graph must allow for.
    named : set of str
        The attributes that it names.
    modules : set of int
        The id of the globals of each function that was read.
    """

    def __init__(self, roots: Sequence[Any], packages: Collection[str] = ()) -> None:
        super().__init__(packages)
        self.roots = list(roots)
        self.note_names(sorted(name[1:] for name in packages if name[0] == "."))
        for i, root in enumerate(self.roots):
            label = f"<{type(root).__name__}>"
            self.add(Item(None, self.roots, i, label, root)).path += i
        self._visit_all()
        self.is_in_callback = True
        self.unvisited += self.callbacks
        self._visit_all()
        if self.may_go_outside:
            for name, generator in global_generators().items():
                self.add(Place(None, None, None, name, generator))
            self._visit_all()
        self.finish()

    def _visit_all(self) -> None:
        while self.unvisited and len(self.places) <= MOST_PLACES:
            self._visit(self.unvisited.popleft())
            if not self.unvisited:
                self.catch_up()
        if self.unvisited:
            self.obstacle = f"reaches over {MOST_PLACES} values, such as `{self.places[-1].name}`"

    def _visit(self, place: Place) -> None:
        value = place.value
        place.token = kind = type(value)
        if kinds.is_atom(value):
            place.token = kinds.token_of(value)
            if issubclass(kind, enum.Enum):
                self._visit_member(place)
        elif is_frozen(value):
            place.token = kinds.Identity(value)
        # The next three are visited from each of their places, as a write there replaces them.
        elif issubclass(kind, tuple):
            data.visit_container(self, place)
        elif issubclass(kind, ModuleType) and is_library(vars(value).get("__name__")):
            code.visit_library(self, place)
        elif kinds.is_routine(value) and (generator := generator_behind(value)) is not None:
            place.token = value.__name__
            self.add(Receiver(place, value, "__self__", "{}", generator))
        else:
            if issubclass(kind, np.ndarray):
                self.arrays.append(place)
            elif is_generator(value):
                self.generators.append(place)
            elif issubclass(kind, type) and place.key != "__class__":
                code.visit_constructors(self, place)
            elif kind is dict:
                data.visit_dict(self, place)
            if (first := self.first.setdefault(id(value), place)) is place:
                self._visit_once(place)
            else:
                place.token = first.path

    def _visit_member(self, place: Place) -> None:
        """Follow an Enum's member, which may have attributes and a value that can change."""
        member = place.value
        kind: type = type(member)
        if not is_library_class(kind) and self.first.setdefault(id(member), place) is place:
            code.add_class(self, place, kind)
            self.add_members(place, vars(member), seals=True).take(["_value_"])

    def _visit_once(self, place: Place) -> None:
        kind = type(place.value)
        if kind is FunctionType:
            code.visit_function(self, place)
        elif issubclass(kind, type):
            code.visit_class(self, place)
        elif issubclass(kind, ModuleType):
            place.token = kinds.Identity(place.value)
            self.add_members(place, vars(place.value)).take(["__getattr__"])
        elif issubclass(kind, np.ndarray):
            data.visit_array(self, place)
        # SciPy's DOK matrix is a dict only in name: an attribute has its items.
        elif issubclass(kind, kinds.CONTAINERS) and not hasattr(kind, "todok"):
            if kind is not dict:
                data.visit_container(self, place)
        elif not is_generator(place.value):
            data.visit_object(self, place)


def is_alone(survey: Survey) -> bool:
    """Tell whether all other threads are in installed code, which is not what was surveyed."""
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    for frame in frames.values():
        caller: Any = frame
        while caller is not None:
            if id(caller.f_globals) in survey.modules or not is_installed(
                caller.f_code.co_filename
            ):
                return False
            caller = caller.f_back
    return True
