"""Kernels that are NumPy's and SciPy's own functions. SciPy loads when one is first called."""

import importlib
from functools import cache
from typing import Any

import numpy as np

from owl.backends._native import special
from owl.backends._native.layout import Array
from owl.backends._protocol import Kernel

_HOMES = {"numpy": "numpy", "scipy": "scipy.special"}


@cache
def borrowed_ufunc(name: str) -> Kernel | None:
    """Find the kernel of an elementwise primitive such as ``numpy_cbrt`` or ``scipy_erf``.

    ``scipy_airy_2`` is one output of a function that has several.
    """
    home, _, own_name = name.partition("_")
    if home not in _HOMES:
        return None
    stem, _, last = own_name.rpartition("_")
    output = int(last) if last.isdigit() else None
    function = getattr(importlib.import_module(_HOMES[home]), own_name if output is None else stem)

    @np.errstate(all="ignore")
    def kernel(*operands: Array) -> Any:
        result = np.asarray(function(*operands) if output is None else function(*operands)[output])
        return result if result.dtype == bool else result.astype(operands[-1].dtype, copy=False)

    return kernel


def _solve_triangular(a: Array, b: Array, *, lower: bool) -> Any:
    if a.ndim > 2 or b.ndim > 2 or b.size == 0:
        return np.linalg.solve(np.tril(a) if lower else np.triu(a), b)
    linalg = importlib.import_module("scipy.linalg")
    return linalg.solve_triangular(a, b, lower=lower, check_finite=False)


@np.errstate(all="ignore")
def _log_det(x: Array) -> Any:
    sign, magnitude = np.linalg.slogdet(x)
    return (magnitude + 1j * np.angle(sign)).astype(x.dtype) if x.dtype.kind == "c" else magnitude


@np.errstate(all="ignore")
def _adjugate(x: Array) -> Any:
    determinant = np.linalg.det(x)
    if np.all(determinant != 0):
        return determinant[..., None, None] * np.linalg.inv(x)
    u, s, vh = np.linalg.svd(x)
    others = np.where(np.eye(x.shape[-1], dtype=bool), 1, s[..., None, :]).prod(-1)
    phase = np.linalg.det(u) * np.linalg.det(vh)
    return (vh.conj().mT * (phase[..., None] * others)[..., None, :]) @ u.conj().mT


def _rows(*parts: Array) -> Array:
    return np.concatenate(parts, -2)


def _eigenpairs(values: Array, vectors: Array) -> Array:
    return _rows(values[..., None, :], vectors)


def _svd(x: Array) -> Array:
    u, s, vh = np.linalg.svd(x, full_matrices=False)
    return _rows(s[..., None, :], u, vh.conj().mT)


def _eig(x: Array) -> Array:
    return _eigenpairs(*np.linalg.eig(x)).astype(np.result_type(x, np.complex64))


def _complement(x: Array, *, of: str) -> Array:
    """Return the columns that a full factorisation has beyond those of the reduced one."""
    rows, columns = x.shape[-2:]
    if of == "qr":
        return np.linalg.qr(x, "complete")[0][..., columns:]
    u, _, vh = np.linalg.svd(x)
    return u[..., columns:] if rows > columns else vh.conj().mT[..., rows:]


def _fft(x: Array, *, axis: int, inverse: bool) -> Array:
    return np.fft.ifft(x, axis=axis, norm="forward") if inverse else np.fft.fft(x, axis=axis)


KERNELS: dict[str, Kernel] = {
    **special.KERNELS,
    "adjugate": _adjugate,
    "argmax": lambda x: x.argmax(-1),
    "argmin": lambda x: x.argmin(-1),
    "argsort": lambda x: x.argsort(-1, kind="stable"),
    "cholesky": np.linalg.cholesky,
    "complement": _complement,
    "cumsum": np.errstate(all="ignore")(lambda x, *, axis: x.cumsum(axis, x.dtype)),
    "det": np.errstate(all="ignore")(np.linalg.det),
    "det_sign": lambda x: np.linalg.slogdet(x)[0],
    "eig": _eig,
    "eigh": lambda x, *, triangle: _eigenpairs(*np.linalg.eigh(x, triangle)),
    "eigvalsh": np.linalg.eigvalsh,
    "expm": lambda x: importlib.import_module("scipy.linalg").expm(x).astype(x.dtype, copy=False),
    "fft": _fft,
    "log_det": _log_det,
    "pinv": lambda x, *, rtol: np.linalg.pinv(x, rtol),
    "qr": lambda x: _rows(*np.linalg.qr(x)),
    "searchsorted": lambda edges, x, *, side: np.searchsorted(edges, x, side),
    "solve": np.linalg.solve,
    "solve_lower": lambda a, b: _solve_triangular(a, b, lower=True),
    "solve_upper": lambda a, b: _solve_triangular(a, b, lower=False),
    "svd": _svd,
    "svdvals": np.linalg.svdvals,
}
