"""The inputs or the outputs of a network: one array, or several in tuples and dicts."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from owl._handle.operands import as_shape
from owl.backends._protocol import Shape

Sizes: TypeAlias = tuple[int | None, ...]  # of one sample; None may vary
Shapes: TypeAlias = "Sizes | tuple[Shapes, ...] | dict[str, Shapes]"
_Path: TypeAlias = tuple[int | str, ...]

_MOST_AXES, _MOST_ELEMENTS = 32, 2**48  # of a sample; so a file can't ask for sizes without end


def as_shapes(given: Any) -> Shapes:
    """Read an ``input_shape``."""
    if isinstance(given, Mapping):
        if not given or not all(isinstance(key, str) for key in given):
            raise TypeError("a dict of shapes must have keys, which are strings")
        return {key: as_shapes(item) for key, item in given.items()}
    if not isinstance(given, list | tuple):
        return as_shape(given)
    if any(isinstance(item, list | tuple | Mapping) for item in given):
        return tuple(map(as_shapes, given))
    return tuple(None if size is None else as_shape([size])[0] for size in given)


def shapes_of(data: Any) -> Shapes:
    """Find the shape of one sample in each array of a batch."""
    if isinstance(data, dict) and data and all(isinstance(key, str) for key in data):
        return {key: shapes_of(item) for key, item in data.items()}
    if isinstance(data, list | tuple) and data:
        return tuple(map(shapes_of, data))
    if not hasattr(data, "shape"):
        raise TypeError(f"must return an array, or a tuple or a dict of arrays, not {data!r}")
    return tuple(data.shape[1:])


def fits(shape: Shape, sizes: Sizes) -> bool:
    """Tell whether a shape has the sizes that don't vary."""
    return shape == sizes or (
        len(shape) == len(sizes) and all(b in (a, None) for a, b in zip(shape, sizes, strict=True))
    )


class Ports:
    """Nested shapes, seen as a list. Within owl, the arrays travel as lists in this order."""

    def __init__(self, nest: Shapes) -> None:
        self.nest = nest
        found = dict(_leaves(nest))
        self.paths, self.shapes = list(found), list(found.values())
        self.names = ["_".join(map(str, path)) for path in found]
        self.subscripts = ["".join(f"[{key!r}]" for key in path) for path in found]
        self.is_single = _is_shape(nest)
        self.varies = any(None in shape for shape in self.shapes)

    def require_possible(self, owner: str) -> None:
        """Refuse samples that no machine could hold."""
        for shape in self.shapes:
            if len(shape) > _MOST_AXES or math.prod(n or 1 for n in shape) > _MOST_ELEMENTS:
                raise ValueError(
                    f"a sample of {owner} has over {_MOST_AXES} axes or 2**48 elements"
                )

    def nested(self, items: Iterable[Any]) -> Any:
        """Put an item in the place of each shape."""
        return next(iter(items)) if self.is_single else _filled(self.nest, iter(items))

    def flat(self, data: Any, name: str, needed: Sequence[bool] | None = None) -> list[Any]:
        """List the arrays of some nested data. Those that aren't `needed` may be None or absent."""
        if self.is_single:
            return [data]
        arrays = list(_parts(self.nest, data, name))
        for i, array in enumerate(arrays):
            if array is None and (needed is None or needed[i]):
                raise ValueError(
                    f"{name}{self.subscripts[i]} is missing; {name} must be nested like {self.nest}"
                )
        return arrays

    def spread(self, option: Any, name: str, is_one: Callable[[Any], bool]) -> list[Any]:
        """Give each array its part of an option, or None. One value for several covers them all.

        `is_one` tells a single value from a container of them, where both are lists or dicts.
        """
        return list(_spread(self.nest, option, name, is_one))


def _is_shape(nest: Any) -> bool:
    return isinstance(nest, tuple) and not (nest and isinstance(nest[0], tuple | dict))


def _items(nest: Any) -> Iterable[tuple[Any, Any]]:
    return nest.items() if isinstance(nest, dict) else enumerate(nest)


def _leaves(nest: Any, path: _Path = ()) -> Iterator[tuple[_Path, Sizes]]:
    if _is_shape(nest):
        yield path, nest
    else:
        for key, part in _items(nest):
            yield from _leaves(part, (*path, key))


def _filled(nest: Any, items: Iterator[Any]) -> Any:
    if isinstance(nest, dict):
        return {key: _filled(part, items) for key, part in nest.items()}
    return next(items) if _is_shape(nest) else tuple(_filled(part, items) for part in nest)


def _parts(nest: Any, data: Any, name: str) -> Iterator[Any]:
    if _is_shape(nest):
        yield data
    elif data is None:
        yield from (None for _ in _leaves(nest))
    else:
        for key, part, item in _matched(nest, data, name):
            yield from _parts(part, item, f"{name}[{key!r}]")


def _spread(nest: Any, option: Any, name: str, is_one: Callable[[Any], bool]) -> Iterator[Any]:
    is_container = isinstance(option, list | tuple | Mapping)
    names_parts = isinstance(option, Mapping) and isinstance(nest, dict) and nest.keys() & option
    if _is_shape(nest) or not is_container or (is_one(option) and not names_parts):
        yield from (option for _ in _leaves(nest))
        return
    parts = _matched(nest, option, name)
    if isinstance(nest, dict) and (strays := [key for key in option if key not in nest]):
        raise ValueError(f"{name} has the keys {strays}, but the outputs are {list(nest)}")
    for key, part, item in parts:
        yield from _spread(part, item, f"{name}[{key!r}]", is_one)


def _matched(nest: Any, data: Any, name: str) -> list[tuple[Any, Any, Any]]:
    """Pair the items of two containers. A data frame or an npz file will do for a dict."""
    kind = type(data).__name__
    if isinstance(nest, dict):
        if not hasattr(data, "keys"):
            raise TypeError(f"{name} must be a dict with the keys {list(nest)}, not a {kind}")
        keys = set(data.keys())
        return [(key, part, data[key] if key in keys else None) for key, part in nest.items()]
    if not isinstance(data, list | tuple) or len(data) != len(nest):
        size = f" of {len(data)}" if isinstance(data, list | tuple) else ""
        raise TypeError(f"{name} must be a tuple of {len(nest)}, not a {kind}{size}")
    return [(i, part, data[i]) for i, part in enumerate(nest)]
