"""The places where a right-hand side changes its formula, and what they do to sensitivities.

A *switch* is an operation such as ``t < dose_time`` or ``sign(v)``. It has a *mode*, which changes
when its *level* crosses some value. A parameter that moves that moment moves the solution, though
no slope shows it. So the sensitivities get a *kick* there.
"""

import math
from collections.abc import Callable, Collection, Container, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from owl._handle.operands import as_value
from owl._ir.loops import downstream, parted, reached
from owl._ir.vertex import CONSTANT, Subgraph, Vertex
from owl._primitives import elementwise as ew
from owl._primitives import layout
from owl._tracing.dispatch import Primitive
from owl._tracing.values import FLOAT64, Settings, Spec, Value, dtype_of, shape_of
from owl.algodiff._loops.building import Rows, Stage, Tree, looped
from owl.algodiff._modes.forward import forward_jvp
from owl.scipy._ode.equations import steadied
from owl.scipy._ode.flow import bare, held, row_at
from owl.scipy._ode.problem import joined


class _Kind(NamedTuple):
    """Functions of a switch's operands. The `level` and the `result` take a mode before those."""

    level: Callable[..., Value]
    result: Callable[..., Value]
    mode: Callable[..., Value] | None = None  # if it isn't the switch's own result

    def free_mode(self, primitive: Primitive, inputs: Sequence[Value], settings: Settings) -> Value:
        """Give the mode that a call has by itself."""
        inputs = list(map(layout.stop_gradient, inputs))
        return (
            self.mode(*_arranged(inputs, settings)) if self.mode else primitive(*inputs, **settings)
        )


def _arranged(inputs: Sequence[Value], settings: Settings) -> Sequence[Value]:
    """Merge the axes that a reduction takes into a last one."""
    if (axes := settings.get("axes")) is None:
        return inputs
    x = np.moveaxis(held(inputs[0]), axes, range(-len(axes), 0))
    return [as_value(x.reshape(*x.shape[: x.ndim - len(axes)], -1))]


def _mode(mode: Value, *_: Value) -> Value:
    return mode


def _operand(_: Value, x: Value) -> Value:
    return x


def _difference(_: Value, a: Value, b: Value) -> Value:
    return ew.sub(a, b)


def _quotient(_: Value, a: Value, b: Value) -> Value:
    return ew.div(a, b)


def _is_on(mode: Value, *_: Value) -> Value:
    return ew.less(0.5, mode)


def _remainder(mode: Value, a: Value, b: Value) -> Value:
    return ew.add(ew.remainder(a, b), ew.mul(ew.sub(ew.floor_divide(a, b), mode), b))


def _whole_times(a: Value, b: Value) -> Value:
    return ew.mul(ew.floor_divide(ew.abs(a), ew.abs(b)), ew.sign(ew.mul(a, b)))


def _fmod(mode: Value, a: Value, b: Value) -> Value:
    return ew.add(as_value(np.fmod(*held([a, b]))), ew.mul(ew.sub(_whole_times(a, b), mode), b))


def _beyond_nearest(_: Value, edges: Any, x: Any) -> Value:
    edges, x = held([edges, x])
    return as_value(x - edges[np.argmin(abs(x[..., None] - edges), -1)])


def _winner(mode: Any, x: Any) -> Value:
    mode, x = held([mode, x])
    return as_value(np.where(mode[..., None] == np.arange(x.shape[-1]), x, 0.0).sum(-1))


def _lead(sign: float, mode: Any, x: Any) -> Value:
    """Tell how far the element at one place is ahead of the best of the others."""
    is_winner = held(mode)[..., None] == np.arange(shape_of(x)[-1])
    others = np.where(is_winner, -np.inf, sign * held(x))
    return as_value(sign * held(_winner(mode, x)) - others.max(-1))


