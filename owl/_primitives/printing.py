"""The primitive that prints, for values that are not known until a graph runs."""

import builtins

from owl._primitives.elementwise import Elementwise
from owl._tracing.dispatch import Domain
from owl._tracing.values import Value


def _print(x: Value) -> Value:
    builtins.print(x)
    return x


print = Elementwise("print", lambda: 1, domain=Domain.ANY, formula=_print)
