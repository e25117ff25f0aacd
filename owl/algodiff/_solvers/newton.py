"""Newton's method, as a loop that runs in the executor. Nothing ever differentiates it."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from owl._ir.vertex import Subgraph
from owl._primitives import elementwise as ew
from owl._primitives import layout, reductions
from owl._tracing.values import BOOL, Computed, Outcome, Settings, Spec, Value, dtype_of, shape_of
from owl.algodiff._loops.building import repeated
from owl.algodiff._modes.batching import Batched, BatchLevel
from owl.algodiff._solvers.jacobians import jacobian_of, method_for
from owl.algodiff._solvers.primitive import Solver, mended

_MOST_STEPS, _MOST_ITERATIONS = 200, 1000  # of Newton's method, and towards a fixed point
_FEWEST_JOINED = 16
_LEAST_DAMPING = 1e-35
_ROUNDING = 1e3  # errors of rounding, in a root, as a multiple of epsilon
_FARTHEST = 0.05  # that another solver may end from a root, as a share of its size

Residual = Callable[[Value], Value]


def all_of(*masks: Value) -> Computed:
    """Join masks by `and`."""
    return reduce(ew.logical_and, masks)


def any_of(*masks: Value) -> Computed:
    """Join masks by `or`."""
    return reduce(ew.logical_or, masks)


def largest(x: Value, *, each: bool) -> Computed:
    """Give the size of a vector, or of `each` element if those are problems of their own."""
    return ew.abs(x) if each else layout.reshape(reductions.max.over(ew.abs(x)), (1,))


class OnResidual(Solver):
    """Takes a `residual`'s operands and then some flags. Each result is a vector or a flag."""

    def batch(
        self, size: int, batched: Sequence[bool], /, *operands: Value, **settings: Any
    ) -> Outcome:
        """Join many equations of one unknown into a diagonal system. A flag then speaks for all."""
        residual = settings["residual"]
        is_scalar, count = residual.arguments[-1].shape == (1,), len(residual.arguments) - 1
        if not is_scalar or size < _FEWEST_JOINED or any(x.is_call for x in residual.body):
            return super().batch(size, batched, *operands, **settings)

        def joined(xs: list[Value]) -> list[Value]:
            with BatchLevel(size) as level:
                pairs = zip(xs[:count], batched, strict=False)
                items = [Batched(level, x) if flag else x for x, flag in pairs]
                (r,) = residual.run([*items, Batched(level, layout.reshape(xs[-1], (size, 1)))])
                return [layout.reshape(level.items_of(r), (size,))]

        z = layout.reshape(layout.broadcast_to(operands[count], (size, 1)), (size,))
        given, flags = [*operands[:count], z], map(reductions.min.over, operands[count + 1 :])
        ys = self.call([*given, *flags], settings | {"residual": Subgraph.traced(joined, given)})
        return [
            layout.reshape(y, (size, 1)) if shape_of(y) else layout.broadcast_to(y, (size,))
            for y in ys
        ]


class _State(NamedTuple):
    """The last three have one element for each problem."""

    z: Value
    r: Value  # its residual
    steps: Value
    is_open: Value
    is_near: Value  # whether the last step was as short as rounding errors may make it
    unsettled: Value  # the longest move, in that step, of an unknown that still changes


