"""A network as a pure function, and the weights that it is a function of."""

import functools
import itertools
import math
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from owl import graph, maths
from owl._handle.operands import as_value
from owl._jit import Compiled
from owl._primitives.random import key_source_in_force, keys_from
from owl._reach import undone
from owl.backends._protocol import DType, Shape
from owl.neural._layers.blocks import Chain, Concatenate, Residual, users_code_in
from owl.neural._layers.scope import PARAMETERS, STATE, Initialiser, Layer, Pass
from owl.optimise._dtypes import dtype_of

Arrays = dict[str, Any]

_TRIAL_BATCH = 7  # unlike most other sizes, so that a layer which loses the batch axis is noticed
_MOST_AXES, _MOST_ELEMENTS = 32, 2**48  # of a sample; so a file can't ask for sizes without end

_STEP: ContextVar[tuple["Model", Arrays] | None] = ContextVar("owl_step", default=None)


class Weights(NamedTuple):
    """All that training changes. The seed and the steps so far decide its next random numbers."""

    parameters: Arrays
    state: Arrays
    seed: int
    steps: int = 0


class _Row(NamedTuple):
    name: str
    layer: Layer
    shape: Shape


@dataclass
class _Survey(Pass):
    """A pass that notes the shapes. On lazy nodes it computes nothing."""

    is_survey: bool = True
    is_lazy: bool = True
    initialisers: dict[tuple[str, str], Initialiser] = field(default_factory=dict)
    rows: list[_Row] = field(default_factory=list)

    def made_up(self, name: str, shape: Shape) -> Any:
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
        position = len(self.rows)
        y = super().run(name, layer, x)
        if not hasattr(y, "shape"):
            raise TypeError(f"layer {name}, {layer!r}, must return an array, not {y!r}")
        _require_possible(y.shape[1:], f"layer {name}")
        self.rows.insert(position, _Row(name, layer, y.shape[1:]))
        return y


def _require_possible(shape: Shape, owner: str) -> None:
    if len(shape) > _MOST_AXES or math.prod(max(size, 1) for size in shape) > _MOST_ELEMENTS:
        raise ValueError(f"a sample of {owner} has over {_MOST_AXES} axes or 2**48 elements")


def _widest(parameters: Arrays, x: Any) -> DType:
    """Find the dtype to compute in. It is the network's, unless `apply` was given wider arrays."""
    return np.result_type(np.float32, *{dtype_of(array) for array in (x, *parameters.values())})


