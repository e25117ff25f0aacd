"""Layers that route several arrays: split one into many, treat each, pick one, or join them."""

import functools
import numbers
import operator
from collections.abc import Mapping, Sequence
from typing import Any

from owl import maths
from owl.neural._layers.blocks import Chain, Layers, as_layer, unwrapped
from owl.neural._layers.scope import Layer, Scope
from owl.neural._layers.settings import settings


def _named(several: Any) -> dict[Any, Any]:
    """Key the items of a tuple by their positions."""
    return dict(several if isinstance(several, Mapping) else enumerate(several))


def _like(several: Any, items: dict[Any, Any]) -> Any:
    return items if isinstance(several, Mapping) else tuple(items.values())


def _several(x: Any) -> dict[Any, Any]:
    if not isinstance(x, list | tuple | dict):
        raise TypeError(
            "the input is one array, but must be a tuple or a dict of them, as from Branches or "
            "an input_shape such as ((3,), (4,))"
        )
    return _named(x)


@settings
class _Fork(Layer):
    branches: Sequence[Layers] | Mapping[str, Layers]

    def __post_init__(self) -> None:
        if not isinstance(self.branches, list | tuple | Mapping) or not self.branches:
            raise TypeError(
                f"{type(self).__name__}: branches must be a list or a dict, with at least one in it"
            )
        layers = {key: as_layer(branch) for key, branch in _named(self.branches).items()}
        object.__setattr__(self, "branches", _like(self.branches, layers))

    def _applied(self, inputs: dict[Any, Any], scope: Scope) -> Any:
        is_named = isinstance(self.branches, Mapping)
        outputs = {
            key: scope.apply(key if is_named else str(key), layer, inputs[key])
            for key, layer in _named(self.branches).items()
        }
        return _like(self.branches, outputs)


class Branches(_Fork):
    """Apply several branches to one input, and return all their outputs.

    Parameters
    ----------
    branches : list or dict
        Each is a layer, or a list or a dict of layers. An empty list passes on the input. A list
        of branches gives a tuple of outputs, and a dict gives a dict.

    Examples
    --------
    >>> from owl.neural import Branches, Dense, Sequential
    >>> Sequential([Branches({"kind": Dense(5), "price": Dense(1)})], input_shape=3).output_shape
    {'kind': (5,), 'price': (1,)}
    """

    def forward(self, x: Any, scope: Scope) -> Any:
        return self._applied(dict.fromkeys(_named(self.branches), x), scope)


class Parallel(_Fork):
    """Apply a branch of its own to each of several inputs.

    Parameters
    ----------
    branches : list or dict
        As for `Branches`: a list for a tuple of inputs, or a dict with the inputs' keys.

    Examples
    --------
    >>> from owl.neural import Dense, Parallel, Sequential
    >>> Sequential([Parallel([Dense(4), []])], input_shape=((3,), (2,))).output_shape
    ((4,), (2,))
    """

    def forward(self, x: Any, scope: Scope) -> Any:
        inputs, branches = _several(x), _named(self.branches)
        if inputs.keys() != branches.keys():
            raise ValueError(
                f"the inputs are {list(inputs)}, but the branches {list(branches)}; each input "
                "needs one, which may be [] to pass it on"
            )
        return self._applied(inputs, scope)


@settings
class Shared(Layer):
    """Apply one block to each of several inputs, with the same weights.

    Parameters
    ----------
    body : layer, or list or dict of layers
        The block.

    Examples
    --------
    >>> from owl.neural import Dense, Sequential, Shared
    >>> twins = Sequential([Shared(Dense(4))], input_shape=((3,), (3,)))
    >>> twins.output_shape, list(twins.parameters)
    (((4,), (4,)), ['0.body.kernel', '0.body.bias'])
    """

    body: Layers

    def __post_init__(self) -> None:
        object.__setattr__(self, "body", as_layer(self.body))

    def forward(self, x: Any, scope: Scope) -> Any:
        body = as_layer(self.body)
        return _like(x, {key: scope.apply("body", body, item) for key, item in _several(x).items()})


