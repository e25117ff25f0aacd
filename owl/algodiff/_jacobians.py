"""Whole Jacobians from one tape, many basis vectors to a sweep."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from owl._primitives import elementwise as ew
from owl._primitives import layout, reductions
from owl._tracing.values import Value, dtype_of, shape_of
from owl.algodiff._modes.batching import map_batch
from owl.algodiff._modes.tape import Tape

# The memory for one sweep's tangents or adjoints. A single vector may need more.
CHUNK_BYTES = 32 << 20

Sweep = Callable[[list[Value]], list[Value]]


def usable_modes(tape: Tape) -> tuple[bool, bool]:
    """Tell whether forward sweeps can find the whole Jacobian, and whether reverse ones can."""
    complex_xs, complex_ys = (any(dtype_of(v).kind == "c" for v in vs) for vs in (tape.xs, tape.ys))
    if complex_xs and complex_ys:
        raise TypeError(
            "a complex function of complex numbers has no single Jacobian; use jacobianv, or "
            "pass the real and imaginary parts separately"
        )
    return not complex_xs, not complex_ys  # real basis vectors span only the real side


def jacobian_blocks(tape: Tape) -> list[list[Value]]:
    """Return the derivative of each output in each input, of shape ``y.shape + x.shape``."""
    may_go_forward, may_go_back = usable_modes(tape)
    if may_go_forward and (not may_go_back or _size(tape.xs) <= _size(tape.ys)):
        columns = _applied_to_basis(tape, tape.jvp, tape.xs)
        return [
            [
                _shaped(layout.move_axis(column[i], 0, -1), y, x)
                for x, column in zip(tape.xs, columns, strict=True)
            ]
            for i, y in enumerate(tape.ys)
        ]
    rows = _applied_to_basis(tape, tape.vjp, tape.ys)
    return [
        [_shaped(layout.conj(block), y, x) for x, block in zip(tape.xs, row, strict=True)]
        for y, row in zip(tape.ys, rows, strict=True)
    ]


def jacobian_trace(tape: Tape) -> Value:
    """Sum the diagonal of a square Jacobian, without storing the rest."""
    sums = [
        reductions.sum.over(ew.where(vectors != 0, image, 0))
        for basis, images in _sweeps(tape, tape.jvp, tape.xs)
        for vectors, image in zip(basis, images, strict=True)
    ]
    return reductions.sum.over(layout.stack(sums)) if sums else 0.0


def _size(values: Sequence[Value]) -> int:
    return sum(math.prod(shape_of(value)) for value in values)


def _bounds(values: Sequence[Value]) -> list[tuple[int, int]]:
    """Number all the elements of the values, and say which numbers each value has."""
    return list(itertools.pairwise(itertools.accumulate((_size([v]) for v in values), initial=0)))


def _shaped(block: Value, y: Value, x: Value) -> Value:
    """Give a block its shape, and the same dtype whichever mode found it."""
    dtype, _ = ew.mul.operand_dtypes((y, x))
    return layout.cast(layout.reshape(block, shape_of(y) + shape_of(x)), dtype)


def _sweeps(
    tape: Tape, sweep: Sweep, sources: Sequence[Value]
) -> Iterator[tuple[list[Value], list[Value]]]:
    """Yield chunks of the sources' standard basis, each with what the sweep makes of it."""
    total = _size(sources)
    chunk = max(1, CHUNK_BYTES // max(1, tape.sweep_bytes()))
    for start in range(0, max(total, 1), chunk):
        count = min(chunk, total - start)
        basis: list[Value] = [
            np.eye(count, end - first, start - first, dtype_of(x)).reshape(count, *shape_of(x))
            for x, (first, end) in zip(sources, _bounds(sources), strict=True)
        ]
        yield basis, map_batch(sweep, count, basis)


def _applied_to_basis(tape: Tape, sweep: Sweep, sources: Sequence[Value]) -> list[list[Value]]:
    """For each source and each result, stack the results for that source's basis vectors."""
    chunks = [images for _, images in _sweeps(tape, sweep, sources)]
    stacks = [
        parts[0] if len(parts) == 1 else layout.concatenate(parts, 0)
        for parts in zip(*chunks, strict=True)
    ]
    return [
        [layout.slice_along(stack, 0, slice(*bounds)) for stack in stacks]
        for bounds in _bounds(sources)
    ]
