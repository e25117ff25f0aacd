"""Calls of every function that owl covers, by the name of its entry.

A case is an expression in x, or several that semicolons part. It runs with the real modules for
the reference, and with them or the drop-ins when x is traced.
"""

import numpy as np
import scipy.fft
import scipy.integrate
import scipy.linalg
import scipy.ndimage
import scipy.signal
import scipy.sparse
import scipy.special

import owl
from owl._tracing.dispatch import PRIMITIVES
from owl.algodiff._solvers.primitive import Solver

# Its elements lie in (0, 1), far enough from each other and from round numbers to meet no kink.
X = np.array(
    [[0.313, 0.837, 0.571, 0.127], [0.643, 0.179, 0.931, 0.459], [0.773, 0.387, 0.241, 0.709]]
)
C = np.random.default_rng(5).uniform(0.2, 0.9, (3, 4))


def is_core(primitive):
    """Tell whether a primitive serves owl.maths, rather than only the functions here."""
    folder, _, home = type(primitive).__module__.rpartition(".")
    later = "checkpoint custom checks products sequences several solvers sparse special".split()
    is_later = home in later or folder.startswith(("owl.numpy", "owl.scipy"))
    is_later |= isinstance(primitive, Solver)
    return not is_later and primitive.name != "numpy_signbit"


def solvers():
    """Name the primitives that hold a function of the user's, and so have no kernel."""
    return {name for name, primitive in PRIMITIVES.items() if isinstance(primitive, Solver)}


def after(statement, target, *args, **kwargs):
    """Return a copy of the target after a function has written to it."""
    target = target.copy()
    statement(target, *args, **kwargs)
    return target


# What cases may use beside x. They are made anew from x for each run.
SHORTHAND = {
    "v": "x[0]",
    "w": "x[1]",
    "s": "x[0, 0]",
    "cube": "np.stack([x, x * x])",
    "z": "x + 1j * x[::-1, ::-1] ** 2",
    "A": "x[:, :3] + np.diag([1, -1, 2])",
    "As": "np.stack([x[:, :3] + np.eye(3), x[:, 1:] - 2 * np.eye(3)])",
    "A4": "x.T @ C + np.diag([1, -1, 2, 3])",
    "A7": "np.outer(x.flat[:7], x.flat[5:]) + np.eye(7, k=1) - np.eye(7, k=-1) + 2 * np.eye(7)",
    "Z": "x[:, :3] + 1j * x[:, 1:] ** 2 + np.diag([1, -1, 2])",
    "P": "x[:, :3] + np.diag([2, 3, 4])",  # positive definite from either triangle
    "H": "x[:, :3] + 1j * x[:, 1:] ** 2 + np.diag([3, 4, 6])",
    "sos": "np.insert(x.flat[:5] / 2, 3, 1)[None]",
    "gaps": "np.where(np.eye(3, 4, dtype=bool), np.nan, x)",
}
CONSTANTS = {"C": C, "after": after, "sparse": scipy.sparse, "M": C > 0.5, "nan": np.nan}
ORIGINALS = {
    "np": np,
    "special": scipy.special,
    "linalg": scipy.linalg,
    "integrate": scipy.integrate,
    "fft": scipy.fft,
    "signal": scipy.signal,
    "ndimage": scipy.ndimage,
}
DROP_INS = {
    "np": owl.numpy,
    "special": owl.scipy.special,
    "linalg": owl.scipy.linalg,
    "integrate": owl.scipy.integrate,
    "fft": owl.scipy.fft,
    "signal": owl.scipy.signal,
    "ndimage": owl.scipy.ndimage,
}


def _table(text):
    """Read lines of ``names: cases``, where f stands for each named function."""
    table = {}
    for line in text.replace("\n    ", " ").strip().splitlines():
        names, _, cases = line.partition(": ")
        for name in names.split():
            table.setdefault(name, []).extend(case.strip() for case in cases.split(";"))
    return table


