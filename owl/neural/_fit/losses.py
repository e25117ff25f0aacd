"""Losses. Each checks its targets and then computes, so that `fit` can compile the second alone."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from owl import maths
from owl._handle.operands import as_data, as_inexact
from owl._util.ranges import Range
from owl.backends._protocol import DType, Shape
from owl.neural._fit.extent import Extent
from owl.neural._fit.pairing import checked_metric, examine_loss
from owl.neural._fit.targets import (
    IGNORED,
    as_answers,
    as_classes,
    as_sides,
    as_they_are,
    as_values,
    with_shape,
)
from owl.optimise._dtypes import cast, dtype_of

Measure = Callable[[Any, Any], Any]

_LABEL = Range("an int", lambda x: abs(x) < 2**63, whole=True)
_SMOOTHING = Range("between 0 and 1", lambda x: 0 <= x <= 1)


@dataclass(frozen=True, repr=False)
class Loss:
    """A loss in its two parts."""

    name: str
    prepare: Callable[[str, Any, Shape, DType], Any]  # given the outputs' shape and dtype
    compute: Measure  # of outputs and prepared targets; its result is averaged
    classifies: bool = False
    # Given a batch of prepared targets, and the outputs' shape and dtype.
    extent: Callable[[Any, Shape, DType], Extent] = lambda *_: Extent.SAMPLE
    is_stock: bool = True  # and not the user's own function
    ignore: int | None = None
    smoothing: float = 0.0

    def __repr__(self) -> str:
        settings = [f"ignore={self.ignore}"] * (self.ignore is not None)
        settings += [f"smoothing={self.smoothing}"] * bool(self.smoothing)
        return f"{self.name}({', '.join(settings)})" if settings else self.name

    def using(self, *, ignore: int | None = None, smoothing: float = 0.0) -> "Loss":
        """Give one of the two cross-entropies its settings."""
        ignore = None if ignore is None else _LABEL.read(self.name, "ignore", ignore)
        smoothing = _SMOOTHING.read(self.name, "smoothing", smoothing)
        if ignore is None and not smoothing:
            return self
        prepare = functools.partial(self.prepare, ignore=ignore)  # type: ignore[call-arg]
        compute = functools.partial(self.compute, smoothing=smoothing)  # type: ignore[call-arg]
        return replace(self, prepare=prepare, compute=compute, ignore=ignore, smoothing=smoothing)

    def counted(self, targets: Any) -> Any:
        """Tell which of the losses that `compute` gives count, or give None if they all do."""
        return None if self.ignore is None else targets != IGNORED

    def targets(self, given: Any, shape: Shape, dtype: DType) -> Any:
        """Check the targets for outputs of some shape and dtype, and convert them."""
        return self.prepare(self.name, given, shape, dtype)

    def each(self, outputs: Any, targets: Any) -> Any:
        """Compute the losses of a batch, given its checked targets. Not all may be `counted`."""
        losses = self.compute(outputs, targets)
        if losses is None:
            raise TypeError(f"the function {self.name} returned None; is its `return` missing?")
        if isinstance(losses, tuple | dict):
            raise TypeError(
                f"the function {self.name} must return a number or an array, not a "
                f"{type(losses).__name__}; to report further figures, pass metrics"
            )
        return losses

    def mean(self, outputs: Any, targets: Any) -> Any:
        """Average those that count."""
        losses = self.each(outputs, targets)
        if (counted := self.counted(targets)) is None:
            return maths.average(losses)
        count = maths.sum(cast(counted, dtype_of(losses)))
        return maths.sum(maths.where(counted, losses, 0)) / maths.max2(count, 1)

    def __call__(self, outputs: Any, targets: Any) -> Any:
        outputs = with_shape(as_inexact(as_data(outputs)))
        targets = with_shape(as_data(targets))
        if "c" in (dtype_of(outputs).kind, dtype_of(targets).kind):
            raise TypeError(f"{self.name}: the outputs and the targets must be real")
        return self.mean(outputs, self.targets(targets, outputs.shape, dtype_of(outputs)))


def _is_labelled(outputs: Any, labels: Any) -> Any:
    return maths.reshape(labels, (*labels.shape, 1)) == np.arange(outputs.shape[-1])


def _weighted(shares: Any, costs: Any) -> Any:
    """Multiply, but leave out the infinite cost of an impossible answer that has no share."""
    return shares * maths.where((shares == 0) & (costs == math.inf), 0, costs)


def _cross_entropy(logits: Any, targets: Any, smoothing: float = 0.0) -> Any:
    logs = maths.log_softmax(logits)
    if targets.shape == logits.shape:
        if smoothing:
            even = maths.average(targets, -1, keepdims=True)  # which keeps a sample's weight
            targets = (1 - smoothing) * targets + smoothing * even
        return maths.sum(_weighted(targets, -logs), -1)
    # `where` keeps the logit of an impossible class, -inf, out of the sum.
    if not smoothing:
        return -maths.sum(maths.where(_is_labelled(logits, targets), logs, 0), -1)
    rest = smoothing / logits.shape[-1]
    shared = maths.where(_is_labelled(logits, targets), (1 - smoothing + rest) * logs, rest * logs)
    return -maths.sum(shared, -1)


def _binary_cross_entropy(logits: Any, targets: Any, smoothing: float = 0.0) -> Any:
    if smoothing:
        targets = (1 - smoothing) * targets + smoothing / 2
    if_yes, if_no = maths.softplus(-logits), maths.softplus(logits)
    return _weighted(targets, if_yes) + _weighted(1 - targets, if_no)


def _hinge(scores: Any, targets: Any) -> Any:
    if targets.shape == scores.shape:
        return maths.relu(1 - targets * scores)
    is_right = _is_labelled(scores, targets)
    rival = maths.max(maths.where(is_right, -math.inf, scores), -1)
    return maths.relu(1 + (rival - maths.sum(maths.where(is_right, scores, 0), -1)))


LOSSES = {
    loss.name: loss
    for loss in [
        Loss("cross_entropy", as_classes, _cross_entropy, classifies=True),
        Loss("binary_cross_entropy", as_answers, _binary_cross_entropy, classifies=True),
        Loss("hinge", as_sides, _hinge, classifies=True),
        Loss("squared_error", as_values, lambda y, targets: maths.sqr(y - targets)),
        Loss("absolute_error", as_values, lambda y, targets: maths.abs(y - targets)),
    ]
}


def as_loss(loss: str | Measure, role: str = "loss") -> Loss:
    """Read the name of a loss, one of the functions below, or a function of the user's."""
    if isinstance(loss, str) and loss in LOSSES:
        return LOSSES[loss]
    if isinstance(loss, functools.partial) and loss.func in (cross_entropy, binary_cross_entropy):
        if loss.args or not loss.keywords.keys() <= {"ignore", "smoothing"}:
            raise TypeError(f"{loss.func.__name__}'s only settings are ignore= and smoothing=")
        return as_loss(loss.func).using(**loss.keywords)
    if not callable(loss):
        names = ["accuracy"] * (role == "metric") + list(LOSSES)
        raise ValueError(f"the {role} is {loss!r}, but must be a function or one of {names}")
    name = getattr(loss, "__name__", type(loss).__name__)
    is_ours = getattr(loss, "__module__", None) == __name__ and name in LOSSES
    if is_ours:
        return LOSSES[name]
    if role == "metric":
        return Loss(name, as_they_are, checked_metric(loss), is_stock=False)
    return _own(name, loss)


