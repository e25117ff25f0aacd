"""The names that a piece of code looks up."""

import dis
import itertools
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

# Stands among the attributes of code that computes their names.
ANY_ATTRIBUTE = "*"

_BY_NAME = frozenset({"getattr", "hasattr", "setattr", "delattr"})
_REFLECTIVE = _BY_NAME | {
    *"vars dir eval exec globals __dict__ __getattribute__ attrgetter methodcaller".split(),
    *"asdict astuple getmembers dumps".split(),
}
# Through these, code can make an object of a class that it doesn't name.
_CONSTRUCTING = frozenset({"type", "__class__", "replace"})
_NUMERIC_TYPES = frozenset({"float", "complex", "ndarray", "float64", "float32"})
CONSTRUCTORS = ("__new__", "__init__", "__post_init__")


class Names(NamedTuple):
    """What some code, and the functions defined in it, may read or write."""

    variables: tuple[str, ...]  # global ones
    attributes: tuple[str, ...]
    imports: tuple[str, ...]  # with a dot in front for each relative level
    handles_errors: bool  # whether it has an ``except`` clause
    tests_types: bool  # as ``type(x) is float`` does, which no placeholder passes


@lru_cache(4096)
def names_in(code: CodeType) -> Names:
    """Read the names from the bytecode."""
    variables: list[str] = []
    attributes: list[str] = []
    imports: list[str] = []
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for i, step in enumerate(steps):
        operation, name = step.opname, step.argval
        if operation == "IMPORT_NAME":
            module = "." * steps[i - 2].argval + name
            imports += [module.split(".")[0] or module, module]
            attributes += name.split(".")[1:]
        elif step.opcode in dis.hasname:
            if not ("ATTR" in operation or operation in ("LOAD_METHOD", "IMPORT_FROM")):
                variables.append(name)
            elif code.co_name not in CONSTRUCTORS or not _initialises(code, steps[i - 1], step):
                attributes.append(name)
            if name in _REFLECTIVE:
                spelled = _spelled_out(steps[i + 1 : i + 7]) if name in _BY_NAME else None
                attributes.append(spelled or ANY_ATTRIBUTE)
            elif name in _CONSTRUCTING:
                attributes += CONSTRUCTORS
        elif operation == "MATCH_CLASS":
            attributes.append(ANY_ATTRIBUTE)
        elif operation == "CONTAINS_OP" or (operation == "COMPARE_OP" and name in ("==", "!=")):
            attributes.append("__eq__")
    # Such a clause tests the error, or else drops it. A ``with`` or a ``finally`` does neither.
    handles_errors = any(
        "CHECK_E" in step.opname or (before.opname, step.opname) == ("PUSH_EXC_INFO", "POP_TOP")
        for before, step in itertools.pairwise(steps)
    )
    tests_types = "type" in variables and _tests_types(steps)
    for inner in (names_in(x) for x in code.co_consts if isinstance(x, CodeType)):
        variables += inner.variables
        attributes += inner.attributes
        imports += inner.imports
        handles_errors |= inner.handles_errors
        tests_types |= inner.tests_types
    unique = (tuple(dict.fromkeys(names)) for names in (variables, attributes, imports))
    return Names(next(unique), next(unique), next(unique), handles_errors, tests_types)


def _tests_types(steps: list[dis.Instruction]) -> bool:
    """Look for a comparison that names both ``type`` and a type of arrays or numbers."""
    named = [(step.argval, _span(step)) for step in steps if step.opcode in dis.hasname]
    for step in steps:
        if step.opname in ("IS_OP", "COMPARE_OP", "CONTAINS_OP"):
            start, end = _span(step)
            names = {name for name, (first, last) in named if start <= first and last <= end}
            if "type" in names and names & _NUMERIC_TYPES:
                return True
    return False


def _span(step: dis.Instruction) -> tuple[tuple[int, int], tuple[int, int]]:
    """Return the line and the column at which an instruction's expression starts, and ends."""
    line, last_line, column, last_column = (x or 0 for x in step.positions or [0] * 4)
    return (line, column), (last_line, last_column)


def _initialises(code: CodeType, previous: dis.Instruction, step: dis.Instruction) -> bool:
    """Tell whether a constructor sets an attribute of its new object, or calls its base's."""
    if step.opname != "STORE_ATTR":
        return step.argval in CONSTRUCTORS
    target = previous.argval[-1] if isinstance(previous.argval, tuple) else previous.argval
    return "LOAD_FAST" in previous.opname and target == code.co_varnames[0]


def _spelled_out(steps: list[dis.Instruction]) -> str | None:
    """Find the name in ``getattr(a.b, "name", ...)``, given the steps after ``getattr``."""
    rest = [step for step in steps[1:] if step.opname != "LOAD_ATTR"]
    if len(rest) < 2 or rest[0].opname != "LOAD_CONST" or type(rest[0].argval) is not str:
        return None
    ends_call = rest[1].opname in ("PRECALL", "CALL")
    has_default = len(rest) > 2 and rest[2].opname in ("PRECALL", "CALL")
    return rest[0].argval if ends_call or (has_default and "LOAD" in rest[1].opname) else None
