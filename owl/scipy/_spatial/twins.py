"""Tell whether two traced values are one function, as they are in ``cdist(x / s, x / s)``.

Equal numbers wouldn't show that. They may part when something varies, and their distance then has a
kink. So the records of how the two were made are compared.
"""

from typing import Any

import numpy as np

from owl._ir.vertex import CONSTANT, Vertex
from owl._tracing.values import Spec, Value
from owl.algodiff._modes.batching import Batched
from owl.algodiff._modes.forward import DF
from owl.algodiff._modes.reverse import DR, Step

_MOST_PAIRS = 1000  # that are compared, so that a long record costs little

_FIELDS: dict[type, str] = {
    Batched: "level items",
    DF: "level primal tangent",
    DR: "level primal step",
    Spec: "shape",
    Step: "primitive settings varying operands parents y",
    Vertex: "primitive shape dtype settings inputs value",
}


def _is_input(x: Any) -> bool:
    if type(x) is Vertex:
        return not x.inputs and x.primitive is not CONSTANT
    return type(x) is Step and x.primitive is None


def are_twins(first: Value, second: Value) -> bool:
    """Tell whether two values are sure to be equal, with all their derivatives."""
    pending: list[tuple[Any, Any]] = [(first, second)]
    seen: set[tuple[int, int]] = set()
    for a, b in pending:  # which grows, and so keeps each id in use
        if a is b or (id(a), id(b)) in seen:
            continue
        seen.add((id(a), id(b)))
        if type(a) is not type(b) or _is_input(a) or len(seen) > _MOST_PAIRS:
            return False
        if type(a) in _FIELDS:
            pending += [(getattr(a, name), getattr(b, name)) for name in _FIELDS[type(a)].split()]
        elif isinstance(a, dict):
            pending.append((list(a.items()), list(b.items())))
        elif isinstance(a, list | tuple) and len(a) == len(b):
            pending += zip(a, b, strict=True)
        elif isinstance(a, list | tuple) or not np.array_equal(a, b):
            return False
    return True
