"""Nested lists, tuples, dicts and dataclasses, taken apart into leaves and put together again.

All that the first three hold is a leaf. Inside a dataclass a rule decides: see `records`.
"""

import copy
from collections.abc import Callable, Iterable, Iterator
from operator import is_
from typing import Any

import numpy as np

from owl._util import records
from owl._util.records import (
    CONTAINERS,
    OPEN,
    SETTING,
    Declared,
    Rule,
    every_number,
    is_record,
    items_of,
)

_LEAF = ...
_NO_FIELD = Declared.NO_FIELD


class _Setting:
    """In a skeleton, a value that is passed on as it is."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __repr__(self) -> str:
        return repr(self.value)


class _Record:
    """In a skeleton, a dataclass."""

    def __init__(self, kind: type, attributes: dict[str, Any]) -> None:
        self.kind, self.attributes = kind, attributes

    def __repr__(self) -> str:
        listed = ", ".join(f"{name}={item!r}" for name, item in self.attributes.items())
        return f"{self.kind.__name__}({listed})"


class Structure:
    """The containers of a nested value without its leaves. None is an empty container."""

    def __init__(self, skeleton: Any) -> None:
        self._skeleton = skeleton
        self.is_leaf = skeleton is _LEAF

    def fill(self, leaves: Iterable[Any]) -> Any:
        """Build a value of this structure from leaves."""
        return _filled(self._skeleton, iter(leaves))

    def __str__(self) -> str:
        return repr(self._skeleton).replace("Ellipsis", "_")

    def paths(self) -> list[str]:
        """Spell the way to each leaf, as in ``['u'][0].v``."""
        return [path for path, bone in _bones(self._skeleton) if bone is _LEAF]

    def objects(self) -> dict[str, Any]:
        """Give the dataclasses' classes and settings, by their paths."""
        return {
            path: bone.kind if type(bone) is _Record else bone.value
            for path, bone in _bones(self._skeleton)
            if bone is not _LEAF
        }

    def is_like(self, other: "Structure") -> bool:
        """Tell whether another has the same paths, dataclasses and settings, in any order."""
        mine, theirs = self.objects(), other.objects()
        return (
            sorted(self.paths()) == sorted(other.paths())
            and mine.keys() == theirs.keys()
            and all(_are_equal(x, theirs[path]) for path, x in mine.items())
        )

    def leaves_of(self, tree: Any, name: str) -> list[Any]:
        """List the parts of `tree` that stand where this structure has its leaves."""
        return list(_parts(self._skeleton, tree, name))

    def spread(self, choices: Any, name: str) -> list[Any]:
        """Give each leaf a choice. One that stands for a container covers all of it."""
        return _spread(choices, self._skeleton, name)


_ONE_LEAF = Structure(_LEAF)


def _rebuilt(container: Any, items: list[Any]) -> Any:
    """Make a list, a tuple or a dict of the same type and keys, with other items."""
    if isinstance(container, dict):
        rebuilt = copy.copy(container)
        for key, item in zip(container, items, strict=True):
            rebuilt[key] = item
        return rebuilt
    return type(container)(*items) if hasattr(container, "_fields") else type(container)(items)


def _filled(skeleton: Any, leaves: Iterator[Any]) -> Any:
    if skeleton is _LEAF:
        return next(leaves)
    kind = type(skeleton)
    if kind is tuple:  # the usual results, for which a compiled call can't wait
        return tuple([next(leaves) if x is _LEAF else _filled(x, leaves) for x in skeleton])
    if kind is _Setting:
        return skeleton.value
    if kind is _Record:
        attributes = {name: _filled(x, leaves) for name, x in skeleton.attributes.items()}
        return records.built(skeleton.kind, attributes)
    if skeleton is None:
        return None
    return _rebuilt(skeleton, [_filled(x, leaves) for x in items_of(skeleton)])


