"""What a run measures: its loss, and its metrics."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from owl import maths
from owl.neural._fit.extent import Extent
from owl.neural._fit.history import VALIDATION
from owl.neural._fit.losses import LOSSES, Measure, accuracy, as_loss, masked_share
from owl.neural._fit.ranks import Ranks
from owl.neural._fit.streams import Batch
from owl.neural._layers.activations import Sigmoid, Softmax
from owl.neural._layers.blocks import Function, last_of
from owl.neural._model import Arrays, Model, Weights, compiled, drawing_from

Metrics = Sequence[str | Measure] | Mapping[str, str | Measure] | None

_INCLUDED = {
    "cross_entropy": (Softmax(), Function(maths.softmax)),
    "binary_cross_entropy": (Sigmoid(), Function(maths.sigmoid)),
}
_TRIAL_OUTPUTS = 1 << 16


@dataclass
class Tally:
    """What has been measured of some batches."""

    # The number of samples, and then each measure's total over them. All ranks have the same.
    sums: list[float] = field(default_factory=list)
    masked: float = 0.0  # how many of the samples accuracy leaves out
    # Outputs and targets, for measures that need them all. Each batch's stay on their own rank...
    recent: list[tuple[Any, Any]] = field(default_factory=list)
    kept: list[tuple[Any, Any]] = field(default_factory=list)  # ...until the first takes them

    def gather(self, ranks: Ranks) -> None:
        """Move the recent outputs and targets to the first rank, in the order of the samples."""
        batches = zip(*ranks.to_first(self.recent), strict=True)
        self.kept += [part for parts in batches for part in parts if len(part[0])]
        self.recent = []

    def joined(self) -> tuple[Any, Any]:
        """Make new arrays of all the outputs and targets that are kept."""
        outputs, targets = zip(*self.kept, strict=True)
        if len({part.shape[1:] for part in targets}) > 1:
            raise ValueError(
                "a metric, or a loss that is no mean, is measured on all the samples together, so "
                "their targets must have one shape; pad them"
            )
        return np.concatenate(outputs), np.concatenate(targets)


class Objective:
    """A loss and some metrics on a model.

    Built-in measures are means, which are added up batch by batch. The user's metrics may be
    anything, such as R², so they get all the samples at once.
    """

    def __init__(self, model: Model, loss: str | Measure, metrics: Metrics, ranks: Ranks) -> None:
        self.model, self.loss, self.ranks = model, as_loss(loss), ranks
        # The user's layers, loss and metrics, by what an error would call them.
        self.users_code = dict(model.users_code)
        if self.loss is not LOSSES.get(self.loss.name):
            self.users_code["the loss"] = loss
        self.traced_code = list(self.users_code.values())
        if self.loss.classifies:
            _require_logits(model, self.loss.name)
        if metrics is None:
            metrics = ["accuracy"] if self.loss.classifies else []
        elif isinstance(metrics, str) or callable(metrics):
            metrics = [metrics]
        self.names = ["loss"]
        self._means: dict[str, Measure] = {}
        self._pooled: dict[str, Measure] = {}
        self._accuracies: list[str] = []
        named = metrics.items() if isinstance(metrics, Mapping) else [(None, m) for m in metrics]
        for given, metric in named:
            measure = None if metric == "accuracy" else as_loss(metric, "metric")
            name = given or (measure.name if measure else "accuracy")
            if not isinstance(name, str) or name.startswith(VALIDATION):
                raise ValueError(
                    f"a metric is called {name!r}, but its name must be a string that doesn't "
                    f"start with {VALIDATION!r}"
                )
            if name in self.names:
                raise ValueError(
                    f"two measures are called {name!r}; pass a dict to name the metrics"
                )
            self.names.append(name)
            if measure is None:
                self._means[name] = functools.partial(accuracy, self.loss)
                self._accuracies.append(name)
            elif measure is LOSSES.get(measure.name):
                self._means[name] = measure
                if measure.classifies:
                    _require_logits(model, measure.name)
            else:
                self._pooled[name] = measure
                self.users_code[f"the metric {name}"] = metric
        self._judge = compiled(self._judged, "the evaluation", self.traced_code)

    def _extent(self, batch: Batch) -> Extent:
        return self.loss.extent(batch.targets, (0, *self.model.output_shape), self.model.dtype)

    def targets_for_loss(self, batch: Batch) -> tuple[Any, slice | None]:
        """Give a loss that is no mean all ranks' targets, and say which of them are this rank's."""
        if self.ranks.size == 1 or self._extent(batch) is Extent.SAMPLE:
            return batch.targets, None
        parts = self.ranks.from_each(batch.targets[: batch.own])
        start = sum(map(len, parts[: self.ranks.rank]))
        return np.concatenate(parts), slice(start, start + batch.own)

    def loss_of(self, outputs: Any, targets: Any, own: slice | None) -> Any:
        """Compute the loss of a batch, given what `targets_for_loss` returned."""
        if own is not None:
            # A rank without samples has a spare one, so that it takes part in the reverse pass.
            counted = outputs * (own.stop > own.start)
            before, after = (
                np.zeros((count, *outputs.shape[1:]), outputs.dtype)
                for count in (own.start, len(targets) - own.stop)
            )
            placed = maths.concatenate([before, counted, after])[: len(targets)]
            outputs = self.ranks.traced_total(placed)
        return self.loss.mean(outputs, targets)

    def sums(self, batch: Batch, value: Any, outputs: Any) -> list[float]:
        """Measure a batch on all ranks, given its loss and outputs on this one, for `count`."""
        means, targets = self._means, batch.targets
        figures = [1, value]
        figures += [means[k](outputs, targets) if k in means else 0 for k in self.names[1:]]
        figures.append(masked_share(self.loss, outputs, targets) if self._accuracies else 0)
        return self.ranks.total([batch.own and batch.own * float(figure) for figure in figures])

    def count(self, tally: Tally, batch: Batch, sums: list[float], outputs: Any) -> None:
        """Add a batch to a tally."""
        *sums, masked = sums
        tally.sums = [a + b for a, b in zip(sums, tally.sums, strict=True)] if tally.sums else sums
        tally.masked += masked
        if self._pooled:
            _keep(tally, batch, outputs)

    def means(self, tally: Tally) -> dict[str, float]:
        """Find the measures that need only the tally's sums."""
        count, *totals = tally.sums
        means = {}
        for name, total in zip(self.names, totals, strict=True):
            counted = count - tally.masked if name in self._accuracies else count
            if name not in self._pooled:
                means[name] = total / counted if counted else math.nan
        return means

    def measures(self, tally: Tally, pooled: Mapping[str, Measure] = {}) -> dict[str, float]:
        """Find all the measures. `pooled` names further ones to take on all the samples."""
        found, (count, *totals) = {}, tally.sums
        if pooled or self._pooled:
            tally.gather(self.ranks)
            if self.ranks.rank == 0:
                found = {name: float(f(*tally.joined())) for name, f in pooled.items()}
                # A checkpoint may have only the total of a metric over its epoch's first batches.
                share = sum(len(outputs) for outputs, _ in tally.kept) / count
                for name, metric in self._pooled.items():
                    found[name] = totals[self.names.index(name)] / count
                    found[name] += share and share * float(metric(*tally.joined()))
            found = self.ranks.from_first(found)
        found = self.means(tally) | found
        return {name: found[name] for name in self.names}

    def evaluate(self, weights: Weights, batches: Iterable[Batch]) -> dict[str, float]:
        """Measure the network's predictions."""
        tally, seed, size = Tally(), weights.seed % 2**62, 0
        extent: Extent | None = None  # until it is known, outputs are kept
        for number, batch in enumerate(batches):
            key = np.array([seed, number])
            value, outputs = self._judge(*weights[:2], batch.x, *self.targets_for_loss(batch), key)
            self.count(tally, batch, self.sums(batch, value, outputs), outputs)
            if not number:
                extent = self._extent(batch)
                if extent is Extent.SAMPLE and "the loss" in self.users_code:
                    extent = None
            if extent in (None, Extent.ALL) and not self._pooled:
                _keep(tally, batch, outputs)
                size += batch.joint * math.prod(self.model.output_shape)
            if extent is None and number and size > _TRIAL_OUTPUTS:
                # Code may only look like a mean, so that is put to the test before it is trusted.
                losses = self._with_whole_loss(tally, seed)["loss"], self.means(tally)["loss"]
                extent = Extent.SAMPLE if math.isclose(*losses, rel_tol=1e-5) else Extent.ALL
        is_whole = extent in (None, Extent.ALL) and number > 0
        return self._with_whole_loss(tally, seed, is_whole)

    def _with_whole_loss(self, tally: Tally, seed: int, is_wanted: bool = True) -> dict[str, float]:
        with drawing_from(np.array([seed, 2**62])):
            return self.measures(tally, {"loss": self.loss.mean} if is_wanted else {})

    def _judged(
        self, parameters: Arrays, state: Arrays, x: Any, targets: Any, own: slice | None, key: Any
    ) -> Any:
        with drawing_from(key), self.model.in_step(parameters):
            outputs = self.model.infer(parameters, state, x)
            return self.loss_of(outputs, targets, own), outputs


def _keep(tally: Tally, batch: Batch, outputs: Any) -> None:
    """Copy a batch's outputs and targets, since an iterable may use its arrays again."""
    tally.recent.append((np.array(outputs[: batch.own]), np.array(batch.targets[: batch.own])))


def _require_logits(model: Model, loss: str) -> None:
    last = last_of(model.root)
    if last in _INCLUDED.get(loss, ()):
        raise ValueError(
            f"{loss} takes logits, but the network ends in {last!r}; leave that layer out, and "
            "apply it to the predictions"
        )
    if loss == "cross_entropy" and not model.output_shape:  # the samples would pass for classes
        raise ValueError(f"{loss} needs an output for each class; for one, use binary_{loss}")
