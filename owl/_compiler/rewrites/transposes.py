"""Cancel the transposes round convolutions and poolings, as a channels-first model has them.

Most of what lies between two such layers can work on its axes in any order. Each connected
*region* of such vertices takes the order in which the fewest elements have to be transposed at
its border. Values don't change, but for the order of a sum.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from owl._ir.vertex import CONSTANT, GraphLevel, Subgraph, Vertex
from owl._primitives import layout
from owl._primitives.elementwise import Elementwise
from owl._tracing.values import Settings
from owl.backends._protocol import Shape

Order: TypeAlias = tuple[int, ...]  # of the axes, as `transpose` takes it

_WINDOWED = frozenset({"conv", "max_pool", "avg_pool"})
_REDUCTIONS = frozenset({"sum", "max", "min"})
_INDIFFERENT = _REDUCTIONS | frozenset(
    "assemble broadcast_to cast concatenate copy flip slice stop_gradient update_slice".split()
)


def _permuted(items: Sequence[Any], order: Order) -> tuple[Any, ...]:
    return tuple(items[axis] for axis in order)


# How each of those primitives' settings follows the axes.
_RENUMBERED: dict[str, Callable[[Any, Order], Any]] = {
    "axis": lambda axis, order: order.index(axis),
    "axes": lambda axes, order: tuple(sorted(map(order.index, axes))),
    "shape": _permuted,
    "index": _permuted,
    "indices": lambda indices, order: tuple(_permuted(index, order) for index in indices),
    "keepdims": lambda keepdims, order: True,
    "dtype": lambda dtype, order: dtype,
}


def has_transposed_windows(subgraph: Subgraph) -> bool:
    """Tell whether some convolution or pooling reads a transposed image."""
    return any(x.primitive.name in _WINDOWED and _is_transpose(x.inputs[0]) for x in subgraph.body)


def reordered(subgraph: Subgraph) -> Subgraph:
    """Compute each region in its best order, between transposes that rewrites can then merge."""
    users: dict[Vertex, list[Vertex | None]] = defaultdict(list)
    for vertex in subgraph.body:
        for x in vertex.inputs:
            users[x].append(vertex)
    for y in subgraph.results:
        users[y].append(None)
    orders: dict[Vertex, Order] = {}
    for region in _regions(subgraph, users):
        order = _best_order(region, users, orders)
        if order != tuple(sorted(order)):
            orders.update(dict.fromkeys(region, order))

    level = GraphLevel()

    def translation(old: Vertex, inputs: list[Vertex]) -> Any:
        if old not in orders:
            return level.copy(old, inputs)
        order, kept = orders[old], _shape_in_region(old)
        new = level.copy(old, (_in_order(x, order) for x in inputs))
        new.set_shape(_permuted(kept, order))
        new.settings = _renumbered(old.settings, order)
        return layout.reshape(_in_order(new, tuple(layout.inverse_permutation(order))), old.shape)

    arguments = [level.copy(x, ()) for x in subgraph.arguments]
    return Subgraph.of(arguments, subgraph.translated(arguments, translation))


def _is_transpose(vertex: Vertex) -> bool:
    return vertex.primitive.name == "transpose"


def _is_indifferent(vertex: Vertex) -> bool:
    """Tell whether a vertex can work in any order of its axes, and has enough for it to matter."""
    name = vertex.primitive.name
    if name not in _INDIFFERENT and not isinstance(vertex.primitive, Elementwise):
        return False
    if not vertex.settings.keys() <= _RENUMBERED.keys():
        return False
    indices = vertex.settings.get("indices") or [vertex.settings.get("index", ())]
    keeps_axes = all(isinstance(part, slice) for index in indices for part in index)
    return keeps_axes and len(_shape_in_region(vertex)) > 2


def _shape_in_region(vertex: Vertex) -> Shape:
    """Return a vertex's shape, with the axes that it reduces kept."""
    if vertex.primitive.name not in _REDUCTIONS:
        return vertex.shape
    axes = vertex.settings["axes"]
    return tuple(1 if axis in axes else n for axis, n in enumerate(vertex.inputs[0].shape))


def _regions(subgraph: Subgraph, users: dict[Vertex, list[Any]]) -> Iterator[dict[Vertex, None]]:
    """Group the indifferent vertices that hand each other arrays with all their axes."""
    free = set(filter(_is_indifferent, subgraph.body))
    for first in subgraph.body:
        if first not in free:
            continue
        free.remove(first)
        members, rank = [first], len(_shape_in_region(first))
        for vertex in members:
            inputs = [x for x in vertex.inputs if len(x.shape) == rank]
            for x in (*inputs, *(users[vertex] if len(vertex.shape) == rank else ())):
                if x in free and len(_shape_in_region(x)) == rank:
                    free.remove(x)
                    members.append(x)
        yield dict.fromkeys(members)


def _best_order(
    region: dict[Vertex, None], users: dict[Vertex, list[Any]], settled: dict[Vertex, Order]
) -> Order:
    """Choose between the present order and those that the region's neighbours have."""
    rank = len(_shape_in_region(next(iter(region))))
    present = tuple(range(rank))
    # Each array on the border, with the order that it has outside.
    entering: set[tuple[Vertex, Order]] = set()
    leaving: set[tuple[Vertex, Order]] = set()
    for vertex in region:
        for x in vertex.inputs:
            if _is_transpose(x) and len(x.shape) == rank:
                back = layout.inverse_permutation(x.settings["axes"])
                entering.add((x, _permuted(back, _order_of(x.inputs[0], settled))))
            elif x not in region and x.primitive is not CONSTANT:
                entering.add((x, present))
        for user in users[vertex]:
            if user and _is_transpose(user) and len(vertex.shape) == rank:
                leaving.add((vertex, user.settings["axes"]))
            elif user not in region:
                leaving.add((vertex, present))

    def moved_elements(order: Order) -> int:
        sides = [(x, x.shape, own) for x, own in entering]
        sides += [(x, _shape_in_region(x), own) for x, own in leaving]
        return sum(x.size for x, shape, own in sides if _long(shape, own) != _long(shape, order))

    # A tie goes to an order that enters, so that a layer meets its bias.
    before, after = (sorted({own for _, own in side} - {present}) for side in (entering, leaving))
    return min([*before, present, *after], key=moved_elements)


def _order_of(x: Vertex, settled: dict[Vertex, Order]) -> Order:
    """Return the order in which an earlier region leaves an array."""
    order = settled.get(x, ())
    return order if len(order) == len(x.shape) else tuple(range(len(x.shape)))


def _long(shape: Shape, order: Order) -> list[int]:
    """List the axes longer than 1, whose order alone decides where the elements lie."""
    missing = len(order) - len(shape)
    return [axis for axis in order if axis >= missing and shape[axis - missing] != 1]


def _in_order(x: Any, order: Order) -> Any:
    """Transpose an operand, which may lack leading axes. If no element moves, reshape it."""
    if not x.shape:
        return x
    shape = (1,) * (len(order) - len(x.shape)) + x.shape
    if _long(shape, order) == sorted(_long(shape, order)):
        return layout.reshape(x, _permuted(shape, order))
    return layout.transpose(layout.reshape(x, shape), order)


def _renumbered(settings: Settings, order: Order) -> Settings:
    return {name: _RENUMBERED[name](value, order) for name, value in settings.items()}
