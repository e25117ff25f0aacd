"""Find a network's weights and shapes, by running its layers on a made-up batch."""

import itertools
import numbers
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from owl import graph
from owl._reach import undone
from owl.backends._protocol import DType, Shape
from owl.neural._layers.blocks import Network
from owl.neural._layers.scope import PARAMETERS, STATE, Initialiser, Layer, Pass
from owl.neural._layers.sequences import PositionEmbedding
from owl.neural._model.ports import Ports, shapes_of

_TRIAL_BATCH = 7  # unlike most other sizes, so that a layer which loses the batch axis is noticed
# For a size that may vary. Layers may need it to be small, or large, or to have certain factors.
_TRIAL_SIZES = (64, 1024, 16, 8, 4, 2, 1, 256, 96, 48, 32, 24, 8400, 25200, 16384, 32768)
_COMPUTED_TRIAL_SIZES = (32, 64, 16, 8, 4, 2, 1, 48, 24, 120, 240)
_MOST_MIXED = 4  # sizes that vary, for trying each as both small and large
_MOST_ARRAYS = 2**16  # that stock layers return; blocks that double them could go on without end


class Row(NamedTuple):
    """A layer, and the shapes that it returns."""

    name: str
    layer: Layer
    outputs: Ports


@dataclass
class Survey(Pass):
    """A pass that notes the shapes. On lazy nodes it computes nothing."""

    is_survey: bool = True
    is_lazy: bool = True
    arrays_left: float = np.inf
    initialisers: dict[tuple[str, str], Initialiser] = field(default_factory=dict)
    rows: dict[str, Row] = field(default_factory=dict)  # each block before its parts
    networks: dict[str, Network] = field(default_factory=dict)  # the outermost ones
    outputs: list[Any] = field(default_factory=list)

    @property
    def shapes(self) -> dict[str, dict[str, Shape]]:
        """The shapes of the weights, by kind and then by name."""
        return {
            kind: {name: node.shape for name, node in nodes.items()}
            for kind, nodes in self.weights.items()
        }

    def made_up(self, name: str, shape: Shape) -> Any:
        """Make an array whose values don't matter."""
        return graph.var(name, shape, self.dtype) if self.is_lazy else np.ones(shape, self.dtype)

    def weight(self, kind: str, name: str, shape: Shape, initialiser: Initialiser) -> Any:
        if not callable(initialiser) and not isinstance(initialiser, numbers.Real):
            raise TypeError(
                f"the initialiser is {initialiser!r}, but must be a number or a function such as "
                "neural.he_normal"
            )
        if name not in self.weights[kind]:
            self.weights[kind][name] = self.made_up(name, shape)
            self.initialisers[kind, name] = initialiser
        return super().weight(kind, name, shape, initialiser)

    def run(self, name: str, layer: Layer, x: Any) -> Any:
        if isinstance(layer, Network):
            around = (name[:i] for i, letter in enumerate(name) if letter == ".")
            if self.networks.keys().isdisjoint(around):
                self.networks[name] = layer
            _require_same_order(name, layer, x)
        self.rows.setdefault(name, Row(name, layer, Ports(())))
        try:
            y = super().run(name, layer, x)
        except (AttributeError, TypeError) as error:
            notes = getattr(error, "__notes__", [""])
            if isinstance(x, list | tuple | dict) and notes[-1].startswith(f"In layer {name},"):
                error.add_note(
                    f"It is given several arrays, of shapes {shapes_of(x)}. Route them with Select "
                    "or Parallel, or join them with Concatenate() or Add()."
                )
            raise
        try:
            outputs = Ports(shapes_of(y))
        except TypeError as error:
            raise TypeError(f"layer {name}, {layer!r}, {error}") from None
        outputs.require_possible(f"layer {name}")
        self.arrays_left -= len(outputs.shapes)
        if self.arrays_left < 0:
            raise ValueError(f"the layers make over {_MOST_ARRAYS} arrays")
        self.rows[name] = Row(name, layer, outputs)
        return y


def _require_same_order(name: str, network: Network, x: Any) -> None:
    """Refuse a dict whose keys are in a new order, as `Concatenate` goes by that."""
    own, given = Ports(network.input_shape).paths, Ports(shapes_of(x)).paths
    shared = set(own).intersection(given)
    if [path for path in own if path in shared] != [path for path in given if path in shared]:
        raise ValueError(
            f"the network at {name} takes {network.input_shape}, but is given {shapes_of(x)}; "
            "put the keys in the same order"
        )


