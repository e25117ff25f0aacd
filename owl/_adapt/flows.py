"""Tell from its source whether the array that a call makes may have a traced value written to it.

Only such an array needs a handle. Any other stays NumPy's own, which is quicker, and which compiled
code accepts. Values are followed by name, within one file. A mistake can't make a derivative wrong:
a needless handle costs time, and a missing one is an error when the write comes.
"""

import ast
import linecache
import sys
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from types import CodeType
from typing import Any, TypeAlias

import numpy as np

from owl._adapt.constants import Constants, is_constant_data
from owl._adapt.scope import is_adapted
from owl._adapt.source import DESCRIBING, HOLDERS, Source, last_name, parsed
from owl.numpy._intercept.drop_in import fillable

# What these make is usually a buffer, so it is taken for one if it can't be followed to its end.
_MAKERS = frozenset(
    """array diag empty empty_like eye full full_like identity ndarray ones ones_like tile
    zeros zeros_like""".split()
)
_KEEPING_BUFFERS = _MAKERS | {
    "",
    "T",
    "copy",
    "asarray",
    "astype",
    "ravel",
    "reshape",
    "transpose",
    "view",
}
_VIEWING = frozenset(
    """Namespace OrderedDict SimpleNamespace asanyarray asarray ascontiguousarray asfortranarray
    atleast_1d atleast_2d atleast_3d chain copy cycle deepcopy deque dict enumerate expand_dims flip
    iter list moveaxis next ravel replace reshape reversed split squeeze swapaxes transpose tuple
    zip""".split()
)
_REDUCING = frozenset("all any argmax argmin item max mean min prod std sum tolist var".split())
_OF_MEMORY = frozenset(
    "__array_interface__ byteswap ctypes frombuffer memoryview setflags strides tofile".split()
)
_WRITERS = frozenset("at copyto fill_diagonal place put put_along_axis putmask setitem".split())
_WRITING_METHODS = frozenset("__iadd__ __setitem__ fill put".split())
_COLLECTING_METHODS = frozenset("append appendleft extend insert setdefault update".split())
_LIBRARY_METHODS = frozenset(dir(np.ndarray) + dir(np.random.Generator))
_SIMPLE = (ast.Constant, ast.Name, ast.Attribute, ast.operator, ast.unaryop)

VERDICTS: dict[int, Any] = {}  # for each call site, kept here by the gates
_mentions: dict[str, set[str]] = defaultdict(set)  # the files whose adapted code has each name

# An expression that an array goes on to, and whether it is still a buffer. Or else a verdict.
_Step: TypeAlias = tuple[ast.AST, bool] | bool


def note_mentions(file: str, names: Iterable[str]) -> None:
    """Note the names that some adapted code uses, by which other files' arrays may get there."""
    for files in map(_mentions.__getitem__, names):
        if file not in files:
            files.add(file)
            VERDICTS.clear()


