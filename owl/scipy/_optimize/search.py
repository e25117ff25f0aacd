"""Run one of SciPy's searches on a compiled function, and put traced values in its result."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from owl._handle.handle import hold, wrap
from owl._handle.operands import as_data
from owl._ir.vertex import COMPILING, Subgraph
from owl._primitives import elementwise as ew
from owl._primitives import layout, reductions
from owl._tracing.values import (
    BOOL,
    COMPLEX128,
    FLOAT64,
    INT64,
    Computed,
    Spec,
    Tracer,
    Value,
    dtype_of,
    shape_of,
)
from owl.algodiff._boundary import shown
from owl.algodiff._modes.forward import forward_jvp
from owl.algodiff._modes.tape import Tape
from owl.algodiff._solvers.callbacks import called_back
from owl.algodiff._solvers.closures import closure_of
from owl.algodiff._solvers.jacobians import dense_columns
from owl.algodiff._solvers.primitive import compiled
from owl.numpy._covering.table import covers

covers_search = functools.partial(covers, within="scipy.optimize", hints="workers", calls_back=True)

Function = Callable[..., Any]

FLAG, COUNT, NUMBER = Spec((), BOOL), Spec((), INT64), Spec((), FLOAT64)


def scipys(name: str) -> Any:
    """Return something from ``scipy.optimize``, which loads late."""
    import scipy.optimize

    return getattr(scipy.optimize, name)


def start_of(x0: Any) -> Computed:
    """Read a guess, in the precision that searches work in."""
    value = as_data(x0)  # as SciPy drops labels too
    return layout.cast(value, COMPLEX128 if dtype_of(value).kind == "c" else FLOAT64)


def first_of(*points: Value) -> Value:
    """Give the number that a search tries first, where its function is sure to be defined."""
    return layout.slice_along(layout.ravel(points[0]), 0, 0) if points else np.float64(0)


def check_callback(options: dict[str, Any]) -> None:
    """Have a compiled function run uncompiled, since it may read what a callback has collected."""
    if options.get("callback") is not None and COMPILING.get():
        raise TypeError("a graph can't hold a search that has a callback")


def along(f: Callable[[Value], Value], x: Value, direction: Value) -> Computed:
    """Differentiate a function in one direction."""
    return forward_jvp(lambda xs: ([f(xs[0])], []), [x], [direction])[1][0]


def jacobian(f: Callable[[Value], Value], x: Value) -> Computed:
    """Differentiate a vector function of a real vector."""
    return layout.transpose(dense_columns(lambda xs: ([f(xs[0])], []), x), (1, 0))


def gradient(f: Callable[[Value], Value], x: Value) -> Computed:
    """Differentiate a real function."""
    tape = Tape(lambda xs: ([f(xs[0])], []), [x])
    return tape.vjp([np.ones((), dtype_of(tape.ys[0]))])[0]


class Model:
    """The user's functions of one array, with all that they capture among the `constants`.

    `f` calls them, and lists their results. `reached` holds them and their extra arguments. They
    must be defined at `like`.
    """

    def __init__(self, caller: str, reached: Sequence[Any], f: Function, like: Value) -> None:
        self._f, self.like = f, Spec(shape_of(like), dtype_of(like))
        self.size = math.prod(self.like.shape)
        self._closure = closure_of(
            caller, reached, lambda xs: list(map(as_data, f(shown(xs[0])))), [like]
        )
        self.constants, self.results = self._closure.constants, self._closure.body.results
        self.is_traced = any(isinstance(x, Tracer) for x in self.constants)
        self._programs: dict[Function, Function] = {}

    def result(self, constants: Sequence[Value], x: Value, position: int = 0) -> Computed:
        """Compute one of the results."""
        body = self._closure.body
        own = Subgraph.of(body.arguments, [body.results[position]])
        return own.run([*constants, layout.reshape(x, self.like.shape)])[0]

    def matrix(self, constants: Sequence[Value], x: Value) -> Computed:
        """Find the Jacobian of the first result."""
        return jacobian(lambda z: layout.ravel(self.result(constants, z)), layout.ravel(x))

    def plain(self, constants: Sequence[Any], f: Function | None = None) -> Function:
        """Compile ``f(constants, x, *vectors)``, or the first result, for SciPy to call."""
        count = len(constants)
        function: Function = f or self.result

        def call(x: Any, *vectors: Any) -> Any:
            given = [*constants, np.asarray(x, self.like.dtype).reshape(self.like.shape)]
            given += [np.asarray(v, FLOAT64) for v in vectors]
            if function not in self._programs:
                body = Subgraph.traced(lambda xs: [function(xs[:count], *xs[count:])], given)
                self._programs[function] = compiled(body)
            return wrap(self._programs[function](*given)[0])

        return call

    def each_plain(self, constants: Sequence[Any], fs: dict[str, Function]) -> dict[str, Function]:
        """Compile owl's derivatives. They replace the user's, which may capture traced values."""
        return {name: self.plain(constants, f) for name, f in fs.items()}

    def settle(self, x: Value) -> None:
        """Have what the functions leave behind in their variables be that of the solution."""
        self._closure.settle(lambda: self._f(shown(layout.reshape(x, self.like.shape))))


class Found(NamedTuple):
    """What a search gave. SciPy's `original` result is None if the search is yet to run."""

    original: Any
    numbers: dict[str, Computed]

    def result(self, x: Value, **traced: Value) -> Any:
        """Make an ``OptimizeResult`` in which x, and some other fields, have derivatives."""
        result = self.original or scipys("OptimizeResult")()
        for name, field in result.items():
            if isinstance(field, np.ndarray | float) and np.result_type(field).kind == "f":
                result[name] = hold(undifferentiable(np.array(field), x))
        for name, value in {**self.numbers, "x": x, **traced}.items():
            if name in self.numbers and name in ("x", *traced):
                result[name] = hold(valued(value, self.numbers[name]))
            elif self.original is None or (name in traced and name in result):
                result[name] = hold(value) if name in traced else wrap(value)
        return result

    def in_tuple(self, caller: str, is_full: Any, *values: Value) -> Any:
        """Give the solution alone, or with `is_full` SciPy's tuple that starts with some values."""
        pairs = zip(values, self.numbers.values(), strict=False)
        given = [hold(valued(traced, value)) for traced, value in pairs]
        if not is_full:
            return given[0]
        if self.original is None:
            raise TypeError(
                f"{caller} can't give its full output under vmap or in a graph, as part of that is "
                "text. Use root, minimize or least_squares, whose results have `success`"
            )
        return (*given, *self.original[len(given) :])


