"""Refuse a derivative that a switch would kick, if that switch can't be forced.

Such a switch is *hidden*: it lies in a Python callback or a while loop, or it has no single level,
as a sort hasn't. Its mode can still be watched. Where that changes, the derivative is right
unless the slopes jump there, and the jump moves with the state or the parameters.
"""

from collections.abc import Callable, Collection, Container, Sequence
from functools import partial
from typing import Any

import numpy as np

from owl._ir.loops import parted, sweeps_of
from owl._ir.vertex import Subgraph
from owl._primitives import elementwise as ew
from owl._primitives import layout, reductions
from owl._tracing.dispatch import Primitive
from owl._tracing.several import MultiPrimitive
from owl._tracing.values import (
    FLOAT64,
    Level,
    Settings,
    Spec,
    Tracer,
    Value,
    concrete,
    decided,
    describe,
    is_inexact,
    shape_of,
)
from owl.algodiff._loops.building import Rows, Stage, Tree, looped
from owl.algodiff._modes.dual import belongs, primal_at
from owl.algodiff._solvers.callbacks import OnValues, called_back
from owl.algodiff._solvers.probes import generic
from owl.numpy._covering.table import require
from owl.scipy._ode.equations import Derivation, pushed
from owl.scipy._ode.flow import bare, held, repeat
from owl.scipy._ode.problem import joined
from owl.scipy._ode.stepping import Piece, System
from owl.scipy._ode.switches import is_switch, kinds_for

_NUDGE = 1e-7  # the share by which the state and the parameters move, to see if a jump follows
# A smaller jump is noise: as shares of the change during a step, and of the slope itself.
_LEAST_OF_CHANGE, _LEAST_OF_SLOPE = 1e-3, 1e-6
_REASON = (
    "{what} jumps at a time that a differentiated value may move, and owl can't follow that inside "
    "a while loop, at a sort or an arctan2, or in a function that it can't record. Write "
    "the branch with `if` or np.where, in a function that uses NumPy in place of math and changes "
    "nothing outside itself. Or end the solution there, by t_span or an event, and start another"
)


# By primitive: the modes of the switches that are always hidden, from the result and the operands.
_OTHERS: dict[str, Callable[..., Value]] = {
    **dict.fromkeys(("argsort", "unstable_argsort"), lambda y, *_: y),
    "atan2": lambda y, *_: ew.less(y, 0),
}


class _Watched(Tracer):
    """A value that depends on the state or on a parameter.

    It is its own `innermost`, as a graph's value is, so that ``int(x)`` rounds it by primitives.
    """

    __slots__ = ("primal",)

    def __init__(self, level: Level, primal: Value) -> None:
        self.level, self.primal = level, primal
        self.shape, self.dtype, self.weak = describe(primal)

    def concrete(self) -> Value:
        return concrete(self.primal)

    def decided(self) -> Value:
        return decided(self.primal)


class _Watcher(Level):
    """Notes the modes of the switches that matter to some order, but for the `forced` kinds."""

    def __init__(self, order: int, forced: Container[str], lets_go: bool) -> None:
        super().__init__()
        self._lets_go = lets_go  # of a stopped gradient, which then hides a cast to integers
        self._order, self._forced, self._kinds = order, forced, kinds_for(order)
        self.modes: list[Value] = []

    def watched(self, x: Value) -> Value:
        return _Watched(self, x) if is_inexact(x) else x

    def apply(self, primitive: Primitive, operands: tuple[Value, ...], settings: Settings) -> Value:
        if primitive.is_shorthand:
            return primitive.decompose(*operands, **settings)
        xs, name = [primal_at(self, x) for x in operands], primitive.name
        y = primitive.call(xs, settings)
        if name in _OTHERS:
            self.modes.append(_OTHERS[name](y, *xs))
        elif name not in self._forced and is_switch(self._kinds, name, xs, y):
            self.modes.append(self._kinds[name].free_mode(primitive, xs, settings))
        return y if self._lets_go and primitive is layout.stop_gradient else self.watched(y)

    def apply_many(
        self, primitive: MultiPrimitive, operands: tuple[Value, ...], settings: Settings
    ) -> list[Value]:
        if primitive.inlined is not None:
            return primitive.inlined(*operands, **settings)
        xs, marks = [primal_at(self, x) for x in operands], [belongs(x, self) for x in operands]
        if "bodies" in settings:
            self.modes += self._in_loop(xs, marks, settings)
        elif primitive.name == "callback":
            inner = partial(_digest, self._order, (), settings["function"], marks)
            self.modes += called_back(lambda xs: inner(xs) or [0.0], xs, [Spec((), FLOAT64)])
        return list(map(self.watched, primitive.call(xs, settings)))

    def _in_loop(self, xs: list[Value], marks: list[bool], settings: Settings) -> list[Value]:
        """Run a loop's first sweep, and add up the digests of its steps."""
        constants, (first, *_), stacks = parted(xs, settings)
        sweep, found = sweeps_of(settings)[0], list[Value]()
        marks = marks[: sweep.constants] + [True] * (len(first) + len(stacks))
        forced = self._forced if "length" in settings else ()

        def step(_: object, constants: Tree, carry: Tree, rows: Rows) -> tuple[Tree, Rows]:
            *carried, total = carry
            given = [*constants, *carried, *rows.values()]
            found.extend(_digest(self._order, forced, sweep.body.run, marks, given))
            total = ew.add(total, *found) if found else total
            return [*sweep.body.run(given)[: sweep.carries], total], {}

        stage = Stage(step, [*first, 0.0])
        (last,), _ = looped([stage], constants, dict(enumerate(stacks)), settings)
        return last[-1:] if found else []


