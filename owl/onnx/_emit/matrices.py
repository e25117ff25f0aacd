"""Linear algebra, which ONNX lacks, as loops whose every step updates a whole matrix.

They take a number of operations in proportion to LAPACK's, but suit only small matrices.
"""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from owl._primitives import elementwise as ew
from owl._primitives import layout, reductions
from owl._primitives.checks import require
from owl._primitives.linalg import inv, matmul, swap
from owl._primitives.products import prod
from owl._primitives.sequences import argmax
from owl._primitives.solvers import det, stack_of
from owl._tracing.values import INT64, Computed, Shaped, Value
from owl.backends._protocol import Kernel
from owl.onnx._emit.loops import repeated, row_of
from owl.onnx._emit.nodes import Operand, Tensor, iota

_TAYLOR_TERMS = 18  # of the exponential of a matrix whose norm is at most 1
_MOST_SQUARINGS = 64


def _row(x: Operand, k: Operand) -> Computed:
    return layout.reshape(row_of(x, k, -2), (*x.shape[:-2], 1, x.shape[-1]))


def _column(x: Operand, k: Operand) -> Computed:
    return layout.reshape(row_of(x, k, -1), (*x.shape[:-1], 1))


def _row_numbers(x: Shaped) -> Computed:
    return layout.reshape(iota(x.shape[-2]), (x.shape[-2], 1))


def _on_diagonal(x: Shaped) -> Computed:
    return ew.equal(_row_numbers(x), iota(x.shape[-1]))


def _diagonal(x: Shaped) -> Computed:
    return reductions.sum.over(ew.where(_on_diagonal(x), x, 0), -1)


def _identity(x: Shaped) -> Computed:
    return layout.cast(_on_diagonal(x), x.dtype)


def _eliminated(x: Shaped) -> tuple[Computed, Computed]:
    """Make a wide matrix's leading square upper triangular, with partial pivoting.

    Return it, with rubbish below the diagonal, and the sign of the rows' permutation.
    """
    rows = _row_numbers(x)

    def step(k: Tensor, x: Operand, sign: Value) -> list[Any]:
        sizes = ew.where(ew.less(rows, k), -1, ew.magnitude(_column(x, k)))
        best = argmax(layout.reshape(sizes, x.shape[:-1]))
        is_best = ew.equal(rows, layout.reshape(best, (*best.shape, 1, 1)))
        top = reductions.sum.over(ew.where(is_best, x, 0), -2, keepdims=True)
        x = ew.where(ew.equal(rows, k), top, ew.where(is_best, _row(x, k), x))
        pivot = _column(top, k)
        factors = ew.div(_column(x, k), ew.where(ew.equal(pivot, 0), 1, pivot))
        x = ew.where(ew.less(k, rows), ew.sub(x, ew.mul(factors, top)), x)
        return [x, ew.where(ew.equal(best, k), sign, ew.neg(sign))]

    x, sign = repeated(x.shape[-2] - 1, step, [x, layout.full(x.shape[:-2], 1, x.dtype)])
    return x, sign


def _substituted(is_lower: bool, a: Shaped, b: Operand) -> Computed:
    """Solve a triangular system. Only that triangle of a is read."""
    rows, size = _row_numbers(a), a.shape[-1]

    def step(i: Tensor, y: Operand) -> list[Any]:
        k = i if is_lower else ew.sub(size - 1, i)
        column = _column(a, k)
        found = ew.div(_row(y, k), _row(column, k))
        is_open = ew.less(k, rows) if is_lower else ew.less(rows, k)
        y = ew.where(is_open, ew.sub(y, ew.mul(column, found)), y)
        return [ew.where(ew.equal(rows, k), found, y)]

    b = require(b, ew.not_equal(_diagonal(a), 0), LinAlgError, "the matrix is singular")
    return repeated(size, step, [layout.broadcast_to(b, stack_of(a, b) + b.shape[-2:])])[0]


def _solve(a: Shaped, b: Shaped) -> Computed:
    stack, size = stack_of(a, b), a.shape[-1]
    axis = len(stack) + 1
    both = layout.concatenate([layout.broadcast_to(x, stack + x.shape[-2:]) for x in (a, b)], axis)
    both, _ = _eliminated(both)
    parts = slice(0, size, 1), slice(size, both.shape[-1], 1)
    return _substituted(False, *(layout.slice_along(both, axis, part) for part in parts))


def _det(x: Shaped) -> Computed:
    if x.shape[-1] <= 3:  # its decomposition needs no loop
        return NotImplemented
    upper, sign = _eliminated(x)
    return ew.mul(prod(_diagonal(upper)), sign)


