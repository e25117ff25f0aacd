"""Measure and train a network: read the arguments, and hand them to a trainer."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np

from owl._util.ranges import COUNT, WHOLE, read_flag
from owl.neural._fit.batches import PREDICTED_AT_ONCE, Feeder
from owl.neural._fit.history import History
from owl.neural._fit.objective import Objective
from owl.neural._fit.progress import is_wanted
from owl.neural._fit.ranks import Ranks
from owl.neural._fit.training import Trainer
from owl.neural._io.files import Path
from owl.neural._model import Weights
from owl.neural._network.function import Predicting
from owl.optimise import Adam, Optimiser


class Learning(Predicting):
    """The part of `Sequential` that compares outputs with targets."""

    def evaluate(
        self,
        x: Any,
        y: Any = None,
        *,
        loss: Any,
        metrics: Any = None,
        sample_weight: Any = None,
        class_weight: Any = None,
        loss_weights: Any = None,
        batch_size: int = PREDICTED_AT_ONCE,
    ) -> dict[str, float]:
        """Measure the predictions.

        Parameters
        ----------
        x, y, loss, metrics, sample_weight, class_weight, loss_weights, batch_size
            As for `fit`.

        Returns
        -------
        dict
            ``"loss"`` and each metric, measured on all the samples.
        """
        objective = Objective(self._model, Ranks(), loss, metrics, loss_weights, class_weight)
        batch_size = COUNT.read("evaluate", "batch_size", batch_size)
        source = Feeder(objective, batch_size, self._columns).source(x, y, sample_weight)
        return objective.evaluate(self._model.conforming(self._weights), source.batches(0))

    def fit(
        self,
        x: Any,
        y: Any = None,
        *,
        loss: Any,
        optimiser: Optimiser | None = None,
        epochs: int = 1,
        batch_size: int = 32,
        shuffle: bool = True,
        validation: Any = None,
        metrics: Any = None,
        sample_weight: Any = None,
        class_weight: Any = None,
        loss_weights: Any = None,
        trainable: Callable[[str], bool] | None = None,
        patience: int | None = None,
        callbacks: Sequence[Callable[[Self, History], Any]] = (),
        checkpoint: Path | None = None,
        checkpoint_every: int | None = None,
        progress: bool | None = None,
        comm: Any = None,
    ) -> History:
        """Train the network, from its present weights and with a fresh optimiser.

        Parameters
        ----------
        x, y : array_like, or tuple or dict of those
            The samples and their targets, which may be on disk. Without y, x is an iterable of
            batches ``(x, y)`` or ``(x, y, sample_weight)``, or a function from an epoch's number,
            from 0, to such a one.
        loss : str or callable, or tuple or dict of those
            ``"cross_entropy"``, ``"binary_cross_entropy"``, ``"hinge"``, ``"squared_error"``,
            ``"absolute_error"``, or a function of a batch's outputs and targets that gives their
            loss, or an array of losses to average. It is compiled, as by `owl.compile`.
            Several outputs may have one each, or None. A single built-in loss applies to each
            output, and a single function of your own is given them all.
        optimiser : owl.optimise.Optimiser, optional
            ``Adam()`` by default. Its schedule may be any Python function.
        epochs : int, optional
            The number of passes over the data.
        batch_size : int, optional
            The samples in each step, for arrays. An epoch's last batch may be shorter.
        shuffle : bool, optional
            Whether each epoch goes through the arrays in a new order.
        validation : tuple, iterable, callable or float, optional
            What to measure after each epoch: arrays ``(x, y)`` or ``(x, y, sample_weight)``,
            batches, or the fraction of the arrays to hold out at their end.
        metrics : list or dict, optional
            Further measures: ``"accuracy"``, the names of losses, and functions of the plain
            outputs and targets of all an epoch's samples. A dict names them. With a loss for
            classes, the default is accuracy. Several outputs may have a list each, in a tuple or a
            dict.
        sample_weight : array_like, optional
            How much each sample counts in the loss and the built-in metrics, or each of its steps.
            Only the ratios matter. Several outputs may have an array each.
        class_weight : dict or array_like, optional
            How much each class counts in the loss, in validation too. It is 1 if not given.
        loss_weights : tuple or dict of float, optional
            The factor of each output's loss, in the sum that is minimised.
        trainable : callable, optional
            Given a name in `parameters` or `state`, tells whether that weight may move. A layer
            whose parameters are all frozen keeps its state too. One with frozen state, such as
            a `BatchNorm`, runs as in predictions.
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
            objective = Objective(self._model, ranks, loss, metrics, loss_weights, class_weight)
            batch_size = COUNT.read("fit", "batch_size", batch_size)
            moving = {kind: list(names) for kind, names in self._model.shapes.items()}
            if trainable is not None:
                moving = self._model.chosen("fit", "trainable", trainable)
            feeder = Feeder(objective, batch_size, self._columns)
            if y is not None:
                feeder.columns = self._columns.filled_from(feeder.tables(x, y))
            data, held_out = feeder.split(x, y, sample_weight, validation, epochs)
            self._columns = feeder.columns
            trainer = Trainer(
                objective=objective,
                optimiser=Adam() if optimiser is None else optimiser,
                moving=moving,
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
