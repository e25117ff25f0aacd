"""Keep the stand-ins in place for as long as a function runs."""

import builtins
from collections.abc import Callable, Hashable
from functools import cached_property, partial
from types import FunctionType, MethodType, ModuleType
from typing import Any, TypeAlias

from owl._adapt.plan import LOCK, Plan, is_data, swap_at
from owl._adapt.scope import is_adapted, is_scipys, may_stand_in
from owl._adapt.stand_ins import stand_in
from owl._core.runtime.guard import attribute_of
from owl._core.runtime.rebinding import Swap, engage, release
from owl._reach.places import Item
from owl._util.surroundings import surroundings

Finder: TypeAlias = Callable[[bool], Plan]

_MOST_PLANS = 8  # for one function
_DEEPEST = 4  # levels of an argument that can tell one plan from another


class Plans:
    """A function's plans: one for each set of functions and classes among its arguments."""

    def __init__(self, f: Callable[..., Any]) -> None:
        self._f = f
        self._plans: dict[Hashable, Plan] = {}
        self.for_data: Finder = partial(self._plan, None, [], [])

    @cached_property
    def function(self) -> Callable[..., Any]:
        """What to call, which is another function if f is itself NumPy's or SciPy's."""
        return stand_in(self._f)  # type: ignore[no-any-return]

    def finder(self, arguments: tuple[Any, ...]) -> Finder:
        """Say how to find the plan for a call with these arguments."""
        roots, marks = [], []
        for x in arguments:
            if not is_data(x) and (own := _marks(x, _DEEPEST)):
                roots.append(x)
                marks += own
        return partial(self._plan, frozenset(map(id, marks)) or None, roots, marks)

    def _plan(self, key: Hashable, roots: list[Any], marks: list[Any], is_stale: bool) -> Plan:
        plan = self._plans.get(key)
        if is_stale or plan is None or plan.guard.read() is None:
            plan = Plan([self._f, *roots])
            plan.kept = marks
            self._plans = dict([*self._plans.items(), (key, plan)][-_MOST_PLANS:])
        return plan


def _marks(x: Any, depth: int) -> list[Any]:
    """List the objects in an argument whose identity decides which code it leads to."""
    kind: type = type(x)
    if kind is FunctionType:  # a new closure of the same code needs no new plan
        held = [attribute_of(cell, "cell_contents") for cell in x.__closure__ or ()]
        return [x.__code__, *_marks_in(x, [*held, *(x.__defaults__ or ())], depth)]
    if kind is MethodType:
        return _marks_in(x.__self__, (x.__func__, x.__self__), depth)
    if kind is partial:
        return _marks_in(x, (x.func, *x.args, *x.keywords.values()), depth)
    if issubclass(kind, type | ModuleType):
        return [x]
    if issubclass(kind, dict | list | tuple):
        items = dict.values(x) if issubclass(kind, dict) else x
        return [kind] * is_adapted(kind.__module__) + _marks_in(x, items, depth)
    if is_adapted(kind.__module__) or kind.__name__.endswith("Namespace"):
        members = attribute_of(x, "__dict__")
        return [kind, *_marks_in(x, members.values() if type(members) is dict else (), depth)]
    return [x] * (callable(x) or is_scipys(kind))


def _marks_in(holder: Any, parts: Any, depth: int) -> list[Any]:
    marks: list[Any] = []
    for x in list(parts) if depth and not set(map(type, parts)) <= {float, int, str} else ():
        if not is_data(x):
            marks += _marks(x, depth - 1)
            if may_stand_in(x) and stand_in(x) is not x:
                marks.append(holder)  # which has a place to swap
    return marks


class Adaptation:
    """Makes the swaps of some plans for the time of a block.

    Each of the `finders` gives a plan. It is told whether the one that it last gave is out of date.
    """

    def __init__(self, *finders: Finder) -> None:
        self._finders = list(finders)
        self._engaged: list[Swap] = []
        self._plans: list[Plan] = []
        self.is_running = False  # a task that copied its context may outlive the block

    def __enter__(self) -> None:
        self._outer = surroundings.get()
        self._token = surroundings.set(self)
        try:
            for find in self._finders:
                self._engage(find)
        except BaseException:
            self.__exit__()
            raise
        self.is_running = True

    def __exit__(self, *_: object) -> None:
        self.is_running = False
        with LOCK:
            release(self._engaged)
        surroundings.reset(self._token)

    def __call__(self) -> "Adaptation":
        """Make the same swaps, and those of the calls round this one, for a later block."""
        outer = self._outer()._finders if self._outer else []
        return Adaptation(*dict.fromkeys([*outer, *self._finders]))

    def _engage(self, find: Finder) -> bool:
        """Make a plan's swaps, and tell whether they were still to be made."""
        plan = find(False)
        if plan in self._plans:
            return False
        while not self._has_made(plan.swaps):
            plan = find(True)
        self._plans.append(plan)
        while plan.has_imports and not self._has_made([swap_at(_import_place(), _importing)]):
            pass  # another thread has put its own function there
        return True

    def _has_made(self, swaps: list[Any]) -> bool:
        with LOCK:
            return engage(swaps, self._engaged)

    def adapt_import(self, module: ModuleType, names: tuple[str, ...]) -> None:
        """Adapt a module that the code has just imported, and what it takes from it."""
        plans, named = self._plans[0].imported, self._plans[0].named

        def find(is_stale: bool) -> Plan:
            plan = plans.get((module, names))
            if is_stale or plan is None or plan.guard.read() is None:
                plan = plans[module, names] = Plan([module], {*named, *names})
                named.update(plan.named)
            return plan

        if self._engage(find):
            self._finders.append(find)


def _import_place() -> Item:
    return Item(None, vars(builtins), "__import__", "", None)


def _importing(original: Callable[..., ModuleType]) -> Callable[..., ModuleType]:
    """Make an ``__import__`` that serves the import statements inside adapted functions."""

    def adapted_import(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        module = original(name, globals, locals, fromlist, level)
        is_in_function = globals is not None and locals is None
        adaptation = surroundings.get()
        if adaptation is None or not is_in_function or not is_adapted(globals.get("__name__")):
            return module
        if is_adapted(getattr(module, "__name__", "")) and adaptation.is_running:
            adaptation.adapt_import(module, (*name.split("."), *(fromlist or ())))
        return stand_in(module)  # type: ignore[no-any-return]

    return adapted_import
