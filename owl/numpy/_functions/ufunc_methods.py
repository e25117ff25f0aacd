"""A ufunc on handles: a plain call, ``out=``, ``where=``, ``reduce``, ``at`` and the rest."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from owl._handle.handle import UFUNCS, hold
from owl._handle.memory_order import order_like, ordered
from owl._handle.operands import as_dtype, as_value
from owl._primitives import layout, products, reductions, sequences
from owl._primitives.reductions import normal_axes, normal_axis
from owl._tracing.errors import EXPLAINABLE, explained
from owl._tracing.values import FLOAT64, Tracer, Value
from owl.numpy._covering.table import (
    NOT_GIVEN,
    Axes,
    applied,
    as_order,
    castable,
    converted,
    dtype,
    example,
    firm,
    fresh,
    is_weak,
    operand,
    stored,
    uncovered,
    unsupported,
)
from owl.numpy._functions.flat import apply_at

_PRIMITIVE_REDUCTIONS = {
    "add": reductions.sum,
    "logical_and": reductions.min,
    "logical_or": reductions.max,
    "maximum": reductions.max,
    "minimum": reductions.min,
}
# Their order doesn't matter. All but multiply, which could overflow, are regrouped so as to take
# log n steps on whole arrays.
_ASSOCIATIVE = frozenset(
    """add multiply maximum minimum fmax fmin hypot logaddexp logaddexp2 logical_and logical_or
    logical_xor bitwise_and bitwise_or bitwise_xor gcd lcm""".split()
)
_FEW_FACTORS = 16  # so many are multiplied one by one, which a compiled graph does natively


def held(ufunc: np.ufunc, value: Value, inputs: Sequence[Any]) -> Any:
    """Hold what a ufunc gave. As in NumPy, that is never a Python number."""
    if isinstance(value, Tracer) and value.weak:
        value = layout.cast(value, value.dtype)
    return hold(value, () if ufunc.signature else inputs)


def _computable(own: np.dtype[Any]) -> np.dtype[Any]:
    """NumPy takes a real function of masks or bytes in float16, which owl lacks."""
    return FLOAT64 if own.char == "e" else own


def _call(
    ufunc: np.ufunc,
    *inputs: Any,
    out: tuple[Any, ...] | None = None,
    where: Any = True,
    axis: int | None = None,
    keepdims: bool = False,
    dtype: Any = None,
    signature: Any = None,
    casting: Any = "same_kind",
    order: Any = "K",
    subok: bool = True,
) -> Any:
    xs = given = [operand(x) for x in inputs]
    targets = out or (None,) * ufunc.nout
    if dtype is not None:  # it is the results', and decides the operands' only through the loop
        signature = (None,) * ufunc.nin + (as_dtype(dtype),) * ufunc.nout
    loop = _loop(ufunc, xs, targets, signature, casting)
    if signature is not None:
        xs = [converted(x, to) for x, to in zip(xs, loop, strict=False)]
    if (axis is not None or keepdims) and ufunc is not np.vecdot:
        raise TypeError("of the ufuncs, only vecdot takes axis and keepdims")
    if axis is not None:
        xs = [np.moveaxis(x, normal_axis(axis, np.ndim(x)), -1) for x in xs]
    if where is not True:  # what is left out mustn't reach a singularity, as in a / b where b != 0
        where = _as_mask(where)
        xs = [np.where(where, x, np.ones((), _dtype(x))) if np.ndim(x) else x for x in xs]
    values = UFUNCS[ufunc.__name__](*map(as_value, xs))
    results = []
    for value, target, to in zip(
        values if ufunc.nout > 1 else [values], targets, loop[ufunc.nin :], strict=True
    ):
        result = held(ufunc, value if signature is None else layout.cast(value, to), given)
        if keepdims:
            result = np.expand_dims(result, -1 if axis is None else axis)
        if where is not True:
            rest = np.zeros((), _dtype(result)) if target is None else operand(target)
            result = np.where(where, converted(result, _dtype(rest)), rest)
        if target is None and as_order(order, "K") in "CF" and np.ndim(result) > 1:
            result = np.copy(result, order)
        if target is not None:
            result = stored(target, result, "unsafe", broadcasts=True)
        results.append(result)
    return tuple(results) if ufunc.nout > 1 else results[0]


_dtype = dtype  # for the functions that have a parameter of that name


def _loop(
    ufunc: np.ufunc, xs: list[Any], targets: tuple[Any, ...], signature: Any, casting: Any
) -> list[np.dtype[Any]]:
    """Ask NumPy for the dtypes of the loop that it would run. It refuses casts against the rule."""
    given = [type(example(x)) if is_weak(x) and dtype(x).kind != "b" else dtype(x) for x in xs]
    outs = [None if x is None or dtype(x).kind == "O" else dtype(x) for x in targets]
    fixed = {} if signature is None else {"signature": signature}
    loop = ufunc.resolve_dtypes((*given, *outs), casting=casting, **fixed)
    return [_computable(own) for own in loop]


def _as_mask(where: Any) -> Any:
    return castable(operand(where), bool, "safe" if hasattr(where, "dtype") else "unsafe")


@cache
def _folded_in(
    ufunc: np.ufunc, method: str, own: np.dtype[Any], asked: np.dtype[Any] | None, axes: int
) -> np.dtype[Any]:
    """Try a reduction on one number, for NumPy's choice of dtype or its refusal."""
    one = np.ones((1,) * max(axes, 1), own)
    return _computable(getattr(ufunc, method)(one, None, asked).dtype)


