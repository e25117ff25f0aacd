"""``scipy.linalg``'s matrix equations: Sylvester's, Lyapunov's and Riccati's."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from owl._handle.handle import hold
from owl._handle.operands import as_value
from owl._primitives import elementwise as ew
from owl._primitives import layout, solvers
from owl._primitives.linalg import matmul, swap
from owl._tracing.dispatch import RESULT
from owl._tracing.values import Settings, Shaped, Spec, Value, shape_of
from owl.algodiff._modes.transposition import transposed
from owl.numpy._covering.table import Array, applied, constant, dtype, require
from owl.numpy._functions.factorisations import Factorisation, dagger
from owl.scipy._linalg.operands import alike, hermitian_part, matrices, square
from owl.scipy._linalg.operands import covers_linalg as _covers
from owl.scipy._operands import finite, in_doubles

_MOST_UNKNOWNS = 36  # of an equation that is quicker to solve as one dense system, without Python
_SMALLEST_BILINEAR = 10  # rows, from which SciPy's default is that method


class _Schur(Factorisation):
    def decompose(self, a: Shaped) -> Value:
        """Stand in for a form that a dense solve doesn't read."""
        return layout.zeros_like(self.check([a], {}))


# T, U and a row d, under one another. U T Uᴴ is a in the units d, which balance it: a * d / dᵀ.
_schur = _Schur("schur", lambda m, n: (2 * n + 1, n), None, square=True)


def _form_of_transpose(form: Value) -> Value:
    """Find a transpose's Schur form: Tᵀ is upper triangular again if it is read backwards."""
    size, last = shape_of(form)[-1], len(shape_of(form)) - 1
    bounds = 0, size, 2 * size, 2 * size + 1
    t, u, units = (layout.slice_along(form, last - 1, slice(*x, 1)) for x in pairwise(bounds))
    t, u = layout.flip(swap(t), (last - 1, last)), layout.flip(layout.conj(u), (last,))
    return layout.concatenate([t, u, ew.div(1, units)], last - 1)


def _kronecker(a: Any, b: Any) -> Any:
    """Make the matrix that takes the elements of x to those of ``a @ x @ b.T``."""
    product = a[..., :, None, :, None] * b[..., None, :, None, :]
    return np.reshape(product, (*product.shape[:-4], *[a.shape[-1] * b.shape[-1]] * 2))


def _solved_densely(system: Any, q: Any) -> Any:
    x = applied(solvers.solve, system, np.reshape(q, (*q.shape[:-2], system.shape[-1], 1)))
    return np.reshape(x, x.shape[:-2] + q.shape[-2:])


def _identity(like: Any) -> Any:
    return np.eye(like.shape[-1], dtype=dtype(like))


def _dense_sylvester(a: Any, b: Any, q: Any) -> Any:
    return _solved_densely(_kronecker(a, _identity(b)) + _kronecker(_identity(a), b.mT), q)


class _Sylvester(solvers.OfMatrices):
    """Solve ``a @ x + x @ b = q``. Schur forms do the work, and a and b carry the derivative."""

    flat_in = (3, 4)

    def infer(self, a: Spec, b: Spec, q: Spec, a_form: Spec, b_form: Spec) -> Spec:
        for x, form, size in zip((a, b), (a_form, b_form), q.shape[-2:], strict=True):
            if x.shape[-2:] != (size, size) or form.shape != (*x.shape[:-2], 2 * size + 1, size):
                raise ValueError("q must have as many rows as a, and as many columns as b")
        return Spec(solvers.stack_of(a, b, q) + q.shape[-2:], q.dtype)

    def decompose(self, a: Value, b: Value, q: Value, *forms: Value) -> Value:
        return as_value(_dense_sylvester(hold(a), hold(b), hold(q)))

    def reads(self, varying: Sequence[int]) -> Collection[int]:
        return (0, 1, 3, 4, RESULT)

    def jvp(
        self, tangents: dict[int, Value], y: Value, operands: Sequence[Value], settings: Settings
    ) -> Value:
        a, b, _, *forms = operands
        change = tangents.get(2, 0)
        if 0 in tangents:
            change = ew.sub(change, matmul(tangents[0], y))
        if 1 in tangents:
            change = ew.sub(change, matmul(y, tangents[1]))
        return self(a, b, change, *forms)

    def vjp(
        self,
        varying: Sequence[int],
        dy: Value,
        y: Value,
        operands: Sequence[Value],
        settings: Settings,
    ) -> list[Value]:
        a, b, _, *forms = operands
        dq = self(swap(a), swap(b), dy, *map(_form_of_transpose, forms))
        adjoints = {2: dq}
        if 0 in varying:
            adjoints[0] = ew.neg(matmul(dq, swap(y)))
        if 1 in varying:
            adjoints[1] = ew.neg(matmul(swap(y), dq))
        return [layout.unbroadcast(adjoints[i], shape_of(operands[i])) for i in varying]


