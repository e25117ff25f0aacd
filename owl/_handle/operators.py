"""Which primitive each of Python's operators stands for.

A class inherits a table here, and then has `implement` turn its entries into methods. So classes
that find their operands in different ways share the table, and no call has to consult it.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple, cast

from owl._primitives import elementwise as ew
from owl._primitives.linalg import matmul
from owl._primitives.special import (
    bitwise_and,
    bitwise_or,
    bitwise_xor,
    invert,
    left_shift,
    right_shift,
)
from owl._tracing.values import Value

Method = Callable[..., Any]


class Operator(NamedTuple):
    """An entry of a table. If it is `reflected`, the method's own object is the second operand."""

    function: Callable[..., Value]
    reflected: bool = False
    symbol: str = ""  # for the errors of an in-place operator
    name: str = ""  # the method's, which `implement` fills in


def _entry(function: Callable[..., Value], **details: Any) -> Method:
    return cast(Method, Operator(function, **details))  # which is what it becomes


def _entries(function: Callable[..., Value]) -> tuple[Method, Method]:
    return _entry(function), _entry(function, reflected=True)


class UnaryOperators:
    """The operators of one operand."""

    __slots__ = ()

    __neg__ = _entry(ew.neg)
    __pos__ = _entry(lambda value: value)
    __abs__ = _entry(ew.magnitude)
    __invert__ = _entry(invert)


class Comparisons:
    """The operators that compare."""

    __slots__ = ()

    __lt__, __gt__ = _entries(ew.less)
    __le__, __ge__ = _entries(ew.less_equal)
    __eq__ = _entry(ew.equal)
    __ne__ = _entry(ew.not_equal)


class BinaryOperators(Comparisons):
    """The operators of two operands."""

    __slots__ = ()

    __add__, __radd__ = _entries(ew.add)
    __sub__, __rsub__ = _entries(ew.sub)
    __mul__, __rmul__ = _entries(ew.mul)
    __truediv__, __rtruediv__ = _entries(ew.div)
    __floordiv__, __rfloordiv__ = _entries(ew.floor_divide)
    __mod__, __rmod__ = _entries(ew.remainder)
    __pow__, __rpow__ = _entries(ew.power)
    __matmul__, __rmatmul__ = _entries(matmul)
    __and__, __rand__ = _entries(bitwise_and)
    __or__, __ror__ = _entries(bitwise_or)
    __xor__, __rxor__ = _entries(bitwise_xor)
    __lshift__, __rlshift__ = _entries(left_shift)
    __rshift__, __rrshift__ = _entries(right_shift)


class InPlaceOperators:
    """The operators that write to their first operand."""

    __slots__ = ()

    __iadd__ = _entry(ew.add, symbol="+=")
    __isub__ = _entry(ew.sub, symbol="-=")
    __imul__ = _entry(ew.mul, symbol="*=")
    __itruediv__ = _entry(ew.div, symbol="/=")
    __ifloordiv__ = _entry(ew.floor_divide, symbol="//=")
    __imod__ = _entry(ew.remainder, symbol="%=")
    __ipow__ = _entry(ew.power, symbol="**=")
    __imatmul__ = _entry(matmul, symbol="@=")
    __iand__ = _entry(bitwise_and, symbol="&=")
    __ior__ = _entry(bitwise_or, symbol="|=")
    __ixor__ = _entry(bitwise_xor, symbol="^=")
    __ilshift__ = _entry(left_shift, symbol="<<=")
    __irshift__ = _entry(right_shift, symbol=">>=")


def names_in(table: type) -> list[str]:
    """List the methods that a table has entries for."""
    return [name for name in dir(table) if isinstance(getattr(table, name), Operator)]


def applied_by_name(name: str, own: Any, *others: Any) -> Any:
    """Apply the operator for which Python would call a method such as ``__rsub__`` on `own`."""
    if hasattr(operator, name):
        return getattr(operator, name)(own, *others)
    return getattr(operator, name.replace("__r", "__"))(*others, own)


def implement(owner: type, table: type, method_for: Callable[[Operator], Method]) -> None:
    """Give a class a method for each entry of a table that it has not overridden."""
    for name in names_in(table):
        if name not in vars(owner):
            setattr(owner, name, method_for(getattr(table, name)._replace(name=name)))
