"""Check the numbers that configure an optimiser, a schedule or a layer."""

import math
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Range(NamedTuple):
    """The numbers that a setting may take."""

    description: str
    holds: Callable[[Any], bool]
    whole: bool = False

    def read(self, caller: str, name: str, value: Any) -> Any:
        """Return a value as a Python number, which widens nothing, or refuse it."""
        kind = numbers.Integral if self.whole else numbers.Real
        is_number = isinstance(value, kind) and not isinstance(value, bool)
        if not is_number or not self.holds(value):
            error = ValueError if is_number else TypeError
            raise error(f"{caller}: {name} is {value!r}, but must be {self.description}")
        return int(value) if self.whole else float(value)

    def settle(self, owner: object, *names: str) -> None:
        """Read some fields of a frozen dataclass, in place."""
        for name in names:
            value = self.read(type(owner).__name__, name, getattr(owner, name))
            object.__setattr__(owner, name, value)


def read_flag(caller: str, name: str, value: Any) -> bool:
    """Read True or False. Neither ``bias=0.1`` nor ``shuffle="no"`` may pass for True."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{caller}: {name} is {value!r}, but must be True or False")
    return bool(value)


def settle_flag(owner: object, name: str) -> None:
    """Read a field of a frozen dataclass that is True or False, in place."""
    object.__setattr__(owner, name, read_flag(type(owner).__name__, name, getattr(owner, name)))


FINITE = Range("a finite number", math.isfinite)
POSITIVE = Range("a positive number", lambda x: 0 < x < math.inf)
NON_NEGATIVE = Range("a number, 0 or more", lambda x: 0 <= x < math.inf)
FRACTION = Range("at least 0 and less than 1", lambda x: 0 <= x < 1)
SHARE = Range("more than 0 and at most 1", lambda x: 0 < x <= 1)
COUNT = Range("a positive int", lambda x: x > 0, whole=True)
WHOLE = Range("an int, 0 or more", lambda x: x >= 0, whole=True)
