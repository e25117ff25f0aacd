"""Work out the step that a stretch of a record repeats: what it carries, and what it reads.

An *edge* is an input of one of the step's calls. It is *inner* if its source lies equally far back
in every step; one that reaches into an earlier step is a carry. Any other edge must come from
before the run. It is a constant of the loop if it has one source, and else a column.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from owl._handle.positions import grid_of, reached, walk_of
from owl._ir.vertex import CONSTANT, GraphLevel, Subgraph, Vertex
from owl._primitives import indexing
from owl._tracing.values import INT64, describe
from owl.algodiff._rolling.numbering import Integers, Numbering
from owl.algodiff._rolling.periods import FEWEST_STEPS, FEWEST_TOKENS, Stretch, stretches_across

LARGEST_SMALL = 64  # elements, of what may be copied for each step without a thought
VIEWS = frozenset({"slice", "reshape", "cast"})  # which a column can be stacked through

_MOST_MULTIPLES = 12  # of the tokens' period, after which the edges may repeat
_LONGEST_LAG = 64  # steps
_FEWEST_STACKED = 64  # steps, for which it pays to copy large arrays into one
_UNCUTTABLE = 1 << 40


class Slices(list[Vertex]):
    """The slices that a run takes of one array, one in each step."""


# A vertex for each step, or else the positions that each step reads or writes.
Column: TypeAlias = list[Vertex] | Integers


class Run(NamedTuple):
    """`length` steps of `period` calls each, from the call with the number `start`.

    The `step` takes the constants, the carries and a row of each column, and gives the carries.
    `calls` are its vertices for the calls of one period.
    """

    start: int
    period: int
    length: int
    step: Subgraph
    calls: list[Vertex]
    constants: list[Vertex]
    carries: list[Vertex]
    columns: list[Column]

    @property
    def stop(self) -> int:
        return self.start + self.period * self.length


def runs_in(record: Numbering) -> list[Run]:
    """Find the runs in a record, in order. What fits none is left as it is."""
    runs, unsearched = [], [(0, len(record.tokens))]
    while unsearched:
        start, stop = unsearched.pop()
        if stop - start < FEWEST_TOKENS:
            continue
        taken = ((start + stop) // 2,) * 2
        for stretch in stretches_across(record.tokens, start, stop):
            if _only_moves(record, stretch):
                taken = stretch[:2]
                break
            fits = (_fitted(record, x) for x in _multiples(record, stretch))
            if run := next(filter(None, fits), None):
                runs.append(run)
                taken = run.start, run.stop
                break
        unsearched += [(start, taken[0]), (taken[1], stop)]
    return sorted(runs, key=lambda run: run.start)


def _only_moves(record: Numbering, stretch: Stretch) -> bool:
    """Tell whether a stretch takes an array apart, or prepares to put one together."""
    start, _, period = stretch
    pairs = zip(
        record.vertices[start : start + period],
        record.vertices[start + period : start + 2 * period],
        strict=True,
    )
    return all(
        x.primitive.name in VIEWS
        and (x.primitive is not indexing.take_slice or x.inputs == following.inputs)
        for x, following in pairs
    )


def _multiples(record: Numbering, stretch: Stretch) -> Iterator[Stretch]:
    multiples = list(range(1, _MOST_MULTIPLES + 1))
    if (inner_steps := _steps_of_inner_loop(record, stretch)) > _MOST_MULTIPLES:
        multiples.insert(0, inner_steps)
    for multiple in multiples:
        if (longer := stretch._replace(period=multiple * stretch.period)).is_long:
            yield longer


def _steps_of_inner_loop(record: Numbering, stretch: Stretch) -> int:
    """Count the steps after which the breaks in a stretch's edges come again, or give 0.

    An outer loop with no calls of its own, as over the rows of a table, shows only in those.
    """
    start, stop, period = stretch
    sources = _sources(record, start, period, (stop - start) // period)
    is_within = (start <= sources[1:]) & (sources[1:] < stop)
    keeps_pace = is_within & (np.diff(sources, axis=0) == period)
    marks = keeps_pace.sum(axis=1).astype(np.uint8).tobytes()  # `_fitted` checks the guess
    middle = len(marks) // 2
    return max(0, marks.find(marks[middle : middle + middle // 2], middle + 1) - middle)


def _sources(record: Numbering, start: int, period: int, length: int) -> Integers:
    """Give the source of each edge, with a row for each step."""
    first, last = record.firsts[start], record.firsts[start + period * length]
    return record.sources[first:last].reshape(length, -1)


def _readers(record: Numbering, start: int, period: int) -> Integers:
    """Give each edge's call, by its position in the step."""
    return np.repeat(np.arange(period), np.diff(record.firsts[start : start + period + 1]))


