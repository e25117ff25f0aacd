"""Dense layers, embeddings, dropout, normalisation and changes of shape."""

import math
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from owl import maths
from owl._handle.handle import wrap
from owl._handle.operands import as_shape, as_value
from owl._primitives.indexing import gather
from owl._primitives.reductions import as_ints
from owl._util.ranges import COUNT, FRACTION, POSITIVE, SHARE, settle_flag
from owl.algodiff import stop_gradient
from owl.neural._layers.indices import as_indices
from owl.neural._layers.initialisers import glorot_uniform, standard_normal
from owl.neural._layers.scope import Initialiser, Layer, Scope
from owl.optimise._dtypes import cast, dtype_of


def channels_of(x: Any) -> int:
    """Return the size of a batch's last axis, which must not be its first."""
    if x.ndim < 2:
        raise ValueError("each sample is a single number, but must have an axis; add Flatten()")
    return int(x.shape[-1])


@dataclass(frozen=True, repr=False)
class Dense(Layer):
    """Compute ``x @ kernel + bias``, along the last axis.

    Parameters
    ----------
    units : int
        The number of outputs.
    bias : bool, optional
        Whether there is a bias. It starts at 0.
    initialiser : callable or float, optional
        Makes the kernel, ``[inputs, units]``, from its shape and a NumPy generator.

    Examples
    --------
    >>> owl.neural.Sequential([owl.neural.Dense(4)], input_shape=(5, 3)).output_shape
    (5, 4)
    """

    units: int
    _: KW_ONLY
    bias: bool = True
    initialiser: Initialiser = field(default=glorot_uniform, repr=False)

    def __post_init__(self) -> None:
        COUNT.settle(self, "units")
        settle_flag(self, "bias")

    def forward(self, x: Any, scope: Scope) -> Any:
        kernel = scope.parameter("kernel", (channels_of(x), self.units), self.initialiser)
        # As one matrix, so that the kernel's gradient is one product and not a sum of many.
        y = maths.dot(x.reshape(math.prod(x.shape[:-1]), x.shape[-1]), kernel)
        y = y + scope.parameter("bias", self.units, 0) if self.bias else y
        return y.reshape(*x.shape[:-1], self.units)


@dataclass(frozen=True, repr=False)
class Embedding(Layer):
    """Replace each token, a whole number, by a row of a table.

    Parameters
    ----------
    tokens : int
        The number of rows. Any input outside ``range(tokens)`` is an error.
    size : int
        The length of a row, which becomes the last axis.
    initialiser : callable or float, optional
        Makes the table, as for `Dense`. It is standard normal by default.

    Examples
    --------
    >>> net = owl.neural.Sequential([owl.neural.Embedding(100, 8)], input_shape=3)
    >>> net.predict([[5, 99, 5]]).shape
    (1, 3, 8)
    """

    tokens: int
    size: int
    _: KW_ONLY
    initialiser: Initialiser = field(default=standard_normal, repr=False)

    def __post_init__(self) -> None:
        COUNT.settle(self, "tokens", "size")

    def forward(self, x: Any, scope: Scope) -> Any:
        if x.dtype == np.float32 and self.tokens > 2**24:
            raise ValueError("float32 can't tell so many tokens apart; use dtype=np.float64")
        table = scope.parameter("table", (self.tokens, self.size), self.initialiser)
        complaint = f"Embedding: {{}} is no token; they run from 0 to {self.tokens - 1}"
        # Adding the check to a graph fills an array, whose size a file may have made up.
        is_survey = scope._pass.is_survey
        rows = cast(x, np.dtype(np.int64)) if is_survey else as_indices(x, self.tokens, complaint)
        return wrap(gather(as_value(table), as_value(rows)))


@dataclass(frozen=True, repr=False)
class Dropout(Layer):
    """In training, set elements to 0 at random, and scale the others by ``1 / (1 - rate)``.

    Parameters
    ----------
    rate : float, optional
        The probability that an element is dropped.

    Examples
    --------
    >>> net = owl.neural.Sequential([owl.neural.Dropout(0.5)], input_shape=100)
    >>> np.unique(net.apply_training(net.parameters, np.ones((1, 100)), seed=0)[0])
    array([0., 2.])
    """

    rate: float = 0.5

    def __post_init__(self) -> None:
        FRACTION.settle(self, "rate")

    def forward(self, x: Any, scope: Scope) -> Any:
        return maths.dropout(x, self.rate) if scope.training and self.rate else x


@dataclass(frozen=True, repr=False, kw_only=True)
class BatchNorm(Layer):
    """Standardise each channel, the last axis, and then apply a learnt ``scale`` and ``bias``.

    Training uses the statistics of the batch, and predictions their moving averages, the state
    ``mean`` and ``variance``. As in PyTorch, the latter averages unbiased estimates. A batch with
    only one number for each channel has no variance, so it uses the averages and leaves them alone.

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

        # One float32 holds a mean of a million only to 0.03, so it is found in two parts.
        shift = scope.average(stop_gradient(x))  # which cancels, in derivatives too
        shifted = x - shift
        rest = scope.average(shifted)
        batch_variance = scope.average(maths.sqr(shifted)) - maths.sqr(rest)
        batch_variance = batch_variance - maths.min2(stop_gradient(batch_variance), 0)
        unbiased = batch_variance * (count / (count - 1))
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


@dataclass(frozen=True, repr=False, kw_only=True)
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

    epsilon: float = 1e-5

    def __post_init__(self) -> None:
        POSITIVE.settle(self, "epsilon")

    def forward(self, x: Any, scope: Scope) -> Any:
        channels = channels_of(x)
        scale, bias = scope.parameter("scale", channels, 1), scope.parameter("bias", channels, 0)
        shifted = x - stop_gradient(
            x[..., :1]
        )  # a large mean would be rounded by much of the spread
        centred = shifted - maths.average(shifted, -1, keepdims=True)
        variance = maths.average(maths.sqr(centred), -1, keepdims=True)
        return centred * (1 / maths.sqrt(variance + self.epsilon)) * scale + bias


@dataclass(frozen=True, repr=False)
class Flatten(Layer):
    """Make each sample a vector, in row-major order.

    Examples
    --------
    >>> owl.neural.Sequential([owl.neural.Flatten()], input_shape=(2, 3)).output_shape
    (6,)
    """

    def forward(self, x: Any, scope: Scope) -> Any:
        return x.reshape(len(x), math.prod(x.shape[1:]))


@dataclass(frozen=True, repr=False)
class Reshape(Layer):
    """Give each sample another shape.

    Parameters
    ----------
    shape : int or tuple of int
        Without the batch axis. One size may be -1, for whatever is left.

    Examples
    --------
    >>> owl.neural.Sequential([owl.neural.Reshape((2, -1))], input_shape=6).output_shape
    (2, 3)
    """

    shape: int | tuple[int, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", as_ints(self.shape))

    def forward(self, x: Any, scope: Scope) -> Any:
        return x.reshape(len(x), *as_shape(self.shape, size=math.prod(x.shape[1:])))