def _det_sign(x: Shaped) -> Computed:
    upper, sign = _eliminated(x)
    pivots = _diagonal(upper)
    phases = ew.where(ew.equal(pivots, 0), 0, ew.div(pivots, ew.magnitude(pivots)))
    return ew.mul(prod(phases if x.dtype.kind == "c" else ew.sign(pivots)), sign)


def _log_det(x: Shaped) -> Computed:
    size = reductions.sum.over(ew.log(ew.magnitude(_diagonal(_eliminated(x)[0]))), -1)
    if x.dtype.kind != "c":
        return size
    phase = _det_sign(x)
    return ew.add(size, ew.mul(ew.atan2(layout.imag(phase), layout.real(phase)), 1j))


def _adjugate(x: Shaped, *directions: Shaped) -> Computed:
    """Go through the inverse, which stops the run for a singular matrix."""
    inverse = inv(x)

    def along(es: tuple[Shaped, ...]) -> Computed:
        """Differentiate ``x @ adjugate = det * I``, and divide by the determinant."""
        if not es:
            return inverse
        terms = [matmul(e, along(es[:i] + es[i + 1 :])) for i, e in enumerate(es)]
        trace = reductions.sum.over(ew.where(_on_diagonal(x), terms[0], 0), (-2, -1), True)
        y = ew.mul(trace, inverse)
        for term in terms:
            y = ew.sub(y, matmul(inverse, term))
        return y

    return ew.mul(layout.reshape(det(x), (*x.shape[:-2], 1, 1)), along(directions))


def _cholesky(x: Shaped) -> Computed:
    """Only the lower triangle is read."""
    rows, columns = _row_numbers(x), iota(x.shape[-1])

    def step(k: Tensor, x: Operand) -> list[Any]:
        column = _column(x, k)
        pivot = layout.real(_row(column, k))
        is_positive = ew.logical_not(ew.less_equal(pivot, 0))
        root = ew.sqrt(
            require(pivot, is_positive, LinAlgError, "the matrix isn't positive definite")
        )
        column = ew.where(ew.less(k, rows), ew.div(column, root), 0)
        rest = ew.where(
            ew.less(k, columns), ew.sub(x, ew.mul(column, layout.conj(swap(column)))), x
        )
        return [ew.where(ew.equal(k, columns), ew.where(ew.equal(k, rows), root, column), rest)]

    return repeated(x.shape[-1], step, [x])[0]


def _expm(x: Shaped) -> Computed:
    """Scale, sum Taylor's series and square, all without the identity, beside which digits go."""
    dtype, x = x.dtype, layout.cast(x, np.promote_types(x.dtype, np.float64))
    norm = reductions.max.over(reductions.sum.over(ew.magnitude(x), -1, True), -2, True)
    halvings = ew.maximum(ew.ceil(ew.div(ew.log(norm), math.log(2))), 0)
    halvings = ew.where(ew.less_equal(halvings, _MOST_SQUARINGS), halvings, math.nan)
    x = ew.mul(x, ew.pow(0.5, halvings))

    def term(i: Tensor, y: Value) -> list[Any]:
        return [ew.div(ew.add(x, matmul(x, y)), ew.sub(_TAYLOR_TERMS, i))]

    def square(i: Tensor, y: Value, whole: Value) -> list[Any]:
        # Once an element of the diagonal has decayed, it would be lost beside the identity.
        has_decayed = reductions.max.over(ew.magnitude(whole), (-2, -1), True)
        doubled = ew.add(ew.mul(y, 2), matmul(y, y))
        squared = ew.where(ew.less(has_decayed, 0.5), matmul(whole, whole), ew.add(doubled, one))
        is_due = ew.less(i, halvings)
        return [ew.where(is_due, doubled, y), ew.where(is_due, squared, whole)]

    (y,), one = repeated(_TAYLOR_TERMS, term, [layout.zeros_like(x)]), _identity(x)
    count = layout.cast(reductions.max.over(ew.where(ew.is_nan(halvings), 0, halvings)), INT64)
    return layout.cast(repeated(count, square, [y, ew.add(y, one)])[1], dtype)


KERNELS: dict[str, Kernel] = {
    "adjugate": _adjugate,
    "cholesky": _cholesky,
    "det": _det,
    "det_sign": _det_sign,
    "expm": _expm,
    "inv": lambda x: _solve(x, _identity(x)),
    "log_det": _log_det,
    "solve": _solve,
    "solve_lower": partial(_substituted, True),
    "solve_upper": partial(_substituted, False),
}
