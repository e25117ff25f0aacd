"""A training run at one moment, and the file that it resumes from."""

import os
from dataclasses import dataclass, field
from typing import Any

from owl._util.ranges import WHOLE
from owl.neural._fit.experiment import AnotherRunError, Origin, checksums_of
from owl.neural._fit.history import VALIDATION, History
from owl.neural._fit.objective import Tally
from owl.neural._io import files
from owl.neural._io.description import describe
from owl.neural._io.files import MEASURED, Contents, Path
from owl.neural._layers.scope import PARAMETERS, STATE
from owl.neural._model import Arrays, Model, Weights

_BEST, _MOMENTS = "best_", "optimiser_"


@dataclass
class Run:
    """All that the rest of a run depends on, besides the arguments of `fit`."""

    weights: Weights
    moments: Arrays
    history: History = field(default_factory=History)
    batches: int = 0  # those done in the epoch that is under way
    tally: Tally = field(default_factory=Tally)  # of those
    best: Weights | None = None
    stopped: bool = False  # by a callback
    # If it comes from a file: its optimiser's settings, and each rank's note on the experiment.
    optimiser: str | None = None
    notes: list[dict[str, Any]] = field(default_factory=list)


def _check_progress(training: dict[str, Any], steps: int, measures: list[str]) -> None:
    """Refuse a record of progress that no run could have left."""
    WHOLE.read("the header", "best_steps", training.get("best_steps", 0))
    step, batches = (WHOLE.read("the header", k, training[k]) for k in ("step", "batches"))
    history, sums = training["history"], training["sums"]
    names = list(measures)
    if training["setup"]["validation"] is not None:
        names += [VALIDATION + name for name in measures]
    columns = [history.get(name, []) for name in names]
    if not (
        batches <= step <= steps < 2**62
        and all(
            type(row) is list and set(map(type, row)) <= {int, float} for row in [sums, *columns]
        )
        and len(set(map(len, columns))) == 1
        and (len(sums) == 1 + len(measures) and sums[0] > 0 if batches else not sums)
        and isinstance(training["stopped"], bool)
        and isinstance(training["optimiser"], str)
    ):
        raise ValueError("the file is damaged: its record of the training contradicts itself")


class Checkpoint:
    """A file for one run. `setup` holds what that run can't change on the way."""

    def __init__(self, path: Path, model: Model, optimiser: str, setup: dict[str, Any]) -> None:
        self._path, self._model, self._optimiser, self._setup = path, model, optimiser, setup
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
            "sums": run.tally.sums,
            "masked": run.tally.masked,
            "stopped": run.stopped,
            "start": self.start,
            "default_seed": self._default_seed,
            "notes": notes,
        }
        groups |= {_MOMENTS + name: run.moments[name] for name in run.moments if name != "step"}
        if run.tally.kept:
            outputs, targets = run.tally.joined()
            groups[MEASURED] = {"outputs": outputs, "targets": targets}
        if run.best is not None:
            header["training"]["best_steps"] = run.best.steps
            groups |= {_BEST + PARAMETERS: run.best.parameters, _BEST + STATE: run.best.state}
        files.write(self._path, Contents(header, groups))

    def resume(self, fresh: Run, origin: Origin) -> Run:
        """Return the run in the file, or the fresh one if there is none."""
        self.start, self._default_seed = checksums_of(fresh.weights), origin.default_seed
        if not os.path.exists(self._path):
            return fresh
        with files.reading("fit", self._path):
            contents = files.read(self._path)
            self._require_same_run(contents.header, origin)
            training, model = contents.header["training"], self._model
            _check_progress(training, contents.header["steps"], self._setup["list of measures"])
            moments = {
                name: model.converted(PARAMETERS, contents.groups[_MOMENTS + name])
                if name != "step"
                else type(zero)(training["step"])
                for name, zero in fresh.moments.items()
            }
            run = Run(contents.weights(model), moments, History(training["history"]))
            run.batches, run.stopped = training["batches"], training["stopped"]
            run.tally = Tally(training["sums"], float(training.get("masked", 0)))
            if MEASURED in contents.groups:
                outputs, targets = (contents.groups[MEASURED][k] for k in ("outputs", "targets"))
                shape = (len(targets), *model.output_shape)
                if outputs.shape != shape or len(outputs) > run.tally.sums[0]:
                    raise ValueError("the file is damaged: its outputs don't fit its samples")
                run.tally.kept = [(outputs, targets)]
            if "best_steps" in training:
                run.best = contents.weights(model, _BEST)._replace(steps=training["best_steps"])
            if "start" in training:
                stored = [run.weights, *filter(None, [run.best])]
                origin.require_same_start(model, fresh.weights, training["start"], stored)
                self.start, self._default_seed = training["start"], training["default_seed"]
            run.optimiser, run.notes = training["optimiser"], list(training.get("notes", []))
        return run

    def _require_same_run(self, header: dict[str, Any], origin: Origin) -> None:
        advice = "; remove the file, or choose another checkpoint"
        if "training" not in header:
            raise ValueError(f"this is a saved network, and not a checkpoint{advice}")
        if header["network"] != describe(self._model):
            raise ValueError(f"this is the checkpoint of another network{advice}")
        training = header["training"]
        pairs = {name: (training["setup"].get(name, x), x) for name, x in self._setup.items()}
        seeds = {
            "seed": (header["seed"], origin.seed),
            "owl.seed": (training.get("default_seed"), origin.default_seed),
        }
        pairs |= {name: pair for name, pair in seeds.items() if None not in pair}
        for name, (stored, value) in pairs.items():
            if stored != value:
                raise AnotherRunError(f"its {name} is {stored!r}, and not {value!r}")
