"""Layers with their shapes: check what they are given, and run them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from owl import maths
from owl.backends._protocol import DType, Shape
from owl.neural._layers.blocks import Chain, users_code_in
from owl.neural._layers.scope import PARAMETERS, STATE, Pass
from owl.neural._model.ports import Ports, Shapes, fits
from owl.neural._model.survey import Surveyor
from owl.optimise._dtypes import dtype_of

Arrays = dict[str, Any]

_MOST_REMEMBERED = 4096  # sets of sizes

_STEP: ContextVar[tuple["Model", Arrays] | None] = ContextVar("owl_step", default=None)


class Weights(NamedTuple):
    """All that training changes. The seed and the steps so far decide its next random numbers."""

    parameters: Arrays
    state: Arrays
    seed: int
    steps: int = 0


class Training(NamedTuple):
    """How to run the layers for a step."""

    size: int  # of the batch, on all ranks together
    combine: Callable[[Any], Any] = maths.noop
    frozen: frozenset[str] = frozenset()  # the names of the state that must not move


class Result(NamedTuple):
    """What the layers make of a batch."""

    outputs: tuple[Any, ...]
    masks: tuple[Any, ...]  # for each output; None if it has no padding
    state: Arrays


def _widest(parameters: Arrays, inputs: Sequence[Any]) -> DType:
    """Find the dtype to compute in. It is the network's, unless `apply` was given wider arrays."""
    return np.result_type(
        np.float32, *map(dtype_of, inputs), *{*map(dtype_of, parameters.values())}
    )


def _owner(name: str) -> str:
    return name.rpartition(".")[0]


