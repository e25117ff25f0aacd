"""The record of a training run."""

from typing import Any

from owl.neural._extras import extra

VALIDATION = "validation_"


class History(dict[str, list[float]]):
    """A dict with a list of figures for each measure, one for each epoch.

    ``"loss"`` is the average of an epoch's steps. Each metric is measured on all the outputs of
    those steps, between which the weights were changing. ``"validation_loss"`` and so on are
    measured at the epoch's end, on all the validation samples.

    Examples
    --------
    >>> net = owl.neural.Sequential([owl.neural.Dense(1)], input_shape=1, seed=0)
    >>> history = net.fit([[1.0]], [2.0], loss="squared_error", epochs=3, progress=False)
    >>> list(history), history.epochs
    (['loss'], 3)
    """

    @property
    def epochs(self) -> int:
        """The number of epochs that have ended."""
        return len(self.get("loss", ()))

    def plot(self) -> Any:
        """Draw each measure against the epoch, with Matplotlib.

        Returns
        -------
        matplotlib.figure.Figure
            With a panel for each measure. Show it with ``pyplot.show()``, or call its ``savefig``.
        """
        pyplot = extra("matplotlib.pyplot", "plotting a history")
        names = [name for name in self if not self._is_validation(name)] or ["loss"]
        figure, (panels,) = pyplot.subplots(
            ncols=len(names), figsize=(4.5 * len(names), 3.5), squeeze=False, layout="constrained"
        )
        for name, panel in zip(names, panels, strict=True):
            curves = {"training": self.get(name, []), "validation": self.get(f"{VALIDATION}{name}")}
            for label, figures in curves.items():
                if figures is not None:
                    panel.plot(range(1, len(figures) + 1), figures, ".-", label=label)
            panel.set_xlabel("epoch")
            panel.set_ylabel(_printable(name), parse_math=False, usetex=False)
            panel.locator_params(axis="x", integer=True)
            panel.legend()
        return figure

    def _is_validation(self, name: object) -> bool:
        """Tell whether a list shares a training measure's panel. A callback may add any other."""
        text = str(name)
        return text.startswith(VALIDATION) and text.removeprefix(VALIDATION) in self


def _printable(name: object) -> str:
    """Spell out the control characters, which no font has and no SVG file may hold."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(name))