@settings
class Select(Layer):
    """Pass on one of several inputs, or some of them.

    Parameters
    ----------
    key : int, str, or list of those
        A position in a tuple, or a key of a dict. A list of them gives a tuple, in its order.

    Examples
    --------
    >>> from owl.neural import Select, Sequential
    >>> Sequential([Select("size")], input_shape={"colour": 3, "size": 2}).output_shape
    (2,)
    """

    key: int | str | Sequence[int | str]

    def __post_init__(self) -> None:
        is_list = isinstance(self.key, list | tuple)
        keys: Any = self.key if is_list else [self.key]
        if not keys or not all(isinstance(key, numbers.Integral | str) for key in keys):
            raise TypeError(f"Select: key is {self.key!r}, but must be a position or a string")
        keys = tuple(key if isinstance(key, str) else int(key) for key in keys)
        object.__setattr__(self, "key", keys if is_list else keys[0])

    def forward(self, x: Any, scope: Scope) -> Any:
        inputs = _several(x)
        try:
            return tuple(x[key] for key in self.key) if type(self.key) is tuple else x[self.key]
        except (LookupError, TypeError):
            raise ValueError(f"the inputs are {list(inputs)}, and lack {self.key!r}") from None


@settings
class _Join(Layer):
    branches: Sequence[Layers] | None = None

    def __post_init__(self) -> None:
        if self.branches is not None:
            if not isinstance(self.branches, list | tuple) or not self.branches:
                raise TypeError(
                    f"{type(self).__name__}: branches must be a list, with at least one in it"
                )
            object.__setattr__(self, "branches", list(map(as_layer, self.branches)))

    def _parts(self, x: Any, scope: Scope) -> list[Any]:
        if self.branches is None:
            return list(_several(x).values())
        return [scope.apply(str(i), as_layer(layer), x) for i, layer in enumerate(self.branches)]

    def _alike(self, x: Any, scope: Scope) -> list[Any]:
        """Refuse parts with different numbers of axes, or a batch axis would meet another."""
        parts = self._parts(x, scope)
        if len({part.ndim for part in parts}) > 1:
            raise ValueError(
                f"the samples have shapes {[part.shape[1:] for part in parts]}, but must have "
                "equally many axes; add Reshape or Flatten"
            )
        return parts


class Concatenate(_Join):
    """Join several inputs along the last axis, or else the outputs of several branches.

    Parameters
    ----------
    branches : list, optional
        Each is applied to the input, and is a layer, or a list or a dict of layers. An empty list
        passes on the input. Without branches, the input is a tuple or a dict of arrays.

    Examples
    --------
    >>> from owl.neural import Concatenate, Dense, ReLU, Sequential
    >>> Sequential([Concatenate([[], [Dense(4), ReLU()]])], input_shape=3).output_shape
    (7,)
    >>> Sequential([Concatenate()], input_shape={"colour": 3, "size": 2}).output_shape
    (5,)
    """

    def forward(self, x: Any, scope: Scope) -> Any:
        return maths.concatenate(self._alike(x, scope), -1)


class Add(_Join):
    """Add several inputs, or else the outputs of several branches. Sizes of 1 broadcast.

    Parameters
    ----------
    branches : list, optional
        As for `Concatenate`.

    Examples
    --------
    >>> net = owl.neural.Sequential([owl.neural.Add()], input_shape=((1,), (2,)))
    >>> net.predict(([[10]], [[1, 2]]))
    array([[11., 12.]], dtype=float32)
    """

    def forward(self, x: Any, scope: Scope) -> Any:
        return functools.reduce(operator.add, self._alike(x, scope))


class Multiply(_Join):
    """Multiply several inputs, or else the outputs of several branches. Sizes of 1 broadcast.

    Parameters
    ----------
    branches : list, optional
        As for `Concatenate`.

    Examples
    --------
    >>> from owl.neural import Dense, Multiply, Sequential, Sigmoid
    >>> Sequential([Multiply([[], [Dense(1), Sigmoid()]])], input_shape=3).output_shape  # a gate
    (3,)
    """

    def forward(self, x: Any, scope: Scope) -> Any:
        return functools.reduce(operator.mul, self._alike(x, scope))


def last_of(layer: Layer, path: Sequence[int | str] = ()) -> Layer:
    """Find the layer that a block ends in, on the way to the output at some path."""
    while True:
        layer = unwrapped(layer)
        if isinstance(layer, Chain) and layer.layers:
            layer = list(layer.layers.values())[-1]
        elif isinstance(layer, _Fork) and path:
            layer, path = _named(layer.branches)[path[0]], path[1:]
        elif isinstance(layer, Shared) and path:
            layer, path = as_layer(layer.body), path[1:]
        else:
            return layer
