"""Rewrites that keep work on the gradient of a large table to the rows that were gathered."""

import math

from owl._compiler.rewrites.internal import Internal
from owl._compiler.rewrites.rewriter import Rule, number_in
from owl._ir.vertex import Vertex
from owl._primitives import elementwise as ew
from owl._primitives.indexing import scatter_add
from owl._tracing.values import Shaped, Spec, Value

_NARROWEST_ROW, _SMALLEST_TABLE = 8, 1 << 14  # elements


def _add_rows(table: Shaped, values: Value, indices: Value) -> Value:
    return ew.add(table, scatter_add(values, indices, size=table.shape[0]))


add_rows = Internal(
    "add_rows", _add_rows, lambda table, *_: Spec(table.shape, table.dtype), passive=(2,)
)


def _is_mostly_zeros(x: Vertex, result: Vertex) -> bool:
    if x.primitive is not scatter_add or x.shape != result.shape or x.dtype.kind != "f":
        return False
    is_large = x.size >= max(_SMALLEST_TABLE, _NARROWEST_ROW * x.shape[0])
    return is_large and 0 < 4 * x.inputs[0].size <= x.size


def _add_in_place(vertex: Vertex) -> Value | None:
    """Add or subtract the rows where they lie. Rounding changes, and the other rows keep a -0."""
    is_sum = vertex.primitive is ew.add
    for table, rows in (vertex.inputs, vertex.inputs[::-1]) if is_sum else (vertex.inputs,):
        if _is_mostly_zeros(rows, vertex) and table.shape == vertex.shape:
            values, indices = rows.inputs
            total: Value = add_rows.vertex(table, values if is_sum else ew.neg(values), indices)
            return total
    return None


def _scale_the_rows(vertex: Vertex) -> Value | None:
    """Apply a positive factor, such as a learning rate, before the scatter. Rounding changes."""
    for rows, factor in (vertex.inputs, vertex.inputs[::-1]):
        if _is_mostly_zeros(rows, vertex) and 0 < (number := number_in(factor) or 0) < math.inf:
            values, indices = rows.inputs
            return scatter_add(ew.mul(values, float(number)), indices, **rows.settings)
    return None


RULES: dict[str, Rule] = {"add": _add_in_place, "mul": _scale_the_rows, "sub": _add_in_place}
