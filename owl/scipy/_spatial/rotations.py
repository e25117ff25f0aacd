"""``Rotation`` and ``Slerp``."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from scipy.spatial import transform

from owl.numpy._covering.table import constant, fresh, require
from owl.numpy._functions.selection import indexed
from owl.scipy._spatial import quaternions
from owl.scipy._stand_ins import STAND_INS, Version, adopted, doubles, known, refusal
from owl.scipy._tables import piece_of, real, rows

# Whether this version of SciPy replaces a matrix by the rotation that is nearest to it.
_PROJECTS = np.isclose(
    transform.Rotation.from_matrix(2 * np.eye(3)[[1, 2, 0]]).as_quat()[3] ** 2, 0.25
)


def _of(quat: Any) -> Any:
    """Make a rotation of unit quaternions."""
    rotation = transform.Rotation.__new__(STAND_INS[transform.Rotation])
    rotation._traced = fresh(quat)
    return rotation


def _quat(rotation: Any) -> Any:
    traced = getattr(rotation, "_traced", None)
    return transform.Rotation.as_quat(rotation) if traced is None else doubles(traced)


def _items(x: Any, name: str, *shape: int) -> Any:
    x = real(x, name)
    if np.shape(x)[-len(shape) :] != shape:
        sizes = ", ".join(map(str, shape))
        raise ValueError(f"Expected `{name}` to have shape (..., {sizes}), got {np.shape(x)}.")
    return x


def _axes(seq: str) -> list[int]:
    return ["xyz".index(letter) for letter in seq.lower()]


def _weights(weights: Any, shape: tuple[int, ...]) -> Any:
    weights = np.broadcast_to(real(1 if weights is None else weights, "weights"), shape)
    return require(weights, weights >= 0, "`weights` must be non-negative.")


class Rotation(Version):
    """The methods of ``Rotation``. One that is traced keeps its quaternions in `_traced`."""

    _state = ("_traced",)

    def __init__(
        self, quat: Any, normalize: bool = True, copy: bool = True, scalar_first: bool = False
    ) -> None:
        quat = _items(quat, "quat", 4)
        quat = np.roll(quat, -1, -1) if scalar_first else quat
        self._traced = fresh(quaternions.normalised(quat) if normalize else quat)

    @staticmethod
    def from_quat(quat: Any, *, scalar_first: bool = False) -> Any:
        return STAND_INS[transform.Rotation](quat, scalar_first=scalar_first)

    @staticmethod
    def from_rotvec(rotvec: Any, degrees: bool = False) -> Any:
        rotvec = _items(rotvec, "rotvec", 3)
        return _of(quaternions.from_vector(np.radians(rotvec) if degrees else rotvec))

    @staticmethod
    def from_matrix(matrix: Any, *, assume_valid: bool = False) -> Any:
        given = _items(matrix, "matrix", 3, 3)
        matrix = quaternions.nearest_rotation(given) if _PROJECTS and not assume_valid else given
        # At a tie, a change in the last place could give the other sign from SciPy's.
        like = np.where(abs(matrix - given) < 1e-12, given, matrix)
        return _of(quaternions.from_matrix(matrix, like))

    @staticmethod
    def from_mrp(mrp: Any) -> Any:
        mrp = _items(mrp, "mrp", 3)
        square = np.sum(mrp * mrp, -1, keepdims=True)
        return _of(np.concatenate([2 * mrp, 1 - square], -1) / (1 + square))

    @staticmethod
    def from_euler(seq: str, angles: Any, degrees: bool = False) -> Any:
        angles = real(angles, "angles")
        # SciPy checks the letters and the shape, for which its versions have different rules.
        stack = transform.Rotation.from_euler(seq, np.zeros(np.shape(angles))).as_quat().shape[:-1]
        angles = np.reshape(np.radians(angles) if degrees else angles, (*stack, len(seq)))
        return _of(quaternions.from_euler(_axes(seq), angles, intrinsic=seq.isupper()))

    @staticmethod
    def concatenate(rotations: Any) -> Any:
        if isinstance(rotations, transform.Rotation):
            return _of(_quat(rotations))
        if not all(isinstance(x, transform.Rotation) for x in rotations):
            raise TypeError("input must contain Rotation objects only")
        return _of(np.concatenate([np.atleast_2d(_quat(x)) for x in rotations]))

    @staticmethod
    def align_vectors(a: Any, b: Any, weights: Any = None, return_sensitivity: bool = False) -> Any:
        a, b = _items(a, "a", 3), _items(b, "b", 3)
        if a.shape != b.shape or a.ndim > 2:
            raise ValueError(f"Expected `a` and `b` of one shape (N, 3), got {a.shape}, {b.shape}.")
        if a.size < 6 or return_sensitivity:
            raise refusal("align_vectors for one vector, or its sensitivity", "give two or more")
        weights = _weights(weights, a.shape[:1])[:, None]
        weights = require(weights, weights < np.inf, "owl can't trace an infinite weight")
        moments = (weights * a).T @ b
        form = quaternions.outer_form(moments / constant(np.linalg.norm(moments)))
        matrix = quaternions.as_matrix(quaternions.best_of(form))
        misses = np.sum(weights * (a - b @ matrix.T) ** 2)
        return _of(quaternions.from_matrix(matrix, matrix)), np.sqrt(misses)

    def as_quat(self, canonical: bool = False, *, scalar_first: bool = False) -> Any:
        quat = quaternions.canonical(_quat(self)) if canonical else _quat(self)
        return np.roll(quat, 1, -1) if scalar_first else fresh(quat)

    def as_rotvec(self, degrees: bool = False) -> Any:
        rotvec = quaternions.as_vector(_quat(self))
        return np.degrees(rotvec) if degrees else rotvec

    def as_matrix(self) -> Any:
        return quaternions.as_matrix(_quat(self))

    def as_mrp(self) -> Any:
        quat = _quat(self)
        sign = np.where(quat[..., 3:] < 0, -1.0, 1.0)
        return quat[..., :3] / (sign + quat[..., 3:])

    def as_euler(self, seq: str, degrees: bool = False, *, suppress_warnings: bool = False) -> Any:
        transform.Rotation.from_rotvec([0.1, 0.2, 0.3]).as_euler(seq)  # checks the letters
        angles, is_locked = quaternions.as_euler(_quat(self), _axes(seq), intrinsic=seq.isupper())
        if not suppress_warnings and np.any(known(is_locked)):
            warnings.warn("Gimbal lock detected, so the third angle is set to zero.", stacklevel=3)
        return np.degrees(angles) if degrees else angles

    def apply(self, vectors: Any, inverse: bool = False) -> Any:
        vectors, matrix = _items(vectors, "vectors", 3), quaternions.as_matrix(_quat(self))
        matrix = matrix if inverse else matrix.mT  # since the vectors are rows
        if matrix.ndim == 2:
            return vectors @ matrix
        x, y, z = (vectors[..., i : i + 1] * matrix[..., i, :] for i in range(3))
        return x + y + z

    def inv(self) -> Any:
        return _of(quaternions.inverse(_quat(self)))

    def magnitude(self) -> Any:
        return np.linalg.norm(quaternions.as_vector(_quat(self)), axis=-1)

    def approx_equal(self, other: Any, atol: float | None = None, degrees: bool = False) -> Any:
        limit = 1e-8 if atol is None else np.radians(atol) if degrees else atol
        return (self * other.inv()).magnitude() < limit

    def mean(self, weights: Any = None, axis: Any = None) -> Any:
        quat = np.atleast_2d(_quat(self))
        if not quat.size:
            raise ValueError("Mean of an empty rotation set is undefined.")
        axes = normalize_axis_tuple(range(quat.ndim - 1) if axis is None else axis, quat.ndim - 1)
        scaled = _weights(weights, quat.shape[:-1])[..., None] * quat
        return _of(quaternions.best_of(np.mean(scaled[..., None] * quat[..., None, :], axes)))

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, transform.Rotation):
            return NotImplemented
        return _of(quaternions.product(_quat(self), _quat(other)))

    def __rmul__(self, other: Any) -> Any:
        """Take the product over from one of SciPy's own, as a subclass may."""
        return adopted(other).__mul__(self) if type(other) is transform.Rotation else NotImplemented

    def __pow__(self, n: Any, modulus: None = None) -> Any:
        if modulus is not None:
            raise NotImplementedError("modulus not supported")
        quat, n = _quat(self), np.reshape(real(n, "n"), ())
        power = quaternions.from_vector(n * quaternions.as_vector(quat))
        is_same = np.sum(quaternions.canonical(quat) * quat, -1, keepdims=True) > 0
        return _of(np.where((abs(n) == 1) & ~is_same, -power, power))  # SciPy keeps the sign there

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the stack of rotations."""
        return tuple(_quat(self).shape[:-1]) if hasattr(self, "_traced") else super().shape  # type: ignore[misc]

    @property
    def single(self) -> bool:
        """Whether this is one rotation, and no stack."""
        return not self.shape if hasattr(self, "_traced") else super().single  # type: ignore[misc]

    def __len__(self) -> int:
        if self.single:
            raise TypeError("Single rotation has no len().")
        return self.shape[0]

    def __getitem__(self, indexer: Any) -> Any:
        if self.single:
            raise TypeError("Single rotation is not subscriptable.")
        return _of(
            indexed(_quat(self), (indexer, slice(None)) if indexer is ... else (indexer, ...))
        )

    def __setitem__(self, indexer: Any, value: Any) -> None:
        if self.single or not isinstance(value, transform.Rotation):
            raise TypeError("only a stack of rotations can be assigned to, and only with rotations")
        quat = fresh(_quat(self))
        quat[indexer] = _quat(value)
        self._traced = quat

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return f"Rotation.from_quat({self._traced!r})"

    def __getstate__(self) -> Any:
        return {"_traced": self._traced} if hasattr(self, "_traced") else super().__getstate__()

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            vars(self).update(state)
        else:
            super().__setstate__(state)  # type: ignore[misc]


class Slerp(Version):
    """The methods of ``Slerp``."""

    _state = ("times", "rotations")

    def __init__(self, times: Any, rotations: Any) -> None:
        times = real(times, "times")
        if not isinstance(rotations, transform.Rotation):
            raise TypeError("`rotations` must be a `Rotation` instance.")
        quat = _quat(rotations)
        if quat.ndim != 2 or len(quat) < 2 or np.shape(times) != quat.shape[:1]:
            raise ValueError("Expected a sequence of at least 2 rotations, and a time for each.")
        self.times = fresh(require(times, times[1:] > times[:-1], "Times must strictly increase."))
        self.timedelta, self.rotations = np.diff(self.times), _of(quat[:-1])
        self.rotvecs = (self.rotations.inv() * _of(quat[1:])).as_rotvec()

    def __call__(self, times: Any) -> Any:
        knots, times = doubles(self.times), real(times, "times")
        if np.ndim(times) > 1:
            raise ValueError("`times` must be at most 1-dimensional.")
        is_within = (knots[0] <= times) & (times <= knots[-1])
        times = require(times, is_within, "Interpolation times must be within the range.")
        piece = piece_of(knots, times, "left")
        share = (times - rows(knots, piece)) / rows(self.timedelta, piece)
        turn = quaternions.from_vector(np.expand_dims(share, -1) * rows(self.rotvecs, piece))
        return _of(quaternions.product(rows(_quat(self.rotations), piece), turn))
