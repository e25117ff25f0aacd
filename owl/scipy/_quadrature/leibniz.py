"""A derivative of an integral, of any order, on plain arrays.

The range is cut into pieces on which the integrand is smooth. Each gives the integral of the
integrand's derivative, and a term for each edge that moves. That fails beside a singularity which
moves, where both are infinite, so there the piece stretches with its edge.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from owl._core.runtime.sampling import Sampler
from owl.algodiff._solvers.probes import generic
from owl.backends._native.warn import warn_user
from owl.scipy._quadrature.breaks import TooMany, is_steep_at, rough_places
from owl.scipy._quadrature.edges import Coincidence, Edge, Survey, untraceable_jump
from owl.scipy._quadrature.integrand import Integrand, Step, Terms, order_of
from owl.scipy._quadrature.rules import (
    Estimate,
    Floats,
    Segment,
    Tolerance,
    by_quadpack,
    divergence,
    integrated,
    led_by_last,
)

_MOST_NUDGES = 4
_LEAST_ROUGHNESS = 1e-9  # relative to the integrand; a jump shows as about a fiftieth of its size
_ROUGH_ENOUGH = 1e-6  # the relative error with which a derivative is still given, with a warning


def derivative(
    integrand: Integrand,
    steps: tuple[Step, ...],
    operands: list[Any],
    tolerance: Tolerance,
    count: int,
) -> Floats:
    """Give all its `count` numbers, for the integral from the lower limit to the upper."""
    survey, edges, operands = _surveyed(integrand, steps, operands)
    if integrand.hidden_order < order_of(steps) and survey.interval.low < survey.interval.high:
        hidden = _hidden_edges(integrand, steps, operands, edges, survey.varying, tolerance)
        edges[1:-1] = sorted(edges[1:-1] + hidden, key=lambda edge: edge.sides)
    pole = float(operands[integrand.wvar]) if integrand.weight == "cauchy" else math.inf
    edges[1:-1] = [x for x in edges[1:-1] if x.motion or not x.sides[0] <= pole <= x.sides[1]]

    for before, after in itertools.pairwise(edges):
        for edge, i, other in ((before, 1, after.sides[0]), (after, 0, before.sides[1])):
            # Stretching would give the derivative of a divergent integral's finite part.
            if edge.stretches(i) and divergence(survey.plain, edge.sides[i], other).any():
                return _judged(Estimate(*np.outer([1, math.inf, 1], np.ones(count))), tolerance)

    terms = Terms(integrand, steps, operands)
    swept, segments, weighted = _parts(terms, edges, pole, integrand.is_weighted)
    found = integrated(segments, tolerance, count, integrand.is_cheap)
    may_cancel = len(steps) == 1 and steps[0].probed and not weighted
    if may_cancel and np.isinf(found.error).any():
        # Adjoints may diverge in operands that change together, and yet have a finite sum.
        _, segments, _ = _parts(Terms(integrand, steps, operands, adds_up=True), edges, pole, False)
        found = led_by_last(segments, tolerance, count) or found
    for ends in weighted:
        for part in _weighted(integrand, terms, ends, steps, operands, tolerance, count):
            found = Estimate(*np.add(found, part))
    return swept + _judged(found, tolerance)


def _parts(
    terms: Terms, edges: list[Edge], pole: float, is_weighted: bool
) -> tuple[Floats, list[Segment], list[list[float]]]:
    """Give the edges' terms, the segments to integrate, and the ranges for QUADPACK to weight."""
    swept: Any = 0.0
    segments, weighted, inside = [], [], terms.inside()
    for before, after in itertools.pairwise(edges):
        ends = [before.sides[1], after.sides[0]]
        are_steep, middles = [before.is_steep[1], after.is_steep[0]], _middles(*ends)
        for i, (edge, end) in enumerate(zip((before, after), ends.copy(), strict=True)):
            if edge.motion and edge.stretches(1 - i):
                is_clear = abs(pole - end) > 2 * abs(middles[i] - end)
                anchor = middles[i] if is_clear else (end + pole) / 2
                stretched = terms.stretched(edge.motion, end, anchor)
                segments.append(Segment(stretched, end, anchor - end, 2))
                ends[i], are_steep[i] = anchor, False
            elif edge.motion:
                swept = swept + (2 * i - 1) * terms.swept(edge.motion, end)
        if is_weighted:
            weighted += [ends] * (ends[0] < ends[1])
        else:
            segments += _segments(inside, ends, are_steep)
    return swept, segments, weighted


def _surveyed(
    integrand: Integrand, steps: tuple[Step, ...], operands: list[Any]
) -> tuple[Survey, list[Edge], list[Any]]:
    """Find the edges. If two coincide by chance, take the derivative at a point just beside."""
    for _ in range(_MOST_NUDGES):
        survey = Survey(integrand, steps, operands)
        try:
            return survey, survey.edges(), operands
        except Coincidence as found:
            at, operands = found.at, operands.copy()
            for i, tangent in found.direction.items():
                operands[i] = np.asarray(operands[i] + found.length * tangent, operands[i].dtype)
            if not math.isfinite(found.length):
                break
    raise untraceable_jump(at)