# By primitive. A cast is one only from floats to integers.
_JUMPS = {
    **dict.fromkeys(("less", "less_equal"), _Kind(_difference, _is_on)),
    **dict.fromkeys(("cast", "ceil", "floor", "round"), _Kind(_operand, _mode)),
    **dict.fromkeys(("kink_sign", "sign"), _Kind(_operand, _mode)),
    "numpy_signbit": _Kind(_operand, _is_on),
    "floor_divide": _Kind(_quotient, _mode),
    "remainder": _Kind(_quotient, _remainder, ew.floor_divide),
    "numpy_fmod": _Kind(_quotient, _fmod, _whole_times),
    "searchsorted": _Kind(_beyond_nearest, _mode),
    "argmax": _Kind(partial(_lead, 1.0), _mode),
    "argmin": _Kind(partial(_lead, -1.0), _mode),
}
# These are continuous, so only second derivatives get a kick.
_KINKS = {
    "abs": _Kind(_operand, ew.mul, ew.sign),
    "relu": _Kind(_operand, ew.mul, lambda x: ew.less(0, x)),
    "maximum": _Kind(_difference, lambda mode, a, b: ew.where(_is_on(mode), b, a), ew.less),
    "minimum": _Kind(_difference, lambda mode, a, b: ew.where(_is_on(mode), a, b), ew.less),
    "max": _Kind(partial(_lead, 1.0), _winner, lambda x: as_value(np.argmax(held(x), -1))),
    "min": _Kind(partial(_lead, -1.0), _winner, lambda x: as_value(np.argmin(held(x), -1))),
}

# By order: Runge-Kutta formulas in which each stage leads to the next, as nodes and weights.
_CLASSICAL = [(0.0, 1 / 6), (0.5, 1 / 3), (0.5, 1 / 3), (1.0, 1 / 6)]
_FORMULAS = {1: [(0.0, 1.0)], 2: [(0.0, 0.5), (1.0, 0.5)], 3: _CLASSICAL, 4: _CLASSICAL}


def kinds_for(order: int) -> dict[str, _Kind]:
    """Give the kinds of switch that matter to a derivative of some order."""
    return _JUMPS | (_KINKS if order > 1 else {})


def is_switch(kinds: Container[str], name: str, operands: Sequence[Value], y: Value) -> bool:
    """Tell whether a primitive's call is one of some kinds of switch."""
    if name not in kinds or not math.prod(shape_of(y)):
        return False
    is_float = any(dtype_of(x).kind == "f" for x in operands)
    is_real = all(dtype_of(x).kind != "c" for x in operands)
    return is_float and is_real and (name != "cast" or dtype_of(y).kind in "iu")