_sylvester = _Sylvester("sylvester")


def anticommutator_solver(a: Any) -> Callable[[Any], Any]:
    """Make the function of q that solves ``a @ x + x @ a = q``, or gives NaN if it can't."""
    form = applied(_schur, a)
    return lambda q: applied(_sylvester, a, a, q, form, form)


def _unique_solution(a: Any, b: Any | None, q: Any) -> Any:
    """Solve Sylvester's equation. Without b, solve Lyapunov's, in which b is aᴴ."""
    if q.shape[-2] * q.shape[-1] <= _MOST_UNKNOWNS:
        return _dense_sylvester(a, dagger(a) if b is None else b, q)
    a_form = applied(_schur, a)
    if b is None:
        b, b_form = dagger(a), applied(lambda x: layout.conj(_form_of_transpose(x)), a_form)
    else:
        b_form = applied(_schur, b)
    x = applied(_sylvester, a, b, q, a_form, b_form)
    is_solved = np.isfinite(x) | ~np.all(np.isfinite(q), (-2, -1), keepdims=True)
    reason = "the equation has no unique solution, as two eigenvalues add up to 0"
    return require(x, is_solved, reason, np.linalg.LinAlgError)


def _stein(a: Any, q: Any, is_direct: bool | None = None) -> Any:
    """Solve ``a @ x @ aᴴ - x + q = 0``, as one dense system or by Cayley's transform."""
    if a.shape[-1] < _SMALLEST_BILINEAR if is_direct is None else is_direct:
        system = _kronecker(a, np.conj(a))
        return _solved_densely(_identity(system) - system, q)
    inverse = np.linalg.inv(a + _identity(a))
    return _unique_solution(inverse @ (a - _identity(a)), None, -2 * inverse @ q @ dagger(inverse))


def _require_shape(name: str, x: Any, rows: int, columns: int) -> None:
    if np.shape(x)[-2:] != (rows, columns):
        raise ValueError(f"{name} must have the shape {rows, columns}")


@_covers("solve_sylvester")
def _solve_sylvester(a: Array, b: Array, q: Array) -> Any:
    a, b, q = alike(square(a), square(b), matrices(q, check_finite=False))
    _require_shape("q", q, a.shape[-1], b.shape[-1])
    return _unique_solution(a, b, q)


def _lyapunov_operands(a: Any, q: Any) -> list[Any]:
    a, q = square(np.atleast_2d(a)), finite(np.atleast_2d(q))
    _require_shape("q", q, *a.shape[-2:])
    return alike(a, q)


@_covers("solve_continuous_lyapunov", "solve_lyapunov")
def _solve_continuous_lyapunov(a: Array, q: Array) -> Any:
    a, q = _lyapunov_operands(a, q)
    return _unique_solution(a, None, q)


@_covers("solve_discrete_lyapunov")
def _solve_discrete_lyapunov(a: Array, q: Array, method: str | None = None) -> Any:
    if method is not None and method.lower() not in ("direct", "bilinear"):
        raise ValueError(f"method must be 'direct' or 'bilinear', not {method!r}")
    a, q = map(in_doubles, _lyapunov_operands(a, q))
    return _stein(a, q, None if method is None else method.lower() == "direct")


