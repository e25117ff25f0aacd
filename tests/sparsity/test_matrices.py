"""Sparse matrices with traced entries. Each statement also runs on SciPy itself."""

import itertools
import warnings

import numpy as np
import pytest
import scipy.sparse.linalg
from numpy.testing import assert_allclose

import owl
import owl.scipy.sparse as sparse

# A's triplets are unsorted, and repeat a place. Two of its entries are zero at X.
ROWS, COLUMNS = np.array([[3, 0, 1, 2, 0, 1, 3, 2, 0], [3, 0, 1, 2, 2, 3, 0, 1, 0]])
X = np.array([3.0, 2, 4, 5, 0, 0.5, -1, 0, 1.5])
DIRECTION = np.cos(np.arange(9.0))
C = np.array([[4.0, 1, 0, 0], [1, 5, 0, 2], [0, 0, 3, 0], [0, 2, 0, 6]])
KINDS = [
    f"{format}_{kind}"
    for format in ("csr", "csc", "coo", "lil", "dok", "dia", "bsr")
    for kind in ("array", "matrix")
]


def statements(text):
    return [x.strip() for line in text.splitlines() for x in line.split(" | ") if x.strip()]


# A is traced, and P is a matrix that SciPy itself has made. Q is plain too, but from the drop-in.
OPERATIONS = statements("""
    A | A.T | -A | abs(A + P) | A.copy() | A.conj() | (1j * A).conj().imag | A.real | A.sin()
    A.tocsr() | A.tocsc() | A.tocoo() | A.tolil() | A.todok() | A.todia() | A.tobsr()
    A.toarray() | A.todense() | A.reshape(2, 8) | A.reshape((8, -1), order="F") | A.astype(complex)
    A + A.T | A - P | P - A | Q + A | A + 0 | 0 - A | sum([A, P, A]) | A + C | C - A | P + m | m - Q
    2 * A | A * c | A / c | c * P | P * c | P / c | Q * c | Q / c | np.float64(2) * A | Q.dot(c)
    A * A | A * P | P * A | A * v | v * A | A * m | C * A | P * m | m * P | P * v | A**2
    A.power(3)
    A.multiply(A.T) | A.multiply(P) | Q.multiply(A) | A.multiply(v) | A.multiply(v[:, None])
    Q.multiply(m) | A.multiply(c) | A.multiply(A.tocsr()[[1], :]) | A / (1 + m * m)
    P / (1 + v * v)
    A.tocsr()[:, [0]].multiply(v) | (A + P).maximum(2.1 * P) | (A - P).minimum(0)
    A @ A | A @ P | P @ A | Q @ A | A.T @ P @ A | A @ v | v @ A | A @ m | m @ A | C @ A | A @ C[0]
    P @ v | v @ P | m @ P | P @ m[:, :2] | Q @ v | A.dot(v) | P.dot(v) | Q.dot(A) | A @ [c, 1, 2, c]
    P.T @ v
    A.sum() | A.sum(0) | A.sum(axis=-1) | A.mean() | A.mean(1) | np.sum(A) | A.tocsr().max()
    A.tocoo().min()
    A.diagonal() | A.diagonal(-1) | A.diagonal(2) | A.trace() | np.asarray(A.sum(1)).ravel() * v
    A.todense() * m | C * A.todense() | 1 / A.sum(1) | A.todense()[1] | A.todense().sum(1)
    sp.tril(A) | sp.triu(A, 1, "csr") | sp.kron(A, P, "csr") | sp.kron(C[:2, :3], A, format="coo")
    sp.kronsum(A, P) | sp.hstack([A, P]) | sp.vstack([A, m], "csr") | sp.block_diag([A, m, [[c]]])
    sp.bmat([[A, None], [P, A.T]])
    sp.block_array([[A, v[:, None]], [v[None], None]], format="csc")
    sp.csr_array(A) | sp.csc_matrix(A, dtype=complex) | sp.lil_matrix(A)
    sp.coo_array(A, copy=True)
    B = A; A *= c; B | B = Q; Q *= c; B | A += P; A | A -= A.T; A | Q += A; Q | A /= 2; A
    A.setdiag(v); A | A.setdiag(c, 1); A | A.setdiag([1, 0], -1); A | Q.setdiag(v); Q
    A = A.tocoo(); sp.coo_array((A.data**2, (A.row, A.col))).sum() - (A.data**2).sum() + c
    A = A.tocsr(); sp.csr_array((A.data * c, A.indices, A.indptr)) | A = A.tocsc(); A.data *= c; A
    A = A.tocsr(); A.data[A.indptr[1] : A.indptr[2]] = 0; A.eliminate_zeros(); A
    Q = Q.tocsr(); Q.data *= c; Q | Q = Q.tocsr(); Q.data[:] = x[:8]; Q
    Q = Q.tocsr(); Q.data = x[1:]; Q
    Q = Q.tocsr(); B = Q.T; Q.data[:] = x[:8]; B | Q = Q.tocsr(); B = sp.csr_array(Q); Q *= c; B
    Q = Q.tocsr(); B = Q.T; Q.data[0] = 7; B @ v | Q = Q.tocsr(); B = Q.T; Q.data = x[1:]; B @ v
    w = np.zeros(4); B = sp.csr_array((w, [1, 0, 3, 2], [0, 1, 2, 3, 4])); w[:] = v; B + P
    w = np.ones(2); B = sp.coo_array((w, ([0, 1], [1, 1]))); B *= 3; B.data[0] = c; w
    w = np.ones((2, 4)); B = sp.dia_array((w, [0, 1]), (4, 4)); w *= v; B @ v
    w = m[:2] + 1; B = sp.dia_array((w, [0, 1]), (4, 4)); w *= v; B @ v
    np.linalg.inv(A.todense()) * C | A.todense().I * m | np.linalg.solve(A.todense(), m) * m
    A.todense() / np.sum(A.todense(), axis=1) | np.hstack([A.todense(), m])[:, 2:6] * C
    np.multiply(C, A.todense()) * m
    la.spsolve(A, v) | la.spsolve(A, m) | la.spsolve(P, v[:, None]) | la.spsolve(A, C[0])
    la.inv(A)
    la.spsolve(A, P) | la.spsolve(A + 1j * P, v) | la.factorized(A)(v) | la.factorized(P)(m)
    la.splu(A).solve(m, "T") | la.splu(A + 1j * P).solve(v + 1j, "H") | la.splu(Q).solve(v)
    la.spsolve_triangular(sp.tril(A), v) | la.spsolve_triangular(sp.triu(A), m, lower=False)
    la.spsolve_triangular(sp.tril(A), v, unit_diagonal=True) | la.matrix_power(A, 3)
    la.aslinearoperator(A).T @ v | la.cg(la.aslinearoperator(A.T @ A), v, rtol=1e-15)[0]
    la.norm(A) | la.norm(A + P, np.inf) | la.norm(A, axis=0)
""")
INDEXING = statements("""
    A[0, 0] | A[-4, 2] | A[1, 0] + c | A[1] | A[:, -1] | A[1:, ::-2] | A[[3, 0, 3]] | A[..., 1:3]
    A[[0, 2], :][:, [0, 2]] | A[np.ix_([2, 0], [1, 0, 2])] | A[[0, 2, 1], [2, 1, 0]] | A[0, [2, 0]]
    A[C[0] > 0] | A[:, C[0] == 0] | A[C > 0] | A[1:1] | A[[[0, 1], [2, 3]], [[2, 1], [1, 0]]]
    A[0] @ v | A[0].sum() | (A[0] * c + A[2]).toarray()
    sum(row.sum() * i for i, row in enumerate(A))
    A[1, 0] = c; A | A[0, 0] += c; A[0, 0] * A[0, 2] | A[0, :] = 0; A[:, 0] = 0; A[0, 0] = 1; A
    A[[0, 3], :] = 0; A[[0, 3], [0, 3]] = 1.0; A | A[:, 1] = v; A | A[1] = v; A[1, 1:]
    A[2] *= c; A
    A[np.ix_([3, 1], [3, 1])] += m[:2, :2]; A | A[np.ix_([0, 0], [1, 2])] = m[:2, :2]; A
    A[1:, 1:] = P.tocsr()[:3, :3]; A | A[:2, 2:] += A[2:, :2]; A | A[:2] = C[2:]; A
    A[1:3, :2] = c; A
    A[1, 0] = 2; A[:, 0] | A[1, 0] = 2; A[[1, 0], [0, 2]] | A[1, 0] = 2; A @ v | A[1, 0] = 2; A.T
    Q[0, 3] = c; Q | Q[1, 1] -= c; Q | Q[:2, :2] += m[:2, :2]; Q | Q[2:, :] = A[:2, :]; Q
    B = A.copy(); B[0, 0] = 7; A | B = A.tocsr(copy=True); B.data[:] = 1; A
""")
CONSTRUCTIONS = statements("""
    sp.diags(v) | sp.diags(v, -2) | sp.diags([v[1:], 2 * v, -v[:3]], [-1, 0, 1], format="csc")
    sp.diags([c, -2, 1.0], [-1, 0, 1], (3, 5)) | sp.diags([c], 1, shape=(3, 3), dtype=complex)
    sp.diags_array([v, v[:2]], offsets=[0, 2], format="csr") | sp.diags_array(list(v)) @ v
    sp.diags(m[:2], [0, 1], (4, 5)) | sp.spdiags(m[:3], [-1, 0, 2], 4, 4).T | sp.spdiags(v, 1, 4, 4)
    sp.dia_array((m[:2], [1, -2]), (4, 4)).sum(0) | sp.dia_matrix((m[:2], [1, -2]), (4, 4)).data
    sp.csr_array((list(x), (list(ROWS), list(COLUMNS))))
    sp.csc_matrix((x, np.stack([ROWS, COLUMNS])), (5, 6))
    sp.coo_array(([c, 1, 2.0], ([0, 1, 0], [0, 1, 0])))
    sp.csr_array((v, [2, 0, 2, 1], [0, 3, 4])).T
    sp.csr_array((v, [2, 0, 2, 1], [0, 3, 4])).power(2)
    sp.csc_array((v, [2, 0, 2, 1], [0, 3, 4])) @ v[:2]
    sp.bsr_array((m.reshape(4, 2, 2), [0, 1, 1, 2], [0, 2, 4])).T @ v | sp.csr_array(m)
    sp.csr_matrix(v)
    sp.coo_array(v) | sp.coo_array([[c, 0], [1, c]])
    sp.csr_array((v[:0], ([], [])), (2, 3)) @ v[:3]
    sp.eye(4) * c + sp.eye_array(4, k=1) | sp.identity(3) / c | sp.kron(sp.eye(2), m, "csr")
    K = sp.eye(3).tolil(); K[0, 1] = c; K.tocsc() | K = sp.csr_matrix((4, 4)); K += sp.diags(v); K
    d = x * 1; K = sp.coo_array((d, (ROWS, COLUMNS))); d[0] = c * c; K
    H = sp.csc_matrix(C); np.asarray(H * v[:, None] / H.sum(1))[:, 0] * v
    np.sqrt(sp.csr_matrix(m).power(2).sum(1)).flatten() | sp.csr_matrix(C).sum(0).A1 * v
    K = sp.dok_array((2, 2)); K[0, 1] = K.get((0, 1), 0) + c; K.get((1, 1), 2) * K.get((0, 1), 2)
    K = sp.dok_array((2, 2)); K[1, 0] = c; sum(i * entry for (i, _), entry in K.items())
    u = sp.eye_array(4) @ np.ones(4); u[0] = c; u
    u = la.spsolve(sp.csc_array(C), np.ones(4)); u += v; u
    rows, columns, entries = sp.find(sp.diags(v + 2, 1)); entries * rows + columns
""")