class _Newton(OnResidual):
    """Maps a `residual`'s constants and a guess to a root, and a flag that it has converged.

    With the `method` "search", steps are damped. "iterate" first repeats ``z + residual(z)``, so it
    finds the fixed point that attracts. "polish" takes whole steps from a guess that is good.
    """

    def specs(self, operands: Sequence[Value], settings: Settings) -> list[Spec]:
        return [Spec(shape_of(operands[-1]), dtype_of(operands[-1])), Spec((), BOOL)]

    def decompose(self, *operands: Any, **settings: Any) -> Outcome:
        return mended(partial(self._search, **settings), operands, settings["residual"])

    def _search(self, operands: list[Any], residual: Subgraph, method: str) -> list[Value]:
        *constants, guess = operands
        each, eps = method_for(residual).is_diagonal, float(np.finfo(dtype_of(guess)).eps)

        def f(z: Value) -> Value:
            return residual.run([*constants, z])[0]

        start = _iterated(f, guess, eps, each) if method == "iterate" else guess
        first = largest(r := f(start), each=each)
        noise = _noise(f, start, r, eps, each)

        def is_small(move: Value, z: Value, power: float = 1 / 3) -> Value:
            room = ew.add(ew.mul(largest(z, each=each), eps**power), noise)
            return ew.less_equal(largest(move, each=each), room)

        def advanced(old: _State) -> list[Value]:
            """Give Newton's move, whether it is negligible, and the results of `_damped`."""
            jacobian = jacobian_of(residual, [*constants, old.z])
            reach = 0.0 if each else jacobian.reach(_leeway(old.z, noise, eps))
            move = ew.where(old.is_open, jacobian.step(old.r), 0)
            is_near = is_noise = is_small(move, old.z)
            if not each:  # beside a large unknown any move seems small, so ask each equation too
                some_fail = reductions.max.over(ew.greater(ew.abs(old.r), reach))
                is_near = all_of(is_near, ew.logical_not(some_fail))
                is_noise = is_small(move, old.z, 1 / 2)
            if method == "polish":
                z = ew.sub(old.z, move)
                return [move, any_of(is_near, is_noise), z, f(z), ew.logical_not(old.is_open)]
            errors = ew.where(ew.is_finite(reach), ew.mul(reach, 10 * eps ** (2 / 3)), 0)
            z, r, is_stuck = _damped(f, old, move, is_near, None if each else errors)
            return [move, any_of(is_near, all_of(is_stuck, is_noise)), z, r, is_stuck]

        def step(old: _State) -> _State:
            move, is_near, z, r, is_stuck = advanced(old)
            changes = ew.greater(ew.abs(move), ew.mul(ew.abs(z), eps ** (2 / 3)))
            unsettled = largest(ew.where(changes, move, 0), each=each)
            size, before = (largest(x, each=each) for x in (r, old.r))
            # Short steps that gain steadily approach a multiple root, or leave a pole.
            creeps = all_of(ew.less(size, ew.mul(before, 0.95)), ew.less(before, ew.mul(size, 8)))
            stalls = all_of(is_near, ew.greater_equal(unsettled, ew.mul(old.unsettled, 0.95)))
            is_done = all_of(any_of(ew.equal(unsettled, 0), stalls), ew.logical_not(creeps))
            is_exact, is_finite = ew.equal(size, 0), ew.is_finite(size)
            is_open = all_of(
                old.is_open, is_finite, ew.logical_not(any_of(is_done, is_exact, is_stuck))
            )
            is_near = any_of(
                all_of(old.is_open, is_finite, any_of(is_near, is_exact)),
                all_of(ew.logical_not(old.is_open), old.is_near),
            )
            return _State(z, r, ew.add(old.steps, 1), is_open, is_near, unsettled)

        def goes_on(state: _State) -> Value:
            return all_of(reductions.max.over(state.is_open), ew.less(state.steps, _MOST_STEPS))

        is_exact = ew.equal(first, 0)
        is_open = all_of(ew.is_finite(first), ew.logical_not(is_exact))
        unsettled = layout.full(shape_of(first), np.inf, dtype_of(guess))
        last = repeated(goes_on, step, _State(start, r, 0.0, is_open, is_exact, unsettled))
        has_converged = last.is_near
        if method != "polish":  # steps also shrink at a cusp, where the residual doesn't
            has_fallen = ew.less_equal(largest(last.r, each=each), ew.mul(first, eps**0.25))
            has_stayed = is_small(ew.sub(last.z, start), start)
            has_converged = all_of(has_converged, any_of(has_fallen, has_stayed))
        # What is negligible, and still shrinks at the last step, creeps to a multiple root at 0.
        vanishes = ew.less(ew.abs(last.z), ew.mul(largest(last.z, each=each), eps))
        z = ew.where(all_of(last.is_open, vanishes), 0, last.z)
        return [z, reductions.min.over(has_converged)]


def _leeway(z: Value, noise: Value, eps: float) -> Value:
    """Give each unknown a move that is negligible, or lost in the rounding of the largest."""
    floor = ew.add(ew.mul(largest(z, each=False), _ROUNDING * eps), noise)
    return ew.add(ew.mul(ew.abs(z), eps ** (1 / 3)), floor)


def _noise(f: Residual, z: Value, r: Value, eps: float, each: bool) -> Value:
    """Give the length of a move that may be just rounding error, even at a root of zero.

    That takes the residual's terms to be about 1 in size. They can't be, if it bends within such a
    length of a guess that is tiny too, as it does for an energy in joules.
    """
    length = _ROUNDING * eps
    once, twice = (f(ew.add(z, i * length)) for i in (4, 8))
    bend = largest(ew.add(ew.sub(twice, ew.mul(once, 2)), r), each=each)
    is_straight = ew.less_equal(bend, ew.mul(largest(ew.sub(once, r), each=each), 0.1))
    is_large = ew.greater(largest(z, each=each), length / eps ** (1 / 3))
    return ew.mul(layout.cast(any_of(is_straight, is_large), dtype_of(z)), length)


