"""Run a long stretch of thin layers on one block of rows after another, while it is in the cache.

The stretch becomes a scan without a carry, whose steps threads share. A sum over the batch is found
for each block and then over the blocks, so its order changes, but doesn't depend on the threads.
"""

from collections import Counter, defaultdict
from typing import Any, cast

from owl._compiler.products.batches import Use, for_rows, use_of
from owl._ir.layers import factors_of
from owl._ir.loops import Sweep, bytes_in, settings_of
from owl._ir.vertex import GraphLevel, Subgraph, Vertex
from owl._primitives import elementwise as ew
from owl._primitives import layout, printing, reductions
from owl._primitives.linalg import swap
from owl._tracing.dispatch import PRIMITIVES
from owl._tracing.several import MultiPrimitive

_FEWEST_PRODUCTS = 4
_FEWEST_BLOCKS = 8
_MOST_WHOLE_ARRAYS = 4  # that enter or leave the stretch, in units of the widest
_BLOCK_BYTES = 64 << 10  # of the widest array, so that the few that a layer reads stay in L2
_FEWEST_BYTES = 32 << 10  # of that array in full
_ROW_UNIT = 24  # a multiple of every tile's height
_REUSE = 2  # a block must compute so many times the size of the weights that it reads, and its sums


def blocked(subgraph: Subgraph) -> Subgraph:
    """Put a scan in the place of the stretch that has most products, if that pays."""
    products = {x for x in subgraph.body if x.shape and factors_of(x) and x.shape[1] > 1}
    if len(products) < _FEWEST_PRODUCTS:
        return subgraph
    ((size, _),) = Counter(x.shape[0] for x in products).most_common(1)
    if size < _FEWEST_BLOCKS * _ROW_UNIT:
        return subgraph
    stretch = max(
        _stretches(subgraph, size), key=lambda x: len(products.intersection(x)), default={}
    )
    if len(products.intersection(stretch)) < _FEWEST_PRODUCTS:
        return subgraph
    read = {x for vertex in subgraph.body if vertex not in stretch for x in vertex.inputs}
    results = [*filter(read.union(subgraph.results).__contains__, stretch)]
    if not (rows := _block_rows(size, stretch, results)):
        return subgraph

    level, last = GraphLevel(), next(reversed(stretch))
    new: dict[Vertex, Any] = {x: level.copy(x, ()) for x in subgraph.arguments}
    arguments, waiting = list(new.values()), list[Vertex]()
    for vertex in subgraph.body:
        if vertex is last:
            ys = _in_blocks(level, size, rows, stretch, results, new)
            new.update(zip(results, ys, strict=True))
            for x in waiting:
                new[x] = level.copy(x, map(new.__getitem__, x.inputs))
        elif vertex not in stretch and all(x in new for x in vertex.inputs):
            new[vertex] = level.copy(vertex, map(new.__getitem__, vertex.inputs))
        elif vertex not in stretch:
            waiting.append(vertex)
    return Subgraph.of(arguments, [new[y] for y in subgraph.results])


def _stretches(subgraph: Subgraph, size: int) -> list[dict[Vertex, Use]]:
    """Group the vertices that work on a batch, so that no path leaves a group and comes back."""
    stretches: dict[int, dict[Vertex, Use]] = defaultdict(dict)
    stages, batched, sums = dict.fromkeys(subgraph.arguments, 0), set[Vertex](), set[Vertex]()
    floor = highest = 0
    use: Use | None
    for vertex in subgraph.body:
        # What may fail or print keeps its place among all the others.
        if vertex.is_call or vertex.primitive.can_fail or vertex.primitive is printing.print:
            floor = highest + 1
        earlier = {stages[x] for x in vertex.inputs}
        if _combines_sums(vertex, sums) and floor <= min(earlier) == max(earlier):
            use, stage = Use([None] * len(vertex.inputs), True), stages[vertex.inputs[0]]
        else:
            use = use_of(vertex, size, batched)
            ready = [stages[x] + (x in sums or (x in batched and not use)) for x in vertex.inputs]
            stage = max([floor, *ready])
        stages[vertex], highest = stage, max(highest, stage)
        if use:
            stretches[stage][vertex] = use
            (sums if use.is_sum else batched).add(vertex)
    return list(stretches.values())


def _combines_sums(vertex: Vertex, sums: set[Vertex]) -> bool:
    """Tell whether a vertex is linear in sums over the batch, and so is such a sum itself."""
    is_linear = vertex.primitive.name in ("add", "checked", "reshape", "transpose")
    return is_linear and sums.issuperset(vertex.inputs)


def _block_rows(size: int, stretch: dict[Vertex, Use], results: list[Vertex]) -> int:
    """Choose a number that leaves no rows over or else fills whole tiles, or 0 if none pays."""
    widest = max(bytes_in([x]) for x, use in stretch.items() if not use.is_sum)
    most = min(_BLOCK_BYTES * size // widest, size // _FEWEST_BLOCKS)
    computed = bytes_in(x for x, use in stretch.items() if not use.is_sum) * most // size
    shared = {y for y in results if stretch[y].is_sum}
    cut = set(results) - shared  # these must all be in memory at once
    for vertex, use in stretch.items():
        for x, axis in zip(vertex.inputs, use.axes, strict=True):
            if x not in stretch and (axis is None or x.inputs):
                (shared if axis is None else cut).add(x)
    if _REUSE * bytes_in(shared) > computed or bytes_in(cut) > _MOST_WHOLE_ARRAYS * widest:
        return 0
    if most < _ROW_UNIT or widest < _FEWEST_BYTES:
        return 0
    divisors = (n for n in range(most, most // 2, -1) if size % n == 0)
    return next(divisors, most // _ROW_UNIT * _ROW_UNIT)


def _in_blocks(
    level: GraphLevel,
    size: int,
    rows: int,
    stretch: dict[Vertex, Use],
    results: list[Vertex],
    new: dict[Vertex, Any],
) -> list[Any]:
    """Compute the results of a stretch, given what stands for its inputs."""
    count, spare = divmod(size, rows)
    body, inputs = for_rows(rows, stretch, results)
    whole = [swap(new[x]) if axis else new[x] for x, axis in inputs]

    def operands(start: int, stop: int) -> list[Any]:
        return [
            x if axis is None else layout.slice_along(x, 0, slice(start, stop, 1))
            for x, (_, axis) in zip(whole, inputs, strict=True)
        ]

    constants, stacks = {}, {}
    given = operands(0, size - spare)
    for argument, x, (_, axis) in zip(body.arguments, given, inputs, strict=True):
        if axis is None:
            constants[argument] = x
        else:
            stacks[argument] = layout.reshape(x, (count, *argument.shape))
    sweep = Sweep(body._replace(arguments=[*constants, *stacks]), len(constants), 0)
    settings = {"length": count, "reverse": False, "is_parallel": True} | settings_of([sweep])
    scan = cast(MultiPrimitive, PRIMITIVES["scan"])
    parts = level.apply_many(scan, (*constants.values(), *stacks.values()), settings)
    ys = [
        reductions.sum.over(part, 0)
        if stretch[y].is_sum
        else layout.reshape(part, (size - spare, *y.shape[1:]))
        for y, part in zip(results, parts, strict=True)
    ]
    if not spare:
        return ys
    rest = for_rows(spare, stretch, results)[0].moved_to(level, operands(size - spare, size))
    return [
        ew.add(a, b) if stretch[y].is_sum else layout.concatenate([a, b], 0)
        for y, a, b in zip(results, ys, rest, strict=True)
    ]
