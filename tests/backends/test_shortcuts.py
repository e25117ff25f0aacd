"""A shortcut gives what the long way gives, and leaves it what is unusual or wrong."""

import numpy as np
import pytest
from support.arrays import FLOATS, LAYOUTS, assert_same

from owl._tracing.dispatch import PRIMITIVES
from owl.backends import native
from owl.backends._native import elementwise
from owl.backends._native.shortcuts import SHORTCUTS

ROWS = np.array([[2, 0], [0, 1]])
PLACES = ((slice(0, 3, 1), 1), (slice(1, 4, 1), 1))

# The operands' shapes, or the operands themselves, and the settings.
CALLS = [
    *[
        (name, [(3, 4, 5)], {"axes": axes, "keepdims": keepdims})
        for name in ("sum", "max", "min")
        for axes in [(0,), (1,), (1, 2), (0, 1, 2)]
        for keepdims in (False, True)
    ],
    ("sum", [(5000, 3)], {"axes": (0,), "keepdims": False}),
    ("norm", [(3, 4)], {"axes": (0, 1), "keepdims": False}),
    *[("matvec", [shape, shape[-1:]], {}) for shape in [(7,), (1, 1), (5, 3), (70, 2100)]],
    *[("matmul", [(n, 5), (5, m)], {}) for n, m in [(1, 1), (3, 17), (8, 4)]],
    ("assemble", [(3,), (3,)], {"indices": PLACES, "shape": (4, 2)}),
    ("assemble", [(), ()], {"indices": ((1,), (1,)), "shape": (3,)}),
    ("assemble", [(90, 50)], {"indices": ((slice(1, 91, 1), slice(0, 99, 2)),), "shape": (92, 99)}),
    ("broadcast_to", [()], {"shape": (2, 0)}),
    ("broadcast_to", [(3, 1)], {"shape": (2, 3, 4)}),
    ("cast", [ROWS > 0], {"dtype": np.dtype(np.float32)}),
    ("check_index", [ROWS], {"size": 3}),
    ("concatenate", [(2, 3), (2, 1)], {"axis": 1}),
    ("flip", [(2, 3)], {"axes": (0, 1)}),
    ("gather", [(3, 4), ROWS], {}),
    ("logical_not", [ROWS > 0], {}),
    *[(f"logical_{name}", [ROWS > 0, ROWS > 1], {}) for name in ("and", "or", "xor")],
    ("reshape", [(2, 3)], {"shape": (3, 2)}),
    ("scatter_add", [(2, 2, 4), ROWS], {"size": 3}),
    ("slice", [(4, 2)], {"index": PLACES[1]}),
    ("transpose", [(2, 3)], {"axes": (1, 0)}),
]


def test_the_calls_reach_every_shortcut():
    assert {name for name, _, _ in CALLS} == SHORTCUTS.keys() - elementwise.KERNELS.keys()


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("name", "given", "settings"), CALLS)
def test_shortcuts_agree_with_the_long_way(name, given, settings, dtype, rng):
    operands = [rng.integers(-4, 5, x).astype(dtype) if type(x) is tuple else x for x in given]
    expected = PRIMITIVES[name]._evaluate_on(native, operands, settings)
    assert_same(SHORTCUTS[name](*operands, **settings), expected)
    for layout in ("fortran", "reversed", "unaligned", "read-only"):
        assert_same(PRIMITIVES[name](*map(LAYOUTS[layout], operands), **settings), expected)


@pytest.mark.parametrize(
    ("name", "operands", "settings"),
    [
        ("matvec", [np.ones((2, 3)), np.ones(2)], {}),
        ("matvec", [np.ones(3), np.ones(3, np.float32)], {}),
        ("matmul", [np.ones((2, 3)), np.ones((2, 3))], {}),
        ("max", [np.ones((0, 3))], {"axes": (0,), "keepdims": False}),
        ("sum", [np.ones((2, 2, 2))], {"axes": (0, 2), "keepdims": False}),
        ("sum", [np.ones(2)], {"axes": (1,), "keepdims": False}),
        ("norm", [np.full(2, 1e30, np.float32)], {"axes": (0,), "keepdims": False}),
        ("norm", [np.full(2, 1e-30, np.float32)], {"axes": (0,), "keepdims": False}),
        ("broadcast_to", [np.ones(2)], {"shape": (3,)}),
        ("broadcast_to", [np.ones((1, 2))], {"shape": (2,)}),
        ("broadcast_to", [np.ones(1)], {"shape": (2**40, 2**40)}),
        ("assemble", [np.ones(3), np.ones(2)], {"indices": PLACES, "shape": (4, 2)}),
        ("check_index", [ROWS], {"size": 2}),
        ("check_index", [-ROWS], {"size": 3}),
        ("concatenate", [np.ones((2, 3)), np.ones((3, 3))], {"axis": 1}),
        ("concatenate", [np.ones(2), np.ones(2, np.float32)], {"axis": 0}),
    ],
)
def test_shortcuts_decline(name, operands, settings):
    assert SHORTCUTS[name](*operands, **settings) is NotImplemented
