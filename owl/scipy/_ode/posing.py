"""Turn what a user gives SciPy's solvers into a `Problem`."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from owl._handle.operands import as_value
from owl._ir.vertex import Subgraph
from owl._primitives import layout
from owl._tracing.values import (
    FLOAT64,
    Spec,
    Tracer,
    Value,
    dtype_of,
    is_inexact,
    shape_of,
    to_numpy,
    untraced,
)
from owl.algodiff._boundary import shown
from owl.algodiff._loops.building import strong
from owl.algodiff._packing import Packing
from owl.algodiff._solvers.closures import Closure, closure_of
from owl.numpy._covering.table import constant, holds_handles, is_complex, on_data, require
from owl.scipy._ode.flow import bare, held
from owl.scipy._ode.problem import Problem, joined
from owl.scipy._ode.stepping import EPS

Function: TypeAlias = Callable[[Any, Any], list[Value]]


class State:
    """The user's vector, and the real one that stands for it if it is complex."""

    def __init__(self, y0: Any) -> None:
        self.is_complex, self.size = is_complex(y0), int(np.size(y0))
        self._packing = Packing(
            [Spec((self.size,), np.dtype(complex if self.is_complex else float))]
        )
        self.spec, self.start = self._packing.vector, self.packed(as_value(y0))

    def packed(self, y: Value) -> Value:
        """Make the real vector of a state, or of slopes that broadcast to one."""
        (like,) = self._packing.likes
        if dtype_of(y).kind == "c" and not self.is_complex:
            raise TypeError("the right-hand side is complex, so y0 must be complex too")
        count = math.prod(shape_of(y))
        if count not in (1, self.size):
            raise ValueError(f"the right-hand side has {count} values, but y0 has {self.size}")
        flat = layout.reshape(layout.cast(y, like.dtype), (count,))
        return self._packing.packed([layout.broadcast_to(flat, like.shape)])

    def shown(self, y: Value) -> Any:
        """Give the user the state that a real vector stands for."""
        return shown(self._packing.unpacked(y)[0])

    def restored(self, path: Any) -> Any:
        """Do likewise for each row of a handle."""
        return path[:, : self.size] + 1j * path[:, self.size :] if self.is_complex else path


def real(x: Any) -> Any:
    """Convert an operand to float64."""
    return held(layout.cast(as_value(x), FLOAT64))


def recorded(
    caller: str, functions: Sequence[Any], f: Function, start: Any, state: State
) -> Closure:
    """Record a function of the time and the state.

    Its constants that may vary become float64. Its known indices move into its body, where they
    show which elements depend on which.
    """
    first = [as_value(start), state.start]
    closure = closure_of(caller, functions, lambda xs: f(shown(xs[0]), state.shown(xs[1])), first)
    constants: dict[int, Value] = {}
    packings: dict[int, Packing] = {}
    for i, x in enumerate(closure.constants):
        if isinstance(x, Tracer) and is_inexact(x) and dtype_of(x) != FLOAT64:
            packings[i] = Packing([Spec(shape_of(x), np.promote_types(dtype_of(x), FLOAT64))])
            constants[i] = packings[i].packed([x])
        elif isinstance(x, Tracer) or is_inexact(x):
            constants[i] = strong(x)

    def body(xs: list[Value]) -> list[Value]:
        given = list(closure.constants)
        for i, x in zip(constants, xs, strict=False):
            given[i] = (
                layout.cast(packings[i].unpacked(x)[0], dtype_of(given[i])) if i in packings else x
            )
        return closure.body.run([*given, *xs[-2:]])

    if packings or len(constants) < len(closure.constants):
        likes = [*constants.values(), *first]
        return closure._replace(body=Subgraph.traced(body, likes), constants=[*constants.values()])
    return closure._replace(constants=[*constants.values()])


def are_plain(items: Sequence[Any]) -> bool:
    """Tell whether no value, handle or list of those among some arguments is traced."""
    return not any(isinstance(as_value(x) if holds_handles([x]) else x, Tracer) for x in items)


def left_to_scipy(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call SciPy's own function, as nothing that it reads is traced."""
    with untraced():
        return on_data(original, lambda x: to_numpy(as_value(x)), args, kwargs)


def posed(
    slope: Closure,
    state: State,
    start: Any,
    stops: Any,
    method: str,
    *,
    rtol: Any,
    atol: Any,
    max_step: Any,
    first_step: Any,
) -> Problem:
    """Describe a problem that has no output times yet. A `first_step` of 0 is yet to be chosen."""
    if not state.size:
        raise ValueError("y0 must have at least one element, for owl to trace the solution")
    rtol, atol = (constant(real(x)) for x in (rtol, atol))
    for name, tolerance in ("rtol", rtol), ("atol", atol):
        if np.shape(tolerance) not in ((), (1,), (state.size,)):
            raise ValueError(f"`{name}` has wrong shape.")
    if not isinstance(as_value(rtol), Tracer) and np.any(rtol < 100 * EPS):
        warnings.warn(f"`rtol` is too small, so it is raised to {100 * EPS}", stacklevel=2)
    atol = np.broadcast_to(require(atol, atol >= 0, "`atol` must be positive."), (state.size,))
    max_step = require(max_step := real(max_step), max_step > 0, "`max_step` must be positive.")
    limits = constant(joined([np.maximum(np.min(rtol), 100 * EPS), max_step, real(first_step)]))
    atols = [joined([atol] * (1 + state.is_complex))]
    start, stops, limits, atols = bare([start, constant(stops), limits, atols])
    return Problem(
        start, None, stops, limits, [state.start], atols, slope.constants, slope.body, method
    )
