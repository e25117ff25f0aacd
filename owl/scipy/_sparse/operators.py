"""What Python's operators mean for a sparse matrix, by its class and the other operand's."""

from collections.abc import Callable
from typing import Any

import scipy.sparse

from owl._handle.handle import wrap
from owl._handle.operands import NotNumericError, as_value, is_sparse
from owl._primitives import elementwise as ew
from owl._primitives import layout
from owl._primitives.linalg import matmul
from owl._tracing.values import Tracer, Value, shape_of
from owl.scipy._sparse import arithmetic
from owl.scipy._sparse.dense import as_array, dense_result
from owl.scipy._sparse.entries import Entries, to_dense
from owl.scipy._sparse.storage import entries_of, storage_of

WOULD_FILL_IN = "this operation would fill a sparse matrix in; apply it to A.toarray()"


def is_plain_zero(x: Value) -> bool:
    """Tell whether a value is the number 0, and not traced."""
    return not shape_of(x) and not isinstance(x, Tracer) and x == 0


def _is_matrix(x: Any) -> bool:
    storage = storage_of(x)
    return isinstance(x, scipy.sparse.spmatrix) if storage is None else storage.is_matrix


def result_of(function: Callable[..., Value], sparse: Any, other: Any, sparse_first: bool) -> Any:
    """Apply an operator, which is named by its primitive. A sparse result is `Entries`."""
    if is_sparse(other):
        a, b = map(entries_of, (sparse, other) if sparse_first else (other, sparse))
        return _on_two(matmul if function is ew.mul and a.is_matrix else function, a, b)
    try:
        x = as_value(array := as_array(other))
    except NotNumericError:
        return NotImplemented
    if shape_of(x) and (function is matmul or (function is ew.mul and _is_matrix(sparse))):
        factor = sparse if storage_of(sparse) is None else entries_of(sparse)
        product = arithmetic.dense_product(factor, x, sparse_first=sparse_first)
        return dense_result(product, array is not other)
    a = entries_of(sparse)
    if function is ew.mul or (function is ew.div and sparse_first):
        return arithmetic.scaled(function, a, x)
    if function in (ew.add, ew.sub) and shape_of(x):
        pair = to_dense(a), layout.broadcast_to(x, a.shape)
        return dense_result(function(*(pair if sparse_first else pair[::-1])), a.is_matrix)
    if function in (ew.add, ew.sub) and is_plain_zero(x):
        return a if sparse_first or function is ew.add else a._replace(data=ew.neg(a.data))
    if function is matmul:
        raise ValueError("a scalar has no matrix product; multiply it with * instead")
    raise TypeError(WOULD_FILL_IN)


def _on_two(function: Callable[..., Value], a: Entries, b: Entries) -> Any:
    if function is matmul:
        product = arithmetic.sparse_product(a, b)
        return product if len(a.shape + b.shape) > 2 else wrap(to_dense(product))[0]
    if function is ew.div:
        return dense_result(ew.div(to_dense(a), to_dense(b)), a.is_matrix)
    if function is ew.mul:
        return arithmetic.multiplied(a, b)
    return arithmetic.on_union(function, a, b)
