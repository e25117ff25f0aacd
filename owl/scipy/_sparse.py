"""Operators between a traced array and a constant sparse matrix."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from owl._handle.handle import FUNCTIONS, Traced
from owl._primitives import elementwise as ew
from owl._primitives.indexing import gather, scatter_add
from owl._primitives.linalg import matmul
from owl.numpy._covering.table import applied


def _operate(function: Callable[..., Any], x: Traced, sparse: Any, sparse_first: bool) -> Any:
    is_old_style = isinstance(sparse, sys.modules["scipy.sparse"].spmatrix)  # its * is @
    if x.ndim and (function is matmul or (function is ew.mul and is_old_style)):
        return _product(sparse, x) if sparse_first else _product(sparse.T, x.T).T
    if function in (ew.add, ew.sub) and not is_old_style:
        return applied(
            function, *((sparse.toarray(), x) if sparse_first else (x, sparse.toarray()))
        )
    raise TypeError(
        "a sparse matrix can't hold traced values. Write c * (A @ x) for (c * A) @ x, or use "
        "A.toarray()"
    )


def _product(sparse: Any, x: Traced) -> Any:
    if sparse.ndim != 2 or x.ndim > 2 or sparse.shape[1] != x.shape[0]:
        raise ValueError(f"a sparse matrix of shape {sparse.shape} can't multiply shape {x.shape}")
    entries = sparse.tocoo()
    rows, columns = entries.row.astype(np.int64), entries.col.astype(np.int64)
    terms = applied(gather, x, columns) * (entries.data[:, None] if x.ndim == 2 else entries.data)
    return applied(scatter_add, terms, rows, size=sparse.shape[0])


FUNCTIONS["scipy.sparse.operator"] = _operate
