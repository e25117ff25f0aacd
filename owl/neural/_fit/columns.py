"""Match the columns of data frames by name, as a network's weights go by their positions."""

import itertools
from collections.abc import Sequence
from typing import Any

from owl._handle.foreign import is_pandas

Names = list[str] | None


class Columns(tuple[Names, ...]):
    """The names of the columns that a network was trained on: each input's, then each target's."""

    @classmethod
    def read(cls, stored: Any) -> "Columns":
        """Take the names from a file's header."""
        return cls([None if x is None else list(map(str, x)) for x in stored] or [None, None])

    def filled_from(self, tables: Sequence[Any]) -> "Columns":
        """Learn the names that aren't known yet."""
        return Columns(known or _names(x) for known, x in itertools.zip_longest(self, tables))

    def arranged(self, tables: Sequence[Any]) -> list[Any]:
        """Put the columns of some inputs, and of any targets, in the order of training."""
        return list(map(_arranged, tables, itertools.chain(self, itertools.repeat(None))))


def _names(table: Any) -> Names:
    return list(map(str, table.columns)) if is_pandas(table) and table.ndim == 2 else None


def _arranged(table: Any, known: Names) -> Any:
    """Order a frame's columns. Anything that has none of the `known` names goes by position."""
    if not known or not (names := _names(table)) or names == known or set(names).isdisjoint(known):
        return table
    if missing := sorted(set(known).difference(names)):
        trouble = f"lacks the columns {missing}, which the network was trained on"
    elif extra := sorted(set(names).difference(known)):
        trouble = f"has the columns {extra}, which the network wasn't trained on"
    elif not len(names) == len(set(names)) == len(known):
        trouble = "repeats a column's name, and its columns aren't those of training"
    else:
        places = {name: i for i, name in enumerate(names)}
        return table.iloc[:, [places[name] for name in known]]
    raise ValueError(
        f"the frame {trouble}. Use df.reindex(columns=...) to match them, or df.to_numpy() to go "
        "by position"
    )
