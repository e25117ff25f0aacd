"""Linear systems and determinants of tiny matrices, as scalar code without a branch."""

import math
from collections.abc import Callable, Iterable
from functools import partial, reduce

import numpy as np

from owl._compiler.scalars.instructions import ZERO, Instructions
from owl._ir.vertex import Vertex
from owl.backends._native.layout import Array

# The register of a mask that must be true, and the error to raise otherwise.
Requirement = tuple[int, type[Exception], str]
Matrix = list[list[int]]

_LARGEST = 6


class _Algebra:
    """Each method maps matrices of registers to the registers of a primitive's result."""

    def __init__(self, code: Instructions, required: list[Requirement]) -> None:
        self._code, self._required = code, required
        self._one = code.number(np.array(1.0))

    def solve(self, a: Matrix, b: Matrix, name: str = "solve") -> Matrix:
        rows, _ = self._eliminated([left + right for left, right in zip(a, b, strict=True)])
        sides = [row[len(a) :] for row in rows]
        return self._substituted(rows, sides, reversed(range(len(a))), f"{name}: Singular matrix")

    def inv(self, a: Matrix) -> Matrix:
        identity = [[self._one if i == j else ZERO for j in range(len(a))] for i in range(len(a))]
        return self.solve(a, identity, "inv")

    def solve_lower(self, a: Matrix, b: Matrix) -> Matrix:
        return self._substituted(a, b, range(len(a)))

    def solve_upper(self, a: Matrix, b: Matrix) -> Matrix:
        return self._substituted(a, b, reversed(range(len(a))))

    def cholesky(self, a: Matrix) -> Matrix:
        factor = [[ZERO] * len(a) for _ in a]
        for i, row in enumerate(factor):
            for j in range(i + 1):
                rest = self._less_products(a[i][j], zip(row[:j], factor[j], strict=False))
                if j < i:
                    row[j] = self._do("div", rest, factor[j][j])
                else:
                    holds = self._do("logical_not", self._do("less_equal", rest, ZERO))
                    self._require(holds, "cholesky: the matrix is not positive definite")
                    row[j] = self._do("sqrt", rest)
        return factor

    def det(self, a: Matrix) -> int:
        return self._product_of_pivots(a, lambda pivot: pivot)

    def det_sign(self, a: Matrix) -> int:
        return self._product_of_pivots(a, partial(self._do, "sign"))

    def log_det(self, a: Matrix) -> int:
        rows, _ = self._eliminated(a)
        logarithms = [self._do("log", self._do("abs", row[i])) for i, row in enumerate(rows)]
        return reduce(partial(self._do, "add"), logarithms)

    def _do(self, name: str, *operands: int) -> int:
        return self._code.compute(name, 8, *operands)

    def _require(self, holds: int, reason: str) -> None:
        self._required.append((holds, np.linalg.LinAlgError, reason))

    def _less_products(self, total: int, pairs: Iterable[tuple[int, int]]) -> int:
        for a, b in pairs:
            total = self._do("sub", total, self._do("mul", a, b))
        return total

    def _product_of_pivots(self, a: Matrix, part: Callable[[int], int]) -> int:
        rows, sign = self._eliminated(a)
        return reduce(partial(self._do, "mul"), [part(row[i]) for i, row in enumerate(rows)], sign)

    def _eliminated(self, matrix: Matrix) -> tuple[Matrix, int]:
        """Make a matrix triangular, with partial pivoting. Give the sign of the permutation too."""
        rows, sign, do = list(matrix), self._one, self._do
        for k in range(len(rows) - 1):
            for i in range(k + 1, len(rows)):
                swap = partial(
                    do, "where", do("less", do("abs", rows[k][k]), do("abs", rows[i][k]))
                )
                rows[k], rows[i] = [*map(swap, rows[i], rows[k])], [*map(swap, rows[k], rows[i])]
                sign = swap(do("neg", sign), sign)
            # Under a pivot of 0 all is 0 already.
            pivot = do("where", do("less", ZERO, do("abs", rows[k][k])), rows[k][k], self._one)
            for i in range(k + 1, len(rows)):
                factor, pairs = do("div", rows[i][k], pivot), zip(rows[i], rows[k], strict=True)
                rows[i] = [self._less_products(x, [(factor, above)]) for x, above in pairs]
        return rows, sign

    def _substituted(
        self,
        triangle: Matrix,
        sides: Matrix,
        order: Iterable[int],
        reason: str = "a triangular matrix is singular: its diagonal has a 0",
    ) -> Matrix:
        found: dict[int, list[int]] = {}
        for i in order:
            row = triangle[i]
            self._require(self._do("not_equal", row[i], ZERO), reason)
            rests = [
                self._less_products(x, [(row[j], y[column]) for j, y in found.items()])
                for column, x in enumerate(sides[i])
            ]
            found[i] = [self._do("div", x, row[i]) for x in rests]
        return [found[i] for i in range(len(found))]


_NAMES = frozenset(name for name in vars(_Algebra) if name[0] != "_")


def registers_for(vertex: Vertex) -> int:
    """Estimate the registers that unrolling a vertex takes, or give 0 if that isn't done here."""
    if vertex.primitive.name not in _NAMES or vertex.dtype != float:
        return 0
    size = vertex.inputs[0].shape[-1]
    return 2 * size * (vertex.inputs[0].size + vertex.size) * (size <= _LARGEST)


def unrolled(
    code: Instructions, required: list[Requirement], vertex: Vertex, *operands: Array
) -> Array:
    """Compute a vertex's registers from its operands', and add to what is `required` of them."""
    method = getattr(_Algebra(code, required), vertex.primitive.name)
    stack = np.broadcast_shapes(*(x.shape[:-2] for x in operands))
    matrices = (
        np.broadcast_to(x, stack + x.shape[-2:]).reshape(math.prod(stack), *x.shape[-2:]).tolist()
        for x in operands
    )
    return np.reshape(list(map(method, *matrices)), vertex.shape)
