"""Bad input gets an error that names the call, the shapes and the cause."""

import numpy as np
import pytest

import owl
from owl import maths as M
from owl._tracing.values import to_numpy

X, KERNEL, MATRIX = np.ones((1, 5, 5, 3)), np.ones((3, 3, 3, 4)), np.ones((2, 3))
HUGE = np.broadcast_to(1.0, (10**7, 1))


@pytest.mark.parametrize(
    ("name", "args", "options", "cause"),
    [
        ("conv2d", (X[0], KERNEL), {}, r"must be \[batch, height, width, channels\]"),
        ("conv2d", (X, KERNEL[0]), {}, "2 spatial axes"),
        ("conv2d", (X, KERNEL[:0]), {}, "none of them empty"),
        ("conv2d", (X, KERNEL[:, :, :2]), {}, "x has 3 channels but the kernel expects 2"),
        ("conv2d", (X, KERNEL[:, :, :1]), {"groups": 3}, "must divide the kernel's 4 filters"),
        ("conv2d", (X, KERNEL), {"groups": 0}, "groups is 0"),
        ("conv2d", (X, KERNEL, 0), {}, "stride is 0"),
        ("conv2d", (X, KERNEL, (1, 1, 1)), {}, "stride is"),
        ("conv2d", (X, KERNEL, 1.5), {}, "stride is 1.5"),
        ("conv2d", (X, KERNEL, 2**63), {}, "too large"),
        ("conv2d", (X, KERNEL), {"padding": "full"}, "padding is 'full'"),
        ("conv2d", (X, KERNEL), {"padding": (1, 1)}, "a pair"),
        ("conv2d", (X, KERNEL), {"padding": [(0, -1), (0, 0)]}, "non-negative"),
        ("conv2d", (X, KERNEL), {"padding": [(0, 2**40)] * 2}, "too big"),
        ("conv2d", (X, KERNEL), {"padding": [(0, 10**7)] * 2}, "allocate"),
        ("conv2d", (X * 1j, KERNEL), {}, "complex"),
        ("dilated_conv2d", (X, KERNEL, 1, 3), {"padding": "valid"}, "spans 7 cells"),
        ("dilated_conv2d", (X, KERNEL, 1, 2**62), {}, "too large"),
        ("transpose_conv2d", (X, KERNEL, 2**31), {}, "too big"),
        ("transpose_conv2d", (X, KERNEL), {"padding": [(5, 5)] * 2}, "crops more"),
        ("conv2d_backward_input", (X, KERNEL, 1, np.ones((1, 4, 4, 4))), {}, "pass padding="),
        ("conv2d_backward_kernel", (X, KERNEL, 1, X), {"padding": "same"}, "dy has shape"),
        ("max_pool2d", (X, 6, 1), {"padding": "valid"}, "padded input has only 5"),
        ("max_pool2d", (X, 2, 1), {"padding": [(2, 0), (0, 0)]}, "only padding"),
        ("avg_pool2d", (X, (2, 0), 1), {}, "window is"),
        ("avg_pool2d_backward", (X, 2, 2, X), {}, "dy has shape"),
        ("add", (MATRIX, MATRIX.T), {}, "can't be broadcast"),
        ("add", (HUGE, HUGE.T), {}, "allocate"),
        ("dot", (MATRIX, MATRIX), {}, "3 columns but the second has 2 rows"),
        ("dot", (MATRIX, 2), {}, "scalar"),
        ("inv", (MATRIX,), {}, "square"),
        ("inv", (np.ones((2, 2)),), {}, "Singular"),
        ("trace", (X,), {}, "expected a matrix"),
        ("sum", (MATRIX, 2), {}, "axis 2 is out of range"),
        ("sum", (MATRIX, (0, -2)), {}, "repeated"),
        ("max", (MATRIX[:0],), {}, "empty axis"),
        ("reshape", (MATRIX, (4, -1)), {}, "don't fill"),
        ("transpose", (MATRIX, [0]), {}, "each of the 2 axes"),
        ("tile", (MATRIX, 2**62), {}, "too large"),
        ("repeat", (MATRIX, [2]), {}, "one count for each axis"),
        ("split", (MATRIX, [1, 2]), {}, "add up to 2"),
        ("row", (MATRIX, 2), {}, "out of range"),
        ("row", (MATRIX, [0, 1]), {}, "one row number"),
        *(("row", (MATRIX, i), {}, "one row number") for i in (slice(2), None, ..., np.True_)),
        ("clip_by_l2norm", (1.0, MATRIX), {}, "the array comes first"),
        ("clip_by_l2norm", (MATRIX, -1), {}, "less than 0"),
        ("clip_by_l2norm", (MATRIX, np.float32(-1)), {}, "less than 0"),
        ("sum", (MATRIX, 0, np.float32), {}, "keepdims must be True or False"),
        ("copy_row_to", (np.ones(1), MATRIX, 0), {}, "must have 3"),
        ("set_slice", (MATRIX, 0, np.ones(2)), {}, "can't be broadcast"),
        ("one_hot", (np.array([3]), 3), {}, "from 0 to 2"),
        ("one_hot", (np.array([-1]), 3), {}, "from 0 to 2"),
        ("one_hot", (np.array([0.5]), 3), {}, "whole number"),
        ("one_hot", (np.array([0]), 2**63 - 1), {}, "too big"),
        ("init", (-1, float), {}, "negative"),
        ("map", (np.atleast_1d, MATRIX), {}, "must return a number"),
        ("dropout", (MATRIX, 1.5), {}, "between 0 and 1"),
        ("scan", (M.add, MATRIX, 5), {}, "out of range"),
        ("sin", (np.array(["a"]),), {}, "expected numbers"),
        ("sin", (np.ma.masked_less([1, 2], 2),), {}, "mask"),
    ],
)
def test_with_operands(name, args, options, cause):
    with pytest.raises((ValueError, TypeError, IndexError, MemoryError), match=cause) as caught:
        getattr(M, name)(*args, **options)
    assert str(caught.value).startswith(f"{name}: ")
    assert all(str(x.shape) in str(caught.value) for x in args if isinstance(x, np.ndarray))


