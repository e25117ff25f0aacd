"""`vmap` under `compile`: record one item's code, and only then choose how the batch is to run.

Small items run one to a lane, as a scan without a carry. On whole arrays they would spend most of
their time in strided copies. The record also lets a loop be rolled before it is differentiated.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from owl._compiler.rewrites.rules import optimised
from owl._compiler.scalars.scalar_steps import suits_scalar_code
from owl._ir.capturing import CapturingLevel
from owl._ir.loops import Sweep, downstream, settings_of
from owl._ir.vertex import Subgraph, Vertex, next_serial
from owl._primitives.elementwise import Elementwise
from owl._tracing.values import Value
from owl.algodiff._loops.primitives import scan
from owl.algodiff._modes.batching import NO_SINGLE_VALUE, Batched, BatchLevel
from owl.algodiff._modes.dual import belongs
from owl.algodiff._rolling.replay import rolled
from owl.algodiff._rolling.templates import book_for

_FEWEST_ITEMS = 64
_FEWEST_MOVES = 4  # among an item's elements; without them a chain needs no copies
_LARGEST_SHARED_FACTOR = 36  # elements; beyond that one large product is quicker

T = TypeVar("T")


class _ItemLevel(CapturingLevel):
    def __init__(self) -> None:
        super().__init__()
        self.fallible: dict[Vertex, None] = {}

    def __enter__(self) -> Any:
        self.book = book_for(self)
        return super().__enter__()

    def __exit__(self, *exception: Any) -> None:
        self.book = None
        self.fallible.clear()
        super().__exit__(*exception)

    def why_there_is_no_value(self, vertex: Vertex) -> str:
        return NO_SINGLE_VALUE

    def note_fallible(self, vertex: Vertex) -> None:
        self.fallible[vertex] = None

    def forget_fallible(self, vertex: Vertex) -> None:
        self.fallible.pop(vertex, None)

    def fallible_since(self, serial: int) -> list[Vertex]:
        return [x for x in self.fallible if x.serial > serial]


def recorded_call(
    f: Callable[[Sequence[Value]], tuple[list[Value], T]],
    items: list[Batched],
    may_use_lanes: bool,
) -> tuple[list[Value], T]:
    """Give what ``f(items)`` would, though f is called on variables."""
    with _ItemLevel() as level:
        since, variables = next_serial(), list(map(level.like, items))
        ys, others = f(variables)
        ys = rolled(level, since, ys)
        own = dict.fromkeys(y for y in ys if belongs(y, level))
        results: list[Any] = [*own, *(x for x in level.fallible if x not in own)]
        (body,), captured = level.closed([(variables, results)])

    operands, batch = [*captured, *items], items[0].level
    batched = [belongs(x, batch) for x in operands]
    if may_use_lanes and batch.size >= _FEWEST_ITEMS and _suits_lanes(body, batched):
        found = _in_lanes(body, operands, batch)
    else:
        found = body.run(operands)
    images = dict(zip(results, found, strict=True))
    return [images[y] if belongs(y, level) else y for y in ys], others


def _suits_lanes(body: Subgraph, batched: list[bool]) -> bool:
    moves = [
        x
        for x in body.body
        if not isinstance(x.primitive, Elementwise) and any(y.shape for y in x.inputs)
    ]
    factors = {y for x in moves if x.primitive.name == "matmul" for y in x.inputs}
    shared = factors - downstream(body, batched, by_derivative=False)
    return (
        len(moves) >= _FEWEST_MOVES
        and all(y.size <= _LARGEST_SHARED_FACTOR for y in shared)
        and all(x.dtype.char != "f" for x in body.arguments)
        and suits_scalar_code(optimised(body, to_run=True))
    )


def _in_lanes(body: Subgraph, operands: list[Value], batch: BatchLevel) -> list[Value]:
    pairs = list(zip(body.arguments, operands, strict=True))
    shared = {x: value for x, value in pairs if not belongs(value, batch)}
    stacks = {x: value.items for x, value in pairs if belongs(value, batch)}
    sweep = Sweep(body._replace(arguments=[*shared, *stacks]), len(shared), 0)
    settings = settings_of([sweep]) | {"length": batch.size, "reverse": False}
    return [Batched(batch, y) for y in scan.call([*shared.values(), *stacks.values()], settings)]
