"""Find what some functions can read, without running them.

The walk follows closures, defaults, the globals that code loads, containers, and those attributes
whose names occur in code that it has met. It doesn't enter the code of installed libraries.
"""

import dis
import functools
import itertools
import os
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from owl.primitives.cell import Cell
from owl.primitives.values import Spec

DATA = (int, float, complex, str, bytes, type(None), np.ndarray, np.generic, Cell, Spec)

# What owl, Python or SciPy's distributions look up, though the user's code doesn't name it.
_IMPLIED = frozenset(
    {"forward", "__call__", "__getitem__", "__getattr__", "__iter__", "__next__", "__len__"}
    | {f"__{r}{op}__" for op in ("add", "sub", "mul", "truediv", "matmul") for r in ("", "r")}
    | {"__wrapped__", "dist", "_random_state", "rng", "dataset"}
)
_READ_EVERYTHING = frozenset({"getattr", "vars", "__dict__", "asdict", "items", "values", "**"})
_GENERATOR_MAKERS = frozenset({"default_rng", "RandomState", "Random", "SeedSequence"})
_DESCRIPTORS = (property, functools.cached_property, staticmethod, classmethod)
_LOAD_CONSTANT = ("LOAD_CONST", "LOAD_SMALL_INT")


class Binding(NamedTuple):
    """A value, the way to it, and the dict, list or closure's cell that holds it, if any."""

    path: str
    value: Any
    holder: Any = None
    key: Any = None


class _Reading(NamedTuple):
    globals: tuple[str, ...]
    names: frozenset[str]  # of attributes and globals, and strings, which may be keys
    makes_generator: bool  # whose seed is not a constant


@functools.lru_cache(1024)
def _reading(code: CodeType) -> _Reading:
    inner = [_reading(x) for x in code.co_consts if isinstance(x, CodeType)]
    loaded = [name for reading in inner for name in reading.globals]
    names = {name for reading in inner for name in reading.names}
    makes_generator = any(reading.makes_generator for reading in inner)
    steps = (step for step in dis.get_instructions(code) if step.opname != "PUSH_NULL")
    for step, following in itertools.pairwise(steps):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            loaded.append(step.argval)
        if step.opname == "DICT_MERGE":
            names.add("**")
        elif step.opname.startswith("LOAD") and isinstance(step.argval, str):
            if "FAST" not in step.opname and "DEREF" not in step.opname:
                names.add(step.argval)
            is_seeded = following.opname in _LOAD_CONSTANT and following.argval is not None
            makes_generator |= step.argval in _GENERATOR_MAKERS and not is_seeded
    return _Reading(tuple(dict.fromkeys(loaded)), frozenset(names), makes_generator)


@functools.cache
def is_library(module: str | None) -> bool:
    """Tell whether a module is part of Python, of owl or of an installed package."""
    package = (module or "").partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    if package in sys.stdlib_module_names:
        return not file or file.startswith(os.path.dirname(os.__file__))
    return package in ("owl", "numpy", "scipy") or "-packages" + os.sep in file


def is_users(function: FunctionType) -> bool:
    """Tell whether the user wrote a function. A wrapper may have borrowed its ``__module__``."""
    return not is_library(function.__globals__.get("__name__"))


