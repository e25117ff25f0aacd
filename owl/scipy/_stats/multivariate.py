"""Distributions of vectors. Each class has the parameters and methods of SciPy's frozen one."""

import itertools
import math
from typing import Any

import numpy as np
import scipy.stats
from scipy import special as sc

from owl.algodiff import custom_op
from owl.numpy._covering.table import constant, require
from owl.scipy._special.gamma_functions import rise
from owl.scipy._stand_ins import doubles, refusal
from owl.scipy._stats.discrete import LOG_HUGE
from owl.scipy._stats.on_the_line import log_half_step
from owl.scipy.linalg import solve_triangular

_LOG_2PI = math.log(2 * math.pi)
# SciPy takes an eigenvalue for 0 if it is below this share of the largest.
_NEGLIGIBLE = 1e6 * np.finfo(float).eps
_ENDLESS = 1e3  # standard deviations, which serve for an infinite limit


def _squeezed(x: Any) -> Any:
    return np.squeeze(x)[()] if np.ndim(x) else x


def _centre_and_matrix(centre: Any, matrix: Any, name: str) -> tuple[Any, Any]:
    """Fill in a vector and a matrix, which may be given as a number or as its diagonal."""
    if isinstance(matrix, scipy.stats.Covariance):
        matrix = matrix.covariance
        centre = centre if centre is None else doubles(centre) + np.zeros(len(matrix))
    matrix = doubles(1 if matrix is None else matrix)
    centre = (
        np.zeros(len(matrix) if np.ndim(matrix) > 1 else 1) if centre is None else doubles(centre)
    )
    if (n := np.size(centre)) == 1:
        return np.reshape(centre, 1), np.reshape(matrix, (1, 1))
    if np.ndim(centre) != 1:
        raise ValueError(f"{name} must be a vector, but its shape is {centre.shape}")
    if np.ndim(matrix) < 2:
        matrix = np.diag(matrix) if np.ndim(matrix) else matrix * np.eye(n)
    if matrix.shape != (n, n):
        raise ValueError(
            f"{name} has length {n}, which doesn't suit a matrix of shape {matrix.shape}"
        )
    return centre, matrix


def _log_det(factor: Any) -> Any:
    return 2 * np.sum(np.log(np.diagonal(factor)))


class _Ellipsoid:
    """The distances and the volume that a covariance matrix defines, by its lower triangle."""

    def __init__(self, matrix: Any, allow_singular: bool) -> None:
        self.rank: Any = len(matrix)
        self._null: Any = None
        extra = 0.0
        if allow_singular:
            matrix, extra = self._filled(np.tril(matrix) + np.tril(matrix, -1).T)
        self._factor = np.linalg.cholesky(matrix)
        self.log_det = _log_det(self._factor) + extra

    def _filled(self, matrix: Any) -> tuple[Any, Any]:
        """Fill the null space. Also return what that takes from the pseudo-determinant's logarithm.

        The projectors are constants. The result is still exact for each nearby matrix of this rank.
        """
        values, vectors = np.linalg.eigh(constant(matrix))
        size = np.max(abs(values))
        reason = "the covariance matrix must be positive semidefinite"
        values = require(values, values >= -_NEGLIGIBLE * size, reason)
        is_null, identity = values <= _NEGLIGIBLE * size, np.eye(len(matrix))
        self._null, self._slack = (vectors * is_null) @ vectors.T, 1e3 * _NEGLIGIBLE * size
        self.rank = self.rank - np.sum(is_null)
        onto = identity - self._null
        filled = onto @ matrix @ onto + size * self._null
        tilt = np.linalg.solve(filled, onto @ matrix @ self._null)
        stretch = _log_det(np.linalg.cholesky(identity + tilt @ tilt.T))
        return filled, stretch - np.sum(is_null) * np.log(size)

    def squared_distance(self, x: Any, centre: Any) -> Any:
        """Measure points, in the last axis of x. Off a flat ellipsoid, they are infinitely far."""
        x, n = doubles(x), len(centre)
        offsets = (x[:, None] if n == 1 and np.ndim(x) == 1 else x) - centre
        if offsets.shape[-1] != n:
            raise ValueError(f"points of shape {x.shape} don't have {n} coordinates")
        rows = np.reshape(offsets, (-1, n))
        aside = 0.0 if self._null is None else rows @ self._null
        white = solve_triangular(self._factor, (rows - aside).T, lower=True, check_finite=False)
        squares = np.sum(white**2, 0)
        if self._null is not None:
            squares = np.where(np.sum(aside**2, 1) > self._slack**2, np.inf, squares)
        return _squeezed(np.reshape(squares, offsets.shape[:-1]))


