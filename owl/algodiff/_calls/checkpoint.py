"""Recompute instead of store.

The function runs once, while its primitive calls are noted as a subgraph. The derivatives replay
that. So they see the traced values that the function captured, the same random draws and the same
branches, whatever has become of its closure since.
"""

import functools
from collections import Counter
from collections.abc import Callable, Collection, Container, Sequence
from typing import Any

import numpy as np

from owl._handle.cell import Cell, read, root_of
from owl._handle.handle import hold, overwrite, same_view
from owl._ir.vertex import GraphLevel, Subgraph, Vertex
from owl._primitives import layout
from owl._primitives.random import key_source_in_force, keys_from
from owl._primitives.snapshots import snapshot
from owl._tracing.dispatch import EVERY_OPERAND, Primitive
from owl._tracing.several import MultiPrimitive
from owl._tracing.values import (
    PYTHON_NUMBERS,
    Level,
    Settings,
    Spec,
    Tracer,
    Value,
    concrete,
    decided,
    describe,
    innermost,
    spec_of,
)
from owl._util import records
from owl._util.containers import flatten, refilled
from owl.algodiff._calls.stand_ins import StandIns
from owl.algodiff._modes.batching import Batched, BatchLevel
from owl.algodiff._modes.dual import FlatFunction, belongs
from owl.algodiff._modes.forward import forward_jvp
from owl.algodiff._modes.tape import Tape
from owl.backends._native import native
from owl.backends._selection import dtype_in_force, using

_TRACED_PARTS = records.only(Cell.__instancecheck__)


class _Noted(Tracer):
    """A value without its derivatives, and the vertex that computes it again."""

    __slots__ = ("is_key", "value", "vertex")

    def __init__(self, level: Level, value: Value, vertex: Vertex, is_key: bool = False) -> None:
        self.level, self.value, self.vertex, self.is_key = level, value, vertex, is_key
        self.shape, self.dtype, self.weak = describe(value)

    def innermost(self) -> Value:
        return innermost(self.value)

    def concrete(self) -> Value:
        return concrete(self.value)

    def decided(self) -> Value:
        return decided(self.value)


class _NotingLevel(Level):
    """Computes each call, so that Python can branch on it, and makes a vertex of it too."""

    def __init__(self) -> None:
        super().__init__()
        self._graph = GraphLevel()
        self.inputs: list[Value] = []
        self.taken: dict[int, _Noted] = {}

    def take(self, x: Value, is_key: bool = False) -> _Noted:
        """Make a value from outside one of the subgraph's arguments."""
        x = snapshot(x)
        if id(x) not in self.taken:
            vertex = self._graph.variable(f"x{len(self.inputs)}", *describe(x))
            self.inputs.append(x)
            self.taken[id(x)] = _Noted(self, layout.stop_gradient(x), vertex, is_key)
        return self.taken[id(x)]

    def apply(self, primitive: Primitive, operands: tuple[Value, ...], settings: Settings) -> Value:
        values, vertices, is_constant = self._parted(primitive, operands)
        y = primitive.call(values, settings)
        if is_constant and not isinstance(y, Tracer):  # such as a mask, which stays plain
            return y
        with using(native, dtype_in_force()):
            return _Noted(self, y, self._graph.apply(primitive, vertices, settings))

    def apply_many(
        self, primitive: MultiPrimitive, operands: tuple[Value, ...], settings: Settings
    ) -> list[Value]:
        values, vertices, _ = self._parted(primitive, operands)
        ys = primitive.call(values, settings)
        if primitive.name in ("custom", "checkpoint"):  # or a graph would call back twice
            for y in map(innermost, ys):
                if isinstance(y, Vertex):
                    y.level.forget_fallible(y)
        pairs = zip(ys, self._graph.apply_many(primitive, vertices, settings), strict=True)
        return [_Noted(self, y, vertex) for y, vertex in pairs]

    def _parted(
        self, primitive: Primitive, operands: Sequence[Any]
    ) -> tuple[list[Value], tuple[Value, ...], bool]:
        """Return the operands' values and vertices, and whether the result has no derivative."""
        pairs, is_constant = [], True
        for position, x in enumerate(operands):
            if type(x) in PYTHON_NUMBERS or isinstance(x, np.generic):
                pairs.append((x, x))
            else:
                x = x if belongs(x, self) else self.take(x)
                is_constant &= position in primitive.flat_in and not x.is_key
                pairs.append((x.value, x.vertex))
        return [value for value, _ in pairs], tuple(vertex for _, vertex in pairs), is_constant


