"""Tell from its source whether an expression can hold a traced number."""

import ast
from collections.abc import Hashable, Iterator
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from owl._adapt.scope import is_adapted
from owl._adapt.source import DESCRIBING, HOLDERS, Source, last_name
from owl._core.runtime.guard import MISSING

_MOST_PARTS = 100  # which are looked at each time that an array is made
_BLANK = frozenset("empty eye identity ones zeros".split())
_REFLECTIVE = (eval, getattr, globals, locals, setattr, vars)


def is_constant_data(value: Any, depth: int = 3) -> bool:
    """Tell whether a value is plain numbers and strings, or a small structure of those alone."""
    kind: type = type(value)
    if issubclass(kind, np.ndarray):
        return bool(value.dtype != object)
    if value is None or issubclass(kind, int | float | complex | str | np.generic):
        return True
    if kind in (tuple, list, dict):
        parts = value.values() if kind is dict else value
    elif is_adapted(kind.__module__) and kind.__base__ is object and not callable(value):
        parts = getattr(value, "__dict__", {"unknown": kind}).values()
    else:
        return False
    is_small = depth > 0 and len(parts) <= _MOST_PARTS
    return is_small and all(is_constant_data(x, depth - 1) for x in list(parts))


class Constants:
    """Judges the expressions in a file, for a call of one function in it.

    `assumed` collects the parameters and globals that the answers take to be plain data on entry.
    """

    def __init__(self, source: Source, variables: dict[str, Any], function: Any) -> None:
        self._source, self._variables, self._function = source, variables, function
        self.assumed: set[str] = set()

    def is_library(self, node: ast.AST) -> bool:
        """Tell whether a node names code that isn't adapted, and so makes no traced value."""
        value = self._source.resolved(node, self._variables)
        if value is MISSING:  # as in np.add.at
            return isinstance(node, ast.Attribute) and self.is_library(node.value)
        if type(value) is ModuleType:
            return not is_adapted(value.__name__)
        if not callable(value) or any(value is x for x in _REFLECTIVE):
            return False
        home = getattr(value, "__module__", None) or value.__class__.__module__
        if hasattr(value, "__wrapped__") and isinstance(value.__wrapped__, FunctionType):
            home = value.__wrapped__.__module__
        is_compiled = value.__class__.__name__.endswith(("function_or_method", "cython_function"))
        return is_compiled or not (is_adapted(home) or home in ("functools", "operator"))

    def holds_none(self, expression: ast.AST) -> bool:
        """Tell whether no traced number can be in an expression."""
        pending, seen, entered = [expression], set[Hashable](), set[ast.AST]()
        while pending:
            match node := pending.pop():
                case ast.Attribute(attr=name) if name in DESCRIBING:
                    pass
                case ast.Call() if last_name(node.func) in DESCRIBING | _BLANK:
                    pass
                case ast.Subscript():
                    pending.append(node.value)
                case ast.Name() if (key := self._source.keys[node]) not in seen:
                    seen.add(key)
                    if (sources := self._behind(node, entered)) is None:
                        return False
                    pending += sources
                case _:
                    pending += ast.iter_child_nodes(node)
        return True

    def _behind(self, name: ast.Name, entered: set[ast.AST]) -> list[ast.AST] | None:
        """List the expressions that a variable gets its numbers from, if those are all known.

        The functions that have been `entered` are called with arguments that are being judged too.
        """
        source = self._source
        if source.is_local(name):
            mentions = source.namesakes(name)
            sources = [x for mention in mentions for x in self.sources_at(mention)]
            for owner in (source.function_of(x) for x in mentions if isinstance(x, ast.arg)):
                if (calls := source.all_calls_of(owner)) is not None:
                    sources += [*calls, owner.args]
                elif owner is self._function:
                    self.assumed.add(name.id)
                elif owner not in entered:
                    return None
            return sources
        if nested := source.nested.get(source.keys[name]):
            entered.update(nested)
            return [*nested]
        value = source.resolved(name, self._variables)
        if name.id in source.assigned_globals:
            return None
        if type(value) is FunctionType and value.__globals__ is self._variables:
            functions: list[ast.AST] = [*source.functions.get(value.__name__, ())]
            entered.update(functions)
            return functions if functions and not value.__closure__ else None
        if self.is_library(name):
            return []
        if not is_constant_data(value):
            return None
        if is_constant_data(value, depth=0):
            return []
        self.assumed.add(name.id)  # a structure, in which any function may store a traced value
        return [x for mention in source.everywhere(name.id) for x in self.sources_at(mention)]

    def sources_at(self, mention: ast.AST) -> Iterator[ast.AST]:
        """Yield the expressions whose numbers may get into a variable where it is mentioned."""
        parents = self._source.parents
        node, parent = mention, parents[mention]
        while isinstance(parent, HOLDERS) or (
            isinstance(parent, ast.Subscript | ast.Attribute | ast.keyword) and parent.value is node
        ):
            if last_name(parent) in DESCRIBING:
                return
            node, parent = parent, parents[parent]
        match parent:
            case ast.Assign():  # the targets too, as a write to one is a write to its alias
                yield from (parent.value, *(x for x in parent.targets if isinstance(x, ast.Name)))
            case ast.AugAssign() | ast.AnnAssign() | ast.NamedExpr() if parent.target is node:
                yield parent.value or node
            case ast.For() | ast.comprehension():
                yield from (parent.iter, parent.target)
            case ast.Call() if isinstance(parents[parent], ast.Expr):  # called for its effect
                yield parent
            case ast.Call() if node is not mention or parent.func is not node:
                is_of_arrays = parent.func is node and hasattr(np.ndarray, last_name(node))
                if not is_of_arrays and not self.is_library(parent.func):
                    yield parent  # which may store one argument in another
            case ast.withitem():
                yield parent.context_expr