class _Continuous:
    def logpdf(self, x: Any) -> Any:
        raise NotImplementedError

    def pdf(self, x: Any) -> Any:
        return np.exp(self.logpdf(x))


def _scipys_quadrant(h: Any, k: Any, rho: Any) -> Any:
    matrix = np.where(np.eye(2), 1, np.clip(rho, -1, 1))
    found = scipy.stats.multivariate_normal.cdf(np.stack([h, k], -1), None, matrix, True)
    return np.reshape(found, np.shape(h))


def _quadrant_change(tangents: Any, y: Any, h: Any, k: Any, rho: Any) -> Any:
    """Apply Plackett's identity, by which the slope in the correlation is the density."""
    (dh, dk, drho), spread = tangents, np.sqrt((1 - rho) * (1 + rho))
    h_given_k, k_given_h = (h - rho * k) / spread, (k - rho * h) / spread
    along_h = dh * sc.ndtr(k_given_h) + drho * _bell(k_given_h) / spread
    return _bell(h) * along_h + _bell(k) * dk * sc.ndtr(h_given_k)


def _bell(z: Any) -> Any:
    return np.exp(-(z * z + _LOG_2PI) / 2)


# The probability that two standard normal variables of correlation rho are below h and k.
_quadrant = custom_op(_scipys_quadrant, jvp=_quadrant_change)


