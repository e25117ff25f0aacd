"""The names that a piece of code looks up."""

import dis
import enum
import itertools
import re
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any, NamedTuple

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
_DATES = frozenset({"Timestamp", "Period", "datetime64", "to_datetime"})
_FILLERS = ("EXTENDED_ARG", "NOP")
_OPERANDS = ("LOAD_FAST", "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_CONST")
_FORMAT_FIELD = re.compile(r"\.(\w+)(?=[^{]*})")  # as in "{0.name}"
CONSTRUCTORS = ("__new__", "__init__", "__post_init__")


class Names(NamedTuple):
    """What some code, and the functions defined in it, may read or write."""

    variables: tuple[str, ...]  # global ones
    attributes: tuple[str, ...]
    imports: tuple[str, ...]  # with a dot in front for each relative level
    # A name with the key in ``name["key"]`` or ``name.get("key")``, or with None for any other use.
    lookups: tuple[tuple[str, str | None], ...]
    opened: tuple[str, ...]  # the globals in ``getattr(name, computed)``
    habits: tuple["Habit", ...]


class Habit(enum.Enum):
    """What code may do that a graph must allow for. An obstacle's value follows a name."""

    HANDLES_ERRORS = enum.auto()
    TESTS_IDENTITY = enum.auto()  # as in ``a is b``, which two arguments may pass
    TESTS_TYPES = "tests a type(...) in `{}`; use isinstance"
    TRAPS_ARITHMETIC = "has NumPy raise errors in `{}`, where a graph gives inf or NaN"
    READS_THE_TIME = "reads the time in `{}`"


@lru_cache(4096)
def names_in(code: CodeType) -> Names:
    """Read the names from the bytecode."""
    variables: list[str] = []
    attributes: list[str] = []
    imports: list[str] = []
    opened: list[str] = []
    steps = [step for step in dis.get_instructions(code) if step.opname not in _FILLERS]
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
            if name in _BY_NAME and (spelled := _spelled_out(steps[i + 1 : i + 7])):
                attributes.append(spelled)
            elif name == "getattr" and _is_lone_global(*steps[i + 1 : i + 3]):
                opened.append(steps[i + 1].argval)
            elif name in _REFLECTIVE and not (_forwards(code, steps, i) or _fills(code, steps, i)):
                attributes.append(ANY_ATTRIBUTE)
            elif name in _CONSTRUCTING:
                attributes += CONSTRUCTORS
        elif operation == "MATCH_CLASS":
            attributes.append(ANY_ATTRIBUTE)
        elif operation == "CONTAINS_OP" or (operation == "COMPARE_OP" and name in ("==", "!=")):
            attributes.append("__eq__")
    used = {step.argval for step in steps if step.opcode in dis.hasname}
    attributes += [name for name in code.co_names if name not in used]  # `adapt` calls it instead
    texts = [x for x in code.co_consts if type(x) is str]
    fields = [name for x in texts for name in _FORMAT_FIELD.findall(x)] * ("format" in attributes)
    habits = _habits(steps, {*variables, *attributes}, texts)
    lookups = [*_lookups(steps), *((name, None) for name in fields)]
    own = (variables, attributes + fields, imports, lookups, opened, habits)
    inner = [names_in(x) for x in code.co_consts if isinstance(x, CodeType)]
    columns: Any = zip(own, *inner, strict=True)
    return Names(*(tuple(dict.fromkeys(itertools.chain(*column))) for column in columns))


def _habits(steps: list[dis.Instruction], names: set[str], texts: list[str]) -> Iterator[Habit]:
    # Such a clause tests the error, or else drops it. A ``with`` or a ``finally`` does neither.
    if "suppress" in names or any(
        "CHECK_E" in step.opname or (before.opname, step.opname) == ("PUSH_EXC_INFO", "POP_TOP")
        for before, step in itertools.pairwise(steps)
    ):
        yield Habit.HANDLES_ERRORS
    if any(x.opname == "IS_OP" and _may_be_arrays(parts_of(x, steps)) for x in steps):
        yield Habit.TESTS_IDENTITY
    if "type" in names and _tests_types(steps):
        yield Habit.TESTS_TYPES
    if "raise" in texts and names & {"errstate", "seterr"}:
        yield Habit.TRAPS_ARITHMETIC
    # These are compiled code, whose calls Python's hooks don't see.
    if names & _DATES and {"now", "today", "utcnow"}.intersection([*names, *texts]):
        yield Habit.READS_THE_TIME


