"""The adjugate ``det(x) * inv(x)`` and its derivatives, which exist for a singular x too."""

import itertools
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from owl.backends._native.layout import Array
from owl.backends._native.library import bounded
from owl.backends._protocol import Kernel

_GREATEST_LOSS = 1e6  # to cancellation in a derivative, beyond which the slower SVD is worth it


def _value(x: Array) -> Any:
    determinant = np.linalg.det(x)
    if np.all(determinant != 0):
        product = determinant[..., None, None] * np.linalg.inv(x)
        in_range = np.isfinite(product).all() and np.all(abs(determinant) >= np.finfo(x.dtype).tiny)
        if in_range or np.isnan(x).any():
            return product
    return _by_svd(x, ())


def _by_inverse(inverse: Array, directions: Sequence[Array]) -> Any:
    """Find the adjugate's derivative over the determinant, from ``a @ adj(a) = det(a) * I``."""

    @cache
    def along(chosen: frozenset[int]) -> Any:
        if not chosen:
            return inverse
        terms = [directions[i] @ along(chosen - {i}) for i in sorted(chosen)]
        growth = np.trace(terms[0], 0, -2, -1)[..., None, None]
        return growth * inverse - inverse @ sum(terms[1:], terms[0])

    return along(frozenset(range(len(directions))))


def _by_svd(x: Array, directions: Sequence[Array]) -> Any:
    """Differentiate the adjugate of a matrix of any rank, with no division by a small number.

    A derivative of order k is about the product of all singular values but the k + 1 smallest, and
    it is affine in each of those. So it is interpolated between matrices in which they are raised
    to plus or minus the next smallest, and whose inverses cancel nothing.
    """
    u, s, vh = np.linalg.svd(x)
    kept = s.shape[-1] - len(directions) - 1
    large, small = s[..., :kept], s[..., kept:]
    floor = large[..., -1:] if kept else np.ones_like(s[..., :1])
    # If the floor is 0, so is the result, and any ratios will do.
    ratios, small = np.where(large > 0, floor / large, 1), np.where(floor > 0, small / floor, 0)
    turned, total = [u.conj().mT @ e @ vh.conj().mT for e in directions], 0
    for signs in itertools.product((1, -1), repeat=small.shape[-1]):
        diagonal = np.concatenate([ratios, np.broadcast_to(signs, small.shape)], -1)
        weight = np.prod((signs + small) / 2, -1)[..., None, None]
        total = total + weight * _by_inverse(diagonal[..., None] * np.eye(x.shape[-1]), turned)
    factor = np.linalg.det(u) * np.linalg.det(vh) * np.exp(np.log(large).sum(-1))
    return factor[..., None, None] * (vh.conj().mT @ total @ u.conj().mT)


def _derivative(x: Array, directions: Sequence[Array]) -> Any:
    determinant = np.linalg.det(x)
    if np.all((abs(determinant) >= np.finfo(x.dtype).tiny) & np.isfinite(determinant)):
        inverse = np.linalg.inv(x)
        condition = np.linalg.norm(x, 1, (-2, -1)) * np.linalg.norm(inverse, 1, (-2, -1))
        if np.all(condition ** len(directions) < _GREATEST_LOSS):
            return determinant[..., None, None] * _by_inverse(inverse, directions)
    is_finite = np.isfinite(x).all((-2, -1), keepdims=True)
    return np.where(is_finite, _by_svd(np.where(is_finite, x, 0), directions), np.nan)


@np.errstate(all="ignore")
def _adjugate(x: Array, *directions: Array) -> Any:
    if len(directions) >= x.shape[-1]:  # its entries are polynomials of a lower degree
        return np.zeros(np.broadcast_shapes(x.shape, *(e.shape for e in directions)), x.dtype)
    if not directions:
        return bounded(_value, x).astype(x.dtype, copy=False)
    wide = x.astype(np.promote_types(x.dtype, np.float64), copy=False)
    return _derivative(wide, directions).astype(x.dtype, copy=False)


KERNELS: dict[str, Kernel] = {"adjugate": _adjugate}
