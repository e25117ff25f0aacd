"""The loop over epochs and batches."""

import math
import os
import re
import zlib
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from owl._util.ranges import COUNT
from owl.backends._native.warn import warn_user
from owl.neural._fit.batches import Source
from owl.neural._fit.checkpoint import Checkpoint, Run
from owl.neural._fit.experiment import OPTIMISER, AnotherRunError, Experiment, Origin, checksums_of
from owl.neural._fit.history import VALIDATION, History
from owl.neural._fit.objective import Objective
from owl.neural._fit.progress import Bar
from owl.neural._fit.step import Moving, Stepper, all_finite, diverged
from owl.neural._fit.streams import Stream
from owl.neural._io import files
from owl.neural._io.description import describe
from owl.neural._io.files import Path
from owl.neural._layers.scope import PARAMETERS
from owl.neural._model import Weights
from owl.optimise import Optimiser, Warmup


@dataclass(kw_only=True)
class Trainer:
    """One call of `fit`. Its `run` always holds finite weights."""

    objective: Objective
    optimiser: Optimiser
    moving: Moving
    data: Source
    validation: Source | None
    epochs: int
    shuffle: bool
    patience: int | None
    path: Path | None
    save_every: int | None
    shows_progress: bool
    # Gives the network some weights, so that the user's code sees them.
    publish: Callable[[Weights], None]
    # Given the history, returns the weights to go on with, and whether to stop.
    review: Callable[[History], tuple[Weights, bool]] | None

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
        if not self.moving[PARAMETERS]:
            raise ValueError("fit: the network has no parameters to train")

    def begin(self, weights: Weights, origin: Origin) -> None:
        """Start from the first rank's checkpoint, or else from its weights."""
        model, ranks = self.objective.model, self.objective.ranks
        moments = self.optimiser.init({k: weights.parameters[k] for k in self.moving[PARAMETERS]})
        tallies = self.objective.fresh_tallies()
        run = Run(weights, moments, tallies, [[0.0, 0.0] for _ in tallies])
        is_compared = self.path is not None or ranks.size > 1  # identities take time to work out
        sources = {"data": self.data, "validation": self.validation}
        found = {role: x.identity for role, x in sources.items() if is_compared and x is not None}
        setup = {
            **{role: found[role][0] if role in found else None for role in sources},
            "checksum of all the data": " ".join(checksum for _, checksum in found.values()),
            "shuffling": self.shuffle,
            **self.objective.identity,
            "set of trainable weights": self._trainable(),
            "optimiser": [type(self.optimiser).__name__, *run.moments],
            "early stopping": self.patience is not None,
        }
        settings = re.sub(r" at 0x\w+", "", repr(self.optimiser))  # a function's address varies
        limits = {"epochs": self.epochs, "patience": self.patience}
        ranks.require_same(setup | limits | {"network": describe(model), "optimiser": settings})
        self._checkpoint, self._experiment, self._origin = None, None, origin
        if self.path is not None and ranks.rank == 0:
            self._checkpoint = Checkpoint(self.path, self.objective, settings, setup)
            run = self._checkpoint.resume(run, origin)
        if run.history.epochs + bool(run.batches) > self.epochs:
            raise ValueError(
                f"fit: the checkpoint {self.path} is already past epoch {self.epochs}; ask for "
                "more epochs, or remove it"
            )
        self.run: Run = ranks.from_first(run)
        if ranks.rank:
            for tally in self.run.tallies:
                tally.kept = []
        if self.path is not None:
            streams = {role: x for role, x in sources.items() if isinstance(x, Stream)}
            code = self.objective.users_code | {OPTIMISER: _users_part(self.optimiser)}
            self._experiment = Experiment(model, code, streams)
            if self.run.optimiser is not None:
                is_loaded = checksums_of(weights) == checksums_of(self.run.weights)
                self._resume(self.path, self._experiment, settings, is_loaded)
        self._stepper = Stepper(self.objective, self.optimiser, self.moving, weights, moments)

    def _trainable(self) -> str | None:
        """Describe the weights that move, unless all do."""
        names = sorted(name for names in self.moving.values() for name in names)
        if len(names) == sum(map(len, self.objective.model.shapes.values())):
            return None
        return f"{len(names)}, such as {names[0]} ({zlib.crc32(ascii(names).encode()):08x})"

    def _resume(self, path: Path, experiment: Experiment, settings: str, is_loaded: bool) -> None:
        """Make sure that the run from a checkpoint is this one, and take over its variables."""
        run, ranks = self.run, self.objective.ranks
        is_own = len(run.notes) == ranks.size or ranks.rank == 0
        note = run.notes[ranks.rank if is_own else 0] if run.notes else None
        with files.reading("fit", path):
            is_optimiser_same = run.optimiser == settings
            if note and is_own:
                last_facts = self._origin.last_facts
                is_optimiser_same &= experiment.compare_code(note, last_facts, is_loaded)
            if not is_optimiser_same and self._has_ended():
                raise AnotherRunError(
                    f"it has ended, and was made with other settings or another schedule, "
                    f"{run.optimiser}",
                    "ask for more epochs, ",
                )
            if any(self._is_stale(epochs) for epochs in range(run.history.epochs)):
                raise AnotherRunError("it had more patience")
        if note:
            with files.naming("fit", path, AnotherRunError):
                experiment.compare_batches(note)
            with files.reading("fit", path):
                experiment.take_over(note, with_generators=is_own)
        if not is_optimiser_same and ranks.rank == 0:
            warn_user(
                f"fit: resuming from {os.fspath(path)}, which was made with {run.optimiser}; "
                "remove it to start afresh with the new settings or schedule",
                UserWarning,
            )

    def finish(self) -> None:
        """Run the remaining epochs."""
        try:
            self._run_epochs()
        finally:
            if self._experiment is not None:
                self._origin.last_start = self._checkpoint.start if self._checkpoint else {}
                self._origin.last_end = checksums_of(self.run.weights)
                self._origin.last_facts = self._experiment.facts()

    def _run_epochs(self) -> None:
        run, ranks = self.run, self.objective.ranks
        while not self._has_ended():
            title = f"epoch {run.history.epochs + 1}/{self.epochs}"
            shown = self.shows_progress and ranks.rank == 0
            with closing(Bar(shown, title, run.batches, self.data.length)) as bar:
                self.publish(run.weights)
                self._learn(bar)
                self.publish(run.weights)
                if self.review is not None:  # the user's code may fail, and cost the whole epoch
                    self._save()
                measures = self.objective.measures(run.tallies) | self._validated()
                bar.show(measures, batches=0)
            for name, value in measures.items():
                run.history.setdefault(name, []).append(value)
            run.batches, run.tallies = 0, self.objective.fresh_tallies()
            if self.patience is not None and self._epochs_since_best(run.history.epochs) == 0:
                run.best = self.objective.model.conforming(run.weights, copy=True)
            weights, stop = run.weights, False
            if self.review is not None:
                weights, stop = self.review(run.history)
                if not all_finite([*weights.parameters.values(), *weights.state.values()]):
                    raise FloatingPointError("fit: a callback has put NaN or inf in the weights")
            # All ranks take part, as some may have callbacks and others none.
            run.weights, run.stopped = ranks.from_first(weights), any(ranks.total([stop]))
            self._save()
        run.weights = run.best or run.weights

    def _learn(self, bar: Bar) -> None:
        """Go through the rest of an epoch's batches."""
        run, stepper = self.run, self._stepper
        stepper.load(run.weights, run.moments, run.seen)
        first_step = run.weights.steps - run.batches
        shuffler = (
            np.random.default_rng([run.weights.seed, first_step, 1]) if self.shuffle else None
        )
        try:
            for batch in self.data.batches(run.history.epochs, run.batches, shuffler):
                stepper.step(batch, run.tallies)
                run.batches += 1
                if bar.is_shown:
                    bar.show(self.objective.means(run.tallies))
                if self.save_every and stepper.steps % self.save_every == 0:
                    run.weights, run.moments, run.seen = stepper.unload()
                    self._save()
        except BaseException:
            with suppress(FloatingPointError):  # keep what has been learnt, if it is sound
                run.weights, run.moments, run.seen = stepper.unload()
            raise
        run.weights, run.moments, run.seen = stepper.unload()

    def _validated(self) -> dict[str, float]:
        if self.validation is None:
            return {}
        batches = self.validation.batches(self.run.history.epochs)
        measures = self.objective.evaluate(self.run.weights, batches)
        if math.isnan(measures["loss"]):
            raise diverged("the validation loss is NaN", self.run.weights.steps)
        return {VALIDATION + name: value for name, value in measures.items()}

    def _epochs_since_best(self, epochs: int) -> int:
        history = self.run.history
        losses = (history.get(VALIDATION + "loss") or history.get("loss", []))[:epochs]
        return len(losses) - 1 - losses.index(min(losses)) if losses else 0

    def _is_stale(self, epochs: int) -> bool:
        return self.patience is not None and self._epochs_since_best(epochs) >= self.patience

    def _has_ended(self) -> bool:
        epochs = self.run.history.epochs
        return epochs >= self.epochs or self.run.stopped or self._is_stale(epochs)

    def _save(self) -> None:
        if self._experiment is not None:
            ranks = self.objective.ranks
            for tally in self.run.tallies:
                tally.gather(ranks)
            notes = ranks.to_first(self._experiment.note())
            if self._checkpoint is not None:
                self._checkpoint.save(self.run, notes)


def _users_part(optimiser: Optimiser) -> Any:
    """Find the user's code in an optimiser, which its text doesn't show."""
    if not type(optimiser).__module__.startswith("owl."):
        return optimiser
    rate = optimiser.rate
    while type(rate) is Warmup:
        rate = rate.rate
    return None if type(rate).__module__.startswith("owl.") or not callable(rate) else rate
