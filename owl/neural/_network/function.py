"""A model with its present weights, as a function of samples."""

import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np

from owl._handle.handle import wrap
from owl._handle.operands import as_data, as_value
from owl._primitives.random import Seed, next_key
from owl.backends._protocol import DType
from owl.neural._fit.batches import PREDICTED_AT_ONCE, predict_in_batches
from owl.neural._fit.columns import Columns
from owl.neural._fit.experiment import Origin
from owl.neural._layers.blocks import Chain, Network
from owl.neural._layers.scope import PARAMETERS, STATE
from owl.neural._model import Arrays, Model, Training, Weights, compiled, drawing_from
from owl.neural._model.summary import tabulate
from owl.optimise._dtypes import cast


class _Age:
    """What only training reads, so that it needs no new trace of code that uses the network."""

    seed = steps = 0

    def _owl_reads(self) -> list[tuple[object, str]]:
        return []


class Predicting(Network):
    """The part of `Sequential` that holds the weights, and computes with them."""

    _columns = Columns()

    def _adopt(self, model: Model, weights: Weights, origin: Origin) -> None:
        self._model, self._origin, self._age = model, origin, _Age()
        self._weights = weights
        self._users_code = list(model.users_code.values())
        self._infer = compiled(
            model.infer_flat, "the prediction", self._users_code, model.inputs.varies
        )

    @property
    def _weights(self) -> Weights:
        return Weights(self._parameters, self._state, self._age.seed, self._age.steps)

    @_weights.setter
    def _weights(self, weights: Weights) -> None:
        self._parameters, self._state, self._age.seed, self._age.steps = weights

    @property
    def _chain(self) -> Chain:
        return self._model.root

    @property
    def input_shape(self) -> Any:
        """The shape of one sample, or a tuple or a dict of shapes. A size of None may vary."""
        return self._model.inputs.nested(self._model.inputs.shapes)

    @property
    def output_shape(self) -> Any:
        """The shape of one sample's output, in the same form."""
        return self._model.outputs.nested(self._model.outputs.shapes)

    @property
    def dtype(self) -> DType:
        """The type of the weights, which inputs are converted to."""
        return self._model.dtype

    @property
    def parameters(self) -> Arrays:
        """The arrays that training changes by their gradients, by name. You may change them.

        Within a step of `fit` they are traced, so a loss may penalise them, or call `apply`.
        """
        traced = self._model.parameters_in_step()
        return self._parameters if traced is None else traced

    @parameters.setter
    def parameters(self, arrays: Arrays) -> None:
        converted = self._model.converted(PARAMETERS, arrays, copy=True)
        self._parameters = converted

    @property
    def state(self) -> Arrays:
        """The other weights, such as the averages of `BatchNorm`. You may change them too."""
        return self._state

    @state.setter
    def state(self, arrays: Arrays) -> None:
        converted = self._model.converted(STATE, arrays, copy=True)
        self._state = converted

    def summary(self) -> str:
        """Return a table of the layers, with their outputs' shapes and numbers of parameters."""
        return tabulate(self._model)

    def __call__(self, x: Any) -> Any:
        """Compute ``apply(parameters, x)`` with the network's own weights.

        Unlike `predict`, it takes one batch whole, and can be differentiated and compiled.

        Parameters
        ----------
        x : array_like, or tuple or dict of those
            A batch of samples.

        Returns
        -------
        array, or tuple or dict of arrays
        """
        inputs = self._columns.arranged(self._model.inputs.flat(x, "x"))
        return self.apply(self.parameters, self._model.inputs.nested(inputs))

    def apply(self, parameters: Arrays, x: Any, state: Arrays | None = None) -> Any:
        """Compute the predictions as a pure function, which can be differentiated and compiled.

        Parameters
        ----------
        parameters : dict
            Like `parameters`.
        x : array_like, or tuple or dict of those
            A batch of samples. Floats keep their dtype.
        state : dict, optional
            Like `state`, which is the default.

        Returns
        -------
        array, or tuple or dict of arrays
        """
        result = self._model.run(*self._operands(parameters, state, x))
        return self._model.outputs.nested(result.outputs)

    def apply_training(
        self, parameters: Arrays, x: Any, state: Arrays | None = None, *, seed: Seed = None
    ) -> tuple[Any, Arrays]:
        """Like `apply`, but as in training: with dropout, and with the batch's own statistics.

        Parameters
        ----------
        parameters, x, state
            As for `apply`.
        seed : int or numpy.random.Generator, optional
            As for `owl.maths.dropout`.

        Returns
        -------
        outputs : array, or tuple or dict of arrays
        state : dict
            The state after this batch. The network's own is unchanged.
        """
        parameters, state, inputs = self._operands(parameters, state, x)
        key = None if seed is None else wrap(next_key(seed, as_value(inputs[0])))
        with nullcontext() if key is None else drawing_from(key):
            result = self._model.run(parameters, state, inputs, Training(len(inputs[0])))
        return self._model.outputs.nested(result.outputs), result.state

    def _operands(self, parameters: Arrays, state: Arrays | None, x: Any) -> tuple[Any, Any, Any]:
        self._model.check(PARAMETERS, parameters)
        state = self.state if state is None else state
        self._model.check(STATE, state)
        parameters, state = (
            {name: wrap(as_data(array)) for name, array in arrays.items()}
            for arrays in (parameters, state)
        )
        inputs = [wrap(as_data(array)) for array in self._model.inputs.flat(x, "x")]
        self._model.check_inputs([x if hasattr(x, "dtype") else np.asarray(x) for x in inputs])
        return (
            parameters,
            state,
            [x if x.dtype.kind == "f" else cast(x, self.dtype) for x in inputs],
        )

    def predict(self, x: Any, *, batch_size: int = PREDICTED_AT_ONCE) -> Any:
        """Compute the outputs for any number of samples.

        Parameters
        ----------
        x : array_like, or tuple or dict of those
            The samples. An array on disk, such as an HDF5 dataset, is read a piece at a time.
            A data frame's columns are matched by name, if `fit` was given a frame.
        batch_size : int, optional
            How many go through the network at once.

        Returns
        -------
        array, or tuple or dict of arrays
        """
        if self._model.parameters_in_step() is not None:
            raise TypeError(
                "predict has no derivative; in a loss, call net.apply(net.parameters, x)"
            )
        weights = self._model.conforming(self._weights)
        infer = functools.partial(
            self._infer, *weights.parameters.values(), *weights.state.values()
        )
        return predict_in_batches(self._model, self._columns, infer, x, batch_size=batch_size)

    def predictor(self) -> Callable[..., Any]:
        """Return a faster `predict`, which has a frozen copy of the present weights.

        Work on the weights alone is then done only once, and each `BatchNorm` is folded into the
        convolution or the dense layer before it.
        """
        weights = self._model.conforming(self._weights, copy=True)
        arrays = *weights.parameters.values(), *weights.state.values()
        infer = functools.partial(self._model.infer_flat, *arrays)
        fast = compiled(infer, "the prediction", self._users_code, self._model.inputs.varies)
        model, columns = self._model, self._columns

        def predict(x: Any, *, batch_size: int = PREDICTED_AT_ONCE) -> Any:
            return predict_in_batches(model, columns, fast, x, batch_size=batch_size)

        return predict
