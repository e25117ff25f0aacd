"""What mypy must accept and refuse. It reports any of these ignores that has become needless."""

import numpy as np

from owl._handle.cell import read
from owl._handle.handle import Traced, TracedArray, hold, wrap
from owl._handle.operands import as_value
from owl._primitives import elementwise as ew
from owl._tracing.values import Shaped, Tracer, Value, shape_of


def values_are_accepted(tracer: Tracer, handle: Traced) -> list[Value]:
    return [ew.mul(x, 2) for x in (tracer, np.ones(2), np.float32(1), 1.5, True, read(handle))]


def a_handle_is_no_value(x: Value, handle: TracedArray) -> Value:
    ew.mul(hold(x), 2)  # type: ignore[arg-type]
    ew.mul(2, wrap(x))  # type: ignore[arg-type]
    shape_of(handle)  # type: ignore[arg-type]
    hold(handle)  # type: ignore[arg-type]
    return handle  # type: ignore[return-value]


def a_value_is_no_handle(x: Value, handle: Traced) -> None:
    read(x)  # type: ignore[arg-type]
    read(ew.sin(x))  # type: ignore[arg-type]
    read(as_value(handle))  # type: ignore[arg-type]


def a_python_number_has_no_shape(x: Value) -> Shaped:
    return x  # type: ignore[return-value]
