"""Functions that read and write parts of an array."""

from typing import Any

import numpy as np

from owl._handle.handle import TracedArray, overwrite
from owl._handle.operands import as_inexact, as_key, as_value
from owl._handle.subscript import Subscript, assignable, simple_index
from owl._primitives import layout
from owl._primitives.indexing import take_slice
from owl._tracing.values import Tracer, dtype_of, shape_of
from owl.backends._native import native
from owl.backends._selection import backend_for
from owl.maths._boundary import Operand, operation


@operation
def get(x: Operand, index: Any) -> Operand:
    """Return one element.

    Parameters
    ----------
    x : array_like
        The array.
    index : int or sequence of int
        The element's position along each axis. Any other index acts as in `get_slice`.

    Returns
    -------
    number

    Examples
    --------
    >>> maths.get(np.eye(2), (1, 1))
    np.float64(1.0)
    """
    return get_slice(x, tuple(index) if isinstance(index, list) else index)


@operation
def set(x: Operand, index: Any, v: Operand) -> Operand:
    """Return a copy of x with one element replaced.

    Parameters
    ----------
    x : array_like
        The array, which is left alone.
    index : int or sequence of int
        The element's position along each axis. Any other index acts as in `set_slice`.
    v : number
        Its new value.

    Returns
    -------
    array

    Examples
    --------
    >>> maths.set(np.zeros(3), 1, 5)
    array([0., 5., 0.])
    """
    return set_slice(x, tuple(index) if isinstance(index, list) else index, v)


@operation
def get_slice(x: Operand, index: Any) -> Operand:
    """Return a copy of ``x[index]``.

    Parameters
    ----------
    x : array_like
        The array.
    index : index
        Anything that NumPy takes between square brackets.

    Returns
    -------
    array

    Examples
    --------
    >>> maths.get_slice(maths.sequential((2, 3)), np.s_[1, ::-1])
    array([5., 4., 3.])
    """
    x = as_value(x)
    if simple := simple_index(index, shape_of(x)):
        return layout.detached(take_slice.call((x,), {"index": simple}))
    return layout.detached(Subscript(as_key(index), shape_of(x)).get(x))


@operation
def set_slice(x: Operand, index: Any, y: Operand) -> Operand:
    """Return what x would be after ``x[index] = y``.

    Parameters
    ----------
    x : array_like
        The array, which is left alone. Integers become float64 if y has floats.
    index : index
        Anything that NumPy takes between square brackets.
    y : array_like
        The new values, which are broadcast to the part that they replace.

    Returns
    -------
    array

    Examples
    --------
    >>> maths.set_slice(np.zeros(4), np.s_[::2], [1, 2])
    array([1., 0., 2., 0.])
    """
    y = as_value(y)
    x = as_inexact(x) if dtype_of(y).kind in "fc" else as_value(x)
    return Subscript(as_key(index), shape_of(x)).put(x, y)


@operation
def copy_(x: Operand, out: Operand) -> None:
    """Overwrite the elements of `out` with those of x, in place.

    Parameters
    ----------
    x : array_like
        The new elements, which are broadcast to the shape of `out`.
    out : array
        A writable array, a traced one, or a graph's variable, which is assigned to.

    Examples
    --------
    >>> out = np.zeros(2)
    >>> maths.copy_([1, 2], out)
    >>> out
    array([1., 2.])
    """
    x = as_value(x)
    if getattr(out, "is_variable", False):
        out.assign(layout.broadcast_to(x, out.shape))
        return
    if isinstance(out, TracedArray):
        overwrite(out, layout.detached(x))
        return
    if isinstance(x, Tracer):
        raise TypeError("a plain array can't hold a traced value; use set_slice, which returns one")
    if not hasattr(out, "shape") or not hasattr(out, "__setitem__"):
        raise TypeError(f"only an array can be changed in place, not a {type(out).__name__}")
    values = assignable(x, shape_of(out), as_value(out))
    owner = native if isinstance(out, np.ndarray) else backend_for([out])
    out[...] = owner.asarray(values, dtype_of(values))


@operation
def reset(x: Operand) -> None:
    """Set every element of the array x to zero, in place.

    Examples
    --------
    >>> x = np.ones(2)
    >>> maths.reset(x)
    >>> x
    array([0., 0.])
    """
    copy_(False, x)
