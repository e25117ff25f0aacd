"""What each driver computes. Each function returns f's value, its own results and f's extras."""

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

from owl._primitives import layout
from owl._tracing.values import FLOAT64, Value, dtype_of, shape_of
from owl._util.containers import Structure
from owl.algodiff._boundary import Call, direction, read_leaves
from owl.algodiff._jacobians import jacobian_blocks, jacobian_trace
from owl.algodiff._modes.forward import forward_jvp
from owl.algodiff._modes.tape import Tape

# The leaves of f's value, the derivatives as nested values, and f's extras.
Outcome: TypeAlias = tuple[list[Value], list[Any], list[Value]]


def directions(caller: str, v: Any, structure: Structure, values: Sequence[Value]) -> list[Value]:
    """Take in a tangent or an adjoint that is nested like some values."""
    leaves = read_leaves(caller, structure.leaves_of(v, f"{caller}: the vector"))
    return [direction(caller, leaf, value) for leaf, value in zip(leaves, values, strict=True)]


def pulled(tape: Tape, dys: Sequence[Value]) -> list[Value]:
    """Pull adjoints back. Rules work on the conjugates of what users call an adjoint."""
    return list(map(layout.conj, tape.vjp(list(map(layout.conj, dys)))))


def _value_and_gradient(call: Call, xs: list[Value]) -> tuple[list[Value], list[Value]]:
    """Return f's value followed by its gradient, and f's extras."""
    tape = Tape(call, xs)
    if not call.outputs.is_leaf or shape_of(tape.ys[0]):
        returned = call.outputs.fill(map(shape_of, tape.ys))
        raise ValueError(
            f"{call.caller}: f must return a scalar, but returned "
            f"{'an array of shape' if call.outputs.is_leaf else 'a container of shapes'} "
            f"{returned}; sum it, use jacobian, or see has_aux="
        )
    dtype = dtype_of(tape.ys[0])
    if dtype.kind == "c":
        raise TypeError(f"{call.caller}: f must return a real number; take its .real or abs")
    seed = (dtype if dtype.kind == "f" else FLOAT64).type(1)
    return [*tape.ys, *map(layout.conj, tape.vjp([seed]))], tape.extras


def gradient_tape(call: Call, xs: list[Value]) -> Tape:
    """Record the gradient's computation. f's value comes first among the extras."""
    if any(dtype_of(x).kind == "c" for x in xs):
        raise TypeError(
            f"{call.caller}: second derivatives in complex numbers form no single matrix; use "
            "hessianv, or pass the real and imaginary parts separately"
        )

    def gradient(xs: list[Value]) -> tuple[list[Value], list[Value]]:
        (y, *dxs), extras = _value_and_gradient(call, xs)
        return dxs, [y, *extras]

    return Tape(gradient, xs)


def diff(call: Call, xs: list[Value]) -> Outcome:
    """Differentiate at a scalar."""
    if not call.inputs.is_leaf or shape_of(xs[0]):
        raise ValueError(
            f"{call.caller}: x must be one scalar, but has shape "
            f"{call.inputs.fill(map(shape_of, xs))}; use grad, jacobian or jacobianv"
        )
    return jacobianv(call, xs, 1)


def grad(call: Call, xs: list[Value]) -> Outcome:
    """Find the gradient."""
    (y, *dxs), extras = _value_and_gradient(call, xs)
    return [y], [call.inputs.fill(dxs)], extras


def jacobian(call: Call, xs: list[Value]) -> Outcome:
    """Find the Jacobian."""
    tape = Tape(call, xs)
    rows = map(call.inputs.fill, jacobian_blocks(tape))
    return tape.ys, [call.outputs.fill(rows)], tape.extras


def jacobianv(call: Call, xs: list[Value], v: Any) -> Outcome:
    """Multiply the Jacobian by a vector."""
    ys, tangents, extras = forward_jvp(call, xs, directions(call.caller, v, call.inputs, xs))
    return ys, [call.outputs.fill(tangents)], extras


def jacobian_tv(call: Call, xs: list[Value], v: Any) -> Outcome:
    """Multiply the transposed Jacobian by a vector."""
    tape = Tape(call, xs)
    dxs = pulled(tape, directions(call.caller, v, call.outputs, tape.ys))
    return tape.ys, [call.inputs.fill(dxs)], tape.extras


def gradhessian(call: Call, xs: list[Value]) -> Outcome:
    """Find the gradient and the Hessian."""
    tape = gradient_tape(call, xs)
    rows = map(call.inputs.fill, jacobian_blocks(tape))
    derivatives = [call.inputs.fill(tape.ys), call.inputs.fill(rows)]
    return tape.extras[:1], derivatives, tape.extras[1:]


def hessian(call: Call, xs: list[Value]) -> Outcome:
    """Find the Hessian."""
    ys, (_, matrix), extras = gradhessian(call, xs)
    return ys, [matrix], extras


def laplacian(call: Call, xs: list[Value]) -> Outcome:
    """Find the Hessian's trace."""
    tape = gradient_tape(call, xs)
    return tape.extras[:1], [jacobian_trace(tape)], tape.extras[1:]


def gradhessianv(call: Call, xs: list[Value], v: Any) -> Outcome:
    """Multiply the gradient and the Hessian by a vector."""
    tangents = directions(call.caller, v, call.inputs, xs)
    gradient = partial(_value_and_gradient, call)
    (y, *_), (slope, *product), extras = forward_jvp(gradient, xs, tangents)
    return [y], [slope, call.inputs.fill(product)], extras


def hessianv(call: Call, xs: list[Value], v: Any) -> Outcome:
    """Multiply the Hessian by a vector."""
    ys, (_, product), extras = gradhessianv(call, xs, v)
    return ys, [product], extras