class Surveyor:
    """Surveys some layers at any sizes, and takes back whatever the user's code changes."""

    def __init__(self, root: Layer, inputs: Ports, dtype: DType, users_code: list[Any]) -> None:
        self._root, self._inputs, self._dtype, self._users_code = root, inputs, dtype, users_code
        self._is_lazy = True
        self.trial_sizes: tuple[int, ...] = ()  # for each None, one that the layers take

    def at(self, shapes: Sequence[Shape]) -> Survey:
        """Run the layers on samples of some shapes."""
        size = _TRIAL_BATCH
        survey = Survey({PARAMETERS: {}, STATE: {}}, size, size, self._dtype, is_lazy=self._is_lazy)
        survey.arrays_left = np.inf if self._users_code else _MOST_ARRAYS
        x = self._inputs.nested(survey.made_up("x", (size, *shape)) for shape in shapes)
        with undone(self._users_code), np.errstate(all="ignore"):
            y = survey.run("", self._root, x)
        survey.outputs = survey.rows[""].outputs.flat(y, "the outputs")
        for y in survey.outputs:
            if y.shape[:1] != (size,):
                raise ValueError(
                    f"the layers turn a batch of {size} samples into shape {y.shape}, but must "
                    "keep the first axis"
                )
        return survey

    def general(self) -> Survey:
        """Find what holds at every size. The rows have None for the sizes that vary."""
        try:
            surveys = self._trials()
        except Exception:
            if not self._users_code:
                raise
            surveys = None
        if surveys is None:  # the user's code may need values, to branch on or to log
            self._is_lazy = False
            surveys = self._trials()
        return _merged(*surveys) if self._inputs.varies else surveys[0]

    def _trials(self) -> list[Survey]:
        shapes: list[Any] = self._inputs.shapes
        if not self._inputs.varies:
            return [self.at(shapes)]
        found: dict[tuple[int, ...], Survey] = {}
        errors = []
        for sizes in self._candidates(sum(shape.count(None) for shape in shapes)):
            if any(any(map(operator.eq, sizes, earlier)) for earlier in found):
                continue  # which would hide what depends on that size
            free = iter(sizes)
            try:
                found[sizes] = self.at(
                    [tuple(next(free) if n is None else n for n in shape) for shape in shapes]
                )
            except Exception as error:
                errors.append(error)
                error.add_note(f"With {sizes[0]} for each None in input_shape.")
            if len(found) == 2:
                self.trial_sizes = max(found)
                return list(found.values())
        raise errors[0]

    def _candidates(self, count: int) -> Iterator[tuple[int, ...]]:
        """Propose a size for each None. Equal ones come first, since layers may tie them."""
        sizes = _TRIAL_SIZES if self._is_lazy else _COMPUTED_TRIAL_SIZES
        yield from ((size,) * count for size in sizes)
        if 1 < count <= _MOST_MIXED:  # as for a long recording and its short transcript
            for small, large in zip((4, 8), sizes[-2:], strict=True):
                yield from itertools.product((small, large), repeat=count)


def _merged(survey: Survey, other: Survey) -> Survey:
    """Compare the surveys at two sizes."""
    theirs = other.shapes
    for kind, shapes in survey.shapes.items():
        for name in shapes | theirs[kind]:
            if shapes.get(name) != theirs[kind].get(name):
                owner = name.rpartition(".")[0]
                layer = (other.rows | survey.rows)[owner].layer
                cure = "remove its axis before this layer, as GlobalAvgPool does"
                if isinstance(layer, PositionEmbedding):
                    cure = "the most steps that there may be, as in PositionEmbedding(512)"
                raise ValueError(
                    f"the weight {name!r}, of {layer!r}, would depend on a size that input_shape "
                    f"gives as None. Give that size, or {cure}"
                )
    for name, row in survey.rows.items():
        ours, theirs_ = row.outputs, other.rows.get(name, row).outputs
        if ours.names != theirs_.names or [*map(len, ours.shapes)] != [*map(len, theirs_.shapes)]:
            raise ValueError(
                f"the arrays or the axes that layer {name}, {row.layer!r}, returns depend in "
                "number on a size that input_shape gives as None"
            )
        sizes = (
            tuple(a if a == b else None for a, b in zip(*pair, strict=True))
            for pair in zip(ours.shapes, theirs_.shapes, strict=True)
        )
        survey.rows[name] = row._replace(outputs=Ports(ours.nested(sizes)))
    return survey
