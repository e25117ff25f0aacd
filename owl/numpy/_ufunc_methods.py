"""A ufunc on handles: a plain call, ``out=``, ``where=``, ``reduce``, ``at`` and the rest."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from owl.numpy._table import (
    Axes,
    applied,
    converted,
    dtype,
    fresh,
    operand,
    require_writable,
    stored,
    uncovered,
)
from owl.primitives import layout, reductions, sequences
from owl.primitives.errors import EXPLAINABLE, explained
from owl.primitives.handle import UFUNCS, TracedArray, hold
from owl.primitives.indexing import scatter_add
from owl.primitives.memory_order import order_like, ordered
from owl.primitives.operands import as_value
from owl.primitives.reductions import normal_axes, normal_axis
from owl.primitives.values import Tracer, Value

_PRIMITIVE_REDUCTIONS = {
    "add": reductions.sum,
    "maximum": reductions.max,
    "minimum": reductions.min,
}
# These may be regrouped, and so take log n steps on whole arrays.
_ASSOCIATIVE = frozenset(
    """add multiply maximum minimum fmax fmin hypot logaddexp logaddexp2 logical_and logical_or
    logical_xor bitwise_and bitwise_or bitwise_xor gcd lcm""".split()
)


def held(ufunc: np.ufunc, value: Value, inputs: Sequence[Any]) -> Any:
    """Hold what a ufunc gave. As in NumPy, that is never a Python number."""
    if isinstance(value, Tracer) and value.weak:
        value = layout.cast(value, value.dtype)
    return hold(value, () if ufunc.signature else inputs)


def _call(
    ufunc: np.ufunc,
    *inputs: Any,
    out: tuple[Any, ...] | None = None,
    where: Any = True,
    dtype: Any = None,
    axis: int | None = None,
    casting: str = "same_kind",
    order: str = "K",
    subok: bool = True,
) -> Any:
    xs = [converted(operand(x), dtype) for x in inputs]
    if axis is not None:
        xs = [np.moveaxis(x, axis, -1) for x in xs]
    if where is not True:  # what is left out mustn't reach a singularity, as in a / b where b != 0
        xs = [np.where(where, x, np.ones((), _dtype(x))) if np.ndim(x) else x for x in xs]
    values = UFUNCS[ufunc.__name__](*map(as_value, xs))
    results = []
    for value, target in zip(
        values if ufunc.nout > 1 else [values], out or [None] * ufunc.nout, strict=True
    ):
        result = held(ufunc, value, xs)
        if where is not True:
            rest = np.zeros((), _dtype(result)) if target is None else operand(target)
            result = np.where(where, result, rest)
        if target is not None and casting == "unsafe":
            result = converted(result, target.dtype)
        results.append(result if target is None else stored(target, result))
    return tuple(results) if ufunc.nout > 1 else results[0]


_dtype = dtype  # for the functions that have a parameter of that name


def _widened(ufunc: np.ufunc, x: Any, to: Any) -> Any:
    """Convert to the dtype that NumPy reduces in."""
    if ufunc.__name__.startswith("logical"):
        return x if dtype(x).kind == "b" else x != 0
    if to is None and ufunc.__name__ in ("add", "multiply") and dtype(x).kind in "biu":
        to = np.uint64 if dtype(x).kind == "u" else np.int64
    return converted(x, to)


def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Axes = 0,
    dtype: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    """Compute ``ufunc.reduce``."""
    x, name = _widened(ufunc, operand(array), dtype), ufunc.__name__
    shape = np.shape(x)
    axes = normal_axes(axis, len(shape)) if shape else ()
    count = math.prod(shape[i] for i in axes)
    if where is not True or (count == 0 and name != "add"):
        if where is not True and name not in _ASSOCIATIVE:
            raise ValueError(f"a traced {name}.reduce can't take where=; select the items first")
        neutral = initial if ufunc.identity is None else ufunc.identity
        if neutral is None:
            raise ValueError(f"{name} has no identity, so an empty or masked one needs initial=")
        neutral = converted(operand(neutral), _dtype(x))
        x = np.where(where, x, neutral)
        if count == 0:
            x = np.broadcast_to(neutral, [1 if i in axes else n for i, n in enumerate(shape)])
            count = 1
    if name in _PRIMITIVE_REDUCTIONS:
        total = hold(_PRIMITIVE_REDUCTIONS[name].over(as_value(x), axes, keepdims))
    elif name in ("logical_and", "logical_or"):
        extremum = reductions.min if name == "logical_and" else reductions.max
        total = hold(extremum.over(as_value(x), axes, keepdims))
    else:
        rest = [n for i, n in enumerate(shape) if i not in axes]
        rows = np.reshape(np.moveaxis(x, axes, range(len(axes))), (count, *rest))
        if name in _ASSOCIATIVE:
            total = _by_halves(ufunc, rows)
        else:
            start, initial = [] if initial is None else [initial], None
            *_, total = itertools.accumulate([*start, *rows], ufunc)
        total = fresh(np.expand_dims(total, axes) if keepdims else total)
    return total if initial is None else ufunc(total, initial)


def _by_halves(ufunc: np.ufunc, rows: Any) -> Any:
    while len(rows) > 1:
        half = len(rows) // 2
        paired = ufunc(rows[:half], rows[half : 2 * half])
        rows = np.concatenate([paired, rows[-1:]]) if len(rows) % 2 else paired
    return rows[0]


def accumulate(ufunc: np.ufunc, array: Any, axis: int = 0, dtype: Any = None) -> Any:
    """Compute ``ufunc.accumulate``."""
    x = _widened(ufunc, operand(array), dtype)
    axis = normal_axis(axis, np.ndim(x))
    if ufunc is np.add:
        return hold(sequences.cumsum(as_value(x), axis=axis), (x,))
    rows = np.moveaxis(x, axis, 0)
    if ufunc.__name__ in _ASSOCIATIVE:
        for gap in (2**i for i in range(max(len(rows) - 1, 0).bit_length())):
            rows = np.concatenate([rows[:gap], ufunc(rows[:-gap], rows[gap:])])
    elif len(rows):
        rows = np.stack(list(itertools.accumulate(rows, ufunc)))
    return ordered(fresh(np.moveaxis(rows, 0, axis)), order_like((x,), np.shape(x)))


def _reduceat(ufunc: np.ufunc, array: Any, indices: Any, axis: int = 0, dtype: Any = None) -> Any:
    rows = np.moveaxis(operand(array), axis, 0)
    bounds = itertools.pairwise([*np.asarray(indices).tolist(), len(rows)])
    totals = [reduce(ufunc, rows[a : max(b, a + 1)], dtype=dtype) for a, b in bounds]
    return np.stack(totals, axis)


def _outer(ufunc: np.ufunc, a: Any, b: Any, **options: Any) -> Any:
    a, b = operand(a), operand(b)
    return _call(ufunc, np.reshape(a, np.shape(a) + (1,) * np.ndim(b)), b, **options)


def _at(ufunc: np.ufunc, a: Any, indices: Any, *others: Any) -> None:
    others = tuple(map(operand, others))
    for other in others:
        require_writable(a, other)
    x = np.ravel(operand(a))
    places = positions(a.shape, indices)
    others = tuple(np.ravel(np.broadcast_to(other, np.shape(places))) for other in others)
    places = np.ravel(places)
    if ufunc in (np.add, np.subtract):
        x = ufunc(x, applied(scatter_add, _promoted(others[0], x), places, size=a.size))
    else:
        x, places = fresh(x), np.asarray(places)
        waiting = np.arange(places.size)
        while waiting.size:  # each round takes the first that is waiting for each place
            _, first = np.unique(places[waiting], return_index=True)
            now, waiting = waiting[first], np.delete(waiting, first)
            x[places[now]] = ufunc(x[places[now]], *(other[now] for other in others))
    a[...] = np.reshape(x, a.shape)


def _promoted(x: Any, other: Any) -> Any:
    """Convert x to the dtype that it and another operand have in common."""
    return converted(x, np.result_type(dtype(x), dtype(other)))


def positions(shape: tuple[int, ...], key: Any) -> Any:
    """Return the flat position of each element that a key picks."""
    return TracedArray(np.arange(math.prod(shape)).reshape(shape))[key]


def _with_out(method: Callable[..., Any]) -> Callable[..., Any]:
    def storing(*args: Any, out: tuple[Any] | None = None, **options: Any) -> Any:
        result = method(*args, **options)
        return result if out is None else stored(out[0], result)

    return storing


_METHODS: dict[str, Callable[..., Any]] = {
    "__call__": _call,
    "reduce": _with_out(reduce),
    "accumulate": _with_out(accumulate),
    "reduceat": _with_out(_reduceat),
    "outer": _outer,
    "at": _at,
}


def apply_ufunc(ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    """Run any method of any ufunc on arguments that hold handles."""
    name = ufunc.__name__
    if name not in UFUNCS:
        return uncovered(name, getattr(ufunc, method), inputs, options)
    try:
        return _METHODS[method](ufunc, *inputs, **options)
    except EXPLAINABLE as error:
        raise explained(
            error, name if method == "__call__" else f"{name}.{method}", inputs
        ) from None
