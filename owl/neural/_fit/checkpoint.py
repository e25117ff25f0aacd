"""A training run at one moment, and the file that it resumes from."""

import itertools
import math
import os
from dataclasses import dataclass, field
from typing import Any

from owl._util.ranges import WHOLE
from owl.neural._fit.experiment import AnotherRunError, Origin, checksums_of
from owl.neural._fit.history import VALIDATION, History
from owl.neural._fit.objective import Objective
from owl.neural._fit.tally import Tally
from owl.neural._io import files
from owl.neural._io.description import describe
from owl.neural._io.files import MEASURED, Contents, Path
from owl.neural._layers.scope import PARAMETERS, STATE
from owl.neural._model import Arrays, Weights
from owl.neural._model.ports import fits

_BEST, _MOMENTS = "best_", "optimiser_"
# What a checkpoint lacks if it is from before these settings, and so was made without them.
_UNSET = dict.fromkeys(
    ["list of loss weights", "list of class weights", "set of trainable weights"]
)


@dataclass
class Run:
    """All that the rest of a run depends on, besides the arguments of `fit`."""

    weights: Weights
    moments: Arrays
    tallies: list[Tally]  # for each head, of the epoch that is under way
    seen: list[list[float]]  # for each head: the run's total weight, and how many had any
    history: History = field(default_factory=History)
    batches: int = 0  # those done in that epoch
    best: Weights | None = None
    stopped: bool = False  # by a callback
    # If it comes from a file: its optimiser's settings, and each rank's note on the experiment.
    optimiser: str | None = None
    notes: list[dict[str, Any]] = field(default_factory=list)


def _check_progress(training: dict[str, Any], steps: int, objective: Objective) -> None:
    """Refuse a record of progress that no run could have left."""
    WHOLE.read("the header", "best_steps", training.get("best_steps", 0))
    step, batches = (WHOLE.read("the header", k, training[k]) for k in ("step", "batches"))
    history, sums, counts, seen = (training[k] for k in ("history", "sums", "counts", "seen"))
    heads, measures = objective.heads, objective.names
    count = sum(len(head.names) for head in heads) if batches else 0
    names = list(measures)
    if training["setup"]["validation"] is not None:
        names += [VALIDATION + name for name in measures]
    columns = [history.get(name, []) for name in names]
    if not (
        max(batches, step) <= steps < 2**62
        and all(
            type(row) is list and set(map(type, row)) <= {int, float}
            for row in [sums, counts, *seen, *columns]
        )
        and len(set(map(len, columns))) == 1
        and (len(sums) == len(heads) + count and sums[0] > 0 if batches else not sums)
        and len(counts) == count
        and list(map(len, seen)) == [2] * len(heads)
        and all(0 <= weight < math.inf for weight in itertools.chain(counts, *seen))
        and isinstance(training["stopped"], bool)
        and isinstance(training["optimiser"], str)
    ):
        raise ValueError("the file is damaged: its record of the training contradicts itself")


def _with_counts(training: dict[str, Any], objective: Objective) -> dict[str, Any]:
    """Complete a record from before samples had weights, when only accuracy left any out."""
    if "counts" in training:
        return training
    (head,), sums, masked = objective.heads, training["sums"], training.get("masked", 0)
    counts = [max(sums[0] - masked * (k in head.accuracies), 0) for k in head.names if sums]
    return training | {"counts": counts, "seen": [[0, 0]]}


