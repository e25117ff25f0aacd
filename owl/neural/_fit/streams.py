"""Batches that the user's iterable gives, and a record by which to know them again."""

import itertools
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from owl.neural._fit.facts import Facts
from owl.neural._fit.ranks import Ranks
from owl.neural._model import Model

Pair = tuple[Any, Any]


class Batch(NamedTuple):
    """One rank's part of a batch. If it has none, it gets a sample that must count for nothing."""

    x: Any
    targets: Any
    own: int
    joint: int


class _Digest(NamedTuple):
    """What is noted of an epoch's first batches."""

    batches: int = 0
    is_complete: bool = False  # whether there were no more
    in_order: int = 0
    x_in_any_order: int = 0
    y_in_any_order: int = 0

    def with_batch(self, x: Any, y: Any) -> "_Digest":
        x, y = np.ascontiguousarray(x), np.ascontiguousarray(y, np.float64)
        in_order = zlib.crc32(y, zlib.crc32(x, zlib.crc32(str(len(x)).encode(), self.in_order)))
        x_sum, y_sum = (int(array.view(np.uint32).sum(dtype=np.uint64)) for array in (x, y))
        totals = self.x_in_any_order + x_sum, self.y_in_any_order + y_sum
        return _Digest(self.batches + 1, False, in_order, *totals)


class Stream:
    """Each rank has batches of its own, and an epoch lasts until all have run out.

    `pair` checks an item and converts its x, and `targets` converts its y.
    """

    def __init__(
        self, items: Any, ranks: Ranks, pair: Callable[[Any], Pair], targets: Callable[[Any], Any]
    ) -> None:
        self._items, self._ranks, self._pair, self._targets = items, ranks, pair, targets
        self.identity = f"an iterable of batches on {ranks.size} ranks", ""
        # Digests of the first epoch, and of the latest one's first batch.
        self.record: dict[str, _Digest] = {}
        self.is_recorded = False
        self._begun: Iterator[Pair] | None = None
        try:
            self.length: int | None = len(items)
        except TypeError:
            self.length = None

    def batches(self, epoch: int, start: int = 0, shuffler: Any = None) -> Iterator[Batch]:
        """Yield an epoch's batches, from number `start` on."""
        return itertools.islice(self._joined(epoch), start, None)

    def _joined(self, epoch: int) -> Iterator[Batch]:
        pairs = self._begun or self._pairs(epoch)
        first = next(pairs, None)
        spare = self._ranks.from_any(first and (first[0][:1].copy(), first[1][:1].copy()))
        if spare is None:
            raise ValueError(f"there are no batches for epoch {epoch}")
        for pair in itertools.chain([first], pairs, itertools.repeat(None)):
            own = len(pair[0]) if pair else 0
            (joint,) = self._ranks.total([own])
            if not joint:
                return
            x, y = pair or spare
            yield Batch(x, self._targets(y), own, int(joint))

    def _pairs(self, epoch: int) -> Iterator[Pair]:
        items = self._items if isinstance(self._items, Iterable) else self._items(epoch)
        pairs = (pair for pair in map(self._pair, items) if len(pair[0]))
        return self._recorded(pairs, epoch) if self.is_recorded else pairs

    def _recorded(self, pairs: Iterator[Pair], epoch: int) -> Iterator[Pair]:
        record = self.record
        for other in record.keys() - {"0"}:
            del record[other]
        digest = _Digest()
        for pair in pairs:
            if not epoch or not digest.batches:
                record[str(epoch)] = digest = digest.with_batch(*pair)
            yield pair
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
        pairs = self._pairs(epoch)
        blanks: list[Any] = []
        for x, y in itertools.islice(pairs, stored.batches + stored.is_complete):
            row = blanks[0] if blanks else (x[:1].copy(), y[:1].copy())
            blanks.append(tuple(np.broadcast_to(a[:1], (len(x), *a.shape[1:])) for a in row))
        if isinstance(self._items, Iterator):  # it can't start again, but these will be skipped
            self._begun = itertools.chain(blanks, pairs)
        return self.record.get(str(epoch), _Digest())
