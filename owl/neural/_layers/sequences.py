"""Attention, positions, and the layers that start and end a mask."""

import math
from dataclasses import KW_ONLY, field
from typing import Any

import numpy as np

from owl import maths
from owl._handle.handle import wrap
from owl._handle.operands import as_value
from owl._primitives.indexing import gather
from owl._util.ranges import COUNT, Range, settle_flag
from owl.backends._protocol import Shape
from owl.neural._layers.basic import affine
from owl.neural._layers.initialisers import glorot_uniform
from owl.neural._layers.masks import all_steps, blanked, places
from owl.neural._layers.scope import Initialiser, Layer, Scope
from owl.neural._layers.settings import settings

_NUMBER = Range("a number", lambda x: True)


def require_sequences(x: Any) -> None:
    """Refuse anything but one array, ``[batch, steps, features]``."""
    if not hasattr(x, "shape"):
        raise TypeError(f"x is a {type(x).__name__}, but must be an array")
    if x.ndim != 3:
        hint = "; an LSTM or a GRU keeps the steps only with sequences=True" * (x.ndim == 2)
        raise ValueError(f"x has shape {x.shape}, but must be [batch, steps, features]{hint}")


@settings
class Masking(Layer):
    """Start a mask, which leaves out each step whose features all have one value.

    Those steps become zeros.

    Parameters
    ----------
    value : float, optional
        What fills up short sequences. It may be NaN.

    Examples
    --------
    >>> net = owl.neural.Sequential([owl.neural.Masking(), owl.neural.GlobalAvgPool()], (3, 1))
    >>> net.predict([[[2.0], [4.0], [0.0]]])
    array([[3.]], dtype=float32)
    """

    value: float = 0.0

    def __post_init__(self) -> None:
        _NUMBER.settle(self, "value")

    def forward(self, x: Any, scope: Scope) -> Any:
        if x.ndim < 3:
            raise ValueError(
                f"x has shape {x.shape}, but must be [batch, steps, features]; for tokens, pass "
                "padding= to Embedding"
            )
        is_data = ~np.isnan(x) if math.isnan(self.value) else x != self.value
        mask = is_data.any(tuple(range(2, x.ndim)))
        scope.mask = mask if scope.mask is None else mask & scope.mask
        return blanked(x, scope.mask)


@settings
class EndMask(Layer):
    """Turn the padding into zeros, which the layers that follow take for data.

    Examples
    --------
    >>> from owl.neural import EndMask, GlobalAvgPool, Masking, Sequential
    >>> Sequential([Masking(-1), EndMask(), GlobalAvgPool()], (3, 1)).predict([[[2], [4], [-1]]])
    array([[2.]], dtype=float32)
    """

    def forward(self, x: Any, scope: Scope) -> Any:
        y, scope.mask = blanked(x, scope.mask), None
        return y


def _small_normal(shape: Shape, rng: np.random.Generator) -> Any:
    return rng.normal(0, 0.02, shape)


@settings
class PositionEmbedding(Layer):
    """Add to each step a learnt row of ``table``, which tells its position. Padding takes none.

    Parameters
    ----------
    length : int, optional
        The number of rows, which is the most steps that an input may have. By default it is the
        input's own number, which then can't vary.
    initialiser : callable or float, optional
        Makes the table, as for `Dense`. By default it is normal, with a deviation of 0.02.

    Examples
    --------
    >>> net = owl.neural.Sequential([owl.neural.PositionEmbedding(50)], input_shape=(10, 4))
    >>> net.parameters["0.table"].shape
    (50, 4)
    """

    length: int | None = None
    _: KW_ONLY
    initialiser: Initialiser = field(default=_small_normal, repr=False)

    def __post_init__(self) -> None:
        if self.length is not None:
            COUNT.settle(self, "length")

    def forward(self, x: Any, scope: Scope) -> Any:
        require_sequences(x)
        _, steps, features = x.shape
        table = scope.parameter("table", (self.length or steps, features), self.initialiser)
        if steps > len(table):
            raise ValueError(f"x has {steps} steps, but the layer's length is {len(table)}")
        if scope.mask is None:
            return x + table[:steps]
        return x + wrap(gather(as_value(table), as_value(places(scope.mask))))


