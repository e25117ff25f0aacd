"""Notice when the user's loss or metric pairs every output with every target.

``(n, 1) - (n,)`` has shape ``(n, n)``. Its mean looks like a loss, and trains a network to predict
a constant.
"""

import functools
import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from owl._handle.cell import read
from owl._jit import Compiled
from owl._util.containers import flatten, map_leaves
from owl.backends._protocol import DType, Shape
from owl.neural._fit.extent import Extent, extent_of

_OUTPUTS, _TARGETS = 1, 2  # bits: what an array depends on
_Operands = set[tuple[Shape, int]]  # their shapes, and those bits


def _joined(operands: _Operands) -> int:
    return functools.reduce(operator.or_, (source for _, source in operands), 0)


def _is_mispaired(operands: _Operands, n: int) -> bool:
    orders = [(_OUTPUTS, _TARGETS), (_TARGETS, _OUTPUTS)]
    return n > 1 and any(
        {((n, 1), column), ((n,), vector)} <= operands for column, vector in orders
    )


def _refusal(name: str) -> ValueError:
    return ValueError(
        f"{name} broadcasts shape (n, 1) against (n,), and so pairs every output with every "
        "target. Give both one shape, as with outputs[:, 0] or targets[:, None]; if you do mean "
        "all pairs, make the vector a row with [None]"
    )


def examine_loss(
    name: str,
    loss: Callable[..., Any],
    reads: Any,
    samples: tuple[tuple[Shape, DType], ...],
    count: int = 1,
) -> Extent:
    """Search a loss's graph, given the shape and dtype of a sample of each of its arguments.

    The first `count` are outputs, and the rest are targets.
    """
    sizes = math.prod(size for shape, _ in samples for size in shape if size)
    # Only the batch's axis has a size that is a multiple of this prime.
    n = next(n for n in itertools.count(13) if math.gcd(n, sizes * math.factorial(n - 1)) == 1)
    try:
        graph = Compiled(loss, reads=[reads]).graph(
            *(np.empty((n, *shape), dtype) for shape, dtype in samples)
        )
    except Exception as error:  # any real fault shows in the first step
        needs_values = isinstance(error, TypeError) and "until the graph runs" in str(error)
        return Extent.ALL if needs_values else Extent.BATCH  # it may need its own batch size
    inputs, nodes, results = (
        list[Any](map(read, x)) for x in (graph.inputs, graph.nodes, graph.outputs)
    )
    sources = Counter({x: _OUTPUTS if i < count else _TARGETS for i, x in enumerate(inputs)})
    for vertex in nodes:
        operands = {(x.shape, sources[x]) for x in vertex.inputs}
        if vertex.shape == (n, n) and _is_mispaired(operands, n):
            raise _refusal(f"the loss {name}")
        sources[vertex] |= _joined(operands)
    return extent_of(nodes, inputs, results[0], n) if results else Extent.SAMPLE


def examine_nested(
    name: str, loss: Callable[..., Any], reads: Any, outputs: Any, targets: Any
) -> Extent:
    """Like `examine_loss`, given batches of outputs and targets in tuples or dicts."""
    arrays, structure = flatten((outputs, targets))
    samples = tuple((array.shape[1:], array.dtype) for array in arrays)
    count = len(flatten(outputs)[0])
    return examine_loss(name, lambda *flat: loss(*structure.fill(flat)), reads, samples, count)


def checked_metric(metric: Callable[..., Any]) -> Callable[..., Any]:
    """Watch a metric as it runs, since it need not be traceable."""

    def measure(outputs: Any, targets: Any) -> Any:
        if outputs.size == len(outputs) > 1:  # with more for each sample, sizes may coincide
            return metric(_watched(outputs, _OUTPUTS), _watched(targets, _TARGETS))
        return metric(outputs, targets)

    return measure


class _Watched(np.ndarray[Any, Any]):
    """An array that knows what it was computed from."""

    source: int

    def __array_finalize__(self, parent: Any) -> None:
        self.source = getattr(parent, "source", 0)

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *operands: Any, **options: Any) -> Any:
        watched = {(x.shape, x.source) for x in operands if isinstance(x, _Watched)}
        if method == "__call__" and ufunc.signature is None and _is_mispaired(watched, self.size):
            raise _refusal("a metric")
        result = getattr(ufunc, method)(
            *map_leaves(_plain, operands), **map_leaves(_plain, options)
        )
        return _watched(result, _joined(watched)) if type(result) is np.ndarray else result


def _watched(array: Any, source: int) -> Any:
    view = array.view(_Watched)
    view.source = source
    return view


def _plain(x: Any) -> Any:
    return np.asarray(x) if isinstance(x, _Watched) else x
