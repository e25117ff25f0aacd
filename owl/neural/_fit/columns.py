"""Match the columns of data frames by name, as a network's weights go by their positions."""

from typing import Any, NamedTuple

from owl._handle.foreign import is_pandas

Names = list[str] | None


class Columns(NamedTuple):
    """The names of the columns of the samples and the targets that a network was trained on."""

    x: Names = None
    y: Names = None

    @classmethod
    def read(cls, stored: Any) -> "Columns":
        """Take the names from a file's header."""
        return cls(*(None if names is None else list(map(str, names)) for names in stored))

    def filled_from(self, x: Any, y: Any) -> "Columns":
        """Learn the names that aren't known yet."""
        return Columns(self.x or _names(x), self.y or _names(y))

    def arranged(self, x: Any, y: Any) -> tuple[Any, Any]:
        """Put the columns of some samples and their targets in the order of training."""
        return arranged(x, self.x), arranged(y, self.y)


def _names(table: Any) -> Names:
    return list(map(str, table.columns)) if is_pandas(table) and table.ndim == 2 else None


def arranged(table: Any, known: Names) -> Any:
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
