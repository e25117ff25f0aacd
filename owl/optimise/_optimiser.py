"""What all optimisers share: nested parameters, the rate, clipping and penalties."""

import functools
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from owl import maths
from owl._handle.handle import wrap
from owl._handle.operands import as_data, as_inexact
from owl._tracing.values import FLOAT64
from owl._util import records
from owl._util.containers import Structure, flatten
from owl._util.ranges import NON_NEGATIVE, POSITIVE
from owl.optimise._dtypes import cast, dtype_of
from owl.optimise._schedules import Rate, rate_at, settle_rate


@dataclass(frozen=True)
class Optimiser:
    """The base of the optimisers. One holds only settings, and its methods are pure functions.

    A gradient is clipped by value, then by norm, and then gains the slopes of the penalties.

    Parameters
    ----------
    rate : float or callable
        The learning rate, or a schedule: a function of the number of steps taken so far.
    clip_value : float, optional
        The largest magnitude of an element of the gradient.
    clip_norm : float, optional
        The largest Euclidean norm of all the gradients together.
    l1 : float, optional
        Adds ``l1 * sum(abs(w))`` to the objective, for every parameter w.
    l2 : float, optional
        Adds ``l2 / 2 * sum(w**2)``, as PyTorch's ``weight_decay`` does.

    Examples
    --------
    >>> optimiser = owl.optimise.SGD(0.5, clip_norm=1.0)
    >>> w = {"position": np.zeros(2)}
    >>> w, state = optimiser.update(w, {"position": np.array([3.0, 4.0])}, optimiser.init(w))
    >>> w
    {'position': array([-0.3, -0.4])}
    """

    rate: Rate
    _: KW_ONLY
    clip_value: float | None = None
    clip_norm: float | None = None
    l1: float = 0.0
    l2: float = 0.0

    def __post_init__(self) -> None:
        settle_rate(self)
        NON_NEGATIVE.settle(self, "l1", "l2")
        for limit in ("clip_value", "clip_norm"):
            if getattr(self, limit) is not None:
                POSITIVE.settle(self, limit)

    def init(self, parameters: Any) -> dict[str, Any]:
        """Make the state for the first step.

        Parameters
        ----------
        parameters : array, or nested lists, tuples, dicts and dataclasses of arrays
            What is to be optimised.

        Returns
        -------
        dict
            ``"step"``, the number of steps taken, and the method's moments, each nested like the
            parameters.
        """
        weights, structure = _weights("init", parameters)
        return {"step": np.int64(0)} | {
            name: structure.fill(maths.zeros(w.shape, dtype=dtype_of(w)) for w in weights)
            for name in self._moments()
        }

    def update(
        self, parameters: Any, gradients: Any, state: dict[str, Any], *, rate: Any = None
    ) -> tuple[Any, dict[str, Any]]:
        """Take one step downhill. It can be compiled and differentiated, and changes no argument.

        Parameters
        ----------
        parameters, gradients : array, or nested lists, tuples, dicts and dataclasses of arrays
            The present point, and the gradient there.
        state : dict
            From `init`, or from the previous step.
        rate : float, optional
            The rate for this step, in place of the optimiser's own.

        Returns
        -------
        parameters
            The next point, in the same dtypes.
        state : dict
            For the next step.
        """
        names = self._moments()
        if not isinstance(state, dict) or state.keys() != {"step", *names}:
            raise ValueError(
                f"update: the state must come from init or update of this {type(self).__name__}; "
                "the arguments are (parameters, gradients, state)"
            )
        weights, structure = _weights("update", parameters)
        slopes = self._clipped(_matching(weights, structure, gradients, "the gradients"))
        moments = [_matching(weights, structure, state[name], "the state") for name in names]
        step = state["step"]
        rate = cast(rate_at(self.rate, step) if rate is None else rate, FLOAT64)
        if maths.shape(rate):
            raise ValueError(
                f"update: the rate has shape {maths.shape(rate)}, but must be a number"
            )
        count = cast(step + 1, FLOAT64)
        results = [
            self._advance(w, self._penalised(w, g), rate, count, *own)
            for w, g, *own in zip(weights, slopes, *moments, strict=True)
        ]
        moved, *new = (structure.fill(row[i] for row in results) for i in range(1 + len(names)))
        return moved, {"step": step + 1, **dict(zip(names, new, strict=True))}

    def _clipped(self, gradients: list[Any]) -> list[Any]:
        if self.clip_value is not None:
            bound = self.clip_value
            gradients = [maths.clip_by_value(g, -bound, bound) for g in gradients]
        if self.clip_norm is not None and gradients:
            norm = functools.reduce(maths.hypot, map(maths.l2norm, gradients))
            scale = self.clip_norm / maths.max2(norm, self.clip_norm)
            gradients = [g * cast(scale, dtype_of(g)) for g in gradients]
        return gradients

    def _penalised(self, w: Any, g: Any) -> Any:
        g = g + self.l1 * maths.signum(w) if self.l1 else g
        return g + self.l2 * w if self.l2 else g

    def _moments(self) -> tuple[str, ...]:
        """Name the arrays that the method keeps for each parameter."""
        raise TypeError("Optimiser is only a base class; use one such as SGD or Adam")

    def _advance(self, w: Any, g: Any, rate: Any, count: Any, *moments: Any) -> tuple[Any, ...]:
        """Return one parameter and its moments after step number `count`, which starts at 1."""
        raise NotImplementedError


def _weights(caller: str, parameters: Any) -> tuple[list[Any], Structure]:
    leaves, structure = flatten(parameters, records.parameters)
    values = [as_inexact(as_data(leaf)) for leaf in leaves]
    if any(dtype_of(value).kind == "c" for value in values):
        raise TypeError(f"{caller}: a parameter is complex; keep its two parts in real arrays")
    return [cast(value, dtype_of(value)) for value in values], structure


def _matching(weights: list[Any], structure: Structure, tree: Any, name: str) -> list[Any]:
    """List the leaves of something that is nested and shaped like the parameters."""
    leaves = [
        x if x is None else wrap(as_data(x)) for x in structure.leaves_of(tree, f"update: {name}")
    ]
    for w, leaf in zip(weights, leaves, strict=True):
        if leaf is None or dtype_of(leaf).kind == "c":
            raise TypeError(f"update: {name} must hold real numbers for every parameter")
        if maths.shape(leaf) != w.shape:
            raise ValueError(
                f"update: a parameter has shape {w.shape}, but its part of {name} has "
                f"{maths.shape(leaf)}"
            )
    return [cast(leaf, dtype_of(w)) for w, leaf in zip(weights, leaves, strict=True)]
