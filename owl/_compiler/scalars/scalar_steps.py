"""The body of a loop as scalar code, if all its arrays are small."""

from typing import NamedTuple

import numpy as np

from owl._compiler.scalars import small_systems
from owl._compiler.scalars.instructions import ZERO, Instruction, Instructions
from owl._compiler.scalars.unrolling import registers_for, unrolled
from owl._ir.vertex import CONSTANT, Subgraph, Vertex
from owl._primitives.care import PRODUCTS
from owl._primitives.checks import ERRORS
from owl.backends._native import native
from owl.backends._native.layout import Array

MOST_ELEMENTS = 64
_MOST_REGISTERS = 50_000
_REGISTERS_PER_JOB = 120  # a job on small arrays takes as long as the instructions for so many


class ScalarStep(NamedTuple):
    """Code, and the registers of each argument and each result."""

    code: list[Instruction]
    numbers: dict[bytes, int]
    arguments: list[list[int]]
    results: list[list[int]]
    required: list[small_systems.Requirement]
    is_derivative: bool


class _StepCode(Instructions):
    """In a derivative the sign of a zero means nothing, and a constant zero beats an infinity."""

    def __init__(self, is_derivative: bool) -> None:
        super().__init__()
        self.numbers[bytes(8)] = ZERO
        self.checked: set[int] = set()
        self._is_derivative = is_derivative

    def compute(self, name: str, itemsize: int, *operands: int) -> int:
        if name == "checked" and itemsize == 8:  # which need not hold a recurrence up
            self.checked.add(operands[0])
            return operands[0]
        if self._is_derivative and ZERO in operands and itemsize == 8:
            if name == "add" or (name == "sub" and operands[1] == ZERO):
                return sum(operands)
            if name == "slope_product":
                return ZERO
            if name == "multiply_add" and operands[2] == ZERO:
                return self.compute("mul", 8, *operands[:2])
        return super().compute(name, itemsize, *operands)


def suits_scalar_code(body: Subgraph) -> bool:
    """Tell whether a body can be scalar code, and would be quicker so."""
    if not all(map(_is_small, body.arguments)):
        return False
    total = 0
    for vertex in body.body:
        if not _is_small(vertex):
            return False
        if vertex.inputs and not _is_passed_on(vertex):
            count = small_systems.registers_for(vertex) or registers_for(vertex, MOST_ELEMENTS)
            if not count:
                return False
            total += count
    return total <= min(_MOST_REGISTERS, _REGISTERS_PER_JOB * len(body.body))


def _is_small(vertex: Vertex) -> bool:
    is_movable = vertex.dtype.kind in "bif" and vertex.dtype.itemsize in (1, 4, 8)
    return is_movable and 0 < vertex.size <= MOST_ELEMENTS


def _is_passed_on(vertex: Vertex) -> bool:
    return vertex.primitive.name in ("cast", "check") and vertex.dtype == vertex.inputs[0].dtype


def scalar_step(body: Subgraph) -> ScalarStep:
    """Unroll a body that suits it."""
    is_derivative = not PRODUCTS.isdisjoint(body.names())
    code = _StepCode(is_derivative)
    required: list[small_systems.Requirement] = []
    elements: dict[Vertex, Array] = {
        x: np.array([code.new_register() for _ in range(x.size)]).reshape(x.shape)
        for x in body.arguments
    }
    for vertex in body.body:
        if vertex.primitive is CONSTANT:
            numbers = native.asarray(vertex.value, vertex.dtype).flat
            registers = np.array([code.number(np.asarray(x)) for x in numbers]).reshape(
                vertex.shape
            )
        elif _is_passed_on(vertex):
            registers = elements[vertex.inputs[0]]
            if reason := vertex.settings.get("reason"):
                required += [(x, ERRORS[vertex.settings["error"]], reason) for x in registers.flat]
        elif small_systems.registers_for(vertex):
            operands = map(elements.__getitem__, vertex.inputs)
            registers = small_systems.unrolled(code, required, vertex, *operands)
        else:
            registers = unrolled(code, vertex, elements.__getitem__)
        elements[vertex] = registers

    arguments, results = (
        [elements[x].ravel().tolist() for x in xs] for xs in (body.arguments, body.results)
    )
    required = list(dict.fromkeys((int(x), error, why) for x, error, why in required))
    wanted = [x for result in results for x in result] + [x for x, *_ in required]
    code.demand(wanted)
    used = {*wanted, *(x for instruction in code.code for x in instruction[3:])}
    code.code += [("checked", 8, code.new_register(), x) for x in sorted(code.checked & used)]
    return ScalarStep(code.code, code.numbers, arguments, results, required, is_derivative)
