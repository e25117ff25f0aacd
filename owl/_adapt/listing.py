"""Read and overwrite a function's instructions. This is all that knows how Pythons lay out a call.

A replacement takes as many bytes as what it replaces, so no jump or table changes.
"""

import dis
import sys
from collections.abc import Iterator
from operator import is_
from types import CodeType
from typing import Any

from owl._reach.bytecode import span

_NULL_FOLLOWS = sys.version_info >= (3, 13)  # a function to be called. Earlier, it goes before it
_COMPARISONS = ("IS_OP", "COMPARE_OP", "CONTAINS_OP")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")


class Listing:
    """The `steps` of some code, without their prefixes and caches."""

    def __init__(self, code: CodeType) -> None:
        self._code, self._text = code, bytearray(code.co_code)
        self._constants: list[Any] = []  # to follow the code's own
        self.steps: list[dis.Instruction] = []
        self._starts: list[int] = []
        self._targets = set(dis.findlabels(code.co_code))  # type: ignore[arg-type]
        for step in dis.get_instructions(code):
            if self.steps and self.steps[-1].opname == "EXTENDED_ARG":
                self.steps[-1] = step
            else:
                self.steps.append(step)
                self._starts.append(step.offset)

    def attribute_after(self, i: int) -> str | None:
        """Name the attribute that is taken of what step i loads, if one is."""
        return self.steps[i + 1].argval if self.steps[i + 1].opname in _ATTRIBUTE_LOADS else None

    def loads_a_method(self, i: int) -> bool:
        step = self.steps[i]
        if sys.version_info >= (3, 12):
            return step.opname == "LOAD_ATTR" and bool((step.arg or 0) & 1)
        return step.opname == "LOAD_METHOD"

    def is_called(self, first: int, last: int) -> bool:
        """Tell whether the name that some steps load is itself called, or is given to ``map``."""
        if self.loads_a_method(last):
            return True
        if self.attribute_after(last):
            return False
        before = self.steps[first - 1]
        if before.argval == "map" and before.opcode in dis.hasname:
            return True
        if _NULL_FOLLOWS:
            return self._pushes_null(last) or self.steps[last + 1].opname == "PUSH_NULL"
        begins_a_call = self._pushes_null(first) or before.opname == "PUSH_NULL"
        return begins_a_call and next(self._enclosing(last), "") not in _COMPARISONS

    def is_compared_call(self, i: int) -> bool:
        """Tell whether the call that step i starts is an operand of a comparison, and no more."""
        outer = self._enclosing(i)
        return "CALL" in outer and next(outer, "") in _COMPARISONS

    def is_tested_for_identity(self, i: int) -> bool:
        """Tell whether steps i and i + 1 are the whole right side of an ``is``."""
        is_entered = not self._targets.isdisjoint(self._starts[i + 1 : i + 3])
        return self.steps[i + 2].opname == "IS_OP" and not is_entered

    def variable_after(self, i: int) -> str | None:
        """Name the function's own variable that what step i loads is assigned to, if it is."""
        step = self.steps[i + 1]
        if not step.opname.startswith(("STORE_FAST", "STORE_DEREF")):
            return None
        name: str = step.argval[0] if type(step.argval) is tuple else step.argval
        return None if name in self._code.co_freevars else name

    def only_calls(self, name: str) -> bool:
        """Tell whether a variable is read only to be called, here and in inner functions."""
        code = self._code
        load = "DEREF" if name in code.co_cellvars + code.co_freevars else "FAST"
        for i, step in enumerate(self.steps):
            if "LOAD" in step.opname and load in step.opname:
                *earlier, last = step.argval if type(step.argval) is tuple else [step.argval]
                if name in earlier and step.opname.startswith("LOAD"):
                    return False
                if name == last and not self.is_called(i, i):
                    return False
        inner = (x for x in code.co_consts if isinstance(x, CodeType) and name in x.co_freevars)
        return all(Listing(x).only_calls(name) for x in inner)

    def replace_global(self, i: int, constant: Any) -> None:
        load, null = self._load(constant), [("PUSH_NULL", 0)] * self._pushes_null(i)
        self._overwrite(i, i, load + null if _NULL_FOLLOWS else null + load)

    def replace_method(self, i: int, function: Any) -> None:
        """Put a function under the object, where the load would have put its method."""
        self._overwrite(i, i, [*self._load(function), ("SWAP", 2)])

    def replace_identity_test(self, i: int, container: Any) -> None:
        """Turn ``is a.b`` into ``in container``, given the step that loads a."""
        test = [("CONTAINS_OP", self.steps[i + 2].arg or 0)]
        cache = [("CACHE", 0)] * (sys.version_info >= (3, 13))
        self._overwrite(i, i + 2, self._load(container) + test + cache)

    def rewritten(self, own_constants: list[Any]) -> CodeType:
        """Give the code with the replacements, and with these in the place of its constants."""
        code = self._code
        if not self._constants and all(map(is_, own_constants, code.co_consts)):
            return code
        return code.replace(co_code=bytes(self._text), co_consts=(*own_constants, *self._constants))

    def _pushes_null(self, i: int) -> bool:
        return self.steps[i].opname == "LOAD_GLOBAL" and bool((self.steps[i].arg or 0) & 1)

    def _enclosing(self, i: int) -> Iterator[str]:
        """Name the later steps of the expressions that step i is a part of."""
        start, end = span(self.steps[i])
        return (x.opname for x in self.steps[i:] if span(x)[0] <= start and span(x)[1] > end)

    def _load(self, constant: Any) -> list[tuple[str, int]]:
        index = len(self._code.co_consts) + len(self._constants)
        self._constants.append(constant)
        prefixes = [("EXTENDED_ARG", index >> bits & 255) for bits in (16, 8) if index >> bits]
        return [*prefixes, ("LOAD_CONST", index & 255)]

    def _overwrite(self, first: int, last: int, words: list[tuple[str, int]]) -> None:
        start, end = self._starts[first], self._starts[last + 1]
        if spare := (end - start) // 2 - len(words):
            words = [*words, ("JUMP_FORWARD", spare - 1), *[("NOP", 0)] * (spare - 1)]
        self._text[start:end] = [x for name, arg in words for x in (dis.opmap[name], arg)]
