"""The memory order that NumPy gives each function's result, whatever steps owl computes it in."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from owl._handle.cell import Cell, read
from owl._handle.handle import TracedArray
from owl._handle.memory_order import corner, numpy_layout, order_like, order_of
from owl._primitives.reductions import normal_axes
from owl.backends._protocol import Shape

# From the result's shape and the call's arguments to the result's order.
Rule = Callable[[Shape, list[Any], dict[str, Any]], Shape | None]


def _is_reordered(x: Any) -> bool:
    if isinstance(x, Cell):
        return x._order is not None
    return type(x) is np.ndarray and not x.flags.c_contiguous


def _flattened(args: list[Any]) -> list[Any]:
    return [x for arg in args for x in (arg if type(arg) is list else [arg])]


def _as_operands(shape: Shape, args: list[Any], options: dict[str, Any]) -> Shape | None:
    return order_like(_flattened(args), shape)


def _fortran_or_c(shape: Shape, args: list[Any], options: dict[str, Any]) -> Shape | None:
    is_fortran = _is_reordered(args[0]) and numpy_layout(args[0]).flags.fnc
    return tuple(reversed(range(len(shape)))) if is_fortran else None


def _reduced(at: int, shape: Shape, args: list[Any], options: dict[str, Any]) -> Shape | None:
    if not _is_reordered(args[0]) or len(shape) - shape.count(1) < 2:
        return None
    axis = args[at] if at < len(args) else options.get("axis")
    placeholder = corner(numpy_layout(args[0]))
    total = np.any(
        placeholder, normal_axes(axis, placeholder.ndim), keepdims=placeholder.ndim == len(shape)
    )
    return order_of(total) if np.ndim(total) == len(shape) else None


def _joined(join: Any, shape: Shape, args: list[Any], options: dict[str, Any]) -> Shape | None:
    if not any(map(_is_reordered, args[0])):
        return None
    axis = {"axis": options["axis"]} if "axis" in options else {}
    corners = [corner(numpy_layout(x)) for x in args[0]]
    return order_of(join(corners, *args[1:2], **axis))


def _rolled(shape: Shape, args: list[Any], options: dict[str, Any]) -> Shape | None:
    axis = args[2] if len(args) > 2 else options.get("axis")
    return None if axis is None else order_like(args[:1], shape)


def _named(rule: Rule, names: str, within: str = "numpy") -> dict[str, Rule]:
    return {f"{within}.{name}": rule for name in names.split()}


# Any other function's result is in C order, unless `rehearsals` lists it.
_RULES: dict[str, Rule] = {
    **_named(
        _as_operands,
        """angle append around astype clip concatenate cumprod cumsum diff gradient hstack
        nan_to_num nancumprod nancumsum polyval round sinc sort unwrap vstack where""",
    ),
    **_named(
        _as_operands,
        "fft ifft fft2 ifft2 fftn ifftn rfft irfft rfft2 irfft2 rfftn irfftn fftshift ifftshift",
        "numpy.fft",
    ),
    **_named(_as_operands, "softmax log_softmax", "scipy.special"),
    **_named(_fortran_or_c, "delete insert pad"),
    **_named(
        partial(_reduced, 1),
        """amax amin average max mean median min nanmax nanmean nanmin nanprod nanstd nansum nanvar
        prod ptp std sum var""",
    ),
    "numpy.linalg.norm": partial(_reduced, 2),
    "numpy.column_stack": partial(_joined, np.column_stack),
    "numpy.dstack": partial(_joined, np.dstack),
    "numpy.piecewise": lambda shape, args, options: order_like(args[:1], shape),
    "numpy.roll": _rolled,
    "numpy.stack": partial(_joined, np.stack),
}

# These choose an order themselves, as `order=` tells them.
_TAKE_AN_ORDER = frozenset(
    f"numpy.{name}"
    for name in """array asanyarray asarray asarray_chkfinite asfortranarray copy empty_like full
    full_like ones_like zeros_like""".split()
)


def in_numpy_order(name: str, result: TracedArray, args: list[Any], options: dict[str, Any]) -> Any:
    """Give a function's result NumPy's memory order, if it is a new array."""
    rule = _RULES.get(name)
    if rule is None and (result._link is not None or name in _TAKE_AN_ORDER):
        return result
    if any(x is result for x in _flattened([*args, *options.values()])):
        return result
    if result._link is not None:  # a view of an intermediate, where NumPy makes a new array
        result = TracedArray(read(result))
    result._order = rule(result.shape, args, options) if rule and args else None
    return result
