"""Dense layers, embeddings, dropout and changes of shape."""

import math
from dataclasses import KW_ONLY, field
from typing import Any

import numpy as np

from owl import maths
from owl._handle.handle import wrap
from owl._handle.operands import as_shape, as_value
from owl._primitives.checks import to_index
from owl._primitives.indexing import gather
from owl._primitives.reductions import as_ints
from owl._util.ranges import COUNT, FRACTION, WHOLE, settle_flag
from owl.neural._layers.initialisers import glorot_uniform, standard_normal
from owl.neural._layers.masks import blanked
from owl.neural._layers.scope import Initialiser, Layer, Scope
from owl.neural._layers.settings import OPTIONAL, settings
from owl.optimise._dtypes import cast


def affine(x: Any, kernel: Any, bias: Any = None) -> Any:
    """Compute ``x @ kernel + bias`` as one matrix, so that the kernel's gradient is one product."""
    y = maths.dot(maths.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1])), kernel)
    return (y if bias is None else y + bias).reshape(*x.shape[:-1], kernel.shape[1])


def channels_of(x: Any) -> int:
    """Return the size of a batch's last axis, which must not be its first."""
    if x.ndim < 2:
        raise ValueError("each sample is a single number, but must have an axis; add Flatten()")
    return int(x.shape[-1])


@settings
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
        return affine(x, kernel, scope.parameter("bias", self.units, 0) if self.bias else None)


@settings
class Embedding(Layer):
    """Replace each token, a whole number, by a row of a table.

    Parameters
    ----------
    tokens : int
        The number of rows. Any input outside ``range(tokens)`` is an error.
    size : int
        The length of a row, which becomes the last axis.
    padding : int, optional
        The token that fills up short sequences, ``[batch, steps]``. It becomes zeros, and the
        layers that follow get a mask that leaves it out.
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
    padding: int | None = field(default=None, metadata=OPTIONAL)
    initialiser: Initialiser = field(default=standard_normal, repr=False)

    def __post_init__(self) -> None:
        COUNT.settle(self, "tokens", "size")
        if self.padding is not None:
            WHOLE.settle(self, "padding")
            if self.padding >= self.tokens:
                raise ValueError(
                    f"Embedding: padding is {self.padding}, but the tokens run from 0 to "
                    f"{self.tokens - 1}"
                )

    def forward(self, x: Any, scope: Scope) -> Any:
        if x.dtype == np.float32 and self.tokens > 2**24:
            raise ValueError("float32 can't tell so many tokens apart; use dtype=np.float64")
        table = scope.parameter("table", (self.tokens, self.size), self.initialiser)
        last = self.tokens - 1
        complaint = f"Embedding: the input {{}} is no token; they run from 0 to {last}"
        if scope._pass.is_survey:  # whose numbers are made up
            rows = cast(x, np.dtype(np.int64))
        else:
            rows = wrap(to_index(as_value(x), self.tokens, complaint))
        y = wrap(gather(as_value(table), as_value(rows)))
        if self.padding is None:
            return y
        if x.ndim != 2:
            raise ValueError(f"x has shape {x.shape}, but padded tokens must be [batch, steps]")
        mask = rows != self.padding
        scope.mask = mask if scope.mask is None else mask & scope.mask
        return blanked(y, scope.mask)


@settings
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


@settings
class Flatten(Layer):
    """Make each sample a vector, in row-major order. Padding becomes zeros, and its mask ends.

    Examples
    --------
    >>> owl.neural.Sequential([owl.neural.Flatten()], input_shape=(2, 3)).output_shape
    (6,)
    """

    def forward(self, x: Any, scope: Scope) -> Any:
        return blanked(x, scope.mask).reshape(len(x), math.prod(x.shape[1:]))


@settings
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