class _Riccati(solvers.OfMatrices):
    """The stabilising solution x, for a, b, q, r, s and perhaps e.

    The feedback that x gives is optimal, so its own change doesn't move x. What is left is a
    Lyapunov equation in the closed loop.
    """

    can_fail = True

    def __init__(self, name: str, *, is_discrete: bool) -> None:
        super().__init__(name)
        self._is_discrete = is_discrete

    def infer(self, *operands: Spec, balanced: bool) -> Spec:
        states, inputs = operands[1].shape[-2:]
        shapes = {"b": (states, inputs), "r": (inputs, inputs), "s": (states, inputs)}
        for name, x in zip("abqrse"[: max(len(operands), 5)], operands, strict=True):
            _require_shape(name, x, *shapes.get(name, (states, states)))
        return Spec((*solvers.stack_of(*operands), states, states), operands[0].dtype)

    def reads(self, varying: Sequence[int]) -> Collection[int]:
        return (0, 1, 3, 4, 5, RESULT)

    def jvp(
        self, tangents: dict[int, Value], y: Value, operands: Sequence[Value], settings: Settings
    ) -> Value:
        changes = {"abqrse"[i]: hold(tangent) for i, tangent in tangents.items()}
        a, b, _, *others = operands
        return as_value(self._change(changes, *map(hold, (y, a, b, *others))))

    def vjp(
        self,
        varying: Sequence[int],
        dy: Value,
        y: Value,
        operands: Sequence[Value],
        settings: Settings,
    ) -> list[Value]:
        def linear(tangents: list[Value]) -> list[Value]:
            return [self.jvp(dict(zip(varying, tangents, strict=True)), y, operands, settings)]

        return transposed(linear, [operands[i] for i in varying], [dy])

    def _change(
        self, d: dict[str, Any], x: Any, a: Any, b: Any, r: Any, s: Any, e: Any = None
    ) -> Any:
        r, xe = hermitian_part(r), x if e is None else x @ e
        if self._is_discrete:
            gain = np.linalg.solve(r + dagger(b) @ x @ b, dagger(b) @ x @ a + dagger(s))
        else:
            gain = np.linalg.solve(r, dagger(b) @ xe + dagger(s))
        closed = a - b @ gain
        by_loop, by_e = (x @ closed, -xe) if self._is_discrete else (xe, x @ closed)
        terms: dict[str, Callable[[Any], Any]] = {
            "a": lambda da: 2 * dagger(by_loop) @ da,
            "b": lambda db: -2 * dagger(by_loop) @ db @ gain,
            "q": lambda dq: dq,
            "r": lambda dr: dagger(gain) @ dr @ gain,
            "s": lambda ds: -2 * ds @ gain,
            "e": lambda de: 2 * dagger(by_e) @ de,
        }
        source, loop = sum(terms[name](change) for name, change in d.items()), dagger(closed)
        if e is not None:
            over_e = partial(applied, solvers.solve, dagger(e))
            source, loop = over_e(dagger(over_e(source))), over_e(loop)
        dx = _stein(loop, source) if self._is_discrete else _unique_solution(loop, None, -source)
        return hermitian_part(dx)


def _evened(x: Any) -> Any:
    """Remove single precision's rounding from a Hermitian matrix, as SciPy would overlook it."""
    precision = np.finfo(np.promote_types(dtype(x), np.float32))
    if precision.bits > 32 or x.shape[-1] != x.shape[-2]:
        return x
    norm = partial(np.linalg.matrix_norm, ord=1, keepdims=True)
    fixed = constant(x)
    return np.where(
        norm(fixed - dagger(fixed)) <= 100 * precision.eps * norm(fixed), hermitian_part(x), x
    )


def _solve_riccati(
    riccati: _Riccati,
    a: Array,
    b: Array,
    q: Array,
    r: Array,
    e: Array = None,
    s: Array = None,
    balanced: bool = True,
) -> Any:
    a, b, q, r = map(np.atleast_2d, (a, b, q, r))
    s = np.zeros(b.shape[-2:]) if s is None else np.atleast_2d(s)
    operands = [a, b, _evened(q), _evened(r), s, *([] if e is None else [np.atleast_2d(e)])]
    return applied(riccati, *map(in_doubles, operands), balanced=bool(balanced))


_continuous_riccati = _Riccati("continuous_riccati", is_discrete=False)
_discrete_riccati = _Riccati("discrete_riccati", is_discrete=True)
_covers("solve_continuous_are")(partial(_solve_riccati, _continuous_riccati))
_covers("solve_discrete_are")(partial(_solve_riccati, _discrete_riccati))
