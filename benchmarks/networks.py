"""The loss and gradients of whole networks, each written once for a library's operations.

owl and JAX are compiled, and PyTorch is eager. Each uses its own fused layers where it has them.
Images are [batch, height, width, channels], which for PyTorch is its channels-last format.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from workloads import Call, Case, Group, Shape, import_jax, jax_conv, jitted, normal, torch_conv


class Composed:
    """The layers that a library without its own must compose. A subclass adds the rest."""

    def __init__(self, xp: Any, erf: Any, sigmoid: Any, scan: Any, grad: Any) -> None:
        self.xp, self.erf, self.sigmoid, self.scan, self.grad = xp, erf, sigmoid, scan, grad

    def normalised(self, x: Any, scale: Any, bias: Any) -> Any:
        """Layer normalisation of a sequence, and batch normalisation of an image."""
        axes = -1 if x.ndim == 3 else (0, 1, 2)
        x = x - x.mean(axis=axes, keepdims=True)
        return x / self.xp.sqrt((x * x).mean(axis=axes, keepdims=True) + 1e-5) * (1 + scale) + bias

    def gelu(self, x: Any) -> Any:
        return 0.5 * x * (1 + self.erf(x / math.sqrt(2)))

    def relu6(self, x: Any) -> Any:
        return self.xp.clip(x, 0, 6)

    def lstm(self, w: Any, x: Any) -> Any:
        """The last output, where the forget gate has a further bias of 2."""
        n, sigmoid, tanh = len(w[1]), self.sigmoid, self.xp.tanh

        def step(state: Any, drive: Any) -> Any:
            gates = drive + state[0] @ w[1]
            i, f, g, o = (gates[:, j * n : (j + 1) * n] for j in range(4))
            cell = sigmoid(f + 2) * state[1] + sigmoid(i) * tanh(g)
            return (sigmoid(o) * tanh(cell), cell), None

        zeros = self.xp.zeros((x.shape[1], n), dtype=x.dtype)
        return self.scan(step, (zeros, zeros), x @ w[0] + w[2])[0][0]

    def slope(self, f: Callable[..., Any], x: Any) -> Any:
        return self.grad(lambda x: f(x).sum())(x)


class Owl(Composed):
    def __init__(self) -> None:
        import owl

        maths = owl.maths
        super().__init__(np, maths.erf, maths.sigmoid, owl.scan, owl.grad)
        self.relu, self.attention = maths.relu, partial(maths.attention, causal=True)
        self.pool = lambda x: maths.max_pool2d(x, 2, 2, padding="valid")
        self.upsample = lambda x: maths.repeat(x, (1, 2, 2, 1))
        self.conv = lambda x, k: maths.conv2d(x, k, groups=x.shape[-1] // k.shape[2])


class Jax(Composed):
    def __init__(self) -> None:
        jax = import_jax()
        lax, window = jax.lax, (1, 2, 2, 1)
        super().__init__(jax.numpy, lax.erf, jax.nn.sigmoid, lax.scan, jax.grad)
        self.relu, self.softmax = jax.nn.relu, jax.nn.softmax
        self.pool = lambda x: lax.reduce_window(x, -np.inf, lax.max, window, window, "VALID")
        self.upsample = lambda x: x.repeat(2, 1).repeat(2, 2)
        self.conv = lambda x, k: jax_conv(x, k, 1, x.shape[-1] // k.shape[2])

    def attention(self, q: Any, k: Any, v: Any) -> Any:
        future = np.triu(np.full((q.shape[-2],) * 2, -1e9, np.float32), 1)
        return self.softmax(q @ k.mT / math.sqrt(q.shape[-1]) + future) @ v


def on_images(f: Callable[..., Any], x: Any, *rest: Any, **keywords: Any) -> Any:
    return f(x.movedim(-1, 1), *rest, **keywords).movedim(1, -1)


class Torch:
    def __init__(self) -> None:
        import torch

        self.xp, self.layers = torch, torch.nn.functional
        self.relu, self.relu6, self.gelu = self.layers.relu, self.layers.relu6, self.layers.gelu
        self.attention = partial(self.layers.scaled_dot_product_attention, is_causal=True)
        self.pool = partial(on_images, self.layers.max_pool2d, kernel_size=2)
        self.upsample = partial(on_images, self.layers.interpolate, scale_factor=2)

    def conv(self, x: Any, k: Any) -> Any:
        return on_images(torch_conv, x, k.permute(3, 2, 0, 1), 1, x.shape[-1] // k.shape[2])

    def normalised(self, x: Any, scale: Any, bias: Any) -> Any:
        if x.ndim == 3:
            return self.layers.layer_norm(x, scale.shape, 1 + scale, bias)
        return on_images(self.layers.batch_norm, x, None, None, 1 + scale, bias, training=True)

    def lstm(self, w: Any, x: Any) -> Any:
        torch, n = self.xp, len(w[1])
        start, forget = torch.zeros(1, x.shape[1], n), 2.0 * (torch.arange(4 * n) // n == 1)
        weights = [w[0].T.contiguous(), w[1].T.contiguous(), w[2], forget]
        return torch.lstm(x, (start, start), weights, True, 1, 0.0, True, False, False)[1][0]

    def slope(self, f: Callable[..., Any], x: Any) -> Any:
        x = x if x.requires_grad else x.detach().requires_grad_()
        return self.xp.autograd.grad(f(x).sum(), x, create_graph=True)[0]


def gradient(
    residual: Callable[..., Any],
    data: Shape,
    shapes: Sequence[Shape],
    products: float,
    dtype: str = "float32",
) -> Case:
    """The mean square of a residual, whose value alone takes some multiply-adds."""

    def prepare(library: str) -> Call:
        ops, x = {"owl": Owl, "jax": Jax, "torch": Torch}[library](), normal(data, dtype, 99)
        weights = [
            normal(shape, dtype, seed) / (math.sqrt(math.prod(shape[:-1])) if shape[1:] else 10)
            for seed, shape in enumerate(shapes)
        ]

        def loss(w: Any, x: Any) -> Any:
            return (residual(ops, w, x) ** 2).mean()

        if library == "owl":
            import owl

            return partial(owl.compile(owl.value_and_grad(loss)), weights, x)
        if library == "jax":
            return jitted(import_jax().value_and_grad(loss), weights, x)
        import torch

        tw, tx = [torch.tensor(w, requires_grad=True) for w in weights], torch.tensor(x)
        return lambda: (value := loss(tw, tx), torch.autograd.grad(value, tw))

    return Case(prepare, 6 * products, dtype=dtype)


def transformer(batch: int, length: int, width: int, heads: int = 4) -> Case:
    """A causal block with layer normalisation in front, and the exact GELU."""

    def block(ops: Any, w: Any, x: Any) -> Any:
        y = ops.normalised(x, w[0], w[1])
        q, k, v = ((y @ m).reshape(batch, length, heads, -1).swapaxes(1, 2) for m in w[2:5])
        x = x + ops.attention(q, k, v).swapaxes(1, 2).reshape(x.shape) @ w[5]
        return x + ops.gelu(ops.normalised(x, w[6], w[7]) @ w[8] + w[9]) @ w[10]

    norm, wide = [(width,)] * 2, 4 * width
    shapes = [*norm, *[(width, width)] * 4, *norm, (width, wide), (wide,), (wide, width)]
    products = batch * length * width * (12 * width + length)
    return gradient(block, (batch, length, width), shapes, products)


def lstm(steps: int, batch: int, features: int, units: int) -> Case:
    shapes = [(features, 4 * units), (units, 4 * units), (4 * units,)]
    products = steps * batch * (features + units) * 4 * units
    return gradient(lambda ops, w, x: ops.lstm(w, x), (steps, batch, features), shapes, products)


def with_vectors(count: int, kernels: Sequence[Shape]) -> list[Shape]:
    """Follow each kernel's shape by those of its bias and the like."""
    return [shape for kernel in kernels for shape in (kernel, *[kernel[-1:]] * count)]


