"""The native records of traced operations."""

import copy
import itertools

import numpy as np
import pytest

from owl._core.runtime.tracers import Spec, Step, broadcast_shape
from owl._ir.vertex import GraphLevel
from owl._primitives.elementwise import neg
from owl._tracing.values import FLOAT32, FLOAT64
from owl.algodiff._modes.reverse import DR, ReverseLevel

SHAPES = [(), (0,), (1,), (3,), (2, 1), (1, 3), (2, 0), (2, 3), (4, 1, 1), (2**40, 1), (2**40,)]


def outcome(f, *args):
    try:
        return f(*args)
    except ValueError:
        return None


def test_shapes_broadcast_as_in_numpy():
    for shapes in itertools.product(SHAPES, repeat=3):
        specs = [Spec(shape, FLOAT64) for shape in shapes]
        assert outcome(broadcast_shape, specs) == outcome(np.broadcast_shapes, *shapes), shapes


def test_each_slot_is_the_field_of_its_name():
    level, x, parents = ReverseLevel(), np.ones((2, 3), FLOAT32), [Step((), FLOAT64)]
    y = copy.copy(DR(level, x, neg, [1.0], {"a": 1}, [0], parents, 2.0))
    assert (y.level, y.shape, y.dtype, y.weak, y.root) == (level, (2, 3), FLOAT32, False, None)
    assert y.primal is x
    step = y.step
    assert (step.primitive, step.operands, step.settings) == (neg, [1.0], {"a": 1})
    assert (step.varying, step.parents, step.y) == ([0], parents, 2.0)
    assert (step.line, step.is_under_root) == (None, False)
    assert DR(level, x).step.age < step.age

    variable = GraphLevel().variable("x", (2, 3), FLOAT32)
    vertex = neg(variable)
    assert (vertex.primitive, vertex.inputs, vertex.settings) == (neg, (variable,), {})
    assert (vertex.value, vertex.size, vertex.is_call) == (None, 6, False)
    assert vertex.serial > variable.serial


@pytest.mark.parametrize(
    "start", [lambda: DR(ReverseLevel(), 1.0), lambda: GraphLevel().variable("x", (), FLOAT64)]
)
def test_a_record_that_is_deeper_than_the_stack_can_be_freed(start):
    y = start()
    for _ in range(100_000):
        y = neg(y)
    del y