class Checkpoint:
    """A file for one run. `setup` holds what that run can't change on the way."""

    def __init__(
        self, path: Path, objective: Objective, optimiser: str, setup: dict[str, Any]
    ) -> None:
        self._path, self._optimiser, self._setup = path, optimiser, setup
        self._objective, self._model = objective, objective.model
        self._drawn: list[str] = []  # starting weights that another network had drawn at random
        self.start: dict[str, str] = {}  # checksums of the weights that the run started with
        self._default_seed: str | None = None
        files.safetensors()  # fail now, and not after the first epoch
        folder = os.path.dirname(os.path.realpath(path))
        if not os.path.isdir(folder):
            raise FileNotFoundError(f"fit: the checkpoint's folder {folder} doesn't exist")
        if os.path.exists(path) and not os.path.isfile(path):  # reading a pipe would never end
            raise ValueError(f"fit: the checkpoint {os.fspath(path)} must be an ordinary file")
        if not os.path.exists(path) and not os.access(folder, os.W_OK):
            raise PermissionError(f"fit: the checkpoint's folder {folder} can't be written to")

    def save(self, run: Run, notes: list[dict[str, Any]]) -> None:
        """Replace the file."""
        header, groups = Contents.of(self._model, run.weights)
        header["training"] = {
            "setup": self._setup,
            "optimiser": self._optimiser,
            "step": int(run.moments["step"]),
            "history": run.history,
            "batches": run.batches,
            "sums": [total for tally in run.tallies for total in tally.sums],
            "counts": [count for tally in run.tallies for count in tally.counts],
            "seen": run.seen,
            "stopped": run.stopped,
            "start": self.start,
            "drawn": self._drawn,
            "default_seed": self._default_seed,
            "notes": notes,
        }
        groups |= {_MOMENTS + name: run.moments[name] for name in run.moments if name != "step"}
        for head, tally in zip(self._objective.heads, run.tallies, strict=True):
            if tally.kept:
                names = (head.prefix + name for name in ("outputs", "targets"))
                groups.setdefault(MEASURED, {}).update(zip(names, tally.joined(), strict=True))
        if run.best is not None:
            header["training"]["best_steps"] = run.best.steps
            groups |= {_BEST + PARAMETERS: run.best.parameters, _BEST + STATE: run.best.state}
        files.write(self._path, Contents(header, groups))

    def resume(self, fresh: Run, origin: Origin) -> Run:
        """Return the run in the file, or the fresh one if there is none."""
        self.start, self._default_seed = checksums_of(fresh.weights), origin.default_seed
        self._drawn = origin.drawn_elsewhere(self.start)
        if not os.path.exists(self._path):
            return fresh
        with files.reading("fit", self._path):
            contents = files.read(self._path)
            self._require_same_run(contents.header, origin)
            training = _with_counts(contents.header["training"], self._objective)
            _check_progress(training, contents.header["steps"], self._objective)
            model = self._model
            moments = {
                name: model.converted(PARAMETERS, contents.groups[_MOMENTS + name], names=zero)
                if name != "step"
                else type(zero)(training["step"])
                for name, zero in fresh.moments.items()
            }
            tallies = self._tallies(training, contents.groups.get(MEASURED, {}))
            run = Run(contents.weights(model), moments, tallies, training["seen"])
            run.history = History(training["history"])
            run.batches, run.stopped = training["batches"], training["stopped"]
            if "best_steps" in training:
                run.best = contents.weights(model, _BEST)._replace(steps=training["best_steps"])
            if "start" in training:
                stored = [run.weights, *filter(None, [run.best])]
                drawn = set(self._drawn).intersection(training.get("drawn", []))
                origin.require_same_start(model, fresh.weights, training["start"], stored, drawn)
                self._drawn = list(training.get("drawn", []))
                self.start, self._default_seed = training["start"], training["default_seed"]
            run.optimiser, run.notes = training["optimiser"], list(training.get("notes", []))
        return run

    def _tallies(self, training: dict[str, Any], measured: Arrays) -> list[Tally]:
        sums, counts, tallies = iter(training["sums"]), iter(training["counts"]), []
        for head in self._objective.heads:
            size = len(head.names)
            tally = Tally([*itertools.islice(sums, 1 + size)], [*itertools.islice(counts, size)])
            if head.pooled and head.prefix + "outputs" in measured:
                outputs, targets = (measured[head.prefix + k] for k in ("outputs", "targets"))
                sizes, rows = self._model.outputs.shapes[head.index], len(targets)
                shapes = (rows, *sizes), (rows, *sizes[1:])  # a mask makes a row of each step
                if not any(fits(outputs.shape, s) for s in shapes) or rows > max(
                    tally.counts, default=0
                ):
                    raise ValueError("the file is damaged: its outputs don't fit its samples")
                tally.kept = [(outputs, targets)]
            tallies.append(tally)
        return tallies

    def _require_same_run(self, header: dict[str, Any], origin: Origin) -> None:
        advice = "; remove the file, or choose another checkpoint"
        if "training" not in header:
            raise ValueError(f"this is a saved network, and not a checkpoint{advice}")
        if header["network"] != describe(self._model):
            raise ValueError(f"this is the checkpoint of another network{advice}")
        training = header["training"]
        setup = self._setup | _UNSET | training["setup"]
        pairs = {name: (setup[name], x) for name, x in self._setup.items()}
        seeds = {
            "seed": (header["seed"], origin.seed),
            "owl.seed": (training.get("default_seed"), origin.default_seed),
        }
        pairs |= {name: pair for name, pair in seeds.items() if None not in pair}
        for name, (stored, value) in pairs.items():
            if stored != value:
                raise AnotherRunError(f"its {name} is {stored!r}, and not {value!r}")