class Model:
    """Layers, with the shapes and the dtype that they work on."""

    def __init__(self, root: Chain, input_shape: Shapes, dtype: DType) -> None:
        self.root, self.input_shape, self.dtype = root, input_shape, dtype
        self.users_code = users_code_in(root)
        self.inputs = Ports(input_shape)
        self.inputs.require_possible("the input")
        self._surveyor = Surveyor(root, self.inputs, dtype, list(self.users_code.values()))
        survey = self._surveyor.general()
        self.rows, self.networks, self.shapes = survey.rows, survey.networks, survey.shapes
        self.outputs = survey.rows[""].outputs
        self.output_shape = self.outputs.nest
        self.output_dtypes: list[DType] = [y.dtype for y in survey.outputs]
        self.trial_sizes = self._surveyor.trial_sizes
        self._initialisers = survey.initialisers
        self._output_shapes: dict[tuple[Shape, ...], list[Any]] = {}

    def _owl_reads(self) -> list[tuple[object, str]]:
        """Spare `compile` the shapes and the stock layers, which never change."""
        return []  # and the network shows it `users_code`

    def output_shapes_for(self, shapes: Iterable[Shape]) -> list[Shape]:
        """Find the shapes of one sample's outputs, given those of its inputs."""
        found: list[Any] = self.outputs.shapes
        if not self.inputs.varies:  # else even a size that the trials agreed on may change
            return found
        if (key := tuple(shapes)) not in self._output_shapes:
            if len(self._output_shapes) > _MOST_REMEMBERED:
                self._output_shapes.clear()
            self._output_shapes[key] = self._surveyor.at(key).rows[""].outputs.shapes
        return self._output_shapes[key]

    def initial_weights(self, seed: int) -> Weights:
        """Take the weights of the networks among the layers, and run the others' initialisers."""
        rng = np.random.default_rng(seed)
        made = {kind: self.brought(kind) for kind in (PARAMETERS, STATE)}
        for (kind, name), initialiser in self._initialisers.items():
            if name in made[kind]:
                continue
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

    def brought(self, kind: str) -> Arrays:
        """Collect the parameters or the state of the networks among the layers, by our names."""
        found = {}
        for place, network in self.networks.items():
            for name, array in getattr(network, kind).items():
                if np.shape(array) != (shape := self.shapes[kind].get(f"{place}.{name}")):
                    raise ValueError(
                        f"the network at {place} brings {name!r} of shape {np.shape(array)}, but "
                        f"its input there needs {shape}; it was made for other samples"
                    )
                found[f"{place}.{name}"] = array
        return found

    def chosen(self, caller: str, name: str, predicate: Any) -> dict[str, list[str]]:
        """List the names of each kind that a predicate accepts.

        State is left out too if all its layer's parameters are: it describes how they behave.
        """
        if not callable(predicate):
            raise TypeError(
                f"{caller}: {name} is {predicate!r}, but must be a function of a weight's name, "
                "such as lambda name: name.startswith('head.')"
            )
        parameters = list(filter(predicate, self.shapes[PARAMETERS]))
        left = {*map(_owner, self.shapes[PARAMETERS])}.difference(map(_owner, parameters))
        state = [k for k in self.shapes[STATE] if _owner(k) not in left and predicate(k)]
        if not parameters and not state:
            names = [*self.shapes[PARAMETERS]]
            shown = names if len(names) < 7 else [*names[:3], "...", *names[-3:]]
            raise ValueError(f"{caller}: {name} accepts none of the parameters' names, {shown}")
        return {PARAMETERS: parameters, STATE: state}

    def check(self, kind: str, arrays: Any, names: Iterable[str] | None = None) -> dict[str, Shape]:
        """Refuse parameters or state with other names or shapes than the layers need."""
        shapes = self.shapes[kind] if names is None else {k: self.shapes[kind][k] for k in names}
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
        return shapes

    def converted(
        self, kind: str, arrays: Any, copy: bool | None = None, names: Iterable[str] | None = None
    ) -> Arrays:
        """Check all the weights of a kind, or some `names`, and give them our order and dtype."""
        if not copy and names is None and self._is_converted(kind, arrays):
            return dict(arrays)
        shapes = self.check(kind, arrays, names)
        if any(map(np.iscomplexobj, arrays.values())):
            raise TypeError(f"the {kind} must hold real numbers")
        return {k: np.array(arrays[k], self.dtype, order="C", copy=copy) for k in shapes}

    def _is_converted(self, kind: str, arrays: Any) -> bool:
        """Recognise the usual case quickly, as every prediction asks."""
        shapes, dtype = self.shapes[kind], self.dtype
        if type(arrays) is not dict or list(arrays) != list(shapes):
            return False
        return all(
            type(x) is np.ndarray and x.shape == shape and x.dtype == dtype and x.flags.c_contiguous
            for x, shape in zip(arrays.values(), shapes.values(), strict=True)
        )

    def conforming(self, weights: Weights, copy: bool | None = None) -> Weights:
        """Convert both the parameters and the state."""
        parameters = self.converted(PARAMETERS, weights.parameters, copy)
        state = self.converted(STATE, weights.state, copy)
        return Weights(parameters, state, weights.seed, weights.steps)

    def check_inputs(self, inputs: Sequence[Any]) -> None:
        """Refuse anything but a batch of samples."""
        for x, sizes, which in zip(inputs, self.inputs.shapes, self.inputs.subscripts, strict=True):
            if x.dtype.kind not in "biuf":
                raise TypeError(f"x{which} must hold real numbers, not {x.dtype}")
            if not x.shape or not fits(x.shape[1:], sizes):
                hint = ""
                if fits(x.shape, sizes):
                    hint = "; for a single sample, pass x[None]"
                elif fits((*x.shape[1:], 1), sizes):
                    hint = "; add the last axis with x[..., None]"
                needed = ", ".join(map(str, ("samples", *sizes)))
                raise ValueError(
                    f"x{which} has shape {x.shape}, but the network takes ({needed}){hint}"
                )
            if x.shape[0] != inputs[0].shape[0]:
                raise ValueError(
                    f"x{which} has {x.shape[0]} samples, but x{self.inputs.subscripts[0]} has "
                    f"{inputs[0].shape[0]}"
                )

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
        if model is not self:
            return None
        return {name: maths.copy(parameters[name]) for name in self.shapes[PARAMETERS]}

    def infer(self, parameters: Arrays, state: Arrays, x: Any) -> Any:
        """Compute the outputs as predictions do. They and x are nested, as users have them."""
        return self.outputs.nested(self.run(parameters, state, self.inputs.flat(x, "x")).outputs)

    def infer_flat(self, *arrays: Any) -> tuple[Any, ...]:
        """Like `infer`, given the parameters, the state and the inputs in a row, which is quick."""
        remaining = iter(arrays)
        parameters, state = (
            dict(zip(self.shapes[k], remaining, strict=False)) for k in (PARAMETERS, STATE)
        )
        return self.run(parameters, state, list(remaining)).outputs

    def run(
        self, parameters: Arrays, state: Arrays, inputs: Sequence[Any], step: Training | None = None
    ) -> Result:
        """Run the layers, for predictions or for a `step`."""
        size, weights = len(inputs[0]), {PARAMETERS: parameters, STATE: state}
        current = Pass(weights, size, size, _widest(parameters, inputs))
        if step is not None:
            current.training, current.batch_size, current.combine = True, step.size, step.combine
            current.frozen = frozenset(f"{_owner(name)}." for name in step.frozen)
        y = current.run("", self.root, self.inputs.nested(inputs))
        outputs = self.outputs.flat(y, "the layers' output")
        if not all(map(_is_batch_of, outputs, self.outputs.shapes, [size] * len(outputs))):
            shapes = self.output_shapes_for(x.shape[1:] for x in inputs)
            outputs = [_reshaped(y, (size, *s)) for y, s in zip(outputs, shapes, strict=True)]
        masks = self.outputs.flat(current.mask, "the masks", [False] * len(outputs))
        moved = {k: x for k, x in current.new_state.items() if not step or k not in step.frozen}
        return Result(tuple(outputs), tuple(masks), {**state, **moved})


def _is_batch_of(y: Any, sizes: Any, count: int) -> bool:
    return fits(np.shape(y), (count, *sizes))


def _reshaped(y: Any, shape: Shape) -> Any:
    """Restore what np.squeeze takes from a batch of one. Other shapes could broadcast unnoticed."""
    if [n for n in np.shape(y) if n != 1] != [n for n in shape if n != 1]:
        raise ValueError(
            f"the layers give shape {np.shape(y)} for {shape[0]} samples, but must give {shape} "
            "as when the network was made, training or not"
        )
    return maths.reshape(y, shape)