class Reach:
    """All that some named roots lead to. The same program gives the same paths in any process."""

    def __init__(self, roots: Mapping[str, Any]) -> None:
        self.bindings = [Binding(*root) for root in roots.items()]
        self.names = set(_IMPLIED)
        self.makes_generator = False
        # Attributes and keys wait here until some code names them.
        self._waiting: list[tuple[str, dict[str, Any], Any]] = []
        self._tables: list[tuple[str, dict[str, Any], Any]] = []
        seen, position = set(), 0
        while position < len(self.bindings) or (self._waiting and self._admit()):
            path, value, _, _ = self.bindings[position]
            position += 1
            if type(value) is str:
                self.names.add(value)
            elif not isinstance(value, DATA) and id(value) not in seen:
                seen.add(id(value))
                self.bindings += self._parts(path, value)

    def _admit(self) -> bool:
        """Follow the attributes and keys that have been named since, and tell if there are any."""
        count = len(self.bindings)
        for form, rest, holder in self._waiting:
            for name in [name for name in rest if name in self.names]:
                self.bindings.append(Binding(form + name, rest.pop(name), holder, name))
        if count == len(self.bindings):
            is_all_read = not self.names.isdisjoint(_READ_EVERYTHING)
            for form, rest, holder in self._tables:
                if is_all_read or (form.endswith(":") and len(rest) == len(holder)):
                    self.bindings += [Binding(form + k, x, holder, k) for k, x in rest.items()]
                    rest.clear()
        return len(self.bindings) > count

    def _wait(self, form: str, values: Mapping[str, Any], holder: Any, is_table: bool) -> None:
        self._waiting.append((form, dict(values), holder))
        if is_table:  # which code may read whole, or by a computed name
            self._tables.append(self._waiting[-1])

    def _parts(self, path: str, value: Any) -> Iterable[Binding]:
        kind = type(value)
        if kind is FunctionType:
            return self._function_parts(path, value)
        if isinstance(value, ModuleType):
            if not is_library(value.__name__):
                self._wait(path + ".", vars(value), vars(value), is_table=False)
            return ()
        if kind is MethodType:
            return Binding(path + "()", value.__func__), Binding(path + ".self", value.__self__)
        if kind is BuiltinMethodType:
            return [Binding(path + ".self", value.__self__)]
        if isinstance(value, functools.partial):
            parts = {"function": value.func, **dict(enumerate(value.args)), **value.keywords}
            return [Binding(f"{path}.{name}", part) for name, part in parts.items()]
        if isinstance(value, _DESCRIPTORS):
            found = (getattr(value, name, None) for name in ("fget", "func", "__func__"))
            return [Binding(path + "()", function) for function in found if function]
        if isinstance(value, (list, tuple, deque)):
            if is_data(value):
                return ()
            holder = value if isinstance(value, list) else None
            return [Binding(f"{path}[{i}]", x, holder, i) for i, x in enumerate(value)]
        if isinstance(value, dict):
            if value and all(type(key) is str for key in value):
                self._wait(path + ":", value, value, is_table=True)
                return ()
            return [
                Binding(f"{path}:{key if isinstance(key, DATA) else i}", x, value, key)
                for i, (key, x) in enumerate(value.items())
            ]
        if isinstance(value, type):
            self._wait_for_class(path, value)
            makers = (getattr(value, name, None) for name in ("__init__", "__post_init__"))
            return [Binding(f"{path}.{f.__name__}", f) for f in makers if type(f) is FunctionType]
        return self._object_parts(path, value)

    def _function_parts(self, path: str, f: FunctionType) -> Iterator[Binding]:
        for name, cell in zip(f.__code__.co_freevars, f.__closure__ or (), strict=True):
            try:
                yield Binding(f"{path}/{name}", cell.cell_contents, cell)
            except ValueError:  # not yet assigned
                continue
        if not is_users(f):
            return
        reading = _reading(f.__code__)
        self.names |= reading.names
        self.makes_generator |= reading.makes_generator
        for name in reading.globals:
            if name in f.__globals__:
                yield Binding(f"{path}/{name}", f.__globals__[name], f.__globals__, name)
        if f.__defaults__ or f.__kwdefaults__:
            names = reversed(f.__code__.co_varnames[: f.__code__.co_argcount])
            defaults = dict(zip(names, reversed(f.__defaults__ or ()), strict=False))
            for name, default in (defaults | (f.__kwdefaults__ or {})).items():
                yield Binding(f"{path}/{name}", default)
        if vars(f):
            self._wait(path + ".", vars(f), vars(f), is_table=False)

    def _wait_for_class(self, path: str, kind: type) -> None:
        for depth, base in enumerate(kind.__mro__):
            if not is_library(base.__module__):
                self._wait(f"{path}.{'super.' * depth}class.", vars(base), base, is_table=False)

    def _object_parts(self, path: str, value: Any) -> Iterable[Binding]:
        kind = type(value)
        holder = getattr(value, "__dict__", None)
        attributes = dict(holder) if isinstance(holder, dict) else {}
        if kind.__module__.startswith("owl."):
            if "__wrapped__" in attributes:
                return [Binding(path, attributes["__wrapped__"])]
            if hasattr(kind, "_owl_parts"):
                attributes, holder = value._owl_parts(), None
            return [Binding(f"{path}.{name}", x, holder, name) for name, x in attributes.items()]
        self._wait_for_class(path, kind)
        self._wait(path + ".", attributes, holder, is_table=not is_library(kind.__module__))
        slots = [name for base in kind.__mro__ for name in vars(base).get("__slots__", ())]
        if slots and not is_library(kind.__module__):
            found = {name: getattr(value, name, None) for name in slots}
            self._wait(path + ".", found, None, is_table=True)
        return ()


def is_data(items: Any) -> bool:
    """Tell whether a sequence holds only numbers, text and arrays. A long one's ends decide."""
    sample = items if len(items) <= 64 else (items[0], items[-1])
    return all(isinstance(x, DATA) for x in sample)
