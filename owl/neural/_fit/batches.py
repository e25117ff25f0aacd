"""Turn arrays or iterables into checked batches, and share those among the ranks."""

import math
import numbers
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

import numpy as np

from owl._handle.handle import Traced
from owl._util.containers import flatten
from owl._util.ranges import COUNT
from owl.backends._protocol import Shape
from owl.neural._fit.columns import Columns
from owl.neural._fit.objective import Objective
from owl.neural._fit.rows import (
    HELD_BYTES,
    Stored,
    as_plain,
    as_rows,
    checksums,
    pieces_together,
    take,
    take_each,
)
from owl.neural._fit.streams import Batch, Samples, Stream
from owl.neural._fit.weighting import sample_weights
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
    model: Model,
    columns: Columns,
    infer: Callable[..., Any],
    x: Any,
    *,
    batch_size: int = PREDICTED_AT_ONCE,
) -> Any:
    """Apply a function, from a batch of each input to one of each output, to many samples."""
    inputs = model.inputs.flat(x, "x")
    if any(isinstance(array, Traced) for array in inputs):
        raise TypeError("predict takes plain arrays; to differentiate or compile, use apply")
    inputs = list(map(as_rows, columns.arranged(inputs)))
    size, done = COUNT.read("predict", "batch_size", batch_size), 0
    model.check_inputs(inputs)
    if 0 < len(inputs[0]) <= size and Stored not in map(type, inputs):  # as when serving
        outputs = infer(*[array.astype(model.dtype, copy=False) for array in inputs])
        return model.outputs.nested(map(np.array, outputs, model.output_dtypes))
    shapes = model.output_shapes_for(array.shape[1:] for array in inputs)
    outputs = [
        np.empty((len(inputs[0]), *shape), dtype)
        for shape, dtype in zip(shapes, model.output_dtypes, strict=True)
    ]
    for pieces in pieces_together(inputs, size):
        for start in range(0, len(pieces[0]), size):
            batch = [x[start : start + size].astype(model.dtype, copy=False) for x in pieces]
            for array, part in zip(outputs, infer(*batch), strict=True):
                array[done : done + len(part)] = part
            done += len(batch[0])
    return model.outputs.nested(outputs)


class Feeder:
    """Makes the sources for an objective."""

    def __init__(self, objective: Objective, batch_size: int, columns: Columns) -> None:
        self.objective, self.batch_size, self.columns = objective, batch_size, columns
        self.model, self.ranks = objective.model, objective.ranks

    def tables(self, x: Any, y: Any) -> list[Any]:
        """List the arrays or the frames of the inputs, and then those of the targets."""
        return self.model.inputs.flat(x, "x") + self.objective.targets_among(y)

    def source(self, x: Any, y: Any = None, weights: Any = None, *, epochs: int = 1) -> Source:
        """Read the arguments x, y and sample_weight of `fit`."""
        if y is not None:
            return _Arrays(self, self._samples(x, y, weights))
        is_data = hasattr(x, "shape") or hasattr(x, "keys")
        if is_data or not (callable(x) or isinstance(x, Iterable)):
            raise TypeError("the targets y are missing; without them, x must yield batches (x, y)")
        if weights is not None:
            raise TypeError("sample_weight goes with arrays; batches may be (x, y, sample_weight)")
        if isinstance(x, Iterator) and epochs > 1:
            raise TypeError(
                "an iterator gives its batches only once; for several epochs pass a list, or a "
                "function that takes the epoch's number and returns its batches"
            )
        return Stream(x, self.ranks, self._item, self.prepared)

    def split(
        self, x: Any, y: Any, weights: Any, validation: Any, epochs: int
    ) -> tuple[Source, Source | None]:
        """Make the sources for training and for validation."""
        if validation is None:
            return self.source(x, y, weights, epochs=epochs), None
        if isinstance(validation, numbers.Real):
            if y is None:
                raise TypeError("validation can be a fraction only of arrays, not of batches")
            samples, fraction = self._samples(x, y, weights), float(validation)
            cut = samples.size - round(samples.size * fraction) if 0 < fraction < 1 else 0
            if not 0 < cut < samples.size:
                raise ValueError(
                    f"validation is {validation}, but must be a fraction that leaves some of the "
                    f"{samples.size} samples on each side"
                )
            first, last = samples.mapped(lambda a: a[:cut]), samples.mapped(lambda a: a[cut:])
            return _Arrays(self, first), _Arrays(self, last)
        held = validation if self._is_arrays(validation) else (validation, None)
        if held[1] is None and hasattr(held[0], "shape"):
            raise TypeError("validation has no targets; pass a pair, as in validation=(x, y)")
        return self.source(x, y, weights, epochs=epochs), self.source(*held, epochs=epochs)

    def _is_arrays(self, data: Any) -> bool:
        """Tell (x, y) and (x, y, weights) from two or three batches."""
        if not isinstance(data, list | tuple) or len(data) not in (2, 3):
            return False
        try:
            inputs = self.model.inputs.flat(data[0], "x")
        except (TypeError, ValueError):
            return hasattr(data[0], "shape") or hasattr(data[0], "keys")  # but the wrong ones
        if isinstance(data, list):
            return all(hasattr(x, "shape") for x in inputs)
        return not any(isinstance(x, tuple) for x in inputs)

    def _samples(
        self, x: Any, y: Any, weights: Any = None, read: Callable[[Any], Any] = as_rows
    ) -> Samples:
        """Check the shapes of some samples, their targets and their weights."""
        tables, count = self.columns.arranged(self.tables(x, y)), len(self.model.inputs.shapes)
        given = Samples(tables[:count], tables[count:], self.objective.weights_among(weights))
        samples = given.mapped(read)
        self.model.check_inputs(samples.x)
        for name, arrays in [("y", samples.y), ("sample_weight", samples.weights)]:
            for array in arrays:
                if array is not None and array.shape[:1] != (samples.size,):
                    raise ValueError(
                        f"x has {samples.size} samples, but {name} has shape {array.shape}"
                    )
        for array in samples.y:
            if array is not None and array.dtype.kind not in "biuf":
                raise TypeError(
                    f"y must hold real numbers, not {array.dtype}; to number classes that have "
                    "names, use np.unique(y, return_inverse=True)"
                )
        return samples

    def _item(self, item: Any) -> Samples:
        if not isinstance(item, list | tuple) or len(item) not in (2, 3):
            raise TypeError(
                "without y, x must yield pairs (x, y) or triples (x, y, sample_weight), but it "
                f"gave a {type(item).__name__}"
            )
        samples = self._samples(*item, read=as_plain)  # type: ignore[misc]
        return samples._replace(x=[x.astype(self.model.dtype, copy=False) for x in samples.x])

    def prepared(self, samples: Samples) -> tuple[list[Any], list[Any], list[Shape]]:
        """Check and convert some targets and weights, and find the shapes of their outputs."""
        shapes = self.model.output_shapes_for(x.shape[1:] for x in samples.x)
        weights = [
            x if x is None else sample_weights(x, (len(x), *shape))
            for x, shape in zip(samples.weights, shapes, strict=True)
        ]
        return self.objective.prepared(samples.y, shapes), weights, shapes


