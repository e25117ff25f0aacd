"""Subclasses of SciPy's classes whose methods take traced values, and functions to match.

A *version* is owl's own code for a function, or a class of such methods. A call goes to it only
if a traced value is among the arguments or in the object. Every other call is SciPy's.
"""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from owl._handle import callers
from owl._handle.cell import read
from owl._handle.foreign import holds_tracers
from owl._handle.handle import Traced, wrap
from owl._handle.operands import as_data
from owl._tracing.advice import insisting
from owl._tracing.values import data_if_known, to_numpy, tracing, untraced
from owl.numpy._covering.table import firm, holds_handles, is_traced, not_covered
from owl.numpy._intercept.drop_in import fillable, stand_in_for
from owl.scipy._operands import in_doubles

STAND_INS: dict[type, Any] = {}  # by SciPy's class
VERSIONED: dict[str, list[str]] = {}  # the names that have versions, by SciPy's module

_SPECIAL = "__call__ __getitem__ __init__ __iter__ __len__ __mul__ __pow__ __repr__ __setitem__"


class Version:
    """The base of a class of owl's methods. `_state` names the attributes that may hold handles."""

    _state: ClassVar[tuple[str, ...]] = ()

    if TYPE_CHECKING:  # SciPy's class supplies the other attributes

        def __getattr__(self, name: str) -> Any: ...


class _StandIn(type):
    """The type of a class that passes for SciPy's. A user's subclass of that is an ordinary one."""

    def __instancecheck__(cls, x: Any) -> bool:
        return issubclass(type(x), cls)

    def __subclasscheck__(cls, kind: type) -> bool:
        return vars(cls).get("_original", cls) in kind.__mro__


def stored_as(name: str) -> Any:
    """Make an attribute that keeps a handle as it is, where SciPy's would convert it."""

    def store(self: Any, x: Any) -> None:
        setattr(self, name, _unwrapped(x) if not _has_tracers(x) else numbers(x))

    def load(self: Any) -> Any:
        if hasattr(self, name):
            return getattr(self, name)
        # `adapt` has lent this class to an object of SciPy's, which before 1.17 used no underscore.
        slot = getattr(self._original, name[1:], None)
        return slot.__get__(self) if slot else vars(self)[name[1:]]

    return property(load, store)


def numbers(x: Any) -> Any:
    """Read an argument by position, as ``np.asarray`` would. Only a traced one gets a handle."""
    x = wrap(as_data(x))
    return firm(x) if isinstance(x, Traced) or not np.isscalar(x) else np.asarray(x)[()]


def doubles(x: Any) -> Any:
    """Like `numbers`, in double precision."""
    return numbers(in_doubles(numbers(x)))


def known(x: Any) -> Any:
    """Return an operand's data, or None where it stands for many sets of numbers."""
    return data_if_known(read(x)) if isinstance(x, Traced) else x


def refusal(name: str, cure: str) -> TypeError:
    """Make the error for something that has no version."""
    return TypeError(f"owl can't trace {name}; {cure}")


def adopted(x: Any) -> Any:
    """Give one of SciPy's objects the class that stands in for its own. It shares the arrays."""
    if type(x) is tuple:
        return tuple(map(adopted, x))
    if (kind := STAND_INS.get(type(x))) is None:
        return x
    twin, state = kind.__new__(kind), x.__getstate__()
    if hasattr(twin, "__setstate__"):
        twin.__setstate__(state)
        return twin
    for members in state if isinstance(state, tuple) else [state]:  # a dict, and one of slots
        for name, value in (members or {}).items():
            setattr(twin, name, value)
    return twin


def _has_tracers(x: Any, *, looks_inside: bool = True) -> bool:
    if isinstance(x, Traced):
        return is_traced(x)
    if isinstance(x, Version):
        parts = [getattr(x, name, None) for name in x._state]
        return holds_handles(parts) or any(_has_tracers(y) for y in parts if isinstance(y, Version))
    if type(x) is np.ndarray:
        return x.dtype == object and any(map(_has_tracers, x.flat))
    if isinstance(x, list | tuple):
        return looks_inside and any(map(_has_tracers, x))
    return looks_inside and type(x) is not float and holds_tracers(x)  # a Series, say