def run(source, kind, x, modules):
    numpy, sp = modules
    names = {"np": numpy, "sp": sp, "la": sp.linalg, "C": C, "ROWS": ROWS, "COLUMNS": COLUMNS}
    names |= {"x": x, "c": x[5], "v": x[3:7], "m": x[np.arange(16) * 4 % 9].reshape(4, 4)}
    names["A"] = getattr(sp, kind)(sp.coo_array((x * 1, (ROWS, COLUMNS))))
    names["P"], names["Q"] = getattr(scipy.sparse, kind)(C), getattr(sp, kind)(C)
    *steps, last = source.split("; ")
    with warnings.catch_warnings():
        for category in (scipy.sparse.SparseEfficiencyWarning, PendingDeprecationWarning):
            warnings.simplefilter("ignore", category)
        exec("\n".join(steps), names)
        return eval(last, names)


def numbers(result):
    dense = result.toarray() if scipy.sparse.issparse(result) else result
    flat = owl.numpy.asarray(dense).ravel()
    return np.concatenate([flat.real, flat.imag])


def check(source, kind, thoroughly=False):
    plain = lambda x: run(source, kind, x.copy(), (np, scipy.sparse))  # noqa: E731
    expected = plain(X)

    def traced(x):
        result = run(source, kind, x, (owl.numpy, sparse))
        assert (np.shape(result), result.dtype) == (np.shape(expected), expected.dtype)
        for family in (sparse.sparray, sparse.spmatrix):
            assert isinstance(result, family) == isinstance(expected, family)
        if getattr(expected, "format", None) in ("csr", "csc") and kind[:3] in ("csr", "csc"):
            assert isinstance(result, type(expected))
        return numbers(result)

    ahead, behind = (numbers(plain(X + h * DIRECTION)) for h in (1e-6, -1e-6))
    value, pull = owl.vjp(traced, X)
    slope, weights = (ahead - behind) / 2e-6, np.sin(np.arange(1.0, 1 + len(value)))
    assert_allclose(value, numbers(expected), 1e-12, 1e-13)
    assert_allclose(np.ravel(pull(weights)) @ DIRECTION, weights @ slope, 1e-7, 1e-7)
    if thoroughly:
        forward = owl.compile(owl.jacobianv(traced), frozen=True)
        assert_allclose(forward(X, DIRECTION), slope, 1e-7, 1e-7)
        batch = owl.vmap(traced)(np.stack([X, X + DIRECTION / 9]))
        assert_allclose(batch, [value, numbers(plain(X + DIRECTION / 9))], 1e-12, 1e-13)


def some_kinds(sources, kinds):
    """Give each statement two classes, in turn."""
    turns = itertools.cycle(kinds)
    return [(x, [next(turns), next(turns)]) for x in sources]


@pytest.mark.parametrize(
    ("source", "kinds"),
    [
        *some_kinds(OPERATIONS, [*KINDS[:6], "lil_matrix"]),
        *some_kinds(INDEXING, [*KINDS[:4], *KINDS[6:9], "lil_matrix", "dok_matrix"]),
        *((x, ["csr_array"]) for x in CONSTRUCTIONS),
    ],
    ids=str,
)
def test_against_scipy(source, kinds):
    for kind in kinds:
        check(source, kind, thoroughly=kind is kinds[0])
