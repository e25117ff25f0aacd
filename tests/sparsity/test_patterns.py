"""The patterns that the sparse drivers find: none too small, and those here none too large."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import owl
from owl import maths
from owl._ir.vertex import Subgraph
from owl._primitives import elementwise as ew
from owl._primitives.indexing import gather
from owl.algodiff._sparsity.entries import jacobian_entries
from owl.algodiff._sparsity.patterns import pattern_of
from owl.scipy.sparse.linalg import spsolve

N = 12
BAND = np.tri(N, k=1) * np.tri(N, k=1).T * np.arange(1, N + 1)
RING = scipy.sparse.csr_array(np.roll(np.eye(N), 2, 1) + np.eye(N))
ORDER = np.random.default_rng(0).permutation(N)
NEAR = np.abs(np.subtract.outer(np.arange(N), np.arange(N))) == 1


def filled(x):
    y = np.zeros_like(x)
    y[1:-1] = x[2:] * x[:-2]
    y[0] = x[-1] ** 2
    y[ORDER[:3]] = np.sin(x[:3])
    return y


def added_at(x):
    y = np.zeros_like(x)
    np.add.at(y, ORDER // 3, x**2)
    return y


def listed(x):
    return [x[i] * np.sin(x[(i + 5) % N]) for i in range(N)]


def recurrence(x):
    return owl.scan(lambda last, now: (now, np.sin(last) * now), 1.0, x)[1]


def growing(x):
    return owl.scan(lambda total, now: (np.sin(total + now),) * 2, 0.0, x, reverse=True)[1]


def counted(x):
    return owl.scan(lambda i, _: (i + 2, x[i] * x[i + 1]), 0, length=N // 2)[1]


def buffered(x):
    def step(y, i):
        y = y.copy()
        y[i] = x[i] * x[i - 1]
        return y, None

    return owl.scan(step, np.zeros(N), np.arange(1, N))[0]


def diffused(steps):
    def step(u, _):
        return (u + np.sin(np.roll(u, 1)) / 4, None)

    return lambda x: owl.scan(step, x, length=steps)[0]


def nested(x):
    def inner(_, row):
        return (None, owl.scan(lambda a, b: (a * b + b,) * 2, 1.0, row)[1])

    return owl.scan(inner, None, x.reshape(2, 6))[1]


def in_blocks(x):
    return owl.scan(lambda last, now: (now, last * now), 1.0, x, checkpoint=5)[1]


def iterated(x):
    def step(c):
        return (c[0] + 1, np.cos(c[1] * x.reshape(4, 3)[:, ::-1]), c[1])

    return owl.while_loop(lambda c: c[0] < 3 + x[0], step, (0, np.ones((4, 3)), np.ones((4, 3))))[2]


def rotated(x):
    def step(c):
        return (c[0] + 1, np.sin(np.roll(c[1], 1, axis=1)))

    return owl.while_loop(lambda c: c[0] < np.abs(x[0]) * 5, step, (0, x.reshape(4, 3)))[1]


def counted_while(x):
    def step(c):
        return c[0] + 1, np.roll(c[1], 1) * x[c[0]]

    return owl.while_loop(lambda c: c[0] < 5, step, (0, x))[1]


def chosen(x):
    return owl.cond(x[0] > 0, lambda: np.sin(x), lambda: x[::-1] ** 2)


def interpolated(x):
    return owl.vmap(lambda row: np.sin(row[np.argmax(row)]))(x.reshape(4, 3))


# Each has exactly the entries that are other than zero at some point.
FUNCTIONS = {
    "stencil": lambda x: np.diff(np.sin(x), 2) + np.exp(x[1:-1]),
    "padded": lambda x: np.pad(x.reshape(3, 4), 1)[1:-1, 2:] * x.reshape(3, 4),
    "moved": lambda x: np.roll(np.sin(x).reshape(3, 4).T, 1, 0)[::-1] * np.tile(x[:3], (4, 1)),
    "where": lambda x: np.where(x[1:] > 0, x[1:] * x[:-1], x[0] ** 2),
    "constant mask": lambda x: np.where(ORDER % 2, x, x[::-1]) ** 3,
    "narrowed mask": lambda x: np.where(NEAR & (x > 0), np.sin(x[:, None] - x), 0).sum(1),
    "constant factor": lambda x: (NEAR * np.exp(np.sin(x[:, None] - x))).sum(1),
    "maximum": lambda x: np.maximum(x[1:], x[:-1]) + np.clip(x[1:], -0.5, 0.5),
    "flat": lambda x: np.sin(x) * np.floor(x[::-1]) + owl.stop_gradient(x.sum()),
    "reduced": lambda x: [f(x.reshape(4, 3), axis=1) for f in (np.sum, np.max, np.prod, np.var)],
    "norms": lambda x: np.linalg.norm(x.reshape(2, 3, 2), axis=(0, 2)),
    "cumulative": lambda x: [np.cumsum(x.reshape(3, 4) ** 2, 0), np.cumprod(x.reshape(3, 4), 1)],
    "gathered": lambda x: x[ORDER] * np.sin(x),
    "filled": filled,
    "added at": added_at,
    "listed": listed,
    "sorted": lambda x: np.sort(x.reshape(4, 3), axis=1) ** 2,
    "sorted columns": lambda x: np.sort(x.reshape(3, 4), axis=0) ** 2,
    "traced index": interpolated,
    "dense matrix": lambda x: np.sin(BAND @ x) + np.sin(x) @ BAND,
    "sparse matrix": lambda x: np.sin(RING @ x) + RING.T @ x**2,
    "matrices": lambda x: x.reshape(3, 2, 2) @ np.sin(x).reshape(3, 2, 2),
    "systems": lambda x: np.linalg.solve(x[:8].reshape(2, 2, 2), x[8:].reshape(2, 2, 1)),
    "determinants": lambda x: np.linalg.det(x.reshape(3, 2, 2)),
    "convolution": lambda x: np.convolve(x**2, [1.0, 0, -2, 3], "same"),
    "pooling": lambda x: maths.max_pool1d(np.sin(x)[None, :, None], 3, 2),
    "transform": lambda x: np.abs(np.fft.fft(x.reshape(4, 3) + 1j)),
    "checkpoint": owl.checkpoint(lambda x: np.sin(x[1:] * x[:-1])),
    "recurrence": recurrence,
    "growing": growing,
    "counted": counted,
    "buffered": buffered,
    "few steps": diffused(2),
    "more steps": diffused(6),
    "nested": nested,
    "in blocks": in_blocks,
    "iterated": iterated,
    "rotated": rotated,
    "counted while": counted_while,
    "chosen": chosen,
    "roots": lambda x: owl.root(lambda z: z**3 + z.reshape(6, 2).sum(1).repeat(2) + z - x, x),
    "batch of roots": lambda x: owl.vmap(lambda a: owl.root(lambda z: z**3 + z - a, 1.0))(x),
    "sparse systems": lambda x: (
        owl.vmap(lambda b: spsolve(RING[:3, :3].T + RING[:3, :3], b))(x.reshape(4, 3)) ** 2
    ),
    "no rule": lambda x: owl.scan(
        lambda a, b: (b, np.linalg.pinv(a + b[None])), x[:2], x[2:].reshape(5, 2)
    )[1],
    "traced matrix": lambda x: owl.scipy.sparse.diags_array([x[1:], x], offsets=[1, 0]) @ x,
    "arrowhead": lambda x: np.append(np.sin(x[1:] * x[0]), np.sum(x**2)),
    "dense between": lambda x: np.append(np.sin(x - x.mean())[:1], x[1:] ** 2),
}
POINTS = np.random.default_rng(1).standard_normal((60, N))


def as_vector(f):
    return lambda x: owl.flatten(f(x))[0]


def stored(matrix):
    return scipy.sparse.csr_array(
        (np.ones(matrix.nnz), matrix.indices, matrix.indptr), matrix.shape
    )


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_jacobian_stores_what_is_ever_other_than_zero(name):
    sparse = owl.sparse_jacobian(FUNCTIONS[name])
    dense = owl.compile(owl.jacobian(as_vector(FUNCTIONS[name])))
    expected = np.array([dense(x) for x in POINTS])
    assert_allclose([sparse(x).toarray() for x in POINTS], expected, rtol=1e-9, atol=1e-12)
    assert_array_equal(stored(sparse(POINTS[0])).toarray(), expected.any(0))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_hessian_is_the_dense_one(name):
    def f(x):
        return np.sum(np.sin(as_vector(FUNCTIONS[name])(x)))

    sparse, dense = owl.sparse_hessian(f), owl.hessian(f)
    for x in POINTS[:2]:
        assert_allclose(sparse(x).toarray(), dense(x), rtol=1e-8, atol=1e-11)
    rows = stored(owl.sparse_jacobian(FUNCTIONS[name])(x))
    assert (stored(sparse(x)) > rows.T @ rows).nnz == 0 or name == "roots"  # by a dense solve


def test_a_large_carry_is_followed_place_by_place(rng):
    steps, size = 400, 300
    places = rng.integers(size, size=(steps, 4))

    def f(x):
        def step(carry, at):
            table, last = carry[0].copy(), carry[1]
            old = table[at[0]]
            table[at[1:3]] = np.sin(old) + np.stack([x[at[3]], last])
            return (table, x[at[0]] * old), table[at[2]] + carry[0][at[1]] * table[at[3]]

        return owl.scan(step, (np.cos(x), x[0]), places)

    x = rng.uniform(1, 2, (size, 2))
    matrix, expected = owl.sparse_jacobian(f)(x), owl.jacobian(as_vector(f))(x)
    expected = expected.reshape(matrix.shape)
    assert_allclose(matrix.toarray(), expected, atol=1e-12)
    assert matrix.nnz == np.count_nonzero(expected)


def test_a_rolled_loop_and_its_hessian():
    def energy(x):
        total = 0.0
        for i in range(len(x) - 2):
            total += np.cosh(x[i] - x[i + 2])
        return total

    x = np.linspace(0, 1, 1000) ** 2
    weights, steps = np.cosh(x[:-2] - x[2:]), scipy.sparse.eye_array(998, 1000)
    steps = steps - scipy.sparse.eye_array(998, 1000, k=2)
    matrix = owl.sparse_hessian(energy)(x)
    assert matrix.nnz == 1000 + 2 * 998
    assert abs(matrix - steps.T @ (weights[:, None] * steps)).max() < 1e-14


def test_an_error_in_a_branch_that_is_not_taken_stays_there():
    def beyond(x):
        return owl.scan(lambda i, _: (i + 1, x[i]), 1, length=N)[1]

    def f(x):
        return owl.cond(x[0] > 0, np.sin, beyond, x)

    assert_allclose(owl.sparse_jacobian(f)(np.ones(N)).toarray(), np.cos(1) * np.eye(N))


def doubled(sparsity):
    def f(x, y):
        return np.cumsum(x.reshape(-1, 2), 1).ravel() * y

    return owl.custom_op(f, jvp=lambda d, _, x, y: f(d[0], y) + f(x, d[1]), sparsity=sparsity)


PAIRS = np.kron(np.eye(N // 2), np.tri(2))


@pytest.mark.parametrize(
    ("sparsity", "count"),
    [
        (None, N * N),
        (PAIRS, N * N),
        ((PAIRS, scipy.sparse.eye_array(N)), 18),
        (lambda x, y: (np.kron(np.eye(x.size // 2), np.tri(2)), np.eye(len(y))), 18),
    ],
)
def test_a_custom_op_is_dense_in_what_it_does_not_declare(sparsity, count):
    operation = doubled(sparsity)

    def f(x):
        return operation(x, np.sin(x))

    matrix = owl.sparse_jacobian(f)(POINTS[0])
    assert matrix.nnz == count
    assert_allclose(matrix.toarray(), owl.jacobian(f)(POINTS[0]))


@pytest.mark.parametrize("sparsity", [np.eye(3), (PAIRS,)])
def test_a_declared_pattern_must_fit(sparsity):
    with pytest.raises(ValueError, match="sparsity of f"):
        owl.sparse_jacobian(doubled(sparsity))(POINTS[0], POINTS[1])


def test_a_dense_matrix_that_is_too_large_is_refused():
    with pytest.raises(MemoryError, match=r"not sparse.*jacobianv"):
        owl.sparse_jacobian(lambda x: x - x.mean())(np.ones(200_000))


def test_a_subgraph_has_a_pattern_for_all_operands_or_for_some():
    body = Subgraph.traced(lambda xs: [gather(ew.sqr(xs[1]), xs[0])], [ORDER, POINTS[0]])
    assert pattern_of(body, 1).nnz == N * N
    pattern, entries = jacobian_entries(body, [ORDER, x := np.arange(N) * 1.0], 1)
    assert_array_equal(pattern.indices, ORDER)
    assert_array_equal(entries, 2 * x[ORDER])
