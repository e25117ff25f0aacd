"""Distances and rotations."""

import copy
import itertools
import pickle

import numpy as np
import pytest
import scipy.spatial
from numpy.testing import assert_allclose, assert_array_equal
from support.curves import cases, check, written

import owl
from owl.scipy.spatial import distance
from owl.scipy.spatial.transform import Rotation

P = np.random.default_rng(3).uniform(0.1, 1, (9, 6))
METRICS = """braycurtis canberra chebyshev cityblock correlation cosine euclidean minkowski
    sqeuclidean jensenshannon mahalanobis seuclidean""".split()
WEIGHTED = METRICS[:-3]


@pytest.mark.parametrize("metric", METRICS)
def test_metrics(metric):
    def f(m, p):
        options = {"w": p[8]} if metric in WEIGHTED else {}
        options |= {"p": 2 + p[0, 0]} if metric == "minkowski" else {}
        third = {"seuclidean": [p[2]], "mahalanobis": [p.T @ p]}.get(metric, [])
        one = getattr(m, metric)(p[0], p[1], *third, **options)
        many = m.cdist(p[:4], p[4:], metric, **options)
        return np.concatenate([np.ravel(one), many.ravel(), m.pdist(p[:, :3], metric)])

    check("scipy.spatial.distance", f, P, thorough=metric in ("euclidean", "cosine"))


@pytest.mark.parametrize(
    "f",
    [
        lambda m, p: m.distance.cdist(p, P[:2], "CB"),
        lambda m, p: m.distance.cdist(p[:0], p),
        lambda m, p: m.distance.pdist(p[:3], lambda u, v, a: a * u @ v, a=2),
        lambda m, p: m.distance.cdist(P[:2], P[:3], lambda u, v: u @ (p[0] * v)),
        lambda m, p: m.distance.squareform(m.distance.squareform(p[0]) ** 2),
        lambda m, p: m.distance_matrix(p, p[:2] ** 2, np.inf),
        lambda m, p: m.minkowski_distance(p, p[0] ** 2, 3),
        lambda m, p: m.distance.jensenshannon(p[:4], p[4:8], 2, axis=1, keepdims=True),
    ],
)
def test_other_distances(f):
    check("scipy.spatial", f, P)


@pytest.mark.parametrize(
    "f",
    [
        lambda m, p: np.exp(-m.cdist(p, p)),
        lambda m, p: m.cdist(p[:, :2] / p[0, :2], p[:, :2] / p[0, :2]),
        lambda m, p: m.cdist(p, p, "minkowski", p=3),
        lambda m, p: m.squareform(m.pdist(p)),
    ],
)
def test_a_zero_diagonal_has_second_derivatives(f):
    check("scipy.spatial.distance", f, P, thorough=True)


def test_points_that_meet_have_the_curvature_of_a_square():
    def f(x):
        return np.sum(distance.cdist(x[None], P[:3, :2]) ** 2)

    assert_allclose(owl.hessian(f)(P[0, :2]), 6 * np.eye(2), atol=1e-12)
    twins_in_value = owl.hessian(
        lambda x: distance.cdist(x[:1, None] * 2, x[1:, None] * 2)[0, 0] ** 2
    )
    assert_allclose(twins_in_value(np.ones(2)), [[8, -8], [-8, 8]])


def test_near_points_far_from_the_origin_in_blocks(rng):
    x = rng.standard_normal((301, 50)) + 1e8 * (np.arange(301) % 2)[:, None]
    x[2] = x[0]
    gaps = x[:, None] - x
    lengths = np.linalg.norm(gaps, axis=-1)
    directions = gaps / np.where(lengths, lengths, 1)[..., None]
    value, gradient = owl.value_and_grad(lambda x: np.exp(-distance.cdist(x, x) / 10).sum())(x)
    assert_allclose(value, np.exp(-lengths / 10).sum())
    assert_allclose(gradient, -np.einsum("ij,ijk->ik", np.exp(-lengths / 10), directions) / 5)


