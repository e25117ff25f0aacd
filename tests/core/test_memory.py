import numpy as np
from support.arrays import assert_same

from owl import maths as M
from owl._core.memory import empty, pooled_bytes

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
