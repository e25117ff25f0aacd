"""The network that users hold: a model, its present weights, and all that can be done with them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from owl._handle.handle import wrap
from owl._handle.operands import as_data, as_shape, as_value
from owl._primitives.random import Seed, next_key
from owl._util.ranges import COUNT, WHOLE, read_flag
from owl.backends._protocol import DType, Shape
from owl.neural._fit.batches import PREDICTED_AT_ONCE, Feeder, predict_in_batches
from owl.neural._fit.columns import Columns, arranged
from owl.neural._fit.experiment import Origin, first_seed
from owl.neural._fit.history import History
from owl.neural._fit.losses import Measure
from owl.neural._fit.objective import Metrics, Objective
from owl.neural._fit.progress import is_wanted
from owl.neural._fit.ranks import Ranks
from owl.neural._fit.training import Trainer
from owl.neural._io import files
from owl.neural._io.description import rebuild
from owl.neural._io.files import Contents, Path
from owl.neural._layers.blocks import Chain, Layers, as_layer
from owl.neural._layers.scope import PARAMETERS, STATE
from owl.neural._model import Arrays, Model, Weights, compiled, drawing_from
from owl.optimise import Adam, Optimiser
from owl.optimise._dtypes import cast


class _Text(str):
    """A string that a prompt or a notebook shows as it is."""

    def __repr__(self) -> str:
        return str(self)


class _Age:
    """What only training reads, so that it needs no new trace of code that uses the network."""

    seed = steps = 0

    def _owl_reads(self) -> list[tuple[object, str]]:
        return []


class Sequential:
    """A network: layers in a row, with their weights.

    Parameters
    ----------
    layers : list or dict
        Each item is a `Layer`, a function of one array, or a further list or dict. The positions
        or the keys name the weights.
    input_shape : int or tuple of int
        The shape of one sample, with the channels last.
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

    _columns = Columns()

    def __init__(
        self,
        layers: Layers,
        input_shape: int | Sequence[int],
        *,
        seed: Seed = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        named = None if dtype is None else np.dtype(dtype).name  # to NumPy, None is float64
        if named not in ("float32", "float64"):
            raise TypeError(f"Sequential: dtype must be float32 or float64, not {named}")
        try:
            shape = as_shape(input_shape)
        except (TypeError, ValueError):
            raise ValueError(
                f"Sequential: input_shape is {input_shape!r}, but must be the sizes of one sample"
            ) from None
        number, origin = first_seed(seed)
        root = as_layer(layers)
        model = Model(root if isinstance(root, Chain) else as_layer([root]), shape, np.dtype(named))
        self._adopt(model, model.initial_weights(number), origin)

    def _adopt(self, model: Model, weights: Weights, origin: Origin) -> None:
        self._model, self._origin, self._age = model, origin, _Age()
        self._weights = weights
        self._users_code = list(model.users_code.values())
        self._infer = compiled(model.infer_flat, "the prediction", self._users_code)

    @property
    def _weights(self) -> Weights:
        return Weights(self._parameters, self._state, self._age.seed, self._age.steps)

    @_weights.setter
    def _weights(self, weights: Weights) -> None:
        self._parameters, self._state, self._age.seed, self._age.steps = weights

    def __repr__(self) -> str:
        return f"Sequential({self._model.root!r}, input_shape={self.input_shape})"

    @property
    def input_shape(self) -> Shape:
        """The shape of one sample."""
        return self._model.input_shape

    @property
    def output_shape(self) -> Shape:
        """The shape of one sample's output."""
        return self._model.output_shape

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
        return _Text(self._model.summary())

    def apply(self, parameters: Arrays, x: Any, state: Arrays | None = None) -> Any:
        """Compute the predictions as a pure function, which can be differentiated and compiled.

        Parameters
        ----------
        parameters : dict
            Like `parameters`.
        x : array_like
            A batch of samples. Floats keep their dtype.
        state : dict, optional
            Like `state`, which is the default.

        Returns
        -------
        array
        """
        return self._model.infer(*self._operands(parameters, state, x))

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
        outputs : array
        state : dict
            The state after this batch. The network's own is unchanged.
        """
        parameters, state, x = self._operands(parameters, state, x)
        with nullcontext() if seed is None else drawing_from(wrap(next_key(seed, as_value(x)))):
            return self._model.train(parameters, state, x, len(x))

    def _operands(self, parameters: Arrays, state: Arrays | None, x: Any) -> tuple[Any, Any, Any]:
        self._model.check(PARAMETERS, parameters)
        state, x = self.state if state is None else state, wrap(as_data(x))
        self._model.check(STATE, state)
        parameters, state = (
            {name: wrap(as_data(array)) for name, array in arrays.items()}
            for arrays in (parameters, state)
        )
        self._model.check_input(x if hasattr(x, "dtype") else np.asarray(x))
        return parameters, state, x if x.dtype.kind == "f" else cast(x, self.dtype)

    def predict(self, x: Any, *, batch_size: int = PREDICTED_AT_ONCE) -> np.ndarray[Any, Any]:
        """Compute the outputs for any number of samples.

        Parameters
        ----------
        x : array_like
            The samples. An array on disk, such as an HDF5 dataset, is read a piece at a time.
            A data frame's columns are matched by name, if `fit` was given a frame.
        batch_size : int, optional
            How many go through the network at once.

        Returns
        -------
        array
        """
        if self._model.parameters_in_step() is not None:
            raise TypeError(
                "predict has no derivative; in a loss, call net.apply(net.parameters, x)"
            )
        weights = self._model.conforming(self._weights)
        arrays = *weights.parameters.values(), *weights.state.values()
        x = arranged(x, self._columns.x)
        return predict_in_batches(
            self._model, lambda batch: self._infer(batch, *arrays), x, batch_size=batch_size
        )

    def predictor(self) -> Callable[..., np.ndarray[Any, Any]]:
        """Return a faster `predict`, which has a frozen copy of the present weights.

        Work on the weights alone is then done only once, and each `BatchNorm` is folded into the
        convolution or the dense layer before it.
        """
        weights = self._model.conforming(self._weights, copy=True)
        infer = functools.partial(self._model.infer, weights.parameters, weights.state)
        fast = compiled(infer, "the prediction", self._users_code)
        model, names = self._model, self._columns.x

        def predict(x: Any, *, batch_size: int = PREDICTED_AT_ONCE) -> np.ndarray[Any, Any]:
            return predict_in_batches(model, fast, arranged(x, names), batch_size=batch_size)

        return predict

    def evaluate(
        self,
        x: Any,
        y: Any = None,
        *,
        loss: str | Measure,
        metrics: Metrics = None,
        batch_size: int = PREDICTED_AT_ONCE,
    ) -> dict[str, float]:
        """Measure the predictions.

        Parameters
        ----------
        x, y, loss, metrics, batch_size
            As for `fit`.

        Returns
        -------
        dict
            ``"loss"`` and each metric, measured on all the samples.
        """
        objective = Objective(self._model, loss, metrics, Ranks())
        batch_size = COUNT.read("evaluate", "batch_size", batch_size)
        feeder = Feeder(self._model, objective.loss, objective.ranks, batch_size, self._columns)
        source = feeder.source(x, y)
        return objective.evaluate(self._model.conforming(self._weights), source.batches(0))

    def fit(
        self,
        x: Any,
        y: Any = None,
        *,
        loss: str | Measure,
        optimiser: Optimiser | None = None,
        epochs: int = 1,
        batch_size: int = 32,
        shuffle: bool = True,
        validation: Any = None,
        metrics: Metrics = None,
        patience: int | None = None,
        callbacks: Sequence[Callable[[Sequential, History], Any]] = (),
        checkpoint: Path | None = None,
        checkpoint_every: int | None = None,
        progress: bool | None = None,
        comm: Any = None,
    ) -> History:
        """Train the network, from its present weights and with a fresh optimiser.

        Parameters
        ----------
        x, y : array_like
            The samples and their targets, which may be on disk. Without y, x is an iterable
            of batches ``(x, y)``, or a function from an epoch's number, from 0, to such a one.
        loss : str or callable
            ``"cross_entropy"``, ``"binary_cross_entropy"``, ``"hinge"``, ``"squared_error"``,
            ``"absolute_error"``, or a function of a batch's outputs and targets that gives their
            loss, or an array of losses to average. It is compiled, as by `owl.compile`.
        optimiser : owl.optimise.Optimiser, optional
            ``Adam()`` by default. Its schedule may be any Python function.
        epochs : int, optional
            The number of passes over the data.
        batch_size : int, optional
            The samples in each step, for arrays. An epoch's last batch may be shorter.
        shuffle : bool, optional
            Whether each epoch goes through the arrays in a new order.
        validation : tuple, iterable, callable or float, optional
            What to measure after each epoch: arrays ``(x, y)``, batches, or the fraction of the
            arrays to hold out at their end.
        metrics : list or dict, optional
            Further measures: ``"accuracy"``, the names of losses, and functions of the plain
            outputs and targets of all an epoch's samples. A dict names them. With a loss for
            classes, the default is accuracy.
        patience : int, optional
            Stop when the validation loss, or else the training loss, has not fallen for this many
            epochs. The network ends with the weights of its best epoch.
        callbacks : list of callable, optional
            Each is called with the network and the history after every epoch, and may return True
            to stop.
        checkpoint : path, optional
            A file to save the run in after each epoch. If it exists, the run resumes from it.
            The checkpoint of another experiment is refused.
        checkpoint_every : int, optional
            Save after every so many steps too.
        progress : bool, optional
            Whether to show a bar. By default, on a terminal or in a notebook if tqdm is installed.
        comm : mpi4py.MPI.Comm, optional
            Ranks that all make this call, and share the work of each batch.

        Returns
        -------
        History

        Raises
        ------
        FloatingPointError
            If the loss or the weights stop being finite. The network keeps finite ones.
        """
        ranks = Ranks(comm)
        with ranks.failing_together():
            callbacks = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
            if not all(map(callable, callbacks)):
                raise TypeError("fit: each callback must be a function of (network, history)")
            epochs = WHOLE.read("fit", "epochs", epochs)
            objective = Objective(self._model, loss, metrics, ranks)
            batch_size = COUNT.read("fit", "batch_size", batch_size)
            columns = self._columns.filled_from(x, y)
            feeder = Feeder(self._model, objective.loss, ranks, batch_size, columns)
            data, held_out = feeder.split(x, y, validation, epochs)
            self._columns = columns
            trainer = Trainer(
                objective=objective,
                optimiser=Adam() if optimiser is None else optimiser,
                data=data,
                validation=held_out,
                epochs=epochs,
                shuffle=read_flag("fit", "shuffle", shuffle),
                patience=patience,
                path=checkpoint,
                save_every=checkpoint_every,
                shows_progress=is_wanted(progress),
                publish=functools.partial(setattr, self, "_weights"),
                review=functools.partial(self._reviewed, callbacks) if callbacks else None,
            )
            trainer.begin(self._model.conforming(self._weights), self._origin)
            try:
                trainer.finish()
            finally:
                self._weights = trainer.run.weights
        return trainer.run.history

    def _reviewed(
        self, callbacks: Sequence[Callable[..., Any]], history: History
    ) -> tuple[Weights, bool]:
        answers = [callback(self, history) for callback in callbacks]
        stop = any(answer is True or answer is np.True_ for answer in answers)
        return self._model.conforming(self._weights), stop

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

    def load_weights(self, path: Path) -> None:
        """Take the weights from a saved network or a checkpoint with the same names and shapes.

        Parameters
        ----------
        path : path
            The file. If it doesn't fit, or is damaged, the network is unchanged.
        """
        with files.reading("load_weights", path):
            contents = files.read(path)
            stored = contents.weights(self._model)
            self._columns = Columns.read(contents.header.get("columns", self._columns))
        self._parameters, self._state = stored.parameters, stored.state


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
        network = Sequential.__new__(Sequential)
        network._adopt(model, contents.weights(model), Origin())
        network._columns = Columns.read(contents.header.get("columns", ()))
    return network