def _middles(low: float, high: float) -> tuple[float, float]:
    """Give the point up to which each end's own segment may reach."""
    if high - low < math.inf:
        return (low + (high - low) / 2,) * 2
    return low + max(1, abs(low) / 64), high - max(1, abs(high) / 64)


def _segments(
    function: Sampler, piece: Sequence[float], are_steep: Sequence[bool]
) -> Iterator[Segment]:
    ends = list(piece)
    for i, middle in enumerate(_middles(*piece)):
        if are_steep[i]:
            yield Segment(function, ends[i], middle - ends[i], 2)
            ends[i] = middle
    low, high = ends
    if low == -math.inf:
        start = min(high, 0.0)
        yield Segment(function, start + 1, -1.0, -1)
        low = start
    if high == math.inf:
        start = max(low, 0.0)
        yield Segment(function, start - 1, 1.0, -1)
        high = start
    if low < high:
        yield Segment(function, low, high - low, 1)


def _weighted(
    integrand: Integrand,
    terms: Terms,
    ends: list[float],
    steps: tuple[Step, ...],
    operands: list[Any],
    tolerance: Tolerance,
    count: int,
) -> Iterator[Estimate]:
    """Integrate against the weight and, if its frequency varies, against the other wave too."""
    varies = any(integrand.wvar in step.varying for step in steps)
    for weight in ("cos", "sin") if varies else (integrand.weight,):
        function = terms.inside((float(weight == "cos"), float(weight == "sin")))
        options = {"weight": weight, "wvar": float(operands[integrand.wvar])}
        for segment in _segments(function, ends, (False, False)):
            yield by_quadpack(segment, tolerance, np.arange(count), **options)


def _hidden_edges(
    integrand: Integrand,
    steps: tuple[Step, ...],
    operands: list[Any],
    edges: list[Edge],
    varying: frozenset[int],
    tolerance: Tolerance,
) -> list[Edge]:
    """Search the values of the integrand and its lower derivatives, where no jump may move."""
    nudged = operands.copy()
    for i in varying:
        change = 1e-6 * generic(*operands[i].shape, start=7 * i) * (abs(operands[i]) + 1e-3)
        nudged[i] = np.asarray(operands[i] + change, operands[i].dtype)
    found: list[Edge] = []
    # An inner integral is only as smooth as its tolerance.
    noise = max(_LEAST_ROUGHNESS, tolerance.rounding, tolerance.relative * integrand.hidden_order)
    derivatives = [n for n, step in enumerate(steps) if step.mode != "batch"]
    for n in derivatives[int(integrand.hidden_order) :]:
        here, beside = (
            Terms(integrand, steps[:n], x[: steps[n].start]).inside() for x in (operands, nudged)
        )
        for before, after in itertools.pairwise(edges):
            low, high = before.sides[1], after.sides[0]
            before.is_steep[1] |= is_steep_at(here, low, high)
            after.is_steep[0] |= is_steep_at(here, high, low)
            piece = (low, high), (before.is_steep[1], after.is_steep[0])
            try:
                places = [x for part in _segments(here, *piece) for x in rough_places(part, noise)]
            except TooMany:
                raise untraceable_jump(low) from None
            for ts, jumps in places:
                if jumps.any() and (np.ptp(beside.rows(ts), axis=0) < jumps / 2).any():
                    raise untraceable_jump(ts[0])
                ends = [float(ts.min()), float(ts.max())]
                if ends[1] - ends[0] > 1e-11 * np.abs(ends).max():  # a kink, somewhere between
                    found += [Edge([t, t]) for t in ends]
                else:
                    found.append(Edge([float(ts.mean())] * 2, is_steep=[True, True]))
    return found


def _judged(found: Estimate, tolerance: Tolerance) -> Floats:
    """Warn if the tolerance isn't met, and put NaN in the place of what is far from it."""
    total, error, size = found
    if error.max() <= tolerance.absolute * tolerance.unit:
        return total
    is_off = ~(error <= 10 * tolerance.accepted(total, size)) & np.isfinite(total)
    if not is_off.any():
        return total
    from scipy.integrate import IntegrationWarning

    is_lost = is_off & ~(error <= _ROUGH_ENOUGH * np.maximum(abs(total), 1e-3 * size))
    if is_lost.any():
        message = "is NaN, since its own integral is divergent or too hard. Give `points`, or raise"
    else:
        message = f"may be wrong by {error[is_off].max():.1e}. Loosen the tolerance, or raise"
    warn_user(f"the derivative of an integral {message} `limit`", IntegrationWarning)
    return np.where(is_lost, math.nan, total)