def searched(
    run: Callable[..., tuple[Any, Sequence[Any]]],
    model: Model,
    starts: Sequence[Value],
    **likes: Value | Spec,
) -> Found:
    """Call ``run(constants, *starts)`` on plain values, as soon as there are some.

    It gives SciPy's result, and a number or an array for each of the `likes`.
    """
    count, originals = len(model.constants), [None]

    def function(xs: list[Any]) -> list[Value]:
        originals[0], numbers = run(xs[:count], *map(wrap, xs[count:]))
        pairs = zip(numbers, likes.values(), strict=True)
        return [np.reshape(x, shape_of(like)) for x, like in pairs]

    operands = [layout.stop_gradient(x) for x in (*model.constants, *starts)]
    numbers = called_back(function, operands, [*likes.values()])
    return Found(originals[0], dict(zip(likes, numbers, strict=True)))


def fields_of(result: Any, names: Sequence[str]) -> tuple[Any, list[Any]]:
    """Answer `searched` with an ``OptimizeResult``. Not every method has every count."""
    return result, [result.get(name, 0) for name in names]


def valued(traced: Value, value: Value) -> Computed:
    """Give SciPy's value the derivative of another, which is found at the exact solution."""
    traced = layout.reshape(traced, shape_of(value))
    change = ew.sub(traced, fixed := layout.stop_gradient(traced))
    is_finite = ew.is_finite(fixed)
    lost = ew.chain(_zero_from(traced), ew.where(is_finite, 0.0, np.nan))
    return ew.add(value, ew.where(is_finite, change, lost))


def undifferentiable(value: Value, source: Value) -> Computed:
    """Give NaN for the derivative of a by-product of the search, such as BFGS's inverse Hessian."""
    return ew.add(value, ew.chain(_zero_from(source), np.nan))


def _zero_from(source: Value) -> Computed:
    """Give a zero that varies with a value."""
    total = reductions.sum.over(layout.real(ew.where(ew.is_finite(source), source, 0)))
    return ew.sub(total, layout.stop_gradient(total))
