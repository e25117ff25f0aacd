"""The table of a network's layers."""

import itertools
import math
from collections import Counter

from owl.neural._layers.blocks import Chain, Network, parts_of
from owl.neural._layers.scope import PARAMETERS
from owl.neural._model.model import Model


class _Text(str):
    """A string that a prompt or a notebook shows as it is."""

    def __repr__(self) -> str:
        return str(self)


def tabulate(model: Model) -> str:
    """List the layers, with their outputs' shapes and their numbers of parameters."""
    counts: Counter[str] = Counter()
    for name, shape in model.shapes[PARAMETERS].items():
        counts[name.rpartition(".")[0]] += math.prod(shape)
    table = [("Name", "Layer", "Output", "Parameters"), ("", "input", str(model.input_shape), "")]
    for name, layer, outputs in model.rows.values():
        if not isinstance(layer, Chain | Network):
            label = type(layer).__name__ if parts_of(layer) else repr(layer)
            count = f"{counts[name]:,}" if counts[name] else ""
            table.append((name, label, str(outputs.nest), count))
    table.append(("", "total", "", f"{counts.total():,}"))
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    line = "{:<{}}  {:<{}}  {:<{}}  {:>{}}"
    lines = (line.format(*itertools.chain(*zip(row, widths, strict=True))) for row in table)
    return _Text("\n".join(map(str.rstrip, lines)))