class _Sites:
    """The switches that some marked arguments of a body decide, in the order in which they run.

    Those in scans and checkpoints are among them. All their `size` elements lie in one vector.
    """

    def __init__(self, body: Subgraph, marks: Sequence[bool], kinds: dict[str, _Kind]) -> None:
        self._body, self._kinds, self.size = body, kinds, 0
        self._places: dict[Vertex, slice] = {}
        self._inner: dict[Vertex, _Sites] = {}
        marked = downstream(body, marks, by_derivative=False)
        for x in filter(marked.__contains__, body.body):
            given, size = [operand in marked for operand in x.inputs], 0
            if x.primitive.name == "scan":
                ((given, _),) = reached(given, x.settings, by_derivative=False)
                self._inner[x] = _Sites(x.settings["bodies"][0], given, kinds)
                size = self._inner[x].size * x.settings["length"]
            elif x.primitive.name == "checkpoint":
                self._inner[x] = _Sites(x.settings["body"], given, kinds)
                size = self._inner[x].size
            elif is_switch(kinds, x.primitive.name, x.inputs, x):
                size = x.size
            if size:
                self._places[x] = slice(self.size, self.size + size, 1)
                self.size += size

    def run(self, arguments: Sequence[Value], forced: Value) -> list[Value]:
        """Give the body's results, and then the levels and the modes."""
        levels, modes, live = [], [], dict[Vertex, list[Value]]()

        def call(vertex: Vertex, inputs: list[Value]) -> Any:
            if vertex.primitive is CONSTANT:
                return vertex.value
            if vertex.primitive is layout.stop_gradient:
                live[vertex] = inputs
            if vertex not in self._places:
                return vertex.primitive(*inputs, **vertex.settings)
            if vertex.primitive.name == "cast":  # which comes after a stop_gradient
                inputs = live.get(vertex.inputs[0], inputs)
            given, inner = (
                layout.slice_along(forced, 0, self._places[vertex]),
                self._inner.get(vertex),
            )
            if inner is None:
                found, level, mode = self._switched(vertex, inputs, given)
            elif vertex.primitive.name == "scan":
                *found, level, mode = inner.scanned(inputs, given, vertex.settings)
            else:
                *found, level, mode = inner.run(inputs, given)
            levels.append(level)
            modes.append(mode)
            return found

        results = self._body.translated(arguments, call)
        return [*results, *bare([joined(held(levels)), joined(held(modes))])]

    def scanned(self, operands: Sequence[Value], forced: Value, settings: Settings) -> list[Value]:
        """Do the same for a scan of the body."""
        constants, (first,), stacks = parted(operands, settings)

        def in_turn(rows: Value) -> Value:
            return (
                layout.slice_along(rows, 0, slice(None, None, -1)) if settings["reverse"] else rows
            )

        def step(_: object, constants: Tree, carry: Tree, rows: Rows) -> tuple[Tree, Rows]:
            *read, given = rows.values()
            ys = self.run([*constants, *carry, *read], given)
            return ys[: len(first)], dict(enumerate(ys[len(first) :], len(rows)))

        stacks.append(in_turn(layout.reshape(forced, (settings["length"], self.size))))
        (last,), rows = looped([Stage(step, first)], constants, dict(enumerate(stacks)), settings)
        *written, levels, modes = rows.values()
        return [*last, *written, in_turn(levels), in_turn(modes)]

    def _switched(self, vertex: Vertex, inputs: list[Value], forced: Value) -> list[Any]:
        kind = self._kinds[vertex.primitive.name]
        operands = [layout.cast(x, FLOAT64) for x in _arranged(inputs, vertex.settings)]
        free = layout.cast(kind.free_mode(vertex.primitive, inputs, vertex.settings), FLOAT64)
        forced = layout.reshape(forced, shape_of(free))
        mode = ew.where(ew.is_nan(forced), free, forced)
        result = layout.cast(kind.result(mode, *operands), dtype_of(vertex))
        return [layout.reshape(result, vertex.shape), kind.level(mode, *operands), mode]


class Switches:
    """Those of the user's right-hand side that matter to a derivative of some order.

    Their elements lie in one vector. In a vector of *forced* modes, NaN leaves a mode free.
    """

    def __init__(self, slope: Subgraph, order: int, varying: Collection[int]) -> None:
        self._slope, self._order, kinds = slope, order, kinds_for(order)
        positions, time = range(len(slope.arguments)), len(slope.arguments) - 2
        self._sites = _Sites(slope, [i >= time for i in positions], kinds)
        # One that no parameter moves may yet set off one that some parameter does.
        shifting = [i > time or i in varying for i in positions]
        matters = order and self._sites.size and _Sites(slope, shifting, kinds).size
        self.free = np.full(self._sites.size if matters else 0, np.nan)
        if matters and order not in _FORMULAS:
            raise TypeError(
                "owl takes at most four derivatives of an ODE that has a branch or a kink"
            )

    def __bool__(self) -> bool:
        return bool(self.free.size)

    def evaluated(self, constants: Sequence[Any], t: Any, y: Any, forced: Any) -> list[Any]:
        """Give the slopes, the levels and the modes, on handles."""
        arguments = bare([*constants[: len(self._slope.arguments) - 2], t, y])
        found: list[Any] = held(self._sites.run(arguments, bare(forced)))
        return found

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
