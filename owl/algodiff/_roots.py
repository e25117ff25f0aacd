"""`root` and `fixed_point`, as users call them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from owl._handle.handle import hold, wrap
from owl._handle.operands import as_value
from owl._ir.vertex import Subgraph
from owl._primitives import checks, layout
from owl._primitives import elementwise as ew
from owl._tracing.values import FLOAT64, Spec, Value, describe, dtype_of, shape_of, tracing
from owl._util.containers import Structure, flatten
from owl.algodiff._boundary import read_arguments, read_leaves, shown
from owl.algodiff._control.recording import matched
from owl.algodiff._packing import Packing
from owl.algodiff._solvers.callbacks import called_back
from owl.algodiff._solvers.closures import Closure, closure_of
from owl.algodiff._solvers.implicit import with_derivative
from owl.algodiff._solvers.newton import newton, refined
from owl.algodiff._solvers.primitive import compiled

Function = Callable[..., Any]


def root(residual: Function, guess: Any, *, solver: Function | None = None) -> Any:
    """Solve ``residual(z) == 0``, with the derivative of the exact solution.

    The derivative reaches every traced value that `residual` captures. It comes from the implicit
    function theorem, so it doesn't depend on the guess or on the steps that were taken.

    Parameters
    ----------
    residual : callable
        Maps something like `guess` to as many numbers, in an array or nested containers.
    guess : array or nested containers
        Where the search starts. It may be complex.
    solver : callable, optional
        ``solver(residual, guess)`` finds the root, and sees only plain arrays. Newton's method then
        refines its answer. The default is Newton's method alone, with damped steps.

    Returns
    -------
    array or nested containers
        The root, nested like `guess`.

    Raises
    ------
    RuntimeError
        If the search doesn't converge.
    numpy.linalg.LinAlgError
        If a derivative is taken at a root where the Jacobian is singular.

    Examples
    --------
    >>> cube_root = lambda a: owl.root(lambda z: z**3 - a, 1.0)
    >>> print(cube_root(8.0), owl.grad(cube_root)(8.0).round(6))
    2.0 0.083333
    """
    problem = _Problem("root", residual, guess, lambda result, _: flatten(result)[0])
    if solver is None:
        return problem.answer(
            *newton(problem.residual, [*problem.constants, problem.guess], "search")
        )
    plain = [layout.stop_gradient(x) for x in (*problem.constants, problem.guess)]
    (rough,) = called_back(lambda xs: [problem.solved_by(solver, xs)], plain, [problem.guess])
    return problem.answer(*refined(problem.residual, problem.constants, rough, [problem.guess]))


def fixed_point(step: Function, guess: Any) -> Any:
    """Solve ``step(z) == z``, with the derivative of the exact solution.

    The step is repeated until z nearly settles, and then Newton's method finishes. So this finds
    the fixed point that attracts the guess. If none does, Newton's method starts from the guess.

    Parameters
    ----------
    step : callable
        Maps something like `guess` to another such thing. It may capture traced values.
    guess : array or nested containers
        Where the search starts.

    Returns
    -------
    array or nested containers
        The fixed point. The errors are those of `root`.

    Examples
    --------
    >>> magnetisation = lambda beta: owl.fixed_point(lambda m: np.tanh(beta * m), 0.1)
    >>> print(magnetisation(2.0).round(4), owl.grad(magnetisation)(2.0).round(4))
    0.9575 0.0955
    """
    problem = _Problem(
        "fixed_point",
        step,
        guess,
        lambda result, nesting: matched("fixed_point", "z and the step's result", nesting, result),
    )
    return problem.answer(*newton(problem.residual, [*problem.constants, problem.guess], "iterate"))


class _Problem:
    """The user's function as a residual, and the guess as its vector."""

    def __init__(
        self, caller: str, f: Function, guess: Any, leaves_of: Callable[[Any, Structure], list[Any]]
    ) -> None:
        self._caller, self._f = caller, f
        leaves, self._nesting = flatten(_as_array(guess))
        self._results = self._nesting  # how f nests them
        given = read_arguments(caller, leaves)
        if not any(0 not in shape_of(x) for x in given):
            raise ValueError(f"{caller}: the guess must hold at least one number")

        def flat(zs: list[Value]) -> list[Value]:
            result = f(self._nesting.fill(map(shown, zs)))
            result = _as_array(result) if self._nesting.is_leaf else result
            self._results = flatten(result)[1]
            return read_leaves(caller, leaves_of(result, self._nesting))

        def cast(likes: list[Spec]) -> list[Value]:
            return [layout.cast(x, y.dtype) for x, y in zip(given, likes, strict=True)]

        likes = [
            Spec(shape_of(x), dtype_of(x) if dtype_of(x).kind in "fc" else FLOAT64) for x in given
        ]
        closure = closure_of(caller, [f], flat, guess := cast(likes))
        if (wider := _widened(likes, closure)) is not None:
            closure = closure_of(caller, [f], flat, guess := cast(wider))
        self._closure, self._packing, self.constants = closure, Packing(guess), closure.constants
        self.guess = self._packing.packed(guess)
        self.residual = Subgraph.traced(self._misfit, [*self.constants, self._packing.vector])

    def _misfit(self, xs: list[Value]) -> list[Value]:
        zs = self._packing.unpacked(xs[-1])
        ys = self._closure.body.run([*xs[:-1], *zs])
        if self._caller == "fixed_point":
            if list(map(shape_of, ys)) != list(map(shape_of, zs)):
                raise ValueError(
                    f"fixed_point: the step must keep its shapes, but maps {[*map(shape_of, zs)]} "
                    f"to {[*map(shape_of, ys)]}"
                )
            ys = list(map(ew.sub, ys, zs))
        r = self._packing.packed(ys)
        if shape_of(r) != self._packing.vector.shape:
            raise ValueError(
                f"root: there must be as many equations as unknowns, but the residual has "
                f"{r.shape[0]} real numbers and the guess {self._packing.vector.shape[0]}. For a "
                "best fit, use owl.scipy.optimize.least_squares"
            )
        return [r]

    def solved_by(self, solver: Function, xs: list[Value]) -> Value:
        """Run the user's solver on plain constants and a plain guess."""
        program, likes = compiled(self._closure.body), self._packing.likes

        def values_of(tree: Any) -> list[Any]:
            leaves = [tree] if self._nesting.is_leaf else matched("root", "z", self._nesting, tree)
            pairs = zip(leaves, likes, strict=True)
            return [np.asarray(x, like.dtype).reshape(like.shape) for x, like in pairs]

        def residual(z: Any) -> Any:
            return self._results.fill(map(wrap, program(*xs[:-1], *values_of(z))))

        guess = self._nesting.fill(map(shown, self._packing.unpacked(xs[-1])))
        return self._packing.packed(values_of(solver(residual, guess)))

    def answer(self, z: Value, has_converged: Value) -> Any:
        """Give the user the root, or an error."""
        reason = (
            f"{self._caller} didn't converge: it found no point where the residual is small. Try a "
            "guess nearer the solution, or give owl.root a solver that brackets it"
        )
        z = checks.require(z, has_converged, RuntimeError, reason)
        zs = self._packing.unpacked(with_derivative(self.residual, self.constants, z))
        self._closure.settle(lambda: self._f(self._nesting.fill(map(shown, zs))))
        return self._nesting.fill(map(hold if tracing.get() else shown, zs))


def _as_array(tree: Any) -> Any:
    """Take a list of numbers for one array, as SciPy does."""
    is_flat = type(tree) is list and all(np.ndim(x) == 0 and not isinstance(x, dict) for x in tree)
    return wrap(as_value(tree)) if is_flat and tree else tree


def _widened(likes: list[Spec], closure: Closure) -> list[Spec] | None:
    """Make the unknowns complex if the residual is, or wider if it is. Give None if they are so."""
    dtype = np.result_type(np.float32, *(y.dtype for y in closure.body.results))
    if any(x.dtype.kind == "c" for x in likes):
        dtype = np.finfo(dtype).dtype
    wider = [Spec(x.shape, np.result_type(x.dtype, dtype)) for x in likes]
    return None if list(map(describe, wider)) == list(map(describe, likes)) else wider


root.__module__ = fixed_point.__module__ = "owl"
