"""Tell from a loss's graph how many samples it must see together."""

import enum
import math
from collections.abc import Sequence

from owl._ir.vertex import CONSTANT, Vertex
from owl._tracing.several import MultiPrimitive

_LINEAR = ("add", "sub", "neg", "sum", "cast", "copy", "reshape", "broadcast_to")


class Extent(enum.Enum):
    """What the value of a loss belongs to."""

    SAMPLE = enum.auto()  # it is a mean, so the means of any parts give that of the whole
    BATCH = enum.auto()  # it compares all pairs of samples, or needs a certain number of them
    ALL = enum.auto()  # such as a root of a mean, a sum or a correlation


class _Form(enum.Enum):
    """How a value depends on the samples."""

    ROWS = enum.auto()  # it has a part for each, which depends on no other
    TOTAL = enum.auto()  # it is a sum of such parts
    MEAN = enum.auto()
    OTHER = enum.auto()


def extent_of(nodes: Sequence[Vertex], inputs: Sequence[Vertex], result: Vertex, n: int) -> Extent:
    """Classify a loss that was traced on n samples, where no other size is a multiple of n."""
    forms = dict.fromkeys(inputs, _Form.ROWS)
    for vertex in nodes:
        if any(x in forms for x in vertex.inputs):
            if vertex.size and vertex.size % n**2 == 0:
                return Extent.BATCH
            forms[vertex] = _form(vertex, [forms.get(x) for x in vertex.inputs], n)
    return Extent.ALL if forms.get(result) in (_Form.TOTAL, _Form.OTHER) else Extent.SAMPLE


def _form(vertex: Vertex, operands: list[_Form | None], n: int) -> _Form:
    """Find a vertex's form from those of its operands, of which constants have none."""
    name, first, last = vertex.primitive.name, vertex.inputs[0], vertex.inputs[-1]
    form, *others = {form for form in operands if form}
    if others:
        return _Form.OTHER
    if form is _Form.ROWS:
        if isinstance(vertex.primitive, MultiPrimitive):  # its results' sizes decide
            return form
        if vertex.size % n:
            return _Form.TOTAL if name == "sum" else _Form.OTHER
        runs_along = name in ("cumsum", "argsort", "fft", "rfft", "irfft") and first.shape
        is_mixed = runs_along and first.shape[vertex.settings.get("axis", -1)] % n == 0
        return _Form.OTHER if is_mixed or name == "searchsorted" else _Form.ROWS
    if name == "div" and operands[1] is None:
        is_count = last.primitive is CONSTANT and last.size == 1 and _is_multiple(last.value, n)
        return _Form.MEAN if form is _Form.TOTAL and is_count else form
    is_linear = name in _LINEAR or (name == "mul" and None in operands)
    is_offset_total = form is _Form.TOTAL and name in ("add", "sub") and None in operands
    return form if is_linear and not is_offset_total else _Form.OTHER


def _is_multiple(number: object, n: int) -> bool:
    value = abs(complex(getattr(number, "flat", [number])[0]))
    return math.isfinite(value) and value > 0 and value % n == 0
