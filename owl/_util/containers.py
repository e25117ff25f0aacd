"""Nested lists, tuples and dicts, taken apart into leaves and put together again."""

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

_LEAF = object()
_CONTAINERS = (dict, list, tuple)


class Structure:
    """The containers of a nested value without its leaves. None is an empty container."""

    def __init__(self, skeleton: Any) -> None:
        self._skeleton = skeleton
        self.is_leaf = skeleton is _LEAF

    def fill(self, leaves: Iterable[Any]) -> Any:
        """Build a value of this structure from leaves."""
        return _filled(self._skeleton, iter(leaves))

    def __str__(self) -> str:
        return repr(self.fill(itertools.repeat(...))).replace("Ellipsis", "_")

    def paths(self) -> list[str]:
        """Spell the way to each leaf, as in ``['u'][0]``."""
        return list(_paths(self._skeleton))

    def leaves_of(self, tree: Any, name: str) -> list[Any]:
        """List the parts of `tree` that stand where this structure has its leaves."""
        return list(_parts(self._skeleton, tree, name))


_ONE_LEAF = Structure(_LEAF)


def _filled(skeleton: Any, leaves: Iterator[Any]) -> Any:
    if skeleton is _LEAF:
        return next(leaves)
    if type(skeleton) is tuple:  # the usual results, for which a compiled call can't wait
        return tuple([next(leaves) if x is _LEAF else _filled(x, leaves) for x in skeleton])
    return map_leaves(lambda _: next(leaves), skeleton)


def _paths(skeleton: Any) -> Iterator[str]:
    if skeleton is _LEAF:
        yield ""
    elif skeleton is not None:
        for key, item in skeleton.items() if isinstance(skeleton, dict) else enumerate(skeleton):
            yield from (f"[{key!r}]{path}" for path in _paths(item))


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    """Take a nested value apart."""
    if tree is not None and not isinstance(tree, _CONTAINERS):
        return [tree], _ONE_LEAF
    leaves: list[Any] = []

    def collect(leaf: Any) -> object:
        leaves.append(leaf)
        return _LEAF

    return leaves, Structure(map_leaves(collect, tree))


def map_leaves(f: Callable[[Any], Any], tree: Any) -> Any:
    """Apply f to each leaf, and keep the containers' types."""
    if not isinstance(tree, _CONTAINERS):
        return None if tree is None else f(tree)
    if isinstance(tree, dict):
        mapped = copy.copy(tree)
        for key, item in tree.items():
            mapped[key] = map_leaves(f, item)
        return mapped
    items = [map_leaves(f, item) for item in tree]
    return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)


def is_table(x: Any) -> bool:
    """Tell whether x is a list of numbers, or of equally shaped such lists."""
    if type(x) is not list or not x:
        return False
    if all(map(is_table, x)):
        return len(set(map(np.shape, x))) == 1
    return all(isinstance(item, int | float | np.floating | np.integer) for item in x)


def spread(settings: Any, tree: Any, name: str) -> list[Any]:
    """Give each leaf of `tree` a setting. One that stands for a container covers all of it."""
    if not isinstance(settings, dict | list | tuple):
        return [settings] * len(flatten(tree)[0])
    pairs = _pairs(settings, tree, name)
    return [leaf for setting, part in pairs for leaf in spread(setting, part, name)]


def _parts(skeleton: Any, tree: Any, name: str) -> Iterator[Any]:
    if skeleton is _LEAF:
        yield tree
    elif skeleton is not None:
        for bone, part in _pairs(skeleton, tree, name):
            yield from _parts(bone, part, name)


def _pairs(container: Any, other: Any, name: str) -> Iterable[tuple[Any, Any]]:
    """Match the items of a container with those of another of the same form."""
    if isinstance(container, dict):
        if isinstance(other, dict) and container.keys() == other.keys():
            return [(item, other[key]) for key, item in container.items()]
        expected = f"a dict with the keys {list(container)}"
    else:
        is_sequence = isinstance(other, list | tuple) or len(getattr(other, "shape", ())) > 0
        if is_sequence and len(other) == len(container):
            return zip(container, other, strict=True)
        expected = f"a sequence of {len(container)}"
    raise ValueError(f"{name} must be nested like what it belongs to, but {expected} has no match")
