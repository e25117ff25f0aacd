"""Code that treats each row of a batch alike, and so can run on a few rows at a time.

Here a *batch* is the first axis of some arrays, such as the samples that a network is given.
"""

from collections.abc import Container, Iterable, Sequence
from typing import Any, NamedTuple

from owl._compiler.kernels import loop_for
from owl._compiler.recorder import MOVABLE_SIZES
from owl._ir.layers import factors_of, panel_product
from owl._ir.vertex import CONSTANT, GraphLevel, Subgraph, Vertex
from owl._primitives import layout
from owl._primitives.linalg import swap


class Use(NamedTuple):
    """How a vertex reads a batch: the axis of each operand that runs along it, or None."""

    axes: Sequence[int | None]
    is_sum: bool = False  # over the batch; otherwise the result has a row for each row


class Input(NamedTuple):
    """What some code reads, and the axis to cut it along. Without one, every part reads it all."""

    vertex: Vertex
    axis: int | None


def use_of(vertex: Vertex, size: int, batched: Container[Vertex]) -> Use | None:
    """Tell how a vertex can be computed in parts, given those that are. No such vertex can fail."""
    if not vertex.inputs or vertex.is_call or not vertex.size:
        return None
    use = _use_of(vertex, size)
    if use is None or not (use.is_sum or vertex.shape[:1] == (size,)):
        return None
    for x, axis in zip(vertex.inputs, use.axes, strict=True):
        if (x in batched and axis != 0) or (axis is not None and x.shape[axis:][:1] != (size,)):
            return None
        if not x.size or x.dtype.kind == "c" or x.dtype.itemsize not in MOVABLE_SIZES:
            return None
    return use


def _use_of(vertex: Vertex, size: int) -> Use | None:
    name, settings, inputs = vertex.primitive.name, vertex.settings, vertex.inputs
    each = [0] * len(inputs)
    if loop_for(vertex) or name == "broadcast_to":
        rank = len(vertex.shape)
        return Use([0 if len(x.shape) == rank > 0 and x.shape[0] == size else None for x in inputs])
    if vertex.primitive is panel_product:
        return Use([0, None])
    if factors := factors_of(vertex):
        a, b = factors
        if a.shape[0] == size and not a.is_swapped:
            return Use([0, *[None] * len(inputs[1:])])
        is_plain = len(inputs) == 2 and not settings.get("relu")
        return Use([int(not a.is_swapped), int(b.is_swapped)], True) if is_plain else None
    if name in ("sum", "max", "min") and vertex.dtype.kind == "f":
        is_across = 0 in settings["axes"]
        return Use(each, is_across) if name == "sum" or not is_across else None
    if name == "slice" or (name == "assemble" and vertex.dtype.kind == "f"):
        parts = [
            index[0] if index else 0 for index in settings.get("indices", [settings.get("index")])
        ]
        is_whole = all(type(x) is slice and range(size)[x] == range(size) for x in parts)
        return Use(each) if is_whole else None
    keeps_rows = (
        name in ("reshape", "copy", "stop_gradient")
        or (name == "concatenate" and settings["axis"] != 0)
        or (name == "transpose" and settings["axes"][0] == 0)
    )
    return Use(each) if keeps_rows else None


def for_rows(
    rows: int, uses: dict[Vertex, Use], results: Sequence[Vertex], given: Iterable[Input] = ()
) -> tuple[Subgraph, list[Input]]:
    """Copy some vertices for a smaller batch. Also list the inputs, of which `given` come first.

    The argument for an input that is cut has the batch as its first axis.
    """
    level = GraphLevel()
    arguments: dict[Input, Vertex] = {}
    new: dict[Vertex, Vertex] = {}

    def argument(x: Vertex, axis: int | None) -> Vertex:
        if Input(x, axis) not in arguments:
            shape = x.shape if axis is None else (rows, *layout.without(x.shape, axis))
            arguments[Input(x, axis)] = level.variable("x", shape, x.dtype)
        return arguments[Input(x, axis)]

    def operand(x: Vertex, axis: int | None) -> Any:
        if x in new:
            return new[x]
        if is_fill(x):
            fill = level.copy(x, ())
            if axis is not None:
                fill.value = x.value[*[slice(None)] * axis, :rows]
                fill.set_shape(fill.value.shape)
            return fill
        return swap(argument(x, axis)) if axis else argument(x, axis)

    for x in given:
        argument(*x)
    for vertex, use in uses.items():
        copy = new[vertex] = level.copy(vertex, [*map(operand, vertex.inputs, use.axes)])
        if not use.is_sum:
            copy.set_shape((rows, *vertex.shape[1:]))
            copy.settings = {k: _resized(k, x, rows) for k, x in vertex.settings.items()}
    ends = [operand(y, 0) for y in results]
    return Subgraph.of(list(arguments.values()), ends), list(arguments)


def is_fill(vertex: Vertex) -> bool:
    """Tell whether a vertex is a constant that repeats one number."""
    return vertex.primitive is CONSTANT and (vertex.size == 1 or not any(vertex.value.strides))


def _resized(name: str, setting: Any, rows: int) -> Any:
    if name == "indices":
        return tuple(_resized("index", index, rows) for index in setting)
    first = {"index": slice(0, rows, 1), "shape": rows}
    return (first[name], *setting[1:]) if name in first else setting
