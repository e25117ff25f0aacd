"""Unit quaternions (x, y, z, w) on an array's last axis, to and from the other forms of a rotation.

Near the zero rotation, the closed forms divide by an angle that is the root of a square. Series in
that square take over there, so that every derivative is right.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from owl.numpy._covering.table import constant, require
from owl.scipy._special.declaring import series
from owl.scipy._stand_ins import known

# Each series is exact to rounding below its limit, above which the closed form cancels little.
_SQUARED_ANGLE, _SQUARED_TANGENT = 0.25, 0.01
_COSINE = [(-0.25) ** n / math.factorial(2 * n) for n in range(8)]  # cos(a / 2)
_SINE = [(-0.25) ** n / math.factorial(2 * n + 1) / 2 for n in range(8)]  # sin(a / 2) / a
_ARCTANGENT = [2 * (-1) ** n / (2 * n + 1) for n in range(10)]  # 2 arctan(t) / t

_LOCKED = 1e-7  # how near the middle Euler angle comes to gimbal lock before SciPy declares it
_MOST_POLAR_STEPS = 10  # enough for any condition number that float64 can tell from singular
_SETTLED_STEPS = 3  # of Newton's from a solution: each doubles the order of the exact derivatives


def _parts(x: Any) -> list[Any]:
    return [x[..., i] for i in range(x.shape[-1])]


def _by_size(is_small: Any, small: Any, large: Any) -> Any:
    """Choose between two formulas, which are functions. One that is known to be idle isn't run."""
    if (mask := known(is_small)) is not None and (mask.all() or not mask.any()):
        return small() if mask.all() else large()
    return np.where(is_small, small(), large())


def _square(v: Any) -> Any:
    return np.sum(v * v, -1, keepdims=True)


def normalised(q: Any) -> Any:
    """Scale to unit length."""
    square = _square(q)
    return q / np.sqrt(require(square, square > 0, "Found zero norm quaternions in `quat`."))


def canonical(q: Any) -> Any:
    """Of q and -q, choose the one in which the first of w, x, y, z that isn't 0 is positive."""
    x, y, z, w = _parts(constant(q))
    first = np.where(w != 0, w, np.where(x != 0, x, np.where(y != 0, y, z)))
    return q * np.expand_dims(np.where(first < 0, -1.0, 1.0), -1)


def inverse(q: Any) -> Any:
    """Undo a rotation."""
    return q * np.array([-1.0, -1, -1, 1])


def product(p: Any, q: Any) -> Any:
    """Rotate by q, and then by p."""
    (a, b, c, d), (x, y, z, w) = _parts(p), _parts(q)
    return np.stack(
        [
            d * x + a * w + (b * z - c * y),
            d * y + b * w + (c * x - a * z),
            d * z + c * w + (a * y - b * x),
            d * w - a * x - b * y - c * z,
        ],
        -1,
    )


def from_vector(v: Any) -> Any:
    """Rotate about v, by its length."""
    square = _square(v)
    is_small = square < _SQUARED_ANGLE
    small, angle = np.where(is_small, square, 0), np.sqrt(np.where(is_small, 1, square))
    scale = _by_size(is_small, lambda: series(_SINE, small), lambda: np.sin(angle / 2) / angle)
    w = _by_size(is_small, lambda: series(_COSINE, small), lambda: np.cos(angle / 2))
    return np.concatenate([scale * v, w], -1)


def as_vector(q: Any) -> Any:
    """Find the axis, with the angle from 0 to pi as its length."""
    q = canonical(q)
    v, w = q[..., :3], q[..., 3:]
    square = _square(v)
    is_small = square < _SQUARED_TANGENT * w * w
    cosine, sine = np.where(is_small, w, 1), np.sqrt(np.where(is_small, 1, square))
    return v * _by_size(
        is_small,
        lambda: series(_ARCTANGENT, square / cosine**2) / cosine,
        lambda: 2 * np.arctan2(sine, w) / sine,
    )


def as_matrix(q: Any) -> Any:
    """Find the matrix that rotates a column."""
    x, y, z, w = _parts(q)
    xx, yy, zz, ww = x * x, y * y, z * z, w * w
    xy, xz, yz, xw, yw, zw = x * y, x * z, y * z, x * w, y * w, z * w
    rows = [
        [ww + xx - yy - zz, 2 * (xy - zw), 2 * (xz + yw)],
        [2 * (xy + zw), ww - xx + yy - zz, 2 * (yz - xw)],
        [2 * (xz - yw), 2 * (yz + xw), ww - xx - yy + zz],
    ]
    return np.reshape(np.stack([x for row in rows for x in row], -1), (*q.shape[:-1], 3, 3))


