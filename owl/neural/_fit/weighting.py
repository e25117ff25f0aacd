"""How much each sample or step counts: by its weight, its class, its mask and its label."""

from typing import Any

import numpy as np

from owl import maths
from owl.backends._protocol import Shape
from owl.neural._fit.losses import Loss


def sample_weights(given: Any, shape: Shape) -> Any:
    """Check and convert the weights for a batch of outputs of some shape."""
    weights = _checked("sample_weight", given)
    if weights.shape != shape[: weights.ndim] and weights.shape[-1] == 1:
        weights = weights[..., 0]
    if weights.shape != shape[: weights.ndim]:
        raise ValueError(
            f"sample_weight has shape {given.shape}, but the outputs {shape}; it must have their "
            "first axes, for a weight for each sample or for each step"
        )
    return weights


def _checked(name: str, given: Any) -> Any:
    if given.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {given.dtype}")
    if not np.all(is_fit := (given >= 0) & np.isfinite(given)):
        raise ValueError(f"{name} holds {given[~is_fit][0]}, but must be finite and not negative")
    return given.astype(np.float64, copy=False)  # as only ratios matter, they may be tiny


def class_table(given: Any, loss: Loss, width: int | None) -> Any:
    """Read ``class_weight``, for outputs whose last axis has some width."""
    is_binary = loss.name == "binary_cross_entropy" or width == 1
    if width is None and not is_binary:
        raise ValueError("class_weight needs a fixed number of classes")
    count = 2 if is_binary or width is None else width
    if not hasattr(given, "items"):  # a Series goes by its labels, as value_counts reorders them
        if np.shape(given) != (count,):
            raise ValueError(
                f"class_weight is {given!r}, but must be a dict, or a weight for each of the "
                f"{count} classes"
            )
        return _checked("class_weight", np.asarray(given))
    weights = [1.0] * count
    for label, weight in given.items():
        label = 0 if loss.name == "hinge" and count == 2 and label == -1 else label
        if label not in range(count):
            raise ValueError(
                f"class_weight has the key {label!r}, but the classes run from 0 to {count - 1}"
            )
        weights[int(label)] = weight
    return _checked("class_weight", np.asarray(weights))


def class_weights(table: Any, loss: Loss, targets: Any, shape: Shape) -> Any:
    """Look up the weight of each target's class. Probabilities mix those of their classes."""
    if targets.shape == shape and loss.name in ("binary_cross_entropy", "hinge"):
        if len(table) != 2:
            raise ValueError("with targets of -1 and 1, class_weight needs a single output")
        yes = np.maximum(targets, 0)
        return table[0] * (1 - yes) + table[1] * yes
    if targets.shape == shape and shape[-1] == len(table) and len(shape) > 1:
        total = targets.sum(-1)
        return targets @ table / np.where(total > 0, total, 1)
    labels = targets[..., 0] if targets.ndim > 1 and targets.shape[-1] == 1 else targets
    if np.any(labels != np.floor(labels)):
        raise ValueError("class_weight needs targets that are labels, which are whole numbers")
    is_class = (labels >= 0) & (labels < len(table))  # the loss may ignore others
    return np.where(is_class, table[np.where(is_class, labels, 0).astype(int)], 1)


def product(*factors: Any) -> Any:
    """Multiply weights and masks along their first axes. None stands for ones."""
    given = [factor for factor in factors if factor is not None]
    result: Any = given.pop() if given else None
    for factor in given:
        ndim = max(result.ndim, factor.ndim)
        result = padded(result, ndim) * padded(factor, ndim)
    return result


def padded(weights: Any, ndim: int) -> Any:
    """Add last axes of size 1."""
    return weights.reshape(*weights.shape, *[1] * (ndim - weights.ndim))


def fitted(weights: Any, values: Any, name: str) -> Any:
    """Check that weights have the first axes of a measure's values."""
    shape = maths.shape(values)
    while weights.ndim > len(shape) > 0 and weights.shape[-1] == 1:
        weights = weights[..., 0]
    if weights.shape != shape[: weights.ndim]:
        raise ValueError(
            f"{name} gives values of shape {shape}, but the weights or the mask have shape "
            f"{weights.shape}. It must give a value for each of those, and not their mean; or, "
            "if it leaves out the padding by itself, end the network with EndMask()"
        )
    return weights


def cleared(targets: Any, weights: Any) -> Any:
    """Put 0 in place of the targets that don't count, as a NaN there would reach the gradient."""
    is_alike = getattr(targets, "shape", ())[: weights.ndim] == weights.shape
    if not is_alike or targets.dtype.kind != "f":
        return targets
    return maths.where(padded(weights != 0, targets.ndim) | np.isfinite(targets), targets, 0)