def _bones(skeleton: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the leaves, the settings and the records, with their paths."""
    if isinstance(skeleton, CONTAINERS):
        for key, item in skeleton.items() if isinstance(skeleton, dict) else enumerate(skeleton):
            yield from _bones(item, f"{path}[{key!r}]")
    elif skeleton is not None:
        yield path, skeleton
        for name, item in skeleton.attributes.items() if type(skeleton) is _Record else ():
            yield from _bones(item, f"{path}.{name}")


def _count(skeleton: Any) -> int:
    return 1 if skeleton is _LEAF else sum(bone is _LEAF for _, bone in _bones(skeleton))


def _are_equal(a: Any, b: Any) -> bool:
    try:
        return a is b or (type(a) is type(b) and bool(np.all(a == b)))
    except (TypeError, ValueError):
        return False


def flatten(tree: Any, rule: Rule = every_number) -> tuple[list[Any], Structure]:
    """Take a nested value apart."""
    if tree is not None and not isinstance(tree, CONTAINERS) and not is_record(tree):
        return [tree], _ONE_LEAF
    leaves: list[Any] = []
    return leaves, Structure(_skeleton_of(tree, rule, leaves, _NO_FIELD, ()))


def _skeleton_of(
    tree: Any, rule: Rule, leaves: list[Any], declared: Declared, around: tuple[int, ...]
) -> Any:
    """Collect leaves. `around` has the ids of the enclosing records, which may be met again."""
    if tree is None:
        return None
    is_container = isinstance(tree, CONTAINERS)
    if declared is _NO_FIELD and (is_container or not is_record(tree)):
        answer = OPEN if is_container else tree
    else:
        answer = SETTING if id(tree) in around else rule(tree, declared)
    if answer is SETTING:
        return _Setting(tree)
    if answer is not OPEN:
        leaves.append(answer)
        return _LEAF
    if is_container:
        items = [_skeleton_of(x, rule, leaves, declared, around) for x in items_of(tree)]
        return _rebuilt(tree, items)
    kind, around = type(tree), (*around, id(tree))
    attributes = {
        name: _skeleton_of(x, rule, leaves, records.declared_for(kind, name), around)
        for name, x in records.attributes_of(tree).items()
    }
    return _Record(kind, attributes)


def map_leaves(f: Callable[[Any], Any], tree: Any, rule: Rule = every_number) -> Any:
    """Apply f to each leaf, and keep the containers' types."""
    if isinstance(tree, CONTAINERS):
        return _rebuilt(tree, [map_leaves(f, item, rule) for item in items_of(tree)])
    if not is_record(tree):
        return None if tree is None else f(tree)
    leaves, structure = flatten(tree, rule)
    return refilled(tree, structure, map(f, leaves))


def refilled(tree: Any, structure: Structure, leaves: Iterable[Any]) -> Any:
    """Like `Structure.fill` for the tree that was flattened, but with as few copies as can be.

    A dataclass, or a part of one, whose leaves are the same as before stays the very same object.
    """
    return _refilled(tree, structure._skeleton, iter(leaves), False)


def _refilled(tree: Any, skeleton: Any, leaves: Iterator[Any], is_in_record: bool) -> Any:
    if type(skeleton) is _Record:
        old = records.attributes_of(tree)
        new = {
            name: _refilled(old[name], x, leaves, True) for name, x in skeleton.attributes.items()
        }
        is_same = all(x is old[name] for name, x in new.items())
        return tree if is_same else records.built(skeleton.kind, new)
    if not isinstance(skeleton, CONTAINERS):
        return _filled(skeleton, leaves)
    pairs = zip(items_of(tree), items_of(skeleton), strict=True)
    items = [_refilled(item, bone, leaves, is_in_record) for item, bone in pairs]
    return tree if is_in_record and all(map(is_, items, items_of(tree))) else _rebuilt(tree, items)


def is_table(x: Any) -> bool:
    """Tell whether x is a list of numbers, or of equally shaped such lists."""
    if type(x) is not list or not x:
        return False
    if all(map(is_table, x)):
        return len(set(map(np.shape, x))) == 1
    return all(isinstance(item, int | float | np.floating | np.integer) for item in x)


def _spread(choices: Any, skeleton: Any, name: str) -> list[Any]:
    if not isinstance(choices, CONTAINERS) and not is_record(choices):
        return [choices] * _count(skeleton)
    if type(skeleton) is _Setting:
        return []
    if type(skeleton) is _Record:
        pairs = [(choice, bone) for bone, choice in _pairs(skeleton, choices, name)]
    elif isinstance(choices, CONTAINERS):
        pairs = list(_pairs(choices, skeleton, name))
    else:
        raise _mismatch(name, f"a {type(choices).__name__}")
    return [leaf for choice, bone in pairs for leaf in _spread(choice, bone, name)]


def _parts(skeleton: Any, tree: Any, name: str) -> Iterator[Any]:
    if skeleton is _LEAF:
        yield tree
    elif skeleton is not None and type(skeleton) is not _Setting:
        for bone, part in _pairs(skeleton, tree, name):
            yield from _parts(bone, part, name)


def _pairs(container: Any, other: Any, name: str) -> Iterable[tuple[Any, Any]]:
    """Match the items of a container with those of another of the same form."""
    if type(container) is _Record:
        # A dict can say what a dataclass that checks its fields would refuse, such as axes.
        given = records.attributes_of(other) if type(other) is container.kind else other
        needed = {key: x for key, x in container.attributes.items() if _count(x)}
        has_strays = isinstance(other, dict) and other.keys() - container.attributes.keys()
        if isinstance(given, dict) and needed.keys() <= given.keys() and not has_strays:
            return [(item, given[key]) for key, item in needed.items()]
        expected = f"a {container.kind.__name__}, or a dict with the keys {list(needed)},"
    elif isinstance(container, dict):
        if isinstance(other, dict) and container.keys() == other.keys():
            return [(item, other[key]) for key, item in container.items()]
        expected = f"a dict with the keys {list(container)}"
    else:
        is_sequence = isinstance(other, list | tuple) or len(getattr(other, "shape", ())) > 0
        if is_sequence and len(other) == len(container):
            return zip(container, other, strict=True)
        expected = f"a sequence of {len(container)}"
    raise _mismatch(name, expected)


def _mismatch(name: str, expected: str) -> ValueError:
    return ValueError(f"{name} must be nested like what it belongs to, but {expected} has no match")
