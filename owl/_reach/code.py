"""Visits to functions, classes and modules."""

import gc
import importlib.util
import sys
from collections import ChainMap
from types import FunctionType, ModuleType

import numpy as np

from owl._core.runtime.guard import MISSING, attribute_of
from owl._reach import kinds
from owl._reach.bytecode import ANY_ATTRIBUTE, CONSTRUCTORS, Habit, Names, names_in
from owl._reach.generators import generator_behind
from owl._reach.libraries import (
    hides_state,
    is_exported,
    is_installed,
    is_library,
    is_library_class,
    package_of,
)
from owl._reach.places import ClassMember, Item, LibraryMember, Place
from owl._reach.walk import Walk

_MOST_INSTALLED_FUNCTIONS = 500  # reading one takes about a millisecond
_ARITHMETIC_ERRORS = frozenset(
    "ArithmeticError FloatingPointError OverflowError RuntimeWarning ZeroDivisionError".split()
)
_LOADED_LATE: dict[str, object] = {"random": None}
_FINDING_CODE = ("__import__", "import_module", "_getframe", "currentframe")


def visit_function(walk: Walk, place: Place) -> None:
    """Follow a function's closure, defaults, globals and imports."""
    function = place.value
    code, variables = function.__code__, function.__globals__
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    place.is_sealed = False
    home = str(variables.get("__name__"))
    if is_library(home) or _is_unread(walk, function):
        place.token = kinds.Identity(function)
        walk.note_library(home, function.__name__)
        for name, cell in () if is_exported(function) else cells.items():
            value = attribute_of(cell, "cell_contents")
            if callable(value) or not home.startswith("owl.algodiff."):  # the rest is its records
                walk.add(Place(place, None, None, name, value), is_sealed=True)
                if name == "f" and code.co_qualname.startswith("custom_op."):
                    walk.callbacks.append(walk.unvisited.pop())
        return

    place.token = id(variables)
    walk.modules.add(id(variables))
    for part in ("__code__", "__defaults__", "__kwdefaults__"):
        walk.add_attribute(place, function, part)
    walk.add_members(place, vars(function))
    for name, cell in cells.items():
        if name == "__class__":  # for super()
            add_class(walk, place, cell.cell_contents)
        elif id(cell) not in walk.first:
            walk.first[id(cell)] = walk.add_attribute(place, cell, "cell_contents", name)

    names = names_in(code)
    walk.note_names(names.attributes)
    walk.note_lookups(names.lookups)
    for name in names.opened:
        walk.may_go_outside = True
        if not (type(owner := variables.get(name)) is ModuleType and is_library(owner.__name__)):
            walk.note_names([ANY_ATTRIBUTE])
    if not walk.is_in_callback:
        _note_habits(walk, names, code.co_qualname)
    reads_any = not {"globals", "eval", "exec"}.isdisjoint(names.variables)
    reads_any |= not {"eval", "query"}.isdisjoint(names.attributes) and any(
        type(x) is str and "@" in x
        for x in code.co_consts  # as pandas' expressions name a global
    )
    if reads_any:
        walk.note_lookups((name, None) for name in variables)
    for name in (*names.variables, *filter(kinds.is_state, variables if reads_any else ())):
        if name not in variables:
            walk.note_library("builtins", name)
        if (address := (id(variables), name)) not in walk.first:
            value = variables.get(name, MISSING)
            walk.first[address] = walk.add(Item(place, variables, name, name, value))
    for name in names.imports:
        if variables.get("__package__") or not name.startswith("."):
            _visit_import(
                walk, place, importlib.util.resolve_name(name, variables.get("__package__"))
            )
    for name in _FINDING_CODE:
        if name in names.variables or name in names.attributes:
            walk.block(f"calls {name} in `{function.__qualname__}`, which could reach anything")


def _note_habits(walk: Walk, names: Names, function: str) -> None:
    walk.habits.update(names.habits)
    for habit in names.habits:
        if isinstance(habit.value, str):
            walk.block(habit.value.format(function))
    if Habit.HANDLES_ERRORS in names.habits:
        for name in _ARITHMETIC_ERRORS.intersection(names.variables):
            walk.block(f"handles {name} in `{function}`, where a graph gives inf or NaN")


def _is_unread(walk: Walk, function: FunctionType) -> bool:
    """Tell whether a function is of an installed package, and need not be read, or can't be."""
    if not is_installed(function.__code__.co_filename):
        return False
    if (package := package_of(function.__globals__)) not in walk.packages:
        return True
    walk.installed_functions += 1
    if walk.installed_functions > _MOST_INSTALLED_FUNCTIONS:
        walk.block(f"calls {package}, which has too much code to check")
        return True
    return False


def _visit_import(walk: Walk, function: Place, name: str) -> None:
    if not is_library(name):
        walk.add(Item(function, sys.modules, name, name, sys.modules.get(name, MISSING)))
        return
    walk.note_library(name)
    if name == "os":  # for os.environ
        walk.add(Place(function, None, None, name, sys.modules[name]))


def visit_library(walk: Walk, place: Place) -> None:
    """Look in a library's module for generators, and for data such as ``os.environ``."""
    module = place.value
    place.token = module.__name__
    walk.note_library(module.__name__)
    original = sys.modules.get(module.__name__.removeprefix("owl."), module)  # of a drop-in

    def add(name: str) -> None:
        value = getattr(module, name) if name == "random" else vars(original)[name]
        member = LibraryMember(place, module, name, f"{{}}.{name}", value)
        if isinstance(value, ModuleType):
            if name == "random":
                walk.add(member)
        elif kinds.is_routine(value):
            if generator_behind(value) is not None:
                walk.add(member)
        elif not (kinds.is_atom(value) or callable(value) or kinds.is_inert(value)):
            walk.add(member, is_sealed=True)

    members = ChainMap(vars(np), _LOADED_LATE) if original is np else vars(original)
    walk.add_namespace(members, add, can_open=False)


def add_class(walk: Walk, parent: Place, kind: type) -> None:
    """List a class for its methods, as opposed to one that the code might call."""
    if not is_library_class(kind):
        walk.add(Place(parent, None, "__class__", kind.__name__, kind))


def visit_class(walk: Walk, place: Place) -> None:
    """Follow a class's bases, and those of its members that code names or syntax calls."""
    kind = place.value
    place.token, place.is_sealed = kinds.Identity(kind), False
    if is_library_class(kind):
        walk.note_library(kind.__module__, kind.__name__)
    elif hides_state(kind) and not is_library_class(kinds.extension_base(kind)):
        walk.block(f"uses `{kind.__name__}`, a class of compiled code")
    else:
        for base in (*kind.__bases__, type(kind)):
            add_class(walk, place, base)
        (members,) = gc.get_referents(vars(kind))  # the dict itself, which is quicker to check
        namespace = walk.add_members(place, members, ClassMember)
        namespace.take([name for name, x in members.items() if kinds.is_called_unnamed(name, x)])
        if kinds.serves_a_library(kind):
            namespace.take([ANY_ATTRIBUTE])
            walk.note_lookups((name, None) for name in members)


def visit_constructors(walk: Walk, place: Place) -> None:
    """Follow the code that makes an object of a class."""
    for base in place.value.__mro__:
        if not is_library_class(base):
            walk.add_parts(place, [vars(base)[name] for name in CONSTRUCTORS if name in vars(base)])