def test_many_features_by_a_product_unless_points_come_close(rng):
    def f(x):
        return np.sum(distance.cdist(x, x, w=np.arange(30)) * np.tri(60))

    compiled, x = owl.compile(owl.grad(f)), rng.standard_normal((60, 30)) + 1e6
    for near in (False, True):
        x[1] = x[0] + 1e-7 if near else x[1]
        gaps = x[:, None] - x
        lengths = np.sqrt(gaps**2 @ np.arange(30)) + np.eye(60)
        expected = np.sum(gaps * np.arange(30) / lengths[..., None], 1)
        assert_allclose([compiled(x), owl.grad(f)(x)], [expected] * 2, rtol=0, atol=1e-12)


@pytest.mark.parametrize("metric", ["euclidean", "jensenshannon", "mahalanobis"])
def test_a_repeated_point_has_a_slope(metric):
    check("scipy.spatial.distance", lambda m, p: m.pdist(p[[0, *range(9)], :3], metric), P)


def test_bad_distances_are_refused():
    for error, text, f in [
        (TypeError, "hamming", lambda p: distance.pdist(p, "hamming")),
        (ValueError, "Unknown", lambda p: distance.pdist(p, "far")),
        (ValueError, "columns", lambda p: distance.cdist(p, p.T)),
        (ValueError, "negative", lambda p: distance.cdist(p, p, w=-p[0])),
        (ValueError, "symmetric", lambda p: distance.squareform(p[:6])),
    ]:
        with pytest.raises(error, match=text):
            owl.grad(f)(P)


V = np.array([[0, 0, 0], [1e-9, 0, 0], [0.1, -0.2, 0.3], [0.5, 2, -1], [0, -3.1, 0.1], [-2, 3, 1]])
THOROUGH = """
    R.from_rotvec(v).as_rotvec()
    R.from_matrix(r.as_matrix() + 0.1 * np.outer(v[3], v[2])).as_quat()
    (r * r[3].inv()).apply(v)
    R.from_euler('ZYX', v[:4]).as_euler('xyz')
"""
OTHERS = """
    R.from_rotvec(50 * v[3], degrees=True).as_rotvec(degrees=True)
    R.from_matrix(r.as_matrix()).as_quat(scalar_first=True)
    R.from_matrix(r[3].as_matrix() * [1e-3, 1, 1e3]).as_matrix()
    R.from_quat(np.append(v[3], -2), scalar_first=True).as_quat(True)
    R.from_mrp(v).as_mrp()
    R.from_euler('z', v[3, 0], True).apply(V)
    R.from_euler('xz', v[:, 1:]).apply([1, 2, 3], inverse=True)
    np.stack([R.from_euler(seq, v[2:]).as_quat() for seq in SEQUENCES[::5]])
    np.stack([r[2:].as_euler(seq, degrees=True) for seq in SEQUENCES])
    r[2:].magnitude()
    (THEIRS * r * R.from_rotvec(V)).as_quat()
    R.from_rotvec(V).apply(v[3])
    R.concatenate([r[3], r[[1, 2]], THEIRS, *r[4:]]).as_quat()
    np.stack([(r**n).as_quat() for n in (0, 1, -1, v[3, 0])])
    r.mean(v[:, 0] ** 2).as_matrix()
    R.align_vectors(v, V[::-1], np.arange(6))[0].as_quat()
    R.align_vectors(v, V[::-1])[1] * v
    Slerp(np.arange(6) + v[2, 0], r)([0.5, 2 + v[3, 0]]).as_matrix()
    Slerp(range(6), R.from_rotvec(V))(v[3, 0]).as_rotvec()
"""
SEQUENCES = [a + b + c for a, b, c in itertools.product("xyz", repeat=3) if a != b != c]
SEQUENCES += [seq.upper() for seq in SEQUENCES]
THEIRS = scipy.spatial.transform.Rotation.from_rotvec([0.3, 0.1, -1])


