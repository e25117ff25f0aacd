"""Primitives that factorise a matrix.

Each states its forward rule, in NumPy, and has that transposed for reverse mode. A primitive has
one result, so the factors lie under one another in one matrix, with the spectrum as its first row.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from owl._handle.handle import hold
from owl._handle.operands import as_value
from owl._primitives import elementwise as ew
from owl._primitives import solvers
from owl._tracing.dispatch import EVERY_OPERAND, RESULT
from owl._tracing.values import Shaped, Spec, Value
from owl.algodiff._modes.transposition import transposed
from owl.numpy._covering.table import applied, constant, converted, is_complex

# Maps the tangent, the result, the matrix and any settings to the result's tangent.
Rule = Callable[..., Any]


class Factorisation(solvers.OfMatrix):
    """A primitive on one matrix, given by its result's shape and its forward rule, if any."""

    def __init__(
        self,
        name: str,
        shape: Callable[[int, int], tuple[int, ...]],
        rule: Rule | None,
        *,
        square: bool = False,
        dtype: Callable[[np.dtype[Any]], np.dtype[Any]] = np.dtype,
    ) -> None:
        super().__init__(name)
        self._shape, self._rule, self._square, self._dtype = shape, rule, square, dtype
        self.flat_in = () if rule else EVERY_OPERAND

    def infer(self, x: Spec, **settings: Any) -> Spec:
        if self._square:
            solvers.require_square(x)
        elif len(x.shape) < 2:
            raise np.linalg.LinAlgError("expected a matrix, or a stack of them")
        return Spec(x.shape[:-2] + self._shape(*x.shape[-2:]), self._dtype(x.dtype))

    def reads(self, varying: Sequence[int]) -> Collection[int]:
        return (0, RESULT)

    def partial_jvp(
        self, position: int, tangent: Value, y: Shaped, x: Value, **settings: Any
    ) -> Value:
        assert self._rule is not None
        change = self._rule(hold(tangent), hold(y), hold(x), **settings)
        return as_value(converted(change, y.dtype))

    def partial_vjp(self, position: int, dy: Value, y: Shaped, x: Value, **settings: Any) -> Value:
        return transposed(lambda ts: [self.partial_jvp(0, ts[0], y, x, **settings)], [x], [dy])[0]


def dagger(x: Any) -> Any:
    """Take the conjugate transpose of each matrix."""
    return applied(solvers.hermitian, x)


def eigenpairs(packed: Any) -> tuple[Any, Any]:
    """Unpack the result of `eig` or `eigh`."""
    return packed[..., 0, :], packed[..., 1:, :]


def singular_triplets(packed: Any, rows: int) -> tuple[Any, Any, Any]:
    """Unpack the result of `svd` as U, s and V."""
    return packed[..., 1 : rows + 1, :], packed[..., 0, :].real, packed[..., rows + 1 :, :]


def _packed(spectrum: Any, *factors: Any) -> Any:
    return np.concatenate([spectrum[..., None, :], *factors], -2)


def _diagonal(x: Any) -> Any:
    return np.diagonal(x, 0, -2, -1)


def _undefined(mask: Any, x: Any) -> Any:
    """Give 0, but where the mask holds the NaN of a singularity in x."""
    return applied(ew.undefined_where, mask, np.where(mask, x, 0))


def _over(x: Any, divisor: Any, spectrum: Any) -> Any:
    """Divide, taking a divisor that is mere rounding error to be 0.

    What depends on it is then NaN rather than plausible, and the rest is unharmed.
    """
    eps, sizes = np.finfo(divisor.dtype).eps, abs(constant(spectrum))[..., None, :]
    # What a gap divides has cancelled as much as the gap has, and must keep some digits.
    noise = np.maximum(8 * eps * np.max(sizes, -1, keepdims=True), eps**0.75 * sizes)
    usable = abs(constant(divisor)) > noise
    undefined = _undefined(~usable, divisor)
    return applied(ew.slope_product, x, 1 / np.where(usable, divisor, 1) + undefined)


def _over_gaps(x: Any, spectrum: Any) -> Any:
    """Divide each element off the diagonal by the gap between two eigenvalues. Drop the rest."""
    diagonal = np.eye(x.shape[-1], dtype=bool)
    gaps = np.where(diagonal, np.inf, spectrum[..., None, :] - spectrum[..., None])
    return _over(np.where(diagonal, 0, x), gaps, spectrum)


def _twist(vectors: Any, change: Any, row: int) -> Any:
    """Find the change of phase that keeps one row of some complex vectors real, as LAPACK does.

    A component that is nearly 0 fixes no phase, and dividing by it would only magnify rounding.
    """
    anchors = vectors[..., [row], :]
    is_firm = abs(constant(anchors)) > np.finfo(vectors.dtype).eps ** (1 / 3)
    return -1j * np.where(is_firm, (change[..., [row], :] / np.where(is_firm, anchors, 1)).imag, 0)


def _eigh_rule(da: Any, y: Any, a: Any, triangle: str) -> Any:
    values, vectors = eigenpairs(y)
    turned = dagger(vectors) @ da @ vectors
    change = vectors @ _over_gaps(turned, values.real)
    if is_complex(a):
        change = change + vectors * _twist(vectors, change, 0 if triangle == "L" else -1)
    return _packed(_diagonal(turned).real, change)