def _own(name: str, function: Measure) -> Loss:
    """Make a loss of the user's function."""

    def compute(outputs: Any, targets: Any) -> Any:
        return function(maths.copy(outputs), maths.copy(targets))  # it may write to them

    examine = functools.cache(functools.partial(examine_loss, name, compute, function))

    def extent(targets: Any, shape: Shape, dtype: DType) -> Extent:
        return examine(((shape[1:], dtype), (targets.shape[1:], targets.dtype)))

    def prepare(name: str, given: Any, shape: Shape, dtype: DType) -> Any:
        targets = as_they_are(name, given, shape, dtype)
        extent(targets, shape, dtype)  # which refuses mismatched shapes
        return targets

    return Loss(name, prepare, compute, extent=extent, is_stock=False)


def decisions(loss: Loss, outputs: Any, targets: Any) -> tuple[Any, Any]:
    """Tell which decisions are right, and which count (None for all), given plain arrays."""
    counted = loss.counted(targets)
    is_alike = targets.shape == outputs.shape
    if is_alike and loss.name in ("binary_cross_entropy", "hinge"):
        right = (outputs > 0) == (targets > 0.5)
    elif outputs.ndim < 2 or outputs.shape[-1] < 2:
        raise ValueError("accuracy needs an output for each class; pass a function of your own")
    elif (
        is_alike and loss.name != "cross_entropy" and not np.allclose(targets.sum(-1), 1, atol=0.01)
    ):
        raise ValueError("accuracy needs one class for each sample; pass a function of your own")
    else:
        labels = targets.argmax(-1) if is_alike else targets.reshape(outputs.shape[:-1])
        right = outputs.argmax(-1) == labels
        counted = targets.any(-1) if is_alike else counted
    return right if counted is None else right & counted, counted