def _unwrapped(x: Any) -> Any:
    if type(x) in (list, tuple) and holds_handles(x):
        return type(x)(map(_unwrapped, x))
    return to_numpy(read(x)).copy() if isinstance(x, Traced) else x


def _function_for(original: Callable[..., Any], version: Callable[..., Any]) -> Callable[..., Any]:
    """Make the function that chooses between SciPy's and owl's version of it."""

    @wraps(original)
    def function(*args: Any, **kwargs: Any) -> Any:
        given, is_tracing = (*args, *kwargs.values()), tracing.get() is not None
        if any(_has_tracers(x, looks_inside=is_tracing) for x in given):
            return version(*args, **kwargs)
        if not is_tracing:
            return adopted(original(*args, **kwargs))
        if any(map(inspect.isfunction, given)):  # a metric, which may capture traced values
            return version(*args, **kwargs)
        named = {name: _unwrapped(x) for name, x in kwargs.items()}
        with untraced():  # so that the methods which SciPy calls give plain arrays
            result = adopted(original(*_unwrapped(args), **named))
        return result if callers.is_library() else fillable(result, given)

    return function


def _refuse(name: str, *args: Any, **kwargs: Any) -> None:
    raise not_covered(name)


def _attempting(original: Callable[..., Any], name: str) -> Callable[..., Any]:
    """Name a function that has no version if it fails on traced values. Some plain Python won't."""

    @wraps(original)
    def function(*args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
            if not any(map(_has_tracers, (*args, *kwargs.values()))):
                raise
            raise insisting(not_covered(name)) from error

    return function


def _class_for(original: Any, version: type[Version], module: str) -> Any:
    """Make the subclass of SciPy's class that a drop-in offers. It refuses what `version` lacks."""
    members = {"__module__": module, "__doc__": original.__doc__, "_original": original}
    for name in (x for x in dir(original) if x[0] != "_" or x in _SPECIAL.split()):
        theirs = inspect.getattr_static(original, name)
        if not inspect.isroutine(getattr(original, name)) or theirs is vars(object).get(name):
            continue
        ours = next((vars(x)[name] for x in version.__mro__[:-1] if name in vars(x)), None)
        if isinstance(ours, staticmethod):  # which some versions of SciPy make a class method
            theirs = staticmethod(getattr(original, name))
        ours = getattr(ours, "__func__", ours) or partial(_refuse, f"{original.__name__}.{name}")
        method = _function_for(getattr(theirs, "__func__", theirs), ours)
        members[name] = type(theirs)(method) if hasattr(theirs, "__func__") else method
    STAND_INS[original] = _StandIn(original.__name__, (version, original), members)
    return STAND_INS[original]


def offer(namespace: dict[str, Any], versions: dict[str, Any]) -> None:
    """Make a drop-in of the module with this namespace, given owl's versions by their names.

    A function whose version is None refuses traced values, but the objects that it makes take them.
    """
    own = namespace["__name__"]
    original = import_module(own.removeprefix("owl."))
    for name, version in versions.items():
        if (theirs := getattr(original, name, None)) is None:  # in an older SciPy
            continue
        if isinstance(version, type):
            namespace[name] = _class_for(theirs, version, own)
        else:
            namespace[name] = _function_for(
                theirs, version or partial(_refuse, f"{original.__name__}.{name}")
            )
            namespace[name].__module__ = own  # where pickle will look for it
    VERSIONED[original.__name__] = [name for name in versions if versions[name]]
    from_table = stand_in_for(original.__name__, namespace)

    def attribute(name: str) -> Any:
        found = from_table(name)
        if inspect.isfunction(found) and found is getattr(original, name):
            found = namespace[name] = _attempting(found, f"{original.__name__}.{name}")
            found.__module__ = own
        return found

    namespace["__getattr__"] = attribute