NUMPY = _table("""
shape ndim size copy real imag ravel transpose squeeze flip flipud fliplr rot90 atleast_1d
    atleast_2d atleast_3d matrix_transpose zeros_like ones_like isreal iscomplex iscomplexobj
    isrealobj isposinf isneginf angle real_if_close unstack diagonal diagflat diag tril triu trace
    sort argsort sum prod mean var std max min amax amin all any cumsum cumprod median ptp
    average argmax argmin count_nonzero diff ediff1d gradient trapezoid sinc i0 nan_to_num cov
    corrcoef: f(x)
real imag angle var sum mean cumsum round nan_to_num cov: f(z)
sum prod mean var std max min median ptp average argmax argmin all any count_nonzero:
    f(cube, 1); f(x, axis=-1, keepdims=True)
sum prod mean var std max min median: f(cube, (0, 2))
sum prod mean var max min median: f(s)
sum prod mean var std: f(x, 1, where=x > 0.3); f(x > 0.5, 0)
sum prod max min: f(x, 0, where=M, initial=0.5); f(x[:0], 0, initial=2.0)
sum: f(x, 0, out=np.zeros_like(v)); f(x, dtype=complex)
var std: f(x, 0, ddof=1); f(x, correction=2)
nansum nanprod nanmean nanvar nanstd nanmax nanmin nanmedian nancumsum nancumprod nanargmax
    nanargmin: f(gaps); f(gaps, axis=1)
cumsum cumprod sort argsort flip: f(cube, 1); f(x, None)
cumprod prod: f(x * [1, 0, 1, 1], 1); f(x - 0.313); f(cube + 0.5); f(np.tile(z, 5), 1)
cumulative_sum cumulative_prod: f(v); f(x, axis=-1, include_initial=True)
average: f(x, 1, v, True); f(x, weights=x**2); f(C, 0, x[:, 0], keepdims=True)
quantile nanquantile: f(x, 0.3); f(cube, [0, 0.45, 1], (0, 2), keepdims=True); f(x, s, 0);
    [f(x, 0.4, method=m) for m in ("lower", "higher", "nearest", "midpoint", "hazen", "weibull")]
percentile nanpercentile: f(x, [10, 62], axis=1); f(x, 45, 1, method="inverted_cdf", weights=x)
nanquantile: f(gaps, [0.3, 1], 1)
cov: f(v, w); f(x, rowvar=False, bias=True); f(x, fweights=[1, 2, 1, 3], aweights=v); f(v)
corrcoef: f(v, w); f(x, rowvar=False)
bincount: f([0, 2, 2, 1], v, minlength=5)
histogram: f(x, 3, weights=x); f(x, [0.2, 0.5, 0.9], density=True); f(C, 2, (0, 1), True, x)
reshape: f(x, (2, -1)); f(x, -1, order="F"); f(s, (1, 1)); f(x.T, -1, order="A")
ravel: f(x, "F"); f(s); f(x.T)
transpose: f(cube, (1, -1, 0))
swapaxes moveaxis rollaxis: f(cube, 2, 0); f(cube, 0, -1)
moveaxis: f(cube, (0, 1), (2, 0))
squeeze: f(x[None, :, :1], 0)
expand_dims: f(x, (0, -1)); f(s, 0)
atleast_1d atleast_2d atleast_3d: f(s, v, 2.0)
broadcast_to: f(v, (2, 4)); f(s, 3)
broadcast_arrays: f(v, x[:, :1], 1.0)
rot90: f(cube, 3, (1, 2))
concatenate stack hstack vstack dstack column_stack: f([x, C, x]); f((v, w)); f(x)
concatenate: f([x, v], None); f([[s, 1], v]); f([x, x], -1, dtype=complex)
stack hstack vstack column_stack: f([s, 2, s])
stack: f([x, C], -1)
append: f(x, s); f(C, x, 1)
block: f([[x, x[:, :1]], [v, 1]]); f([s, v])
split hsplit: f(x.T @ x, 2); f(v, [1, 3, 9])
vsplit array_split: f(x, 3); f(x, [2])
dsplit: f(cube, 2)
tile: f(x, 2); f(v, (2, 1, 2)); f(s, 3)
repeat: f(x, 2); f(x, [1, 0, 2], 0); f(s, 2)
roll: f(x, 5); f(x, (1, -1), (0, 1)); f(x, 2, -1); f(x, 0, 0); f(x, 1, (0, 0))
meshgrid: f(v, x[:, 0]); f(v, [1, 2], w, indexing="ij", sparse=True)
resize: f(x, (5, 3))
delete: f(x, [0, 2], 1); f(x, 3)
insert: f(v, 1, s); f(x, [1, 3], 0, axis=1); f(C, 0, v, 0)
diag diagflat: f(v, -1); f(x, 1)
diagonal trace: f(cube, 1, 1, 2)
tril triu: f(cube, 1); f(v)
pad: f(x, 1); f(x, ((1, 0), (2, 1)), constant_values=(s, 2));
    [f(v, (2, 9), m, reflect_type="odd") for m in ("reflect", "symmetric")];
    [f(x, (2, 5), m) for m in ("edge", "wrap", "reflect", "symmetric")];
    [f(x, (2, 1), m) for m in ("linear_ramp", "maximum", "minimum", "mean", "median")];
    f(x, 2, "linear_ramp", end_values=1); f(v, 1, "mean", stat_length=2)
lib.stride_tricks.sliding_window_view: f(x, (2, 2)); f(x, 3, axis=1)
take: f(x, [[0, 5]]); f(x, [-1, 7], 1, mode="wrap"); f(x, 7, 0, mode="clip"); f(v, np.argsort(w))
take_along_axis: f(x, np.argsort(C, 0), 0); f(C, np.argsort(x, 1), 1)
compress: f([True, False, True], x, 0)
extract: f(M, x)
where: f(x > 0.5, x, 0); f(M, v, s); f(x, 1, w)
select: f([x < 0.3, x < 0.6], [x, v * v], s)
choose: f([0, 1, 1, 0], [v, w]); f(np.argmax(x, 0), x)
piecewise: f(x, [x < 0.3, x > 0.6], [np.sin, 2, lambda t: t**2])
put: after(f, x, [0, 5, 0], v[:2]); after(f, x, 14, s, mode="wrap")
place putmask: after(f, x, M, v[:3])
put_along_axis: after(f, x, np.argsort(x, 1)[:, :2], s, 1)
copyto: after(f, x, v); after(f, x, s, where=M)
fill_diagonal: after(f, x, s); after(f, x.T, v[:2])
partition: np.sort(f(v, 2)[:2]); f(x, 1)[:, 1]
unravel_index: f(np.argmax(x), x.shape)
argpartition: np.take(v, f(v, 2))[2]
searchsorted: f(np.sort(v), w); f([0.2, 0.6], x, "right"); f(v, 0.5, sorter=np.argsort(v))
digitize: f(x, [0.2, 0.6]); f(x, [0.6, 0.2], True)
isclose allclose array_equal: f(x, x); f(x, C)
diag_indices_from tril_indices_from triu_indices_from: f(A)
result_type common_type: f(x, z) == complex
can_cast: f(x, np.float32)
may_share_memory: [f(x, v), f(x, x * 1), f(v, w), f(v, x.T)]
einsum_path: len(f("ij,kj", x, x)[0])
empty_like: f(x).shape
full_like: f(x, s); f(x, 2, shape=3, dtype=int)
astype: f(x, complex); f(10 * x, int)
clip: f(x, 0.3, v + 0.01); f(x, None, 0.5); f(x, min=0.5); f(C, s, 1)
round around: f(x, 1); f(x * 100, -1)
fix: f(3 - 7 * x)
nan_to_num: f(gaps, nan=2); f(np.where(M, np.inf, x), posinf=3)
angle: f(z, deg=True)
sinc: f(x - 0.313); f(x / 4)
unwrap: f(9 * x); f(x, period=0.55, axis=0); f(9 * x, 5)
diff: f(x, 2, 0); f(x, prepend=s, append=x[:, :1]); f(x > 0.5)
ediff1d: f(v, s, [1, 2])
gradient: f(x, s, np.cumsum(v)); f(x, 0.5, axis=1, edge_order=2); f(v, np.cumsum(w), edge_order=2);
    f(x[:2], axis=0)
trapezoid: f(x, v); f(x, dx=s, axis=0); f(C, x); f(x, x[:, 0], axis=0)
interp: f(x, [0.2, 0.5, 0.9], v[:3]); f(C, np.sort(v), w, -1, s); f(s, [0, 1], [2, 5]);
    f(3 * x, v, w, period=1.1); f(x, [0.5], [2]); f(v, [0, 1], z[0, :2])
convolve correlate: [f(x.ravel(), v[:n], m) for m in ("full", "same", "valid") for n in (3, 4)];
    [f(v[:n], x.ravel(), m) for m in ("full", "same", "valid") for n in (3, 4)];
    f(z[0], z[1, :2], "same"); f(v, w, "same")
convolve: f(s, 2)
linspace: f(s, 2, 4); f(v, w, 3, False, True, axis=1); f(0, s, 1)
logspace geomspace: f(s, 2, 4); f(v, w, 3, False, axis=1)
logspace: f(0, 1, 3, base=s)
apply_along_axis: f(np.sum, 0, x); f(lambda t: np.outer(t, t), 1, cube)
polyval: f(v, x); f([1, 2, 3], s); f(v, 2)
vander: f(v); f(v, 2, True)
polyadd polysub polymul: f(v, w[:2])
polydiv: f(v, w[:2]); f(v[:2], w); f(x.ravel(), w)
polyder polyint: f(v); f(v, 2)
polyint: f(v, 2, w)
poly: f(v); f(A)
roots: np.sort(abs(f(v)))
polyfit: f(v, w, 2); f(v, w, 1, full=True); f(v, x.T, 1, cov=True); f(C[0], x.T, 1, w=w)
dot inner kron: f(x, s); f(v, w); f(x, v); f(z, v)
dot: f(cube, np.stack([x.T, C.T])); f(C, x.T)
inner kron outer vdot: f(x, C); f(z, z)
tensordot linalg.tensordot: f(cube, x); f(cube, x, axes=([2, 1], [1, 0])); f(v, w, axes=0);
    f(x, x.T, axes=1)
cross linalg.cross: f(A, v[:3]); f(x, C, axis=0)
linalg.outer: f(v, w)
linalg.matmul: f(x, v)
linalg.vecdot: f(z, x); f(x, x, axis=0)
linalg.multi_dot: f([v, x.T, x, w])
linalg.trace linalg.diagonal linalg.matrix_transpose: f(cube)
einsum: f("ij,kj", x, C); f("ii", A); f("ii->i", A); f("ji", x); f("...j,j", cube, v);
    f("bij,bkj,k->ib", cube, cube, v[:3], optimize=True); f("ij,ij->i", x, x); f("i,j", v, w);
    f("ij->", x); f("...i,...i->...", cube, x[:1]); f(x, [0, 1], v, [1], [0]); f(",i", s, v);
    f("iij,k->j", np.stack([x] * 3), C[0]); f("ij,ij->ij", x, x[:, :1]); f("i,i", z[0], z[1])
linalg.inv linalg.det linalg.slogdet linalg.cond linalg.eigvalsh: f(A); f(As); f(Z); f(A4)
linalg.det: f(x[:2, :2]); f(A4 + 1j * np.eye(4))
linalg.solve: f(A, v[:3]); f(As, x); f(Z, z); f(C[:, :3], cube); f(As, v[:3])
linalg.cholesky: f(P); f(H); f(H, upper=True); f(np.stack([P, P.T]))
linalg.eigh: f(A); f(As, "U"); (lambda w, V: V * w**2 @ V.conj().T)(*f(Z))
linalg.eig linalg.eigvals: f(A); f(Z); f(A - 3 * A.T)
linalg.qr: f(x); f(x.T); f(z.T); f(cube, "r"); f(x.T, "complete")
linalg.svd: f(x); f(x.T); f(cube, False); f(z, compute_uv=False);
    (lambda U, s, V: np.matmul(U * s**2, V))(*f(z, False));
    (lambda U, s, V: np.matmul(U * s**2, V))(*f(z.T, False))
linalg.svdvals linalg.pinv linalg.matrix_rank: f(x); f(z.T); f(cube)
linalg.pinv linalg.matrix_rank: f(np.outer(v, w[:3]))
linalg.pinv linalg.svd: f(A, hermitian=True)
linalg.pinv: f(x, 0.3)
linalg.lstsq: f(x.T, w + C[0]); f(x, A); f(z.T, x.T**2 + C.T); f(x, A, 0.4)[0];
    f(np.outer(v, w[:3]), w)[0]
linalg.matrix_power: [f(As, n) for n in (-2, 0, 1, 5)]
linalg.norm: f(cube); f(z); f(z, axis=0, keepdims=True); f(s);
    [f(x - 0.5, p, 1) for p in (0, 1, 2, 3, -1.5, np.inf, -np.inf)];
    [f(cube, p, (2, 1), True) for p in ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)]
linalg.vector_norm linalg.matrix_norm: f(cube); f(x, ord=1, keepdims=True)
linalg.cond: f(A, 1)
linalg.tensorinv: f(A4.reshape(2, 2, 4))
linalg.tensorsolve: f(A4.reshape(4, 2, 2), v); f(A4.reshape(2, 4, 2), v, (0, 2))
fft.fft fft.ifft fft.irfft fft.hfft: f(z); f(x, 5, 0, "ortho"); f(z, 3, norm="forward")
fft.rfft fft.ihfft: f(x); f(x, 5, 0, "ortho"); f(x, 3, norm="forward")
fft.fft2 fft.ifft2 fft.rfft2 fft.irfft2 fft.fftn fft.ifftn fft.rfftn fft.irfftn: f(cube);
    f(cube, (3, 5), (2, 0), "ortho")
fft.fftshift fft.ifftshift: f(x); f(x, 0)
""")