def judge_caller() -> tuple[Callable[..., Any] | None, CodeType]:
    """Say what is to become of the arrays from the call that the calling frame is at."""
    frame = sys._getframe(1)
    code, variables = frame.f_code, frame.f_globals
    if not is_adapted(variables.get("__name__")):
        return None, code
    _, line, _, column = next(islice(code.co_positions(), frame.f_lasti // 2, None))
    source = parsed("".join(linecache.getlines(code.co_filename, variables)))
    if (call := source.calls.get((line, column))) is None:
        return fillable, code
    constants = Constants(source, variables, source.function_of(call))
    flow = _Flow(source, constants, code.co_filename)
    if flow.is_written(call) or (constants.assumed and flow.is_kept and code.co_name != "__init__"):
        return fillable, code
    return (partial(_unless_plain, constants.assumed) if constants.assumed else None), code


def _unless_plain(names: set[str], result: Any, given: tuple[Any, ...]) -> Any:
    """Make a result fillable, unless some variables of the calling function are all plain data."""
    frame = sys._getframe(1)
    variables = ChainMap(frame.f_locals, frame.f_globals)
    if all(name in variables and is_constant_data(variables[name]) for name in names):
        return result
    return fillable(result, given)


class _Flow:
    """Follows an array, its views and what is computed from it."""

    def __init__(self, source: Source, constants: Constants, file: str) -> None:
        self._source, self._constants, self._file = source, constants, file
        self._needs_memory = False  # so that a handle would fail, whatever else is done
        self.is_kept = False  # in an attribute or a global, where a later call may find it

    def is_written(self, call: ast.Call) -> bool:
        node: ast.AST = call
        while isinstance(parent := self._source.parents[node], ast.BinOp | ast.UnaryOp):
            if not all(
                isinstance(x, _SIMPLE) for x in ast.iter_child_nodes(parent) if x is not node
            ):
                break
            node = parent  # as in ``10 * np.eye(2)``, which is a buffer still
        pending: list[tuple[ast.AST, bool]] = [(node, last_name(call.func) in _MAKERS)]
        seen, is_written = set(pending), False
        while pending:
            for step in self._onward(*pending.pop()):
                if isinstance(step, bool):
                    is_written |= step
                elif step not in seen:
                    seen.add(step)
                    pending.append(step)
        return is_written and not self._needs_memory

    def _varies(self, *expressions: ast.AST) -> bool:
        return not all(map(self._constants.holds_none, expressions))

    def _is_named_elsewhere(self, name: str) -> bool:
        return bool(_mentions.get(name, set()) - {self._file})

    def _onward(self, node: ast.AST, is_buffer: bool) -> Iterator[_Step]:
        source = self._source
        match parent := source.parents[node]:
            case ast.AugAssign() if parent.target is node:
                yield self._varies(parent.value)
            case ast.Attribute(attr=name) if name in DESCRIBING | _OF_MEMORY:
                self._needs_memory |= name in _OF_MEMORY and is_buffer
            case ast.Subscript() | ast.Attribute() if parent.value is node:
                if isinstance(parent.ctx, ast.Store):
                    yield self._varies(*self._constants.sources_at(parent))
                else:
                    yield parent, is_buffer and last_name(parent) in _KEEPING_BUFFERS
            case ast.Call() if parent.func is node:
                yield last_name(node) in _WRITING_METHODS and self._varies(*parent.args)
                if last_name(node) not in _REDUCING or parent.args or parent.keywords:
                    yield parent, is_buffer
            case ast.Call():
                yield from self._passed(node, parent, is_buffer)
            case ast.keyword() if isinstance(call := source.parents[parent], ast.Call):
                yield from self._passed(parent, call, is_buffer)
            case ast.Assign():
                for target in parent.targets:
                    yield from self._stored(target, is_buffer)
            case ast.AnnAssign() | ast.NamedExpr() | ast.For() | ast.comprehension():
                yield from self._stored(parent.target, is_buffer)
            case ast.Return() | ast.Yield() | ast.Lambda():
                name = getattr(source.function_of(node), "name", "<lambda>")
                receivers = [*source.callers.get(name, ()), *source.uses.get(name, ())]
                yield is_buffer and (not receivers or self._is_named_elsewhere(name))
                yield from ((x, is_buffer) for x in receivers)
            case ast.arguments():  # a default
                yield is_buffer
            case ast.BinOp() | ast.UnaryOp():
                yield parent, False
            case _ if isinstance(parent, HOLDERS):
                yield parent, is_buffer

    def _stored(self, target: ast.AST, is_buffer: bool) -> Iterator[_Step]:
        source = self._source
        for part in getattr(target, "elts", ()):
            yield from self._stored(part, is_buffer)
        if isinstance(target, ast.Subscript) and not self._is_container(target, is_buffer):
            return  # its numbers are copied into another array
        while isinstance(target, ast.Subscript | ast.Starred):
            target = target.value
        mentions, name = source.namesakes(target), last_name(target)
        if name and not source.is_local(target):
            yield is_buffer and self._is_named_elsewhere(name)
            self.is_kept = True
            if isinstance(target, ast.Name):  # a global, which any function may use
                mentions = source.everywhere(name)
        yield from ((x, is_buffer) for x in mentions if not isinstance(x, ast.arg))

    def _is_container(self, item: ast.Subscript, is_buffer: bool) -> bool:
        """Guess whether an item is of a dict or a list, and not of an array."""
        if isinstance(getattr(item.slice, "value", None), str):
            return True
        parents = map(self._source.parents.get, self._source.namesakes(item.value))
        made = (x.value for x in parents if isinstance(x, ast.Assign))
        return is_buffer and not any(last_name(getattr(x, "func", x)) in _MAKERS for x in made)

    def _passed(self, argument: Any, call: ast.Call, is_buffer: bool) -> Iterator[_Step]:
        name, is_method = last_name(call.func), isinstance(call.func, ast.Attribute)
        functions = self._source.functions.get(name, []) if name else []
        if name in DESCRIBING:
            return
        is_library = self._constants.is_library(call.func)
        if not is_library and is_method and name in _COLLECTING_METHODS:
            yield from self._stored(call.func.value, is_buffer)  # type: ignore[attr-defined]
        keyword, inputs = getattr(argument, "arg", None), getattr(vars(np).get(name), "nin", None)
        outputs = call.args[inputs:] if inputs else []
        outputs += call.args[:1] if name in _WRITERS else []
        if (argument in outputs or keyword == "out") and not functions:
            is_drawn = is_method and hasattr(np.random.Generator, name) and not inputs
            self._needs_memory |= is_drawn
            yield self._varies(call)
        if is_library or (is_method and name in _LIBRARY_METHODS and not functions):
            is_mapped = name == "map" and not self._constants.is_library(call.args[0])
            yield is_buffer and (keyword == "args" or is_mapped)  # which a callback gets
            self._needs_memory |= name in _OF_MEMORY and is_buffer
            if name in _VIEWING:  # any other call makes a new array, and is judged for itself
                yield call, is_buffer
        elif functions:
            for function in functions:
                for parameter in _parameters_for(argument, call, function):
                    yield from self._stored(parameter, is_buffer)
        else:
            yield is_buffer and not (is_method and name in _COLLECTING_METHODS)
            yield call, False


def _parameters_for(argument: Any, call: ast.Call, function: ast.FunctionDef) -> list[ast.arg]:
    """List the parameters that an argument may be for, with and without a ``self``."""
    own = function.args
    positional = own.posonlyargs + own.args
    rest = [x for x in (own.vararg, own.kwarg) if x]
    if isinstance(argument, ast.keyword) and argument.arg:
        return [x for x in positional + own.kwonlyargs if x.arg == argument.arg] or rest
    if isinstance(argument, ast.keyword) or ast.Starred in map(type, call.args):
        return positional + own.kwonlyargs + rest
    i = call.args.index(argument)
    may_be_bound = isinstance(call.func, ast.Attribute) or function.name == "__init__"
    return positional[i : i + 1 + may_be_bound] + rest
