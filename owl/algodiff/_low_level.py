"""Owl's low-level interface: make dual values by hand, and take them apart."""

import operator
import weakref
from typing import Any, TypeVar

import numpy as np

from owl._handle.handle import hold
from owl._ir.vertex import Vertex
from owl._primitives import layout
from owl._primitives.care import CarefulLevel, with_care
from owl._tracing.values import (
    Level,
    Tracer,
    Value,
    dtype_of,
    next_tag,
    shape_of,
    to_numpy,
    tracing,
)
from owl.algodiff._boundary import (
    backend_of,
    direction,
    given_out,
    read_arguments,
    read_leaves,
    shown,
    variable,
)
from owl.algodiff._modes.dual import Dual, require_layers
from owl.algodiff._modes.forward import DF, ForwardLevel
from owl.algodiff._modes.reverse import DR, ReverseLevel
from owl.algodiff._modes.tape import adjoints_from, behind, marking
from owl.backends._selection import dtype_in_force

L = TypeVar("L", bound=Level)

_levels: weakref.WeakValueDictionary[int, Level] = weakref.WeakValueDictionary()


def tag() -> int:
    """Return a fresh tag, higher than every earlier one.

    Values with one tag belong to one derivative. A derivative that is nested inside another
    needs the higher tag.
    """
    return next_tag()


def _read(caller: str, x: Any) -> Value:
    return read_leaves(caller, [x])[0]


def _level(caller: str, kind: type[L], tag: int, *inner: Value) -> L:
    tag = operator.index(tag)
    level = _levels.setdefault(tag, kind(tag))
    if not isinstance(level, kind):
        raise ValueError(f"{caller}: tag {tag} is in use for the other mode; take a new tag()")
    if any(isinstance(value, Tracer) and value.level.tag >= tag for value in inner):
        raise ValueError(
            f"{caller}: the tag must be newer than those of the values; take a new tag()"
        )
    if tracing.get():
        tracing.set(level)  # until the enclosing transformation ends
    return level


def make_forward(primal: Any, tangent: Any, tag: int) -> Any:
    """Attach a tangent to a value, to differentiate in forward mode.

    Parameters
    ----------
    primal, tangent : array_like
        The value and its tangent, of one shape.
    tag : int
        From `tag`.

    Returns
    -------
    DF

    Examples
    --------
    >>> ad = owl.Algodiff(owl.backends.native)
    >>> x = ad.make_forward(3.0, 1.0, ad.tag())
    >>> ad.tangent(x * x)
    np.float64(6.0)
    """
    (x,), dx = read_arguments("make_forward", [primal]), _read("make_forward", tangent)
    level = _level("make_forward", ForwardLevel, tag, x, dx)
    with backend_of([x]):
        x = variable(x)
        return hold(level.input(x, direction("make_forward", dx, x)))


def make_reverse(primal: Any, tag: int) -> Any:
    """Start recording what is computed from a value, to differentiate in reverse mode.

    Parameters
    ----------
    primal : array_like
        The value.
    tag : int
        From `tag`.

    Returns
    -------
    DR

    Examples
    --------
    >>> ad = owl.Algodiff(owl.backends.native)
    >>> x = ad.make_reverse(3.0, ad.tag())
    >>> ad.reverse_prop(1.0, x * x)
    >>> ad.adjval(x)
    np.float64(6.0)
    """
    (x,) = read_arguments("make_reverse", [primal])
    with backend_of([x]):
        return hold(DR(_level("make_reverse", ReverseLevel, tag, x), variable(x)))


def _in_reverse(caller: str, x: Value) -> dict[Any, Value] | None:
    """Return the adjoints of a value's level, or None for a constant."""
    if not isinstance(x, Tracer):
        return None
    if not isinstance(x.level, ReverseLevel):
        raise TypeError(
            f"{caller}: only a value in reverse mode has an adjoint, not {type_info(x)}"
        )
    return x.level.adjoints


def reverse_prop(seed: Any, y: Any) -> None:
    """Find the adjoint of everything that y was computed from, starting from zeros.

    Parameters
    ----------
    seed : array_like
        The adjoint of y: of its shape, or one number for all its elements.
    y : DR
        The result. For a constant, nothing happens.
    """
    dy, y = read_leaves("reverse_prop", [seed, y])
    adjoints = _in_reverse("reverse_prop", y)
    if adjoints is None:
        return
    dy = direction("reverse_prop", dy if shape_of(dy) else layout.broadcast_to(dy, y.shape), y)
    dy, steps = layout.conj(dy), behind([y.step])

    def sweep(level: CarefulLevel | None = None) -> list[Value]:
        seed, read = (level.marked(dy), marking(level, [y.step])) if level else (dy, None)
        found = adjoints_from([(y.step, seed)], keep_all=True, read=read)
        return [found[step] for step in steps]

    adjoints.clear()
    adjoints.update(zip(steps, with_care(sweep, sweep, is_deferred=False), strict=True))