# The shapes or the types of their results depend on the data, so they can't be batched or compiled.
EAGER = _table("""
nonzero argwhere flatnonzero where: f(np.maximum(x, 0.5) - 0.5)
unique: f(np.append(v, v), True, True, True); f(x, axis=0)
trim_zeros: f(v * [0, 1, 1, 0]); f(v * [0, 1, 1, 0], "b")
isin: f(np.floor(3 * x), [1, 2])
lexsort: f(x)
piecewise: f(x, [x > 0.5], [lambda t: t - t.mean(), np.exp])
real_if_close: f(z); f(x + 0j)
array2string array_repr array_str: "0." in f(x)
lib.scimath.sqrt lib.scimath.log lib.scimath.log2 lib.scimath.log10 lib.scimath.arcsin
    lib.scimath.arccos lib.scimath.arctanh: f(x); f(x - 2.5)
""")

# NumPy doesn't pass these on, so they need the drop-in.
CREATION = _table("""
array asarray asanyarray asarray_chkfinite asfortranarray ascontiguousarray: f(x, dtype=float);
    f([[s, 0], [1j, s]]); f([v, w]); f(s)
array: f(v, ndmin=2)
full: f((2, 2), s); f((2, 4), v, dtype=complex)
fromiter: f((t**2 for t in v), float)
""")

