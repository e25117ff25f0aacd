"""Learning rates as functions of the number of steps taken. They work on traced steps too."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

from owl import maths
from owl._util.ranges import COUNT, NON_NEGATIVE, SHARE

Rate: TypeAlias = float | Callable[[Any], Any]


def rate_at(rate: Rate, step: Any) -> Any:
    """Evaluate a schedule, or pass on a constant."""
    return rate(step) if callable(rate) else rate


def settle_rate(owner: Any) -> None:
    """Check a field ``rate`` that holds a number or a schedule."""
    if isinstance(owner.rate, type):
        raise TypeError(
            f"{type(owner).__name__}: the rate is a class; write {owner.rate.__name__}(...)"
        )
    if not callable(owner.rate):
        NON_NEGATIVE.settle(owner, "rate")


@dataclass(frozen=True)
class _Geometric:
    rate: float
    every: int
    _: KW_ONLY
    factor: float = 0.1

    def __post_init__(self) -> None:
        NON_NEGATIVE.settle(self, "rate")
        COUNT.settle(self, "every")
        SHARE.settle(self, "factor")


class StepDecay(_Geometric):
    """Multiply the rate by a factor at regular intervals.

    Parameters
    ----------
    rate : float
        The first rate.
    every : int
        The number of steps in an interval.
    factor : float, optional
        What each interval multiplies the rate by.

    Examples
    --------
    >>> schedule = owl.optimise.StepDecay(1.0, every=2, factor=0.5)
    >>> [float(schedule(step)) for step in range(5)]
    [1.0, 1.0, 0.5, 0.5, 0.25]
    """

    def __call__(self, step: Any) -> Any:
        return self.rate * maths.pow(self.factor, maths.floor(step / self.every))


class ExponentialDecay(_Geometric):
    """Lower the rate smoothly: ``rate * factor ** (step / every)``.

    Parameters
    ----------
    rate : float
        The first rate.
    every : int
        The number of steps in which it falls by the factor.
    factor : float, optional
        That factor.

    Examples
    --------
    >>> float(owl.optimise.ExponentialDecay(1.0, every=2, factor=0.25)(1))
    0.5
    """

    def __call__(self, step: Any) -> Any:
        return self.rate * maths.pow(self.factor, step / self.every)


@dataclass(frozen=True)
class _Descent:
    rate: float
    steps: int
    _: KW_ONLY
    final: float = 0.0

    def __post_init__(self) -> None:
        NON_NEGATIVE.settle(self, "rate", "final")
        COUNT.settle(self, "steps")

    def __call__(self, step: Any) -> Any:
        progress = maths.min2(step / self.steps, 1)
        return self.final + (self.rate - self.final) * self._remaining(progress)

    def _remaining(self, progress: Any) -> Any:
        raise NotImplementedError


class LinearDecay(_Descent):
    """Move the rate along a straight line to a final one, and keep it there.

    Parameters
    ----------
    rate : float
        The first rate.
    steps : int
        The number of steps that the descent takes.
    final : float, optional
        The rate from then on.

    Examples
    --------
    >>> schedule = owl.optimise.LinearDecay(1.0, steps=2)
    >>> [float(schedule(step)) for step in range(4)]
    [1.0, 0.5, 0.0, 0.0]
    """

    def _remaining(self, progress: Any) -> Any:
        return 1 - progress


class CosineDecay(_Descent):
    """Move the rate along half a cosine wave to a final one, and keep it there.

    Parameters
    ----------
    rate : float
        The first rate.
    steps : int
        The number of steps that the descent takes.
    final : float, optional
        The rate from then on.

    Examples
    --------
    >>> schedule = owl.optimise.CosineDecay(1.0, steps=3)
    >>> [round(float(schedule(step)), 2) for step in range(5)]
    [1.0, 0.75, 0.25, 0.0, 0.0]
    """

    def _remaining(self, progress: Any) -> Any:
        return (1 + maths.cos(math.pi * progress)) / 2


@dataclass(frozen=True)
class Warmup:
    """Rise in equal steps to the start of another schedule, and then follow that.

    Parameters
    ----------
    rate : float or callable
        A constant rate, or a schedule. Its step 0 comes after the warm-up.
    steps : int
        The length of the warm-up.

    Examples
    --------
    >>> schedule = owl.optimise.Warmup(owl.optimise.LinearDecay(1.0, steps=4), steps=2)
    >>> [float(schedule(step)) for step in range(5)]
    [0.5, 1.0, 1.0, 0.75, 0.5]
    """

    rate: Rate
    steps: int

    def __post_init__(self) -> None:
        settle_rate(self)
        COUNT.settle(self, "steps")

    def __call__(self, step: Any) -> Any:
        since = (step - self.steps) * (step > self.steps)  # an int stays one, unlike with max2
        return rate_at(self.rate, since) * maths.min2((step + 1) / self.steps, 1)