@settings
class Attention(Layer):
    """Multi-head attention, on ``[batch, steps, features]``. No step attends to padding.

    One array attends to itself. In a pair ``(x, context)`` x attends to the context, and a triple
    holds the queries, the keys and the values. The output has the first array's shape and mask.
    The weights are a kernel and a bias for each of ``query``, ``key``, ``value`` and ``output``.

    Parameters
    ----------
    heads : int
        The number of heads.
    size : int, optional
        The width of each head. By default the heads share the features equally.
    causal : bool, optional
        Whether each step sees only itself and the earlier ones.
    bias : bool, optional
        Whether there are biases. They start at 0.
    initialiser : callable or float, optional
        Makes the kernels, as for `Dense`.

    Examples
    --------
    >>> net = owl.neural.Sequential([owl.neural.Attention(2, causal=True)], input_shape=(10, 8))
    >>> net.output_shape, net.parameters["0.query_kernel"].shape
    ((10, 8), (8, 8))
    """

    heads: int
    _: KW_ONLY
    size: int | None = None
    causal: bool = False
    bias: bool = True
    initialiser: Initialiser = field(default=glorot_uniform, repr=False)

    def __post_init__(self) -> None:
        COUNT.settle(self, "heads", *["size"] * (self.size is not None))
        settle_flag(self, "causal")
        settle_flag(self, "bias")

    def forward(self, x: Any, scope: Scope) -> Any:
        arrays = list(x) if isinstance(x, tuple | list) else [x]
        if not 1 <= len(arrays) <= 3:
            raise ValueError(
                f"x has {len(arrays)} parts, but must be an array, a pair (x, context) or a triple "
                "(queries, keys, values)"
            )
        for array in arrays:
            require_sequences(array)
        masks = [scope.mask_of(array) for array in arrays]
        inputs = list(map(blanked, arrays, masks))
        inputs += inputs[-1:] * (3 - len(inputs))
        batch, steps, features = inputs[0].shape
        if self.size is None and features % self.heads:
            raise ValueError(
                f"heads is {self.heads}, but must divide the {features} features; or pass size="
            )
        size = self.size or features // self.heads

        def projected(name: str, x: Any, width: int) -> Any:
            kernel = scope.parameter(f"{name}_kernel", (x.shape[-1], width), self.initialiser)
            bias = scope.parameter(f"{name}_bias", width, 0) if self.bias else None
            return affine(x, kernel, bias)

        def by_heads(name: str, x: Any) -> Any:
            y = projected(name, x, self.heads * size)
            return maths.reshape(y, (*x.shape[:2], self.heads, size)).swapaxes(1, 2)

        q, k, v = map(by_heads, ("query", "key", "value"), inputs)
        mixed = maths.attention(q, k, v, **self._visibility(inputs, masks))
        scope.mask = masks[0]
        joined = maths.reshape(mixed.swapaxes(1, 2), (batch, steps, self.heads * size))
        return projected("output", joined, features)

    def _visibility(self, inputs: list[Any], masks: list[Any]) -> dict[str, Any]:
        """Tell `maths.attention` which keys each query sees."""
        own, *others = masks
        given = [mask for mask in others or [own] if mask is not None]
        keys = given[0] & given[1] if len(given) == 2 else next(iter(given), None)
        if not self.causal or own is keys:
            return {"mask": None if keys is None else keys[:, None, None], "causal": self.causal}
        # The two sequences may have their padding in different places.
        own = all_steps(keys, inputs[0].shape[1]) if own is None else own
        keys = all_steps(own, inputs[1].shape[1]) if keys is None else keys
        is_earlier = places(keys)[:, None, :] <= places(own)[:, :, None]
        return {"mask": (is_earlier & keys[:, None, :])[:, None]}
