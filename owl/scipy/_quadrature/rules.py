"""Integrate many functions at once, each to a tolerance of its own."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from owl._core.runtime.sampling import Sampler, moments

Floats: TypeAlias = np.ndarray[Any, np.dtype[np.float64]]

NODES = 21
EPSILON = float(np.finfo(float).eps)

# The first intervals of v, by power. One beside a singularity is wide, to keep clear of rounding.
_COARSE = {1: [0, 1], 2: [0, 1], -1: [0, 1 / 16, 1 / 4, 1]}
_FINE = {
    1: [i / 7 for i in range(8)],
    2: [0, 0.7, 0.8, 0.9, 1],
    -1: [0, 1 / 256, 1 / 128, 1 / 64, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 0.4, 0.6, 0.8, 1],
}
_MOST_FOR_FINE = 1000  # components times segments
_MOST_ROUNDS = 40


class Segment(NamedTuple):
    """The t that are ``origin + width * v**power`` for v from 0 to 1, and what to integrate there.

    A power of 2 takes a square root's singularity away, and one of -1 reaches infinity.
    """

    function: Sampler
    origin: float
    width: float
    power: int

    @property
    def ends(self) -> tuple[float, float]:
        """The ends, in order."""
        start = self.origin if self.power > 0 else self.width * math.inf
        return min(start, self.origin + self.width), max(start, self.origin + self.width)

    def at(self, v: Any) -> Any:
        """Find the t for some v."""
        return self.origin + self.width * v ** float(self.power)


class Tolerance(NamedTuple):
    """What the user asked for. The derivative has a factor `unit`, from tangents and adjoints."""

    absolute: float
    relative: float
    unit: float
    rounding: Any  # relative to the size; one for all, or one for each
    limit: int

    def sought(self, total: Floats, size: Floats) -> Any:
        """Bound the errors. A small integrand may be the tail of a peak, so it gets no leave."""
        absolute = self.absolute * np.minimum(size, self.unit)
        return np.maximum(np.maximum(self.relative * abs(total), absolute), self.rounding * size)

    def accepted(self, total: Floats, size: Floats) -> Any:
        """Bound the errors once refining is over, since an integrand may be all rounding error."""
        return np.maximum(self.sought(total, size), self.absolute * self.unit)


class Estimate(NamedTuple):
    """Integrals, their errors, and the integrals of the absolute values."""

    total: Floats
    error: Floats
    size: Floats


@functools.cache
def gauss_legendre(count: int) -> tuple[Floats, Floats]:
    """Give the nodes and weights on the interval from 0 to 1."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


@functools.cache
def _rule() -> Floats:
    """Give the nodes, and the weights of the integral, the last two Legendre terms and the ends."""
    nodes, weights = gauss_legendre(NODES)
    legendre = np.polynomial.legendre.legvander
    terms = (2 * np.arange(NODES) + 1)[:, None] * weights * legendre(2 * nodes - 1, NODES - 1).T
    return np.vstack([nodes, weights, terms[-2:], legendre([-1, 1], NODES - 1) @ terms])


def integrated(
    segments: list[Segment], tolerance: Tolerance, count: int, is_cheap: bool
) -> Estimate:
    """Add up the integrals of `count` functions over some segments.

    Bisection serves them all with one evaluation at each node. The few that it can't settle, as at
    a strong singularity, go one by one to QUADPACK, which extrapolates.
    """
    # More nodes at the start miss fewer peaks, and cost less than a round of bisection does.
    cuts = _FINE if is_cheap and len(segments) * count <= _MOST_FOR_FINE else _COARSE
    found, is_settled = _by_bisection(segments, cuts, tolerance, count)
    if is_settled:
        return found
    unsettled = np.flatnonzero(~(found.error <= tolerance.accepted(found.total, found.size)))
    if unsettled.size:
        parts = [by_quadpack(segment, tolerance, unsettled) for segment in segments]
        second = np.sum(parts, axis=0)
        is_better = ~(found.error[unsettled] <= second[1]) | np.isinf(second[1])
        for own, other in zip(found, second, strict=True):
            own[unsettled[is_better]] = other[is_better]
    return found


def led_by_last(segments: list[Segment], tolerance: Tolerance, count: int) -> Estimate | None:
    """Apply to `count` functions the one rule that suits a further one, if such a rule is found.

    The rule is linear, so it is right for that sum of theirs, even if it isn't for each.
    """
    lenient = tolerance._replace(rounding=np.append(np.full(count, 1e3), tolerance.rounding))
    (total, _, size), is_settled = _by_bisection(segments, _COARSE, lenient, count + 1)
    return Estimate(total[:-1], np.zeros(count), size[:-1]) if is_settled and size[-1] else None


