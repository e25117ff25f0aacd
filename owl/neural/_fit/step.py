"""One step of training, compiled whole: the gradient, its sum over ranks, and the update."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from owl import maths
from owl._jit import MOST_SIGNATURES
from owl._util.containers import Structure, flatten
from owl._util.ranges import NON_NEGATIVE
from owl.algodiff import grad
from owl.backends._native.elementwise import SingularityWarning
from owl.neural._fit.objective import Objective, Tally
from owl.neural._fit.ranks import Ranks
from owl.neural._fit.streams import Batch
from owl.neural._model import Arrays, Weights, compiled, drawing_from
from owl.optimise import Optimiser


def diverged(what: str, steps: int) -> FloatingPointError:
    """Make the error for numbers that are no longer finite."""
    return FloatingPointError(
        f"fit: {what} after {steps} steps. Look for NaN or inf in the data, or lower the rate, or "
        "give the optimiser a clip_norm. Any checkpoint is as it was before"
    )


def all_finite(arrays: list[Any]) -> bool:
    """Tell whether some arrays are free of NaN and inf."""
    return all(np.isfinite(array).all() for array in arrays)


class Stepper:
    """Holds the weights and the optimiser's state in one list, which is the quickest to pass."""

    def __init__(
        self, objective: Objective, optimiser: Optimiser, weights: Weights, moments: Arrays
    ) -> None:
        self._objective, self._optimiser = objective, optimiser
        self._structure = flatten((weights.parameters, weights.state, moments))[1]
        make = functools.partial(_compiled_step, objective, optimiser, self._structure)
        self._compiled = functools.lru_cache(MOST_SIGNATURES)(make)

    def load(self, weights: Weights, moments: Arrays) -> None:
        """Take over what the steps change."""
        leaves = self._structure.leaves_of((weights.parameters, weights.state, moments), "the run")
        self._arrays = list(map(np.asarray, leaves))
        self._seed, self.steps = weights.seed, weights.steps
        self._first_step = weights.steps - int(moments["step"])
        rank = self._objective.ranks.rank
        self._stream = int(np.random.default_rng([weights.seed, rank, 2]).integers(2**62))

    def unload(self) -> tuple[Weights, Arrays]:
        """Return the weights and the optimiser's state, if they are finite."""
        if not all_finite(self._arrays):
            raise diverged("the weights or their moments are not finite", self.steps)
        parameters, state, moments = self._structure.fill(self._arrays)
        return Weights(parameters, state, self._seed, self.steps), moments

    def step(self, batch: Batch, tally: Tally) -> None:
        """Learn from a batch, and add it to a tally."""
        rate = self._optimiser.rate
        if callable(rate):  # outside the graph, so that it may be any Python function
            rate = float(rate(self.steps - self._first_step))
            NON_NEGATIVE.read("fit", "the schedule's rate", rate)
        key = np.array([self._stream, self.steps])
        targets, own = self._objective.targets_for_loss(batch)
        try:
            value, outputs, *arrays = self._compiled(batch.own, batch.joint, own and own.start)(
                batch.x, targets, np.array(rate), key, *self._arrays
            )
        except SingularityWarning as warning:  # the user has made it an error
            raise diverged("the gradient met NaN or inf", self.steps) from warning
        sums = self._objective.sums(batch, value, outputs)
        if not math.isfinite(sums[1]):
            raise diverged(f"the loss is {str(sums[1]).replace('nan', 'NaN')}", self.steps)
        self._arrays, self.steps = list(map(np.asarray, arrays)), self.steps + 1
        self._objective.count(tally, batch, sums, outputs)


def _compiled_step(
    objective: Objective,
    optimiser: Optimiser,
    structure: Structure,
    own: int,
    joint: int,
    start: int | None,
) -> Callable[..., list[Any]]:
    """Make the step for a rank that has `own` of the `joint` samples in a batch.

    If the loss must see them all, then this rank's are those from `start` on.
    """
    rows = None if start is None else slice(start, start + own)
    ranks, share = objective.ranks, own / joint

    def combine(average: Any) -> Any:
        return ranks.traced_total(average * share) if ranks.size > 1 else average

    def own_share_of_loss(parameters: Arrays, state: Arrays, x: Any, targets: Any) -> Any:
        with objective.model.in_step(parameters):
            outputs, state = objective.model.train(parameters, state, x, joint, combine)
            value = objective.loss_of(outputs, targets, rows)
        return value * share, (value, outputs, state)

    def step(x: Any, targets: Any, rate: Any, key: Any, *arrays: Any) -> list[Any]:
        parameters, state, moments = structure.fill(arrays)
        with drawing_from(key):
            gradients, aux = grad(own_share_of_loss, has_aux=True)(parameters, state, x, targets)
        value, outputs, state = aux
        if ranks.size > 1:
            gradients = _summed(gradients, ranks)
        parameters, moments = optimiser.update(parameters, gradients, moments, rate=rate)
        return [value, outputs, *flatten((parameters, state, moments))[0]]

    is_ours = type(optimiser).__module__.startswith("owl.")
    return compiled(step, "the training step", objective.traced_code + [optimiser] * (not is_ours))


def _summed(gradients: Arrays, ranks: Ranks) -> Arrays:
    """Add up the ranks' gradients, in one message."""
    flat = list(map(maths.flatten, gradients.values()))
    pieces = maths.split(ranks.traced_total(maths.concatenate(flat)), list(map(len, flat)))
    pairs = zip(gradients.items(), pieces, strict=True)
    return {name: maths.reshape(piece, own.shape) for (name, own), piece in pairs}
