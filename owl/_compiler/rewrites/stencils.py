"""Stencils, which read an array at several offsets, with zeros beyond its edges.

Such a read is an ``assemble`` of one *block*: a piece that fills most of the result, with no gaps.
A chain makes that as it goes. So neither the padded array nor its adjoint is ever stored.
"""

import math
from collections.abc import Sequence

import numpy as np

from owl._compiler.chaining.fusion import Padding
from owl._compiler.rewrites.rewriter import Rule
from owl._ir.vertex import CONSTANT, Vertex
from owl._primitives.indexing import assemble, take_slice
from owl._tracing.values import Value
from owl.backends._native.layout import Array
from owl.backends._protocol import Index, Shape

_SMALLEST_BLOCK = 256
_SHORTEST_ROW = 32  # as each costs a call
_MOST_BLOCKS = 32

Box = list[range]  # the cells that an index reaches along each axis


def _is_most_of(part: Vertex, whole: Vertex) -> bool:
    is_large = part.size >= _SMALLEST_BLOCK and 2 * part.size > whole.size
    return is_large and len(part.shape) == len(whole.shape) and part.dtype.kind == "f"


def _box(index: Index, shape: Shape) -> Box | None:
    box = [range(n)[part] for n, part in zip(shape, index, strict=True) if isinstance(part, slice)]
    return box if all(cells.step == 1 for cells in box) else None


def blocks_of(vertex: Vertex) -> list[tuple[Vertex, Box]]:
    """List the pieces of an ``assemble`` with their places, if they are all blocks."""
    if vertex.primitive is not assemble or len(vertex.inputs) > _MOST_BLOCKS:
        return []
    blocks = []
    for piece, index in zip(vertex.inputs, vertex.settings["indices"], strict=True):
        if not (_is_most_of(piece, vertex) and (box := _box(index, vertex.shape))):
            return []
        blocks.append((piece, box))
    return blocks


def _shifted(box: Box, offsets: Sequence[int]) -> Index:
    return tuple(slice(x.start + i, x.stop + i) for x, i in zip(box, offsets, strict=True))


def _is_zeros(vertex: Vertex) -> bool:
    if vertex.primitive is not CONSTANT:
        return False
    return not (np.any(vertex.value) or np.signbit(vertex.value).any())


def _place_between_zeros(vertex: Vertex) -> Value | None:
    """Replace the concatenation of a block and zeros by an ``assemble``. Exact."""
    parts, axis = vertex.inputs, vertex.settings["axis"]
    i = max(range(len(parts)), key=lambda i: parts[i].size)
    if not _is_most_of(parts[i], vertex) or not all(map(_is_zeros, parts[:i] + parts[i + 1 :])):
        return None
    offsets = [0] * len(vertex.shape)
    offsets[axis] = sum(x.shape[axis] for x in parts[:i])
    blocks = blocks_of(parts[i])
    ((block, box),) = blocks if len(blocks) == 1 else [(parts[i], [*map(range, parts[i].shape)])]
    return assemble(block, indices=(_shifted(box, offsets),), shape=vertex.shape)


def _crop_blocks(vertex: Vertex) -> Value | None:
    """Replace a large slice of assembled blocks by the blocks' own slices, assembled. Exact."""
    (whole,) = vertex.inputs
    if not (_is_most_of(vertex, whole) and (blocks := blocks_of(whole))):
        return None
    if not (window := _box(vertex.settings["index"], whole.shape)):
        return None
    pieces, indices = [], []
    for block, box in blocks:  # each meets the window, as both are more than half of the whole
        pairs = zip(box, window, strict=True)
        shared = [range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs]
        pieces.append(take_slice(block, index=_shifted(shared, [-x.start for x in box])))
        indices.append(_shifted(shared, [-x.start for x in window]))
    return assemble(*pieces, indices=tuple(indices), shape=vertex.shape)


RULES: dict[str, Rule] = {"concatenate": _place_between_zeros, "slice": _crop_blocks}


def row_axis(box: Box, shape: Shape) -> int | None:
    """Find the last axis that has a border, unless the rows from there on are too short."""
    axis = max((i for i, n in enumerate(shape) if len(box[i]) < n), default=0)
    return axis if math.prod(map(len, box[axis:])) >= _SHORTEST_ROW else None


def padding(block: Array, box: Box, shape: Shape) -> Padding:
    """Describe, row by row, an array that has a block among zeros."""
    axis = row_axis(box, shape) or 0
    rows, stride = np.full(shape[:axis], -1, np.intp), math.prod(shape[axis + 1 :])
    inside = rows[*_shifted(box[:axis], [0] * axis), ...]
    inside[...] = np.arange(inside.size).reshape(inside.shape)
    before, width = box[axis].start * stride, len(box[axis]) * stride
    return Padding(block, rows.ravel(), before, width, shape[axis] * stride)