def _digest(
    order: int, forced: Container[str], f: OnValues, marks: Sequence[bool], xs: list[Value]
) -> list[Value]:
    """List a number that changes with any mode that the marked arguments decide, if any do."""

    def modes(lets_go: bool) -> list[Value]:
        with _Watcher(order, forced, lets_go) as level:
            f([level.watched(x) if mark else x for x, mark in zip(xs, marks, strict=True)])
        return [layout.cast(x, FLOAT64) for x in level.modes]

    try:
        found = modes(lets_go=False)
    except TypeError:  # f stops a gradient to get a plain number
        found = modes(lets_go=True)
    if not found:
        return []
    vector = bare(joined(held(found)))
    return [reductions.sum.over(ew.mul(vector, generic(*shape_of(vector))))]


def _direction(position: int, x: Any) -> Any:
    """Give an argument a change that is unrelated to the others'."""
    return generic(*np.shape(x), start=1009 * position)


class Hidden:
    """The hidden switches of a system, for a derivative of some order in some constants."""

    def __init__(self, system: System, order: int, varying: Collection[int]) -> None:
        slope, self._system, self._order = system.problem.slope, system, order
        count, self._varying = len(slope.arguments) - 2, sorted(varying)
        marks = [*(i in varying for i in range(count)), False, True]
        digest = partial(_digest, order, kinds_for(order), slope.run, marks)
        names = {"callback", "while_loop", *_OTHERS} if order else set()
        self._body = Subgraph.traced(digest, slope.arguments) if names & slope.names() else None
        self._constants = system.problem.constants[:count]

    def __bool__(self) -> bool:
        return bool(self._body and self._body.results)

    def checked(self, piece: Piece, end: Any, x: Any) -> Any:
        """Give x, unless the solution meets a moving jump between a piece's start and some time."""
        system, width = self._system, self._system.width
        last = self.digest(end, piece.at(end))

        def search(state: list[Any]) -> list[Any]:
            start, first, _ = state

            def is_early(t: Any, y: Any) -> Any:
                return system.is_before(t, start) | (self.digest(t, y) == first)

            early, late = piece.bisected(end, is_early)
            a, b, c, d = (self._probed(t, piece.at(t)) for t in (piece.t, early, late, end))
            allowed = system.scale(*[piece.at(late)] * 2)[:width] / (100 * system.span)
            noise = _LEAST_OF_CHANGE * abs(d - a) + _LEAST_OF_SLOPE * abs(b) + allowed
            # A jump that stays between neighbouring times is one that only the time decides.
            sides = (self.digest(t, piece.at(t), is_nudged=True) for t in (early, late))
            moves = np.equal(*sides) & (abs(c - b) > noise).any()
            return [late, self.digest(late, piece.at(late)), moves]

        def goes_on(state: list[Any]) -> Any:
            return (abs(state[1] - last) > 0) & system.is_before(state[0], end) & ~state[2]

        first = [piece.t, self.digest(piece.t, piece.at(piece.t)), np.False_]
        what = "the right-hand side" + " or a derivative of it" * (self._order > 1)
        return require(x, ~repeat(goes_on, search, first)[2], _REASON.format(what=what), TypeError)

    def digest(self, t: Any, y: Any, is_nudged: bool = False) -> Any:
        """Give a number that changes with any of their modes, perhaps at nudged arguments."""
        assert self._body
        arguments = [*self._constants, t, y[: self._system.width]]
        for i, moves in self._moving(y).items() if is_nudged else ():
            x = arguments[i]
            arguments[i] = x + np.where(moves, _NUDGE * _direction(i, x) * (abs(x) + 1e-3), 0.0)
        return held(self._body.run(bare(arguments))[0])

    def _moving(self, y: Any) -> dict[int, Any]:
        """Mark the elements of the arguments that the derivative may move, by position.

        Only sensitivities can tell that some element stays. An adjoint is found too late for that.
        """
        problem, count = self._system.problem, len(self._constants)
        found: dict[int, Any] = dict.fromkeys([*self._varying, count + 1], True)
        if len(problem.derivations) == self._order:
            found[count + 1] = (y.reshape(self._system.rows, -1)[1:] != 0).any(0)
            if self._order == 1:
                tangents = zip(
                    problem.derivations[0].varying, problem.constants[count:], strict=False
                )
                found |= {i: tangent != 0 for i, tangent in tangents}
        return found

    def _probed(self, t: Any, y: Any) -> Any:
        """Give the slopes as a row, and then those derivatives of them that must not jump."""
        body, width = self._system.problem.slope, self._system.width
        constants, blocks = [*self._constants], [y[:width]]
        for _ in range(self._order - 1):
            body = pushed(body, len(constants), Derivation((*self._varying,)))
            constants += [_direction(i, constants[i]) for i in self._varying]
            blocks += [_direction(len(constants), blocks[0])] * len(blocks)
        return joined(held(body.run(bare([*constants, t, *blocks])))).reshape(-1, width)
