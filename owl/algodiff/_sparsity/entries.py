"""The entries of a sparse derivative, from one sweep over a tape for each colour."""

import math
from collections.abc import Sequence

import numpy as np

from owl._ir.vertex import Subgraph, Vertex
from owl._primitives import elementwise as ew
from owl._primitives import layout
from owl._primitives.indexing import gather, joined
from owl._tracing.values import FLOAT64, Computed, Value, dtype_of, innermost, is_inexact, shape_of
from owl.algodiff._jacobians import CHUNK_BYTES, Sweep, usable_modes
from owl.algodiff._modes.batching import map_batch
from owl.algodiff._modes.tape import Tape
from owl.algodiff._sparsity import colouring
from owl.algodiff._sparsity.colouring import Compression
from owl.algodiff._sparsity.labels import unflat
from owl.algodiff._sparsity.patterns import Pattern, pattern_of
from owl.backends._protocol import DType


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
    modes = usable_modes(tape)
    if not pattern.nnz:
        return np.zeros(0, dtype)

    def pulled(dys: list[Value]) -> list[Value]:
        return list(map(layout.conj, tape.vjp(dys)))

    if is_symmetric:
        sides = colouring.symmetric(pattern), None
    else:
        sides = colouring.two_sided(pattern, *modes)
    chunk = max(1, CHUNK_BYTES // max(1, tape.sweep_bytes()))
    ways = zip(sides, (tape.jvp, pulled), (tape.xs, tape.ys), strict=True)
    shares = [x for side, *way in ways if side for x in _shares(side, *way, chunk, dtype)]
    if len(shares) == 1:
        return shares[0][0]
    order, done = np.empty(pattern.nnz, np.int64), 0
    for values, chosen in shares:
        order[chosen] = np.arange(done, done := done + values.shape[0])
    return gather(joined([values for values, _ in shares]), order)


def _shares(
    compression: Compression, sweep: Sweep, sources: Sequence[Value], chunk: int, dtype: DType
) -> list[tuple[Computed, np.ndarray]]:
    """Sweep for a chunk of colours at a time. List each chunk's entries, and which they are."""
    colours, height, chosen, places = compression
    total, parts = int(colours.max()) + 1, unflat(colours, list(map(shape_of, sources)))

    def products(parts: Sequence[Value], start: int) -> Computed:
        count = min(chunk, total - start)
        seeds = [_seeds(part, start, count, x) for part, x in zip(parts, sources, strict=True)]
        images = [
            layout.cast(layout.reshape(y, (count, math.prod(shape_of(y)[1:]))), dtype)
            for y in map_batch(sweep, count, seeds)
        ]
        side_by_side = images[0] if len(images) == 1 else layout.concatenate(images, 1)
        return layout.reshape(side_by_side, (count * height,))

    if total <= chunk:
        return [(gather(products(parts, 0), places), chosen)]
    given: Sequence[Value] = parts
    if isinstance(vertex := innermost(sources[0]), Vertex):  # a graph can't hold all the seeds
        given = [vertex.level.constant(part, FLOAT64) for part in parts]
    numbers, positions = places // (chunk * height), np.flatnonzero(chosen)
    groups = np.split(np.argsort(numbers, kind="stable"), np.cumsum(np.bincount(numbers))[:-1])
    return [
        (gather(products(given, start), places[group] - start * height), positions[group])
        for start, group in zip(range(0, total, chunk), groups, strict=True)
    ]


def _seeds(colours: Value, start: int, count: int, like: Value) -> Computed:
    """Make a vector like a source for each of some colours."""
    wanted = np.arange(start, start + count, dtype=FLOAT64)
    matches = ew.equal(colours, wanted.reshape(count, *[1] * len(shape_of(like))))
    return layout.cast(matches, dtype_of(like) if is_inexact(like) else FLOAT64)
