"""Arrays in awkward forms, and comparisons that mind shapes and dtypes."""

import numpy as np
from hypothesis import strategies as st

from owl._tracing.values import to_numpy

FLOATS = [np.float32, np.float64]


def _unaligned(x):
    moved = np.ndarray(x.shape, x.dtype, bytearray(x.nbytes + 1), offset=1)
    moved[...] = x
    return moved


def _strided(x):
    spaced = np.full(tuple(2 * n for n in x.shape), np.nan, x.dtype)
    view = spaced[(*[slice(None, None, 2)] * x.ndim, ...)]
    view[...] = x
    return view


def _read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


# Each gives an array with the same elements.
LAYOUTS = {
    "contiguous": np.copy,
    "fortran": lambda x: np.array(x, order="F"),
    "reversed": lambda x: np.flip(np.flip(x).copy()),
    "strided": _strided,
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder(">")),
    "unaligned": _unaligned,
    "read-only": _read_only,
}


@st.composite
def whole_numbers(draw, shape, dtype, largest=4):
    """Small whole numbers in any layout. Their sums and products are exact in any order."""
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    x = np.asarray(rng.integers(-largest, largest + 1, shape), dtype)
    return LAYOUTS[draw(st.sampled_from(sorted(LAYOUTS)))](x)


def assert_same(actual, expected, dtype=None):
    expected = np.asarray(expected, dtype)
    np.testing.assert_array_equal(to_numpy(actual), expected, strict=True)


def assert_close(actual, expected, tolerance=1e-12):
    """Compare to a share of the largest finite element."""
    actual, expected = to_numpy(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)