EAGER_CREATION = _table("arange: f(s, s + 1.1, 0.25)")

SPECIAL = _table("""
polygamma: f(1, x + 1); f([0, 1, 2, 3], x + 1)
spherical_jn spherical_yn spherical_in spherical_kn: f([0, 1, 2, 3], x + 1); f(2, x + 1, True)
logsumexp softmax log_softmax: f(x); f(900 + x, 1)
logsumexp: f(x, 0, v, True); f(x, b=v - 0.6, return_sign=True); f([s, 1.0]); f(z);
    f(x, 1, [0, 1, 2, 1])
softplus sinc factorial: f(3 * x)
zeta: f(2.5, x + 1); x * f(np.floor(9 * x) / 4 + 0.1)
lambertw: f(x); f(z)
multigammaln: f(x + 2, 3)
comb: f(5 + x, 2); f(x + 1, [0, 1, 2, 3], repetition=True)
""")

LINALG = _table("""
inv det norm svd svdvals pinv qr eig eigvals eigvalsh cholesky: f(P, check_finite=False)
expm: f(As); f(Z); f(np.zeros((2, 2)) + s - 0.313)
inv: f(P, assume_a="pos"); f(P, assume_a="lower triangular")
svd: f(x, lapack_driver="gesvd")
solve: f(A, v[:3]); f(A, x, transposed=True); f(H.T @ H.conj(), x, assume_a="pos");
    [f(P, x, lower, assume_a=kind) for kind in ("sym", "pos", "her") for lower in (True, False)];
    [f(P, x, assume_a=kind) for kind in ("diagonal", "tridiagonal", "lower triangular")]
solve_triangular: f(A, v[:3]); [f(Z, x, t, True) for t in (0, "T", 2)]; f(A, x, unit_diagonal=True)
solve_banded: f((1, 1), x + [[0], [3], [0]], w); f((0, 2), x + 1, x.T);
    f((1, 1), z, x.T); f((2, 0), x[:, :2], C[:2]); f((1, 1), C, v)
solveh_banded: f(x + [[0], [0], [3]], v); f(z[:2] + [[3], [0]], x.T, lower=True)
cholesky_banded: f(z + [[0], [0], [4]]); f(x[:2] + [[3], [0]], lower=True)
cho_solve_banded: f((x + 1, False), v); f((z[:2] * [[0], [1]] + x[1:] + 1, True), C.T)
cholesky: f(H, lower=True)
cho_factor: f(P)[0]; f(H, True)[0]
cho_solve: f(linalg.cho_factor(P), v[:3]); f(linalg.cho_factor(H, True), x); f((P, False), C)
eigh: f(A)[1] ** 2; f(A, lower=False, subset_by_index=(0, 1)); f(A, P);
    f(A, P, lower=False, type=2); f(A, P, type=3, subset_by_index=(1, 2))
eigh_tridiagonal: f(v, w[:3], True); f(v, w[:3]); f(v, w[:3], False, "i", (1, 2))
qr: f(x.T, mode="economic"); f(x.T, mode="r")
lstsq: f(x.T, w + C[0]); f(x, A, lapack_driver="gelsy")[:3]
solve_sylvester: f(P, A4, x); f(A7 - 0.5j, A7.T[1:, 1:] + 1j, A7[:, 1:])
solve_continuous_lyapunov solve_discrete_lyapunov: f(P, A); f(H, Z)
solve_lyapunov: f(A7, A7 * A7)
solve_discrete_lyapunov: f(A7, A7 * A7, "bilinear")
solve_continuous_are solve_discrete_are: f(A, x[:, :2], P + P.T, x[:2] @ x[:2].T + np.eye(2));
    f(Z, z[:, 2:], H + H.conj().T, (s + 1) * np.eye(2), H / 3, z[:, :2] / 4, False)
sqrtm logm: f(P); f(Z); f(P @ P.T)
fractional_matrix_power: f(P, 0.3); f(H, s - 2); f(A, -2)
expm_frechet: f(A, Z)
polar: f(A); f(x); f(z.T, "left")
block_diag: f(x, s, v)
circulant hankel toeplitz: f(z[0])
hankel toeplitz: f(v, w[:3])
""")

