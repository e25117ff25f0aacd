"""The direct solvers of ``scipy.sparse.linalg``, and its other functions of a sparse matrix."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
import scipy.sparse.linalg

from owl._handle.cell import read
from owl._handle.handle import TracedArray, hold
from owl._handle.operands import as_value, is_sparse
from owl._primitives import elementwise as ew
from owl._primitives import layout
from owl._primitives.snapshots import snapshot
from owl._primitives.sparse import lu_solve
from owl._tracing.values import Value, shape_of
from owl.backends._native.sparse import FactorCache
from owl.scipy._sparse import arithmetic
from owl.scipy._sparse import entries as e
from owl.scipy._sparse.construction import standing_in, triangle
from owl.scipy._sparse.dense import as_array
from owl.scipy._sparse.holding import fillable
from owl.scipy._sparse.matrix import held
from owl.scipy._sparse.storage import entries_of, holds_tracers, storage_of, unwrapped


def system_of(A: Any) -> tuple[list[Value], bool]:
    """Give the CSR arrays of a square matrix or else of its transpose, and tell which it is."""
    a = A if is_sparse(A) and storage_of(A) is None else entries_of(A)
    if len(a.shape) != 2 or a.shape[0] != a.shape[1]:
        raise ValueError(f"the matrix must be square, but has shape {a.shape}")
    return arithmetic.compressed(a)


def side_for(arrays: list[Value], b: Any) -> Value:
    """Read a right-hand side for a matrix's CSR arrays."""
    x, size = as_value(as_array(b)), shape_of(arrays[2])[0] - 1
    if len(shape_of(x)) not in (1, 2) or shape_of(x)[0] != size:
        raise ValueError(f"a matrix of {size} rows can't be solved for shape {shape_of(x)}")
    return x


def _spsolve(A: Any, b: Any, permc_spec: Any = None, use_umfpack: bool = True) -> Any:
    arrays, is_transposed = system_of(A)
    side = side_for(arrays, e.to_dense(entries_of(b)) if is_sparse(b) else b)
    x = lu_solve(*arrays, side, transposed=is_transposed)
    if x.shape[1:] in ((), (1,)):
        return hold(e.flat(x))
    if not is_sparse(b):
        return hold(x)
    a = entries_of(A)
    format = "csr" if a.format == "csr" else "csc"
    return held(
        e.as_format(e.of_dense(x), format)._replace(is_matrix=a.is_matrix and a.format == format)
    )


def _spsolve_triangular(
    A: Any,
    b: Any,
    lower: bool = True,
    overwrite_A: bool = False,
    overwrite_b: bool = False,
    unit_diagonal: bool = False,
) -> Any:
    gap = int(bool(unit_diagonal))
    part = triangle("tril", A, -gap) if lower else triangle("triu", A, gap)
    if unit_diagonal:
        a = entries_of(part)
        part = held(arithmetic.on_union(ew.add, a, arithmetic.identity(a.shape[0], a)))
    arrays, is_transposed = system_of(part)
    return hold(lu_solve(*arrays, side_for(arrays, b), transposed=is_transposed))


def _inv(A: Any) -> Any:
    if not is_sparse(A):
        raise TypeError("the matrix must be sparse")
    a = entries_of(A)
    return _spsolve(A, held(arithmetic.identity(a.shape[0], a)))


class Factorisation:
    """What ``splu`` gives: a matrix, whose factors are kept for all its systems and their adjoints.

    It passes for SciPy's ``SuperLU``, which has no subclasses. For a plain matrix it holds one, to
    which it leaves all but a traced right-hand side.
    """

    def __init__(self, A: Any, plain: Any = None) -> None:
        (data, *pattern), self._is_transposed = system_of(A)
        self._data, self._pattern = TracedArray(snapshot(data)), list(map(snapshot, pattern))
        self._plain, self._solve = plain, lu_solve.keeping(FactorCache())
        self.shape = (shape_of(pattern[1])[0] - 1,) * 2

    def _owl_reads(self) -> list[tuple[Any, str]]:
        return [(self, "_data")] if self._plain is None else []

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return scipy.sparse.linalg.SuperLU  # type: ignore[no-any-return]

    def __getattr__(self, name: str) -> Any:
        if vars(self).get("_plain") is None:
            raise AttributeError(
                f"the factors of a traced matrix can only solve, and have no {name!r}"
            )
        return getattr(self._plain, name)

    def solve(self, rhs: Any, trans: str = "N") -> Any:
        """Solve with the matrix, its transpose for "T", or its conjugate transpose for "H"."""
        if self._plain is not None and not holds_tracers(rhs):
            return fillable(self._plain.solve(unwrapped(rhs), trans))
        if trans not in ("N", "T", "H"):
            raise ValueError("trans must be N, T, or H")
        arrays = [read(self._data), *self._pattern]
        conj = layout.conj if trans == "H" else lambda x: x
        transposed = self._is_transposed != (trans != "N")
        return hold(conj(self._solve(*arrays, conj(side_for(arrays, rhs)), transposed=transposed)))


@wraps(scipy.sparse.linalg.splu)
def _splu(A: Any, *args: Any, **options: Any) -> Any:
    if holds_tracers(A):
        return Factorisation(A)  # the options only say how to find the same solutions
    plain = scipy.sparse.linalg.splu(A := unwrapped(A), *args, **options)
    return Factorisation(A, plain)


@wraps(scipy.sparse.linalg.factorized)
def _factorized(A: Any) -> Any:
    return _splu(A).solve


def _norm(x: Any, ord: Any = None, axis: Any = None) -> Any:
    a = e.merged(entries_of(x))
    sizes = held(a._replace(data=ew.magnitude(a.data), is_matrix=False))
    if axis is None and ord in (None, "fro", "f"):
        return np.linalg.norm(hold(a.data))
    if axis is None and ord in (1, -1, np.inf, -np.inf):
        sums = sizes.sum(axis=int(abs(ord) != 1))
        return sums.max() if ord > 0 else sums.min()
    if np.ndim(axis) == 0 and axis is not None and ord in (None, 1, 2):
        return sizes.sum(axis=axis) if ord == 1 else np.sqrt(sizes.power(2).sum(axis=axis))
    raise TypeError(f"owl can't trace a sparse norm with ord={ord!r} and axis={axis!r}")


_TRACED: dict[str, Callable[..., Any]] = {
    "inv": _inv,
    "matrix_power": lambda A, power: held(arithmetic.matrix_power(entries_of(A), power)),
    "norm": _norm,
    "spsolve": _spsolve,
    "spsolve_triangular": _spsolve_triangular,
}
VERSIONS = {name: standing_in(getattr(scipy.sparse.linalg, name), f) for name, f in _TRACED.items()}
VERSIONS |= {"factorized": _factorized, "splu": _splu}
