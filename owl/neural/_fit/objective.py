"""What a run measures: a loss and some metrics for each output, and the sum of the losses."""

import dataclasses
import functools
import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from owl import maths
from owl._jit import MOST_SIGNATURES
from owl._util.containers import map_leaves
from owl._util.ranges import NON_NEGATIVE
from owl.backends._protocol import Shape
from owl.neural._fit import weighting
from owl.neural._fit.extent import Extent
from owl.neural._fit.heads import Head, Measured, Part
from owl.neural._fit.losses import as_loss
from owl.neural._fit.pairing import examine_nested
from owl.neural._fit.ranks import Ranks
from owl.neural._fit.streams import Batch
from owl.neural._fit.tally import Tally
from owl.neural._model import Arrays, Model, Result, Weights, compiled, drawing_from

_TRIAL_OUTPUTS = 1 << 16

_NO_LOSS = as_loss(maths.sub, "metric")  # which only takes the targets as they are


class _JointHead(Head):
    """The user's one loss of all the outputs, which it gets nested, like their targets."""

    def __init__(self, model: Model, ranks: Ranks, function: Callable[[Any, Any], Any]) -> None:
        def compute(outputs: Any, targets: Any) -> Any:
            return function(*map_leaves(maths.copy, (outputs, targets)))  # it may write to them

        loss = dataclasses.replace(as_loss(function), compute=compute)
        super().__init__(model, ranks, 0, loss, [])
        self.prefix, self._function = "", function
        self._extents: dict[Any, Extent] = {}

    def outputs_in(self, outputs: Sequence[Any]) -> Any:
        return self.model.outputs.nested(outputs)

    def targets_in(self, batch: Batch) -> Any:
        is_shared = len(batch.targets) < len(batch.shapes)
        return batch.targets[0] if is_shared else self.outputs_in(batch.targets)

    def mask_in(self, masks: Sequence[Any]) -> Any:
        if any(mask is not None for mask in masks):
            raise ValueError(
                f"the loss {self.loss.name} is of all the outputs, so a mask can't apply to it; "
                "give each output a loss of its own, or end the network with EndMask()"
            )

    def extent(self, batch: Batch) -> Extent:
        key = *batch.shapes, *(t is not None and (t.shape[1:], t.dtype) for t in batch.targets)
        if key not in self._extents:
            outputs = self.outputs_in([np.empty((0, *s), self.model.dtype) for s in batch.shapes])
            loss, arrays = self.loss, (outputs, self.targets_in(batch))
            self._extents[key] = examine_nested(loss.name, loss.compute, self._function, *arrays)
        return self._extents[key]


def _is_one_list(metrics: Any) -> bool:
    """Tell the metrics for all outputs from a tuple with those for each."""
    is_nested = (item is None or isinstance(item, list | tuple | Mapping) for item in metrics)
    return not isinstance(metrics, tuple) and not any(is_nested)


def _is_of_numbers(option: Any) -> bool:
    """Tell weights, by their samples or their classes, from a container of such weights."""
    return all(isinstance(item, numbers.Real | np.bool_) for item in option)


def _holds_arrays(y: Any) -> bool:
    return isinstance(y, Mapping) or (isinstance(y, list | tuple) and not _is_of_numbers(y))


