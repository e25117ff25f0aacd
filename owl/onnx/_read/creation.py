"""Translations of the operators that make tensors, random ones included."""

from typing import Any

import numpy as np

from owl import maths
from owl._primitives import elementwise as ew
from owl._primitives import layout
from owl._tracing.values import FLOAT32, FLOAT64, INT64, Value, dtype_of, shape_of
from owl.onnx._read.values import DTYPES, Translation, bounded, listed, number


def _constant(
    *,
    value: Any = None,
    sparse_value: Any = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Value:
    given = [x for x in (value, sparse_value) if x is not None]
    given += [np.array(x, FLOAT32) for x in (value_float, value_floats) if x is not None]
    given += [np.array(x, INT64) for x in (value_int, value_ints) if x is not None]
    if len(given) != 1:
        raise ValueError(f"a constant needs one value, not {len(given)}")
    constant: Value = given[0]
    return constant


def _of_shape(shape: Value, *, value: Any = None) -> Value:
    fill = np.float32(0) if value is None else value.reshape(())
    return layout.broadcast_to(fill, bounded(listed(shape)))


def _eye_like(x: Value, *, k: int, dtype: int = 0) -> Value:
    rows, columns = shape_of(x)
    return np.eye(rows, columns, k, DTYPES.get(dtype, dtype_of(x)))


def _range(*bounds: Value, stash_type: int = 1) -> Value:
    start, limit, delta = (layout.reshape(x, ()) for x in bounds)
    if dtype_of(start).kind == "f":  # only the count is fixed, so the derivatives remain
        steps = ew.ceil(ew.div(layout.cast(ew.sub(limit, start), FLOAT64), delta))
        count = number(layout.cast(ew.minimum(ew.maximum(steps, 0), 2.0**62), INT64))
    else:
        count = max(-((number(start) - number(limit)) // number(delta)), 0)
    return ew.add(start, ew.mul(np.arange(*bounded([count]), dtype=dtype_of(start)), delta))


def _dropout(
    x: Value, ratio: Any = 0.5, training: Any = None, *, seed: Any = None, is_test: int = 1
) -> list[Value]:
    if training is not None and number(training) and (ratio is None or number(ratio)):
        raise NotImplementedError("import_graph: Dropout is in training mode; export for inference")
    return [x, layout.broadcast_to(np.True_, shape_of(x))]


def _random(
    x: Any = None,
    *,
    shape: Any = None,
    dtype: int = 0,
    seed: float = 0,
    low: float | None = None,
    high: float = 1,
    mean: float = 0,
    scale: float = 1,
) -> Any:
    """Draw from owl's own generator, which `owl.seed` sets."""
    sizes = bounded(shape) if x is None else shape_of(x)
    draw, a, b = (maths.gaussian, mean, scale) if low is None else (maths.uniform, low, high)
    return draw(sizes, a, b, dtype=DTYPES[dtype] if dtype else dtype_of(x))


CREATION: dict[str, Translation] = {
    "Constant": _constant,
    "ConstantOfShape": _of_shape,
    "Dropout": _dropout,
    "EyeLike": _eye_like,
    "Range": _range,
}
RANDOM: dict[str, Translation] = {
    **dict.fromkeys(("RandomNormal", "RandomNormalLike"), _random),
    **dict.fromkeys(("RandomUniform", "RandomUniformLike"), _random),
}