EAGER_LINALG = _table("""
sqrtm logm: f(A)
lu_factor: f(A4); f(x); f(x.T); f(z[:, :3])
lu_solve: [f(linalg.lu_factor(z[:, :3]), x, trans) for trans in (0, 1, 2)]
""")

FFT = _table("""
fft ifft irfft hfft: f(z, 5, norm="ortho")
rfft ihfft: f(x, axis=0)
fft2 ifftn irfft2 hfftn fftshift ifftshift: f(z)
fftn ifft2 irfftn hfft2 rfft2 rfftn ihfft2 ihfftn: f(x, (2, 5), (1, 0), "forward")
dct idct dst idst: f(x, 3, 5, 0, "ortho")
dctn idctn dstn idstn: f(x)
""")

SIGNAL = _table("""
convolve oaconvolve: f(x.ravel(), v, "same")
correlate: f(z, x[:2, :2])
fftconvolve: f(x, z, axes=1)
convolve2d correlate2d: f(x, x[:2, :3], "same", "symm")
lfilter: f(v[:2] / 2, [2, s], w, zi=v[:1])
lfilter_zi: f(v / 2, [2, s / 2])
lfiltic: f(v, w[:3], x[2], v[:1])
sosfilt: f(sos, v)
sosfilt_zi: f(sos)
filtfilt: f(v[:2], [2, 0.5], w, padlen=2)
sosfiltfilt: f(sos, v, padlen=2)
detrend hilbert: f(x)
savgol_filter: f(x.ravel(), 5, 2, 1, s + 1)
freqz: f(v, w + [2, 0, 0, 0], 4)
freqz_sos sosfreqz: f(sos, v)
""")