class Model:
    """Layers, with the shapes and the dtype that they work on."""

    def __init__(self, root: Layer, input_shape: Shape, dtype: DType) -> None:
        self.root, self.input_shape, self.dtype = root, input_shape, dtype
        self.users_code = users_code_in(root)
        _require_possible(input_shape, "the input")
        try:
            survey, y = self._surveyed(is_lazy=True)
        except Exception:
            if not self.users_code:
                raise
            survey = None
        if survey is None:  # the user's code may need values, to branch on or to log
            with np.errstate(all="ignore"):
                survey, y = self._surveyed(is_lazy=False)
        if y.shape[:1] != (_TRIAL_BATCH,):
            raise ValueError(
                f"the layers turn a batch of {_TRIAL_BATCH} samples into shape {y.shape}, but must "
                "keep the first axis"
            )
        self.output_shape: Shape = y.shape[1:]
        self.output_dtype: DType = y.dtype
        self.shapes: dict[str, dict[str, Shape]] = {
            kind: {name: node.shape for name, node in nodes.items()}
            for kind, nodes in survey.weights.items()
        }
        self._initialisers, self._rows = survey.initialisers, survey.rows

    def _owl_reads(self) -> list[tuple[object, str]]:
        """Spare `compile` the shapes and the stock layers, which never change."""
        return []  # and the network shows it `users_code`

    def _surveyed(self, is_lazy: bool) -> tuple[_Survey, Any]:
        """Run the layers on a made-up batch, and take back whatever the user's code changes."""
        size = _TRIAL_BATCH
        survey = _Survey({PARAMETERS: {}, STATE: {}}, size, size, self.dtype, is_lazy=is_lazy)
        with undone(list(self.users_code.values())):
            return survey, survey.run("", self.root, survey.made_up("x", (size, *self.input_shape)))

    def initial_weights(self, seed: int) -> Weights:
        """Run the initialisers."""
        rng = np.random.default_rng(seed)
        made: dict[str, Arrays] = {PARAMETERS: {}, STATE: {}}
        for (kind, name), initialiser in self._initialisers.items():
            shape = self.shapes[kind][name]
            try:
                made[kind][name] = (
                    initialiser(shape, rng)
                    if callable(initialiser)
                    else np.full(shape, initialiser)
                )
            except TypeError as error:
                error.add_note(f"In the initialiser of {name}, which is called with (shape, rng).")
                raise
        return self.conforming(Weights(made[PARAMETERS], made[STATE], seed), copy=True)

    def check(self, kind: str, arrays: Any) -> None:
        """Refuse parameters or state with other names or shapes than the layers need."""
        shapes = self.shapes[kind]
        if not isinstance(arrays, Mapping):
            raise TypeError(f"the {kind} must be a dict of arrays, not a {type(arrays).__name__}")
        if arrays.keys() != shapes.keys():
            raise ValueError(
                f"the {kind} don't fit the network: {[k for k in shapes if k not in arrays]} are "
                f"missing, and {[k for k in arrays if k not in shapes]} belong to no layer"
            )
        for name, shape in shapes.items():
            if np.shape(arrays[name]) != shape:
                raise ValueError(
                    f"{name!r} has shape {np.shape(arrays[name])}, but its layer needs {shape}"
                )

    def converted(self, kind: str, arrays: Any, copy: bool | None = None) -> Arrays:
        """Check parameters or state, and give them the network's order and dtype."""
        self.check(kind, arrays)
        if any(map(np.iscomplexobj, arrays.values())):
            raise TypeError(f"the {kind} must hold real numbers")
        return {k: np.array(arrays[k], self.dtype, order="C", copy=copy) for k in self.shapes[kind]}

    def conforming(self, weights: Weights, copy: bool | None = None) -> Weights:
        """Convert both the parameters and the state."""
        return weights._replace(
            parameters=self.converted(PARAMETERS, weights.parameters, copy),
            state=self.converted(STATE, weights.state, copy),
        )

    def check_input(self, x: Any) -> None:
        """Refuse anything but a batch of samples."""
        if x.dtype.kind not in "biuf":
            raise TypeError(f"x must hold real numbers, not {x.dtype}")
        if not x.shape or x.shape[1:] != self.input_shape:
            hint = ""
            if x.shape == self.input_shape:
                hint = "; for a single sample, pass x[None]"
            elif (*x.shape[1:], 1) == self.input_shape:
                hint = "; add the last axis with x[..., None]"
            needed = ", ".join(map(str, ("samples", *self.input_shape)))
            raise ValueError(f"x has shape {x.shape}, but the network takes ({needed}){hint}")

    @contextmanager
    def in_step(self, parameters: Arrays) -> Iterator[None]:
        """Have the network show the user's code the parameters that a step differentiates."""
        token = _STEP.set((self, parameters))
        try:
            yield
        finally:
            _STEP.reset(token)

    def parameters_in_step(self) -> Arrays | None:
        """Return copies of those, if a step is running."""
        model, parameters = _STEP.get() or (None, {})
        return {name: maths.copy(x) for name, x in parameters.items()} if model is self else None

    def infer(self, parameters: Arrays, state: Arrays, x: Any) -> Any:
        """Compute the outputs as predictions do."""
        return self._outputs(
            Pass({PARAMETERS: parameters, STATE: state}, len(x), len(x), _widest(parameters, x)), x
        )

    def infer_flat(self, x: Any, *arrays: Any) -> Any:
        """Like `infer`, given the parameters and then the state, which is the quickest to pass."""
        remaining = iter(arrays)
        parameters, state = (
            dict(zip(self.shapes[k], remaining, strict=False)) for k in (PARAMETERS, STATE)
        )
        return self.infer(parameters, state, x)

    def train(
        self, parameters: Arrays, state: Arrays, x: Any, size: int, combine: Any = maths.noop
    ) -> tuple[Any, Arrays]:
        """Compute the outputs as training does, and the next state. `size` counts all ranks."""
        current = Pass(
            {PARAMETERS: parameters, STATE: state},
            len(x),
            size,
            _widest(parameters, x),
            True,
            combine,
        )
        return self._outputs(current, x), {**state, **current.new_state}

    def _outputs(self, current: Pass, x: Any) -> Any:
        """Run the layers. Any other shape than the surveyed one could broadcast unnoticed."""
        y, shape = current.run("", self.root, x), (len(x), *self.output_shape)
        if np.shape(y) == shape:
            return y
        if [n for n in np.shape(y) if n != 1] != [n for n in shape if n != 1]:
            raise ValueError(
                f"the layers give shape {np.shape(y)} for {len(x)} samples, but must give {shape} "
                "as when the network was made, training or not"
            )
        return maths.reshape(y, shape)  # np.squeeze takes the first axis from a batch of one

    def summary(self) -> str:
        """Tabulate the layers."""
        sizes = {name: math.prod(shape) for name, shape in self.shapes[PARAMETERS].items()}
        table = [
            ("Name", "Layer", "Output", "Parameters"),
            ("", "input", str(self.input_shape), ""),
        ]
        for name, layer, shape in self._rows:
            if not isinstance(layer, Chain):
                own = sum(size for key, size in sizes.items() if key.rpartition(".")[0] == name)
                is_block = isinstance(layer, Residual | Concatenate)
                label = type(layer).__name__ if is_block else repr(layer)
                table.append((name, label, str(shape), f"{own:,}" if own else ""))
        table.append(("", "total", "", f"{sum(sizes.values()):,}"))
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        line = "{:<{}}  {:<{}}  {:<{}}  {:>{}}"
        return "\n".join(
            line.format(*itertools.chain(*zip(row, widths, strict=True))).rstrip() for row in table
        )


def compiled(f: Callable[..., Any], title: str, users_code: Iterable[Any]) -> Compiled:
    """Compile a function that runs the user's code, which is then all that each call checks."""
    named = functools.partial(f)
    vars(named)["__qualname__"] = title  # for a CompileWarning
    return Compiled(named, reads=list(users_code))


@contextmanager
def drawing_from(key: Any) -> Iterator[None]:
    """Derive each unseeded random draw from one key, which may be traced, and its own number."""
    outer, draws = key_source_in_force(), itertools.count()

    def source(generator: Any, operands: Any) -> Any:
        if generator is not None:
            return outer(generator, operands)
        return as_value(key + np.array([next(draws), 0]))

    with keys_from(source):
        yield
