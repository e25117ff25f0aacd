"""Make a network: from layers, from a part of another, or from a file."""

import numbers
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from owl._primitives.random import Seed
from owl.neural._fit.columns import Columns
from owl.neural._fit.experiment import Origin, first_seed
from owl.neural._io import files
from owl.neural._io.description import rebuild
from owl.neural._io.files import Contents, Path
from owl.neural._layers.blocks import Chain, Layers, as_layer, unwrapped
from owl.neural._layers.scope import PARAMETERS, STATE, Layer
from owl.neural._model import Model, Weights
from owl.neural._model.ports import as_shapes
from owl.neural._network.learning import Learning

# For attributes that users of other libraries will try.
_CURES = {
    "layers": "to reuse some layers, slice the network, as in Sequential([net[:-1], Dense(3)])",
    "trainable": "to freeze weights, pass fit a function of their names, as trainable=",
}


class Sequential(Learning):
    """A network: layers in a row, with their weights.

    Parameters
    ----------
    layers : list or dict
        Each item is a `Layer`, a function of the input, a further list or dict, or another network,
        whose weights are copied. The positions or the keys name the weights.
    input_shape : int or tuple of int, or tuple or dict of such shapes, optional
        The shape of one sample, with the channels last. A size of None may vary from call to call.
        If the first layer is a network, the default is that one's.
    seed : int or numpy.random.Generator, optional
        Decides the first weights, and the shuffling and the dropout in `fit`.
    dtype : dtype, optional
        float32 or float64.

    Examples
    --------
    >>> from owl import neural, optimise
    >>> net = neural.Sequential([neural.Dense(8), neural.Tanh(), neural.Dense(2)], 2, seed=0)
    >>> x, labels = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> history = net.fit(x, labels, loss="cross_entropy", optimiser=optimise.Adam(0.1), epochs=40)
    >>> net.predict(x).argmax(axis=1)
    array([0, 1, 1, 0])
    """

    def __init__(
        self,
        layers: Layers,
        input_shape: Any = None,
        *,
        seed: Seed = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        root = as_layer(layers)
        root = root if isinstance(root, Chain) else Chain({"0": root})
        base = _leading_network(root)
        named = None if dtype is None else np.dtype(dtype).name  # to NumPy, None is float64
        if named not in ("float32", "float64"):
            raise TypeError(f"Sequential: dtype must be float32 or float64, not {named}")
        try:
            shapes = base.input_shape if base and input_shape is None else as_shapes(input_shape)
        except (TypeError, ValueError):
            raise ValueError(
                f"Sequential: input_shape is {input_shape!r}, but must be the sizes of one sample, "
                "such as (28, 28, 1) or (None, 3), or a tuple or a dict of such shapes"
            ) from None
        number, origin = first_seed(seed)
        model = Model(root, shapes, np.dtype(named))
        origin.sources = [source for inner in _networks_in(model) for source in inner._sources()]
        self._adopt(model, model.initial_weights(number), origin)
        if base:
            self._columns = base._input_columns()

    def _sources(self) -> list[tuple[Model, int]]:
        """List the networks that may have drawn some of the weights at random."""
        return self._origin.sources + [(self._model, self._age.seed)] * self._origin.is_random

    def _input_columns(self) -> Columns:
        return Columns(self._columns[: len(self._model.inputs.shapes)])

    def __repr__(self) -> str:
        return f"Sequential({self._model.root!r}, input_shape={self.input_shape})"

    def __iter__(self) -> NoReturn:  # which `__getitem__` would otherwise stand in for
        raise TypeError(f"a network is not iterable; {_CURES['layers']}")

    if not TYPE_CHECKING:  # to which any attribute would then look valid

        def __getattr__(self, name: str) -> NoReturn:
            cure = f"; {_CURES[name]}" if name in _CURES else ""
            message = f"{type(self).__name__!r} object has no attribute {name!r}{cure}"
            raise AttributeError(message, name=name, obj=self)

        def __setattr__(self, name: str, value: Any) -> None:
            if name == "trainable":  # Keras's way to freeze, which would silently do nothing
                raise AttributeError(f"a network has no flag 'trainable'; {_CURES[name]}")
            super().__setattr__(name, value)

    def __getitem__(self, key: int | str | slice) -> "Sequential":
        """Make a network of some of the layers, with a copy of their weights.

        Parameters
        ----------
        key : slice, int or str
            A slice of the outermost layers, by position or by name, which stops before its end.
            The layers keep their names. A position or a name alone gives that one layer, or what
            is inside it if it is a list, a dict or a network.

        Returns
        -------
        Sequential

        Examples
        --------
        >>> from owl.neural import Dense, ReLU, Sequential
        >>> net = Sequential({"hidden": Dense(8), "bend": ReLU(), "last": Dense(2)}, 3)
        >>> net[:"last"].output_shape, list(net[-1:].parameters)
        ((8,), ['last.kernel', 'last.bias'])
        """
        model, names = self._model, list(self._chain.layers)
        if not isinstance(key, slice):
            chosen = [range(len(names))[_position(key, names, is_item=True)]]
        elif key.step not in (None, 1):
            raise ValueError("a slice of a network can't have a step")
        else:
            ends = (end if end is None else _position(end, names) for end in (key.start, key.stop))
            chosen = list(range(len(names))[slice(*ends)])
        if not chosen:
            raise ValueError(f"the slice has none of the layers, {names}")
        root, prefix = Chain({names[i]: self._chain.layers[names[i]] for i in chosen}), ""
        block = unwrapped(root.layers[names[chosen[0]]])
        if isinstance(block, Chain) and not isinstance(key, slice):
            root, prefix = block, f"{names[chosen[0]]}."
        shapes = model.rows[names[chosen[0] - 1]].outputs.nest if chosen[0] else model.input_shape
        part, whole = Model(root, shapes, model.dtype), model.conforming(self._weights)
        weights = whole._replace(
            parameters={name: whole.parameters[prefix + name] for name in part.shapes[PARAMETERS]},
            state={name: whole.state[prefix + name] for name in part.shapes[STATE]},
        )
        network = _made(part, part.conforming(weights, copy=True), Origin(sources=self._sources()))
        if not chosen[0]:
            network._columns = self._input_columns()
        return network

    def save(self, path: Path) -> None:
        """Write the layers and the weights to a safetensors file, for `load`.

        Parameters
        ----------
        path : path
            The file. It is replaced only once the new one is complete.
        """
        contents = Contents.of(self._model, self._model.conforming(self._weights))
        if any(self._columns):
            contents.header["columns"] = self._columns
        files.write(path, contents)

    def load_weights(
        self,
        path: Path,
        *,
        only: Callable[[str], bool] | None = None,
        rename: Callable[[str], str] | None = None,
    ) -> None:
        """Take the weights from a saved network or a checkpoint with the same names and shapes.

        Parameters
        ----------
        path : path
            The file. If it doesn't fit, or is damaged, the network is unchanged.
        only : callable, optional
            Chooses the weights to load by their names, as ``trainable`` does in `fit`. The others
            keep their values.
        rename : callable, optional
            Turns a name in this network into the name in the file. With either option, the file
            may hold further weights.
        """
        model, is_partial = self._model, only is not None or rename is not None
        chosen = model.shapes if only is None else model.chosen("load_weights", "only", only)
        if rename is not None and not callable(rename):
            raise TypeError(f"load_weights: rename is {rename!r}, but must be a function of a name")
        names = {kind: {k: rename(k) if rename else k for k in chosen[kind]} for kind in chosen}
        with files.reading("load_weights", path):
            contents = files.read(path)
            if is_partial:
                parameters, state = contents.some_weights(model, names)
            else:
                try:
                    parameters, state, *_ = contents.weights(model)
                except ValueError as error:
                    raise ValueError(f"{error}; to load some weights, pass only=") from None
                self._columns = Columns.read(contents.header.get("columns", self._columns))
        self._parameters, self._state = self._parameters | parameters, self._state | state


def _leading_network(layer: Layer) -> Sequential | None:
    """Find the network that a chain begins with, if it does."""
    while isinstance(layer, Chain) and layer.layers:
        layer = next(iter(layer.layers.values()))
    return layer if isinstance(layer, Sequential) else None


def _networks_in(model: Model) -> list[Sequential]:
    """List the networks among the layers, if a copy of their weights would be true to them."""
    places: dict[Any, str] = {}
    for place, network in model.networks.items():
        if places.setdefault(network, place) != place:
            raise ValueError(
                f"Sequential: one network stands both at {places[network]} and at {place}. For "
                "one set of weights use Shared(net), and for two pass a copy, net[:]"
            )
    for network, place in places.items():
        if network.dtype.itemsize > model.dtype.itemsize:
            raise TypeError(
                f"Sequential: the network at {place} has float64 weights, which float32 would "
                "round; pass dtype=np.float64"
            )
    return list(places)


def _position(key: Any, names: list[str], is_item: bool = False) -> int:
    if isinstance(key, str):
        if key not in names:
            raise KeyError(f"the network has no layer {key!r}; its outermost ones are {names}")
        return names.index(key)
    if not isinstance(key, numbers.Integral):
        raise TypeError(f"a layer is chosen by its position or its name, and not by {key!r}")
    if is_item and not -len(names) <= int(key) < len(names):
        raise IndexError(f"the network has {len(names)} layers, so there is none at {key}")
    return int(key)


def _made(model: Model, weights: Weights, origin: Origin) -> Sequential:
    network = Sequential.__new__(Sequential)
    network._adopt(model, weights, origin)
    return network


def load(path: Path) -> Sequential:
    """Read a network from a file that `Sequential.save` wrote, or from a checkpoint.

    No code in the file is run. For a network with custom layers, use `Sequential.load_weights`.

    Parameters
    ----------
    path : path
        The file.

    Returns
    -------
    Sequential

    Raises
    ------
    ValueError
        If the file is not a network, is damaged, or needs a newer owl.
    """
    with files.reading("load", path):
        contents = files.read(path)
        model = rebuild(contents.header["network"])
        network = _made(model, contents.weights(model), Origin())
        network._columns = Columns.read(contents.header.get("columns", ()))
    return network
