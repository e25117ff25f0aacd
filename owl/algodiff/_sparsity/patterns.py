"""Sparsity patterns: which elements of a function's result may depend on which of its argument."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse

from owl._core.array.sets import TOO_DENSE, Sets
from owl._ir.vertex import Subgraph, gives_weak
from owl._primitives import layout
from owl._tracing.dispatch import Primitive
from owl._tracing.errors import EXPLAINABLE
from owl._tracing.several import MultiPrimitive, result
from owl._tracing.values import (
    Level,
    Outcome,
    Settings,
    Spec,
    Tracer,
    Value,
    shape_of,
)
from owl.algodiff._modes.tape import Tape
from owl.algodiff._sparsity import calls, rules, scans, whiles
from owl.algodiff._sparsity.bounds import bounds_after
from owl.algodiff._sparsity.constants import Constants
from owl.algodiff._sparsity.labels import (
    Labelled,
    Labels,
    flat,
    labels_of,
    new_atoms,
    spread,
)
from owl.backends._native import native
from owl.backends._selection import dtype_in_force, using

Pattern: TypeAlias = scipy.sparse.csr_array  # of booleans, with sorted indices

# Their decompositions, window by window, are rules enough.
_WINDOWED = frozenset(
    """conv conv_input conv_kernel avg_pool avg_pool_spread max_pool max_pool_select
    max_pool_spread resample""".split()
)
_FOLLOWED = _WINDOWED | {"checkpoint", "result", "scan", "while_loop"}
_EFFECTS = frozenset({"custom", "print"})

_MOST_ENTRIES = 1 << 32
_SAMPLE = 63  # rows, by which to judge the number of entries


class PatternLevel(Level):
    """Labels each result. Calls on constants alone never come here, and so give constants."""

    def __init__(self) -> None:
        super().__init__()
        self.sets = Sets()
        self._first, self._width = self.sets.atoms(0), 0
        self.has_wide_indices = False  # traced ones, which make a large block dense

    def input(self, like: Value | Spec) -> Labelled:
        """Add columns to the pattern. Those come before all calls."""
        self._width += math.prod(shape_of(like))
        return Labelled(self, like, new_atoms(self.sets, shape_of(like)))

    def pattern(self, ys: Sequence[Labels], most: int = _MOST_ENTRIES) -> Pattern:
        """Make the pattern that has a row for each element of some results."""
        labels = flat(ys)
        if len(labels) * self._width > most:  # it would take minutes to count them all
            sample = np.random.default_rng(0).choice(labels, _SAMPLE)
            if np.median(np.diff(self.sets.leaves(sample, 0)[0])) * len(labels) > most:
                raise MemoryError(TOO_DENSE)
        starts, columns = self.sets.leaves(labels, 0)
        columns -= self._first
        found = Pattern((np.ones(len(columns), bool), columns, starts), (len(labels), self._width))
        found.sort_indices()
        return found

    def apply(
        self, primitive: Primitive, operands: tuple[Value, ...], settings: Settings
    ) -> Outcome:
        if primitive.is_shorthand or primitive.name in _WINDOWED:
            return primitive.decompose(*operands, **settings)
        if (rule := rules.rule_for(primitive)) is None:
            return calls.opaque(self, primitive, operands, settings)
        y = Labelled(self, primitive.check(operands, settings))
        y.weak = not y.shape and gives_weak(primitive, operands, y.dtype)
        if y.labels.size:
            y.labels = spread(rule(self.sets, y.shape, *operands, **settings), y.shape)
            y.bounds = bounds_after(primitive, operands, settings, y)
        return y

    def apply_many(
        self, primitive: MultiPrimitive, operands: tuple[Value, ...], settings: Settings
    ) -> Outcome:
        if primitive.name == "checkpoint":
            return self.run(settings["body"], operands)
        if primitive.name == "scan":
            return scans.scanned(self, operands, settings)
        if primitive.name == "while_loop":
            return whiles.repeated(self, operands, settings)
        return calls.opaque(self, primitive, operands, settings)

    def run(self, body: Subgraph, values: Sequence[Value]) -> list[Value]:
        """Label a subgraph's results."""
        return body.through(self.called, values)

    def stepped(self, body: Subgraph, values: Sequence[Value]) -> list[Value]:
        """Do the same for a loop's body, whose results are never Python's numbers."""
        pairs = zip(self.run(body, values), body.results, strict=True)
        return [layout.cast(y, like.dtype) for y, like in pairs]

    def called(
        self, primitive: Primitive, operands: list[Any], settings: Settings, _: object = None
    ) -> Outcome:
        """Make a call, but have no effects, and leave errors in the data to the real run."""
        if primitive is result or any(isinstance(x, Tracer) for x in operands):
            if _is_opaque(primitive):  # a batch of them would be one that mixes up the items
                return calls.opaque(self, primitive, operands, settings)
            return primitive.call(operands, settings)
        if primitive.name not in _EFFECTS:
            try:
                return primitive.call(operands, settings)
            except EXPLAINABLE:  # perhaps in a branch that is never taken
                pass
        return primitive.call([Labelled(self, x) for x in operands], settings)


def _is_opaque(primitive: Primitive) -> bool:
    is_followed = primitive.is_shorthand or primitive.name in _FOLLOWED
    return not is_followed and rules.rule_for(primitive) is None


def pattern_of(
    body: Subgraph,
    position: int,
    operands: Sequence[Value] | None = None,
    most: int = _MOST_ENTRIES,
) -> Pattern:
    """Find where the Jacobian of a subgraph's first result in one argument may not be zero.

    The pattern holds for all values of that argument. It holds for all of the others too, unless
    they are given as `operands`: those that are constants then help with their indices and zeros.
    A MemoryError says that it seems to have over the `most` entries.
    """
    level = PatternLevel()
    with using(native, dtype_in_force()):
        x = level.input(body.arguments[position])
        if operands is None:
            values: list[Value] = [Labelled(level, like) for like in body.arguments]
        else:
            constants = Constants(level)
            values = [x if i == position else constants.of(y) for i, y in enumerate(operands)]
        values[position] = x
        (y,) = level.run(Subgraph.of(body.arguments, body.results[:1]), values)
        return level.pattern([labels_of(y)], most)


def pattern_on(tape: Tape) -> Pattern:
    """Find the pattern of all of a tape's outputs in all its inputs.

    If they are a graph's vertices, it holds at every point. An eager tape keeps masks and indices
    as constants, so its pattern holds only where those are the same.
    """
    level = PatternLevel()
    ys = _labels_on(tape, level, Constants(level))
    if level.has_wide_indices:  # such as a mesh that is an argument
        level = PatternLevel()
        ys = _labels_on(tape, level, Constants(level, tape.xs))
    return level.pattern(ys)


def _labels_on(tape: Tape, level: PatternLevel, constants: Constants) -> list[Labels]:
    def labelled(step: Any, given: dict[int, Outcome]) -> Outcome:
        operands = [
            given[i] if i in given else constants.of(x) for i, x in enumerate(step.operands)
        ]
        return level.called(step.primitive, operands, step.settings)

    with using(native, dtype_in_force()):
        return list(map(labels_of, tape.through(labelled, list(map(level.input, tape.xs)))))
