"""Batches that the user's iterable gives, and a record by which to know them again."""

import functools
import itertools
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from owl._util.containers import flatten
from owl.backends._protocol import Shape
from owl.neural._fit.facts import Facts
from owl.neural._fit.ranks import Ranks
from owl.neural._model import Model


class Samples(NamedTuple):
    """Equally long arrays, as the user gave them. An output may have None for y or for weights."""

    x: list[Any]  # for each input
    y: list[Any]  # for each output, or one for them all
    weights: list[Any]  # for each output

    @property
    def size(self) -> int:
        """The number of samples."""
        return len(self.x[0])

    def mapped(self, f: Callable[[Any], Any]) -> "Samples":
        """Apply a function to each array."""
        return Samples(*([x if x is None else f(x) for x in arrays] for arrays in self))


class Batch(NamedTuple):
    """One rank's part of a batch. If it has none, it gets a sample that must count for nothing."""

    x: list[Any]
    targets: list[Any]
    weights: list[Any]
    shapes: list[Shape]  # of one sample's outputs
    own: int
    joint: int


class _Digest(NamedTuple):
    """What is noted of an epoch's first batches."""

    batches: int = 0
    is_complete: bool = False  # whether there were no more
    in_order: int = 0
    x_in_any_order: int = 0
    y_in_any_order: int = 0

    def with_batch(self, samples: Samples) -> "_Digest":
        x = list(map(np.ascontiguousarray, samples.x))
        y = [np.ascontiguousarray(array, np.float64) for array in flatten(samples[1:])[0]]
        in_order = zlib.crc32(str(samples.size).encode(), self.in_order)
        for array in x + y:
            in_order = zlib.crc32(array.data, in_order)
        x_sum, y_sum = (
            sum(int(array.view(np.uint32).sum(dtype=np.uint64)) for array in arrays)
            for arrays in (x, y)
        )
        totals = self.x_in_any_order + x_sum, self.y_in_any_order + y_sum
        return _Digest(self.batches + 1, False, in_order, *totals)


class Stream:
    """Each rank has batches of its own, and an epoch lasts until all have run out.

    `read` checks an item and converts its x, and `prepare` converts the rest, as `Batch` has it.
    """

    def __init__(
        self,
        items: Any,
        ranks: Ranks,
        read: Callable[[Any], Samples],
        prepare: Callable[[Samples], tuple[list[Any], list[Any], list[Shape]]],
    ) -> None:
        self._items, self._ranks, self._read, self._prepare = items, ranks, read, prepare
        self.identity = f"an iterable of batches on {ranks.size} ranks", ""
        # Digests of the first epoch, and of the latest one's first batch.
        self.record: dict[str, _Digest] = {}
        self.is_recorded = False
        self._begun: Iterator[Samples] | None = None
        try:
            self.length: int | None = len(items)
        except TypeError:
            self.length = None

    def batches(self, epoch: int, start: int = 0, shuffler: Any = None) -> Iterator[Batch]:
        """Yield an epoch's batches, from number `start` on."""
        return itertools.islice(self._joined(epoch), start, None)

    def _joined(self, epoch: int) -> Iterator[Batch]:
        items = self._begun or self._samples(epoch)
        first = next(items, None)
        spare = self._ranks.from_any(first and first.mapped(_first_row))
        if spare is None:
            raise ValueError(f"there are no batches for epoch {epoch}")
        for samples in itertools.chain([first], items, itertools.repeat(None)):
            own, given = samples.size if samples else 0, samples or spare
            has_weights = [own and x is not None for x in given.weights]
            joint, *are_weighted = self._ranks.total([own, *has_weights])
            if not joint:
                return
            # The ranks' steps must be alike, so either all have weights or none has.
            weights = [
                (np.ones(given.size) if x is None else x) if is_weighted else None
                for x, is_weighted in zip(given.weights, are_weighted, strict=True)
            ]
            yield Batch(given.x, *self._prepare(given._replace(weights=weights)), own, int(joint))

    def _samples(self, epoch: int) -> Iterator[Samples]:
        items = self._items if isinstance(self._items, Iterable) else self._items(epoch)
        found = (samples for samples in map(self._read, items) if samples.size)
        return self._recorded(found, epoch) if self.is_recorded else found

    def _recorded(self, items: Iterator[Samples], epoch: int) -> Iterator[Samples]:
        record = self.record
        for other in record.keys() - {"0"}:
            del record[other]
        digest = _Digest()
        for samples in items:
            if not epoch or not digest.batches:
                record[str(epoch)] = digest = digest.with_batch(samples)
            yield samples
        if not epoch:
            record["0"] = digest._replace(is_complete=True)

    def facts(self, model: Model) -> dict[str, str]:
        """Describe what makes the batches, unless they are there already."""
        is_made = not isinstance(self._items, list | tuple | Iterator)
        return dict(Facts({"the source of the batches": self._items}, model)) if is_made else {}

    def compare(self, record: dict[str, Any]) -> bool | None:
        """Tell whether the batches are those of a record, or None if they can't show that."""
        verdict: bool | None = True
        digests = {epoch: _Digest(*digest) for epoch, digest in record.items()}
        for epoch, stored in sorted(digests.items()):
            first = self._digest_like(stored, int(epoch))
            if first != stored:
                is_once = isinstance(self._items, Iterator)
                second = first if is_once else self._digest_like(stored, int(epoch))
                # What two passes agree on is not random, as the samples of a shuffled epoch aren't.
                differs = any(a == b != c for a, b, c in zip(first, second, stored, strict=True))
                # A later epoch's batches may depend on the network, or on what a callback has set.
                if epoch == "0" and (first == second or (differs and stored.is_complete)):
                    return False
                is_shuffled = stored.is_complete and first.x_in_any_order == stored.x_in_any_order
                verdict = True if is_shuffled else None
                break
        self.record.update(digests)
        return verdict

    def _digest_like(self, stored: _Digest, epoch: int) -> _Digest:
        """Read as many batches as a digest covers, and one more if those were all."""
        self.record.clear()
        items = self._samples(epoch)
        row, sizes = None, []
        for samples in itertools.islice(items, stored.batches + stored.is_complete):
            row = row or samples.mapped(_first_row)
            sizes.append(samples.size)
        if row and isinstance(self._items, Iterator):  # it can't start again, but these are skipped
            blanks = (row.mapped(functools.partial(_repeated, size)) for size in sizes)
            self._begun = itertools.chain(blanks, items)
        return self.record.get(str(epoch), _Digest())


def _first_row(array: Any) -> Any:
    return array[:1].copy()


def _repeated(count: int, row: Any) -> Any:
    return np.broadcast_to(row, (count, *row.shape[1:]))
