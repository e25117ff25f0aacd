"""Forward mode: each value carries its tangent."""

from collections.abc import Sequence

from owl.algodiff._dual import Dual, FlatFunction, belongs, primal_at
from owl.primitives.dispatch import Primitive
from owl.primitives.layout import zeros_like
from owl.primitives.values import Level, Settings, Value, describe


class DF(Dual):
    """A value in forward mode: a primal and its tangent.

    `make_forward` makes one, and `primal` and `tangent` take it apart.
    """

    __slots__ = ("tangent",)
    __module__ = "owl.algodiff"

    def __init__(self, level: Level, primal: Value, tangent: Value) -> None:
        self.level, self.primal, self.tangent = level, primal, tangent
        self.shape, self.dtype, self.weak = describe(primal)


class ForwardLevel(Level):
    """Computes each result's tangent along with it."""

    def apply(self, primitive: Primitive, operands: tuple[Value, ...], settings: Settings) -> Value:
        primals, tangents = list(operands), {}
        for position, operand in enumerate(operands):
            if type(operand) is DF and operand.level is self:
                primals[position] = operand.primal
                if position not in primitive.flat_in:
                    tangents[position] = operand.tangent
        y = primitive.call(primals, settings)
        return DF(self, y, primitive.jvp(tangents, y, primals, settings)) if tangents else y


def push_forward(
    f: FlatFunction, xs: Sequence[Value], tangents: Sequence[Value]
) -> tuple[list[Value], list[Value], list[Value]]:
    """Run f, and return its outputs, their tangents, and its extras."""
    with ForwardLevel() as level:
        ys, extras = f([DF(level, x, tangent) for x, tangent in zip(xs, tangents, strict=True)])
    return (
        [primal_at(level, y) for y in ys],
        [y.tangent if belongs(y, level) else zeros_like(y) for y in ys],
        [primal_at(level, extra) for extra in extras],
    )