NDIMAGE = _table("""
convolve correlate: f(x, x[:2, :3], mode="constant", cval=s, origin=(0, 1))
convolve1d correlate1d: f(z, v, 0)
gaussian_filter gaussian_laplace gaussian_gradient_magnitude: f(v, 0.7)
gaussian_filter1d: f(v, 0.7, order=2)
uniform_filter uniform_filter1d: f(x, 3, mode="wrap")
laplace prewitt sobel spline_filter spline_filter1d: f(x)
map_coordinates: f(w, 3 * x[:1])
shift: f(w, s, order=2)
zoom: f(w, 1.5, order=1)
affine_transform: f(w, x[:1, :2], order=1)
rotate: f(x, 40, order=1)
""")

INTEGRATE = _table("""
trapezoid cumulative_trapezoid simpson: f(x); f(x, x=np.cumsum(v)); f(x, dx=s, axis=0);
    f(x[:, :2]); f(x.ravel()[1:], x=np.cumsum(x)[1:])
cumulative_trapezoid: f(x, initial=0)
""")

# Ufuncs that are not listed here are called on x, or on x and x[::-1, ::-1].
UFUNC_CASES = _table("""
arccosh: f(x + 1)
absolute sign conjugate square reciprocal exp2 isnan isinf isfinite erf wofz erfcx dawsn erfi exp1
    expi: f(z); f(x)
gamma loggamma rgamma: f(x + 0.5); f(x + 1)
rgamma gammaln gamma psi gammasgn cbrt trunc rint fabs signbit modf frexp log_ndtr log_expit:
    f(x / 4 - 2.5); f(x + 2)
log_ndtr: f(x - 40)
copysign fmod remainder divmod heaviside: f(x - 0.5, C - 0.95); f(x - 0.5, v + 0.9)
fmax fmin: f(gaps, v + 0.01); f(v + 0.01, gaps)
ldexp: f(x, [-2, 0, 1, 5])
copysign: f(2, x - 0.5)
spacing: f(x / 4 + 1)
matmul: f(x, x.T); f(z, v)
matvec vecdot: f(z, z[0])
vecmat: f(z[0], z.T)
bitwise_and bitwise_or bitwise_xor: f(x > 0.5, M); f((10 * x).astype(int), 6)
left_shift right_shift gcd lcm: f((10 * x).astype(int), 2)
invert: f(x > 0.5); f((10 * x).astype(int))
jv yv iv kv ive kve hankel1 hankel2: f([0, 1, 2.5, -1], x + 1)
jv kv hankel1: f(1, z + 1)
yn kn: f(2, x + 1)
i0e i1e: f(x); f(-x)
gammainc gammaincc gammaincinv gammainccinv: f(C + 2, x)
stdtr stdtrit chdtr chdtrc chdtri pdtr pdtrc: f(C + 2, x)
betainc betaincc betaincinv betainccinv hyp1f1: f(2, C + 1, x)
fdtr fdtrc fdtri gdtr gdtrc: f(2.5, C + 1, x)
owens_t: f(x, v)
ndtri_exp: f(-x)
hyp2f1: f(0.5, 1, 2.5, x / 2)
voigt_profile: f(x, v, w)
binom poch: f(x + 4, v); f(x, 3)
boxcox boxcox1p: f(x, v); f(x, s - 0.313)
huber pseudo_huber: f(0.5, x); f(v + 0.01, -x)
eval_chebyt eval_chebyu eval_hermite eval_hermitenorm eval_laguerre eval_legendre:
    f([0, 1, 2, 5], x)
eval_gegenbauer eval_genlaguerre: f(3, v, x)
""")

