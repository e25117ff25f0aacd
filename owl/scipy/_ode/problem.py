"""An initial value problem, as the primitives take it.

The state is a list of *blocks*. The first is the user's vector, and each derivative adds a block of
sensitivities for every block so far. All have that vector's length along their last axis.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from owl._ir.vertex import Subgraph
from owl._primitives import layout
from owl._tracing.values import Settings, Value, shape_of
from owl.algodiff._modes.batching import map_batch
from owl.scipy._ode.equations import Derivation, pushed
from owl.scipy._ode.flow import bare, held

START, TIMES = 0, 1  # positions among the operands
_FIRST_BLOCK = 4


class Problem(NamedTuple):
    """Everything that decides a solution. Only `start`, `times`, `blocks` and `constants` vary."""

    start: Any
    times: Any  # of the outputs, in order
    stops: Any  # which no step may cross, in order. The last is the end of the span
    limits: Any  # rtol, max_step, and first_step or 0
    blocks: list[Any]  # at the start
    atols: list[Any]  # one like each block
    constants: list[Any]
    slope: Subgraph  # the user's, which maps its constants, the time and the state to the slopes
    method: str
    derivations: tuple[Derivation, ...] = ()

    @classmethod
    def of(cls, operands: Sequence[Any], settings: Settings) -> "Problem":
        """Read a call. Any further operands are left out."""
        slope, derivations = settings["slope"], [Derivation(*x) for x in settings["derivations"]]
        start, times, stops, limits, *given = operands
        size = 2 ** len(derivations)
        count = len(slope.arguments) - 2 + sum(x.new_constants for x in derivations)
        lists = given[:size], given[size : 2 * size], given[2 * size :][:count]
        return cls(start, times, stops, limits, *lists, slope, settings["method"], (*derivations,))

    @property
    def operands(self) -> list[Any]:
        return [*self[:_FIRST_BLOCK], *self.blocks, *self.atols, *self.constants]

    @property
    def settings(self) -> Settings:
        return {
            "slope": self.slope,
            "method": self.method,
            "derivations": (*map(tuple, self.derivations),),
        }

    @property
    def block_positions(self) -> range:
        return range(_FIRST_BLOCK, _FIRST_BLOCK + len(self.blocks))

    @property
    def constant_positions(self) -> range:
        return range(_FIRST_BLOCK + 2 * len(self.blocks), len(self.operands))

    def derived(self, body: Subgraph) -> Subgraph:
        """Extend a body for the user's state, such as `slope`, to all the blocks."""
        count = len(self.slope.arguments) - 2
        for derivation in self.derivations:
            body, count = pushed(body, count, derivation), count + derivation.new_constants
        return body

    def slopes_at(self, t: Value, blocks: Sequence[Value]) -> list[Value]:
        """Give the slope of each block, on values."""
        return self.derived(self.slope).run([*self.constants, t, *blocks])

    def slopes_at_outputs(self, paths: Sequence[Value]) -> list[Value]:
        """Do that at each output time, given the blocks there."""
        count = shape_of(self.times)[0]
        return map_batch(lambda xs: self.slopes_at(xs[0], xs[1:]), count, [self.times, *paths])


def joined(parts: Sequence[Any]) -> Any:
    """Lay some handles end to end, as one vector."""
    flat = [layout.ravel(x) for x in bare([*parts])]
    return held(layout.concatenate(flat, 0))


def parts_of(x: Any, likes: Sequence[Any]) -> list[Any]:
    """Cut a handle's last axis into parts with some shapes."""
    parts, start, value = [], 0, bare(x)
    for like in likes:
        end = start + math.prod(np.shape(like))
        part = layout.slice_along(value, x.ndim - 1, slice(start, end, 1))
        parts.append(held(layout.reshape(part, (*x.shape[:-1], *np.shape(like)))))
        start = end
    return parts