def separable(image: Shape, expansion: int) -> Case:
    """MobileNetV2's inverted residual, with batch statistics."""

    def block(ops: Any, w: Any, x: Any) -> Any:
        y = ops.relu6(ops.normalised(ops.conv(x, w[0]), w[1], w[2]))
        y = ops.relu6(ops.normalised(ops.conv(y, w[3]), w[4], w[5]))
        return x + ops.normalised(ops.conv(y, w[6]), w[7], w[8])

    narrow, wide = image[-1], expansion * image[-1]
    kernels = [(1, 1, narrow, wide), (3, 3, 1, wide), (1, 1, wide, narrow)]
    products = math.prod(image[:-1]) * sum(map(math.prod, kernels))
    return gradient(block, image, with_vectors(2, kernels), products)


def unet(image: Shape, filters: int) -> Case:
    """Three levels, each with twice the filters of the one above, that rebuild their input."""

    def error(ops: Any, w: Any, x: Any) -> Any:
        def twice(y: Any, first: int) -> Any:
            for i in (first, first + 2):
                y = ops.relu(ops.conv(y, w[i]) + w[i + 1])
            return y

        top = twice(x, 0)
        middle = twice(ops.pool(top), 4)
        y = twice(ops.pool(middle), 8)
        for skip, first in ((middle, 12), (top, 16)):
            y = twice(ops.xp.concatenate([skip, ops.upsample(y)], axis=-1), first)
        return ops.conv(y, w[20]) + w[21] - x

    kernels, products = [], 0
    levels = [(0, image[-1]), (1, filters), (2, 2 * filters), (1, 6 * filters), (0, 3 * filters)]
    for depth, channels in levels:
        pair = [(3, 3, n, filters << depth) for n in (channels, filters << depth)]
        kernels += pair
        products += math.prod(image[:-1]) // 4**depth * sum(map(math.prod, pair))
    return gradient(error, image, with_vectors(1, [*kernels, (1, 1, filters, image[-1])]), products)


