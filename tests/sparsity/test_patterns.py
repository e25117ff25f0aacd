"""The patterns that the sparse drivers find: none too small, and those here none too large."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import owl
from owl import maths

pytestmark = pytest.mark.filterwarnings("error::owl.CompileWarning")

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
    step = lambda u, _: (u + np.sin(np.roll(u, 1)) / 4, None)
    return lambda x: owl.scan(step, x, length=steps)[0]


def nested(x):
    inner = lambda _, row: (None, owl.scan(lambda a, b: (a * b + b,) * 2, 1.0, row)[1])
    return owl.scan(inner, None, x.reshape(2, 6))[1]


def in_blocks(x):
    return owl.scan(lambda last, now: (now, last * now), 1.0, x, checkpoint=5)[1]


def iterated(x):
    step = lambda c: (c[0] + 1, np.cos(c[1] * x.reshape(4, 3)[:, ::-1]), c[1])
    return owl.while_loop(lambda c: c[0] < 4, step, (0, np.ones((4, 3)), np.ones((4, 3))))[2]


def rotated(x):
    step = lambda c: (c[0] + 1, np.sin(np.roll(c[1], 1, axis=1)))
    return owl.while_loop(lambda c: c[0] < np.abs(x[0]) * 5, step, (0, x.reshape(4, 3)))[1]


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
    "chosen": chosen,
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
    f = lambda x: np.sum(np.sin(as_vector(FUNCTIONS[name])(x)))
    sparse, dense = owl.sparse_hessian(f), owl.hessian(f)
    for x in POINTS[:2]:
        assert_allclose(sparse(x).toarray(), dense(x), rtol=1e-8, atol=1e-11)
    rows = stored(owl.sparse_jacobian(FUNCTIONS[name])(x))
    assert (stored(sparse(x)) > rows.T @ rows).nnz == 0
