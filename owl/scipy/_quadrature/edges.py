"""The edges of the pieces on which an integrand is smooth, and how its operands move them."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from owl._core.runtime.sampling import Sampler
from owl.algodiff._solvers.probes import generic
from owl.scipy._quadrature.breaks import Interval, TooMany, changes
from owl.scipy._quadrature.integrand import Integrand, Motion, Step, Terms, order_of
from owl.scipy._quadrature.rules import EPSILON, Floats
from owl.scipy._quadrature.switches import STEEP

# These are relative to the scale of t. Changes closer than the first are one edge, and the second
# is how far a limit may overshoot a singularity, as one does that a root finder has given.
_SAME, _OVERSHOOT = 64 * EPSILON, 1e-9
_MOST_EDGES = 50_000

Direction = dict[int, Any]  # tangents, by the position of their operands


@dataclass
class Edge:
    """A place, by the last float before it and the first after it. Each list is for these two."""

    sides: list[float]
    motion: Motion | None = None
    is_steep: list[bool] = field(default_factory=lambda: [False, False])
    follows: bool = False  # whether a singularity moves with it

    def stretches(self, side: int) -> bool:
        """Tell whether the piece on one side must stretch to follow it."""
        return self.follows and self.is_steep[side]


class Coincidence(Exception):
    """Two switches are at one place, but move apart. A step along `direction` parts them."""

    def __init__(self, at: float, direction: Direction, length: float) -> None:
        self.at, self.direction, self.length = at, direction, length


def directions_of(
    integrand: Integrand, steps: Sequence[Step], operands: list[Any]
) -> list[Direction]:
    """List how the integral's own operands change together, for each derivative."""
    found = []
    ends = [step.start for step in steps[1:]] + [len(operands)]
    for step, end in zip(steps, ends, strict=True):
        positions = step.varying if step.mode == "forward" else step.probed
        direction = {}
        for i, tangent in zip(positions, operands[end - len(positions) : end], strict=True):
            while i < integrand.points and tangent.ndim > operands[i].ndim:  # it is batched
                tangent = np.tensordot(generic(len(tangent)), tangent, 1).astype(tangent.dtype)
            if i < integrand.points:
                direction[i] = tangent
        found += [direction] * bool(direction)
    return found


