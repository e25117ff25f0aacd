"""A copy of what a survey's places hold: to check them against, or to put back."""

import pickle
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from operator import is_
from typing import Any

import numpy as np

from owl._core.runtime.guard import MISSING, Guard, have_same_bytes
from owl._primitives.snapshots import snapshot
from owl._reach.frames import Layout, Pickler, is_storage
from owl._reach.generators import set_state, state_of
from owl._reach.places import Place
from owl._reach.survey import Survey
from owl._reach.swaps import has_changed
from owl._reach.walk import Container

Array = np.ndarray[Any, Any]


class Snapshot:
    """The contents of a survey's arrays, containers and generators.

    The places in `inputs` are only read, and on each use. So their arrays are not copied.
    """

    def __init__(self, survey: Survey, inputs: Collection[Place] = ()) -> None:
        self.survey, self._inputs = survey, inputs
        arrays = {id(x.value): x for x in reversed(survey.arrays) if x not in inputs}
        self.copies = [(x, _copy(x.value)) for x in arrays.values() if _has_bytes(x.value)]
        self._contents = [(x, _contents_of(x.items)) for x in survey.containers]
        generators = {id(x.value): x for x in reversed(survey.generators)}
        self._states = [(x, state_of(x.value)) for x in generators.values()]
        self._picklers = [(x, _pickler(x)) for x in survey.pickles]
        self._layouts = [Layout(x.value) for x in survey.pickles if is_storage(x.value)]

    def guard(self, read: Sequence[Place] = ()) -> Guard:
        """Make the quick check that nothing has changed, but the generators and the inputs.

        It also fetches the values of the inputs in `read`.
        """
        survey = self.survey
        holders = Counter(id(x.value) for x in survey.arrays)
        # An array that is in two places must stay so.
        loose = {x for x in self._inputs if holders[id(x.value)] <= 1}
        bindings = [x for x in survey.places if x.is_mutable and x.parent and x not in loose]
        return Guard(
            [(x.holder, x.key, x.is_attribute, x.value) for x in bindings],
            [(x.items, len(old) if x.has_places else tuple(old)) for x, old in self._contents]
            + [(view, tuple(view)) for x in survey.caches for view in (x.items, x.items.values())],
            [(x.value, copy) for x, copy in self.copies],
            [(pickler, x.token) for x, pickler in self._picklers],
            [(x.holder, x.key, x.is_attribute, x.value) for x in read],
        )

    def changed(self) -> list[Place]:
        """List the places that hold another value by now, or whose value has been changed."""
        survey = self.survey
        return [
            *filter(has_changed, survey.places),
            *(x.place for x, old in self._contents if not _holds(x.items, old)),
            *(x for x, copy in self.copies if not have_same_bytes(x.value, copy)),
            *self.moved(),
            *self.beyond_undoing(),
        ]

    def moved(self) -> list[Place]:
        """List the generators that have been drawn from, or seeded."""
        return [x for x, old in self._states if _pickled(state_of(x.value)) != _pickled(old)]

    def beyond_undoing(self) -> list[Place]:
        """List the changed objects that `undo` may not put back."""
        return [x for x, pickler in self._picklers if _tried(pickler) != x.token]

    def has_only_filled(self) -> bool:
        """Tell whether each change is like filling a cache: a new key, a first value, or a flag."""
        grown = {
            x.place
            for x, old in self._contents
            if isinstance(old, dict) and _holds(list(x.items)[: len(old)], old)
        }
        return all(
            x in grown or x.value is None or x.value is MISSING or type(x.value) is bool
            for x in self.changed()
        )

    def gained(self, place: Place) -> list[Any]:
        """List what has been appended to the list in a place, if it has changed in no other way."""
        for container, old in self._contents:
            if container.place is place and isinstance(items := container.items, list):
                return items[len(old) :] if _holds(items[: len(old)], old) else []
        return []

    def undo(self) -> None:
        """Put everything back."""
        for container, old in self._contents:
            if not _holds(container.items, old):
                _refill(container, old)
        for place in self.survey.places:
            if has_changed(place):
                place.write(place.value)
        for place, copy in self.copies:
            if not have_same_bytes(place.value, copy) and place.value.shape == copy.shape:
                np.copyto(np.asarray(place.value), copy)
        for layout in self._layouts:
            layout.undo()
        moved = self.moved()
        for place, old in self._states:
            if place in moved:
                set_state(place.value, old)

    @contextmanager
    def restored(self) -> Iterator[None]:
        """Put everything back for a while."""
        now = Snapshot(self.survey)
        present = [(x, x.read()) for x in self.survey.places if x.is_mutable]
        self.undo()
        try:
            yield
        finally:
            now.undo()
            for place, value in present:
                if place.read() is not value:
                    place.write(value)


@contextmanager
def undone(roots: Sequence[Any]) -> Iterator[None]:
    """Take back whatever a block changes, in all that can be reached from some roots."""
    before = Snapshot(Survey(roots))
    try:
        yield
    finally:
        before.undo()


def _has_bytes(array: Array) -> bool:
    return array.dtype == object or not array.dtype.hasobject  # the others are pickled


def _copy(array: Array) -> Array:
    """Copy an array. A graph that holds it as a constant shares the copy."""
    plain = np.asarray(array)
    is_usual = plain.dtype.kind in "biufc" and plain.dtype.isnative and plain.itemsize <= 8
    return snapshot(plain) if is_usual else plain.copy()


def _contents_of(items: Any) -> Any:
    return {key: dict.get(items, key) for key in items} if isinstance(items, dict) else list(items)


def _holds(items: Any, old: Any) -> bool:
    return len(items) == len(old) and all(map(is_, items, old))


def _refill(container: Container, old: Any) -> None:
    items = container.items
    if isinstance(items, dict):
        for key in [key for key in items if key not in old]:
            owner = container.place.value
            type.__delattr__(owner, key) if isinstance(owner, type) else items.pop(key)
        if not _holds(items, old):
            items.clear()
            items.update(old)
    elif isinstance(items, list | set | deque):
        items.clear()
        (items.update if isinstance(items, set) else items.extend)(old)
    else:  # the values of a long dict
        container.place.value.update(zip(container.place.value, old, strict=False))


def _pickler(place: Place) -> Callable[[], bytes]:
    value = place.value
    return Pickler(value, place.token) if is_storage(value) else partial(pickle.dumps, value)


def _pickled(value: Any) -> bytes | None:
    return _tried(partial(pickle.dumps, value))


def _tried(pickler: Callable[[], bytes]) -> bytes | None:
    try:
        return pickler()
    except Exception:
        return None
