"""The loop over epochs and batches."""

import math
import re
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass

import numpy as np

from owl.neural._batches import Source
from owl.neural._checkpoint import Checkpoint, Run
from owl.neural._description import describe
from owl.neural._files import Path
from owl.neural._history import VALIDATION, History
from owl.neural._model import Weights
from owl.neural._objective import Objective, Tally
from owl.neural._progress import Bar
from owl.neural._scope import PARAMETERS
from owl.neural._step import Stepper, all_finite, diverged
from owl.optimise import Optimiser
from owl.optimise._settings import COUNT


@dataclass(kw_only=True)
class Trainer:
    """One call of `fit`. Its `run` always holds finite weights."""

    objective: Objective
    optimiser: Optimiser
    data: Source
    validation: Source | None
    epochs: int
    shuffle: bool
    patience: int | None
    path: Path | None
    save_every: int | None
    shows_progress: bool
    # Given an epoch's result, returns the weights to go on with, and whether to stop.
    review: Callable[[Weights, History], tuple[Weights, bool]] | None

    def __post_init__(self) -> None:
        if not isinstance(self.optimiser, Optimiser):
            raise TypeError(
                f"fit: optimiser is {self.optimiser!r}, but must be like optimise.Adam()"
            )
        for name, count in [("patience", self.patience), ("checkpoint_every", self.save_every)]:
            if count is not None:
                COUNT.read("fit", name, count)
        if self.save_every is not None and self.path is None:
            raise ValueError("fit: checkpoint_every needs a checkpoint to save to")
        if not self.objective.model.shapes[PARAMETERS]:
            raise ValueError("fit: the network has no parameters to train")

    def begin(self, weights: Weights, chosen_seed: int | None) -> None:
        """Start from the first rank's checkpoint, or else from its weights."""
        model, ranks = self.objective.model, self.objective.ranks
        run = Run(weights, self.optimiser.init(weights.parameters))
        is_compared = self.path is not None or ranks.size > 1  # identities take time to work out
        setup = {
            "data": is_compared and self.data.identity,
            "validation": is_compared and self.validation and self.validation.identity,
            "shuffling": self.shuffle,
            "loss": self.objective.loss.name,
            "list of measures": self.objective.names,
            "optimiser": [type(self.optimiser).__name__, *run.moments],
            "early stopping": self.patience is not None,
        }
        settings = re.sub(r" at 0x\w+", "", repr(self.optimiser))  # a function's address varies
        limits = {"epochs": self.epochs, "patience": self.patience}
        ranks.require_same(setup | limits | {"network": describe(model), "optimiser": settings})
        self._checkpoint = None
        if self.path is not None and ranks.rank == 0:
            self._checkpoint = Checkpoint(self.path, model, settings, setup)
            run = self._checkpoint.resume(run, chosen_seed)
        if run.history.epochs + bool(run.batches) > self.epochs:
            raise ValueError(
                f"fit: the checkpoint {self.path} is already past epoch {self.epochs}; ask for "
                "more epochs, or remove it"
            )
        self.run: Run = ranks.from_first(run)
        if ranks.rank:
            self.run.tally.kept = []
        self._stepper = Stepper(self.objective, self.optimiser, run.weights, run.moments)

    def finish(self) -> None:
        """Run the remaining epochs."""
        run, ranks = self.run, self.objective.ranks
        while run.history.epochs < self.epochs and not run.stopped and not self._is_stale():
            title = f"epoch {run.history.epochs + 1}/{self.epochs}"
            shown = self.shows_progress and ranks.rank == 0
            with closing(Bar(shown, title, run.batches, self.data.length)) as bar:
                self._learn(bar)
                if self.review is not None:  # the user's code may fail, and cost the whole epoch
                    self._save()
                measures = self.objective.measures(run.tally) | self._validated()
                bar.show(measures, batches=0)
            for name, value in measures.items():
                run.history.setdefault(name, []).append(value)
            run.batches, run.tally = 0, Tally()
            if self.patience is not None and self._epochs_since_best() == 0:
                run.best = self.objective.model.conforming(run.weights, copy=True)
            weights, stop = run.weights, False
            if self.review is not None:
                weights, stop = self.review(weights, run.history)
                if not all_finite([*weights.parameters.values(), *weights.state.values()]):
                    raise FloatingPointError("fit: a callback has put NaN or inf in the weights")
            # All ranks take part, as some may have callbacks and others none.
            run.weights, run.stopped = ranks.from_first(weights), any(ranks.total([stop]))
            self._save()
        run.weights = run.best or run.weights

    def _learn(self, bar: Bar) -> None:
        """Go through the rest of an epoch's batches."""
        run, stepper = self.run, self._stepper
        stepper.load(run.weights, run.moments)
        first_step = run.weights.steps - run.batches
        shuffler = (
            np.random.default_rng([run.weights.seed, first_step, 1]) if self.shuffle else None
        )
        try:
            for batch in self.data.batches(run.history.epochs, run.batches, shuffler):
                stepper.step(batch, run.tally)
                run.batches += 1
                if bar.is_shown:
                    bar.show(self.objective.means(run.tally))
                if self.save_every and stepper.steps % self.save_every == 0:
                    run.weights, run.moments = stepper.unload()
                    self._save()
        except BaseException:
            with suppress(FloatingPointError):  # keep what has been learnt, if it is sound
                run.weights, run.moments = stepper.unload()
            raise
        run.weights, run.moments = stepper.unload()

    def _validated(self) -> dict[str, float]:
        if self.validation is None:
            return {}
        batches = self.validation.batches(self.run.history.epochs)
        measures = self.objective.evaluate(self.run.weights, batches)
        if math.isnan(measures["loss"]):
            raise diverged("the validation loss is NaN", self.run.weights.steps)
        return {VALIDATION + name: value for name, value in measures.items()}

    def _epochs_since_best(self) -> int:
        history = self.run.history
        losses = history.get(VALIDATION + "loss") or history.get("loss")
        return len(losses) - 1 - losses.index(min(losses)) if losses else 0

    def _is_stale(self) -> bool:
        return self.patience is not None and self._epochs_since_best() >= self.patience

    def _save(self) -> None:
        if self.path is not None:
            self.run.tally.gather(self.objective.ranks)
        if self._checkpoint is not None:
            self._checkpoint.save(self.run)
