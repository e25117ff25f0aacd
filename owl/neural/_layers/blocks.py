"""Layers that are made of other layers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY
from typing import Any, TypeAlias

from owl.neural._layers.scope import Layer, Scope
from owl.neural._layers.settings import settings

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
        "expected a layer, a network, a function, or a list or a dict of those, but got a "
        f"{type(layers).__name__}"
    )


@settings
class Function(Layer):
    """A function without weights."""

    function: Callable[[Any], Any]

    def forward(self, x: Any, scope: Scope) -> Any:
        return self.function(x)

    def __repr__(self) -> str:
        return str(getattr(self.function, "__name__", type(self.function).__name__))


@settings
class Chain(Layer):
    """Named layers in a row."""

    layers: dict[str, Layer]

    def forward(self, x: Any, scope: Scope) -> Any:
        for name, layer in self.layers.items():
            x = scope.apply(name, layer, x)
        return x

    def __repr__(self) -> str:
        return f"[{', '.join(map(repr, self.layers.values()))}]"


class Network(Layer):
    """A chain with weights of its own, which it brings when it stands in another network."""

    @property
    def input_shape(self) -> Any:
        """The shape of the samples that it was made for."""
        raise NotImplementedError

    @property
    def _chain(self) -> Chain:
        raise NotImplementedError

    def forward(self, x: Any, scope: Scope) -> Any:
        """Run the layers as a part of another network, on that one's copy of the weights."""
        return self._chain.forward(x, scope)


def unwrapped(layer: Layer) -> Layer:
    """See a network as the chain that it holds."""
    return layer._chain if isinstance(layer, Network) else layer


def is_stock(layer: Layer) -> bool:
    """Tell owl's layers from the user's."""
    return type(layer).__module__.startswith("owl.neural.")


def parts_of(layer: Layer) -> dict[str, Layer]:
    """Find the layers among a stock layer's settings, by the names that it gives them."""
    block, parts = unwrapped(layer), dict[str, Any]()
    for name, value in vars(block).items() if is_stock(block) else ():
        if isinstance(value, list | tuple):
            value = {str(i): item for i, item in enumerate(value)}
        parts |= value if isinstance(value, dict) else {name: value}
    return {name: x for name, x in parts.items() if isinstance(x, Layer)}


def users_code_in(layer: Layer, name: str = "") -> dict[str, Any]:
    """Find the user's own layers and functions, by what an error would call them."""
    if isinstance(layer, Function):
        return {f"the layer {name}": layer.function}
    if not is_stock(unwrapped(layer)):
        return {f"the layer {name}": layer}
    found = (users_code_in(x, f"{name}.{k}" if name else k) for k, x in parts_of(layer).items())
    return {way: code for part in found for way, code in part.items()}


@settings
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