def cross_entropy(
    logits: Any, targets: Any, *, ignore: int | None = None, smoothing: float = 0.0
) -> Any:
    """Average the negative log-probability of the right class.

    To give `Sequential.fit` the settings, pass ``functools.partial(cross_entropy, ignore=-100)``.

    Parameters
    ----------
    logits : array_like
        Scores before softmax, with the classes along the last axis.
    targets : array_like
        Labels, which number the right class and lack that axis. Or probabilities, shaped like the
        logits.
    ignore : int, optional
        A label that is left out of the average. If all are, the loss is 0.
    smoothing : float, optional
        The share of each target that is spread evenly over all the classes.

    Returns
    -------
    number

    Examples
    --------
    >>> owl.neural.cross_entropy([[0.0, 0.0]], [1]).round(3)
    np.float64(0.693)
    """
    return LOSSES["cross_entropy"].using(ignore=ignore, smoothing=smoothing)(logits, targets)


def binary_cross_entropy(
    logits: Any, targets: Any, *, ignore: int | None = None, smoothing: float = 0.0
) -> Any:
    """Average the negative log-probability of the right answers to questions of yes or no.

    Parameters
    ----------
    logits : array_like
        Scores before the sigmoid.
    targets : array_like
        For each logit 0, 1 or a probability.
    ignore : int, optional
        A target, such as -1, that is left out of the average.
    smoothing : float, optional
        The share of each target that is spread evenly over the two answers.

    Returns
    -------
    number

    Examples
    --------
    >>> owl.neural.binary_cross_entropy([0.0], [1]).round(3)
    np.float64(0.693)
    """
    return LOSSES["binary_cross_entropy"].using(ignore=ignore, smoothing=smoothing)(logits, targets)


def hinge(scores: Any, targets: Any) -> Any:
    """Average how far the margin of each decision falls short of 1.

    Parameters
    ----------
    scores : array_like
        The outputs.
    targets : array_like
        -1 or 1 for each score, and the margin is their product. Or labels as for `cross_entropy`,
        and it is the right class's lead over the best of the others.

    Returns
    -------
    number

    Examples
    --------
    >>> owl.neural.hinge([0.5, 3.0], [-1, 1]), owl.neural.hinge([[2.0, 1.5, 0.0]], [0])
    (np.float64(0.75), np.float64(0.5))
    """
    return LOSSES["hinge"](scores, targets)


def squared_error(outputs: Any, targets: Any) -> Any:
    """Average the squares of the differences.

    Parameters
    ----------
    outputs, targets : array_like
        Of one shape, except that the targets may lack a last axis of size 1.

    Returns
    -------
    number

    Examples
    --------
    >>> owl.neural.squared_error([[1.0], [2.0]], [1.0, 0.0])
    np.float64(2.0)
    """
    return LOSSES["squared_error"](outputs, targets)


def absolute_error(outputs: Any, targets: Any) -> Any:
    """Average the magnitudes of the differences.

    Parameters
    ----------
    outputs, targets : array_like
        As for `squared_error`.

    Returns
    -------
    number

    Examples
    --------
    >>> owl.neural.absolute_error([1.0, 2.0], [1.0, 0.0])
    np.float64(1.0)
    """
    return LOSSES["absolute_error"](outputs, targets)
