"""Functions that owl can't see into, with derivatives that the user states."""

import functools
import itertools
import math
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from owl._handle.handle import hold
from owl._handle.operands import as_value
from owl._primitives import layout
from owl._primitives.checks import MAY_GUARD
from owl._primitives.journal import once, unrecorded
from owl._primitives.linalg import matmul
from owl._tracing.dispatch import EVERY_OPERAND, RESULT
from owl._tracing.several import MultiPrimitive
from owl._tracing.values import (
    Computed,
    Outcome,
    Settings,
    Shaped,
    Spec,
    Tracer,
    Value,
    describe,
    dtype_of,
    innermost,
    is_inexact,
    shape_of,
    spec_of,
    strong_spec_of,
    to_numpy,
    tracing,
)
from owl._util.containers import flatten
from owl._util.surroundings import as_at_present
from owl.algodiff._boundary import shown
from owl.algodiff._calls.nesting import Argument, has_traced, results_in
from owl.algodiff._modes.batching import map_batch
from owl.algodiff._modes.transposition import transposed

Function = Callable[..., Any]


class _NoDerivativeError(TypeError):
    pass


class _Opaque:
    """One call of the user's function. Its arrays are operands, and the rest is kept here."""

    def __init__(
        self,
        f: Function,
        jvp: Function | None,
        vjp: Function | None,
        args: Sequence[Argument],
        kwargs: dict[str, Any],
        sparsity: Any = None,
    ) -> None:
        self.f, self.kwargs = f, kwargs
        # A rule may run in a reverse pass, after an adapted function has returned.
        self.jvp, self.vjp = (None if x is None else as_at_present(x) for x in (jvp, vjp))
        self.sparsity = sparsity
        self.name = getattr(f, "__name__", "f")
        self.args = args
        self.specs: list[Spec] | None = None
        self._results = flatten(0.0)[1]  # how f nests them

    def grouped(self, items: Sequence[Any]) -> list[tuple[Argument, list[Any]]]:
        """Pair each argument with the items for its operands."""
        remaining = iter(items)
        return [(x, list(itertools.islice(remaining, x.count))) for x in self.args]

    def arguments(self, operands: Sequence[Any]) -> list[Any]:
        """Put one item per operand in its place among the arguments."""
        return [x.value(own) for x, own in self.grouped(operands)]

    def tangents(self, tangents: Sequence[Any]) -> tuple[Any, ...]:
        """Turn one tangent per operand into one per argument."""
        return tuple(x.tangent(own) for x, own in self.grouped(tangents))

    def packed(self, values: Outcome, show: Function = shown) -> Any:
        """Show one value for each of f's results, in the form that f returns them."""
        return self._results.fill(map(show, values))

    def unpacked(self, result: Any) -> Sequence[Any]:
        """List the forward rule's answer for each of f's results."""
        if self._results.is_leaf:
            return [result]
        if result is not None and not hasattr(result, "shape"):
            with suppress(ValueError):
                return self._results.leaves_of(result, "")
        raise ValueError(
            f"custom_op: the jvp of {self.name} must give one tangent, or None, for each "
            f"of its results, as in {self._results}"
        )

    def run(self, operands: Sequence[Value]) -> list[Value]:
        """Call f on copies, as plain NumPy code."""
        token = tracing.set(None)
        try:
            args = self.arguments([shown(to_numpy(x)) for x in operands])
            result = once(self.f, args, self.kwargs)
        finally:
            tracing.reset(token)
        leaves, self._results = results_in(result)
        ys = list(map(as_value, leaves))
        if any(isinstance(y, Tracer) for y in ys):
            raise TypeError(
                f"custom_op: {self.name} must return plain arrays. Pass it every traced value as a "
                "positional argument"
            )
        ys = list(map(np.array, ys))
        self.specs = self.specs or list(map(spec_of, ys))
        if len(ys) != len(self.specs):
            raise ValueError(f"custom_op: {self.name} must always return as many results")
        return ys


def example_of(x: Any) -> Computed:
    """Find plain data like a value or a spec, on which to learn the shape of a result."""
    data: Any = innermost(x)
    shape, dtype, _ = describe(x)
    if not isinstance(data, Spec) and (np.size(data) or not math.prod(shape)):
        return np.reshape(np.ravel(data)[: math.prod(shape)], shape)
    is_square = len(shape) > 1 and shape[-1] == shape[-2]  # then positive definite
    return (np.full(shape, 0.5) + (np.eye(shape[-1]) if is_square else 0)).astype(dtype)