class Survey:
    """Finds the edges for one derivative, at some operands."""

    def __init__(self, integrand: Integrand, steps: Sequence[Step], operands: list[Any]) -> None:
        self._integrand, self._steps, self._operands = integrand, steps, operands
        self.limits = sorted(integrand.limits, key=lambda i: operands[i])
        self.interval = Interval(*(float(operands[i]) for i in self.limits))
        self.varying = frozenset(i for step in steps for i in step.varying if i < integrand.points)
        if switches := integrand.switches:  # what follows has an entry for each of their elements
            sizes = [switch.margin.size for switch in switches]
            self._owners = np.repeat(np.arange(len(sizes)), sizes)
            self._firsts = np.cumsum([0, *sizes])
            self._orders = np.repeat([switch.order for switch in switches], sizes)
            self._moves = np.repeat(integrand.moving(self.varying), sizes)
            self._matters = self._orders <= order_of(steps)
            self._sampler = integrand.states(operands)

    @cached_property
    def plain(self) -> Sampler:
        """The density itself."""
        return Terms(self._integrand, (), self._operands[: self._integrand.points + 1]).inside()

    @cached_property
    def _directions(self) -> list[Direction]:
        return directions_of(self._integrand, self._steps, self._operands)

    def edges(self) -> list[Edge]:
        """List them in order, from one limit to the other.

        Raises
        ------
        Coincidence
        """
        low, high = self.interval
        points = sorted(
            {x for x in self._operands[self._integrand.points].tolist() if low < x < high}
        )
        has_switches = low < high and any(x.margin.size for x in self._integrand.switches)
        places = [[x, x] for x in points] + (self._changes(points).tolist() if has_switches else [])
        edges = self._merged(places)
        for edge, limit in zip((edges[0], edges[-1]), self.limits, strict=True):
            if math.isfinite(edge.sides[0]) and self._varies(limit):
                edge.motion = Motion(limit)
        if has_switches:
            self._examine(edges)
        if low < high and self._integrand.may_be_odd_at_a_point:
            self._step_inside(edges[0], 1)
            self._step_inside(edges[-1], 0)
        for point in points:  # which the nodes should come close to
            edges[
                bisect_left(edges, point, hi=len(edges) - 1, key=lambda edge: edge.sides[1])
            ].is_steep = [True, True]
        return edges

    def _step_inside(self, limit: Edge, side: int) -> None:
        """Leave a limit at which the integrand has a value that it doesn't tend to."""
        if limit.motion and not limit.follows:
            end = limit.sides[side]
            ts = end + (2 * side - 1) * self.interval.scale(end) * np.array([0, _SAME, 1e-7])
            first, second = abs(np.diff(self.plain.rows(ts), axis=0))
            if ((1e3 * second < first) & (first < math.inf)).any():
                limit.sides[side] = float(ts[1])

    def _varies(self, limit: int) -> bool:
        """Tell whether a limit has an adjoint, or a tangent other than zero."""
        return any(
            step.mode == "reverse" or self._operands[step.start + step.varying.index(limit)].any()
            for step in self._steps
            if limit in step.varying
        )

    def _states(self, ts: Floats, chosen: Any = slice(None)) -> tuple[Floats, Floats]:
        both = self._sampler.rows(ts).reshape(len(ts), 2, -1)[..., chosen]
        return both[:, 0], both[:, 1]

    def _changes(self, points: list[float]) -> Floats:
        """Find all changes of branch or, if there are too many, those that are essential."""
        ts = self.interval.grid()
        if points:
            ts = np.unique([*ts, *points, *(sum(pair) / 2 for pair in pairwise(points))])
        is_infinite = self.interval.high - self.interval.low == math.inf
        attempts: list[tuple[Any, int]] = [(slice(None), 200)] * is_infinite
        for chosen, most in [*attempts, (slice(None), _MOST_EDGES), (None, _MOST_EDGES)]:
            chosen = self._moves & self._matters if chosen is None else chosen
            watched = self._orders[chosen] != STEEP
            if not len(watched):
                return np.empty((0, 2))
            try:
                states = lambda ts, chosen=chosen: self._states(ts, chosen)  # noqa: E731
                return changes(states, ts, self.interval, watched, most)
            except TooMany:
                ts = self._before_decay(ts) if is_infinite else ts
        raise ValueError(
            f"the integrand jumps at more than {_MOST_EDGES:,} places that move with its "
            "parameters, so owl can't differentiate its integral. Integrate over a shorter range"
        )

    def _before_decay(self, ts: Floats) -> Floats:
        """Drop the points that are beyond all that the integrand contributes."""
        mass = abs(self.plain.rows(ts)).max(1, initial=0) * np.gradient(ts)
        (kept,) = np.nonzero(mass > 1e-18 * mass[np.isfinite(mass)].max(initial=0))
        return ts[max(kept[0] - 2, 0) : kept[-1] + 3] if len(kept) else ts

    def _merged(self, places: list[list[float]]) -> list[Edge]:
        low, high = self.interval
        merged = [[low, low]]
        for left, right in [*sorted(places), [high, high]] if places else ():
            if left - merged[-1][1] <= _SAME * self.interval.scale(left) < math.inf:
                merged[-1][1] = max(merged[-1][1], right)
            else:
                merged.append([left, right])
        if len(merged) == 1:
            return [Edge([low, low]), Edge([high, high])]
        for limit, inwards in ((0, 1), (-1, -1)):
            end, beside = merged[limit][limit], merged[limit + inwards]
            is_near = abs(beside[limit] - end) < _OVERSHOOT * self.interval.scale(end) < math.inf
            if len(merged) > 2 and is_near and np.isnan(self.plain(end)).any():
                merged.pop(limit)
        return list(map(Edge, merged))

    def _examine(self, edges: list[Edge]) -> None:
        """Learn which margins are zero at each edge, by comparing with a little way off."""
        sides = np.array([edge.sides for edge in edges])
        room = np.concatenate([[0], sides[1:, 0] - sides[:-1, 1], [0]]) / 4
        reach = 1e-5 * self.interval.scale(sides)
        within = np.minimum(reach, np.column_stack([room[:-1], room[1:]]))
        around = np.hstack([sides + x * [-1, 1] for x in (np.zeros(2), within, reach)])
        around = np.where(np.isfinite(around), around, 0).clip(*self.interval)
        step = 1 + (1 << 18) // len(self._orders)
        for start in range(0, len(edges), step):
            states = self._states(around[start : start + step].ravel())
            margins, branches = (x.reshape(-1, 6, x.shape[1]) for x in states)
            margins = abs(margins)
            # A margin that overflows or underflows changes its branch, but is not passing zero.
            is_ordinary = np.isfinite(margins[:, :2]).all(1) & ~(margins.max(1) < 1e-290)
            changed = (branches[:, 0] != branches[:, 1]) & is_ordinary
            # The next edge may be too near for one that has changed to have grown.
            beside = np.where(
                changed[:, None], np.fmax(margins[:, 2:4], margins[:, 4:]), margins[:, 2:4]
            )
            vanishes = margins[:, :2] < 1e-2 * beside
            steep = vanishes & (self._orders == STEEP)
            for i in np.flatnonzero(changed.any(1) | steep.any((1, 2))).tolist():
                edge, is_limit = edges[start + i], start + i in (0, len(edges) - 1)
                edge.is_steep = steep[i].any(1).tolist()
                passing = (changed[i] & vanishes[i].any(0) & self._matters) | steep[i].any(0)
                if (passing & self._moves).any():
                    limit = self.limits[start + i > 0] if is_limit else None
                    self._follow(edge, np.flatnonzero(passing), vanishes[i], limit)
                elif not is_limit and not (vanishes[i].any(0) & changed[i]).any():
                    first = changed[i].argmax()
                    if changed[i, first] and self._moves[first] and self._matters[first]:
                        raise untraceable_jump(edge.sides[0])

    def _follow(self, edge: Edge, passing: Any, vanishes: Any, limit: int | None) -> None:
        """Let one of the margins that are zero at an edge move it, if the others keep in step."""
        motions, speeds = [], []
        for k in sorted(passing.tolist(), key=lambda k: self._orders[k] != STEEP):
            if not self._moves[k]:
                speeds.append([0.0] * len(self._directions))
            elif motion := self._motion(k, np.compress(vanishes[:, k], edge.sides).tolist()):
                motions.append((motion, self._orders[k] == STEEP))
                speeds.append([self._speed(motion, direction) for direction in self._directions])
        if not motions:  # they lie in a branch that isn't taken, and so have no derivatives
            return
        if limit is not None:
            speeds.append([float(direction.get(limit, 0)) for direction in self._directions])
        spread = np.ptp(speeds, axis=0)
        are_apart = ~(spread <= 1e-6 * abs(np.array(speeds)).max(0))
        if are_apart.any() and limit is None:
            at, i = edge.sides[0], are_apart.argmax()
            length = 256 * _SAME * self.interval.scale(at) / spread[i]
            raise Coincidence(at, self._directions[i], length)
        if not are_apart.any() and (limit is None or motions[0][1]):
            edge.motion, edge.follows = motions[0]

    def _motion(self, k: int, sides: list[float]) -> Motion | None:
        switch, own = int(self._owners[k]), self._operands[: self._integrand.points]
        element = int(k - self._firsts[switch])
        for t in sides:
            slope = self._integrand.rate(switch, [*own, t], [*[None] * len(own), 1.0])[element]
            if slope and math.isfinite(slope):
                return Motion(None, switch, element, t, float(slope))
        return None

    def _speed(self, motion: Motion, direction: Direction) -> float:
        own = [*self._operands[: self._integrand.points], motion.at]
        rates = self._integrand.rate(motion.switch, own, list(map(direction.get, range(len(own)))))
        return float(-rates[motion.element] / motion.slope)


def untraceable_jump(t: float) -> ValueError:
    """Make the refusal of a jump whose motion is unknown."""
    return ValueError(
        f"the integrand, or a derivative of it, jumps near {t:.9g}, at a place that moves with its "
        "parameters in a way that owl can't follow. Split the integral there, so that the place "
        "is a limit, or write the integrand with NumPy's functions alone"
    )