def _damped(
    f: Residual, old: _State, move: Value, is_near: Value, errors: Value | None
) -> list[Value]:
    """Halve a move until the residual falls. Give the new point, its residual, and who is stuck.

    Equations that are coupled have `errors` of rounding, which must not drown the smaller ones.
    """
    scale = largest(old.r, each=errors is None)

    def size(r: Value) -> Value:
        if errors is None:
            return ew.sqr(ew.div(r, scale))
        excess = ew.maximum(ew.sub(ew.abs(r), errors), 0)
        return layout.reshape(reductions.sum.over(ew.sqr(ew.div(excess, scale))), (1,))

    before = size(old.r)

    def tried(damping: Value) -> list[Value]:
        r = f(z := ew.sub(old.z, ew.mul(damping, move)))
        falls = ew.less(size(r), ew.mul(before, ew.sub(1, ew.mul(damping, 1e-4))))
        is_good = any_of(falls, ew.equal(size(r), 0), all_of(is_near, ew.is_finite(size(r))))
        return [z, r, all_of(old.is_open, ew.logical_not(is_good)), damping]

    def goes_on(trial: list[Value]) -> Value:
        return reductions.max.over(all_of(trial[2], ew.greater(trial[3], _LEAST_DAMPING)))

    def halved(trial: list[Value]) -> list[Value]:
        return tried(ew.where(trial[2], ew.mul(trial[3], 0.5), trial[3]))

    whole = tried(layout.full(shape_of(scale), 1, dtype_of(scale)))
    return list(repeated(goes_on, halved, whole)[:3])


def _iterated(f: Residual, guess: Value, eps: float, each: bool) -> Value:
    """Repeat ``z + f(z)`` until it nearly settles. If it leads nowhere, give the guess back."""

    def is_settled(z: Value, r: Value) -> Value:
        are_still = ew.less_equal(ew.abs(r), ew.mul(ew.abs(z), eps**0.25))
        return are_still if each else reductions.min.over(are_still)

    def goes_on(state: list[Value]) -> Value:
        z, r, count = state
        is_open = all_of(ew.is_finite(largest(r, each=each)), ew.logical_not(is_settled(z, r)))
        return all_of(reductions.max.over(is_open), ew.less(count, _MOST_ITERATIONS))

    def step(state: list[Value]) -> list[Value]:
        z = ew.add(state[0], state[1])
        return [z, f(z), ew.add(state[2], 1)]

    z, r, _ = repeated(goes_on, step, [guess, first := f(guess), 0.0])
    size = largest(r, each=each)
    has_gained = any_of(ew.less(size, largest(first, each=each)), is_settled(z, r))
    return ew.where(all_of(ew.is_finite(size), has_gained), z, guess)


_newton = _Newton("newton")


def newton(residual: Subgraph, operands: Sequence[Value], method: str) -> list[Any]:
    """Find a root from a residual's constants and a guess, and tell whether that has worked."""
    plain = [layout.stop_gradient(x) for x in operands]
    return _newton.call(plain, {"residual": residual, "method": method})


def refined(
    residual: Subgraph,
    constants: Sequence[Value],
    rough: Value,
    starts: Sequence[Value],
    near: int | None = None,
) -> tuple[Computed, Computed]:
    """Find the root that another solver's answer stands for, and tell whether there is one.

    Its first `near` elements must be near that answer's, compared with the size of those and of
    the points where the solver `starts`. If they aren't, this is where Newton's steps have led.
    """
    z, has_converged = newton(residual, [*constants, rough], "polish")
    part = slice(0, near or shape_of(rough)[0], 1)
    points = [layout.slice_along(rough, 0, part), *map(layout.stop_gradient, starts)]
    size = reduce(ew.maximum, (reductions.max.over(ew.magnitude(x)) for x in points))
    distance = reductions.max.over(ew.abs(layout.slice_along(ew.sub(z, rough), 0, part)))
    is_near = ew.less_equal(distance, ew.add(ew.mul(size, _FARTHEST), _FARTHEST**3))
    return z, all_of(has_converged, is_near)
