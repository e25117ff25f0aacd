"""Reverse rules for free: a forward rule is linear in the tangent, so a tape can transpose it."""

from collections.abc import Callable, Sequence

from owl._primitives.layout import zeros_like
from owl._tracing.values import Value
from owl.algodiff._modes.tape import Tape


def transposed(
    linear: Callable[[list[Value]], list[Value]], likes: Sequence[Value], dys: Sequence[Value]
) -> list[Value]:
    """Apply the transpose of a linear function, whose operands are shaped as `likes` are."""
    zeros = [zeros_like(x) for x in likes]
    return Tape(lambda xs: (linear(xs), []), zeros, within_rule=True).vjp(dys)
