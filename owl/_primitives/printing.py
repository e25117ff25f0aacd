"""The primitive that prints, for values that are not known until a graph runs."""

import builtins

from owl._primitives.elementwise import Elementwise
from owl._primitives.journal import once
from owl._tracing.dispatch import Domain
from owl._tracing.values import Value


def show(thing: object, data: object) -> None:
    """Print something, unless an earlier attempt at a compiled call has printed its data."""
    once(lambda _: builtins.print(thing), [data], {})


def _print(x: Value) -> Value:
    show(x, x)
    return x


print = Elementwise("print", lambda: 1, domain=Domain.ANY, formula=_print)
