"""The places where a right-hand side changes its formula, and what they do to sensitivities.

A *switch* is an operation such as ``t < dose_time`` or ``sign(v)``. It has a *mode*, which changes
when its *level* crosses some value. A parameter that moves that moment moves the solution, though
no slope shows it. So the sensitivities get a *kick* there.
"""

import itertools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from owl._handle.operands import as_value
from owl._ir.loops import downstream
from owl._ir.vertex import CONSTANT, Subgraph, Vertex
from owl._primitives import elementwise as ew
from owl._primitives import layout
from owl._tracing.values import FLOAT64, Spec, Value, dtype_of
from owl.algodiff._modes.forward import forward_jvp
from owl.scipy._ode.equations import steadied
from owl.scipy._ode.flow import bare, held, row_at
from owl.scipy._ode.problem import joined


class _Kind(NamedTuple):
    """Functions of a switch's operands. The `result` takes a mode before those."""

    level: Callable[..., Value]
    result: Callable[..., Value]
    mode: Callable[..., Value] | None = None  # if it isn't the switch's own result


def _same(x: Value, *_: Value) -> Value:
    return x


def _is_on(mode: Value, *_: Value) -> Value:
    return ew.less(0.5, mode)


def _remainder(mode: Value, a: Value, b: Value) -> Value:
    return ew.add(ew.remainder(a, b), ew.mul(ew.sub(ew.floor_divide(a, b), mode), b))


def _beyond_nearest(edges: Any, x: Any) -> Value:
    edges, x = held([edges, x])
    return as_value(x - edges[np.argmin(abs(x[..., None] - edges), -1)])


# By primitive. A cast is one only from floats to integers.
_JUMPS = {
    **dict.fromkeys(("less", "less_equal"), _Kind(ew.sub, _is_on)),
    **dict.fromkeys(("cast", "ceil", "floor", "kink_sign", "round", "sign"), _Kind(_same, _same)),
    "floor_divide": _Kind(ew.div, _same),
    "remainder": _Kind(ew.div, _remainder, ew.floor_divide),
    "searchsorted": _Kind(_beyond_nearest, _same),
}
# These are continuous, so only second derivatives get a kick.
_KINKS = {
    "abs": _Kind(_same, ew.mul, ew.sign),
    "relu": _Kind(_same, ew.mul, lambda x: ew.less(0, x)),
    "maximum": _Kind(ew.sub, lambda mode, a, b: ew.where(_is_on(mode), b, a), ew.less),
    "minimum": _Kind(ew.sub, lambda mode, a, b: ew.where(_is_on(mode), a, b), ew.less),
}

# By order: Runge-Kutta formulas in which each stage leads to the next, as nodes and weights.
_CLASSICAL = [(0.0, 1 / 6), (0.5, 1 / 3), (0.5, 1 / 3), (1.0, 1 / 6)]
_FORMULAS = {1: [(0.0, 1.0)], 2: [(0.0, 0.5), (1.0, 0.5)], 3: _CLASSICAL, 4: _CLASSICAL}


