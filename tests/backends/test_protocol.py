import array_api_strict as xp
import numpy as np
import pytest
from support.arrays import assert_close, assert_same

import owl
from owl import maths as M
from owl.backends import native

X = np.array([[0.5, -1.0], [2.0, 0.25]])


class Boxed:
    """An array with no operators and no protocols."""

    def __init__(self, data):
        self.data = np.asarray(data)
        self.shape, self.dtype = self.data.shape, self.data.dtype


class Boxes:
    def __init__(self, *lacking):
        self.lacking, self.called = lacking, set()

    def asarray(self, value, dtype):
        return Boxed(np.asarray(value.data if self.owns(value) else value, dtype))

    def owns(self, value):
        return isinstance(value, Boxed)

    def kernel(self, name):
        if name in self.lacking or (kernel := native.kernel(name)) is None:
            return None
        self.called.add(name)
        return lambda *boxes, **settings: Boxed(kernel(*(box.data for box in boxes), **settings))


def f(x):
    return M.sum(M.softplus(M.dot(x, x))[0]) + M.sum(M.conv1d(x[None], x[..., None]))


@pytest.mark.parametrize(
    "lacking", [(), ("softplus", "matmul", "conv", "assemble", "copy", "chain")]
)
def test_a_users_backend(lacking):
    backend = Boxes(*lacking)
    assert_close(owl.Algodiff(backend).hessian(f)(X).data, owl.hessian(f)(X))
    assert "mul" in backend.called or "chain" in backend.called


def test_a_missing_kernel_is_refused_by_name():
    with pytest.raises(NotImplementedError, match="no kernel for the primitive 'cos'"):
        owl.Algodiff(Boxes("cos")).grad(M.sin)(1.0)


def test_operators_find_their_backend_outside_a_driver():
    ad = owl.Algodiff(Boxes())
    x = ad.make_reverse(ad.pack_flt(3), ad.tag())
    ad.reverse_prop(1, x * x)
    assert ad.adjval(x).data == 6


def test_the_backend_is_taken_from_the_arguments():
    x = xp.asarray(X)
    results = M.sin(x), owl.grad(lambda x: M.sum(x * M.ones(2)))(x), owl.vmap(M.sum)(x)
    for result, expected in zip(results, (np.sin(X), np.ones((2, 2)), X.sum(1)), strict=True):
        assert type(result) is type(x)
        assert_close(result, expected)


@pytest.mark.parametrize("name", ["CPU_DEVICE", "device1", "device2"])
def test_the_device_is_taken_from_the_arguments(name):
    elsewhere = owl.Algodiff(owl.backends.ArrayApi(xp, device=xp.Device("device1")))
    x = xp.asarray(X, device=xp.Device(name))
    gradient = owl.grad(lambda x: M.sum(x * x * M.ones(2)))(x)
    assert gradient.device == x.device
    assert_close(gradient.to_device(xp.Device("CPU_DEVICE")), 2 * X)
    assert elsewhere.pack_flt(0).device == xp.Device("device1")


def test_a_backends_array_may_be_overwritten_before_the_reverse_pass():
    x, weights = xp.ones(2), xp.ones(2)
    _, pullback = owl.vjp(lambda x: M.sum(x * x * weights), x)
    x[...], weights[...] = 5.0, 7.0
    assert_same(pullback(1.0)[0], [2.0, 2])
