"""``If`` and ``Case``."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from owl._interchange.branches import chosen
from owl._interchange.steps import Checks, Function
from owl._primitives import elementwise as ew
from owl._tracing.values import Value, shape_of


def truth(x: Value) -> Value:
    """Read a condition. To TensorFlow, anything but a scalar is true unless it is empty."""
    return np.bool_(math.prod(shape_of(x))) if shape_of(x) else ew.as_mask(x)


def choice(
    branches: Sequence[Function], condition: Value, operands: list[Any], *, checks: Checks
) -> list[Any]:
    """Translate an ``If``."""
    flag = truth(condition)
    return chosen(branches, [flag, ew.logical_not(flag)], operands, checks)


def case(
    branches: Sequence[Function], index: Value, operands: list[Any], *, checks: Checks
) -> list[Any]:
    """Translate a ``Case``, whose last branch also takes any index that is out of range."""
    last = len(branches) - 1
    otherwise = ew.logical_or(ew.less(index, 0), ew.less_equal(last, index))
    flags = [*(ew.equal(index, i) for i in range(last)), otherwise]
    return chosen(branches, flags, operands, checks)