def pinn(points: int, units: int, depth: int) -> Case:
    """The residual of Burgers' equation at points (x, t), for a network u."""

    def residual(ops: Any, w: Any, at: Any) -> Any:
        def u(y: Any) -> Any:
            for i in range(0, 2 * depth, 2):
                y = ops.xp.tanh(y @ w[i] + w[i + 1])
            return (y @ w[-1])[:, 0]

        first = ops.slope(u, at)
        second = ops.slope(lambda p: ops.slope(u, p)[:, 0], at)
        return first[:, 1] + u(at) * first[:, 0] - 0.05 * second[:, 0]

    shapes = [*with_vectors(1, [(2, units), *[(units, units)] * (depth - 1)]), (units, 1)]
    products = 4 * points * (depth - 1) * units**2  # u and three of its derivatives
    return gradient(residual, (points, 2), shapes, products, "float64")


NETWORKS = Group(
    ("torch", "jax"),
    {
        "transformer 16x128x128": transformer(16, 128, 128),
        "transformer 2x1024x128": transformer(2, 1024, 128),
        "lstm 100x32x32 h128": lstm(100, 32, 32, 128),
        "separable 16x32x32x24 e6": separable((16, 32, 32, 24), 6),
        "unet 8x64x64x3 16-32-64": unet((8, 64, 64, 3), 16),
        "pinn 2000x2 32x4 float64": pinn(2000, 32, 4),
    },
    transformer(1, 4, 4),
    mean=1.7,
    worst=1.1,
    tolerance=2e-3,
    approximates=True,
)