def _by_rule(
    rule: Callable[..., list[Value]], values: list[Value], likes: Sequence[Value]
) -> list[Value]:
    """Apply a rule. One that can't be traced runs as an opaque function itself."""
    token = MAY_GUARD.set(False)  # a callback serves every path through the rule
    try:
        return rule(*values)
    except (TypeError, ValueError, AttributeError):
        if not any(isinstance(x, Tracer) for x in values):
            raise
    finally:
        MAY_GUARD.reset(token)

    def opaque(*arrays: Any) -> Any:
        return tuple(rule(*map(as_value, arrays)))

    opaque.__name__ = "a rule that can't be traced"
    call = _Opaque(opaque, None, None, [Argument(0.0, []) for _ in values], {})
    call.specs = [strong_spec_of(x) for x in likes]
    return _custom.call(values, {"call": call})


def _opposite(
    linear: Callable[[list[Value]], list[Value]], likes: Sequence[Value], vectors: Sequence[Value]
) -> list[Value]:
    """Apply a rule's transpose. If the rule can't be traced, find its matrix row by row."""
    try:
        return transposed(linear, likes, vectors)
    except _NoDerivativeError:
        if any(dtype_of(x).kind == "c" for x in likes):
            raise

    def matrix_times_vectors(position: int, like: Value) -> Value:
        size, zeros = math.prod(shape_of(like)), [layout.zeros_like(x) for x in likes]
        basis = np.eye(size, dtype=dtype_of(like)).reshape(size, *shape_of(like))
        images: list[Computed] = map_batch(
            lambda e: linear([*zeros[:position], *e, *zeros[position + 1 :]]), size, [basis]
        )
        matrix = layout.concatenate(
            [layout.reshape(x, (size, math.prod(x.shape[1:]))) for x in images], 1
        )
        flat = layout.concatenate([layout.ravel(v) for v in vectors], 0)
        return layout.cast(layout.reshape(matmul(matrix, flat), shape_of(like)), dtype_of(like))

    return [matrix_times_vectors(i, like) for i, like in enumerate(likes)]


def _fitted(call: _Opaque, rule: str, result: Any, like: Value) -> Value:
    value = layout.zeros_like(like) if result is None else as_value(result)
    if shape_of(value) != shape_of(like):
        raise ValueError(
            f"custom_op: the {rule} of {call.name} gave shape {shape_of(value)} for a value of "
            f"shape {shape_of(like)}"
        )
    return layout.detached(layout.cast(value, dtype_of(like)))


class _Custom(MultiPrimitive):
    def specs(self, operands: Sequence[Value], settings: Settings) -> list[Spec]:
        call: _Opaque = settings["call"]
        with unrecorded():
            return call.specs or list(map(spec_of, call.run([example_of(x) for x in operands])))

    def _evaluate(self, operands: Sequence[Value], settings: Settings) -> Outcome:
        return settings["call"].run(operands)

    def reads(self, varying: Sequence[int]) -> Collection[int]:
        return range(RESULT, EVERY_OPERAND.stop - 1)

    def jvp(
        self,
        tangents: dict[int, Value],
        y: list[Value],
        operands: Sequence[Value],
        settings: Settings,
    ) -> list[Value]:
        call: _Opaque = settings["call"]
        if call.jvp is None:
            _require_a_rule(call)
            smooth = [i for i, x in enumerate(y) if is_inexact(x)]

            def vjp(dys: list[Value]) -> list[Value]:
                adjoints = dict(zip(smooth, dys, strict=True))
                return self.vjp(list(tangents), adjoints, y, operands, settings)

            found = _opposite(vjp, [y[i] for i in smooth], [*tangents.values()])
            return _filled(dict(zip(smooth, found, strict=True)), y)

        def rule(*values: Value) -> list[Value]:
            assert call.jvp is not None
            ys, xs, dxs = _split(values, len(y), len(operands))
            changes = call.tangents([*map(shown, dxs)])
            args = call.arguments([*map(shown, xs)])
            results = call.unpacked(call.jvp(changes, call.packed(ys), *args, **call.kwargs))
            return [_fitted(call, "jvp", *pair) for pair in zip(results, ys, strict=True)]

        return _by_rule(rule, [*y, *operands, *_filled(tangents, operands)], y)

    def vjp(
        self,
        varying: Sequence[int],
        dy: dict[int, Value],
        y: list[Value],
        operands: Sequence[Value],
        settings: Settings,
    ) -> list[Value]:
        call: _Opaque = settings["call"]
        likes = [operands[i] for i in varying]
        if call.vjp is None:
            _require_a_rule(call)

            def jvp(dxs: list[Value]) -> list[Value]:
                tangents = self.jvp(dict(zip(varying, dxs, strict=True)), y, operands, settings)
                return [tangents[i] for i in dy]

            return _opposite(jvp, likes, [*dy.values()])

        def rule(*values: Value) -> list[Value]:
            assert call.vjp is not None
            dys, ys, xs = _split(values, len(y), len(y))
            args = call.arguments([*map(shown, xs)])
            # What users call an adjoint is the conjugate of what rules work on.
            given = call.packed([*map(layout.conj, dys)])
            adjoints = call.vjp(given, call.packed(ys), *args, **call.kwargs)
            if not isinstance(adjoints, tuple | list):
                adjoints = [adjoints]
            if len(adjoints) != len(args):
                raise ValueError(
                    f"custom_op: the vjp of {call.name} must give one adjoint, or None, for each "
                    f"of its {len(args)} arguments"
                )
            name = f"custom_op: what the vjp of {call.name} gives"
            pairs = zip(call.args, adjoints, strict=True)
            parts = [part for x, adjoint in pairs for part in x.adjoints(adjoint, name)]
            return [layout.conj(_fitted(call, "vjp", parts[i], xs[i])) for i in varying]

        return _by_rule(rule, [*_filled(dy, y), *y, *operands], likes)

    def batch(
        self, size: int, batched: Sequence[bool], /, *operands: Shaped, call: _Opaque
    ) -> list[Value]:
        pairs = list(zip(operands, batched, strict=True))
        items = ([layout.slice_along(x, 0, i) if b else x for x, b in pairs] for i in range(size))
        results = zip(*(self(*item, call=call) for item in items), strict=True)
        return list(map(layout.stack, results))