def outer_form(m: Any) -> Any:
    """Make the symmetric K for which ``q @ K @ q`` is ``1 + sum(m * as_matrix(q))``.

    If m is the matrix of q, then K is ``4 * outer(q, q)``.
    """
    xx, xy, xz, yx, yy, yz, zx, zy, zz = _parts(np.reshape(m, (*m.shape[:-2], 9)))
    rows = [
        [1 + xx - yy - zz, xy + yx, xz + zx, zy - yz],
        [xy + yx, 1 - xx + yy - zz, yz + zy, xz - zx],
        [xz + zx, yz + zy, 1 - xx - yy + zz, yx - xy],
        [zy - yz, xz - zx, yx - xy, 1 + xx + yy + zz],
    ]
    return np.reshape(np.stack([x for row in rows for x in row], -1), (*m.shape[:-2], 4, 4))


def from_matrix(m: Any, like: Any) -> Any:
    """Take the best row of the outer form, as Shepperd does. A matrix `like` m decides which."""
    form, diagonal = outer_form(m), [constant(like)[..., i, i : i + 1] for i in range(3)]
    q, best = form[..., 0, :], diagonal[0]
    for row, size in enumerate([*diagonal[1:], sum(diagonal)], 1):
        q, best = np.where(size > best, form[..., row, :], q), np.maximum(size, best)
    return q / np.sqrt(_square(q))


def nearest_rotation(m: Any) -> Any:
    """Find a matrix's orthogonal polar factor, by Higham's scaled Newton iteration.

    The singular vectors would have no derivatives at a rotation, whose singular values repeat.
    """
    settled = 0
    for step in range(_MOST_POLAR_STEPS):
        cofactors = np.cross(np.roll(m, -1, -2), np.roll(m, 1, -2))
        det = np.sum(m[..., :1, :] * cofactors[..., :1, :], -1, keepdims=True)
        if not step:
            det = require(det, ~(det <= 0), "Non-positive determinant in a rotation matrix.")
        opposite = cofactors / det
        sizes = [np.sum(constant(x) ** 2, (-2, -1), keepdims=True) for x in (opposite, m)]
        scale = np.sqrt(np.sqrt(sizes[0] / sizes[1]))
        old, m = m, m * (scale / 2) + opposite * (0.5 / scale)
        settled += known(m) is not None and np.allclose(known(m), known(old), 0, 1e-14)
        if settled == _SETTLED_STEPS:
            break
    return m


def best_of(form: Any) -> Any:
    """Find the unit q with the largest ``q @ form @ q``.

    Newton's method supplies its derivatives, since the other eigenvalues repeat at a perfect fit.
    """
    q = np.linalg.eigh(constant(form))[1][..., -1]
    for _ in range(_SETTLED_STEPS):
        image = np.sum(form * q[..., None, :], -1)
        level = np.sum(q * image, -1, keepdims=True)
        shifted = level[..., None] * (np.eye(4) + q[..., None] * q[..., None, :]) - form
        q = q + np.linalg.solve(shifted, (image - level * q)[..., None])[..., 0]
        q = q / np.sqrt(_square(q))
    return q


def from_euler(axes: Sequence[int], angles: Any, *, intrinsic: bool) -> Any:
    """Compose turns about coordinate axes, which move with the body if they are `intrinsic`."""
    sines, cosines, units, q = np.sin(angles / 2), np.cos(angles / 2), np.eye(4), None
    for i, axis in enumerate(axes):
        turn = sines[..., i : i + 1] * units[axis] + cosines[..., i : i + 1] * units[3]
        q = turn if q is None else product(q, turn) if intrinsic else product(turn, q)
    return q


def as_euler(q: Any, axes: Sequence[int], *, intrinsic: bool) -> tuple[Any, Any]:
    """Find three angles by Bernardes and Viollet's method, and tell where the gimbal is locked."""
    i, j, last = axes[::-1] if intrinsic else axes
    k, parts, handedness = 3 - i - j, _parts(q), 1 if (j - i) % 3 == 1 else -1
    a, b, c, d = parts[3], parts[i], parts[j], handedness * parts[k]
    if last != i:  # a quarter turn about the middle axis makes the outer two the same
        a, b, c, d = a - c, b + d, c + a, d - b
    middle = 2 * np.arctan2(np.hypot(c, d), np.hypot(a, b))
    is_flat, is_flipped = middle <= _LOCKED, middle >= np.pi - _LOCKED
    mean = np.arctan2(b, np.where(is_flipped, 1, a))
    half_gap = np.arctan2(d, np.where(is_flat, 1, c))
    # At a lock one of those two is free. It is chosen to make the sequence's third angle 0.
    half_gap = np.where(is_flat, mean if intrinsic else -mean, half_gap)
    mean = np.where(is_flipped, half_gap if intrinsic else -half_gap, mean)
    found = [mean - half_gap, middle, mean + half_gap]
    if last != i:
        found[1:] = middle - np.pi / 2, handedness * found[2]
    angles = np.stack(found[::-1] if intrinsic else found, -1)
    turns = np.where(angles > np.pi, -1, np.where(angles < -np.pi, 1, 0))
    return angles + 2 * np.pi * turns, is_flat | is_flipped
