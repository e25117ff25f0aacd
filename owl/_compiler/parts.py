"""Fill an array part by part, straight from the chains that compute the parts."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from owl._compiler.chaining.fusion import Group, Member
from owl._compiler.forms import Forms
from owl._compiler.recorder import MOVABLE_SIZES
from owl._compiler.rewrites import stencils
from owl._ir.vertex import Vertex
from owl.backends._native.layout import Array
from owl.backends._protocol import Index

_MOST_TILES = 16  # as each pair is compared


def place(forms: Forms, x: Vertex, out: Array, *, adding: bool = False) -> None:
    """Write a vertex's elements to a view of its shape, or add them to what is there."""
    itemsize = out.itemsize
    if out.size == 1 and itemsize in MOVABLE_SIZES:
        source = forms.register(x)
        if adding:
            total = forms.loaded(out)
            forms.recorder.code.append(("add", itemsize, total, total, source))
            source = total
        forms.recorder.move(out, source, itemsize)
    elif x in forms.elements and not adding:
        forms.recorder.store(out, forms.elements[x].ravel().tolist())
    elif (adding and out.size) or forms.member(x, out.size):
        member = forms.member(x, out.size)
        if member is None:
            array = forms.array(x)
            member = Group(out.size).read(x, lambda: array)
        group = member.group
        if adding:
            member = Member(
                group, x.dtype, ("add", itemsize), (group.read(None, lambda: out), member)
            )
        group.stores.append((member, out))
        forms.uses[x] -= 1  # this use needs no buffer of its own
        forms.record(group)
        forms.uses[x] += 1
    else:
        forms.recorder.copy_to(out, forms.array(x))


def _place_apart(forms: Forms, pairs: Iterable[tuple[Vertex, Array]]) -> None:
    """Write vertices to views that don't overlap. Those of one group take one chain."""
    fused, others = [], []
    for x, out in pairs:
        if member := forms.member(x, out.size):
            member.group.stores.append((member, out))
            fused.append((x, member.group))
        else:
            others.append((x, out))
    forms.uses.subtract(x for x, _ in fused)  # these uses need no buffers of their own
    for group in dict.fromkeys(group for _, group in fused):
        forms.record(group)
    forms.uses.update(x for x, _ in fused)
    for x, out in others:
        place(forms, x, out)


def join_parts(forms: Forms, vertex: Vertex) -> None:
    """Lower the making of complex numbers."""
    out = forms.recorder.empty(vertex.shape, vertex.dtype)
    _place_apart(forms, zip(vertex.inputs, (out.real, out.imag), strict=True))
    forms.own(vertex, out)


def concatenate(forms: Forms, vertex: Vertex) -> None:
    """Lower a concatenation."""
    out = forms.recorder.empty(vertex.shape, vertex.dtype)
    axis = vertex.settings["axis"]
    ends = itertools.accumulate((x.shape[axis] for x in vertex.inputs), initial=0)
    parts = (out[*[slice(None)] * axis, slice(*run)] for run in itertools.pairwise(ends))
    _place_apart(forms, zip(vertex.inputs, parts, strict=True))
    forms.own(vertex, out)


def assemble(forms: Forms, vertex: Vertex) -> None:
    """Lower a sum of pieces, each at its place among zeros."""
    blocks = stencils.blocks_of(vertex)
    # A piece that has no other use is better written straight to its place.
    if blocks and all(
        stencils.row_axis(box, vertex.shape) is not None
        and (x not in forms.waiting or forms.uses[x] > 1)
        for x, box in blocks
    ):
        _add_blocks(forms, vertex, blocks)
        return
    out, indices = forms.recorder.empty(vertex.shape, vertex.dtype), vertex.settings["indices"]
    pairs = [(x, out[*index, ...]) for x, index in zip(vertex.inputs, indices, strict=True)]
    if _are_tiles([view for _, view in pairs], out):
        _place_apart(forms, pairs)
    else:
        covers_most = 2 * vertex.inputs[0].size > vertex.size
        for gap in _around(out, indices[0]) if covers_most else [out]:
            forms.recorder.fill_with_zeros(gap)
        for i, (piece, view) in enumerate(pairs):
            place(forms, piece, view, adding=i > 0)
    forms.own(vertex, out)


def _add_blocks(forms: Forms, vertex: Vertex, blocks: list[tuple[Vertex, stencils.Box]]) -> None:
    """Start a group that reads each block with zeros round it, and adds them up."""
    group, add = Group(vertex.size), ("add", vertex.dtype.itemsize)
    total = None
    for x, box in blocks:
        term = group.read_padded(stencils.padding(forms.array(x), box, vertex.shape))
        forms.note_reader(x, term)
        total = Member(group, vertex.dtype, add, (total, term)) if total else term
    assert total is not None
    forms.wait(vertex, total)


def _are_tiles(views: list[Array], array: Array) -> bool:
    """Tell whether a few views cover each of an array's elements exactly once."""
    if len(views) > _MOST_TILES or sum(view.size for view in views) != array.size:
        return False
    return not any(itertools.starmap(np.shares_memory, itertools.combinations(views, 2)))


def _around(array: Array, index: Index) -> Iterator[Array]:
    """Yield views that cover all that lies outside ``array[index]``, and little else."""
    for axis, part in enumerate(index):
        cells = range(array.shape[axis])[part if isinstance(part, slice) else slice(part, part + 1)]
        front = (slice(None),) * axis
        if cells.step != 1:
            yield array
            return
        yield array[*front, : cells.start]
        yield array[*front, cells.stop :]
