"""Layers that standardise their input, and then apply a learnt scale."""

import math
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from owl import maths
from owl._util.ranges import COUNT, POSITIVE, SHARE
from owl.algodiff import stop_gradient
from owl.neural._layers.basic import channels_of
from owl.neural._layers.masks import spatial_average
from owl.neural._layers.scope import Layer, Scope
from owl.neural._layers.settings import settings
from owl.optimise._dtypes import cast, dtype_of


@settings
class BatchNorm(Layer):
    """Standardise each channel, the last axis, and then apply a learnt ``scale`` and ``bias``.

    Training uses the statistics of the batch, and predictions their moving averages, the state
    ``mean`` and ``variance``. As in PyTorch, the latter averages unbiased estimates. A batch with
    only one number for each channel has no variance, so it uses the averages and leaves them alone.
    Padding doesn't count.

    Parameters
    ----------
    momentum : float, optional
        The weight of each new batch in the moving averages.
    epsilon : float, optional
        Added to the variance.

    Examples
    --------
    >>> net = owl.neural.Sequential([owl.neural.BatchNorm()], input_shape=1)
    >>> y, state = net.apply_training(net.parameters, [[10.0], [30.0]])
    >>> y.round(3).tolist(), state["0.mean"].tolist()
    ([[-1.0], [1.0]], [2.0])
    """

    _: KW_ONLY
    momentum: float = 0.1
    epsilon: float = 1e-5

    def __post_init__(self) -> None:
        SHARE.settle(self, "momentum")
        POSITIVE.settle(self, "epsilon")

    def forward(self, x: Any, scope: Scope) -> Any:
        channels = channels_of(x)
        scale, bias = scope.parameter("scale", channels, 1), scope.parameter("bias", channels, 0)
        mean, variance = scope.state("mean", channels, 0), scope.state("variance", channels, 1)
        # A layer around this one may have folded other axes into the first.
        count = math.prod(x.shape[:-1]) * scope.batch_size / max(scope._pass.own_size, 1)
        if not scope.training or count < 2:  # one number, in a short last batch, has no variance
            gain = scale / maths.sqrt(variance + self.epsilon)
            if _is_known_to_be_near_zero(mean, variance + self.epsilon):
                return x * gain + (bias - mean * gain)  # the form that folds into a frozen kernel
            return (x - mean) * gain + bias

        has_variance, correction = None, count / (count - 1)
        if scope.mask is not None:
            count = count * scope._pass.combine(maths.average(cast(scope.mask, dtype_of(x))))
            has_variance = count > 1.5
            correction = maths.where(has_variance, count / maths.max2(count - 1, 0.5), 1)

        def measured(y: Any, otherwise: Any) -> Any:
            found = scope.average(y)
            return found if has_variance is None else maths.where(has_variance, found, otherwise)

        # One float32 holds a mean of a million only to 0.03, so it is found in two parts.
        shift = measured(stop_gradient(x), mean)  # which cancels, in derivatives too
        shifted = x - shift
        rest = measured(shifted, 0)
        batch_variance = measured(maths.sqr(shifted), variance) - maths.sqr(rest)
        batch_variance = batch_variance - maths.min2(stop_gradient(batch_variance), 0)
        unbiased = batch_variance * correction
        scope.update("mean", _moved(mean, (shift - mean) + rest, self.momentum))
        scope.update("variance", variance + self.momentum * (unbiased - variance))
        gain = scale / maths.sqrt(batch_variance + self.epsilon)
        return shifted * gain + (bias - rest * gain)


def _is_known_to_be_near_zero(mean: Any, variance: Any) -> bool:
    """Tell whether x can be scaled before it is centred, at the cost of at most five bits."""
    is_plain = isinstance(mean, np.ndarray) and isinstance(variance, np.ndarray)
    return is_plain and bool(np.all(np.abs(mean) <= 32 * np.sqrt(variance)))


def _moved(mean: Any, gap: Any, momentum: float) -> Any:
    """Move a mean some of the way across a gap, and never by so little that rounding undoes it."""
    last_bit = maths.abs(mean) * (0.6 * float(np.finfo(dtype_of(mean)).eps))
    least = maths.max2(maths.min2(gap, last_bit), -last_bit)
    return mean + (momentum * (gap - least) + least)


