"""Find the places at which an integrand is not smooth.

Most show as a change of branch in some switch. The others show only in its values.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from owl._core.runtime.sampling import Sampler
from owl.scipy._quadrature.rules import EPSILON, NODES, Floats, Segment

# Maps any number of ts to a row of margins, and a row of branches, for each.
States: TypeAlias = Callable[[Floats], tuple[Floats, Floats]]

# A grid has no period, for one of the integrand's to match.
_GRID = (1 - np.cos(np.pi * np.linspace(0, 1, 82) ** 1.01)) / 2
_FAR = np.geomspace(1e-4, 1e30, 124)
_BOTH_WAYS = np.concatenate([-_FAR[::-1], [0], _FAR])
_QUARTERS = np.linspace(0, 1, 5)
_CLOSE = np.outer([-1, 1], [3e-2, 1e-3, 1e-5, 1e-7, 1e-9, 1e-11, 1e-13]).ravel()

_STRIP = np.geomspace(1e-15, 2e-6, 20)  # distances from an end, as shares of the width

_DEPTH, _NOISE_DEPTH, _STRIP_DEPTH, _MOST_ROUGH = 40, 8, 8, 2000


class TooMany(Exception):
    """There are more places than can be listed."""


class Interval(NamedTuple):
    """The limits of an integral, in order."""

    low: float
    high: float

    def scale(self, t: Any) -> Any:
        """Guess the size of the numbers with which the integrand compares t."""
        width = self.high - self.low
        return np.maximum(abs(t), min(width, max(1, 1e-3 * width)) if width < math.inf else 1)

    def grid(self) -> Floats:
        """Spread some points over it, from each finite limit on."""
        low, high = self
        if high - low < math.inf:
            return np.append(low + (high - low) * _GRID[:-1], high)
        middle = min(max(0.0, low), high)
        ts = np.add.outer([*{middle, *filter(math.isfinite, self)}], _BOTH_WAYS).ravel()
        return np.unique(ts[(low <= ts) & (ts <= high)])


def changes(states: States, ts: Floats, interval: Interval, watched: Any, most: int) -> Floats:
    """List, as rows, the pairs of neighbouring floats between which a branch changes."""
    ts, margins, branches = _resolved(states, ts, interval, watched, most)
    if (branches == branches[0]).all():
        return np.empty((0, 2))
    pending, found = _brackets(ts[None], margins[None], branches[None]), [np.empty((0, 3))]
    step = 1 + (1 << 20) // (NODES * margins.shape[1])
    while len(pending):
        is_narrow = pending[:, 1] - pending[:, 0] <= 3 * EPSILON * interval.scale(pending[:, 0])
        found.append(pending[is_narrow])
        pending = pending[~is_narrow]
        if len(pending) + sum(map(len, found)) > most:
            raise TooMany
        if len(pending):
            left, right, guess = pending[:step].T[..., None]
            width, last_bit = right - left, EPSILON * interval.scale(guess)
            near = [guess + width * _CLOSE, guess - last_bit, guess + last_bit]
            ts = np.sort(np.hstack([left + width * _QUARTERS[:-1], right, *near]).clip(left, right))
            margins, branches = (x.reshape(*ts.shape, -1) for x in states(ts.ravel()))
            pending = np.concatenate([pending[step:], _brackets(ts, margins, branches)])
    return np.concatenate(found)[:, :2]


def _brackets(ts: Floats, margins: Floats, branches: Floats) -> Floats:
    """List where neighbours in some rows of ts differ, and where the secant puts the change."""
    differs = branches[:, 1:] != branches[:, :-1]
    row, cell = np.nonzero(differs.any(2))
    first = differs[row, cell].argmax(1)
    before, after = abs(margins[row, cell, first]), abs(margins[row, cell + 1, first])
    left, right = ts[row, cell], ts[row, cell + 1]
    share = np.fmin(before / (before + after), 1)
    return np.column_stack([left, right, left + (right - left) * share])


def _resolved(
    states: States, ts: Floats, interval: Interval, watched: Any, most: int
) -> tuple[Floats, Floats, Floats]:
    """Add points until none of the `watched` margins could cross zero and come back unseen."""
    margins, branches = states(ts)
    while watched.any():
        signed = abs(margins[:, watched]) * np.cos(np.pi * branches[:, watched])
        widths = np.diff(ts)
        slopes = np.diff(signed, axis=0) / widths[:, None]
        turns = slopes[1:] * slopes[:-1] < 0
        reach = abs(np.diff(slopes, axis=0)) * np.maximum(widths[1:], widths[:-1])[:, None]
        is_doubtful = (turns & (reach > abs(signed[1:-1]))).any(1)
        splits = np.convolve(is_doubtful, np.ones(4))[1:-1] > 0
        splits &= widths > 1e-9 * interval.scale(ts[1:])
        if not splits.any():
            break
        if len(ts) > 4 * most or margins.size > 1 << 24:
            raise TooMany
        new = ts[:-1][splits] + 0.47 * widths[splits]
        order = np.argsort(np.concatenate([ts, new]))
        pairs = zip((ts, margins, branches), (new, *states(new)), strict=True)
        ts, margins, branches = (np.concatenate(pair)[order] for pair in pairs)
    return ts, margins, branches


class Rough(NamedTuple):
    """Some close points, among which a function is not smooth."""

    ts: Floats
    jumps: Floats  # of each component, or 0 where it is continuous


@functools.cache
def _chebyshev() -> tuple[Floats, Any]:
    """Give nodes that include the ends, and the weights of the interpolant's last two terms."""
    nodes = -np.cos(np.linspace(0, np.pi, NODES))
    return (nodes + 1) / 2, np.linalg.inv(np.polynomial.chebyshev.chebvander(nodes, NODES - 1))[-2:]


