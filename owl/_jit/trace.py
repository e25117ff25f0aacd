"""One run of a function on placeholders, and what it takes to repeat that."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from owl._compiler.executable import build
from owl._core.runtime.executor import Program
from owl._handle.cell import Cell, read
from owl._handle.handle import TracedArray, hold_argument, wrap
from owl._handle.operands import as_value
from owl._ir.vertex import Subgraph, Vertex, next_serial
from owl._jit.call import Call, is_object, is_traceable
from owl._jit.draws import real_generator
from owl._jit.level import TraceLevel, Unrepeatable
from owl._primitives import layout
from owl._primitives.care import is_finite
from owl._primitives.random import draw_key, keys_from, next_key
from owl._reach import kinds
from owl._tracing.values import Value, describe, dtype_of, to_numpy
from owl._util.containers import flatten
from owl._util.records import OPEN, SETTING, Declared, attributes_of, is_container
from owl.algodiff._rolling.replay import rolled
from owl.backends._native import native
from owl.backends._selection import HOST_TYPES, backend_in_force, dtype_in_force, using


def placeholder(vertex: Vertex, like: Any) -> Any:
    """Make the handle that f gets in place of an array or a number."""
    if isinstance(like, np.ndarray) and not like.ndim:
        return TracedArray(vertex)
    return hold_argument(vertex, like)


class Trace:
    """A subgraph, whose arguments are f's, then `hidden` ones, the draws, and captured tracers.

    `objects` replace those among the call's arguments. `outlives` tells whether an object was there
    before f ran, and so may be among its results, or be a generator to draw from again.
    """

    def __init__(
        self,
        f: Callable[..., Any],
        call: Call,
        objects: Sequence[Any],
        level: TraceLevel,
        hidden: Sequence[Vertex],
        outlives: Callable[[Any], bool],
    ) -> None:
        def key(generator: Any, _: object) -> Value:
            generator = real_generator(generator)
            is_lasting = generator is None or outlives(generator)
            return level.key(generator) if is_lasting else draw_key(generator)

        def result_part(part: Any, declared: Declared) -> Any:
            if is_container(part) and (isinstance(part, tuple) or not outlives(part)):
                return OPEN
            # A float that is passed on must stay one, and not be traced in the next call.
            return SETTING if type(part) is float and id(part) in surveyed else real_generator(part)

        leaves, structure = call.flattened()
        positions = [i for i, leaf in enumerate(leaves) if is_traceable(leaf)]
        inputs = [level.variable(f"x{i}", *describe(x)) for i, x in enumerate(call.values)]
        level.decisions.given.update(zip(inputs, call.values, strict=True))
        remaining = iter(objects)
        given = [next(remaining) if is_object(leaf) else leaf for leaf in leaves]
        for i, vertex in zip(positions, inputs, strict=True):
            given[i] = placeholder(vertex, leaves[i])

        args, kwargs = arguments = structure.fill(given)
        surveyed = {id(x) for x in objects}
        contents, since = _contents(arguments, surveyed), next_serial()
        with using(native, dtype_in_force()), keys_from(key):
            results, self._structure = flatten(f(*args, **kwargs), result_part)
            if _contents(arguments, surveyed) != contents:
                raise Unrepeatable("changes a list or a dict that it is given, or a dataclass")
            # An argument that f wrote to is one more result, and is copied back.
            pairs = zip(positions, inputs, strict=True)
            self.written = [i for i, vertex in pairs if read(given[i]) is not vertex]
            self._returned = {
                position: i
                for position, y in enumerate(results)
                for i in self.written
                if y is given[i]
            }
            self._fixed = {i: y for i, y in enumerate(results) if not _is_computed(y, outlives)}
            ys = [y for i, y in enumerate(results) if i not in self._fixed]
            values = [*map(as_value, [*ys, *(given[i] for i in self.written)])]
            outputs = [level.lift(y, dtype_of(y)) for y in rolled(level, since, values)]

        self.draws = [(draw, vertex is not None) for draw, vertex in level.draws]
        self.generators, self.captured = level.generators, list(level.captured)
        drawn = [vertex for _, vertex in level.draws if vertex is not None]
        self.subgraph = Subgraph.of([*inputs, *hidden, *drawn, *level.captured.values()], outputs)
        self._count, self._checked = len(outputs), self.subgraph
        self.path, last_guard = level.decisions.path, level.last_guard
        self.plan = level.guards, [x.settings["name"] for x in hidden]
        self.visits: Counter[int] = Counter()  # by guard: the calls that left there for no trace
        if last_guard is not None:
            level.note_fallible(last_guard)
        if unused := level.fallible and set(level.fallible).difference(self.subgraph.body):
            checks = [x for x in level.fallible if x in unused]
            self._checked = Subgraph.of(self.subgraph.arguments, outputs + checks)
        self.is_single = self._structure.is_leaf and not self._fixed
        level.forget()

    @functools.cached_property
    def program(self) -> Program:
        """The subgraph, optimised and linked."""
        return build(self._checked)[0]

    @functools.cached_property
    def holds_objects(self) -> bool:
        """Whether it keeps some of the very objects that f reached, to return or to call."""
        returns_one = not all(map(kinds.is_atom, self._fixed.values()))
        return returns_one or "custom" in self._checked.names()

    @functools.cached_property
    def has_effects(self) -> bool:
        """Whether it prints or calls the user's code."""
        return not self._checked.names().isdisjoint(("print", "custom"))

    def run(
        self,
        call: Call,
        hidden: Sequence[Value],
        generators: Sequence[Any],
        once: bool = False,
        only_finite: bool = False,
        draws: Sequence[Value] | None = None,
    ) -> Any:
        """Do what f does, or raise `Miss`. To run only `once`, building a program doesn't pay."""
        values = [*call.values, *hidden, *(draws or ())]
        for (source, method, args, kwargs), is_used in self.draws if draws is None else ():
            if method is None:
                values.append(next_key(generators[source], *call.values, *self.captured))
            else:
                drawn = getattr(generators[source], method)(*args, **kwargs)
                values += [drawn] * is_used
        values += self.captured

        if not once and backend_in_force() is native and _are_on_host(values):
            ys = self.program(*values)
        else:  # a transformation or another backend must see each primitive
            ys = [wrap(layout.detached(y)) for y in self._checked.replay(values)]
            if self.path.answers:
                to_numpy(as_value(ys[-1]))  # raises if the guards had no values to check
        del ys[self._count :]
        if only_finite and not all(map(is_finite, ys)):
            raise FloatingPointError
        if not self.written:
            return self.packed(ys)

        leaves = call.flattened()[0]
        for i in reversed(self.written):
            leaves[i][...] = ys.pop()
        results = self._leaves(ys)
        for position, i in self._returned.items():
            results[position] = leaves[i]
        return self._structure.fill(results)

    def packed(self, ys: list[Any]) -> Any:
        """Nest the results as f did."""
        return self._structure.fill(self._leaves(ys))

    def _leaves(self, ys: list[Any]) -> list[Any]:
        del ys[self._count :]
        for position, leaf in self._fixed.items():
            ys.insert(position, leaf)
        return ys

    def can_write(self, call: Call, others: Sequence[Any]) -> bool:
        """Tell whether the arguments that f writes to are writable, and overlap no other array."""
        leaves = call.flattened()[0]
        arrays = {i: x for i, x in enumerate((*leaves, *others)) if isinstance(x, np.ndarray)}
        return all(
            arrays[i].flags.writeable
            and not any(np.shares_memory(arrays[i], x) for j, x in arrays.items() if j != i)
            for i in self.written
            if i in arrays
        )