class Switches:
    """Those of the user's right-hand side that matter to a derivative of some order.

    Their elements lie in one vector. In a vector of *forced* modes, NaN leaves a mode free.
    """

    def __init__(self, slope: Subgraph, order: int, varying: Collection[int]) -> None:
        self._slope, self._order, self._kinds = slope, order, _JUMPS | (_KINKS if order > 1 else {})
        positions, time = range(len(slope.arguments)), len(slope.arguments) - 2
        moving = downstream(slope, [i >= time for i in positions], by_derivative=False)
        marks = [i > time or i in varying for i in positions]
        shifting = downstream(slope, marks, by_derivative=False)
        found = [x for x in slope.body if x in moving and self._is_switch(x)]
        # One that no parameter moves may yet set off one that some parameter does.
        found = found if order and not shifting.isdisjoint(found) else []
        bounds = [*itertools.accumulate((math.prod(x.shape) for x in found), initial=0)]
        self._places = dict(zip(found, itertools.pairwise(bounds), strict=True))
        self.free = np.full(bounds[-1], np.nan)
        if found and order not in _FORMULAS:
            raise TypeError(
                "owl takes at most four derivatives of an ODE that has a branch or a kink"
            )

    def _is_switch(self, x: Vertex) -> bool:
        name = x.primitive.name
        is_float = name in self._kinds and x.inputs[0].dtype.kind == "f"
        return is_float and x.size > 0 and (name != "cast" or x.dtype.kind in "iu")

    def __bool__(self) -> bool:
        return bool(self.free.size)

    def evaluated(self, constants: Sequence[Any], t: Any, y: Any, forced: Any) -> list[Any]:
        """Give the slopes, the levels and the modes, on handles."""
        levels, modes, live = [], [], dict[Vertex, list[Value]]()

        def call(vertex: Vertex, inputs: list[Value]) -> Any:
            if vertex.primitive is CONSTANT:
                return vertex.value
            if vertex.primitive is layout.stop_gradient:
                live[vertex] = inputs
            if vertex not in self._places:
                return vertex.primitive(*inputs, **vertex.settings)
            kind = self._kinds[vertex.primitive.name]
            if vertex.primitive.name == "cast":  # which comes after a stop_gradient
                inputs = live.get(vertex.inputs[0], inputs)
            operands = [layout.cast(x, FLOAT64) for x in inputs]
            fixed = map(layout.stop_gradient, inputs)
            free = (kind.mode or vertex.primitive)(*fixed, **vertex.settings)
            given = layout.slice_along(bare(forced), 0, slice(*self._places[vertex], 1))
            given = layout.reshape(given, vertex.shape)
            modes.append(ew.where(ew.is_nan(given), layout.cast(free, FLOAT64), given))
            levels.append(kind.level(*operands))
            return layout.cast(kind.result(modes[-1], *operands), dtype_of(vertex))

        arguments = bare([*constants[: len(self._slope.arguments) - 2], t, y])
        (slopes,) = self._slope.translated(arguments, call)
        return [held(slopes), joined(held(levels)), joined(held(modes))]

    def kick(self) -> Subgraph:
        """Make a body whose result is zero, and whose derivatives are the kicks of one switch.

        It follows the old formula for as long as the crossing is delayed, and the new one back. It
        takes the time before the crossing, the time after it, how the state differs there, the
        forced modes on both sides, and the switch's position.
        """

        def change(xs: list[Value]) -> list[Value]:
            *constants, t, later, gap, before, after, position, y = held(xs)

            def level(t: Any, y: Any) -> Any:
                return row_at(self.evaluated(constants, t, y, before)[1], position)

            def mean_slope(t: Any, y: Any, forced: Any, h: Any) -> Any:
                total = slope = 0.0
                for node, weight in _FORMULAS[self._order]:
                    point = (t + node * h, y + node * h * slope) if node else (t, y)
                    slope = self.evaluated(constants, *point, forced)[0]
                    total = total + weight * slope
                return total

            def rate(slope: Any) -> Any:
                def f(point: list[Value]) -> tuple[list[Value], list[Value]]:
                    return bare([level(*held(point))]), []

                tangents = bare([np.float64(1), slope])
                (found,) = forward_jvp(f, bare([t, y]), tangents, within_rule=True)[1]
                return held(layout.stop_gradient(found))

            sides = (t, y, before), (later, y + gap, after)
            old, new = (self.evaluated(constants, *side)[0] for side in sides)
            speed, threshold = rate(old), held(layout.stop_gradient(bare(here := level(t, y))))
            delay = _product(threshold - here, 1 / speed)
            for _ in range(self._order - 1):  # each of Newton's steps gains an order
                there = level(t + delay, y + delay * mean_slope(t, y, before, delay))
                delay = delay + _product(threshold - there, 1 / speed)
            mean = mean_slope(t, y, before, delay)
            back = new
            if self._order > 1:
                back = mean_slope(later + delay, y + gap + delay * mean, after, -delay)
            # If both formulas push towards the switch, the solution slides along it, by neither.
            slides = np.where(speed * rate(new) < 0, np.nan, 0.0)
            return [as_value(_product(delay, mean - back) + slides)]

        *constants, time, state = self._slope.arguments
        modes = Spec(self.free.shape, FLOAT64)
        return steadied(change, [*constants, time, time, state, modes, modes, time, state])


def _product(a: Any, b: Any) -> Any:
    return held(ew.chain(*bare([a, b])))