class Objective:
    """The heads of a model. With several outputs, ``"loss"`` is the weighted sum of theirs."""

    def __init__(
        self,
        model: Model,
        ranks: Ranks,
        loss: Any,
        metrics: Any = None,
        loss_weights: Any = None,
        class_weight: Any = None,
    ) -> None:
        self.model, self.ranks, ports = model, ranks, model.outputs
        # The user's layers, losses and metrics, by what an error would call them.
        self.users_code = dict(model.users_code)
        self.heads: list[Head] = []
        self._is_joint = not ports.is_single and callable(loss) and not as_loss(loss).is_stock
        if self._is_joint:
            if loss_weights is not None or class_weight is not None:
                raise ValueError("loss_weights and class_weight need a loss for each output")
            self._add(_JointHead(model, ranks, loss), loss, 1.0)
        losses = ports.spread(None if self._is_joint else loss, "loss", lambda _: False)
        factors = ports.spread(loss_weights, "loss_weights", lambda _: False)
        for i, own in enumerate(ports.spread(metrics, "metrics", _is_one_list)):
            if losses[i] is not None or ports.is_single:
                head = Head(model, ranks, i, as_loss(losses[i]), own)
                self._add(head, losses[i], 1.0 if factors[i] is None else factors[i])
            elif own:
                self.heads.append(Head(model, ranks, i, _NO_LOSS, own))
        if all(head.factor is None for head in self.heads):
            raise ValueError("the loss is None for every output")
        self.traced_code = list(self.users_code.values())
        for head in self.heads:
            for name, metric in head.users_metrics.items():
                self.users_code[f"the metric {head.prefix}{name}"] = metric
        self._weigh_classes(class_weight)
        self.names = list(self._named([dict.fromkeys(head.names, 0.0) for head in self.heads]))
        self._judge = functools.lru_cache(MOST_SIGNATURES)(self._compiled_judge)

    def _add(self, head: Head, loss: Any, factor: Any) -> None:
        head.factor = NON_NEGATIVE.read("loss_weights", "a weight", factor)
        self.heads.append(head)
        if not head.loss.is_stock:
            self.users_code[f"the {head.prefix}loss"] = loss

    def _weigh_classes(self, given: Any) -> None:
        if given is None:
            return
        tables = self.model.outputs.spread(given, "class_weight", _is_of_numbers)
        for head in self.heads:
            table, loss = tables[head.index], head.loss
            has_classes = head.factor is not None and (loss.classifies or not loss.is_stock)
            if table is not None and has_classes:
                width = (1, *self.model.outputs.shapes[head.index])[-1]
                head.class_table = weighting.class_table(table, loss, width)
        if all(head.class_table is None for head in self.heads):
            raise ValueError("class_weight needs a loss for classes; pass a sample_weight instead")

    @property
    def identity(self) -> dict[str, Any]:
        """The settings that must stay the same, between ranks and for resuming."""
        trained = [head for head in self.heads if head.factor is not None]
        factors = [head.factor for head in trained]
        tables = [None if x.class_table is None else x.class_table.tolist() for x in trained]
        return {
            "loss": ", ".join(repr(head.loss) for head in trained),
            "list of measures": self.names,
            "list of loss weights": None if set(factors) == {1} else factors,
            "list of class weights": tables if any(tables) else None,
        }

    def targets_among(self, y: Any) -> list[Any]:
        """List the targets for each output, or else the one array that serves them all."""
        ports = self.model.outputs
        is_named = isinstance(ports.nest, dict)
        if ports.is_single or not (hasattr(y, "keys") if is_named else _holds_arrays(y)):
            return [y]
        needed = {head.index for head in self.heads[self._is_joint :]}
        is_needed = [i in needed for i in range(len(ports.shapes))]
        found = ports.flat(y, "y", is_needed)
        if all(targets is None for targets in found):
            raise ValueError(f"y has no targets for any of the outputs, {ports.nest}")
        return [t if self._is_joint or is_needed[i] else None for i, t in enumerate(found)]

    def weights_among(self, sample_weight: Any) -> list[Any]:
        """List the samples' weights for each output, or None."""
        if self._is_joint and isinstance(sample_weight, tuple | Mapping):
            raise ValueError("with one loss for all the outputs, sample_weight must be one array")
        return self.model.outputs.spread(sample_weight, "sample_weight", _is_of_numbers)

    def prepared(self, y: list[Any], shapes: Sequence[Shape]) -> list[Any]:
        """Check and convert the targets of some samples, whose outputs have some shapes."""
        dtype = self.model.dtype
        if self._is_joint:
            return [t if t is None else _NO_LOSS.targets(t, t.shape, dtype) for t in y]
        found: list[Any] = [None] * len(shapes)
        for head in self.heads:
            given = y[head.index if len(y) > 1 else 0]
            try:
                shape = (len(given), *shapes[head.index])
                found[head.index] = head.loss.targets(given, shape, dtype)
            except ValueError as error:
                if head.prefix:
                    error.add_note(f"For the output {self.model.outputs.subscripts[head.index]}.")
                raise
        return found

    def operands(self, batch: Batch) -> tuple[tuple[Part, ...], list[Any]]:
        """Find what `judged` needs of a batch: what decides its graph, and the graph's inputs."""
        found = [head.operands(batch) for head in self.heads]
        return tuple([part for part, _, _ in found]), [(t, w) for _, t, w in found]

    def judged(self, parts: Sequence[Part], result: Result, operands: Sequence[Any]) -> Any:
        """Compute the figures of each head's loss, within a graph."""
        return tuple(
            head.judged(part, head.outputs_in(result.outputs), head.mask_in(result.masks), *given)
            for head, part, given in zip(self.heads, parts, operands, strict=True)
        )

    def measured(self, batch: Batch, figures: Any, outputs: Any, masks: Any) -> list[Measured]:
        """Measure a batch on all ranks, for `count`."""
        return [
            head.measured(batch, own, head.outputs_in(outputs), masks[head.index])
            for head, own in zip(self.heads, figures, strict=True)
        ]

    def count(
        self, tallies: list[Tally], batch: Batch, found: Any, outputs: Any, masks: Any
    ) -> None:
        """Add a batch to the heads' tallies."""
        for head, tally, own in zip(self.heads, tallies, found, strict=True):
            head.count(tally, batch, own, outputs[head.index], masks[head.index])

    def fresh_tallies(self) -> list[Tally]:
        """Start a tally for each head."""
        return [Tally() for _ in self.heads]

    def means(self, tallies: list[Tally]) -> dict[str, float]:
        """Find the measures that need only the tallies' sums."""
        return self._named(list(map(Head.means, self.heads, tallies)))

    def measures(self, tallies: list[Tally]) -> dict[str, float]:
        """Find all the measures."""
        return self._named(list(map(Head.measures, self.heads, tallies)))

    def _named(self, figures: list[dict[str, float]]) -> dict[str, float]:
        named = {"loss": 0.0}
        for head, own in zip(self.heads, figures, strict=True):
            if head.factor is not None:
                named["loss"] += head.factor * own["loss"]
            for name, figure in own.items():
                if name != "loss" or (head.prefix and head.factor is not None):
                    if head.prefix + name in named:
                        raise ValueError(f"two measures are called {head.prefix + name!r}")
                    named[head.prefix + name] = figure
        return named

    def evaluate(self, weights: Weights, batches: Iterable[Batch]) -> dict[str, float]:
        """Measure the network's predictions."""
        tallies, seed = self.fresh_tallies(), weights.seed % 2**62
        wholes = [_Whole(*pair, seed) for pair in zip(self.heads, tallies, strict=True)]
        for number, batch in enumerate(batches):
            parts, operands = self.operands(batch)
            key = np.array([seed, number])
            figures, outputs, masks = self._judge(parts)(*weights[:2], batch.x, operands, key)
            self.count(
                tallies, batch, self.measured(batch, figures, outputs, masks), outputs, masks
            )
            for whole, own in zip(wholes, figures, strict=True):
                whole.note(batch, outputs, is_plain=len(own) == 1)
        return self._named([whole.measures() for whole in wholes])

    def _compiled_judge(self, parts: tuple[Part, ...]) -> Callable[..., Any]:
        def judge(parameters: Arrays, state: Arrays, x: Any, operands: Any, key: Any) -> Any:
            with drawing_from(key), self.model.in_step(parameters):
                result = self.model.run(parameters, state, x)
                return self.judged(parts, result, operands), result.outputs, result.masks

        return compiled(judge, "the evaluation", self.traced_code, self.model.inputs.varies)


