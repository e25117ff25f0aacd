"""Describe a model in JSON's types, and build it again without running any code from a file."""

import dataclasses
import functools
import json
import math
import numbers
from typing import Any

import numpy as np

from owl.neural._layers.blocks import Chain, Function, unwrapped
from owl.neural._layers.scope import Layer
from owl.neural._layers.settings import OPTIONAL
from owl.neural._model import Model
from owl.neural._model.ports import as_shapes

_LONGEST_DESCRIPTION = 1 << 20  # characters: over 5,000 layers, which take a second to rebuild


@functools.cache
def _kinds() -> dict[str, Any]:
    """Find the stock layers by their names. Each is a dataclass of its settings."""
    found: list[Any] = [Layer]
    for base in found:
        found += [
            x for x in base.__subclasses__() if x.__module__.startswith("owl.neural._layers.")
        ]
    kinds: Any = (x for x in found if dataclasses.is_dataclass(x) and x not in (Chain, Function))
    return {name: kind for kind in kinds if (name := kind.__name__)[0] != "_"}


def describe(model: Model) -> dict[str, Any]:
    """Describe all of a model but its initialisers and the user's code."""
    return {
        "input_shape": json.loads(json.dumps(model.input_shape)),
        "dtype": model.dtype.name,
        "layers": _described(model.root),
    }


def _described(item: Any) -> Any:
    if isinstance(item, np.ndarray | np.generic):
        return _described(item.tolist())
    if isinstance(item, float) and math.isnan(item):  # which would differ from itself
        return {"number": "nan"}
    if isinstance(item, list | tuple | range):
        return list(map(_described, item))
    if isinstance(item, dict):
        return {"named": [[name, _described(part)] for name, part in item.items()]}
    if not isinstance(item, Layer):
        return item
    item = unwrapped(item)
    if isinstance(item, Chain):
        return {"chain": [[name, _described(layer)] for name, layer in item.layers.items()]}
    kind = type(item).__name__
    if isinstance(item, Function):
        return {"custom": repr(item)}
    if _kinds().get(kind) is not type(item) or not dataclasses.is_dataclass(item):
        return {"custom": kind, "settings": _plain_settings(item)}
    names = [
        field.name
        for field in dataclasses.fields(item)
        if not field.name.endswith("initialiser")
        if field.metadata != OPTIONAL or getattr(item, field.name) != field.default
    ]
    return {"layer": kind, "settings": {name: _described(getattr(item, name)) for name in names}}


def _plain_settings(layer: Any) -> dict[str, str]:
    """Note enough of a custom layer that a checkpoint tells two of its settings apart."""
    if not dataclasses.is_dataclass(layer) or not type(layer).__dataclass_params__.frozen:  # type: ignore[union-attr]
        return {}  # its attributes may be counters or caches
    values = {field.name: getattr(layer, field.name) for field in dataclasses.fields(layer)}
    return {name: str(x) for name, x in values.items() if isinstance(x, numbers.Number | str)}


def rebuild(description: Any) -> Model:
    """Make the model that `describe` described."""
    if len(json.dumps(description, separators=(",", ":"))) > _LONGEST_DESCRIPTION:
        raise ValueError(
            f"the description of the layers is longer than {_LONGEST_DESCRIPTION} characters; "
            "make the network in Python, and call its load_weights(path)"
        )
    dtype = {"float32": np.float32, "float64": np.float64}[description["dtype"]]
    root = _rebuilt(description["layers"])
    if not isinstance(root, Chain):
        raise TypeError("the layers are not a chain")
    return Model(root, as_shapes(description["input_shape"]), np.dtype(dtype))


def _rebuilt(item: Any) -> Any:
    match item:
        case list():
            return tuple(map(_rebuilt, item))
        case {"number": "nan"}:
            return math.nan
        case {"chain": pairs}:
            return Chain({name: _rebuilt(layer) for name, layer in pairs})
        case {"named": pairs}:
            return {name: _rebuilt(part) for name, part in pairs}
        case {"layer": kind, "settings": settings}:
            return _kinds()[kind](**{name: _rebuilt(value) for name, value in settings.items()})
        case {"custom": name}:
            raise ValueError(
                f"the layer {name} is your own code, which a file can't hold; make the network "
                "in Python, and call its load_weights(path)"
            )
    return item