def _filled(changes: dict[int, Value], likes: Sequence[Value]) -> list[Value]:
    return [changes[i] if i in changes else layout.zeros_like(x) for i, x in enumerate(likes)]


def _split(values: Sequence[Value], first: int, second: int) -> tuple[Sequence[Value], ...]:
    return values[:first], values[first : first + second], values[first + second :]


def _require_a_rule(call: _Opaque) -> None:
    if call.jvp is None and call.vjp is None:
        raise _NoDerivativeError(
            f"custom_op: there is no derivative of {call.name}. Give jvp= or vjp=, and for higher "
            "derivatives write them with functions that owl can trace"
        )


_custom = _Custom("custom")


def custom_op(
    f: Function, jvp: Function | None = None, vjp: Function | None = None, *, sparsity: Any = None
) -> Function:
    """Give derivatives to a function that owl can't trace, such as a solver or compiled code.

    One rule is enough for both modes. Rules that owl can trace give higher derivatives too, and
    may call the new function. `vmap` loops over it, and `compile` calls it back, once on made-up
    numbers to learn the shape of its result.

    Parameters
    ----------
    f : callable
        Maps plain arrays and numbers, or nested containers of them, to an array, or to a tuple,
        a dict or a dataclass of them. Other arguments and keywords are passed on.
    jvp : callable, optional
        ``jvp(tangents, y, *args)`` gives the tangent of ``y = f(*args)``. There is one tangent per
        argument, nested like it: zero for a constant, and None for what holds no array or float.
    vjp : callable, optional
        ``vjp(dy, y, *args)`` gives a tuple with one adjoint per argument. None stands for zero.
        dy and the tangent of y are nested like y. An unused result's dy is zero.
    sparsity : matrix, tuple of matrices or callable, optional
        For the sparse drivers: a dense or sparse matrix of shape ``(y.size, x.size)``, which is
        zero wherever the Jacobian in the first argument always is. A tuple has one, or None, for
        each argument. A function gives either, from made-up arguments of the right shapes. What
        isn't declared is dense.

    Returns
    -------
    callable

    Examples
    --------
    >>> import math
    >>> erf = owl.custom_op(math.erf, vjp=lambda dy, y, x: (dy * 2 * np.exp(-x * x) / np.pi**0.5,))
    >>> print(owl.diff(owl.grad(erf))(1.0).round(6))
    -0.830215
    """

    @functools.wraps(f)
    def operation(*args: Any, **kwargs: Any) -> Any:
        if not tracing.get() and not any(map(has_traced, args)):
            return once(f, args, kwargs)
        operands: list[Any] = []
        call = _Opaque(f, jvp, vjp, [Argument(x, operands) for x in args], kwargs, sparsity)
        return call.packed(_custom(*map(as_value, operands), call=call), hold)

    return operation
