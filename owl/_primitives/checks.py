"""Refusals that depend on the data, and so may have to wait until a graph runs."""

from collections.abc import Sequence
from contextvars import ContextVar
from copy import copy

from numpy.linalg import LinAlgError

from owl._primitives import elementwise as ew
from owl._primitives import reductions
from owl._tracing.dispatch import EVERY_OPERAND, Primitive
from owl._tracing.values import Computed, Spec, Value, data_if_known, shape_of


class Miss(Exception):
    """A graph was traced for another path through its function. The text numbers the guard."""


_USERS_ERRORS = (IndexError, RuntimeError, TypeError, ValueError, ZeroDivisionError, LinAlgError)
ERRORS = {error.__name__: error for error in (*_USERS_ERRORS, Miss)}

# False where owl has a better way than a guard to deal with a branch, and takes it on a TypeError.
MAY_GUARD = ContextVar("owl_may_guard", default=True)


class _Check(Primitive):
    """Pass a mask on, or raise the named error unless it is all true."""

    can_fail = True
    flat_in = EVERY_OPERAND

    def infer(self, holds: Spec, *, error: str, reason: str) -> Spec:
        if error not in ERRORS:
            raise ValueError(f"a check can't raise {error!r}")
        return holds

    def decompose(self, holds: Value, *, error: str, reason: str) -> Value:
        if (data := data_if_known(holds)) is not None and not data.all():
            raise ERRORS[error](reason)
        return holds

    def batch(self, size: int, batched: Sequence[bool], holds: Value, **settings: str) -> Value:
        return self(holds, **settings)


_check = _Check("check")
_check_if_used = copy(_check)
_check_if_used.can_fail = False


def guard(holds: Value, number: int) -> Computed:
    """Pass a flag on, or raise `Miss` if it is false."""
    return _check_if_used(holds, error=Miss.__name__, reason=str(number))


def require(
    x: Value, holds: Value, error: type[Exception], reason: str, *, only_if_used: bool = False
) -> Value:
    """Return x, but raise an error unless a mask is all true.

    Use the result in the place of x, since a graph keeps only what its outputs need. `compile`
    keeps the check anyway, unless it is wanted `only_if_used`.
    """
    if (data := data_if_known(holds)) is not None:
        if not data.all():
            raise error(reason)
        return x
    if 0 in shape_of(holds):
        return x
    check = _check_if_used if only_if_used else _check
    flag = reductions.min.over(holds) if shape_of(holds) else holds
    return ew.where(check(flag, error=error.__name__, reason=reason), x, False)