def adjval(x: Any) -> Any:
    """Return the adjoint that `reverse_prop` found for x. That of a constant is zero."""
    x = _read("adjval", x)
    adjoints = _in_reverse("adjval", x)
    if adjoints is None or x.step not in adjoints:
        return given_out(layout.zeros_like(x))
    return given_out(layout.conj(adjoints[x.step]))


class _AdjointCell:
    def __init__(self, x: Value) -> None:
        self._x: Any = x

    @property
    def value(self) -> Any:
        return adjval(self._x)

    @value.setter
    def value(self, adjoint: Any) -> None:
        adjoints = _in_reverse("adjref", self._x)
        if adjoints is None:
            raise TypeError("adjref: the adjoint of a constant is zero, and can't be set")
        adjoints[self._x.step] = layout.conj(direction("adjref", _read("adjref", adjoint), self._x))


def adjref(x: Any) -> Any:
    """Return a cell whose ``value`` is the adjoint of x, and can be set."""
    x = _read("adjref", x)
    _in_reverse("adjref", x)
    return _AdjointCell(x)


def tangent(x: Any) -> Any:
    """Return the tangent of a value in forward mode. That of a constant is zero."""
    x = _read("tangent", x)
    if isinstance(x, Tracer) and type(x) is not DF:
        raise TypeError(f"tangent: only a value in forward mode has one, not {type_info(x)}")
    if type(x) is not DF:
        return given_out(layout.zeros_like(x))
    x.level.care.warn_about([x.tangent])
    return given_out(x.tangent)


def primal(x: Any) -> Any:
    """Strip the outermost derivative from x. A plain value passes through."""
    value = _read("primal", x)
    if isinstance(value, Vertex) and (count := value.level.derivatives_to_come):
        if count > 1:
            raise TypeError("primal: a graph can't strip one of several derivatives")
        return shown(layout.stop_gradient(value))
    return shown(value.primal) if isinstance(value, Dual) else x


def deep_primal(x: Any) -> Any:
    """Strip every derivative from x. A plain value passes through."""
    value = _read("deep_primal", x)
    return shown(layout.stop_gradient(value)) if isinstance(value, Tracer) else x


def type_info(x: Any) -> str:
    """Describe x briefly: its layers from the outside in, then its dtype and shape.

    Examples
    --------
    >>> owl.Algodiff(owl.backends.native).type_info(np.ones((2, 3)))
    'float64[2, 3]'
    """
    value = _read("type_info", x)
    require_layers("type_info", value)
    if isinstance(value, Dual):
        return f"{type(value).__name__}({type_info(value.primal)}, tag={value.level.tag})"
    return f"{dtype_of(value)}{list(shape_of(value))}"


_KINDS = {
    "flt": ("a scalar", range(1)),
    "mat": ("a matrix", range(2, 3)),
    "arr": ("an array with axes", range(1, 65)),
}


def _of_kind(caller: str, x: Any) -> Value:
    value, (description, ranks) = _read(caller, x), _KINDS[caller[-3:]]
    if len(shape_of(value)) not in ranks:
        raise ValueError(f"{caller}: expected {description}, but got shape {shape_of(value)}")
    if dtype_of(value).kind == "c":
        raise TypeError(f"{caller}: expected real numbers, but got {dtype_of(value)}")
    return value


def _packed(caller: str, x: Any) -> Any:
    return given_out(layout.cast(_of_kind(caller, x), dtype_in_force()))


def pack_flt(x: Any) -> Any:
    """Check that x is a scalar, and convert it to the backend's type and dtype."""
    return _packed("pack_flt", x)


def pack_arr(x: Any) -> Any:
    """Check that x is an array with axes, and convert it to the backend's type and dtype."""
    return _packed("pack_arr", x)


def pack_mat(x: Any) -> Any:
    """Check that x is a matrix, and convert it to the backend's type and dtype."""
    return _packed("pack_mat", x)


def unpack_flt(x: Any) -> float:
    """Check that x is a scalar, and return its value as a Python float, with no derivative."""
    return float(to_numpy(_of_kind("unpack_flt", x)))


def unpack_arr(x: Any) -> np.ndarray[Any, Any]:
    """Check that x is an array with axes, and copy its value to NumPy, with no derivative."""
    return to_numpy(_of_kind("unpack_arr", x)).copy()


def unpack_mat(x: Any) -> np.ndarray[Any, Any]:
    """Check that x is a matrix, and copy its value to NumPy, with no derivative."""
    return to_numpy(_of_kind("unpack_mat", x)).copy()
