"""The drivers: functions from f to its derivatives, in the form that users call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import MethodType
from typing import Any, Literal, Protocol

import numpy as np

from owl._util import records
from owl._util.containers import flatten, is_table, map_leaves
from owl.algodiff import _derivatives
from owl.algodiff._boundary import (
    ArgNums,
    Call,
    backend_of,
    chosen_positions,
    given_out,
    variable,
)

Function = Callable[..., Any]

# What a driver is given beyond f's own arguments, or that it returns a matrix.
Form = Literal["plain", "matrix", "tangent", "adjoint"]


class Driver(Protocol):
    """Turns f into a function that gives derivatives of f."""

    def __call__(self, f: Function, argnums: ArgNums = 0, has_aux: bool = False) -> Function: ...


_PARAMETERS = """
Parameters
----------
f : callable
    The function. It gets any further arguments and keywords as they are.
argnums : int or tuple of int, optional
    Which positional argument is x. Several make x a tuple. x may be nested lists, tuples, dicts
    and dataclasses.
has_aux : bool, optional
    Whether f returns ``(y, aux)``. aux is not differentiated, and comes last in the result.

Returns
-------
callable
"""


def _take_vectors(name: str, args: list[Any], argnums: ArgNums, form: Form) -> list[Any]:
    """Remove the vectors from the arguments. Each follows the argument that it belongs to."""
    count = len(argnums) if isinstance(argnums, Sequence) and form == "tangent" else 1
    if len(args) < 2 * count:
        raise TypeError(f"{name}: the vector v is missing; it comes right after x")
    positions = chosen_positions(name, argnums, len(args) - count)
    vectors = {position: args.pop(position + 1) for position in sorted(positions)[-count:]}
    return [vectors[position] for position in positions if position in vectors]


def _with_tables_as_arrays(f: Function, args: list[Any], positions: list[int]) -> Function:
    """Differentiate in a list of numbers as in one array, while f still sees a list.

    A list of a Jacobian's columns would look like its transpose.
    """
    tables = {i: flatten(args[i])[1] for i in positions if is_table(args[i])}
    for i in tables:
        args[i] = np.array(args[i])

    def listed(*args: Any, **kwargs: Any) -> Any:
        lists = (tables[i].fill(x.ravel()) if i in tables else x for i, x in enumerate(args))
        return f(*lists, **kwargs)

    return listed if tables else f


def _driver(
    name: str, compute: Callable[..., _derivatives.Outcome], form: Form, doc: str, make: Function
) -> Driver:
    def driver(f: Function, argnums: ArgNums = 0, has_aux: bool = False) -> Function:
        if not callable(f):
            raise TypeError(f"{name}: expected a function, but got a {type(f).__name__}")
        driven: Function = make(name, compute, form, f, argnums, has_aux)
        return driven

    driver.__name__ = driver.__qualname__ = name
    driver.__module__, driver.__doc__ = "owl.algodiff", doc
    return driver


@dataclass(frozen=True, eq=False, repr=False)
class Driven:
    """What a driver returns. Unlike a closure, it can be sent to another process."""

    name: str
    compute: Callable[..., _derivatives.Outcome]
    form: Form
    f: Function
    argnums: ArgNums
    has_aux: bool

    def __repr__(self) -> str:
        return f"{self.name}({getattr(self.f, '__qualname__', self.f)})"

    def __get__(self, instance: object, owner: type | None = None) -> Function:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, /, *given: Any, **kwargs: Any) -> Any:
        f, args, vectors = self.f, list(given), []
        if self.form == "matrix":
            f = _with_tables_as_arrays(
                f, args, chosen_positions(self.name, self.argnums, len(args))
            )
        elif self.form != "plain":
            vectors = _take_vectors(self.name, args, self.argnums, self.form)
        call = Call(self.name, f, args, kwargs, self.argnums, self.has_aux)
        if self.form == "tangent":
            vectors = [call.grouped(vectors)]
        with backend_of(call.arguments):
            ys, results, extras = self.compute(call, list(map(variable, call.arguments)), *vectors)
            if self.name.startswith("value_and_"):
                results.insert(0, call.outputs.fill(ys))
            results = map_leaves(given_out, results, records.data)
            if self.has_aux:
                results.append(call.aux(extras))
        return results[0] if len(results) == 1 else tuple(results)


def drivers(
    compute: Callable[..., _derivatives.Outcome],
    form: Form,
    summary: str,
    result: str,
    example: str,
    make: Function = Driven,
) -> tuple[Driver, Driver]:
    """Make a driver and its ``value_and_`` form, which `make` what they return."""
    name = compute.__name__.lstrip("_")
    called = "(x)" if form in ("plain", "matrix") else "(x, v)"
    doc = (
        f"{summary}\n{_PARAMETERS}    Maps ``{called}`` to {result}.\n\n"
        f"Examples\n--------\n{example}\n"
    )
    with_value = (
        f"Like `{name}`, but also return f's value.\n{_PARAMETERS}"
        f"    Maps ``{called}`` to a flat tuple: ``f(x)``, then what `{name}` gives.\n"
    )
    return (
        _driver(name, compute, form, doc, make),
        _driver(f"value_and_{name}", compute, form, with_value, make),
    )


diff, value_and_diff = drivers(
    _derivatives.diff,
    "plain",
    "Differentiate a function of a scalar, in forward mode.",
    "the derivative, shaped like ``f(x)``",
    ">>> owl.diff(owl.diff(lambda x: x**3))(2.0)\nnp.float64(12.0)",
)
grad, value_and_grad = drivers(
    _derivatives.grad,
    "plain",
    "Differentiate a function that returns a scalar, in reverse mode.",
    "the gradient, shaped and nested like x",
    ">>> owl.grad(lambda x: np.sum(x**2))(np.array([1.0, 2.0]))\narray([2., 4.])",
)
jacobian, value_and_jacobian = drivers(
    _derivatives.jacobian,
    "matrix",
    "Differentiate every output in every input, in the cheaper mode. f runs once.",
    "the Jacobian, of shape ``f(x).shape + x.shape``",
    ">>> owl.jacobian(lambda x: x * x[0])(np.array([1.0, 2.0]))\n"
    "array([[2., 0.],\n       [2., 1.]])",
)
jacobianv, value_and_jacobianv = drivers(
    _derivatives.jacobianv,
    "tangent",
    "Multiply the Jacobian by a vector that is shaped like x, in forward mode.",
    "the product, shaped like ``f(x)``",
    ">>> owl.jacobianv(lambda x: x * x[0])(np.array([1.0, 2.0]), np.ones(2))\narray([2., 3.])",
)
jacobian_tv, value_and_jacobian_tv = drivers(
    _derivatives.jacobian_tv,
    "adjoint",
    "Multiply the transposed Jacobian by a vector that is shaped like ``f(x)``, in reverse mode.",
    "the product, shaped like x",
    ">>> owl.jacobian_tv(lambda x: x * x[0])(np.array([1.0, 2.0]), np.ones(2))\narray([4., 1.])",
)
hessian, value_and_hessian = drivers(
    _derivatives.hessian,
    "matrix",
    "Find all the second derivatives of a function that returns a scalar.",
    "the Hessian, of shape ``x.shape + x.shape``",
    ">>> owl.hessian(lambda x: x[0] * x[1] ** 2)(np.ones(2))\narray([[0., 2.],\n       [2., 2.]])",
)
hessianv, value_and_hessianv = drivers(
    _derivatives.hessianv,
    "tangent",
    "Multiply the Hessian by a vector, at a few times the cost of a gradient.",
    "the product, shaped like x",
    ">>> owl.hessianv(lambda x: x[0] * x[1] ** 2)(np.ones(2), np.ones(2))\narray([2., 4.])",
)
laplacian, value_and_laplacian = drivers(
    _derivatives.laplacian,
    "plain",
    "Find the trace of the Hessian, without storing the Hessian.",
    "a scalar",
    ">>> owl.laplacian(lambda x: np.sum(x**2))(np.ones(3))\nnp.float64(6.0)",
)
gradhessian, value_and_gradhessian = drivers(
    _derivatives.gradhessian,
    "matrix",
    "Find the gradient and the Hessian from one run of f.",
    "``(gradient, Hessian)``",
    ">>> owl.gradhessian(lambda x: x**3)(2.0)\n(np.float64(12.0), np.float64(12.0))",
)
gradhessianv, value_and_gradhessianv = drivers(
    _derivatives.gradhessianv,
    "tangent",
    "Multiply both the gradient and the Hessian by a vector.",
    "``(the scalar gradient · v, Hessian · v)``",
    ">>> owl.gradhessianv(lambda x: np.sum(x**2))(np.ones(2), np.ones(2))\n"
    "(np.float64(4.0), array([2., 2.]))",
)
