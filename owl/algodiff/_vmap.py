"""Apply a function to every item of a batch at once."""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from owl._handle.cell import Cell
from owl._handle.handle import hold_argument
from owl._ir.capturing import CapturingLevel
from owl._ir.vertex import GraphLevel
from owl._primitives import layout
from owl._primitives.random import LoopNeeded, note_plain_draw
from owl._primitives.reductions import normal_axis
from owl._tracing.errors import EXPLAINABLE, explained, name_of
from owl._tracing.values import Computed, Value, concrete, shape_of, to_numpy, tracing
from owl._util import records
from owl._util.containers import Structure, flatten, is_table, refilled
from owl.algodiff._boundary import backend_of, given_out, read_arguments, read_leaves, taken_in
from owl.algodiff._modes.batching import Batched, BatchLevel
from owl.algodiff._modes.dual import belongs

if TYPE_CHECKING:
    from owl.algodiff._draws import Generators

_DATA = (np.ndarray, np.generic, int, float, complex, str, Cell)
_NOT_SHARED = "vmap: out_axes is None for a result that differs from item to item"
_SETTINGS_DIFFER = (
    "vmap: a setting in a dataclass that f returns differs from item to item. Make it an array"
)


def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """Vectorise a function over a batch. It runs once, on whole arrays.

    Parameters
    ----------
    f : callable
        A function of one item, which can't branch on it. Each item has its own random draws, as
        in a loop. Those of `owl.maths` are made for the whole batch at once. If f draws from a
        NumPy or Python generator, it is called for each item in turn, which is much slower.
    in_axes : int, None or a tuple of them, optional
        The batch axis of each positional argument, or None for one that all items share. An
        entry may be nested like its argument, with a dict of fields for a dataclass. A list of
        numbers counts as one array. Keyword arguments are always shared. f gets shared arguments
        as they are, not copies.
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
    from owl.algodiff._draws import Generators  # slow to import, as it reads bytecode

    batched = partial(_batched, f, in_axes, out_axes, Generators())
    vars(batched)["__qualname__"] = f"vmap({name_of(f)})"  # for a CompileWarning
    return batched


def _batched(
    f: Callable[..., Any],
    in_axes: Any,
    out_axes: Any,
    generators: "Generators",
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    each = in_axes if isinstance(in_axes, list | tuple) else [in_axes] * len(args)
    tables = {i for i, axis in enumerate(each) if type(axis) is int}
    args = tuple(np.array(x) if i in tables and is_table(x) else x for i, x in enumerate(args))
    pairs = enumerate(zip(args, each, strict=False))
    whole = {i: x for i, (x, axis) in pairs if axis is None and records.is_record(x)}
    args = tuple(None if i in whole else x for i, x in enumerate(args))  # those need no look
    leaves, inputs = flatten(args, records.data)
    axes = inputs.spread(in_axes, "vmap: in_axes")
    mapped = [i for i, axis in enumerate(axes) if axis is not None]
    given = [(leaves[i], axes[i]) for i in mapped]
    values = read_arguments("vmap", (leaf for leaf, _ in given))
    with backend_of(values):
        stacks = [_moved(taken_in(x), axes[i], 0) for i, x in zip(mapped, values, strict=True)]
        size = _common_size(stacks)

        def call(items: Iterable[Value]) -> tuple[list[Value], Structure]:
            for i, item, like in zip(mapped, items, given, strict=True):
                leaves[i] = hold_argument(item, *like)
            filled = (whole.get(i, x) for i, x in enumerate(refilled(args, inputs, leaves)))
            results, outputs = flatten(f(*filled, **kwargs), records.data)
            return read_leaves("vmap", results), outputs

        shared = (x for x, axis in zip(leaves, axes, strict=True) if axis is None)
        others = (*shared, *whole.values(), *inputs.objects().values(), *kwargs.values())
        objects = [x for x in others if not isinstance(x, _DATA)]
        reached = generators.reached_from([f, *objects])
        run = _way_to_run(size)
        try:
            with BatchLevel(size) as level, generators.watching(level, reached):
                ys, outputs = run(call, [Batched(level, stack) for stack in stacks])
            axes = outputs.spread(out_axes, "vmap: out_axes")
            ys = [_unbatched(level, y, axis) for y, axis in zip(ys, axes, strict=True)]
        except LoopNeeded:
            note_plain_draw()  # an outer vmap needs one too
            with BatchLevel(size):  # so that f may store traced values in new arrays
                runs = [call(layout.slice_along(x, 0, i) for x in stacks) for i in range(size)]
            outputs, columns = runs[0][1], zip(*(ys for ys, _ in runs), strict=True)
            axes = outputs.spread(out_axes, "vmap: out_axes")
            if outputs.objects() and not all(outputs.is_like(other) for _, other in runs):
                raise ValueError(_SETTINGS_DIFFER) from None
            ys = [_stacked(column, axis) for column, axis in zip(columns, axes, strict=True)]
        return outputs.fill(map(given_out, ys))


def _way_to_run(size: int) -> Callable[..., tuple[list[Value], Structure]]:
    """Choose how a function of items is to be called on them."""
    outer = tracing.get()
    if not (size and isinstance(outer, GraphLevel)):
        return operator.call
    from owl.algodiff._items import recorded_call  # slow to import

    # A loop or a batch round this one has a better use for the lanes.
    return partial(recorded_call, may_use_lanes=not isinstance(outer, CapturingLevel))


def _moved(x: Value, source: int, destination: int) -> Computed:
    rank = len(shape_of(x))
    try:
        return layout.move_axis(x, normal_axis(source, rank), normal_axis(destination, rank))
    except EXPLAINABLE as error:
        raise explained(error, "vmap", [x]) from None


def _common_size(stacks: list[Any]) -> int:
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
        raise ValueError(_NOT_SHARED)
    return y


def _stacked(ys: Sequence[Value], axis: int | None) -> Value:
    if axis is not None:
        return _moved(layout.stack(ys), 0, axis)
    first, *others = (to_numpy(concrete(y)) for y in ys)
    if not all(np.array_equal(first, y, equal_nan=True) for y in others):
        raise ValueError(_NOT_SHARED)
    return ys[0]
