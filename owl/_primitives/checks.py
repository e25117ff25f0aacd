"""Refusals that depend on the data, and so may have to wait until a graph runs."""

from collections.abc import Sequence
from contextvars import ContextVar
from copy import copy
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from owl._primitives import elementwise as ew
from owl._primitives import reductions
from owl._primitives.layout import cast
from owl._tracing.dispatch import EVERY_OPERAND, Primitive
from owl._tracing.errors import reason_of
from owl._tracing.values import (
    INT64,
    Computed,
    Spec,
    Value,
    data_if_known,
    dtype_of,
    shape_of,
    to_numpy,
)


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


class _ToIndex(Primitive):
    """Convert whole numbers in ``range(size)`` to int64. Any other fills the complaint's ``{}``."""

    can_fail = True
    flat_in = EVERY_OPERAND

    def infer(self, numbers: Spec, *, size: int, complaint: str) -> Spec:
        if numbers.dtype.kind not in "biuf" or size < 0 or not isinstance(complaint, str):
            raise ValueError("indices must be real numbers, with a size and a complaint")
        return Spec(numbers.shape, INT64)

    def decompose(self, numbers: Value, *, size: int, complaint: str) -> Value:
        data = data_if_known(numbers)
        holds: Any = ew.logical_and(ew.less_equal(0, numbers), ew.less(numbers, size))
        if dtype_of(numbers).kind == "f":
            holds = ew.logical_and(holds, ew.equal(numbers, ew.floor(numbers)))
        strays: Any = () if data is None else data[~to_numpy(holds)]
        reason = complaint.replace("{}", str(strays[0]) if len(strays) else "given")
        return cast(require(numbers, holds, ValueError, reason), INT64)

    def batch(self, count: int, batched: Sequence[bool], numbers: Value, **settings: Any) -> Value:
        return self(numbers, **settings)


_to_index = _ToIndex("to_index")
_check = _Check("check")
_check_if_used = copy(_check)
_check_if_used.can_fail = False


def to_index(numbers: Value, size: int, complaint: str) -> Computed:
    """Convert labels or tokens to int64, or raise a ValueError if one is outside ``range(size)``.

    The complaint has a ``{}`` for that number. A backend that can't tell it puts "given" there.
    """
    dtype = dtype_of(numbers)
    wide = np.promote_types(dtype, np.float32) if dtype.kind in "fc" else INT64
    try:
        return _to_index(cast(numbers, wide), size=size, complaint=complaint)
    except ValueError as error:  # the complaint names the user's call, and ours would only confuse
        raise ValueError(reason_of(error)) from None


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
