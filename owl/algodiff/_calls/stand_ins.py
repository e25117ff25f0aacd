"""Pass on what a function does to the copies that it gets of dataclasses."""

from collections.abc import Iterator
from operator import is_
from typing import Any

from owl._util.records import attributes_of, is_container, is_record, items_of, store


class StandIns:
    """The dataclasses that a function is given, and the lists and dicts in those that are copies.

    One that was not copied is watched too, as a traced value that is put in it must be brought out.
    """

    def __init__(self, tree: Any, refilled: Any) -> None:
        self._copies = [(old, new, _contents(new)) for old, new in _copied(tree, refilled, False)]

    def changes(self) -> list[Any]:
        """Give each one's new attributes or contents, or None if it has not changed."""
        return [_changed(new, before) for _, new, before in self._copies]

    def apply(self, changes: list[Any]) -> None:
        """Make such changes to the originals."""
        for (old, _, _), change in zip(self._copies, changes, strict=True):
            if change is None:
                continue
            if isinstance(old, dict):
                old.clear()
                old.update(change)
            elif isinstance(old, list):
                old[:] = change
            else:
                store(old, change)


def _copied(old: Any, new: Any, is_in_record: bool) -> Iterator[tuple[Any, Any]]:
    if not is_container(old):
        return
    is_in_record = is_in_record or is_record(old)
    if is_in_record and not isinstance(old, tuple):
        yield old, new
    if old is not new:
        for pair in zip(items_of(old), items_of(new), strict=True):
            yield from _copied(*pair, is_in_record)


def _contents(container: Any) -> Any:
    if is_record(container):
        return attributes_of(container)
    return dict(container) if isinstance(container, dict) else list(container)


def _changed(container: Any, before: Any) -> Any:
    now = _contents(container)
    if is_record(container):
        return {name: x for name, x in now.items() if before.get(name, before) is not x} or None
    is_same = len(now) == len(before) and all(map(is_, now, before))
    return None if is_same and all(map(is_, items_of(now), items_of(before))) else now