@settings
class LayerNorm(Layer):
    """Standardise along the last axis, and then apply a learnt ``scale`` and ``bias``.

    Parameters
    ----------
    epsilon : float, optional
        Added to the variance.

    Examples
    --------
    >>> net = owl.neural.Sequential([owl.neural.LayerNorm()], input_shape=2)
    >>> net.predict([[10.0, 30.0]]).round(3)
    array([[-1.,  1.]], dtype=float32)
    """

    _: KW_ONLY
    epsilon: float = 1e-5

    def __post_init__(self) -> None:
        POSITIVE.settle(self, "epsilon")

    def forward(self, x: Any, scope: Scope) -> Any:
        channels = channels_of(x)
        scale, bias = scope.parameter("scale", channels, 1), scope.parameter("bias", channels, 0)
        # A large mean would be rounded by much of the spread.
        shifted = x - stop_gradient(x[..., :1])
        centred = shifted - maths.average(shifted, -1, keepdims=True)
        variance = maths.average(maths.sqr(centred), -1, keepdims=True)
        return centred * (1 / maths.sqrt(variance + self.epsilon)) * scale + bias


@settings
class RMSNorm(Layer):
    """Divide by the root mean square along the last axis, and then apply a learnt ``scale``.

    Parameters
    ----------
    epsilon : float, optional
        Added to the mean square.

    Examples
    --------
    >>> net = owl.neural.Sequential([owl.neural.RMSNorm()], input_shape=2)
    >>> net.predict([[1.0, 7.0]]).round(3)
    array([[0.2, 1.4]], dtype=float32)
    """

    _: KW_ONLY
    epsilon: float = 1e-6

    def __post_init__(self) -> None:
        POSITIVE.settle(self, "epsilon")

    def forward(self, x: Any, scope: Scope) -> Any:
        scale = scope.parameter("scale", channels_of(x), 1)
        mean_square = maths.average(maths.sqr(x), -1, keepdims=True)
        return x * (1 / maths.sqrt(mean_square + self.epsilon)) * scale


@settings
class GroupNorm(Layer):
    """Standardise each group of a sample's channels, and apply a learnt ``scale`` and ``bias``.

    A group's statistics cover all the spatial axes, except for padding.

    Parameters
    ----------
    groups : int
        The number of groups of adjacent channels. It must divide the number of channels.
    epsilon : float, optional
        Added to the variance.

    Examples
    --------
    >>> net = owl.neural.Sequential([owl.neural.GroupNorm(2)], input_shape=4)
    >>> net.predict([[10.0, 30.0, 7.0, 5.0]]).round(3)
    array([[-1.,  1.,  1., -1.]], dtype=float32)
    """

    groups: int
    _: KW_ONLY
    epsilon: float = 1e-5

    def __post_init__(self) -> None:
        COUNT.settle(self, "groups")
        POSITIVE.settle(self, "epsilon")

    def forward(self, x: Any, scope: Scope) -> Any:
        channels, mask = channels_of(x), scope.mask
        if channels % self.groups:
            raise ValueError(f"groups is {self.groups}, but must divide the {channels} channels")
        scale, bias = scope.parameter("scale", channels, 1), scope.parameter("bias", channels, 0)
        width = channels // self.groups

        def average(y: Any) -> Any:
            """Give each channel its group's mean. Whole rows are summed first, which is quicker."""
            means = spatial_average(y, mask).reshape(len(x), self.groups, width)
            shared = np.broadcast_to(maths.average(means, -1, keepdims=True), means.shape)
            return shared.reshape(len(x), *[1] * (x.ndim - 2), channels)

        shifted = x - average(stop_gradient(x))  # the mean is found in two parts, as in BatchNorm
        rest = average(shifted)
        variance = average(maths.sqr(shifted)) - maths.sqr(rest)
        variance = variance - maths.min2(stop_gradient(variance), 0)
        gain = scale / maths.sqrt(variance + self.epsilon)
        return shifted * gain + (bias - rest * gain)
