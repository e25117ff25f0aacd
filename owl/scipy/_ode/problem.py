"""An initial value problem, as the primitives take it.

The state is a list of *blocks*. The first is the user's vector, and each derivative adds a block of
sensitivities for every block so far. All have that vector's length along their last axis.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from owl._ir.vertex import Subgraph, called_at
from owl._primitives import elementwise as ew
from owl._primitives import layout
from owl._tracing.dispatch import Primitive
from owl._tracing.values import Settings, Value, shape_of
from owl.algodiff._modes.batching import map_batch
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
    slope: Subgraph  # maps the constants, the time and the blocks to the blocks' slopes
    method: str

    @classmethod
    def of(cls, operands: Sequence[Any], settings: Settings) -> "Problem":
        """Read a call. Any further operands are left out."""
        slope = settings["slope"]
        count, given = len(slope.results), list(operands[_FIRST_BLOCK:])
        groups = given[:count], given[count : 2 * count], given[2 * count :]
        constants = groups[2][: len(slope.arguments) - count - 1]
        start, times, stops, limits = operands[:_FIRST_BLOCK]
        return cls(start, times, stops, limits, *groups[:2], constants, slope, settings["method"])

    @property
    def operands(self) -> list[Any]:
        return [*self[:_FIRST_BLOCK], *self.blocks, *self.atols, *self.constants]

    @property
    def settings(self) -> Settings:
        return {"slope": self.slope, "method": self.method}

    @property
    def block_positions(self) -> range:
        return range(_FIRST_BLOCK, _FIRST_BLOCK + len(self.blocks))

    @property
    def constant_positions(self) -> range:
        return range(_FIRST_BLOCK + 2 * len(self.blocks), len(self.operands))

    def mapped(self, f: Callable[[list[Any]], list[Any]]) -> "Problem":
        """Apply a function, such as `held` or `bare`, to the list of operands."""
        return Problem.of(f(self.operands), self.settings)

    def slopes_at(self, t: Value, blocks: Sequence[Value]) -> list[Value]:
        """Evaluate the right-hand side, on values."""
        return self.slope.run([*self.constants, t, *blocks])

    def slopes_at_outputs(self, paths: Sequence[Value]) -> list[Value]:
        """Evaluate it at each output time, given the blocks there."""
        count = shape_of(self.times)[0]
        return map_batch(lambda xs: self.slopes_at(xs[0], xs[1:]), count, [self.times, *paths])

    def flat_slope(self, t: Any, y: Any) -> Any:
        """Evaluate it on handles, with the blocks joined into one vector."""
        arguments = bare([*self.constants, t, *parts_of(y, self.blocks)])
        return joined(held(self.slope.run(arguments)))


def joined(parts: Sequence[Any]) -> Any:
    """Lay some handles end to end, as one vector."""
    flat = [layout.reshape(x, (math.prod(shape_of(x)),)) for x in bare([*parts])]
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


def steadied(derivative: Callable[[list[Value]], list[Value]], likes: Sequence[Any]) -> Subgraph:
    """Record a derivative of the right-hand side, in which zero times infinity is zero.

    A solution often starts where a slope is infinite, as a speed's square root does at rest. One
    instant adds nothing to an integral, but a NaN would stop the method.
    """

    def apply(primitive: Primitive, operands: list[Value], *details: Any) -> Value:
        if primitive is ew.checked:
            return operands[0]
        return called_at(
            ew.chain if primitive is ew.slope_product else primitive, operands, *details
        )

    first = Subgraph.traced(derivative, likes)
    return Subgraph.traced(lambda xs: first.through(apply, xs), likes)
