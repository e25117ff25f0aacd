"""What a run measures: its loss, and its metrics."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from owl import maths
from owl.graph._compile import compile
from owl.neural._activations import Sigmoid, Softmax
from owl.neural._batches import Batch
from owl.neural._blocks import Function, last_of
from owl.neural._history import VALIDATION
from owl.neural._losses import Loss, Measure, accuracy, as_loss
from owl.neural._model import Arrays, Model, Weights, drawing_from
from owl.neural._ranks import Ranks

Metrics = Sequence[str | Measure] | Mapping[str, str | Measure] | None

_INCLUDED = {
    "cross_entropy": (Softmax(), Function(maths.softmax)),
    "binary_cross_entropy": (Sigmoid(), Function(maths.sigmoid)),
}


class Objective:
    """A loss and some metrics on a model. Their *sums* list the samples' count, and then each."""

    def __init__(self, model: Model, loss: str | Measure, metrics: Metrics, ranks: Ranks) -> None:
        self.model, self.loss, self.ranks = model, as_loss(loss), ranks
        if self.loss.classifies:
            _require_logits(model, self.loss.name)
        if metrics is None:
            metrics = ["accuracy"] if self.loss.classifies else []
        elif isinstance(metrics, str) or callable(metrics):
            metrics = [metrics]
        self.names = ["loss"]
        self._metrics: list[Measure] = []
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
            self._metrics.append(measure or functools.partial(accuracy, self.loss))
        self._judge = compile(functools.partial(_judged, model, self.loss))

    def sums(self, batch: Batch, value: Any, outputs: Any) -> list[float]:
        """Measure a batch on all ranks, given its loss and outputs on this one."""
        figures = [1, value, *(metric(outputs, batch.targets) for metric in self._metrics)]
        return self.ranks.total([batch.own and batch.own * float(figure) for figure in figures])

    def averages(self, sums: Sequence[float]) -> dict[str, float]:
        """Name the measures, and divide them by the number of samples."""
        return {name: total / sums[0] for name, total in zip(self.names, sums[1:], strict=True)}

    def evaluate(self, weights: Weights, batches: Iterable[Batch]) -> dict[str, float]:
        """Measure the network's predictions."""
        totals = np.zeros(1 + len(self.names))
        for number, batch in enumerate(batches):
            key = np.array([weights.seed % 2**62, number])
            value, outputs = self._judge(*weights[:2], batch.x, batch.targets, key)
            totals += self.sums(batch, value, outputs)
        return self.averages(totals.tolist())


def _require_logits(model: Model, loss: str) -> None:
    last = last_of(model.root)
    if last in _INCLUDED.get(loss, ()):
        raise ValueError(
            f"{loss} takes logits, but the network ends in {last!r}; leave that layer out, and "
            "apply it to the predictions"
        )
    if loss == "cross_entropy" and not model.output_shape:  # the samples would pass for classes
        raise ValueError(f"{loss} needs an output for each class; for one, use binary_{loss}")


def _judged(
    model: Model, loss: Loss, parameters: Arrays, state: Arrays, x: Any, targets: Any, key: Any
) -> Any:
    with drawing_from(key):
        outputs = model.infer(parameters, state, x)
        return loss.mean(outputs, targets), outputs