# Methods, attributes and the rest of the syntax.
OTHERS = _table("""
ufunc: np.add.reduce(cube, (0, 1)); np.subtract.reduce(x, 1);
    np.logaddexp.reduce(x, 1, keepdims=True);
    np.hypot.reduce(x, None); np.maximum.accumulate(x, 1); np.divide.accumulate(x);
    np.multiply.outer(v, x); np.subtract.outer(C[0], v); np.add.reduceat(x, [0, 3, 1], 1);
    after(np.add.at, x, ([0, 0, 1], [1, 1, 2]), v[:3]); after(np.multiply.at, v, [0, 0, 2, 0], w);
    after(np.maximum.at, v, [1, 1], w[1:3]); after(np.negative.at, v, [0, 0, 1]);
    after(np.subtract.at, x, np.argsort(v[:3]) // 2, w); np.add.reduce(x, out=np.zeros_like(v));
    np.divide(x, C * M, out=np.ones_like(x), where=M); np.add(v, 1, out=np.zeros_like(x));
    np.sqrt(x - 0.5, out=x * 2, where=x > 0.5); np.add(x, 1, dtype=complex)
method: [x.all(), x.any(0), x.argmax(1), x.argmin(), x.argsort(), x.nbytes, x.itemsize];
    [x.cumsum(1), x.cumprod(), x.prod(0), x.std(), x.var(1, ddof=1), x.trace(), x.diagonal(1)];
    [x.clip(0.3, 0.6), x.clip(max=0.5), x.round(1), x.repeat(2, 0), x.take([1, 2], 1), x.squeeze()];
    [x.swapaxes(0, 1), cube.mT, x.flatten("F"), x.compress([0, 1], 0), x.view(), x.tolist()];
    [x.item(5), x.item(1, 2), x[:1, :1].item(), s.item(), x.flat[1::5], list(x.flat), s.sum()];
    after(lambda y: y.sort(0), x); after(lambda y: y.fill(s), x); after(lambda y: y.put(1, s), x);
    [divmod(x, 0.3), divmod(2.05, v + 1), sum(x), min(1, 2), abs(-x), x.astype(complex, copy=False)]
sparse: sparse.csr_array(C * M) @ v; sparse.csc_matrix(C * M) * x.T;
    x @ sparse.coo_array((C * M).T);
    sparse.diags([1.0, -2, 1], [-1, 0, 1], (4, 4)).dot(z[0]); sparse.coo_array(C * M) @ z.T;
    v[:3] * sparse.csr_matrix(C * M); x + sparse.csr_array(C * M)
""")