def _by_bisection(
    segments: list[Segment], cuts: dict[int, Any], tolerance: Tolerance, count: int
) -> tuple[Estimate, bool]:
    """Refine some first intervals of v, and tell whether the tolerance has been met."""
    firsts = [
        (i, start, end - start)
        for i, segment in enumerate(segments)
        for start, end in itertools.pairwise(cuts[segment.power])
    ]
    spans = np.array(firsts, float).reshape(-1, 3)  # they stay in order
    most = 4 * len(segments) + min(4 * tolerance.limit, 2000) + 8 * min(count - 1, 500)
    sums, best = moments(segments, spans, _rule(), count), None
    for _ in range(_MOST_ROUNDS):
        starts, widths = spans[:, 1], spans[:, 2]
        estimates = sums[:, :3].copy()
        errors = estimates[:, 1]
        if len(spans) > len(segments):
            errors += _unseen(sums, starts, widths)
        total, error, size = latest = Estimate(*estimates.sum(0))
        sought = tolerance.sought(total, size)
        if (error <= sought).all():
            return latest, True
        is_open = error > sought
        if best is None:
            narrowest, shares = np.array(list(map(_first_cut, segments))).T
        else:  # rounding can make a later estimate a worse one
            is_worse = (error > best.error) & (best.error < 1e-4 * best.size) & is_open
            latest = Estimate(*np.where(is_worse, best, latest)) if is_worse.any() else latest
        best, owners = latest, spans[:, 0].astype(int)
        wanted = errors > np.where(is_open, sought / len(spans), np.inf)
        if len(spans) > 20 and count > 1:  # what is tiny, and rough all over, is rounding error
            is_noise = (size < 1e-10 * size.max()) & (wanted.sum(0) > len(spans) // 2)
            wanted &= ~(is_noise & (error < tolerance.absolute * tolerance.unit))
        splits = wanted.any(1) & ((starts > 0) | (widths > narrowest[owners]))
        if not splits.any() or len(spans) > most:
            break
        first = (widths * np.where(starts > 0, 0.5, shares[owners]))[splits]
        left = ((copies := splits + 1).cumsum() - 2)[splits]
        spans, sums = spans.repeat(copies, 0), sums.repeat(copies, 0)
        spans[left, 2] = first
        spans[left + 1, 1:] += first[:, None] * [1, -1]
        new = np.concatenate([left, left + 1])
        sums[new] = moments(segments, spans[new], _rule(), count)
    assert best is not None
    return best, False


def _first_cut(segment: Segment) -> tuple[float, float]:
    """Say how narrow the interval at v = 0 may get, and where it is cut.

    The integrand may be infinite there, so the cuts close in fast, but keep clear of rounding.
    """
    _, origin, width, power = segment
    nearest = 1e3 * EPSILON * abs(origin / width) if power > 0 else 0
    return 1e3 * nearest ** (1 / abs(power)), 0.5 if power == 1 else 0.25


def _unseen(sums: Floats, starts: Floats, widths: Floats) -> Any:
    """Bound what a jump could add between one interval's last node and the next one's first."""
    misfits = np.zeros((len(sums) + 1, sums.shape[2]))
    np.subtract(sums[1:, 3], sums[:-1, 4], out=misfits[1:-1], where=starts[1:, None] > 0)
    return (abs(misfits[1:]) + abs(misfits[:-1])) * (_rule()[0, 0] * widths[:, None])


def by_quadpack(
    segment: Segment, tolerance: Tolerance, components: Sequence[int] | Any, **weight: Any
) -> Estimate:
    """Integrate some components in turn. A node that they share is evaluated once."""
    from scipy.integrate import quad

    function = functools.cache(lambda t: segment.function(t)[components].tolist())
    ends, inside = segment.ends, segment.at(gauss_legendre(NODES)[0])
    size = abs(segment.function.rows(inside)).mean(0)[components] * abs(segment.width)
    found = Estimate(np.zeros(len(size)), np.zeros(len(size)), size)
    sought = np.maximum(tolerance.sought(0 * size, size), 1e-300)
    options = weight | {"epsrel": tolerance.relative, "limit": max(4 * tolerance.limit, 200)}
    for i in range(len(size)):
        if not np.isfinite(size[i]):
            found.total[i] = found.error[i] = math.nan
            continue
        found.total[i], found.error[i], *_ = quad(
            lambda t, i: function(t)[i], *ends, (i,), True, sought[i], **options
        )
    # Extrapolation gives a divergent integral its finite part, often with a small error.
    for end, other in (ends, ends[::-1]):
        if not (weight and math.isinf(end)):
            masses = divergence(segment.function, end, other)[components]
            found.error[masses > 1e-9 * size] = math.inf
    return found


def divergence(function: Sampler, end: float, other: float) -> Floats:
    """Give each component times a tiny distance from an end, or 0 if that falls towards the end."""
    if math.isinf(end):
        end, reach, factor = other, math.copysign(1e12 * (1 + abs(other)), end), 1e-3
    else:
        width = abs(other - end) if math.isfinite(other) else 1
        reach, factor = math.copysign(max(width * 1e-10, abs(end) * 1e-13), other - end), 1e3
    steps = reach * np.array([factor, 1, 1.2, 1.2**2, 1.2**3])
    far, near = abs(function.rows(end + steps[:2]) * steps[:2, None])
    grows = near > 0.98 * far
    if grows.any():  # rounding errors grow too, but not smoothly
        bends = np.diff(np.log(abs(function.rows(end + steps[1:]))), 2, axis=0)
        grows &= ~(abs(bends) > 0.02).any(0)
    return np.where(grows, near, 0)
