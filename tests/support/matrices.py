"""Random matrices of LAPACK's types, and ways to have owl compute a function of them."""

import numpy as np
import pytest

import owl

LAPACK_TYPES = [np.float32, np.float64, np.complex64, np.complex128]


def normal(rng, shape, dtype=float):
    x = rng.normal(size=shape)
    return (x + 1j * rng.normal(size=shape) if np.dtype(dtype).kind == "c" else x).astype(dtype)


def eagerly(f):
    return lambda x: owl.grad(lambda x: (np.sum(x), f(x)), has_aux=True)(x)[1]


def batched(f):
    return lambda x: owl.vmap(f)(np.stack([x, x]))[1]


every_way = pytest.mark.parametrize("way", [eagerly, owl.compile, batched])