class _Arrays:
    """Reads only a batch at a time. Every rank has all the samples, and takes its part of each."""

    def __init__(self, feeder: Feeder, samples: Samples) -> None:
        if not samples.size:
            raise ValueError("x has no samples")
        self._feeder, self._samples = feeder, samples
        arrays, structure = flatten(samples[1:])
        for pieces in pieces_together(arrays):  # so that a bad label shows before an hour's work
            feeder.prepared(Samples(samples.x, *structure.fill(pieces)))
        self._row_size = sum(math.prod(array.shape[1:]) for array in arrays)
        self.length = math.ceil(samples.size / feeder.batch_size)

    @property
    def identity(self) -> tuple[str, str]:
        samples, size = self._samples, self._feeder.batch_size
        sampled, rest = checksums(flatten(samples)[0])
        kind = "weighted samples" if flatten(samples.weights)[0] else "samples"
        return f"{samples.size} {kind} ({sampled}) in batches of {size}", rest

    def batches(self, epoch: int, start: int = 0, shuffler: Any = None) -> Iterator[Batch]:
        count, size = self._samples.size, self._feeder.batch_size
        order = None if shuffler is None else shuffler.permutation(count)
        if order is not None:
            self._samples = self._samples.mapped(
                lambda array: array.for_shuffling() if isinstance(array, Stored) else array
            )
        # Targets are converted for many batches at once, as that costs a tenth of a small step.
        held = _READ_AT_ONCE // max(self._row_size, 1)
        if stored := sum(x.row_bytes for x in self._samples.x if isinstance(x, Stored)):
            held = min(held, HELD_BYTES // stored)
        stretch = size * (1 + held // size)
        for begin in range(start * size, count, stretch):
            end = min(begin + stretch, count)
            yield from self._among(np.arange(begin, end) if order is None else order[begin:end])

    def _among(self, rows: Any) -> Iterator[Batch]:
        feeder, inputs = self._feeder, self._samples.x
        size, dtype, parts = feeder.batch_size, feeder.model.dtype, []
        taken = self._samples._replace(x=[]).mapped(lambda array: take(array, rows))
        targets, weights, shapes = feeder.prepared(taken._replace(x=inputs))
        for first in range(0, len(rows), size):
            joint = min(size, len(rows) - first)
            offset, own = feeder.ranks.own_part(joint)
            parts.append((slice(first + offset, first + offset + max(own, 1)), own, joint))
        wanted = [rows[part] for part, _, _ in parts]
        for (part, own, joint), *x in zip(
            parts, *(take_each(x, wanted) for x in inputs), strict=True
        ):
            x = [array.astype(dtype, copy=False) for array in x]
            yield Batch(x, _rows(targets, part), _rows(weights, part), shapes, own, joint)


def _rows(arrays: list[Any], part: slice) -> list[Any]:
    return [array if array is None else array[part] for array in arrays]
