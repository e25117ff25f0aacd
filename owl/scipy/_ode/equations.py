"""Differentiate a right-hand side, or any other map from the blocks of a state to changes in them.

Such a *body* takes the constants, then some values that have no derivative, such as the time, and
then the blocks.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from owl._ir.vertex import Subgraph, called_at
from owl._primitives import elementwise as ew
from owl._tracing.dispatch import Primitive
from owl._tracing.values import Spec, Value, shape_of, strong_spec_of
from owl.algodiff._modes.batching import map_batch
from owl.algodiff._modes.forward import forward_jvp
from owl.algodiff._modes.tape import Tape
from owl.algodiff._solvers.callbacks import in_terms_of


class Derivation(NamedTuple):
    """How a block of sensitivities is added for each block so far.

    With no `directions`, the tangents of the `varying` constants become further constants.
    Otherwise the new blocks have a first axis, which ends with a place for each of their elements.
    """

    varying: tuple[int, ...]
    directions: int = 0

    @property
    def new_constants(self) -> int:
        return 0 if self.directions else len(self.varying)


def bases(likes: Sequence[Any], directions: int) -> list[Any]:
    """Give each element of some arrays a unit tangent, in the last of so many directions."""
    found, first = [], directions - sum(math.prod(shape_of(x)) for x in likes)
    for shape in map(shape_of, likes):
        found.append(np.eye(directions, math.prod(shape), -first).reshape(directions, *shape))
        first += math.prod(shape)
    return found


def pushed(body: Subgraph, constants: int, derivation: Derivation) -> Subgraph:
    """Make the body that also maps the blocks' sensitivities to those of the results."""
    (varying, directions), size = derivation, len(body.results)
    positions = [*varying, *range(len(body.arguments) - size, len(body.arguments))]
    changed, end = [body.arguments[i] for i in varying], constants + derivation.new_constants

    def both(xs: list[Value]) -> list[Value]:
        arguments = [*xs[:constants], *xs[end:-size]]
        function = in_terms_of(body.run, arguments, positions)

        def tangents(given: list[Value]) -> list[Value]:
            point = [arguments[i] for i in positions]
            return forward_jvp(function, point, given, within_rule=True)[1]

        if directions:
            found = map_batch(tangents, directions, [*bases(changed, directions), *xs[-size:]])
        else:
            found = tangents([*xs[constants:end], *xs[-size:]])
        return [*body.run(arguments), *found]

    leading = (directions,) * bool(directions)
    blocks = [Spec((*leading, *x.shape), x.dtype) for x in body.results]
    first, rest = body.arguments[:constants], body.arguments[constants:]
    return steadied(both, [*first, *changed[: derivation.new_constants], *rest, *blocks])


def pulled(body: Subgraph, varying: Sequence[int]) -> Subgraph:
    """Map a body's arguments and its results' adjoints to the blocks' and some constants'."""
    count = len(body.arguments)
    positions = [*range(count - len(body.results), count), *varying]

    def adjoints(xs: list[Value]) -> list[Value]:
        function = in_terms_of(body.run, xs[:count], positions)
        return Tape(function, [xs[i] for i in positions], within_rule=True).vjp(xs[count:])

    return steadied(adjoints, [*body.arguments, *body.results])


def steadied(derivative: Callable[[list[Value]], list[Value]], likes: Sequence[Any]) -> Subgraph:
    """Record a derivative in which zero times infinity is zero.

    A solution often starts where a slope is infinite, as a speed's square root does at rest. One
    instant adds nothing to an integral, but a NaN would stop the method.
    """

    def apply(primitive: Primitive, operands: list[Value], *details: Any) -> Value:
        if primitive is ew.checked:
            return operands[0]
        return called_at(
            ew.chain if primitive is ew.slope_product else primitive, operands, *details
        )

    specs = [strong_spec_of(x) for x in likes]
    first = Subgraph.traced(derivative, specs)
    return Subgraph.traced(lambda xs: first.through(apply, xs), specs)
