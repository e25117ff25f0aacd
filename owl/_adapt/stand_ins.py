"""Find what is to stand in for a module, a function or an object of NumPy, SciPy or ``math``."""

import sys
import warnings
from collections import defaultdict
from functools import cache, lru_cache, partial
from importlib import import_module
from types import MethodType, ModuleType
from typing import Any

import numpy as np

from owl._adapt import numbers
from owl._adapt.flows import VERDICTS, judge_caller
from owl._adapt.scope import is_replaced, is_scipys
from owl._core.runtime.rebinding import Gate
from owl._handle.handle import Traced
from owl._reach.kinds import is_atom
from owl._tracing.values import tracing
from owl.numpy._intercept.drop_in import passes_plain_data_on
from owl.scipy._stand_ins import STAND_INS

_UFUNC_METHODS = ("accumulate", "at", "outer", "reduce", "reduceat")
_DEEPEST = 8  # levels of tuples, beyond which they are taken for data, such as a linked list

# By the id of the original, which is kept so that the id stays its own.
_known: dict[int, tuple[Any, Any]] = {}


def stand_in(value: Any, depth: int = _DEEPEST) -> Any:
    """Give what adapted code should find in the place of a value. Most values are their own."""
    kind: type = type(value)
    if known := _known.get(id(value)):
        return known[1]
    if is_atom(value) or kind in (Gate, np.ndarray, list, dict):
        return value
    if issubclass(kind, ModuleType):
        return _for_module(value)
    if kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_make")):
        items = [stand_in(x, depth - 1) for x in value] if depth else value
        return value if _are_same(items, value) else tuple.__new__(kind, items)
    if kind is staticmethod:
        return value if (f := stand_in(value.__func__)) is value.__func__ else staticmethod(f)
    if kind is partial:
        old: list[Any] = [value.func, *value.args, *value.keywords.values()]
        if _are_same(new := list(map(stand_in, old)), old):
            return value
        count = 1 + len(value.args)
        return partial(new[0], *new[1:count], **dict(zip(value.keywords, new[count:], strict=True)))
    if kind is MethodType and (owner := stand_in(value.__self__)) is not value.__self__:
        return getattr(owner, value.__name__, value)
    if kind is MethodType and is_scipys(type(value.__self__)):  # whose class is swapped in place
        method: Any = getattr(class_standing_in(type(value.__self__)), value.__name__, None)
        if getattr(method, "__wrapped__", None) is value.__func__:
            return MethodType(method, value.__self__)
    if not (callable(value) or is_replaced(kind.__module__)):
        return value
    found = numbers.FUNCTIONS.get(id(value)) or _from_drop_in(value)
    if found is value and str(kind.__module__).startswith("scipy.stats."):  # a frozen distribution
        return import_module("owl.scipy._stats.stand_ins").adopted(value)
    return found


def class_standing_in(kind: type) -> type:
    """Give the class with which one of SciPy's objects, such as a spline, takes traced values."""
    stand_in(kind)  # which loads its drop-in
    return STAND_INS.get(kind, kind)  # type: ignore[no-any-return]


def _are_same(new: Any, old: Any) -> bool:
    return all(a is b for a, b in zip(new, old, strict=True))


def _is_public(module: Any) -> bool:
    return is_replaced(module) and "._" not in module and not module.startswith("numpy.random")


def _for_module(original: ModuleType) -> Any:
    name = vars(original).get("__name__")
    if not _is_public(name) or vars(original).get("__loader__") is stand_in:
        return original

    def attribute(key: str) -> Any:
        found = getattr(original, key)
        found = vars(view)[key] = found if key.startswith("__") else stand_in(found)
        return found

    view = ModuleType(str(name), original.__doc__)
    vars(view).update(__getattr__=attribute, __dir__=partial(dir, original), __loader__=stand_in)
    vars(view).update(__spec__=original.__spec__, __package__=original.__package__)
    if name in ("math", "cmath"):  # Python finds names sooner in a module without __getattr__
        del vars(view)["__getattr__"]
        vars(view).update({key: attribute(key) for key in vars(original) if key != "__loader__"})
    if sys.modules.get(view.__name__) is not original:  # a compiled function's own overlay
        return view
    return _kept(original, view)


def _kept(original: Any, found: Any) -> Any:
    return _known.setdefault(id(original), (original, found))[1]


@lru_cache(1)
def _public_names(modules_loaded: int) -> dict[int, list[tuple[str, str]]]:
    """List the modules and the names under which the libraries offer each object, by its id."""
    names = defaultdict(list)
    for module in sorted(filter(_is_public, list(sys.modules)), key=len):
        if module not in ("math", "cmath"):
            for name, value in list(getattr(sys.modules.get(module), "__dict__", {}).items()):
                if not name.startswith("_"):
                    names[id(value)].append((module, name))
    return names


@cache
def _drop_in(module: str) -> ModuleType | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            found = import_module(f"owl.{module}")
    except ImportError:
        return None
    return None if found is sys.modules[module] else found


def _from_drop_in(value: Any) -> Any:
    names = _public_names(len(sys.modules)).get(id(value), [])
    home = str(getattr(value, "__module__", "")) if names else ""
    for module, name in names:  # but not those that only import it, whose drop-ins need not load
        is_at_home = module == names[0][0] or home.startswith(module)
        if is_at_home and vars(sys.modules[module]).get(name) is value:
            version = getattr(_drop_in(module), name, value)
            if version is not value:
                return _kept(value, _gated(value, version))
    return value


def _gated(original: Any, version: Any) -> Any:
    """Spare plain data the way through a drop-in that would only put the result in a handle."""
    if not passes_plain_data_on(version):
        return version
    gate = Gate(original, version, Traced, tracing, judge_caller, VERDICTS)
    for name in _UFUNC_METHODS if isinstance(original, np.ufunc) else ():
        setattr(gate, name, _gated(getattr(original, name), getattr(version, name)))
    return gate