def _lookups(steps: list[dis.Instruction]) -> Iterator[tuple[str, str | None]]:
    for i, step in enumerate(steps):
        is_load = step.opname.startswith("LOAD") and step.opname != "LOAD_CLOSURE"
        if step.opname == "IMPORT_FROM" or (is_load and step.opcode in dis.hasname + dis.hasfree):
            yield step.argval, _key_in(steps[i + 1 : i + 5]) if is_load else None
            if step.argval in _BY_NAME and (spelled := _spelled_out(steps[i + 1 : i + 7])):
                yield spelled, None


def _key_in(steps: list[dis.Instruction]) -> str | None:
    """Find the key in ``["key"]`` or ``.get("key", simple)``, if some steps start with either."""
    is_get = bool(steps) and steps[0].argval == "get" and steps[0].opcode in dis.hasname
    if len(steps) < is_get + 2:
        return None
    key, *rest = steps[is_get:]
    if key.opname != "LOAD_CONST" or type(key.argval) is not str:
        return None
    if not is_get:
        return key.argval if rest[0].opname == "BINARY_SUBSCR" or rest[0].argrepr == "[]" else None
    calls = ["CALL" in x.opname and x.arg == count for count, x in enumerate(rest, 1)]
    return key.argval if calls[0] or (any(calls) and "LOAD" in rest[0].opname) else None


def _forwards(code: CodeType, steps: list[dis.Instruction], i: int) -> bool:
    """Tell whether step i begins ``getattr(self.inner, name)`` in a ``__getattr__``.

    That reaches only what other code names.
    """
    if (code.co_name, code.co_argcount, steps[i].argval) != ("__getattr__", 2, "getattr"):
        return False
    own, name = code.co_varnames[:2]
    parts = [x for x in steps[i + 1 : i + 8] if x.opname not in ("LOAD_ATTR", "PRECALL")][:3]
    is_assigned = any("STORE" in x.opname and name in str(x.argval) for x in steps)
    is_call = [x.opname[:9] for x in parts] == ["LOAD_FAST", "LOAD_FAST", "CALL"]
    return is_call and [x.argval for x in parts] == [own, name, 2] and not is_assigned


def _fills(code: CodeType, steps: list[dis.Instruction], i: int) -> bool:
    """Tell whether step i is in ``vars(self).update`` or ``self.__dict__.update`` in __init__."""
    if code.co_name != "__init__":
        return False
    own = code.co_varnames[:1]
    names = tuple(x.argval for x in steps[i - 1 : i + 5] if x.opname.startswith("LOAD"))
    return names[:3] == (*own, "__dict__", "update") or (
        steps[i].argval == "vars" and names[-3:] == ("vars", *own, "update")
    )


def _is_lone_global(*steps: dis.Instruction) -> bool:
    """Tell whether an argument is a global and no more, given its first step and the next."""
    names = [step.opname for step in steps]
    return len(names) == 2 and names[0] == "LOAD_GLOBAL" and names[1].startswith(_OPERANDS)


def _tests_types(steps: list[dis.Instruction]) -> bool:
    """Look for a comparison that names both ``type`` and a type of arrays or numbers."""
    for step in steps:
        if step.opname in ("IS_OP", "COMPARE_OP", "CONTAINS_OP"):
            names = {x.argval for x in parts_of(step, steps) if x.opcode in dis.hasname}
            if "type" in names and names & _NUMERIC_TYPES:
                return True
    return False


def _may_be_arrays(parts: list[dis.Instruction]) -> bool:
    """Tell whether an ``is`` has no constant, class or member of an Enum on either side."""
    names = [str(x.argval) for x in parts if x.opname.startswith("LOAD")]
    is_class = any(name.startswith("__") or name in ("type", "cls") for name in names)
    is_member = any(x.opname == "LOAD_ATTR" and x.argval.isupper() for x in parts)
    return not (is_class or is_member or parts[-2:][0].opname == "LOAD_CONST")


def parts_of(step: dis.Instruction, steps: list[dis.Instruction]) -> list[dis.Instruction]:
    """List the instructions of an expression, given the last of them."""
    start, end = span(step)
    before = (x for x in steps if x.offset <= step.offset)
    return [x for x in before if start <= span(x)[0] and span(x)[1] <= end]


def span(step: dis.Instruction) -> tuple[tuple[int, int], tuple[int, int]]:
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


def is_seeding(frame: FrameType) -> bool:
    """Tell whether a frame is at ``RandomState(n)``, which takes entropy only to drop it."""
    steps = (x for x in dis.get_instructions(frame.f_code) if x.offset <= frame.f_lasti)
    loads = [x for x in steps if x.opname.startswith("LOAD")][-2:]
    if len(loads) < 2 or loads[0].argval != "RandomState":
        return False
    seed = loads[1].argval
    if "CONST" not in loads[1].opname and "INT" not in loads[1].opname:
        seed = frame.f_locals.get(seed, frame.f_globals.get(seed))
    return isinstance(seed, int)
