"""Apply a function to every item of a batch at once."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from owl.algodiff._batching import Batched, BatchLevel
from owl.algodiff._boundary import backend_of, given_out, read_leaves, taken_in
from owl.algodiff._containers import flatten, is_table, spread
from owl.algodiff._dual import belongs
from owl.primitives import layout
from owl.primitives.errors import EXPLAINABLE, explained
from owl.primitives.handle import hold
from owl.primitives.reductions import normal_axis
from owl.primitives.values import Value, shape_of


def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """Vectorise a function over a batch. It runs once, on whole arrays.

    Parameters
    ----------
    f : callable
        A function of one item. It can't branch on the item, and all items share its random draws.
    in_axes : int, None or a tuple of them, optional
        The batch axis of each positional argument, or None for one that all items share. An
        entry may be nested like its argument, and a list of numbers counts as one array. Keyword
        arguments are always shared. f gets shared arguments as they are, not copies.
    out_axes : int, None or nested containers of them, optional
        Where each result gets its batch axis. None is for a result that all items share.

    Returns
    -------
    callable
        A function of the batch.

    Examples
    --------
    >>> owl.vmap(owl.grad(lambda x, p: x**p), in_axes=(0, None))(np.array([1.0, 2.0]), 3)
    array([ 3., 12.])
    """
    return partial(_batched, f, in_axes, out_axes)


def _batched(
    f: Callable[..., Any], in_axes: Any, out_axes: Any, /, *args: Any, **kwargs: Any
) -> Any:
    each = in_axes if isinstance(in_axes, list | tuple) else [in_axes] * len(args)
    tables = {i for i, axis in enumerate(each) if type(axis) is int}
    args = tuple(np.array(x) if i in tables and is_table(x) else x for i, x in enumerate(args))
    leaves, inputs = flatten(args)
    axes = spread(in_axes, args, "vmap: in_axes")
    mapped = [i for i, axis in enumerate(axes) if axis is not None]
    values = read_leaves("vmap", (leaves[i] for i in mapped))
    with backend_of(values):
        stacks = [_moved(taken_in(x), axes[i], 0) for i, x in zip(mapped, values, strict=True)]
        with BatchLevel(_common_size(stacks)) as level:
            for i, stack in zip(mapped, stacks, strict=True):
                leaves[i] = hold(Batched(level, stack))
            result = f(*inputs.fill(leaves), **kwargs)
            results, outputs = flatten(result)
            ys = read_leaves("vmap", results)
        pairs = zip(ys, spread(out_axes, result, "vmap: out_axes"), strict=True)
        return outputs.fill(given_out(_unbatched(level, y, axis)) for y, axis in pairs)


def _moved(x: Value, source: int, destination: int) -> Value:
    rank = len(shape_of(x))
    try:
        return layout.move_axis(x, normal_axis(source, rank), normal_axis(destination, rank))
    except EXPLAINABLE as error:
        raise explained(error, "vmap", [x]) from None


def _common_size(stacks: list[Value]) -> int:
    sizes = [shape_of(stack)[0] for stack in stacks]
    if len(set(sizes)) != 1:
        raise ValueError(
            f"vmap: the batch axes must have one size, but have {sizes}"
            if sizes
            else "vmap: at least one positional argument must have a batch axis"
        )
    return sizes[0]


def _unbatched(level: BatchLevel, y: Value, axis: int | None) -> Value:
    if axis is not None:
        return _moved(level.items_of(y), 0, axis)
    if belongs(y, level):
        raise ValueError("vmap: out_axes is None for a result that differs from item to item")
    return y