def _for_folding(ufunc: np.ufunc, method: str, array: Any, to: Any, axes: int = 1) -> Any:
    x = operand(array)
    asked = None if to is None else as_dtype(to)
    return converted(x, _folded_in(ufunc, method, dtype(x), asked, min(axes, 2)))


def reduced_axes(axis: Axes, rank: int) -> tuple[int, ...]:
    """Check the axes of a reduction, for which a number may pass as a vector."""
    return () if not rank and axis in (0, -1) else tuple(sorted(normal_axes(axis, rank)))


def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Axes = 0,
    dtype: Any = None,
    keepdims: bool = False,
    initial: Any = NOT_GIVEN,
    where: Any = True,
) -> Any:
    """Compute ``ufunc.reduce``."""
    x, name = operand(array), ufunc.__name__
    shape = getattr(x, "shape", ())
    axes = reduced_axes(axis, len(shape))
    x = _for_folding(ufunc, "reduce", x, dtype, len(axes))
    count = math.prod(shape[i] for i in axes)
    neutral = None if initial is None else ufunc.identity
    if initial is NOT_GIVEN:  # NumPy starts from the identity, even if it is not neutral
        matters = name not in _ASSOCIATIVE or (count == 1 and name in ("hypot", "gcd"))
        initial = neutral if matters else None
    if initial is not None:
        initial = converted(firm(operand(initial)), _dtype(x))
    if where is not True or count == 0:
        if where is not True and name not in _ASSOCIATIVE:
            raise TypeError("owl can't trace it with the argument 'where'; select the items first")
        if neutral is None and initial is None:
            raise ValueError(f"{name} has no identity, so an empty or masked one needs initial=")
        neutral = initial if neutral is None else np.array(neutral).astype(_dtype(x))
        x = np.where(np.broadcast_to(_as_mask(where), shape), x, neutral)
        if count == 0:
            x = np.broadcast_to(neutral, [1 if i in axes else n for i, n in enumerate(shape)])
            count, initial = 1, None if neutral is initial else initial
    if name in _PRIMITIVE_REDUCTIONS:
        total = hold(_PRIMITIVE_REDUCTIONS[name].over(as_value(x), axes, keepdims))
        total = converted(total, _dtype(x))
    else:
        rest = [n for i, n in enumerate(shape) if i not in axes]
        rows = np.reshape(np.moveaxis(x, axes, range(len(axes))), (count, *rest))
        if ufunc is np.multiply and count > _FEW_FACTORS:
            total = applied(products.prod, np.moveaxis(rows, 0, -1))
        elif name in _ASSOCIATIVE and ufunc is not np.multiply:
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


def _only_axis(axis: Axes, x: Any) -> int:
    if not np.ndim(x):
        raise TypeError("it needs an array, not a number")
    axes = normal_axes(axis, x.ndim)
    if len(axes) != 1:
        raise ValueError("it works along just one axis")
    return axes[0]


def accumulate(ufunc: np.ufunc, array: Any, axis: Axes = 0, dtype: Any = None) -> Any:
    """Compute ``ufunc.accumulate``."""
    x = _for_folding(ufunc, "accumulate", array, dtype)
    axis = _only_axis(axis, x)
    if ufunc is np.add:
        return hold(sequences.cumsum(as_value(x), axis=axis), (x,))
    rows = np.moveaxis(x, axis, 0)
    if ufunc is np.multiply and len(rows) > _FEW_FACTORS:
        rows = np.moveaxis(applied(products.cumprod, np.moveaxis(rows, 0, -1)), -1, 0)
    elif ufunc.__name__ in _ASSOCIATIVE and ufunc is not np.multiply:
        for gap in (2**i for i in range(max(len(rows) - 1, 0).bit_length())):
            rows = np.concatenate([rows[:gap], ufunc(rows[:-gap], rows[gap:])])
    elif len(rows):
        rows = np.stack(list(itertools.accumulate(rows, ufunc)))
    return ordered(fresh(np.moveaxis(rows, 0, axis)), order_like((x,), np.shape(x)))


def _reduceat(ufunc: np.ufunc, array: Any, indices: Any, axis: Axes = 0, dtype: Any = None) -> Any:
    x = _for_folding(ufunc, "accumulate", array, dtype)
    axis = _only_axis(axis, x)
    rows, starts = np.moveaxis(x, axis, 0), np.asarray(indices).tolist()
    if not all(0 <= start < len(rows) for start in starts):
        raise IndexError(f"an index is out of range for an axis of size {len(rows)}")
    totals = [
        reduce(ufunc, rows[a : max(b, a + 1)], dtype=_dtype(x), initial=None)
        for a, b in itertools.pairwise([*starts, len(rows)])
    ]
    return np.stack(totals, axis) if totals else fresh(np.moveaxis(rows[:0], 0, axis))


def _outer(ufunc: np.ufunc, a: Any, b: Any, **options: Any) -> Any:
    a, b = firm(operand(a)), firm(operand(b))
    return _call(ufunc, np.reshape(a, np.shape(a) + (1,) * np.ndim(b)), b, **options)


def _with_out(method: Callable[..., Any]) -> Callable[..., Any]:
    def storing(*args: Any, out: tuple[Any] | None = None, **options: Any) -> Any:
        result = method(*args, **options)
        return result if out is None else stored(out[0], result, "unsafe")

    return storing


_METHODS: dict[str, Callable[..., Any]] = {
    "__call__": _call,
    "reduce": _with_out(reduce),
    "accumulate": _with_out(accumulate),
    "reduceat": _with_out(_reduceat),
    "outer": _outer,
    "at": apply_at,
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
            unsupported(error) or error,
            name if method == "__call__" else f"{name}.{method}",
            inputs,
        ) from None