class _Checkpoint(MultiPrimitive):
    """Calls the subgraph `body`. If that has just been done, `found` holds the results."""

    def specs(self, operands: Sequence[Value], settings: Settings) -> list[Spec]:
        body = settings["body"]
        if [describe(x)[:2] for x in operands] != [describe(x)[:2] for x in body.arguments]:
            raise ValueError("a checkpoint's operands must be like its subgraph's arguments")
        return list(map(spec_of, body.results))

    def _evaluate(self, operands: Sequence[Value], settings: Settings) -> list[Value]:
        return settings.get("found") or self.inlined(*operands, **settings)

    def inlined(self, *operands: Value, body: Subgraph, found: object = None) -> list[Value]:
        return body.run(operands)

    def reads(self, varying: Sequence[int]) -> Collection[int]:
        return EVERY_OPERAND

    def jvp(
        self,
        tangents: dict[int, Value],
        y: list[Value],
        operands: Sequence[Value],
        settings: Settings,
    ) -> list[Value]:
        function = _in_terms_of(list(tangents), settings["body"], operands)
        xs = [operands[i] for i in tangents]
        return forward_jvp(function, xs, [*tangents.values()], within_rule=True)[1]

    def vjp(
        self,
        varying: Sequence[int],
        dy: dict[int, Value],
        y: list[Value],
        operands: Sequence[Value],
        settings: Settings,
    ) -> list[Value]:
        body = settings["body"]
        wanted = body._replace(results=[body.results[i] for i in dy])
        function = _in_terms_of(varying, wanted, operands)
        return Tape(function, [operands[i] for i in varying], within_rule=True).vjp([*dy.values()])

    def batch(
        self, size: int, batched: Sequence[bool], /, *operands: Value, **settings: Any
    ) -> Value:
        def run(stacks: Sequence[Value]) -> list[Value]:
            with BatchLevel(size) as level:
                items = [
                    Batched(level, x) if b else x for x, b in zip(stacks, batched, strict=True)
                ]
                return list(map(level.items_of, settings["body"].run(items)))

        return self(*operands, body=Subgraph.traced(run, operands))


def _in_terms_of(varying: Sequence[int], body: Subgraph, operands: Sequence[Value]) -> FlatFunction:
    def function(xs: list[Value]) -> tuple[list[Value], list[Value]]:
        given = dict(zip(varying, xs, strict=True))
        return body.run([given.get(i, x) for i, x in enumerate(operands)]), []

    return function


_checkpoint = _Checkpoint("checkpoint")


def _sources(results: Sequence[Any], level: Level, arguments: Container[int]) -> dict[int, Cell]:
    """Choose the cell that each traced result is taken from, by position.

    A view of an argument, or of an array that another result shows too, must stay a view.
    """
    cells = {i: y for i, y in enumerate(results) if isinstance(y, Cell) and belongs(read(y), level)}
    showing = Counter(id(root_of(y)) for y in cells.values())
    return {
        i: root if id(root := root_of(y)) in arguments or showing[id(root)] > 1 else y
        for i, y in cells.items()
    }


def _called(body: Subgraph, level: _NotingLevel, ys: Sequence[_Noted]) -> list[Value]:
    """Call the primitive on what a run has taken in. Plain results are not computed again."""
    if any(isinstance(x.value, Tracer) for x in level.taken.values()):
        return _checkpoint.call(level.inputs, {"body": body})
    found = [y.value for y in ys]
    results = _checkpoint.call(level.inputs, {"body": body, "found": found})
    found.clear()  # since a tape keeps the settings
    return results


def checkpoint(f: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function whose intermediate values are recomputed in the reverse pass, not stored.

    Parameters
    ----------
    f : callable
        A function of arrays or nested containers. It may capture traced values and draw random
        numbers, and it runs once per call. It may write to its arguments, if they don't overlap.

    Returns
    -------
    callable
        The same function, with the same derivatives.

    Examples
    --------
    >>> @owl.checkpoint
    ... def ten_steps(u):
    ...     for _ in range(10):
    ...         u = u + 0.1 * u
    ...     return u
    >>> print(owl.grad(lambda u: ten_steps(ten_steps(u)))(1.0).round(4))
    6.7275
    """
    latest = Subgraph([], [], [])  # the calls of a loop share one subgraph

    @functools.wraps(f)
    def recomputed(*args: Any, **kwargs: Any) -> Any:
        nonlocal latest
        leaves, inputs = flatten(given := (args, kwargs), _TRACED_PARTS)
        traced = [i for i, x in enumerate(leaves) if isinstance(x, Cell)]
        if not traced:
            return f(*args, **kwargs)
        draw = key_source_in_force()
        with _NotingLevel() as level, keys_from(lambda *how: level.take(draw(*how), is_key=True)):
            taken = {i: level.take(read(leaves[i])) for i in traced}
            inner = [hold(taken[i]) if i in taken else x for i, x in enumerate(leaves)]
            args, kwargs = copies = refilled(given, inputs, inner)
            stand_ins = StandIns(given, copies)
            outcome = f(*args, **kwargs), stand_ins.changes()
            results, outputs = flatten(outcome, _TRACED_PARTS)
            # An argument that f wrote to is one more result, and is copied back afterwards.
            written = [i for i in traced if read(inner[i]) is not taken[i]]
            outer = {id(inner[i]): leaves[i] for i in traced}
            sources = _sources(results, level, outer)
            cells = list({id(x): x for x in sources.values() if id(x) not in outer}.values())
            ys = list(map(read, [*cells, *(inner[i] for i in written)]))
        noted = [y for y in ys if belongs(y, level)]
        if noted:
            body = Subgraph.of([x.vertex for x in level.taken.values()], [y.vertex for y in noted])
            latest = latest if body.is_like(latest) else body
            found = iter(_called(latest, level, noted))
            ys = [next(found) if belongs(y, level) else y for y in ys]
        outer |= {id(cell): hold(y) for cell, y in zip(cells, ys, strict=False)}
        for i, y in zip(written, ys[len(cells) :], strict=True):
            overwrite(leaves[i], y)
        for i, source in sources.items():
            held = outer[id(source)]
            results[i] = held if results[i] is source else same_view(results[i], held)
        result, changes = refilled(outcome, outputs, results)
        stand_ins.apply(changes)
        return result

    return recomputed
