"""Layers that are made of other layers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

from owl import maths
from owl.neural._layers.scope import Layer, Scope

# A layer, a function of one array, or several of those in a row: numbered, or named.
Layers: TypeAlias = "Layer | Callable[[Any], Any] | Sequence[Layers] | Mapping[str, Layers]"


def as_layer(layers: Layers) -> Layer:
    """Read anything that may stand for a layer."""
    if isinstance(layers, Layer):
        return layers
    if isinstance(layers, Mapping):
        return Chain({name: as_layer(layer) for name, layer in layers.items()})
    if isinstance(layers, list | tuple):
        return Chain({str(i): as_layer(layer) for i, layer in enumerate(layers)})
    if isinstance(layers, type):
        raise TypeError(f"expected a layer, but got a class; write {layers.__name__}(...)")
    if callable(layers):
        return Function(layers)
    raise TypeError(
        f"expected a layer, a function, or a list or a dict of those, but got a "
        f"{type(layers).__name__}; for a block within a network, use a plain list"
    )


@dataclass(frozen=True, repr=False)
class Function(Layer):
    """A function without weights."""

    function: Callable[[Any], Any]

    def forward(self, x: Any, scope: Scope) -> Any:
        return self.function(x)

    def __repr__(self) -> str:
        return str(getattr(self.function, "__name__", type(self.function).__name__))


@dataclass(frozen=True, repr=False)
class Chain(Layer):
    """Named layers in a row."""

    layers: dict[str, Layer]

    def forward(self, x: Any, scope: Scope) -> Any:
        for name, layer in self.layers.items():
            x = scope.apply(name, layer, x)
        return x

    def __repr__(self) -> str:
        return f"[{', '.join(map(repr, self.layers.values()))}]"


def users_code_in(layer: Layer, name: str = "") -> dict[str, Any]:
    """Find the user's own layers and functions, by what an error would call them."""
    if isinstance(layer, Function):
        return {f"the layer {name}": layer.function}
    if not type(layer).__module__.startswith("owl.neural."):
        return {f"the layer {name}": layer}
    parts: dict[str, Any] = {}
    if isinstance(layer, Chain):
        parts = layer.layers
    elif isinstance(layer, Residual):
        parts = {"body": layer.body, "shortcut": layer.shortcut}
    elif isinstance(layer, Concatenate):
        parts = {str(i): branch for i, branch in enumerate(layer.branches)}
    found = (
        users_code_in(x, f"{name}.{k}" if name else k) for k, x in parts.items() if x is not None
    )
    return {way: code for part in found for way, code in part.items()}


def last_of(layer: Layer) -> Layer:
    """Find the layer that a chain ends in."""
    while isinstance(layer, Chain) and layer.layers:
        layer = list(layer.layers.values())[-1]
    return layer


@dataclass(frozen=True, repr=False)
class Residual(Layer):
    """Add a block's input to its output.

    Parameters
    ----------
    body : layer, or list or dict of layers
        The block.
    shortcut : layer, or list or dict of layers, optional
        Applied to the input, to give it the shape of the block's output.

    Examples
    --------
    >>> from owl.neural import Dense, ReLU, Residual, Sequential
    >>> block = Residual([Dense(8), ReLU(), Dense(4)], shortcut=Dense(4, bias=False))
    >>> list(Sequential([block], input_shape=3).parameters)[-2:]
    ['0.body.2.bias', '0.shortcut.kernel']
    """

    body: Layers
    _: KW_ONLY
    shortcut: "Layers | None" = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "body", as_layer(self.body))
        if self.shortcut is not None:
            object.__setattr__(self, "shortcut", as_layer(self.shortcut))

    def forward(self, x: Any, scope: Scope) -> Any:
        y = scope.apply("body", as_layer(self.body), x)
        if self.shortcut is not None:
            x = scope.apply("shortcut", as_layer(self.shortcut), x)
        if x.shape != y.shape:
            raise ValueError(
                f"the body gives samples of shape {y.shape[1:]}, but the shortcut gives "
                f"{x.shape[1:]}; pass a shortcut= that makes them agree"
            )
        return y + x


@dataclass(frozen=True, repr=False)
class Concatenate(Layer):
    """Apply several branches to one input, and join their outputs along the last axis.

    Parameters
    ----------
    branches : list
        Each is a layer, or a list or a dict of layers. An empty list passes on the input.

    Examples
    --------
    >>> from owl.neural import Concatenate, Dense, ReLU, Sequential
    >>> Sequential([Concatenate([[], [Dense(4), ReLU()]])], input_shape=3).output_shape
    (7,)
    """

    branches: Sequence[Layers]

    def __post_init__(self) -> None:
        if not isinstance(self.branches, list | tuple) or not self.branches:
            raise TypeError("Concatenate: branches must be a list, with at least one in it")
        object.__setattr__(self, "branches", list(map(as_layer, self.branches)))

    def forward(self, x: Any, scope: Scope) -> Any:
        branches = enumerate(map(as_layer, self.branches))
        return maths.concatenate([scope.apply(str(i), layer, x) for i, layer in branches], -1)
