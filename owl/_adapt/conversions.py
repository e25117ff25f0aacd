"""Make a copy of some code in which calls of ``float``, ``np.float64`` and the like keep a tracer.

These are classes, which code also compares, subclasses and passes as dtypes. So their names must
keep their meaning, and only the instruction that loads one in order to call it is replaced. A
constant takes its place, in as many bytes, so no jump or table changes. The same is done for two
methods of plain arrays: ``copy``, which may make a buffer, and ``dot``, which NumPy doesn't
hand over.
"""

import dis
import sys
from functools import lru_cache
from operator import is_
from types import CodeType
from typing import Any, TypeAlias

import numpy as np

from owl._adapt.flows import VERDICTS, judge_caller
from owl._adapt.numbers import as_complex, as_float, as_numpy_scalar
from owl._core.runtime.rebinding import Gate
from owl._handle.handle import Traced, plain_class
from owl._reach.bytecode import span
from owl._tracing.values import tracing

_SCALARS = (np.float32, np.float64, np.complex64, np.complex128)
_COMPARISONS = ("IS_OP", "COMPARE_OP", "CONTAINS_OP")


def _type(x: Any, *more: Any) -> Any:
    return plain_class(x) if isinstance(x, Traced) and not more else type(x, *more)


def _copy(x: Any, /, *args: Any, **kwargs: Any) -> Any:
    return x.copy(*args, **kwargs)


def _dot(x: Any, /, *args: Any, **kwargs: Any) -> Any:
    return np.dot(x, *args, **kwargs) if type(x) is np.ndarray else x.dot(*args, **kwargs)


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
_METHODS = {
    name: Gate(name, version, Traced, tracing, judge_caller, VERDICTS)
    for name, version in (("copy", _copy), ("dot", _dot))
}
NAMES = frozenset({*_BUILTINS, *_IN_NUMPY, *_METHODS})

# A constant to load, and the instructions that go before and after that.
_Replacement: TypeAlias = tuple[Any, list[tuple[str, int]], list[tuple[str, int]]]


def converting(code: CodeType, variables: dict[str, Any]) -> CodeType:
    """Give the code to run in the place of a function's, which has these globals."""
    meanings = []
    for name in sorted(_globals_in(code)):
        value = variables.get(name, _BUILTINS.get(name))
        if id(value) in _GATES:
            meanings.append((name, id(value)))
        elif type(value) is type(np) and value.__name__ in ("numpy", "owl.numpy"):
            meanings.append((name, id(np)))
    return _converted(code, id(code), tuple(meanings))


def _globals_in(code: CodeType) -> set[str]:
    inner = (_globals_in(x) for x in code.co_consts if isinstance(x, CodeType))
    return set(code.co_names).union(*inner)


@lru_cache(4096)
def _converted(code: CodeType, _: int, meanings: tuple[tuple[str, int], ...]) -> CodeType:
    """Replace the loads. Equal code may be from another file, so the cache goes by the id too."""
    constants = [
        _converted(x, id(x), meanings) if isinstance(x, CodeType) else x for x in code.co_consts
    ]
    text = bytearray(code.co_code)
    steps, starts = ([], []) if NAMES.isdisjoint(code.co_names) else _steps_of(code)
    for i in range(len(steps)):
        if found := _method(steps[i]) or _class(steps, i, dict(meanings)):
            constant, before, after = found
            load = [("EXTENDED_ARG", len(constants) >> 8), ("LOAD_CONST", len(constants) & 255)]
            words = [*before, *load, *after]
            words += [("NOP", 0)] * ((starts[i + 1] - starts[i]) // 2 - len(words))
            text[starts[i] : starts[i + 1]] = [x for op, arg in words for x in (dis.opmap[op], arg)]
            constants.append(constant)
    if len(constants) == len(code.co_consts) and all(map(is_, constants, code.co_consts)):
        return code
    return code.replace(co_code=bytes(text), co_consts=tuple(constants))


def _steps_of(code: CodeType) -> tuple[list[dis.Instruction], list[int]]:
    """List the instructions, and the offset at which each starts with its prefixes."""
    steps: list[dis.Instruction] = []
    starts = []
    for step in dis.get_instructions(code):
        if steps and steps[-1].opname == "EXTENDED_ARG":
            steps[-1] = step
        else:
            steps.append(step)
            starts.append(step.offset)
    return steps, starts


def _loads_a_method(step: dis.Instruction) -> bool:
    is_flagged = sys.version_info >= (3, 12) and step.opname == "LOAD_ATTR" and (step.arg or 0) & 1
    return bool(is_flagged) or step.opname == "LOAD_METHOD"


def _awaits_a_call(step: dis.Instruction) -> bool:
    """Tell whether a step follows the load of a function. Before 3.13, it comes first instead."""
    return sys.version_info >= (3, 13) and step.opname == "PUSH_NULL"


def _method(step: dis.Instruction) -> _Replacement | None:
    """Put a gate under the object, where the load would have put its method."""
    if _loads_a_method(step) and step.argval in _METHODS:
        return _METHODS[step.argval], [], [("SWAP", 2)]
    return None


def _class(steps: list[dis.Instruction], i: int, meanings: dict[str, int]) -> _Replacement | None:
    """Replace the load of a class, or of NumPy before one, if that is to be called or mapped."""
    step = steps[i]
    if step.opname != "LOAD_GLOBAL" or (meaning := meanings.get(step.argval)) is None:
        return None
    is_module = meaning == id(np)
    if is_module and not (steps[i + 1].opcode in dis.hasname and steps[i + 1].argval in _IN_NUMPY):
        return None
    last = i + is_module
    is_called = (step.arg or 0) & 1 or _loads_a_method(steps[last])
    if not (is_called or _awaits_a_call(steps[last + 1]) or steps[i - 1].argval == "map"):
        return None
    if meaning == id(type) and not _is_compared(steps, i):  # or it may be called for a new object
        return None
    constant = _NUMPY if is_module else _GATES[meaning]
    slot = [("PUSH_NULL", 0)] * ((step.arg or 0) & 1)  # which such a load pushes too, for a call
    return (constant, [], slot) if sys.version_info >= (3, 13) else (constant, slot, [])


def _is_compared(steps: list[dis.Instruction], i: int) -> bool:
    """Tell whether the call that a step starts is an operand of a comparison, and no more."""
    start, end = span(steps[i])
    enclosing = (x.opname for x in steps[i:] if span(x)[0] <= start and span(x)[1] > end)
    outer = [name for name in enclosing if name != "PRECALL"][1:2]
    return any(name in _COMPARISONS for name in outer)
