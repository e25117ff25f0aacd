"""What every public function does on the way in and out."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeAlias

from owl._handle.foreign import numbers_of
from owl._handle.handle import wrap
from owl._handle.operands import as_value
from owl._tracing.errors import EXPLAINABLE, explained
from owl._tracing.values import Computed, Outcome, Value, shape_of

# A number, anything array-like, or a traced value. Results are plain unless an operand is traced.
Operand: TypeAlias = Any

P = ParamSpec("P")


def operation(function: Callable[P, Outcome]) -> Callable[P, Operand]:
    """Wrap a function's result for the user, and make its errors name it and its shapes."""

    @functools.wraps(function)
    def public(*args: P.args, **kwargs: P.kwargs) -> Operand:
        try:
            return wrap(function(*args, **kwargs))
        except EXPLAINABLE as error:
            # These functions go by position, so a Series or an np.matrix means just its numbers.
            given = (*args, *kwargs.values())
            if isinstance(error, TypeError) and (plain := numbers_of(given)) is not given:
                named = dict(zip(kwargs, plain[len(args) :], strict=True))
                return public(*plain[: len(args)], **named)
            raise explained(error, public.__name__, [*args, *kwargs.values()]) from None

    public.__module__ = "owl.maths"
    return public


@contextmanager
def explaining(call: str, *operands: Operand) -> Iterator[None]:
    """Explain errors as `operation` does, in a function that must leave its callback's alone."""
    try:
        yield
    except EXPLAINABLE as error:
        raise explained(error, call, operands) from None


def named(name: str, doc: str, function: Callable[P, Value]) -> Callable[P, Operand]:
    """Make one member of a family of operations."""
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return operation(function)


def as_matrix(x: Operand) -> Computed:
    """Read an operand that must have two axes."""
    matrix = as_value(x)
    if len(shape_of(matrix)) != 2:
        raise ValueError(f"expected a matrix, with two axes, but got shape {shape_of(matrix)}")
    return matrix
