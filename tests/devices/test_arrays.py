"""``ArrayApi`` on PyTorch's and CuPy's arrays, which must never pass through NumPy unasked."""

import contextlib
import importlib
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from support.arrays import assert_close, assert_same

import owl
from owl import maths as M

CASES = runpy.run_path(Path(__file__).parent.parent / "primitives/test_rules.py")["CASES"]
del CASES["print"]  # which shows a value by bringing it to the host


@pytest.fixture(
    params=[
        ("torch", "cpu"),
        pytest.param(("torch", "cuda"), marks=pytest.mark.gpu),
        pytest.param(("cupy", None), marks=pytest.mark.gpu),
    ],
    ids=str,
)
def ad(request):
    name, device = request.param
    xp = importlib.import_module(f"array_api_compat.{name}")
    return owl.Algodiff(owl.backends.ArrayApi(xp, device=device))


@contextlib.contextmanager
def no_way_to_numpy(ad):
    """Refuse to convert arrays, but not lone numbers such as the verdict of an index check."""
    kind = type(ad.pack_flt(0))

    def guarded(convert):
        def method(self, *args, **kwargs):
            if self.ndim:
                pytest.fail("an array was converted to NumPy")
            return convert(self, *args, **kwargs)

        return method

    with pytest.MonkeyPatch.context() as patch:
        for name in {"__array__", "__dlpack__", "get", "numpy", "tolist"} & set(dir(kind)):
            patch.setattr(kind, name, guarded(getattr(kind, name)))
        yield


def on_the_host(ad, x):
    assert x.device == ad.pack_flt(0).device
    return x.numpy(force=True) if type(x) is torch.Tensor else x.get()


def test_a_conversion_would_be_noticed(ad):
    with no_way_to_numpy(ad), pytest.raises(pytest.fail.Exception, match="converted"):
        ad.unpack_arr(ad.pack_arr(np.ones(2)))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 2e-5)])
@pytest.mark.parametrize("name", CASES)
def test_values_and_derivatives_match_the_native_backend(ad, name, dtype, tolerance):
    f, _, args = CASES[name]
    args = [x.astype(dtype) for x in args]

    def results(ad, first, *others):
        def loss(*xs):
            return M.sum(M.hypot(M.add(f(*xs), 0.5), 1))

        gradients = ad.grad(loss, range(len(args)))(first, *others)
        curvature = ad.hessianv(lambda x: loss(x, *others))(first, first)
        batched = ad.vmap(lambda x: f(x, *others))(first[None])
        return ad.vjp(f, first, *others)[0], *gradients, curvature, batched

    with no_way_to_numpy(ad):
        found = results(ad, *(ad.backend.asarray(x, dtype) for x in args))
    for actual, expected in zip(found, results(owl, *args), strict=True):
        assert on_the_host(ad, actual).dtype == expected.dtype
        assert_close(on_the_host(ad, actual), expected, tolerance)


def test_numpy_code_with_writes_matches_pytorchs_own_gradient(ad, rng):
    def f(x, xp):
        y = x * 2
        y[1:, 0] = xp.tanh(x[:-1, 1]) * x[0, 0]
        return xp.sum(xp.where(y > 0, y @ x, xp.exp(y)) ** 2)

    x = rng.normal(size=(4, 4))
    with no_way_to_numpy(ad):
        gradient = ad.grad(lambda x: f(x, np))(ad.pack_arr(x))
    assert_close(on_the_host(ad, gradient), torch.func.grad(f)(torch.from_numpy(x), torch))


def test_values_come_to_the_host_when_python_needs_them(ad):
    def f(x):
        assert f"{x[::-1][0]:.1f}" == "3.0"
        return np.sum(x[x > 0] ** 2) if x[0] < 0 else x[0]

    gradient = ad.grad(f)(ad.pack_arr(np.array([-1.0, 2, 3])))
    assert_same(ad.unpack_arr(gradient), [0.0, 4, 6])


@pytest.mark.parametrize("reduce", [M.sum, M.max, np.sum, np.mean, np.count_nonzero, np.any])
def test_a_mask_can_be_reduced(ad, reduce):
    def f(x):
        return M.sum(x) * reduce(x > 1)

    x = np.arange(4.0)
    assert_close(on_the_host(ad, ad.grad(f)(ad.pack_arr(x))), owl.grad(f)(x))


def test_a_bare_mask_can_be_summed(ad):
    assert on_the_host(ad, ad.maths.sum(ad.pack_arr(np.arange(4.0)) > 1)) == 2
