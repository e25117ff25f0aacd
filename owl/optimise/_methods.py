"""The update rules. Their conventions are PyTorch's, so that its settings carry over."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from owl import maths
from owl._util.ranges import FRACTION, NON_NEGATIVE, POSITIVE, settle_flag
from owl.optimise._dtypes import cast, dtype_of
from owl.optimise._optimiser import Optimiser
from owl.optimise._schedules import Rate


def _decayed(moment: Any, factor: float) -> Any:
    """Shrink a moment, and let it reach zero.

    Where a gradient stays 0, as for a dead unit, the moment would come to rest on a subnormal
    number, and arithmetic on those is many times slower.
    """
    shrunk = factor * moment
    return maths.where(maths.abs(shrunk) < np.finfo(dtype_of(moment)).tiny, 0, shrunk)


def _averaged(moment: Any, sample: Any, decay: float) -> Any:
    return _decayed(moment, decay) + (1 - decay) * sample


@dataclass(frozen=True)
class SGD(Optimiser):
    """Gradient descent: ``v = momentum * v + g``, and ``w -= rate * v``.

    Parameters
    ----------
    rate : float or callable, optional
        The learning rate, or a schedule.
    momentum : float, optional
        The share of the velocity v that each step keeps.
    nesterov : bool, optional
        Whether to look ahead, and step along ``g + momentum * v``.
    clip_value, clip_norm, l1, l2 : float, optional
        As for `Optimiser`.

    Examples
    --------
    >>> optimiser = owl.optimise.SGD(0.25, momentum=0.5)
    >>> w, state = 0.0, optimiser.init(0.0)
    >>> for _ in range(2):
    ...     w, state = optimiser.update(w, 1.0, state)
    >>> float(w)
    -0.625
    """

    rate: Rate = 0.01
    _: KW_ONLY
    momentum: float = 0.0
    nesterov: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        FRACTION.settle(self, "momentum")
        settle_flag(self, "nesterov")
        if self.nesterov and not self.momentum:
            raise ValueError("SGD: nesterov needs a momentum, such as momentum=0.9")

    def _moments(self) -> tuple[str, ...]:
        return ("velocity",) if self.momentum else ()

    def _advance(self, w: Any, g: Any, rate: Any, count: Any, *moments: Any) -> tuple[Any, ...]:
        if not moments:
            return (w - cast(rate, dtype_of(w)) * g,)
        velocity = _decayed(moments[0], self.momentum) + g
        direction = g + self.momentum * velocity if self.nesterov else velocity
        return w - cast(rate, dtype_of(w)) * direction, velocity


@dataclass(frozen=True)
class Adagrad(Optimiser):
    """Divide each gradient by the root of the sum of its squares so far.

    Parameters
    ----------
    rate : float or callable, optional
        The learning rate, or a schedule.
    epsilon : float, optional
        Added to the root.
    clip_value, clip_norm, l1, l2 : float, optional
        As for `Optimiser`.

    Examples
    --------
    >>> optimiser, w = owl.optimise.Adagrad(0.5), np.zeros(2)
    >>> optimiser.update(w, np.array([100.0, -1.0]), optimiser.init(w))[0]
    array([-0.5,  0.5])
    """

    rate: Rate = 0.01
    _: KW_ONLY
    epsilon: float = 1e-10

    def __post_init__(self) -> None:
        super().__post_init__()
        POSITIVE.settle(self, "epsilon")

    def _moments(self) -> tuple[str, ...]:
        return ("squares",)

    def _advance(self, w: Any, g: Any, rate: Any, count: Any, *moments: Any) -> tuple[Any, ...]:
        squares = moments[0] + g * g
        return w - cast(rate, dtype_of(w)) * (g / (maths.sqrt(squares) + self.epsilon)), squares


@dataclass(frozen=True)
class RMSprop(Optimiser):
    """Divide each gradient by the root of a moving average of its squares.

    Parameters
    ----------
    rate : float or callable, optional
        The learning rate, or a schedule.
    decay : float, optional
        The share of the average that each step keeps.
    momentum : float, optional
        As for `SGD`, on the divided gradient.
    epsilon : float, optional
        Added to the root.
    clip_value, clip_norm, l1, l2 : float, optional
        As for `Optimiser`.

    Examples
    --------
    >>> optimiser, w = owl.optimise.RMSprop(0.5, decay=0.75), np.zeros(2)
    >>> optimiser.update(w, np.array([100.0, -50.0]), optimiser.init(w))[0]
    array([-1.,  1.])
    """

    rate: Rate = 0.01
    _: KW_ONLY
    decay: float = 0.99
    momentum: float = 0.0
    epsilon: float = 1e-8

    def __post_init__(self) -> None:
        super().__post_init__()
        FRACTION.settle(self, "decay", "momentum")
        POSITIVE.settle(self, "epsilon")

    def _moments(self) -> tuple[str, ...]:
        return ("squares", "velocity") if self.momentum else ("squares",)

    def _advance(self, w: Any, g: Any, rate: Any, count: Any, *moments: Any) -> tuple[Any, ...]:
        squares = _averaged(moments[0], g * g, self.decay)
        direction = g / (maths.sqrt(squares) + self.epsilon)
        if not self.momentum:
            return w - cast(rate, dtype_of(w)) * direction, squares
        velocity = _decayed(moments[1], self.momentum) + direction
        return w - cast(rate, dtype_of(w)) * velocity, squares, velocity


@dataclass(frozen=True)
class Adam(Optimiser):
    """Kingma and Ba's method: the gradient's moving average, over the root of its square's.

    Parameters
    ----------
    rate : float or callable, optional
        The learning rate, or a schedule.
    beta1, beta2 : float, optional
        The share of each average that a step keeps.
    epsilon : float, optional
        Added to the root.
    clip_value, clip_norm, l1, l2 : float, optional
        As for `Optimiser`.

    Examples
    --------
    >>> optimiser, w = owl.optimise.Adam(0.5), np.zeros(2)
    >>> optimiser.update(w, np.array([100.0, -50.0]), optimiser.init(w))[0]
    array([-0.5,  0.5])
    """

    rate: Rate = 0.001
    _: KW_ONLY
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    def __post_init__(self) -> None:
        super().__post_init__()
        FRACTION.settle(self, "beta1", "beta2")
        POSITIVE.settle(self, "epsilon")

    def _moments(self) -> tuple[str, ...]:
        return "mean", "squares"

    def _advance(self, w: Any, g: Any, rate: Any, count: Any, *moments: Any) -> tuple[Any, ...]:
        mean = _averaged(moments[0], g, self.beta1)
        squares = _averaged(moments[1], g * g, self.beta2)
        # Both bias corrections are moved onto scalars.
        root = maths.sqrt(1 - maths.pow(self.beta2, count))
        size = cast(rate * root / (1 - maths.pow(self.beta1, count)), dtype_of(w))
        floor = cast(self.epsilon * root, dtype_of(w))
        return w - size * (mean / (maths.sqrt(squares) + floor)), mean, squares


@dataclass(frozen=True)
class AdamW(Adam):
    """`Adam` with Loshchilov and Hutter's weight decay, which bypasses the averages.

    Parameters
    ----------
    rate : float or callable, optional
        The learning rate, or a schedule.
    weight_decay : float, optional
        Each step first multiplies the parameters by ``1 - rate * weight_decay``.
    beta1, beta2, epsilon : float, optional
        As for `Adam`.
    clip_value, clip_norm, l1, l2 : float, optional
        As for `Optimiser`.

    Examples
    --------
    >>> optimiser, w = owl.optimise.AdamW(0.5, weight_decay=0.1), np.ones(2)
    >>> optimiser.update(w, np.zeros(2), optimiser.init(w))[0]
    array([0.95, 0.95])
    """

    _: KW_ONLY
    weight_decay: float = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        NON_NEGATIVE.settle(self, "weight_decay")

    def _advance(self, w: Any, g: Any, rate: Any, count: Any, *moments: Any) -> tuple[Any, ...]:
        shrunk = w * cast(1 - rate * self.weight_decay, dtype_of(w))
        return super()._advance(shrunk, g, rate, count, *moments)
