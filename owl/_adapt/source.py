"""A file's syntax tree, with an index of its names."""

import ast
import builtins
import warnings
from collections import defaultdict
from collections.abc import Hashable
from functools import lru_cache
from types import ModuleType
from typing import Any

from owl._core.runtime.guard import MISSING

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

# The expressions whose values hold their parts, or are one of them.
HOLDERS = (
    *(ast.Tuple, ast.List, ast.Dict, ast.Starred, ast.IfExp, ast.BoolOp),
    *(ast.ListComp, ast.DictComp, ast.GeneratorExp),
)
# The attributes and functions that describe an array, and give none of its numbers.
DESCRIBING = frozenset("dtype isinstance len ndim range shape size type".split())


def last_name(node: ast.AST) -> str:
    """Name a variable or an attribute. Any other expression has the empty name."""
    return getattr(node, "id", None) or getattr(node, "attr", "")


class Source:
    """A variable goes by its name and its outermost function, and an attribute by its name alone.

    Attributes
    ----------
    calls : dict
        By the line and the column at which each ends.
    callers, functions : dict
        The calls and the definitions, by name. A class counts as its constructor.
    nested : dict
        The functions that are defined inside others, by their keys as variables.
    """

    def __init__(self, tree: ast.AST) -> None:
        self.parents: dict[ast.AST, ast.AST] = {}
        self.keys: dict[ast.AST, Hashable] = {}
        self.uses: dict[Hashable, list[Any]] = defaultdict(list)
        self.calls: dict[tuple[int | None, int | None], ast.Call] = {}
        self.callers: dict[str, list[ast.Call]] = defaultdict(list)
        self.functions: dict[str, list[ast.FunctionDef]] = defaultdict(list)
        self.nested: dict[Hashable, list[ast.FunctionDef]] = defaultdict(list)
        self.assigned_globals: set[str] = set()
        self._locals: set[Hashable] = set()
        pending: list[tuple[ast.AST, ast.AST | None]] = [(tree, None)]
        while pending:
            node, scope = pending.pop()
            self._note(node, scope)
            scope = scope or (node if isinstance(node, Function) else None)
            for child in ast.iter_child_nodes(node):
                self.parents[child] = node
                pending.append((child, scope))

    def _note(self, node: ast.AST, scope: ast.AST | None) -> None:
        match node:
            case ast.Name(id=name) | ast.arg(arg=name):
                self.keys[node] = scope, name
                if scope and not isinstance(getattr(node, "ctx", None), ast.Load):
                    self._locals.add((scope, name))
            case ast.Attribute(attr=name):
                self.keys[node] = name
            case ast.Call():
                self.calls[node.end_lineno, node.end_col_offset] = node
                self.callers[last_name(node.func)].append(node)
            case ast.FunctionDef():
                self.functions[node.name].append(node)
                if scope and not isinstance(self.parents[node], ast.ClassDef):
                    self.nested[scope, node.name].append(node)
                if node.name == "__init__":
                    self.functions[getattr(self.parents[node], "name", "")].append(node)
            case ast.Global():
                self.assigned_globals.update(node.names)
        if node in self.keys:
            self.uses[self.keys[node]].append(node)

    def namesakes(self, node: ast.AST) -> list[Any]:
        """List all the mentions of a variable or an attribute."""
        return self.uses.get(self.keys.get(node), [])

    def everywhere(self, name: str) -> list[ast.AST]:
        """List the mentions of a global, in any function."""
        return [x for x in self.keys if isinstance(x, ast.Name) and x.id == name]

    def is_local(self, node: ast.AST) -> bool:
        """Tell whether an expression is a variable of some function."""
        return self.keys.get(node) in self._locals and last_name(node) not in self.assigned_globals

    def function_of(self, node: ast.AST) -> Any:
        """Find the innermost function that a node lies in, or else None."""
        found = self.parents.get(node)
        while found is not None and not isinstance(found, Function):
            found = self.parents.get(found)
        return found

    def all_calls_of(self, function: Any) -> list[ast.AST] | None:
        """List the calls of a function, if it is a nested one that is named only to call it."""
        for key, definitions in self.nested.items():
            if function in definitions and not function.decorator_list:
                calls = [self.parents[x] for x in self.uses.get(key, ())]
                pairs = zip(calls, self.uses.get(key, ()), strict=True)
                return calls if all(getattr(call, "func", None) is x for call, x in pairs) else None
        return None

    def resolved(self, node: ast.AST, variables: dict[str, Any]) -> Any:
        """Look up a global, or a name inside a global module. Give `MISSING` for anything else."""
        if isinstance(node, ast.Attribute):
            owner = self.resolved(node.value, variables)
            return getattr(owner, node.attr, MISSING) if type(owner) is ModuleType else MISSING
        if not isinstance(node, ast.Name) or self.is_local(node) or self.keys[node] in self.nested:
            return MISSING
        return variables.get(node.id, vars(builtins).get(node.id, MISSING))


@lru_cache(32)
def parsed(text: str) -> Source:
    """Index a file, given its text. One that can't be read counts as empty."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return Source(ast.parse(text))
    except (SyntaxError, ValueError, RecursionError):
        return Source(ast.Pass())
