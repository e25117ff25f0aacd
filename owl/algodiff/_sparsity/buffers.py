"""Large carries of which each step of a scan reads and writes only a few known places.

To label the whole of one at every step would take quadratic time. Instead, each read is matched
with the last write to its place.
"""

import math
from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from owl._ir.loops import Sweep
from owl._ir.vertex import Vertex
from owl._tracing.values import Value, to_numpy
from owl.algodiff._sparsity.labels import Integers, Labels, labels_of

_ALIASES = frozenset({"reshape", "copy", "varying"})


class Buffer:
    """A carry, as a step uses it. Each vertex that holds it has a *version*: the writes so far."""

    def __init__(self, argument: Vertex) -> None:
        self.versions = {argument: 0}
        self.reads: list[Vertex] = []
        self.writes: list[Vertex] = []

    @property
    def needs(self) -> list[Vertex]:
        """The indices and the values of its reads and writes."""
        return [x for access in self.reads + self.writes for x in access.inputs[1:]]

    def _places(self, access: Vertex, images: Mapping[Vertex, Value]) -> Integers:
        """List, for each step, the elements that a read or a write names."""
        rows, width = to_numpy(images[access.inputs[1]]), math.prod(access.inputs[0].shape[1:])
        return (rows[..., None].astype(np.int64) * width + np.arange(width)).reshape(len(rows), -1)

    def followed(
        self, start: Labels, images: Mapping[Vertex, Value]
    ) -> tuple[dict[Vertex, Labels], Integers, Labels]:
        """Label each read in some steps. Also list the places written, in order, and their labels.

        `start` labels the elements before those steps, and `images` has the `needs` of each step.
        """
        period, count = len(self.writes) + 1, len(labels_of(images[self.needs[0]]))
        times = np.arange(count)[:, None] * period

        def keys(access: Vertex, held: Vertex) -> Any:
            return self._places(access, images) * (count * period) + times + self.versions[held]

        written = np.concatenate([[-1], *(keys(x, x) for x in self.writes)], axis=None)
        values = np.concatenate(
            [start[:1], *(labels_of(images[x.inputs[2]]) for x in self.writes)], axis=None
        )
        order = np.argsort(written, kind="stable")
        written, values = written[order], values[order]
        places, found = written // (count * period), {}
        for read in self.reads:
            wanted = keys(read, read.inputs[0])
            last, place = np.searchsorted(written, wanted, "right") - 1, wanted // (count * period)
            found[read] = np.where(places[last] == place, values[last], start[place])
        return found, places[1:], values[1:]


def buffer_at(sweep: Sweep, position: int, unknown: Container[Vertex]) -> Buffer | None:
    """Describe a carry, if a step only gathers from it and scatters to it, by known indices."""
    buffer = Buffer(sweep.body.arguments[sweep.carried[position]])
    versions = buffer.versions
    for vertex in sweep.body.body:
        if versions.keys().isdisjoint(vertex.inputs):
            continue
        name, (held, *others) = vertex.primitive.name, vertex.inputs
        if name in _ALIASES:
            versions[vertex] = versions[held]
            continue
        if name not in ("gather", "scatter") or others[0] in unknown or versions.keys() & others:
            return None
        if name == "gather":
            buffer.reads.append(vertex)
        elif versions[held] < len(buffer.writes):  # the versions would fork
            return None
        else:
            buffer.writes.append(vertex)
            versions[vertex] = len(buffer.writes)
    ends = {i: versions[y] for i, y in enumerate(sweep.body.results) if y in versions}
    return buffer if buffer.needs and ends == {position: len(buffer.writes)} else None
