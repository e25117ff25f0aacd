"""The progress bar of an epoch."""

import importlib.util
import sys
from typing import Any

from owl._util.ranges import read_flag
from owl.neural._extras import extra


def is_wanted(progress: bool | None) -> bool:
    """By default, show a bar where somebody is watching and tqdm is installed."""
    if progress is not None:
        return read_flag("fit", "progress", progress)
    is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return is_watched and importlib.util.find_spec("tqdm") is not None


class Bar:
    """A bar with the latest measures beside it. If it isn't shown, it does nothing."""

    def __init__(self, shown: bool, title: str, done: int, total: int | None) -> None:
        self.is_shown = shown
        self._bar: Any = None
        if shown:
            tqdm = extra("tqdm", "the progress bar").tqdm
            self._bar = tqdm(desc=title, initial=done, total=total, unit="batch")

    def show(self, measures: dict[str, float], batches: int = 1) -> None:
        """Count further batches."""
        if self._bar is not None:
            figures = ", ".join(f"{name} {value:.4g}" for name, value in measures.items())
            self._bar.set_postfix_str(figures, refresh=False)
            self._bar.update(batches)

    def close(self) -> None:
        """Leave the bar's last state on the screen."""
        if self._bar is not None:
            self._bar.close()
