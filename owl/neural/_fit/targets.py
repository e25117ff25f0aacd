"""Check a loss's targets against the outputs' shape, and convert them."""

from typing import Any

import numpy as np

from owl import maths
from owl._handle.handle import Traced, wrap
from owl._handle.operands import as_value
from owl._primitives.checks import to_index
from owl.backends._protocol import DType, Shape
from owl.optimise._dtypes import cast, dtype_of

IGNORED = -1  # what an ignored target becomes


def with_shape(value: Any) -> Any:
    """Make a Python number one of NumPy's, and a traced value a handle."""
    return np.asarray(value) if isinstance(value, int | float) else wrap(value)


def as_values(name: str, targets: Any, shape: Shape, dtype: DType) -> Any:
    """Read a target for each output. Broadcasting (n,) against (n, 1) would compare all pairs."""
    if targets.shape != shape and (*targets.shape, 1) != shape:
        raise ValueError(f"{name}: the outputs have shape {shape}, but the targets {targets.shape}")
    return cast(targets, dtype).reshape(shape)


def _probabilities(name: str, targets: Any, shape: Shape, dtype: DType) -> Any:
    targets = as_values(name, targets, shape, dtype)
    if not isinstance(targets, Traced) and not np.all((targets >= 0) & (targets <= 1)):
        raise ValueError(f"{name}: targets of the outputs' shape must lie between 0 and 1")
    return targets


def as_answers(
    name: str, targets: Any, shape: Shape, dtype: DType, ignore: int | None = None
) -> Any:
    """Read targets of yes or no: 0, 1 or a probability for each output."""
    if ignore is None:
        return _probabilities(name, targets, shape, dtype)
    targets = as_values(name, targets, shape, dtype)
    checked = _probabilities(name, maths.where(targets == ignore, 0, targets), shape, dtype)
    return maths.where(targets == ignore, IGNORED, checked)


def _labels(name: str, labels: Any, shape: Shape, ignore: int | None = None) -> Any:
    if labels.shape not in (shape[:-1], (*shape[:-1], 1)):
        raise ValueError(
            f"{name}: the outputs have shape {shape}, so the labels must have {shape[:-1]}, but "
            f"they have {labels.shape}"
        )
    complaint = (
        f"{name}: the label {{}} is out of range; with {shape[-1]} outputs, labels are whole "
        f"numbers from 0 to {shape[-1] - 1}"
    )
    if name == "cross_entropy" and ignore is None:
        complaint += ". To leave one out, use functools.partial(cross_entropy, ignore=label)"
    labels = labels.reshape(shape[:-1])
    if ignore is None:
        return wrap(to_index(as_value(labels), shape[-1], complaint))
    # A small or unsigned type might not hold the number to ignore.
    labels = labels if dtype_of(labels).kind == "f" else cast(labels, np.dtype(np.int64))
    checked = _labels(name, with_shape(np.where(labels == ignore, 0, labels)), shape)
    return np.where(labels == ignore, IGNORED, checked)


def as_classes(
    name: str, targets: Any, shape: Shape, dtype: DType, ignore: int | None = None
) -> Any:
    """Read a label for each row of outputs, or a probability for each class."""
    if not shape or shape[-1] < 2:
        raise ValueError(
            f"{name}: there must be an output for each class; for a single one, use "
            "binary_cross_entropy"
        )
    if targets.shape != shape:
        return _labels(name, targets, shape, ignore)
    if ignore is not None:
        raise ValueError(f"{name}: ignore needs labels, but the targets have the outputs' shape")
    targets = _probabilities(name, targets, shape, dtype)
    # A lower sum is how a sample is weighted or masked, and a little more may be rounding.
    if not isinstance(targets, Traced) and np.any(targets.sum(-1) > 1.1):
        raise ValueError(
            f"{name}: a sample's probabilities add up to more than 1; if it can be in several "
            "classes, use binary_cross_entropy"
        )
    return targets


def as_sides(name: str, targets: Any, shape: Shape, dtype: DType) -> Any:
    """Read a label for each row of outputs, or -1 or 1 for each output."""
    if targets.shape != shape and shape and shape[-1] > 1:
        return _labels(name, targets, shape)
    targets = as_values(name, targets, shape, dtype)
    if not isinstance(targets, Traced) and not np.all(np.abs(targets) == 1):
        raise ValueError(f"{name}: targets of the outputs' shape must be -1 or 1; try 2 * y - 1")
    return targets


def as_they_are(name: str, targets: Any, shape: Shape, dtype: DType) -> Any:
    """Give floats the outputs' dtype, and check nothing."""
    return cast(targets, dtype if dtype_of(targets).kind == "f" else dtype_of(targets))