def _inner_edges(record: Numbering, stretch: Stretch, start: int) -> tuple[Any, Integers, Integers]:
    """Mark the inner edges of the step at a call. Give all edges' sources, counted from that."""
    period = stretch.period
    here, following = _sources(record, start, period, 2)
    earliest = max(stretch.start, start - _LONGEST_LAG * period)
    is_inner = (following == here + period) & (earliest <= here) & (here < start + period)
    return is_inner, here - start, _readers(record, start, period)


def _fitted(record: Numbering, stretch: Stretch) -> Run | None:
    """Find the steps round the middle of a stretch that are all joined up alike."""
    period = stretch.period
    middle = stretch.start + (stretch.stop - stretch.start) // period // 2 * period
    middle += _best_cut(record, stretch, middle)
    is_inner, offsets, _ = _inner_edges(record, stretch, middle)

    # The first carries come from whole steps before the run, and the last step stays outside it.
    lag = -(offsets[is_inner].min(initial=0) // period)
    starts = np.arange(middle % period, stretch.stop - period + 1, period)
    starts = starts[starts >= stretch.start + lag * period]
    if not starts.size or starts[0] > middle:
        return None
    sources = _sources(record, starts[0], period, len(starts))
    fits = (sources - starts[:, None] == offsets)[:, is_inner].all(axis=1)
    outer = sources[:, ~is_inner]
    at = (middle - starts[0]) // period
    fits &= (record.specs[outer] == record.specs[outer[at]]).all(axis=1)
    misfits = np.flatnonzero(~fits)
    first = misfits[misfits < at].max(initial=-1) + 1
    last = misfits[misfits >= at].min(initial=len(starts)) - 1
    outer = outer[first:last]
    latest = outer[outer < len(record.tokens)].max(initial=-1)
    first = max(first, np.searchsorted(starts, latest, side="right"))

    start = int(starts[0] + first * period)
    if last - first < FEWEST_STEPS or period * (last - first) < FEWEST_TOKENS // 2:
        return None
    return _StepMaker(record, start, period, int(last - first)).run(is_inner, offsets)


def _best_cut(record: Numbering, stretch: Stretch, start: int) -> int:
    """Choose where in a period a step begins, so that it has the least to carry."""
    period = stretch.period
    is_inner, offsets, readers = _inner_edges(record, stretch, start)
    offsets, readers = offsets[is_inner], readers[is_inner]
    reach = np.zeros(period, np.intp)  # how far on each call is last read
    np.maximum.at(reach, offsets % period, readers - offsets)
    # A call and its results belong together. So do a root and its square, which has no kink.
    calls = record.vertices[start : start + period]
    is_tied = [x.is_call or x.primitive.name in ("abs", "sqrt", "hypot", "norm") for x in calls]
    weights = np.where(is_tied, _UNCUTTABLE, record.sizes[start : start + period] + 1)
    changes, positions = np.zeros(2 * period + 1, np.int64), np.arange(period)
    np.add.at(changes, positions + 1, weights)
    np.subtract.at(changes, positions + 1 + reach % period, weights)
    carried = changes.cumsum()
    return int(np.argmin(carried[:period] + carried[period:-1]))


class _StepMaker:
    """Copies one period's calls onto variables."""

    def __init__(self, record: Numbering, start: int, period: int, length: int) -> None:
        self._record, self._start, self._period, self._length = record, start, period, length
        self._level = GraphLevel()
        self._calls: list[Vertex] = []
        self._constants: dict[Vertex, Vertex] = {}
        self._carries: dict[int, Vertex] = {}  # by how far before the step's start they were made
        self._rows: dict[Vertex, Column] = {}

    def run(self, is_inner: Any, offsets: Integers) -> Run | None:
        record, start, period = self._record, self._start, self._period
        sources = _sources(record, start, period, self._length)
        is_constant = (sources == sources[0]).all(axis=0)
        edges = iter(range(len(offsets)))
        for number in range(start, start + period):
            inputs = []
            for _, edge in zip(record.vertices[number].inputs, edges, strict=False):
                if is_inner[edge]:
                    inputs.append(self._earlier(int(offsets[edge])))
                elif is_constant[edge]:
                    inputs.append(self._constant(record.vertices[sources[0, edge]]))
                elif self._is_cheap(sources[:, edge]):
                    column = [record.vertices[i] for i in sources[:, edge].tolist()]
                    inputs.append(self._row(column[0], column))
                else:
                    return None
            is_fixed = is_constant[record.firsts[number] - record.firsts[start]]
            if (call := self._call(number, inputs, is_fixed)) is None:
                return None
            self._calls.append(call)

        following = [self._earlier(offset + period) for offset in self._carries]
        if any(x.is_call for x in following):
            return None
        arguments = [*self._constants.values(), *self._carries.values(), *self._rows]
        return Run(
            start,
            period,
            self._length,
            Subgraph(arguments, [], following),
            self._calls,
            list(self._constants),
            [record.vertices[start + offset] for offset in self._carries],
            list(self._rows.values()),
        )

    def _earlier(self, offset: int) -> Vertex:
        """Stand for the call that is so far from the step's start."""
        if offset >= 0:
            return self._calls[offset]
        for lagging in range(offset, 0, self._period):
            if lagging not in self._carries:
                self._carries[lagging] = self._like(self._record.vertices[self._start + lagging])
        return self._carries[offset]

    def _constant(self, vertex: Vertex) -> Vertex:
        if vertex.primitive is CONSTANT:
            return vertex
        return self._constants.setdefault(vertex, self._like(vertex))

    def _row(self, like: Vertex, column: Column) -> Vertex:
        self._rows[row := self._like(like)] = column
        return row

    def _like(self, vertex: Vertex) -> Vertex:
        return self._level.variable("x", *describe(vertex)[:2])

    def _is_cheap(self, column: Integers) -> bool:
        """Tell whether stacking some vertices takes no more than their own memory, and pays."""
        if self._record.sizes[column[0]] <= LARGEST_SMALL:
            return True
        return len(np.unique(column)) == len(column) >= _FEWEST_STACKED

    def _call(self, number: int, inputs: list[Vertex], has_fixed_array: bool) -> Vertex | None:
        """Copy a call. A slice that moves becomes a row, or a read or a write by position."""
        column = self._record.vertices[number : number + self._period * self._length : self._period]
        first = column[0]
        if first.primitive in (indexing.take_slice, indexing.update_slice):
            indices = [x.settings["index"] for x in column]
            if indices.count(indices[0]) < len(indices):
                return self._moving(column, inputs, has_fixed_array)
        call = self._level.copy(first, inputs)
        if line := getattr(first, "line", None):
            call.line = line
        return call

    def _moving(self, column: list[Vertex], inputs: list[Vertex], is_fixed: bool) -> Vertex | None:
        first, array = column[0], inputs[0]
        part = first if first.primitive is indexing.take_slice else inputs[1]
        is_small = part.size <= LARGEST_SMALL
        if part is first and is_fixed and (is_small or len(column) * part.size <= array.size):
            return self._row(first, Slices(column))
        if (positions := positions_of(column, part.shape) if is_small else None) is None:
            return None
        where = self._row(self._level.variable("x", part.shape, INT64), positions)
        array, *values = (self._level.copy(x, ()) if x.primitive is CONSTANT else x for x in inputs)
        if part is first:
            return self._level.lift(indexing.pick(array, where), first.dtype)
        return self._level.lift(indexing.scatter(array, where, values[0]), first.dtype)


def positions_of(slices: list[Vertex], shape: tuple[int, ...]) -> Integers | None:
    """Stack the flat positions that some slices of one shape reach, if they have one stride."""
    whole = slices[0].inputs[0].shape
    starts, strides = zip(*(walk_of(x.settings["index"], whole) for x in slices), strict=True)
    if strides.count(strides[0]) < len(strides):
        return None
    within = np.asarray(reached(0, strides[0], grid_of(shape)))
    positions: Integers = np.add.outer(np.array(starts, INT64), within)
    return positions