@pytest.mark.parametrize("name", ["zeros", "sequential", "uniform", "bernoulli"])
@pytest.mark.parametrize("shape", [(-1,), (2**40, 2**40), (10**7, 10**7), (10**30,), (1.5,)])
def test_impossible_shapes(name, shape):
    with pytest.raises((ValueError, TypeError, MemoryError), match=f"^{name}: "):
        getattr(M, name)(shape)


def test_errors_under_vmap_speak_of_one_item():
    with pytest.raises(ValueError, match=r"shapes \(3,\) and \(2,\)"):
        owl.vmap(lambda x: x + np.ones(2))(np.ones((2, 3)))


def test_lists_have_their_shapes_named():
    with pytest.raises(ValueError, match=r"\(1, 2\), \(1, 3\)"):
        M.dot([[1, 2]], [[1, 2, 3]])
    with pytest.raises(ValueError, match=r"given: \(2, 3\), \(3, 2\)"):
        M.concatenate([MATRIX, MATRIX.T])


def test_extreme_but_valid_geometry(ad):
    x, kernel = np.arange(1.0, 4).reshape(1, 3, 1), np.ones((3, 1, 1))
    for y, expected in [
        (ad.maths.conv1d(x, kernel, 2**56), [6]),
        (ad.maths.dilated_conv1d(x, kernel, 1, 2**56), [1, 2, 3]),
        (ad.maths.dilated_conv1d_backward_input(x, kernel, 1, 2**56, x), [1, 2, 3]),
        (ad.maths.avg_pool1d(x, 2**56, 1), [2, 2, 2]),
    ]:
        assert to_numpy(y).ravel().tolist() == expected
