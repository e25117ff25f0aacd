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
from owl.neural._fit.heads import Part
from owl.neural._fit.objective import Objective
from owl.neural._fit.ranks import Ranks
from owl.neural._fit.streams import Batch
from owl.neural._fit.tally import Tally
from owl.neural._layers.scope import PARAMETERS, STATE
from owl.neural._model import Arrays, Training, Weights, compiled, drawing_from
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


Moving = dict[str, list[str]]  # the names of the weights that aren't frozen, by kind


class Stepper:
    """Holds the weights and the optimiser's state in one list, which is the quickest to pass.

    Frozen weights follow the others. A step reads them, but doesn't return them.
    """

    def __init__(
        self,
        objective: Objective,
        optimiser: Optimiser,
        moving: Moving,
        weights: Weights,
        moments: Arrays,
    ) -> None:
        self._objective, self._optimiser, self._moving = objective, optimiser, moving
        self._structure = flatten(self._divided(weights, moments))[1]
        make = functools.partial(_compiled_step, objective, optimiser, self._structure)
        self._compiled = functools.lru_cache(MOST_SIGNATURES)(make)

    def _divided(self, weights: Weights, moments: Arrays) -> tuple[Any, Any]:
        kinds = {PARAMETERS: weights.parameters, STATE: weights.state}
        moving = [{name: kinds[kind][name] for name in self._moving[kind]} for kind in kinds]
        frozen = [
            {name: array for name, array in arrays.items() if name not in taken}
            for arrays, taken in zip(kinds.values(), moving, strict=True)
        ]
        return (*moving, moments), frozen

    def load(self, weights: Weights, moments: Arrays, seen: list[list[float]]) -> None:
        """Take over what the steps change."""
        _, frozen = divided = self._divided(weights, moments)
        leaves = list(map(np.asarray, self._structure.leaves_of(divided, "the run")))
        count = len(leaves) - sum(map(len, frozen))
        self._arrays, self._frozen = leaves[:count], leaves[count:]
        self._weights, self.steps, self._seen = weights, weights.steps, np.array(seen, np.float64)
        self._first_step = weights.steps - int(moments["step"])
        rank = self._objective.ranks.rank
        self._stream = int(np.random.default_rng([weights.seed, rank, 2]).integers(2**62))

    def unload(self) -> tuple[Weights, Arrays, list[list[float]]]:
        """Return what `load` took, as it is by now, if it is finite."""
        if not all_finite(self._arrays):
            raise diverged("the weights or their moments are not finite", self.steps)
        (parameters, state, moments), _ = self._structure.fill(self._arrays + self._frozen)
        old = self._weights
        weights = Weights(old.parameters | parameters, old.state | state, old.seed, self.steps)
        return weights, moments, self._seen.tolist()

    def step(self, batch: Batch, tallies: list[Tally]) -> None:
        """Learn from a batch, and add it to the tallies."""
        objective, rate = self._objective, self._optimiser.rate
        if callable(rate):  # outside the graph, so that it may be any Python function
            rate = float(rate(self.steps - self._first_step))
            NON_NEGATIVE.read("fit", "the schedule's rate", rate)
        key = np.array([self._stream, self.steps])
        parts, operands = objective.operands(batch)
        try:
            (figures, outputs, masks), *arrays = self._compiled(parts)(
                batch.x, operands, self._seen, np.array(rate), key, *self._arrays, *self._frozen
            )
        except SingularityWarning as warning:  # the user has made it an error
            raise diverged("the gradient met NaN or inf", self.steps) from warning
        found = objective.measured(batch, figures, outputs, masks)
        if not math.isfinite(loss := sum([own.totals[0] for own in found])):
            raise diverged(f"the loss is {str(loss).replace('nan', 'NaN')}", self.steps)
        if any(own.counted for own in found):
            self._arrays = list(map(np.asarray, arrays))
        else:  # momentum and weight decay would move the weights, so the optimiser sits it out
            self._first_step += 1
        self.steps += 1
        for i, own in enumerate(found):
            self._seen[i, 0] += own.weights[0]
            self._seen[i, 1] += own.counted
        objective.count(tallies, batch, found, outputs, masks)


def _compiled_step(
    objective: Objective, optimiser: Optimiser, structure: Structure, parts: tuple[Part, ...]
) -> Callable[..., Any]:
    """Make the step for a rank's part of a batch."""
    model, ranks, share = objective.model, objective.ranks, parts[0].own / parts[0].joint

    def combine(average: Any) -> Any:
        return ranks.traced_total(average * share) if ranks.size > 1 else average

    def own_share_of_loss(
        parameters: Arrays, state: Arrays, frozen: list[Arrays], x: Any, operands: Any, seen: Any
    ) -> Any:
        training = Training(parts[0].joint, combine, frozenset(frozen[1]))
        with model.in_step(parameters := parameters | frozen[0]):
            result = model.run(parameters, state | frozen[1], x, training)
            figures = objective.judged(parts, result, operands)
        terms = [
            head.factor * head.own_share(parts[i], figures[i], seen[i])
            for i, head in enumerate(objective.heads)
            if head.factor is not None
        ]
        state = {name: result.state[name] for name in state}
        return sum(terms[1:], terms[0]), (state, (figures, result.outputs, result.masks))

    def step(x: Any, operands: Any, seen: Any, rate: Any, key: Any, *arrays: Any) -> Any:
        (parameters, state, moments), frozen = structure.fill(arrays)
        with drawing_from(key):
            gradients, (state, report) = grad(own_share_of_loss, has_aux=True)(
                parameters, state, frozen, x, operands, seen
            )
        if ranks.size > 1:
            gradients = _summed(gradients, ranks)
        parameters, moments = optimiser.update(parameters, gradients, moments, rate=rate)
        return report, *flatten((parameters, state, moments))[0]

    is_ours = type(optimiser).__module__.startswith("owl.")
    code = objective.traced_code + [optimiser] * (not is_ours)
    return compiled(step, "the training step", code, model.inputs.varies)


def _summed(gradients: Arrays, ranks: Ranks) -> Arrays:
    """Add up the ranks' gradients, in one message."""
    flat = list(map(maths.flatten, gradients.values()))
    pieces = maths.split(ranks.traced_total(maths.concatenate(flat)), list(map(len, flat)))
    pairs = zip(gradients.items(), pieces, strict=True)
    return {name: maths.reshape(piece, own.shape) for (name, own), piece in pairs}
