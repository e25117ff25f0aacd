"""Layers that apply a fixed function."""

import math
from dataclasses import KW_ONLY, field
from typing import Any

import numpy as np

from owl import maths
from owl._util.ranges import FINITE, POSITIVE, settle_flag
from owl.neural._layers.scope import Layer, Scope
from owl.neural._layers.settings import OPTIONAL, settings


@settings
class ReLU(Layer):
    """Compute ``max(x, 0)``.

    Parameters
    ----------
    limit : float, optional
        The largest output. MobileNet's "ReLU6" has a limit of 6.

    Examples
    --------
    >>> owl.neural.Sequential([owl.neural.ReLU()], input_shape=2).predict([[-1, 2]])
    array([[0., 2.]], dtype=float32)
    """

    limit: float | None = field(default=None, metadata=OPTIONAL)

    def __post_init__(self) -> None:
        if self.limit is not None:
            POSITIVE.settle(self, "limit")

    def forward(self, x: Any, scope: Scope) -> Any:
        y = maths.relu(x)
        # At both kinks the slope is 0, as in PyTorch. That of `clip` would be a half.
        return y if self.limit is None else maths.where(x >= self.limit, self.limit, y)


@settings
class LeakyReLU(Layer):
    """Pass on positive elements, and scale the others.

    Parameters
    ----------
    slope : float, optional
        The factor for negative elements.

    Examples
    --------
    >>> owl.neural.Sequential([owl.neural.LeakyReLU(0.5)], input_shape=2).predict([[-1, 2]])
    array([[-0.5,  2. ]], dtype=float32)
    """

    slope: float = 0.01

    def __post_init__(self) -> None:
        FINITE.settle(self, "slope")

    def forward(self, x: Any, scope: Scope) -> Any:
        return maths.where(x > 0, x, self.slope * x)


@settings
class ELU(Layer):
    """Pass on positive elements, and compute ``alpha * (exp(x) - 1)`` of the others.

    Parameters
    ----------
    alpha : float, optional
        The depth of the limit on the left.

    Examples
    --------
    >>> owl.neural.Sequential([owl.neural.ELU()], input_shape=2).predict([[-99, 2]])
    array([[-1.,  2.]], dtype=float32)
    """

    alpha: float = 1.0

    def __post_init__(self) -> None:
        FINITE.settle(self, "alpha")

    def forward(self, x: Any, scope: Scope) -> Any:
        negative_part = maths.where(x > 0, 0, x)  # or the discarded branch could overflow
        return maths.where(x > 0, x, self.alpha * np.expm1(negative_part))


@settings
class GELU(Layer):
    """Weigh x by the normal distribution function.

    Parameters
    ----------
    exact : bool, optional
        Whether to use the function itself, as PyTorch does by default, and not its usual
        approximation by tanh.

    Examples
    --------
    >>> owl.neural.Sequential([owl.neural.GELU()], input_shape=2).predict([[0, 1]]).round(3)
    array([[0.   , 0.841]], dtype=float32)
    """

    _: KW_ONLY
    exact: bool = field(default=False, metadata=OPTIONAL)

    def __post_init__(self) -> None:
        settle_flag(self, "exact")

    def forward(self, x: Any, scope: Scope) -> Any:
        if self.exact:
            return 0.5 * x * (1 + maths.erf(x * math.sqrt(0.5)))
        # (1 + tanh(u)) / 2 is sigmoid(2u), which doesn't cancel on the left.
        return x * maths.sigmoid(2 * math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x))


@settings
class SiLU(Layer):
    """Compute ``x * sigmoid(x)``, also called swish.

    Examples
    --------
    >>> owl.neural.Sequential([owl.neural.SiLU()], input_shape=2).predict([[0, 1]]).round(3)
    array([[0.   , 0.731]], dtype=float32)
    """

    def forward(self, x: Any, scope: Scope) -> Any:
        return x * maths.sigmoid(x)


@settings
class Sigmoid(Layer):
    """Compute ``1 / (1 + exp(-x))``.

    Examples
    --------
    >>> owl.neural.Sequential([owl.neural.Sigmoid()], input_shape=1).predict([[0]])
    array([[0.5]], dtype=float32)
    """

    def forward(self, x: Any, scope: Scope) -> Any:
        return maths.sigmoid(x)


@settings
class Tanh(Layer):
    """Take the hyperbolic tangent.

    Examples
    --------
    >>> owl.neural.Sequential([owl.neural.Tanh()], input_shape=2).predict([[0, 99]])
    array([[0., 1.]], dtype=float32)
    """

    def forward(self, x: Any, scope: Scope) -> Any:
        return maths.tanh(x)


@settings
class Softplus(Layer):
    """Compute ``log(1 + exp(x))``.

    Examples
    --------
    >>> owl.neural.Sequential([owl.neural.Softplus()], input_shape=1).predict([[0]]).round(3)
    array([[0.693]], dtype=float32)
    """

    def forward(self, x: Any, scope: Scope) -> Any:
        return maths.softplus(x)


@settings
class Softmax(Layer):
    """Turn logits into probabilities, along the last axis. `cross_entropy` needs no such layer.

    Examples
    --------
    >>> owl.neural.Sequential([owl.neural.Softmax()], input_shape=2).predict([[3, 3]])
    array([[0.5, 0.5]], dtype=float32)
    """

    def forward(self, x: Any, scope: Scope) -> Any:
        return maths.softmax(x)
