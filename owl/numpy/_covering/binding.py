"""Read a call by the original function's signature, and restate it for owl's version.

Owl's version gets the required arguments by position, so it may name those as it likes. It gets the
others by name, and lists only those that it honours.
"""

import importlib
import inspect
import sys
from collections.abc import Callable, Collection
from inspect import Parameter
from operator import attrgetter
from typing import Any

Arguments = tuple[list[Any], dict[str, Any]]

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_NAMED = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
_CONSTANTS = (type(None), bool, int, float, str, tuple)


def _declared(path: str) -> inspect.Signature | None:
    """Find the signature of the function with a dotted name. Before NumPy 2.4, C's have none."""
    if path == "numpy.arange":  # it takes more than it declares
        return None
    package, _, name = path.partition(".")
    try:
        return inspect.signature(attrgetter(name)(importlib.import_module(package)))
    except (AttributeError, ValueError):
        return None


class Binding:
    """How the calls of one function reach owl's version of it.

    `hints` are parameters that can't change the result, and are dropped. So is an argument that is
    the original's default. Where the original has no signature, that of owl's version stands in.
    """

    def __init__(self, path: str, version: Callable[..., Any], hints: Collection[str]) -> None:
        own = inspect.signature(version)
        self._signature = _declared(path) or own
        theirs, ours = self._signature.parameters.values(), own.parameters.values()
        self._hints = hints
        self._defaults = {p.name: p.default for p in theirs if p.default is not p.empty}
        self._honoured = {p.name for p in ours if p.kind in _NAMED}
        self._takes_any = any(p.kind is p.VAR_KEYWORD for p in ours)
        # Whether the caller, and not owl's version, writes the result to `out`.
        self.leaves_out = "out" not in self._honoured and "out" in self._defaults

        # A call with so many positional arguments, and only these keywords, needs no restating.
        positional = [p for p in theirs if p.kind in _POSITIONAL]
        self._fewest = sum(p.default is p.empty for p in positional)
        self._most = self._leading = max(
            self._fewest, sum(p.kind is p.POSITIONAL_ONLY for p in positional)
        )
        if any(p.kind is p.VAR_POSITIONAL for p in theirs):
            self._most = self._leading = sys.maxsize
        own_names = [p.name for p in ours if p.kind in _POSITIONAL]
        takes_more = any(p.kind is p.VAR_POSITIONAL for p in ours)
        for p in positional[self._most :]:
            in_step = own_names[self._most] == p.name if self._most < len(own_names) else takes_more
            if not in_step or self._withholds(p.name) or not isinstance(p.default, _CONSTANTS):
                break
            self._most += 1
        self._keywords = {
            p.name: p.empty if isinstance(p.default, _CONSTANTS) else p.default  # "not given"
            for p in theirs
            if p.kind in _NAMED and p.default is not p.empty and self._passes(p.name)
        }

    def restated(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        """Return the arguments for owl's version, or raise the TypeError that the call deserves."""
        if self._fewest <= len(args) <= self._most:
            for name, value in kwargs.items():
                if self._keywords.get(name, value) is value:
                    break
            else:
                return list(args), kwargs
        positional: list[Any] = []
        named: dict[str, Any] = {}
        for name, value in self._signature.bind(*args, **kwargs).arguments.items():
            kind = self._signature.parameters[name].kind
            if kind is Parameter.VAR_POSITIONAL:
                positional += value
            elif kind is Parameter.VAR_KEYWORD:
                named |= value
            elif kind in _POSITIONAL and len(positional) < self._leading:
                positional.append(value)
            elif not self._is_default(name, value):
                named[name] = value
        for name in named.keys() - self._hints:
            if not (self._passes(name) or name == "out"):
                raise TypeError(f"owl can't trace it with the argument {name!r}")
        return positional, {name: x for name, x in named.items() if name not in self._hints}

    def _withholds(self, name: str) -> bool:
        return name in self._hints or (name == "out" and self.leaves_out)

    def _passes(self, name: str) -> bool:
        return not self._withholds(name) and (self._takes_any or name in self._honoured)

    def _is_default(self, name: str, value: Any) -> bool:
        default = self._defaults.get(name, Parameter.empty)
        is_comparable = isinstance(value, int | float | str) and name not in self._honoured
        return value is default or (is_comparable and value == default)
