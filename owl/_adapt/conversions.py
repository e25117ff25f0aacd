"""Make a copy of some code in which calls of ``float``, ``np.float64`` and the like keep a tracer.

These are classes, which code also compares, subclasses and passes as dtypes. So their names must
keep their meaning, and only a load whose value is to be called is replaced. The same is done for
some `methods`. And ``is np.add`` is made to hold for the original as well as for its stand-in.
"""

import dis
import linecache
from functools import lru_cache
from operator import is_
from types import CodeType, ModuleType
from typing import Any, TypeAlias

import numpy as np

from owl._adapt.flows import VERDICTS, judge_caller
from owl._adapt.listing import Listing
from owl._adapt.methods import methods_for
from owl._adapt.numbers import as_complex, as_float, as_numpy_scalar
from owl._adapt.source import parsed
from owl._adapt.stand_ins import stand_in
from owl._core.runtime.rebinding import Gate
from owl._handle.handle import Traced, plain_class
from owl._tracing.values import tracing

_SCALARS = (np.float32, np.float64, np.complex64, np.complex128)

# The globals that are NumPy, or a class that has a gate, each with the id of that.
_Meanings: TypeAlias = tuple[tuple[str, int], ...]


def _type(x: Any, *more: Any) -> Any:
    return plain_class(x) if isinstance(x, Traced) and not more else type(x, *more)


# By the id of the class.
_GATES = {
    id(gate.__wrapped__): gate
    for gate in (
        Gate(float, as_float, Traced, tracing),
        Gate(complex, as_complex, Traced, tracing),
        Gate(type, _type, Traced, tracing),
        Gate(np.ndarray, np.ndarray, Traced, tracing, judge_caller, VERDICTS),
        *(Gate(kind, as_numpy_scalar(kind), Traced, tracing) for kind in _SCALARS),
    )
}
_IN_NUMPY = {name: _GATES[id(x)] for name, x in vars(np).items() if id(x) in _GATES}
_NUMPY = type("numpy", (), _IN_NUMPY)  # stands for the module where one of those is called
_BUILTINS = {kind.__name__: kind for kind in (float, complex, type)}


class _Either:
    """Contains one of NumPy's functions, and its stand-in."""

    def __init__(self, original: Any) -> None:
        self._original = original

    def __contains__(self, x: object) -> bool:
        return x is self._original or x is stand_in(self._original)


def converting(code: CodeType, variables: dict[str, Any]) -> CodeType:
    """Give the code to run in the place of a function's, which has these globals."""
    meanings = []
    for name in _globals_in(code):
        value: Any = variables.get(name, _BUILTINS.get(name))
        if type(value) is ModuleType and vars(value).get("__name__") in ("numpy", "owl.numpy"):
            meanings.append((name, id(np)))
        elif id(value) in _GATES and (name == value.__name__ or _stays(name, code, variables)):
            meanings.append((name, id(value)))
    return _converted(code, id(code), tuple(meanings))


def converting_defaults(code: CodeType, defaults: Any) -> Any:
    """Give a function's ``__defaults__``, with a gate for each class that it only calls."""
    defaults = stand_in(defaults)
    if not defaults or _GATES.keys().isdisjoint(map(id, defaults)):
        return defaults
    listing, names = Listing(code), code.co_varnames[: code.co_argcount][::-1]
    gated = [
        _GATES[id(x)] if id(x) in _GATES and x is not type and listing.only_calls(name) else x
        for name, x in zip(names, defaults[::-1], strict=False)
    ][::-1]
    return defaults if all(map(is_, gated, defaults)) else tuple(gated)


def _stays(name: str, code: CodeType, variables: dict[str, Any]) -> bool:
    """Tell whether no function in its file assigns to a global."""
    source = parsed("".join(linecache.getlines(code.co_filename, variables)))
    return name not in source.assigned_globals


@lru_cache(8192)
def _globals_in(code: CodeType) -> list[str]:
    inner = (_globals_in(x) for x in code.co_consts if isinstance(x, CodeType))
    return sorted(set(code.co_names).union(*inner))


@lru_cache(8192)
def _converted(code: CodeType, _: int, meanings: _Meanings) -> CodeType:
    """Replace the loads. Equal code may be from another file, so the cache goes by the id too."""
    constants = [
        _converted(x, id(x), meanings) if isinstance(x, CodeType) else x for x in code.co_consts
    ]
    meant = {name: meaning for name, meaning in meanings if name in code.co_names}
    if all(map(is_, constants, code.co_consts)) and not _may_change(code, meant):
        return code
    listing, methods = Listing(code), methods_for(code)
    for i, step in enumerate(listing.steps):
        if listing.loads_a_method(i) and step.argval in methods:
            listing.replace_method(i, methods[step.argval])
        elif step.opname == "LOAD_GLOBAL" and step.argval in meant:
            _convert_global(listing, i, meant[step.argval])
    return listing.rewritten(constants)


def _may_change(code: CodeType, meant: dict[str, int]) -> bool:
    """Tell cheaply whether the instructions are worth reading."""
    names = set(code.co_names)
    if names & methods_for(code).keys() or set(meant.values()) - {id(np)}:
        return True
    return bool(meant and (names & _IN_NUMPY.keys() or dis.opmap["IS_OP"] in code.co_code[::2]))


def _convert_global(listing: Listing, i: int, meaning: int) -> None:
    if meaning == id(type):  # unless it is compared, it may be called for a new object
        if listing.is_called(i, i) and listing.is_compared_call(i):
            listing.replace_global(i, _GATES[meaning])
    elif meaning != id(np):
        if _is_for_calls(listing, i, i):
            listing.replace_global(i, _GATES[meaning].as_builtin())
    elif (name := listing.attribute_after(i)) in _IN_NUMPY:
        if _is_for_calls(listing, i, i + 1):
            listing.replace_global(i, _NUMPY)
    elif name and listing.is_tested_for_identity(i) and callable(original := vars(np).get(name)):
        listing.replace_identity_test(i, _Either(original))


def _is_for_calls(listing: Listing, first: int, last: int) -> bool:
    """Tell whether what some steps load is called, at once or as in ``convert = float``."""
    variable = listing.variable_after(last)
    return listing.only_calls(variable) if variable else listing.is_called(first, last)