class _Whole:
    """Keeps a head's outputs in an evaluation, while its loss may need them all at once."""

    def __init__(self, head: Head, tally: Tally, seed: int) -> None:
        self._head, self._tally, self._seed = head, tally, seed
        self._is_needed = not head.loss.is_stock
        self._is_on_trial = False
        self._batches = self._size = 0
        self._shapes: set[tuple[Shape, ...]] = set()

    def note(self, batch: Batch, outputs: Any, is_plain: bool) -> None:
        """Take in a batch that the tally has counted."""
        head = self._head
        self._shapes.add(tuple(batch.shapes))
        self._is_needed &= is_plain
        if self._is_needed and head.model.outputs.varies:  # other sizes can't be joined
            self._is_needed = len(set().union(*head.ranks.from_each(self._shapes))) == 1
        if self._is_needed and not self._batches:
            extent = head.extent(batch)
            self._is_needed, self._is_on_trial = extent is not Extent.BATCH, extent is Extent.SAMPLE
        self._batches += 1
        if self._is_needed and not head.pooled:
            self._tally.keep(head.outputs_in(outputs), head.targets_in(batch), batch.own)
            self._size += batch.joint * sum(map(math.prod, batch.shapes))
        is_due = self._is_on_trial and self._batches > 1 and self._size > _TRIAL_OUTPUTS
        if self._is_needed and is_due:
            # Code may only look like a mean, so that is put to the test before it is trusted.
            losses = self.measures()["loss"], head.means(self._tally)["loss"]
            self._is_needed, self._is_on_trial = not math.isclose(*losses, rel_tol=1e-5), False

    def measures(self) -> dict[str, float]:
        """Find all the head's measures."""
        with drawing_from(np.array([self._seed, 2**62])):
            return self._head.measures(self._tally, self._is_needed and self._batches > 1)
