"""The loss and the metrics of one output: in a step's graph, and added up over an epoch."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from owl import maths
from owl._tracing.values import FLOAT64
from owl._util.containers import flatten, map_leaves
from owl.algodiff import stop_gradient, vmap
from owl.backends._protocol import Shape
from owl.neural._fit import weighting
from owl.neural._fit.extent import Extent
from owl.neural._fit.history import VALIDATION
from owl.neural._fit.losses import Loss, Measure, as_loss, decisions
from owl.neural._fit.ranks import Ranks
from owl.neural._fit.streams import Batch
from owl.neural._fit.tally import Tally
from owl.neural._layers.activations import Sigmoid, Softmax
from owl.neural._layers.blocks import Function
from owl.neural._layers.routing import last_of
from owl.neural._model import Model
from owl.optimise._dtypes import cast

Metrics = str | Measure | Sequence[str | Measure] | Mapping[str, str | Measure] | None

_INCLUDED = {
    "cross_entropy": (Softmax(), Function(maths.softmax)),
    "binary_cross_entropy": (Sigmoid(), Function(maths.sigmoid)),
}


class Part(NamedTuple):
    """What a step's graph must know about a rank's part of a batch, for one head."""

    own: int
    joint: int
    is_mean: bool  # whether the loss is a mean over samples
    start: int | None = None  # if the loss must see all ranks' samples: where this one's begin


class Measured(NamedTuple):
    """What a head has found in a batch, on all ranks together."""

    samples: float
    counted: float  # how many samples or steps have any weight in the loss
    totals: list[float]  # of each measure
    weights: list[float]  # behind each total


class Head:
    """Measures the output at some `index`. Its first measure is the loss.

    Built-in measures are means, which are added up batch by batch. The user's metrics may be
    anything, such as R², so they get all the samples at once.
    """

    factor: float | None = None  # of its loss in the whole; None if it has only metrics
    class_table: Any = None

    def __init__(
        self, model: Model, ranks: Ranks, index: int, loss: Loss, metrics: Metrics
    ) -> None:
        self.model, self.ranks, self.index, self.loss = model, ranks, index, loss
        self._sizes = model.outputs.shapes[index]
        name, is_named = model.outputs.names[index], isinstance(model.output_shape, dict)
        self.prefix = "" if model.outputs.is_single else f"{'' if is_named else 'output_'}{name}_"
        self.names = ["loss"]
        self.pooled: dict[str, Measure] = {}
        self.users_metrics: dict[str, Any] = {}
        self.accuracies: list[str] = []
        self._means: dict[str, Callable[[Any, Any], tuple[Any, Any]]] = {}
        self._require_logits(loss)
        if metrics is None:
            metrics = ["accuracy"] if loss.classifies else []
        elif isinstance(metrics, str) or callable(metrics):
            metrics = [metrics]
        named = metrics.items() if isinstance(metrics, Mapping) else [(None, m) for m in metrics]
        for given, metric in named:
            self._add_metric(given, metric)

    def _add_metric(self, given: str | None, metric: str | Measure) -> None:
        measure = None if metric == "accuracy" else as_loss(metric, "metric")
        name = given or (measure.name if measure else "accuracy")
        if not isinstance(name, str) or f"{self.prefix}{name}".startswith(VALIDATION):
            raise ValueError(
                f"a metric is called {name!r}, but its name must be a string that doesn't "
                f"start with {VALIDATION!r}"
            )
        if name in self.names:
            raise ValueError(f"two measures are called {name!r}; pass a dict to name the metrics")
        self.names.append(name)
        if measure is None:
            self._means[name] = functools.partial(decisions, self.loss)
            self.accuracies.append(name)
        elif measure.is_stock:
            self._means[name] = functools.partial(_values, measure, self.loss)
            self._require_logits(measure)
        else:
            self.pooled[name], self.users_metrics[name] = measure, metric

    def _require_logits(self, loss: Loss) -> None:
        last = last_of(self.model.root, self.model.outputs.paths[self.index])
        if loss.classifies and last in _INCLUDED.get(loss.name, ()):
            raise ValueError(
                f"{loss.name} takes logits, but the network ends in {last!r}; leave that layer "
                "out, and apply it to the predictions"
            )
        if loss.classifies and loss.name == "cross_entropy" and not self._sizes:
            raise ValueError(  # the samples would pass for classes
                f"{loss.name} needs an output for each class; for one, use binary_{loss.name}"
            )

    def outputs_in(self, outputs: Sequence[Any]) -> Any:
        """Pick this head's from a list that has something for each output."""
        return outputs[self.index]

    def targets_in(self, batch: Batch) -> Any:
        """Pick this head's targets. A single array of them may serve all outputs."""
        return batch.targets[self.index if len(batch.targets) > 1 else 0]

    def mask_in(self, masks: Sequence[Any]) -> Any:
        """Pick this head's mask."""
        return masks[self.index]

    def extent(self, batch: Batch) -> Extent:
        """Tell how many samples the loss must see together."""
        shape: Shape = (0, *batch.shapes[self.index])
        return self.loss.extent(self.targets_in(batch), shape, self.model.dtype)

    def operands(self, batch: Batch) -> tuple[Part, Any, Any]:
        """Find what `judged` needs of a batch: its part, its targets and their weights."""
        targets, weights = self.targets_in(batch), batch.weights[self.index]
        if self.factor is None:
            return Part(batch.own, batch.joint, True), None, None
        if self.class_table is not None:
            shape = (len(targets), *batch.shapes[self.index])
            by_class = weighting.class_weights(self.class_table, self.loss, targets, shape)
            weights = weighting.product(weights, by_class)
        is_mean = self.extent(batch) is Extent.SAMPLE
        if is_mean or self.ranks.size == 1:
            return Part(batch.own, batch.joint, is_mean), targets, weights
        arrays, structure = flatten(targets)
        parts = self.ranks.from_each([array[: batch.own] for array in arrays])
        start = sum(len(part[0]) for part in parts[: self.ranks.rank])
        targets = structure.fill(map(np.concatenate, zip(*parts, strict=True)))
        return Part(batch.own, batch.joint, False, start), targets, weights

    def judged(self, part: Part, outputs: Any, mask: Any, targets: Any, weights: Any) -> Any:
        """Compute this rank's loss, within a graph.

        If all count alike, that is their mean. Otherwise it is three figures, in units of samples:
        the weighted total, the total weight, and how many have any weight.
        """
        if self.factor is None:
            return ()
        if part.start is not None:
            outputs = map_leaves(functools.partial(self._of_all_ranks, part), outputs)
        is_by_sample = mask is None and getattr(weights, "ndim", 0) == 1
        weights = weighting.product(weights, mask)
        if weights is not None:
            if not part.is_mean:
                raise ValueError(
                    f"the loss {self.loss.name} is no mean over samples, so weights and masks "
                    "can't apply to it. Have it return a loss for each sample or step, which "
                    "depends on no other; or, to do without a mask, end the network with EndMask()"
                )
            targets = map_leaves(lambda array: weighting.cleared(array, weights), targets)
        losses = self.loss.each(outputs, targets)
        if is_by_sample and not self._is_for_each(maths.shape(losses), len(weights)):
            losses = vmap(self._of_one_sample)(outputs, targets)
        weights = weighting.product(weights, self.loss.counted(targets))
        varies = part.is_mean and None in self._sizes[: max(len(maths.shape(losses)) - 1, 0)]
        if weights is None and not varies:
            return (maths.average(losses),)
        return self._weighed(part.own, losses, weights, f"the loss {self.loss.name}")

    def _is_for_each(self, shape: Shape, count: int) -> bool:
        """Tell whether losses surely have an axis of samples, which the user's mean takes away."""
        may_be_another = count in self._sizes and len(shape) <= len(self._sizes)
        is_sure = self.loss.is_stock or None in self._sizes or not may_be_another
        return is_sure and shape[:1] == (count,)

    def _of_all_ranks(self, part: Part, outputs: Any) -> Any:
        # A rank without samples has a spare one, so that it takes part in the reverse pass.
        start = part.start or 0
        before, after = (
            np.zeros((count, *outputs.shape[1:]), outputs.dtype)
            for count in (start, part.joint - start - part.own)
        )
        placed = maths.concatenate([before, outputs * (part.own > 0), after])[: part.joint]
        return self.ranks.traced_total(placed)

    def _of_one_sample(self, outputs: Any, targets: Any) -> Any:
        return self.loss.mean(
            *map_leaves(lambda x: maths.reshape(x, (1, *x.shape)), (outputs, targets))
        )

    def _weighed(self, own: int, values: Any, weights: Any, name: str) -> tuple[Any, Any, Any]:
        """Add up a measure's values. Along an axis that may vary, each step counts as a sample."""
        pairs = zip(values.shape[1:], self._sizes, strict=False)
        units = own * math.prod(size for size, declared in pairs if declared is None)
        if weights is None:
            is_right = type(values) is np.ndarray and values.dtype == bool
            mean = np.count_nonzero(values) / values.size if is_right else maths.average(values)
            return units * mean, units, units
        weights = cast(weighting.fitted(weights, values, name), FLOAT64)
        values = cast(values, self.model.dtype)
        if further := tuple(range(weights.ndim, values.ndim)):
            values = maths.average(values, further)
        terms = cast(maths.where(weights > 0, values, 0), FLOAT64) * weights
        means = map(maths.average, (terms, weights, cast(weights > 0, FLOAT64)))
        total, weight, count = (units * mean for mean in means)
        return total, weight, count

    def own_share(self, part: Part, figures: Sequence[Any], seen: Any) -> Any:
        """Turn what `judged` returned into this rank's term of what a step minimises.

        The total is divided by the mean weight of all that the run has `seen`. The batch's own
        would cancel much of a rare sample's weight, and all of it in a batch of one.
        """
        if len(figures) == 1:
            return figures[0] * (part.own / part.joint)
        total, *sizes = figures
        sizes = stop_gradient(np.stack([cast(size, FLOAT64) for size in sizes]))
        sizes = self.ranks.traced_total(sizes) if self.ranks.size > 1 else sizes
        weight, count = seen + sizes
        divisor = maths.where(sizes[1] > 0, sizes[1] * weight, 1) / maths.where(count > 0, count, 1)
        return cast(total / divisor, self.model.dtype)

    def measured(self, batch: Batch, figures: Sequence[Any], outputs: Any, mask: Any) -> Measured:
        """Measure a batch on all ranks, given what `judged` returned on this one."""
        own, targets = batch.own, self.targets_in(batch)
        if not figures:  # the head has only metrics
            figures = 0, own, 0
        elif len(figures) == 1:
            figures = own * float(figures[0]), own, own
        found = [own, figures[2], figures[0], figures[1]]
        for name in self.names[1:]:
            if name in self.pooled:
                found += [0, own if mask is None else np.count_nonzero(mask[:own])]
            else:
                values, counted = self._means[name](outputs, targets)
                weights = weighting.product(batch.weights[self.index], mask, counted)
                found += self._weighed(own, values, weights, name)[:2]
        found = self.ranks.total([own and float(figure) for figure in found])
        return Measured(found[0], found[1], found[2::2], found[3::2])

    def count(self, tally: Tally, batch: Batch, found: Measured, outputs: Any, mask: Any) -> None:
        """Add a batch to a tally."""
        tally.add([found.samples, *found.totals], found.weights)
        if self.pooled:
            targets = self.targets_in(batch)
            if (counted := self.loss.counted(targets)) is not None:  # as the user gave them
                targets = np.where(counted, targets, self.loss.ignore)
            tally.keep(outputs, targets, batch.own, mask)

    def means(self, tally: Tally) -> dict[str, float]:
        """Find the measures that need only the tally's sums."""
        return {
            name: total / count if count else 0.0 if name == "loss" else math.nan
            for name, total, count in zip(self.names, tally.sums[1:], tally.counts, strict=True)
            if name not in self.pooled
        }

    def measures(self, tally: Tally, is_loss_whole: bool = False) -> dict[str, float]:
        """Find all the measures. The loss too may be taken on all the samples at once."""
        found = {}
        if is_loss_whole or self.pooled:
            tally.gather(self.ranks)
            if self.ranks.rank == 0:
                found = {"loss": float(self.loss.mean(*tally.joined()))} if is_loss_whole else {}
                for name, metric in self.pooled.items():
                    # A checkpoint may have only the total over its epoch's first batches.
                    place, rows = self.names.index(name), sum(len(y) for y, _ in tally.kept)
                    total = tally.sums[1 + place] + (rows and rows * float(metric(*tally.joined())))
                    found[name] = total / tally.counts[place] if tally.counts[place] else math.nan
            found = self.ranks.from_first(found)
        found = self.means(tally) | found
        return {name: found[name] for name in self.names}


def _values(metric: Loss, loss: Loss, outputs: Any, targets: Any) -> tuple[Any, Any]:
    """Compute a built-in loss as a metric, and tell which values count, given another's targets."""
    counted = loss.counted(targets)
    targets = targets if counted is None else np.where(counted, targets, 0)
    targets = metric.targets(targets, outputs.shape, outputs.dtype)
    return metric.compute(outputs, targets), weighting.product(counted, metric.counted(targets))
