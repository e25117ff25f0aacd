"""Roots and squares that cancel one another's kinks.

At 0, ``abs(x)**2`` is smooth and ``sqrt(x**2)`` has the subgradient 0. The chain rule sees neither,
as it takes one step at a time, so both modes look at neighbouring steps here.
"""

from collections.abc import Container, Sequence
from copy import copy
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from owl._ir.loops import is_loop
from owl._primitives import elementwise as ew
from owl._primitives import layout, reductions
from owl._primitives.variation import is_regular
from owl._tracing.dispatch import Primitive
from owl._tracing.values import Settings, Tracer, Value
from owl.algodiff._modes.dual import belongs
from owl.backends._native.warn import Line, users_line

_REARRANGEMENTS = frozenset("slice reshape transpose broadcast_to flip copy gather pick".split())
_MOST_REARRANGEMENTS = 4  # a root keeps its operands alive
_PASSING = frozenset(
    "add sub neg mul div where maximum relu gather pick scatter_add csr_matmul".split()
)
_EVEN = frozenset({"sqr", "abs", "hypot", "norm"})
_PRODUCTS = frozenset({"mul", "matmul", "matvec", "conv"})


class Root(NamedTuple):
    """The call that made a value, whose square is smoother than the value itself."""

    primitive: Primitive
    operands: Sequence[Any]
    settings: Settings
    depth: int = 0


def _number(x: Value) -> float | None:
    x = x[()] if type(x) is np.ndarray else x
    return float(x) if isinstance(x, int | float | np.integer | np.floating) else None


def root_made_by(primitive: Primitive, operands: Sequence[Any], settings: Settings) -> Root | None:
    """Note a call if it is a root, or rearranges one."""
    name, x = primitive.name, operands[0]
    if name in ("abs", "sqrt", "hypot", "norm") or (name == "pow" and _number(operands[1]) == 0.5):
        return Root(primitive, operands, settings)
    root = getattr(x, "root", None) if name in _REARRANGEMENTS else None
    if root and root.depth < _MOST_REARRANGEMENTS:
        return Root(primitive, [x, *map(layout.detached, operands[1:])], settings, root.depth + 1)
    return None


def _square(y: Any) -> Any:
    """Square a root by way of its operands. Only the derivative of the result is right."""
    primitive, operands, settings, depth = y.root
    if depth:
        return primitive(_square(operands[0]), *operands[1:], **settings)
    if primitive is ew.sqrt or primitive is ew.pow:
        return operands[0]
    total = reduce(ew.add, [ew.sqr(x) for x in operands if belongs(x, y.level)])
    if primitive is reductions.norm:
        return reductions.sum(total, **settings)
    return layout.broadcast_to(total, y.shape)


def _are_one_root(a: Any, b: Any) -> bool:
    if a is b:
        return True
    first, second = a.root, getattr(b, "root", None)
    return (
        second is not None
        and first.primitive is second.primitive
        and first.settings == second.settings
        and all(x is y for x, y in zip(first.operands, second.operands, strict=True))
    )


def _is_square_root(y: Any, x: Any) -> bool:
    return bool(y.root) and y.root.primitive in (ew.sqrt, ew.pow) and y.root.operands[0] is x


def smooth_form(level: Any, primitive: Primitive, operands: Sequence[Any]) -> Any | None:
    """For a power of a root, give a value that has its exact derivative at this level."""
    if primitive is ew.mul:
        for root, other in (operands, operands[::-1]):
            if belongs(root, level) and _is_square_root(root, other) and not is_regular(root):
                return ew.power(other, 1.5)
    x = operands[0]
    if not belongs(x, level) or x.root is None:
        return None
    if primitive is ew.sqr or (primitive is ew.mul and _are_one_root(x, operands[1])):
        return _square(x)
    if primitive is ew.pow and (power := _number(operands[1])) and power > 0 and power % 2 == 0:
        square = copy(_square(x))
        square.primal, square.root = ew.sqr(x.primal), None
        return square if power == 2 else ew.power(square, power / 2)
    return None


def may_be_singular(
    primitive: Primitive,
    varying: Container[int],
    operands: Sequence[Any],
    y: Value,
    closely: bool = False,
) -> bool:
    """Tell whether a steep primitive might be at its pole or its kink.

    An array's numbers are looked at only if asked for `closely`, as that takes a pass.
    """
    name = primitive.name
    if 1 not in varying and (name == "div" or (name == "pow" and (_number(operands[1]) or 0) > 1)):
        return False
    if (closely or isinstance(y, float)) and name not in ("asin", "acos"):
        return not is_regular(y)
    return True


def line_of(y: Value) -> Line | None:
    """Find the user's line that is making a value. A graph keeps it for when it runs."""
    line = users_line(4)
    vertex: Any
    if isinstance(y, Tracer) and hasattr(type(vertex := y.innermost()), "line"):
        vertex.line = line
    return line


def is_root_of_even(primitive: Primitive, operands: Sequence[Any]) -> bool:
    """Tell whether a call has a kink, and not a pole, where its operand is 0 and is flat."""
    if primitive is not ew.pow:
        return primitive is ew.sqrt
    power, root = _number(operands[1]), getattr(operands[0], "root", None)
    is_of_abs = root is not None and root.primitive.name in _EVEN
    return power == 0.5 or (is_of_abs and power is not None and 0 < power < 1)


def let_squares_win(radicand: Any) -> None:
    """Have the zero slopes of the squares that a step adds up beat its root's infinite adjoint.

    A weighted square, such as ``w * d * d``, is two products deep.
    """
    unvisited = [(radicand, 2)]
    while unvisited:
        step, depth = unvisited.pop()
        primitive = step.primitive
        if primitive is None or step.is_under_root:
            continue
        step.is_under_root, name = True, primitive.name
        if name == "result" and is_loop(call := step.parents[0]):  # whose rule looks inside
            under_root = {*call.settings.get("under_root", ()), step.settings["position"]}
            call.settings = call.settings | {"under_root": under_root}
            unvisited += [(parent, depth) for parent in _first_carries(call, under_root)]
        elif name in _EVEN or (name == "pow" and (_number(step.operands[1]) or 1) % 2 == 0):
            step.primitive = primitive.under_root
        elif name in _PRODUCTS and len(step.parents) == 2:
            step.primitive = primitive.under_root
            unvisited += [(parent, depth - 1) for parent in step.parents if depth > 1]
        elif name in _PASSING or name in _PRODUCTS or isinstance(primitive, layout.Linear):
            step.primitive = primitive.under_root if name == "div" else primitive
            unvisited += [(parent, depth) for parent in step.parents]


def _first_carries(loop: Any, results: Container[int]) -> list[Any]:
    """List the steps that made the first values of the carries among some results of a loop."""
    first = loop.settings["constants"]
    carried = range(sum(loop.settings["carries"]))
    pairs = zip(loop.varying, loop.parents, strict=True)
    return [parent for i, parent in pairs if i - first in carried and i - first in results]
