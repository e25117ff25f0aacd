"""Describe a model in JSON's types, and build it again without running any code from a file."""

import dataclasses
from typing import Any

import numpy as np

from owl.neural import _activations, _blocks, _layers, _spatial
from owl.neural._blocks import Chain, Function
from owl.neural._model import Model
from owl.neural._scope import Layer
from owl.primitives.operands import as_shape

_KINDS: dict[str, type[Layer]] = {
    name: kind
    for module in (_activations, _blocks, _layers, _spatial)
    for name, kind in vars(module).items()
    if isinstance(kind, type) and issubclass(kind, Layer) and not name.startswith("_")
    if kind not in (Layer, Function)
}


def describe(model: Model) -> dict[str, Any]:
    """Describe all of a model but its initialisers and the user's code."""
    return {
        "input_shape": list(model.input_shape),
        "dtype": model.dtype.name,
        "layers": _described(model.root),
    }


def _described(item: Any) -> Any:
    if isinstance(item, np.ndarray | np.generic):
        return item.tolist()
    if isinstance(item, list | tuple | range):
        return list(map(_described, item))
    if not isinstance(item, Layer):
        return item
    if isinstance(item, Chain):
        return {"chain": [[name, _described(layer)] for name, layer in item.layers.items()]}
    kind = type(item).__name__
    if _KINDS.get(kind) is not type(item) or not dataclasses.is_dataclass(item):
        return {"custom": repr(item) if isinstance(item, Function) else kind}
    names = [field.name for field in dataclasses.fields(item) if field.name != "initialiser"]
    return {"layer": kind, "settings": {name: _described(getattr(item, name)) for name in names}}


def rebuild(description: Any) -> Model:
    """Make the model that `describe` described."""
    dtype = {"float32": np.float32, "float64": np.float64}[description["dtype"]]
    root = _rebuilt(description["layers"])
    return Model(root, as_shape(description["input_shape"]), np.dtype(dtype))


def _rebuilt(item: Any) -> Any:
    match item:
        case list():
            return tuple(map(_rebuilt, item))
        case {"chain": pairs}:
            return Chain({name: _rebuilt(layer) for name, layer in pairs})
        case {"layer": kind, "settings": settings}:
            return _KINDS[kind](**{name: _rebuilt(value) for name, value in settings.items()})
        case {"custom": name}:
            raise ValueError(
                f"the layer {name} is your own code, which a file can't hold; make the network "
                "in Python, and call its load_weights(path)"
            )
    return item
