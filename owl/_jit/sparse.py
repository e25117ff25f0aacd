"""The sparse drivers. They compile themselves, so a pattern is found once for each trace."""

from functools import lru_cache
from typing import Any

import numpy as np
import scipy.sparse

from owl._jit.compiled import Compiled
from owl._tracing.values import Value
from owl.algodiff import _derivatives
from owl.algodiff._boundary import Call
from owl.algodiff._drivers import Driven, drivers
from owl.algodiff._modes.tape import Tape
from owl.algodiff._sparsity.entries import entries_on
from owl.algodiff._sparsity.patterns import Pattern, pattern_on


def _parts(entries: Value, pattern: Pattern) -> list[Any]:
    """A program returns the pattern with the entries. So each matrix gets the right one, afresh."""
    return [(entries, pattern.indices, pattern.indptr, np.int64(pattern.shape[1]))]


def _sparse_jacobian(call: Call, xs: list[Value]) -> _derivatives.Outcome:
    tape = Tape(call, xs)
    pattern = pattern_on(tape)
    return tape.ys, _parts(entries_on(tape, pattern), pattern), tape.extras


def _sparse_hessian(call: Call, xs: list[Value]) -> _derivatives.Outcome:
    tape = _derivatives.gradient_tape(call, xs)
    pattern = pattern_on(tape)
    pattern += pattern.T
    entries = entries_on(tape, pattern, is_symmetric=True)
    return tape.extras[:1], _parts(entries, pattern), tape.extras[1:]


@lru_cache(64)
def _empty(rows: int, columns: int) -> dict[str, Any]:
    return dict(vars(scipy.sparse.csr_array((rows, columns))), indptr=None)


def _matrix(entries: Any, indices: Any, indptr: Any, width: Any) -> Any:
    shape = len(indptr) - 1, int(width)
    if type(entries) is not np.ndarray:  # under another transformation
        from owl.scipy import sparse  # slow to import

        return sparse.csr_array((entries, indices, indptr), shape)
    # SciPy's constructor checks what is known to hold, which takes longer than a small Jacobian.
    matrix = object.__new__(scipy.sparse.csr_array)
    vars(matrix).update(_empty(*shape), data=entries, indices=indices, indptr=indptr)
    return matrix


class _SparseDriven(Compiled):
    """What a sparse driver returns."""

    def __init__(self, *fields: Any) -> None:
        super().__init__(driven := Driven(*fields))
        self._fields, self._position = fields, int(driven.name.startswith("value_and_"))
        self._is_alone = not self._position and not driven.has_aux

    def __repr__(self) -> str:
        return self._name

    def __reduce__(self) -> tuple[Any, ...]:
        return _SparseDriven, self._fields

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            results = super().__call__(*args, **kwargs)
        except TypeError as refusal:  # perhaps just the program's, which the user didn't ask for
            results = self._warned_of(f"meets a refusal: {refusal}", self._f(*args, **kwargs))
        i = self._position
        if self._is_alone:
            return _matrix(*results)
        return (*results[:i], _matrix(*results[i]), *results[i + 1 :])


_SUMMARY = """Find the {} as a sparse matrix.

owl finds by itself which entries can be other than zero at any point, and stores just those. The
function compiles itself, so it does that once for each shape. Nested containers count as the vector
that `flatten` makes of them. See :doc:`/sparsity`."""

sparse_jacobian, value_and_sparse_jacobian = drivers(
    _sparse_jacobian,
    "matrix",
    _SUMMARY.format("Jacobian"),
    "a `scipy.sparse.csr_array` of shape ``(f(x).size, x.size)``",
    ">>> matrix = owl.sparse_jacobian(lambda x: x[1:] * x[:-1])(np.array([1.0, 2.0, 3.0]))\n"
    ">>> matrix.nnz\n4\n>>> matrix.toarray()\narray([[2., 1., 0.],\n       [0., 3., 2.]])",
    _SparseDriven,
)
sparse_hessian, value_and_sparse_hessian = drivers(
    _sparse_hessian,
    "matrix",
    _SUMMARY.format("Hessian of a scalar function"),
    "a symmetric `scipy.sparse.csr_array` of shape ``(x.size, x.size)``",
    ">>> owl.sparse_hessian(lambda x: np.sum(np.diff(x) ** 4))(np.arange(1000.0)).nnz\n2998",
    _SparseDriven,
)
sparse_jacobian.__module__ = value_and_sparse_jacobian.__module__ = "owl"
sparse_hessian.__module__ = value_and_sparse_hessian.__module__ = "owl"