class Normal(_Continuous):
    def __init__(self, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> None:
        self.mean, self.cov = _centre_and_matrix(mean, cov, "mean")
        self.dim, self.allow_singular = len(self.mean), allow_singular
        self._ellipsoid = _Ellipsoid(self.cov, allow_singular)

    def _height(self) -> Any:
        return -(self._ellipsoid.rank * _LOG_2PI + self._ellipsoid.log_det) / 2

    def logpdf(self, x: Any) -> Any:
        return self._height() - self._ellipsoid.squared_distance(x, self.mean) / 2

    def cdf(self, x: Any, lower_limit: Any = None) -> Any:
        if self.dim > 2:
            cure = "SciPy's is a random estimate, so integrate over a factor with quad instead"
            raise refusal("scipy.stats.multivariate_normal.cdf in more than two dimensions", cure)
        deviations = np.sqrt(np.diagonal(self.cov))

        def standard(x: Any) -> Any:
            x = x[:, None] if self.dim == 1 and np.ndim(x) == 1 else x
            z = (np.where(np.isinf(x), 0, x) - self.mean) / deviations
            return np.moveaxis(np.where(np.isinf(x), np.sign(x) * _ENDLESS, z), -1, 0)

        def below(*z: Any) -> Any:
            if self.dim == 1:
                return sc.ndtr(*z)
            return _quadrant(*np.broadcast_arrays(*z), self.cov[1, 0] / np.prod(deviations))

        high = standard(x)
        if lower_limit is None:
            return _squeezed(below(*high))
        ends = [[(1, b), (-1, a)] for b, a in zip(high, standard(lower_limit), strict=True)]
        corners = (zip(*corner, strict=True) for corner in itertools.product(*ends))
        return _squeezed(sum(math.prod(signs) * below(*z) for signs, z in corners))

    def logcdf(self, x: Any, lower_limit: Any = None) -> Any:
        return np.log(self.cdf(x, lower_limit))

    def entropy(self) -> Any:
        return self._ellipsoid.rank / 2 - self._height()


class Student(_Continuous):
    def __init__(
        self, loc: Any = None, shape: Any = 1, df: Any = 1, allow_singular: bool = False
    ) -> None:
        self.loc, self.shape = _centre_and_matrix(loc, shape, "loc")
        self.dim, self.allow_singular = len(self.loc), allow_singular
        df = doubles(1 if df is None else df)
        self.df = require(df, df > 0, "df must be greater than zero")
        self._df = np.minimum(self.df, 1e30)  # by then it is the normal distribution
        self._ellipsoid = _Ellipsoid(self.shape, allow_singular)

    def _height(self) -> Any:
        half, steps = self._df / 2, np.arange(self.dim // 2) + self.dim % 2 / 2
        # This is gamma(half + dim / 2) / gamma(half) / half**(dim / 2), one factor at a time.
        ratio = np.sum(np.log1p(steps / half))
        if self.dim % 2:
            ratio = ratio + log_half_step(half)
        return ratio - (self.dim * _LOG_2PI + self._ellipsoid.log_det) / 2

    def logpdf(self, x: Any) -> Any:
        distance = self._ellipsoid.squared_distance(x, self.loc)
        return self._height() - (self._df + self.dim) / 2 * np.log1p(distance / self._df)

    def entropy(self) -> Any:
        return (self._df + self.dim) / 2 * rise(0, self._df / 2, self.dim / 2) - self._height()


class Dirichlet(_Continuous):
    def __init__(self, alpha: Any) -> None:
        if np.ndim(alpha := doubles(alpha)) != 1:
            raise ValueError(f"alpha must be a vector, but its shape is {np.shape(alpha)}")
        self.alpha = require(alpha, ~(alpha <= 0), "all parameters must be greater than 0")

    def _height(self) -> Any:
        return sc.gammaln(np.sum(self.alpha)) - np.sum(sc.gammaln(self.alpha))

    def logpdf(self, x: Any) -> Any:
        x, alpha = doubles(x), self.alpha
        if len(x) == len(alpha) - 1:
            x = np.concatenate([x, 1 - np.sum(x, 0, keepdims=True)])
        if len(x) != len(alpha):
            raise ValueError(f"x must have {len(alpha)} rows, or one fewer, but it has {len(x)}")
        is_off = np.any((x < 0) | (x > 1)) | np.any(abs(np.sum(x, 0) - 1) > 1e-9)
        x = require(x, ~is_off, "x must lie in the simplex")
        x = require(x, ~((x.T == 0) & (alpha < 1)), "x can't be 0 where its alpha is below 1")
        return _squeezed(self._height() + np.sum(sc.xlogy(alpha - 1, x.T).T, 0))

    def mean(self) -> Any:
        return _squeezed(self.alpha / np.sum(self.alpha))

    def var(self) -> Any:
        return self.mean() * (1 - self.mean()) / (np.sum(self.alpha) + 1)

    def cov(self) -> Any:
        return _squeezed(_spread(self.alpha / np.sum(self.alpha)) / (np.sum(self.alpha) + 1))

    def entropy(self) -> Any:
        mean_logs = sc.psi(self.alpha) - sc.psi(np.sum(self.alpha))
        return -self._height() - np.sum((self.alpha - 1) * mean_logs)


def _spread(p: Any) -> Any:
    """Find the covariance of one draw among categories with these probabilities."""
    return p[..., None] * (np.eye(p.shape[-1]) - p[..., None, :])


class Multinomial:
    def __init__(self, n: Any, p: Any) -> None:
        self.n, p = np.trunc(doubles(n)), doubles(p)
        # SciPy lets the last probability make up the sum.
        rest = 1 - np.sum(p, -1, keepdims=True)
        is_last = np.arange(p.shape[-1]) == p.shape[-1] - 1
        self.p = p + np.where(is_last & (abs(rest) > 10 * np.finfo(float).eps), rest, 0)
        self._flaw = np.where(np.any((self.p < 0) | (self.p > 1), -1) | (self.n < 0), np.nan, 1)

    def _counts(self, x: Any) -> tuple[Any, Any]:
        """Read outcomes, and tell which are impossible. Those are replaced by zeros."""
        if np.shape(x := doubles(x))[-1:] != self.p.shape[-1:]:
            raise ValueError(f"counts of shape {np.shape(x)} don't suit p of shape {self.p.shape}")
        is_outside = np.any((x < 0) | (x != np.floor(x)), -1) | (np.sum(x, -1) != self.n)
        return np.where(np.expand_dims(is_outside, -1), 0, x), is_outside

    def _log_mass(self, x: Any, p: Any) -> Any:
        return sc.gammaln(self.n + 1) + np.sum(sc.xlogy(x, p) - sc.gammaln(x + 1), -1)

    def logpmf(self, x: Any) -> Any:
        x, is_outside = self._counts(x)
        return np.where(is_outside, -np.inf, self._log_mass(x, self.p)) * self._flaw

    def pmf(self, x: Any) -> Any:
        (x, is_outside), is_zero = self._counts(x), self.p == 0  # whose logarithm has no slope
        y = np.exp(np.minimum(self._log_mass(x, np.where(is_zero, 1, self.p)), LOG_HUGE))
        y = y * np.prod(np.where(is_zero, self.p, 1) ** x, -1)
        return np.where(is_outside, 0, y) * self._flaw

    def mean(self) -> Any:
        return np.expand_dims(self.n * self._flaw, -1) * self.p

    def cov(self) -> Any:
        return np.expand_dims(self.n * self._flaw, (-1, -2)) * _spread(self.p)


MULTIVARIATE: dict[str, Any] = {
    "dirichlet": Dirichlet,
    "multinomial": Multinomial,
    "multivariate_normal": Normal,
    "multivariate_t": Student,
}
