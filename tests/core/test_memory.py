import tracemalloc

import numpy as np
import pytest
from support.arrays import assert_same

import owl
from owl import maths as M
from owl._core.runtime.memory import empty, pooled_bytes
from owl._tracing.dispatch import PRIMITIVES

FLOAT64 = np.dtype(np.float64)


def test_a_freed_buffer_is_reused_and_a_live_one_is_not():
    first = empty((100_000,), FLOAT64)
    address = first.ctypes.data
    second = empty((100_000,), FLOAT64)
    assert second.ctypes.data != address
    del first
    assert empty((100_000,), FLOAT64).ctypes.data == address


def test_the_pool_is_bounded():
    for megabytes in (40, 60, 80, 100, 120, 300):
        empty((megabytes << 17,), FLOAT64)
    assert 0 < pooled_bytes() <= 256 << 20


def test_pooled_arrays_are_ordinary():
    y = M.neg(np.ones(100_000))
    assert y.flags.owndata
    y.resize(100_002, refcheck=False)
    assert_same(y[-3:], [-1.0, 0, 0])


@pytest.mark.parametrize("count", [3, 300, 3000])
def test_a_lookups_gradient_needs_little_beside_the_table(count, rng):
    table, weights = np.ones((4000, 64), np.float32), rng.integers(-3, 4, (count, 64))
    indices = np.append(rng.integers(0, 4000, count - 2), [7, 7])
    gradient = owl.grad(lambda table: np.sum(table[indices] * weights.astype(np.float32)))
    expected = np.zeros_like(table)
    np.add.at(expected, indices, weights)
    np.testing.assert_array_equal(gradient(table), expected, strict=True)

    rows = weights.astype(np.float32)
    tracemalloc.start()
    PRIMITIVES["scatter_add"](rows, indices, size=4000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * table.nbytes + 5 * rows.nbytes
