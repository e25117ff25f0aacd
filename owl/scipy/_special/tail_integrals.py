"""The tails of the gamma and beta densities, as integrals that can be differentiated in a shape.

In the logarithm or the logit of x, either density is log-concave. So the tail that leads away from
its mode is the density at x, times the integral of ``exp(-drop(s))`` over s > 0, for a convex
`drop`. One Gauss rule finds that for shapes of any size, where series and continued fractions need
ever more terms. Its nodes are constants, so the sum has the integral's derivatives of every order.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np

from owl.numpy._covering.table import constant

# Maps a distance s to the fall in a log-density, and to any factors whose integrals are wanted too.
Drop = Callable[[Any], tuple[Any, ...]]

# Below this probability, the short rule of `far_integral` is exact to rounding.
FAR_TAIL = 1e-100
# The integrand is cut off once it has fallen by this many powers of e.
DEPTH = 38.0
_NODES, _FAR_NODES = 42, 8
# Large arrays take a few nodes at a time, so that no temporary has many more elements than this.
_BLOCK = 1 << 17


@cache
def _legendre() -> tuple[Any, Any]:
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    return (nodes + 1) / 2, weights / 2


@cache
def _laguerre() -> tuple[Any, Any]:
    nodes, weights = np.polynomial.laguerre.laggauss(_FAR_NODES)
    return nodes, weights * np.exp(nodes)


def blocks(rule: tuple[Any, Any], shape: tuple[int, ...]) -> Iterator[tuple[Any, Any]]:
    """Split a rule's nodes and weights, and put them on an axis before those of a shape."""
    step = max(_BLOCK // max(math.prod(shape), 1), 1)
    nodes, weights = (x.reshape(-1, *[1] * len(shape)) for x in rule)
    return ((nodes[i : i + step], weights[i : i + step]) for i in range(0, len(nodes), step))


def _sums(drop: Drop, rule: tuple[Any, Any], length: Any) -> list[Any]:
    totals: list[Any] = []
    for nodes, weights in blocks(rule, np.shape(length)):
        fall, *factors = drop(nodes * length)
        terms = weights * np.exp(-fall)
        sums = [np.sum(x, 0) for x in (terms, *(terms * factor for factor in factors))]
        totals = [x + y for x, y in zip(totals, sums, strict=True)] if totals else sums
    return [total * length for total in totals]


def integrals(drop: Drop, slope: Any, bend: Any) -> list[Any]:
    """Integrate ``exp(-drop)``, alone and with each factor. At 0, drop has this slope and bend."""
    slope, bend = constant(slope), constant(bend)
    length = 2 * DEPTH / (slope + np.hypot(slope, np.sqrt(2 * DEPTH * bend)))
    # The secant method on the logarithms, in which a power of s is a line.
    before, excess_before = length / 2, np.log(constant(drop(length / 2)[0]) / DEPTH)
    for _ in range(3):
        excess = np.log(constant(drop(length)[0]) / DEPTH)
        power = (excess - excess_before) / np.log(length / before)
        before, excess_before = length, excess
        length = length * np.exp(-excess / np.where(power > 1, power, 1))
    return _sums(drop, _legendre(), length)


def over_interval(drop: Drop, start: Any, end: Any) -> list[Any]:
    """Like `integrals`, between two constants."""
    return _sums(lambda s: drop(start + s), _legendre(), end - start)


def far_integral(drop: Drop, slope: Any) -> Any:
    """Integrate ``exp(-drop)`` in a far tail, where drop is nearly a line of this slope."""
    return _sums(lambda s: drop(s)[:1], _laguerre(), 1 / constant(slope))[0]


def gamma_drop(a: Any, x: Any, direction: Any) -> Drop:
    """Follow ``t**a exp(-t)`` along ``t = x exp(direction s)``. The factor is its slope in a."""

    def drop(s: Any) -> tuple[Any, Any]:
        growth = direction * s
        return x * np.expm1(growth) - a * growth, growth

    return drop


def beta_drop(a: Any, b: Any, x: Any, complement: Any, share: Any = None) -> Drop:
    """Follow ``t**a (1 - t)**b`` as the logit of t falls from that of x.

    The factor is the slope in a where the mask `share` holds, and elsewhere that in b.
    """

    def drop(s: Any) -> tuple[Any, ...]:
        rise = np.expm1(s)
        in_a, in_b = np.log1p(complement * rise), np.log1p(-x * (rise / (1 + rise)))
        fall = a * in_a + b * in_b
        return (fall,) if share is None else (fall, -np.where(share, in_a, in_b))

    return drop
