"""Channels-first models lose the transposes between their layers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import owl
from owl import maths as M

RNG = np.random.default_rng(0)
X, KERNEL, BIAS = (RNG.normal(size=shape) for shape in [(2, 4, 6, 6), (3, 3, 4, 4), (4, 1, 1)])


def first(layer, x, *args):
    return layer(x.transpose(0, 2, 3, 1), *args).transpose(0, 3, 1, 2)


def conv(x):
    return first(M.conv2d, x, KERNEL)


def standardised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-3)


def written_to(x):
    y = x * 2
    y[:, 1:3, ::2] = x[:, :2, 1::2]
    return y


STAYING = {
    "relu": lambda x: M.relu(x + BIAS),
    "residual": lambda x: x + M.tanh(conv(x)),
    "batch statistics": lambda x: standardised(x, (0, 2, 3)),
    "channel statistics": lambda x: standardised(x, 1),
    "excitation": lambda x: x * M.sigmoid(x.mean((2, 3)) @ KERNEL[0, 0])[..., None, None],
    "joined": lambda x: np.concatenate([x[:, 3:], np.sin(x[:, :3])], 1),
    "flipped": lambda x: np.flip(x, (1, 3)),
    "padded": lambda x: np.pad(x[:, :, 1:, 1:], [(0, 0), (0, 0), (0, 1), (1, 0)]),
    "masked": lambda x: np.where(x > x.max(2, keepdims=True) / 2, x, X[0]),
    "pooled": lambda x: first(lambda y: M.max_pool2d(y, 3, 1), M.relu(x)),
    "written": written_to,
}
LEAVING = {
    "symmetric": lambda x: x + x.swapaxes(2, 3),
    "cumulative": lambda x: np.cumsum(x, 1) + x,
    "row": lambda x: x * x[0, :, :1] + x[1, 2, 3],
    "reduced": lambda x: x + x.sum(0) + x.min((0, 1)),
    "shuffled": lambda x: np.cos(x.reshape(2, 2, 2, 6, 6).swapaxes(1, 2)).reshape(x.shape) - x,
    "widened": lambda x: (x * np.stack([x, -x])).sum(0) + x,
}


def with_gradient(f):
    return owl.value_and_grad(lambda x: np.sin(f(x)).sum())


def moved_images(f):
    nodes = owl.compile(f).graph(X).optimise().nodes
    return sum(node.op == "transpose" and np.prod(node.shape) > X.size / 4 for node in nodes)


@pytest.mark.parametrize("name", STAYING)
def test_only_the_input_and_the_output_are_transposed(name):
    def model(x):
        return conv(STAYING[name](conv(x)))

    assert moved_images(model) == 2
    assert moved_images(with_gradient(model)) == 2


@pytest.mark.parametrize(
    "layer",
    [lambda x: conv(x) + BIAS, lambda x: first(lambda y: M.conv2d(y, KERNEL) + BIAS.ravel(), x)],
)
def test_layers_then_take_in_their_bias_and_relu(layer):
    def model(x):
        for _ in range(3):
            x = M.relu(layer(x))
        return x

    nodes = owl.compile(model).graph(X).optimise().nodes
    assert [x.op for x in nodes if x.inputs] == ["transpose", *["conv_layer"] * 3, "transpose"]


@pytest.mark.parametrize("seed", range(12))
def test_values_and_gradients_stay(seed):
    blocks = [*STAYING.values(), *LEAVING.values()]
    chosen = np.random.default_rng(seed).choice(len(blocks), 5)

    def model(x):
        for i in chosen:
            x = blocks[i](np.tanh(conv(x) / 6) if i % 2 else x)
        return conv(x) / 6

    f = with_gradient(model)
    for actual, expected in zip(owl.compile(f)(X), f(X), strict=True):
        assert_allclose(actual, expected, rtol=1e-9, atol=1e-9)
