"""The entries of a sparse derivative, from one sweep over a tape for each colour."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from owl._ir.vertex import Subgraph, Vertex
from owl._primitives import elementwise as ew
from owl._primitives import layout
from owl._primitives.indexing import gather, joined
from owl._tracing.values import (
    FLOAT64,
    Computed,
    Settings,
    Value,
    dtype_of,
    innermost,
    is_inexact,
    shape_of,
)
from owl.algodiff._jacobians import CHUNK_BYTES, Sweep, usable_modes
from owl.algodiff._modes.batching import map_batch
from owl.algodiff._modes.tape import Tape
from owl.algodiff._sparsity import colouring
from owl.algodiff._sparsity.colouring import Compression
from owl.algodiff._sparsity.labels import unflat
from owl.algodiff._sparsity.patterns import Pattern, pattern_of
from owl.backends._protocol import DType

# Of a `custom_op`'s missing rule. If the other can't be traced, that takes its whole dense matrix.
_TRANSPOSING_COST = 20


def jacobian_entries(
    body: Subgraph, operands: Sequence[Value], position: int
) -> tuple[Pattern, Computed]:
    """Differentiate a subgraph's first result in one argument, both taken as vectors.

    Return `pattern_of` these operands, and the Jacobian's entries in that pattern's order.
    """
    pattern, first = pattern_of(body, position, operands), body.results[:1]

    def function(xs: list[Value]) -> tuple[list[Value], list[Value]]:
        values = [*operands[:position], *xs, *operands[position + 1 :]]
        return Subgraph.of(body.arguments, first).run(values), []

    return pattern, entries_on(Tape(function, [operands[position]]), pattern)


def entries_on(tape: Tape, pattern: Pattern, *, is_symmetric: bool = False) -> Computed:
    """Find the entries of a tape's Jacobian, in the order of a pattern that holds them all."""
    dtype = ew.mul.operand_dtypes([*tape.ys, *tape.xs])[0] if tape.xs else FLOAT64
    costs = _costs(tape)
    if not pattern.nnz:
        return np.zeros(0, dtype)

    def pulled(dys: list[Value]) -> list[Value]:
        return list(map(layout.conj, tape.vjp(dys)))

    by_columns, by_rows = (
        (colouring.symmetric(pattern), None)
        if is_symmetric
        else colouring.two_sided(pattern, *costs)
    )
    shares = _shares(tape, by_columns, tape.jvp, tape.xs, dtype) if by_columns else []
    shares += _shares(tape, by_rows, pulled, tape.ys, dtype) if by_rows else []
    if len(shares) == 1:
        return shares[0][0]
    order, done = np.empty(pattern.nnz, np.int64), 0
    for values, chosen in shares:
        order[chosen] = np.arange(done, done := done + values.shape[0])
    return gather(joined([values for values, _ in shares]), order)


def _costs(tape: Tape) -> tuple[float, float]:
    """Judge the time of a forward sweep and of a reverse one."""
    calls = [call for step in tape.steps for call in _custom_calls(step.settings)]
    lacking = any(x.jvp is None for x in calls), any(x.vjp is None for x in calls)
    forward, reverse = (
        cost * (_TRANSPOSING_COST if lacks_rule else 1) if is_usable else math.inf
        for cost, lacks_rule, is_usable in zip((1, 1.3), lacking, usable_modes(tape), strict=True)
    )
    return forward, reverse


def _custom_calls(settings: Settings) -> list[Any]:
    bodies = [settings["body"]] if "body" in settings else settings.get("bodies", ())
    inner = [
        y for body in bodies for x in body.body if x.is_call for y in _custom_calls(x.settings)
    ]
    return [settings["call"]] if "call" in settings else inner


def _shares(
    tape: Tape, compression: Compression, sweep: Sweep, sources: Sequence[Value], dtype: DType
) -> list[tuple[Computed, np.ndarray]]:
    """Sweep for a chunk of colours at a time. List each chunk's entries, and which they are."""
    colours, height, chosen, places = compression
    total, chunk = int(colours.max()) + 1, max(1, CHUNK_BYTES // max(1, tape.sweep_bytes()))
    parts: list[Any] = unflat(colours, list(map(shape_of, sources)))
    # Let a graph make the seeds. It then stores only a few, and can mend their 0 * inf.
    if isinstance(vertex := innermost(tape.xs[0]), Vertex):
        parts = [vertex.level.constant(part, FLOAT64) for part in parts]

    def products(start: int) -> Computed:
        count = min(chunk, total - start)
        seeds = [_seeds(part, start, count, x) for part, x in zip(parts, sources, strict=True)]
        images = [
            layout.cast(layout.reshape(y, (count, math.prod(shape_of(y)[1:]))), dtype)
            for y in map_batch(sweep, count, seeds)
        ]
        side_by_side = images[0] if len(images) == 1 else layout.concatenate(images, 1)
        return layout.reshape(side_by_side, (count * height,))

    if total <= chunk:
        return [(gather(products(0), places), chosen)]
    numbers, positions = places // (chunk * height), np.flatnonzero(chosen)
    groups = np.split(np.argsort(numbers, kind="stable"), np.cumsum(np.bincount(numbers))[:-1])
    return [
        (gather(products(start), places[group] - start * height), positions[group])
        for start, group in zip(range(0, total, chunk), groups, strict=True)
    ]


def _seeds(colours: Value, start: int, count: int, like: Value) -> Computed:
    """Make a vector like a source for each of some colours."""
    wanted = np.arange(start, start + count, dtype=FLOAT64)
    matches = ew.equal(colours, wanted.reshape(count, *[1] * len(shape_of(like))))
    return layout.cast(matches, dtype_of(like) if is_inexact(like) else FLOAT64)
