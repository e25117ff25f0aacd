"""What has been measured of an epoch's batches so far."""

import operator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from owl._util.containers import flatten, map_leaves
from owl.neural._fit.ranks import Ranks


@dataclass
class Tally:
    """The running totals of one head. All ranks have the same sums."""

    # The number of samples, and then each measure's total over them.
    sums: list[float] = field(default_factory=list)
    counts: list[float] = field(default_factory=list)  # the weight behind each total
    # Outputs and targets, for measures that need them all. Each batch's stay on their own rank...
    recent: list[tuple[Any, Any]] = field(default_factory=list)
    kept: list[tuple[Any, Any]] = field(default_factory=list)  # ...until the first takes them

    def add(self, sums: list[float], counts: list[float]) -> None:
        """Count a further batch."""
        self.sums = list(map(operator.add, sums, self.sums)) if self.sums else sums
        self.counts = list(map(operator.add, counts, self.counts)) if self.counts else counts

    def keep(self, outputs: Any, targets: Any, own: int, mask: Any = None) -> None:
        """Copy a batch, as an iterable may reuse its arrays. A mask makes a row of each step."""
        if mask is not None and targets.shape[:2] != mask.shape:
            raise ValueError(
                f"the outputs have a mask of shape {mask.shape}, but the targets, {targets.shape}, "
                "lack its steps; to measure the padding too, end the network with EndMask()"
            )
        rows = ... if mask is None else mask[:own]
        self.recent.append(map_leaves(lambda x: np.array(x[:own][rows]), (outputs, targets)))

    def gather(self, ranks: Ranks) -> None:
        """Move the recent outputs and targets to the first rank, in the order of the samples."""
        batches = zip(*ranks.to_first(self.recent), strict=True)
        self.kept += [part for parts in batches for part in parts if len(flatten(part)[0][0])]
        self.recent = []

    def joined(self) -> Any:
        """Make new arrays of all the outputs and targets that are kept."""
        columns = list(zip(*(flatten(part)[0] for part in self.kept), strict=True))
        if any(len({part.shape[1:] for part in column}) > 1 for column in columns):
            raise ValueError(
                "a metric, or a loss that is no mean, is measured on all the samples together, so "
                "their outputs and targets must have one shape; pad them"
            )
        return flatten(self.kept[0])[1].fill(map(np.concatenate, columns))