@pytest.mark.parametrize("case", cases(THOROUGH + OTHERS))
def test_rotations(case):
    shorthand = {"v": "p", "R": "m.Rotation", "r": "R.from_rotvec(v)"}
    f = written(case, ["Slerp"], shorthand, globals())
    check("scipy.spatial.transform", f, V, thorough=case in cases(THOROUGH))


def test_the_zero_rotation_has_the_exponential_s_derivatives():
    generators = np.cross(np.eye(3)[:, None], np.eye(3)).transpose(0, 2, 1)
    products = np.einsum("aij,bjk->ikab", generators, generators)
    slope = owl.jacobian(lambda v: Rotation.from_rotvec(v).as_matrix())
    assert_allclose(slope(np.zeros(3)), generators.transpose(1, 2, 0))
    assert_allclose(owl.jacobian(slope)(np.zeros(3)), (products + products.mT) / 2)
    curvature = owl.hessian(lambda v: Rotation.from_rotvec(v).magnitude() ** 2)
    assert_allclose(curvature(np.zeros(3)), 2 * np.eye(3))


@pytest.mark.parametrize("angle", [0, 1e-200, 1e-5, 0.199, 0.2, 0.499, 0.501, np.pi - 1e-9])
def test_a_round_trip_is_the_identity_to_second_order(angle):
    def f(v):
        return Rotation.from_matrix(Rotation.from_rotvec(v).as_matrix()).as_rotvec()

    v = angle * np.array([2, -3, 6]) / 7
    assert_allclose(owl.jacobian(f)(v), np.eye(3), atol=1e-14)
    assert_allclose(owl.jacobian(owl.jacobian(f))(v), 0, atol=1e-13)


def test_a_perfect_fit_has_second_derivatives():
    def f(v):
        turn = Rotation.from_rotvec(v)
        fit, _ = Rotation.align_vectors(1e-9 * turn.apply(np.eye(3)), 1e-9 * np.eye(3))
        return Rotation.concatenate([fit, turn]).mean().as_rotvec()

    assert_allclose(owl.jacobian(f)(V[2]), np.eye(3), atol=1e-14)
    assert_allclose(owl.jacobian(owl.jacobian(f))(V[2]), 0, atol=1e-13)


@pytest.mark.parametrize(("seq", "middle"), [("xyz", 90), ("XYZ", -90), ("zxz", 0), ("ZXZ", 180)])
def test_gimbal_lock(seq, middle):
    def f(angles):
        return Rotation.from_euler(seq, angles, True).as_euler(seq)

    angles = np.array([20.0, middle, 50])
    with pytest.warns(UserWarning, match="Gimbal"):
        assert_allclose(
            owl.grad(lambda x: (x[0], f(x)), has_aux=True)(angles)[1], f(angles), 0, 1e-7
        )


def test_a_plain_rotation_is_scipys_until_it_is_given_a_traced_one():
    stack = Rotation.from_rotvec(V)
    assert isinstance(stack, type(THEIRS)) and isinstance(THEIRS, Rotation)
    for twin in (pickle.loads(pickle.dumps(stack)), copy.deepcopy(stack), stack[:]):
        assert type(twin) is Rotation
        assert_array_equal(twin.as_quat(), type(THEIRS).from_rotvec(V).as_quat())

    def f(v):
        own = Rotation.identity(3)
        own[1] = Rotation.from_rotvec(v)
        assert len(own) == 3 and own[1].single
        return copy.deepcopy(own).as_rotvec().sum(0)

    assert_allclose(owl.jacobian(f)(V[2]), np.eye(3), atol=1e-15)


def test_bad_rotations_are_refused():
    for f in [
        lambda v: Rotation.from_quat(np.append(v[0], 0)),
        lambda v: Rotation.from_matrix(-np.eye(3) + v[0]),
        lambda v: Rotation.from_euler("xx", v[2, :2]),
        lambda v: Rotation.from_rotvec(v.T),
        lambda v: Rotation.from_rotvec(v).apply(v[:2]),
    ]:
        with pytest.raises(ValueError):
            owl.grad(f)(V)
