"""The memory order of results for which no simple rule gives it.

SciPy's linear algebra answers in Fortran order, and ``einsum`` in whichever suits its operands. To
find out, the original function is run on small arrays that are laid out as the real ones are.
"""

import warnings
from collections.abc import Callable
from functools import lru_cache, partial
from types import EllipsisType
from typing import Any, NamedTuple

import numpy as np

from owl._handle.cell import Cell, read, view_path
from owl._handle.handle import FUNCTIONS, TracedArray
from owl._handle.memory_order import Strided, numpy_layout, order_of, order_of_argument
from owl._primitives.layout import inverse_permutation
from owl._tracing.values import shape_of
from owl.backends._protocol import DType, Shape
from owl.numpy._covering.table import dtype

_REHEARSED = (
    "numpy.lib.scimath.",
    "scipy.",
    *(
        f"numpy.{name}"
        for name in """block cross cumulative_ delete einsum fft.hfft fft.ihfft fix i0 linalg.cross
        nanpercentile nanquantile partition percentile quantile""".split()
    ),
)
_SMALL = 8  # the most elements along an axis that a rehearsal keeps


class _Array(NamedTuple):
    shape: Shape
    dtype: DType
    order: Shape | None


class _Sequence(NamedTuple):
    kind: type
    items: tuple[Any, ...]


def entry_for(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    """Return a covered function's entry, with a rehearsal if it needs one."""
    entry = FUNCTIONS[name]
    return partial(_call, entry, original) if name.startswith(_REHEARSED) else entry


def _call(entry: Callable[..., Any], original: Callable[..., Any], /, *args: Any, **kw: Any) -> Any:
    result = entry(*args, **kw)
    parts = list(result) if isinstance(result, tuple) else [result]
    if not any(map(_has_an_order, parts)) or kw.get("out") is not None:
        return result
    roots: list[Cell] = []
    call = _described((args, list(kw.items())), roots)
    orders = _orders(original, call)
    for i, (part, order) in enumerate(zip(parts, orders, strict=False)):
        if _has_an_order(part) and not any(view_path(part)[0] is root for root in roots):
            parts[i] = TracedArray(read(part))
            parts[i]._order = order if order and len(order) == part.ndim else None
    return getattr(result, "_make", tuple)(parts) if isinstance(result, tuple) else parts[0]


def _has_an_order(x: Any) -> bool:
    return type(x) is TracedArray and len(x.shape) - x.shape.count(1) > 1


def _described(x: Any, roots: list[Cell]) -> Any:
    """Describe an argument so that it can be hashed, and collect the arrays that it views."""
    if isinstance(x, Cell | np.ndarray):
        if isinstance(x, Cell):
            roots.append(view_path(x)[0])
        order = order_of_argument(x)
        order = order_of(numpy_layout(x)) if type(order) is Strided else order
        return _Array(shape_of(x._value if isinstance(x, Cell) else x), dtype(x), order)
    if isinstance(x, list | tuple) and len(x) <= _SMALL**2:
        return _Sequence(type(x), tuple(_described(item, roots) for item in x))
    if isinstance(x, list | tuple):
        return _Array((len(x),), np.dtype(int if type(x[0]) is int else float), None)
    if isinstance(x, float | complex):  # so that a changing number needs no new rehearsal
        return type(x)(0.5)
    return x if isinstance(x, int | str | type | np.generic | np.dtype | EllipsisType) else None


@lru_cache(256)
def _orders(original: Callable[..., Any], call: _Sequence) -> list[Shape | None]:
    """Rehearse a call. If the original doesn't take the small arrays, there is no answer."""
    sizes = sorted({size for array in _arrays_in(call) for size in array.shape if size > _SMALL})
    args, named = _example(call, {size: _SMALL + 1 + i for i, size in enumerate(sizes)})
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            result = original(*args, **dict(named))
    except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError):
        return []
    parts = result if isinstance(result, tuple) else [result]
    return [order_of(x) if isinstance(x, np.ndarray) else None for x in parts]


def _arrays_in(x: Any) -> list[_Array]:
    if type(x) is _Sequence:
        return [array for item in x.items for array in _arrays_in(item)]
    return [x] if type(x) is _Array else []


def _example(x: Any, smaller: dict[int, int]) -> Any:
    if type(x) is _Sequence:
        return (list if x.kind is list else tuple)(_example(item, smaller) for item in x.items)
    if type(x) is not _Array:
        return x
    shape = [smaller.get(size, size) for size in x.shape]
    ridge = np.eye(shape[-2], shape[-1]) if len(shape) > 1 else 0  # makes it positive definite
    data = np.full(shape, 0.5) + ridge
    order = x.order or range(len(shape))
    return data.transpose(order).astype(x.dtype, "C").transpose(inverse_permutation(order))
