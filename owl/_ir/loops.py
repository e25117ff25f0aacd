"""How a loop's call is laid out.

A loop is made of *sweeps*, each of which runs a body once for every step. A body maps the loop's
*constants*, its own *carries* and some *rows* to its next carries and some new rows. A row is a
value that differs from step to step.

``scan`` has one sweep. It reads its rows from the first axis of arrays, and stacks the new ones.
``while_loop`` goes on while its first carry is true. Its derivatives have further sweeps over the
same steps, backwards and forwards in turn, each of which reads the rows of those before it.

The settings are `bodies`, the number of `constants`, and the number of `carries` of each sweep. The
operands are the constants, the carries and the stacks; the results are the carries and the stacks.
The compiler adds `is_parallel` to a scan without a carry whose steps threads may share.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

from owl._ir.vertex import Subgraph, Vertex
from owl._tracing.values import Settings, is_inexact

T = TypeVar("T")


class Sweep(NamedTuple):
    """A body, and how many constants and carries it takes."""

    body: Subgraph
    constants: int
    carries: int

    @property
    def carried(self) -> range:
        """The positions of the carries among the arguments."""
        return range(self.constants, self.constants + self.carries)

    @property
    def rows_read(self) -> list[Vertex]:
        return self.body.arguments[self.constants + self.carries :]

    @property
    def rows_written(self) -> list[Vertex]:
        return self.body.results[self.carries :]


class Operands(NamedTuple, Generic[T]):
    """Something for each operand of a loop, with the carries listed by sweep."""

    constants: list[T]
    carries: list[list[T]]
    stacks: list[T]


def bytes_in(vertices: Iterable[Vertex]) -> int:
    """Add up the sizes of some vertices."""
    return sum(x.size * x.dtype.itemsize for x in vertices)


def is_loop(vertex: Vertex) -> bool:
    """Tell whether a vertex is the call of a loop."""
    return "bodies" in vertex.settings


def sweeps_of(settings: Settings) -> list[Sweep]:
    """List a loop's sweeps."""
    pairs = zip(settings["bodies"], settings["carries"], strict=True)
    return [Sweep(body, settings["constants"], carries) for body, carries in pairs]


def settings_of(sweeps: Sequence[Sweep]) -> Settings:
    """Give the settings that describe some sweeps."""
    bodies, constants, carries = zip(*sweeps, strict=True)
    return {"bodies": bodies, "constants": constants[0], "carries": carries}


def parted(operands: Sequence[T], settings: Settings) -> Operands[T]:
    """Sort a loop's operands."""
    items = iter(operands)
    counts = (settings["constants"], *settings["carries"])
    constants, *carries = [list(itertools.islice(items, count)) for count in counts]
    return Operands(constants, carries, list(items))


def downstream(body: Subgraph, marks: Sequence[bool], *, by_derivative: bool) -> set[Vertex]:
    """Find the vertices that depend on some marked arguments, or that have a derivative in them."""
    found = set(itertools.compress(body.arguments, marks))
    for vertex in body.body:
        if found.isdisjoint(vertex.inputs):
            continue
        if not by_derivative or (
            (vertex.is_call or is_inexact(vertex)) and varying_operands(vertex, found)
        ):
            found.add(vertex)
    return found


def varying_operands(vertex: Vertex, varying: set[Vertex]) -> list[int]:
    """List the positions through which a vertex has a derivative in some others."""
    flat = vertex.primitive.flat_in
    return [i for i, x in enumerate(vertex.inputs) if x in varying and i not in flat]


def reached(
    marks: Sequence[bool], settings: Settings, *, by_derivative: bool
) -> Iterator[tuple[list[bool], list[bool]]]:
    """Follow some marked operands through a loop. Mark each sweep's arguments and results."""
    constants, carries, rows = parted(marks, settings)
    for sweep, carried in zip(sweeps_of(settings), carries, strict=True):
        while True:
            arguments = constants + carried + rows
            found = downstream(sweep.body, arguments, by_derivative=by_derivative)
            results = [y in found for y in sweep.body.results]
            if (grown := list(map(max, carried, results))) == carried:
                break
            carried = grown
        yield arguments, carried + results[sweep.carries :]
        rows = rows + results[sweep.carries :]