def rough_places(segment: Segment, noise: float) -> list[Rough]:
    """Follow whatever keeps a polynomial from fitting, by bisection. No jump escapes the nodes."""
    nodes, last_terms = _chebyshev()
    inset = 1e-6 ** (1 / abs(segment.power))  # the ends themselves may be singular
    span, typical, count = 1 - inset - 1e-6, np.zeros(()), 0

    def within(start: float, depth: int, earlier: Any) -> list[Rough] | None:
        """Give None if the function is smooth there."""
        nonlocal typical, count
        width = span / 2**depth
        v = start + width * nodes
        ts = segment.at(v)
        plain = segment.function.rows(ts)
        values = plain * (v ** (segment.power - 1.0))[:, None]
        typical = np.fmax(typical, np.median(abs(values), axis=0) * width)
        is_rough = abs(last_terms @ values).max(0) > noise * (typical + abs(values).max(0))
        is_rough |= np.isinf(values).any(0) & np.isfinite(values).any(0)
        if depth > _NOISE_DEPTH:
            is_rough &= ~_is_noise(v, values)
        if not is_rough.any():
            return None
        spread = np.ptp(plain, axis=0)
        if depth == _DEPTH or abs(ts[-1] - ts[0]) < 1e3 * EPSILON * abs(ts[0]):
            return [Rough(ts, np.where(is_rough & ~(spread < 0.2 * earlier), spread, 0))]
        count += depth == 2 * _NOISE_DEPTH
        if count > _MOST_ROUGH:
            raise TooMany
        earlier = spread if depth == _DEPTH - 12 else earlier
        halves = [within(x, depth + 1, earlier) for x in (start, start + width / 2)]
        if halves == [None, None] and depth > _NOISE_DEPTH and start > inset:
            return [Rough(ts, 0 * spread)]
        return [place for half in halves for place in half or ()]

    return (within(inset, 0, 0.0) or []) + [
        place
        for end, other in (segment.ends, segment.ends[::-1])
        for place in _jumps_beside(segment.function, end, other, noise)
    ]


def _jumps_beside(function: Sampler, end: float, other: float, noise: float) -> list[Rough]:
    """Search the strip that bisection leaves out. There a jump must dwarf all other changes.

    Those of a singularity don't, and nor do the rounding errors of a quotient like sin(t) / t.
    """
    if math.isinf(end):
        return []
    width = other - end if math.isfinite(other) else math.copysign(1, other)
    ts = end + width * _STRIP
    ts = ts[abs(ts - end) > 4 * EPSILON * abs(end)]
    if len(ts) < 3:
        return []
    values = function.rows(ts)
    steps = abs(np.diff(values, axis=0))
    *_, second, most = np.sort(steps, axis=0)
    jumps = np.where((most > 100 * second) & (most > 1e2 * noise * abs(values).max(0)), most, 0)
    if not (0 < jumps.max() < math.inf):
        return []
    cell = steps[:, component := jumps.argmax()].argmax()
    for _ in range(_STRIP_DEPTH):
        ts = np.linspace(ts[cell], ts[cell + 1], NODES)
        steps = abs(np.diff(function.rows(ts), axis=0))
        cell = steps[:, component].argmax()
    is_sharp = steps[cell] > jumps / 2
    return [Rough(ts, np.where(is_sharp, jumps, 0))] if is_sharp[component] else []


def is_steep_at(function: Sampler, end: float, other: float) -> bool:
    """Tell whether a function changes faster and faster towards one end of a piece."""
    if math.isinf(end):
        return False
    width = other - end if math.isfinite(other) else math.copysign(1, other)
    far, near = abs(np.diff(function.rows(end + width * np.array([1e-2, 1e-3, 1e-4])), axis=0))
    return bool((near > 0.15 * far).any())


def _is_noise(v: Floats, values: Floats) -> Any:
    """Tell which components zigzag all the way, as rounding errors do and a jump doesn't."""
    bends = np.diff(np.diff(values, axis=0) / np.diff(v)[:, None], axis=0) * np.diff(v)[1:, None]
    return (abs(bends) > 0.05 * abs(bends).max(0)).sum(0) > NODES // 2