def _eigvalsh_rule(da: Any, y: Any, a: Any) -> Any:
    _, vectors = eigenpairs(applied(eigh, a, triangle="L"))
    return np.sum(vectors.conj() * (da @ vectors), -2).real


def _is_defective(values: Any, vectors: Any, inverse: Any) -> Any:
    """Tell which eigenvalues are so ill-conditioned that rounding decides their slopes.

    Mere bad scaling is harmless, and enlarges only the second of these condition numbers.
    """
    eps = np.finfo(values.dtype).eps
    componentwise, normwise = np.sum(abs(inverse * vectors.mT), -1), np.sum(abs(inverse), -1)
    gaps = abs(values[..., None] - values[..., None, :])
    twins = np.sum(gaps <= eps**0.5 * np.max(abs(values), -1, keepdims=True)[..., None], -1) - 1
    return np.where(twins > 0, normwise, componentwise) > eps**-0.4


def _eig_rule(da: Any, y: Any, a: Any) -> Any:
    values, vectors = eigenpairs(y)
    inverse = np.linalg.inv(vectors)
    is_defective = _is_defective(*map(constant, (values, vectors, inverse)))[..., None]
    undefined = _undefined(is_defective, values[..., None])
    turned = applied(ew.slope_product, inverse @ da @ vectors, 1 + undefined)
    change = vectors @ _over_gaps(turned, values)
    # LAPACK keeps each vector of unit length, and its largest component real.
    largest = np.arange(a.shape[-1])[:, None] == np.argmax(abs(vectors), -2, keepdims=True)
    stretch = np.sum(vectors.conj() * change, -2).real
    twist = (np.sum(change, -2, where=largest) / np.sum(vectors, -2, where=largest)).imag
    return _packed(_diagonal(turned), change - vectors * (stretch + 1j * twist)[..., None, :])


def _svd_rule(da: Any, y: Any, a: Any) -> Any:
    rows, columns = a.shape[-2:]
    u, s, v = singular_triplets(y, rows)
    turned, row = dagger(u) @ da @ v, s[..., None, :]
    stretch = _over_gaps(turned + dagger(turned), s) / 2
    diagonal = np.eye(s.shape[-1], dtype=bool)
    spin = (turned - dagger(turned)) / 2
    spin = _over(
        spin, row + row.mT if is_complex(a) else np.where(diagonal, np.inf, row + row.mT), s
    )
    du, dv = u @ (stretch + spin), v @ (stretch - spin)
    if rows > columns:
        du = du + _over(da @ v - u @ turned, row, s)
    if columns > rows:
        dv = dv + _over(dagger(da) @ u - v @ dagger(turned), row, s)
    if is_complex(a):
        twist = _twist(v, dv, 0) if rows >= columns else _twist(u, du, 0)
        du, dv = du + u * twist, dv + v * twist
    return _packed(_diagonal(turned).real, du, dv)


def _svdvals_rule(da: Any, y: Any, a: Any) -> Any:
    u, _, v = singular_triplets(applied(svd, a), a.shape[-2])
    return np.sum(u.conj() * (da @ v), -2).real


def _qr_rule(da: Any, y: Any, a: Any) -> Any:
    q, r = y[..., : a.shape[-2], :], y[..., a.shape[-2] :, :]
    scaled = applied(solvers.solve_lower, r.mT, da.mT).mT
    turned = dagger(q) @ scaled
    half = applied(solvers.lower_half, turned)
    upper = np.triu(turned - half + dagger(half))
    return np.concatenate([scaled - q @ upper, upper @ r], -2)


def _real(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.finfo(dtype).dtype


def _complex(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.result_type(dtype, np.complex64)


eigh: solvers.OfMatrix = Factorisation("eigh", lambda m, n: (n + 1, n), _eigh_rule, square=True)
eigvalsh = Factorisation("eigvalsh", lambda m, n: (n,), _eigvalsh_rule, square=True, dtype=_real)
eig = Factorisation("eig", lambda m, n: (n + 1, n), _eig_rule, square=True, dtype=_complex)
svd: solvers.OfMatrix = Factorisation("svd", lambda m, n: (1 + m + n, min(m, n)), _svd_rule)
svdvals = Factorisation("svdvals", lambda m, n: (min(m, n),), _svdvals_rule, dtype=_real)
qr = Factorisation("qr", lambda m, n: (m + n, n), _qr_rule)  # of a matrix that isn't wide
_complement = Factorisation("complement", lambda m, n: (max(m, n), abs(m - n)), None)


def completed(basis: Any, a: Any, factorisation: str) -> Any:
    """Extend a factor's orthonormal columns to a square matrix, as LAPACK does for a.

    The new columns are LAPACK's at this point, and follow the space that they span smoothly.
    """
    if basis.shape[-1] == basis.shape[-2]:
        return basis.copy()
    start = applied(_complement, a, of=factorisation)
    rest = start - basis @ (dagger(basis) @ start)
    rest = dagger(
        applied(solvers.solve_lower, np.linalg.cholesky(dagger(rest) @ rest), dagger(rest))
    )
    return np.concatenate([basis, rest], -1)
