"""The functions of ``scipy.sparse`` that build a matrix from arrays or from other matrices."""

import math
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import numpy as np
import scipy.sparse

from owl._handle.operands import as_dtype, as_value, is_sparse
from owl._primitives import elementwise as ew
from owl._primitives import layout
from owl._primitives.indexing import joined
from owl._tracing.values import Value, shape_of
from owl.scipy._sparse import arithmetic
from owl.scipy._sparse import entries as e
from owl.scipy._sparse.dense import as_array
from owl.scipy._sparse.entries import Entries
from owl.scipy._sparse.holding import fillable
from owl.scipy._sparse.matrix import held
from owl.scipy._sparse.pattern import positions
from owl.scipy._sparse.storage import entries_of, holds_tracers, unwrapped


def standing_in(original: Callable[..., Any], traced: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function that is SciPy's, unless it is given a traced value."""

    @wraps(original)
    def function(*args: Any, **kwargs: Any) -> Any:
        if holds_tracers([*args, *kwargs.values()]):
            return traced(*args, **kwargs)
        named = {name: unwrapped(x) for name, x in kwargs.items()}
        return fillable(original(*(args := unwrapped(args)), **named), args)

    return function


def _finished(entries: Entries, format: str | None, dtype: Any = None) -> Any:
    if dtype is not None:
        entries = entries._replace(data=layout.cast(entries.data, as_dtype(dtype)))
    return held(e.as_format(entries, format))


def _labelled(values: list[Value]) -> tuple[list[Any], Value]:
    """Number the elements of some arrays, and join them in that order."""
    labels, first = [], 1
    for x in values:
        size = math.prod(shape_of(x))
        labels.append(np.arange(first, first + size, dtype=float).reshape(shape_of(x)))
        first += size
    return labels, joined(list(map(e.flat, values)))


def _diags(
    name: str,
    diagonals: Any,
    offsets: Any = 0,
    shape: Any = None,
    format: str | None = None,
    dtype: Any = None,
) -> Any:
    offsets = positions(offsets)
    rows = list(diagonals) if np.ndim(offsets) else [diagonals]
    labels, data = _labelled([as_value(as_array(x)) for x in rows])
    given = labels if np.ndim(offsets) else labels[0]
    matrix = getattr(scipy.sparse, name)(given, offsets=offsets, shape=positions(shape))
    return _finished(e.from_labels(matrix, data), format, dtype)


def _spdiags(data: Any, diags: Any, m: Any = None, n: Any = None, format: Any = None) -> Any:
    (labels,), values = _labelled([as_value(as_array(data))])
    matrix = scipy.sparse.spdiags(labels, *positions((diags, m, n)))
    return _finished(e.from_labels(matrix, values), format)


def _factors(*matrices: Any) -> list[Entries]:
    """Read some operands. A dense one leaves the kind of the result to the others."""
    return [
        entries_of(x) if is_sparse(x) else e.merged(entries_of(x))._replace(is_matrix=True)
        for x in matrices
    ]


def _kron(A: Any, B: Any, format: str | None = None) -> Any:
    return _finished(arithmetic.kronecker(*_factors(A, B)), format)


def _kronsum(A: Any, B: Any, format: str | None = None) -> Any:
    a, b = _factors(A, B)
    if a.shape != a.shape[::-1] or b.shape != b.shape[::-1]:
        raise ValueError("A and B must be square")
    left = arithmetic.kronecker(arithmetic.identity(b.shape[0], b), a)
    right = arithmetic.kronecker(b, arithmetic.identity(a.shape[0], a))
    return _finished(arithmetic.on_union(ew.add, left, right), format)


def _joining(name: str, blocks: list[Any], arrange: Callable[[list[Any]], Any]) -> Entries:
    """Have SciPy join some blocks, of which any may be None."""

    def join(labels: list[Any]) -> Any:
        remaining = iter(labels)
        return getattr(scipy.sparse, name)(
            arrange([x if x is None else next(remaining) for x in blocks])
        )

    given = [x for x in blocks if x is not None]
    parts = [
        x if is_sparse(y) else x._replace(format="coo")
        for x, y in zip(_factors(*given), given, strict=True)
    ]
    return e.combined(join, parts)


def _in_a_line(name: str, blocks: Any, format: str | None = None, dtype: Any = None) -> Any:
    return _finished(_joining(name, list(blocks), list), format, dtype)


def _block_diag(mats: Any, format: str | None = None, dtype: Any = None) -> Any:
    return _in_a_line("block_diag", mats, format, dtype)


def _in_a_grid(name: str, blocks: Any, format: str | None = None, dtype: Any = None) -> Any:
    rows = [list(row) for row in blocks]
    if len(set(map(len, rows))) != 1:
        raise ValueError("blocks must be 2-D")

    def in_rows(items: list[Any]) -> Any:
        return [items[i : i + len(rows[0])] for i in range(0, len(items), len(rows[0]))]

    return _finished(_joining(name, [x for row in rows for x in row], in_rows), format, dtype)


def triangle(name: str, A: Any, k: int = 0, format: str | None = None) -> Any:
    """Take ``tril`` or ``triu``."""
    (a,) = _factors(A)
    return _finished(e.rearranged(partial(getattr(scipy.sparse, name), k=k), a), format)


def _find(A: Any) -> Any:
    entries = held(e.merged(entries_of(A), "csr")).tocoo()
    return entries.row.copy(), entries.col.copy(), entries.data


def _refuse(name: str, *_: Any, **__: Any) -> Any:
    raise TypeError(f"scipy.sparse.{name} takes no traced values")


_TRACED: dict[str, Callable[..., Any]] = {
    **{
        name: partial(_refuse, name)
        for name in "eye eye_array identity rand random random_array".split()
    },
    **{name: partial(_diags, name) for name in ("diags", "diags_array")},
    **{name: partial(_in_a_line, name) for name in ("hstack", "vstack")},
    **{name: partial(_in_a_grid, name) for name in ("block_array", "bmat")},
    **{name: partial(triangle, name) for name in ("tril", "triu")},
    "block_diag": _block_diag,
    "find": _find,
    "kron": _kron,
    "kronsum": _kronsum,
    "spdiags": _spdiags,
}
VERSIONS = {name: standing_in(getattr(scipy.sparse, name), f) for name, f in _TRACED.items()}