def _are_on_host(values: list[Value]) -> bool:
    for value in values:  # noqa: SIM110 (a generator would take twice as long)
        if not isinstance(value, HOST_TYPES):
            return False
    return True


def _is_computed(result: Any, outlives: Callable[[Any], bool]) -> bool:
    """Tell a result that the graph gives from one that is the same in every call."""
    if is_traceable(result):
        return True
    if type(result) is np.ndarray and any(isinstance(x, Cell) for x in result.flat):
        return True
    if isinstance(result, str) and "Traced(" in result:
        raise Unrepeatable("returns a string that is made from a traced value")
    if kinds.is_atom(result) or outlives(result):
        return False
    raise Unrepeatable(
        f"returns a {type(result).__name__}, but results must be arrays, numbers, strings or None, "
        "in lists, tuples, dicts and dataclasses"
    )


def _contents(tree: Any, surveyed: set[int]) -> Any:
    """Describe nested containers so that any change to one shows, unless a survey will find it."""
    if id(tree) in surveyed or not is_container(tree):
        return kinds.Identity(tree)
    if isinstance(tree, list | tuple):
        return [_contents(item, surveyed) for item in tree]
    items = tree if isinstance(tree, dict) else attributes_of(tree)
    return [(key, _contents(item, surveyed)) for key, item in items.items()]
