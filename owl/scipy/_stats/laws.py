"""What is declared of a family of distributions, before it is shifted and scaled."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from owl.scipy._stats.tails import Function, Tails

LINE, HALF_LINE, UNIT = (-math.inf, math.inf), (0.0, math.inf), (0.0, 1.0)


class Law(NamedTuple):
    """A standard distribution. Its functions are asked only about points of its support.

    `moments` gives the mean, the variance, the skewness and the excess kurtosis. What is None has
    no closed form. The `support` of a discrete law holds its least and its greatest outcome. A
    `density` is given only if it has slopes that its logarithm lacks.
    """

    log_density: Function
    support: tuple[Any, Any] = LINE
    tails: Tails | None = None
    moments: Callable[[], tuple[Any, ...]] | None = None
    entropy: Callable[[], Any] | None = None
    density: Function | None = None


class Family(NamedTuple):
    """Two functions of the shape parameters, which have SciPy's names for them."""

    law: Callable[..., Law]
    is_valid: Callable[..., Any]


FAMILIES: dict[str, Family] = {}


def _are_positive(*shapes: Any) -> Any:
    valid: Any = np.True_
    for shape in shapes:
        valid = valid & (shape > 0)
    return valid


def family(
    law: Callable[..., Law], is_valid: Callable[..., Any] = _are_positive
) -> Callable[..., Law]:
    """Declare SciPy's family of this function's name. By default, its shapes must be positive."""
    FAMILIES[law.__name__] = Family(law, is_valid)
    return law


def family_if(is_valid: Callable[..., Any]) -> Callable[[Callable[..., Law]], Callable[..., Law]]:
    """Like `family`, with another condition on the shapes."""
    return lambda law: family(law, is_valid)


def mirrored(law: Law) -> Law:
    """Make the law of -x."""
    log_density, (low, high), tails, moments, entropy, _ = law
    return Law(
        lambda x: log_density(-x),
        (-high, -low),
        tails and tails.of_falling(np.negative, np.negative),
        moments and (lambda: tuple((-1) ** n * x for n, x in enumerate(moments(), 1))),
        entropy,
    )


def from_raw(raw: Callable[[int], Any]) -> tuple[Any, ...]:
    """Find the four moments from those about 0."""
    mean, second, third, fourth = map(raw, range(1, 5))
    variance = second - mean**2
    third = third - mean * (3 * variance + mean**2)
    fourth = fourth - mean * (4 * third + mean * (6 * variance + mean**2))
    return from_cumulants(mean, variance, third, fourth - 3 * variance**2)


def from_cumulants(mean: Any, variance: Any, third: Any, fourth: Any) -> tuple[Any, ...]:
    """Find the four moments from the first four cumulants."""
    return mean, variance, third / variance**1.5, fourth / variance**2


def existing(
    index: Any,
    moments: tuple[Any, ...],
    otherwise: tuple[float, ...] = (math.inf, math.inf, math.nan, math.nan),
) -> tuple[Any, ...]:
    """Keep the moments whose orders are below a heavy tail's index."""
    pairs = enumerate(zip(moments, otherwise, strict=True), 1)
    return tuple(np.where(index > order, moment, rest) for order, (moment, rest) in pairs)
