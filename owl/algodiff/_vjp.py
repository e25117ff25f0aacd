"""Reverse mode by hand: take a pullback, or cut one off."""

from collections.abc import Callable
from typing import Any

from owl._handle.operands import is_sparse
from owl._primitives import layout
from owl._util import records
from owl._util.containers import flatten
from owl.algodiff import _derivatives
from owl.algodiff._boundary import Call, backend_of, given_out, read_arguments, shown, variable
from owl.algodiff._modes.tape import Tape
from owl.backends._selection import backend_in_force, dtype_in_force, using


def vjp(f: Callable[..., Any], *args: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """Run a function, and return its value together with its pullback.

    Parameters
    ----------
    f : callable
        The function.
    *args : array_like or nested containers
        Its arguments, all of which are differentiated.

    Returns
    -------
    y : array or nested containers
        ``f(*args)``.
    pullback : callable
        Maps an adjoint of y to a tuple with one adjoint per argument. It can be called many times.

    Examples
    --------
    >>> y, pullback = owl.vjp(lambda a, b: a * b, 2.0, 3.0)
    >>> pullback(1.0)
    (np.float64(3.0), np.float64(2.0))
    """
    call = Call("vjp", f, args, {}, range(len(args)), has_aux=False)
    with backend_of(call.arguments):
        tape = Tape(call, list(map(variable, call.arguments)))
        y = call.outputs.fill(map(given_out, tape.ys))
        setting = backend_in_force(), dtype_in_force()

    def pullback(dy: Any) -> Any:
        with using(*setting):
            dys = _derivatives.directions("vjp", dy, call.outputs, tape.ys)
            return call.inputs.fill(map(given_out, _derivatives.pulled(tape, dys)))

    return y, pullback


def stop_gradient(x: Any) -> Any:
    """Treat a value as a constant in every derivative that is being taken.

    Parameters
    ----------
    x : array_like, sparse matrix or nested containers
        The value.

    Returns
    -------
    array or nested containers
        A copy of x, which is plain unless it is under `vmap` or in a graph.

    Examples
    --------
    >>> owl.grad(lambda x: x * owl.stop_gradient(x))(3.0)
    np.float64(3.0)
    """
    leaves, structure = flatten(x, records.data)
    return structure.fill(map(_constant, leaves))


def _constant(x: Any) -> Any:
    if is_sparse(x):
        return x._owl_map(layout.stop_gradient) if hasattr(x, "_owl_map") else x.copy()
    return shown(layout.stop_gradient(*read_arguments("stop_gradient", [x])))
