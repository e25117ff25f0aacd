"""Turn arrays or iterables into checked batches, and share those among the ranks."""

import math
import numbers
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from owl._handle.handle import Traced
from owl._util.ranges import COUNT
from owl.neural._fit.columns import Columns
from owl.neural._fit.losses import Loss
from owl.neural._fit.ranks import Ranks
from owl.neural._fit.rows import (
    HELD_BYTES,
    Stored,
    as_plain,
    as_rows,
    checksums,
    pieces,
    take,
    take_each,
)
from owl.neural._fit.streams import Batch, Stream
from owl.neural._model import Model

PREDICTED_AT_ONCE = 64  # samples, by default
_READ_AT_ONCE = 1 << 16  # elements of the targets


class Source(Protocol):
    """The data of every epoch."""

    @property
    def identity(self) -> tuple[str, str]:
        """What must stay the same, between ranks and for resuming: in words, and a checksum."""

    @property
    def length(self) -> int | None:
        """The number of batches in an epoch, if it is known."""

    def batches(self, epoch: int, start: int = 0, shuffler: Any = None) -> Iterator[Batch]:
        """Yield an epoch's batches, from number `start` on. A generator may shuffle them."""


def predict_in_batches(
    model: Model, infer: Callable[[Any], Any], x: Any, *, batch_size: int = PREDICTED_AT_ONCE
) -> np.ndarray[Any, Any]:
    """Apply a function of one batch to any number of samples."""
    if isinstance(x, Traced):
        raise TypeError("predict takes plain arrays; to differentiate or compile, use apply")
    x, size = as_rows(x), COUNT.read("predict", "batch_size", batch_size)
    model.check_input(x)
    outputs = np.empty((len(x), *model.output_shape), model.output_dtype)
    done = 0
    for piece in pieces(x, size):
        for start in range(0, len(piece), size):
            batch = piece[start : start + size].astype(model.dtype, copy=False)
            outputs[done : done + len(batch)] = infer(batch)
            done += len(batch)
    return outputs


@dataclass(frozen=True)
class Feeder:
    """Makes the sources for a model and a loss."""

    model: Model
    loss: Loss
    ranks: Ranks
    batch_size: int
    columns: Columns

    def source(self, x: Any, y: Any, epochs: int = 1) -> Source:
        """Read the arguments x and y of `fit`."""
        if y is not None:
            return _Arrays(self, *self.pair(x, y))
        if hasattr(x, "shape") or not (callable(x) or isinstance(x, Iterable)):
            raise TypeError("the targets y are missing; without them, x must yield batches (x, y)")
        if isinstance(x, Iterator) and epochs > 1:
            raise TypeError(
                "an iterator gives its batches only once; for several epochs pass a list, or a "
                "function that takes the epoch's number and returns its batches"
            )
        return Stream(x, self.ranks, self._item, self.targets)

    def split(self, x: Any, y: Any, validation: Any, epochs: int) -> tuple[Source, Source | None]:
        """Make the sources for training and for validation."""
        if validation is None:
            return self.source(x, y, epochs), None
        if isinstance(validation, numbers.Real):
            if y is None:
                raise TypeError("validation can be a fraction only of arrays, not of batches")
            x, y = self.pair(x, y)
            cut = len(x) - round(len(x) * float(validation)) if 0 < float(validation) < 1 else 0
            if not 0 < cut < len(x):
                raise ValueError(
                    f"validation is {validation}, but must be a fraction that leaves some of the "
                    f"{len(x)} samples on each side"
                )
            x, y, validation = x[:cut], y[:cut], (x[cut:], y[cut:])
        held_x, held_y = validation if _is_pair(validation) else (validation, None)
        if held_y is None and hasattr(held_x, "shape"):
            raise TypeError("validation has no targets; pass a pair, as in validation=(x, y)")
        return self.source(x, y, epochs), self.source(held_x, held_y, epochs)

    def pair(self, x: Any, y: Any) -> tuple[Any, Any]:
        """Check the shapes of some samples and their targets."""
        x, y = map(as_rows, self.columns.arranged(x, y))
        self.model.check_input(x)
        if y.shape[:1] != x.shape[:1]:
            raise ValueError(f"x has {len(x)} samples, but y has shape {y.shape}")
        if y.dtype.kind not in "biuf":
            raise TypeError(
                f"y must hold real numbers, not {y.dtype}; to number classes that have names, use "
                "np.unique(y, return_inverse=True)"
            )
        return x, y

    def _item(self, item: Any) -> tuple[Any, Any]:
        if not isinstance(item, list | tuple) or len(item) != 2:
            raise TypeError(
                f"without y, x must yield pairs (x, y), but it gave a {type(item).__name__}"
            )
        x, y = self.pair(*map(as_plain, self.columns.arranged(*item)))
        return x.astype(self.model.dtype, copy=False), y

    def targets(self, y: Any) -> Any:
        """Check and convert some targets."""
        return self.loss.targets(y, (len(y), *self.model.output_shape), self.model.dtype)


def _is_pair(data: Any) -> bool:
    """Tell (x, y) from two batches."""
    if not isinstance(data, list | tuple) or len(data) != 2 or isinstance(data[0], tuple):
        return False
    return isinstance(data, tuple) or hasattr(data[0], "shape")


class _Arrays:
    """Reads only a batch at a time. Every rank has all the samples, and takes its part of each."""

    def __init__(self, feeder: Feeder, x: Any, y: Any) -> None:
        if not len(x):
            raise ValueError("x has no samples")
        self._feeder, self._x, self._y = feeder, x, y
        for rows in pieces(y):  # so that a bad label shows before an hour's work
            feeder.targets(rows)
        self.length = math.ceil(len(x) / feeder.batch_size)

    @property
    def identity(self) -> tuple[str, str]:
        sampled, rest = checksums([self._x, self._y])
        return f"{len(self._x)} samples ({sampled}) in batches of {self._feeder.batch_size}", rest

    def batches(self, epoch: int, start: int = 0, shuffler: Any = None) -> Iterator[Batch]:
        count, size = len(self._x), self._feeder.batch_size
        order = None if shuffler is None else shuffler.permutation(count)
        if order is not None:
            self._x, self._y = (
                array.for_shuffling() if isinstance(array, Stored) else array
                for array in (self._x, self._y)
            )
        # Targets are converted for many batches at once, as that costs a tenth of a small step.
        held = _READ_AT_ONCE // max(math.prod(self._y.shape[1:]), 1)
        if isinstance(self._x, Stored):
            held = min(held, HELD_BYTES // self._x.row_bytes)
        stretch = size * (1 + held // size)
        for begin in range(start * size, count, stretch):
            end = min(begin + stretch, count)
            yield from self._among(np.arange(begin, end) if order is None else order[begin:end])

    def _among(self, rows: Any) -> Iterator[Batch]:
        size, dtype = self._feeder.batch_size, self._feeder.model.dtype
        targets, parts = self._feeder.targets(take(self._y, rows)), []
        for first in range(0, len(rows), size):
            joint = min(size, len(rows) - first)
            offset, own = self._feeder.ranks.own_part(joint)
            parts.append((slice(first + offset, first + offset + max(own, 1)), own, joint))
        samples = take_each(self._x, [rows[part] for part, _, _ in parts])
        for x, (part, own, joint) in zip(samples, parts, strict=True):
            yield Batch(x.astype(dtype, copy=False), targets[part], own, joint)
