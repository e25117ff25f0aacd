"""Each workload, written as each library's users would. A case prepares a library's call."""

import importlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, zip_longest
from typing import Any

import numpy as np

Call = Callable[[], Any]
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Case:
    prepare: Callable[[str], Call]
    flops: float = 0  # by the direct method
    traffic: float = 0  # the bytes that must be read or written
    footprint: float = 0  # the bytes of its arrays
    dtype: str = "float32"


@dataclass(frozen=True)
class Group:
    peers: tuple[str, ...]
    cases: dict[str, Case]
    rehearsal: Case  # a tiny case, which makes a library load all that the others need
    mean: float
    worst: float
    tolerance: float  # on each float32 output's relative error in the 2-norm
    approximates: bool = False  # whether owl.precision matters


def normal(shape: Shape, dtype: str = "float32", seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def bytes_of(shapes: Sequence[Shape], dtype: str = "float32") -> int:
    return sum(map(math.prod, shapes)) * np.dtype(dtype).itemsize


def import_jax() -> Any:
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax


def jitted(f: Callable[..., Any], *args: Any) -> Call:
    jax = import_jax()
    compiled, on_device = jax.jit(f), jax.device_put(args)
    return lambda: jax.block_until_ready(compiled(*on_device))


def iterate(xp: Any, times: int, step: Callable[..., Any], state: tuple[Any, ...]) -> Any:
    """A Python loop, except for JAX: its users must write a loop primitive to get an answer."""
    if xp.__name__ == "jax.numpy":
        return import_jax().lax.fori_loop(0, times, lambda _, state: step(*state), state)
    for _ in range(times):
        state = step(*state)
    return state


def torch_conv(x: Any, k: Any, stride: int, groups: int) -> Any:
    """SAME convolution of channels-first tensors whose sizes need symmetric padding."""
    import torch.nn.functional as F

    rank = x.ndim - 2
    return getattr(F, f"conv{rank}d")(x, k, stride=stride, padding=k.shape[-1] // 2, groups=groups)


def torch_kernel(k: np.ndarray, library: str) -> Any:
    import torch

    rank = k.ndim - 2
    return torch_layout(torch.tensor(k).permute(rank + 1, rank, *range(rank)), library)


def torch_layout(x: Any, library: str) -> Any:
    """Give PyTorch its data ready in either layout: the faster one counts."""
    import torch

    last = {4: torch.channels_last, 5: torch.channels_last_3d}.get(x.ndim)
    if library == "torch-nhwc" and last:
        return x.contiguous(memory_format=last)
    return x.contiguous()


def torch_image(x: np.ndarray, library: str) -> Any:
    import torch

    return torch_layout(torch.tensor(x).movedim(-1, 1), library)


def jax_conv(x: Any, k: Any, stride: int, groups: int = 1) -> Any:
    axes = "DHW"[5 - x.ndim :]
    layout = (f"N{axes}C", f"{axes}IO", f"N{axes}C")
    lax = import_jax().lax
    return lax.conv_general_dilated(
        x, k, (stride,) * len(axes), "SAME", dimension_numbers=layout, feature_group_count=groups
    )


def conv(
    image: Shape, size: int, filters: int, stride: int = 1, dtype: str = "float32", groups: int = 1
) -> Case:
    """Forward pass, input gradient and kernel gradient of one SAME convolution."""
    rank = len(image) - 2
    kernel = (size,) * rank + (image[-1] // groups, filters)
    output = (image[0], *(-(-n // stride) for n in image[1:-1]), filters)

    def case(library: str) -> Call:
        x, k, dy = normal(image, dtype), normal(kernel, dtype, 1), normal(output, dtype, 2)
        if library == "owl":
            from owl import maths

            forward, to_input, to_kernel = (
                partial(getattr(maths, f"conv{rank}d{part}"), groups=groups)
                for part in ("", "_backward_input", "_backward_kernel")
            )
            s = (stride,) * rank
            return lambda: (forward(x, k, s), to_input(x, k, s, dy), to_kernel(x, k, s, dy))
        if library == "jax":

            def passes(x: Any, k: Any, dy: Any) -> Any:
                y, pull = import_jax().vjp(partial(jax_conv, stride=stride, groups=groups), x, k)
                return y, *pull(dy)

            return jitted(passes, x, k, dy)
        import torch

        tx, tdy = torch_image(x, library).requires_grad_(), torch_image(dy, library)
        tk = torch_kernel(k, library).requires_grad_()

        def call() -> Any:
            y = torch_conv(tx, tk, stride, groups)
            dx, dk = torch.autograd.grad(y, (tx, tk), tdy)
            return y.movedim(1, -1), dx.movedim(1, -1), dk.permute(*range(2, rank + 2), 1, 0)

        return call

    flops = 2 * math.prod(output[:-1]) * math.prod(kernel)
    each_pass = bytes_of([image, kernel, output], dtype)
    return Case(case, 3 * flops, 3 * each_pass, 2 * each_pass, dtype)


def pool(kind: str, image: Shape, size: int, stride: int) -> Case:
    """Forward and backward pass of one VALID pooling."""
    rank = len(image) - 2
    name = f"{kind}_pool{rank}d"
    output = (image[0], *((n - size) // stride + 1 for n in image[1:-1]), image[-1])

    def case(library: str) -> Call:
        x, dy = normal(image), normal(output, seed=1)
        if library == "owl":
            from owl import maths

            forward, backward = getattr(maths, name), getattr(maths, f"{name}_backward")
            w, s = (size,) * rank, (stride,) * rank
            return lambda: (
                forward(x, w, s, padding="valid"),
                backward(x, w, s, dy, padding="valid"),
            )
        import torch

        tx, tdy = torch_image(x, library).requires_grad_(), torch_image(dy, library)

        def call() -> Any:
            y = getattr(torch.nn.functional, name)(tx, size, stride)
            return y.movedim(1, -1), torch.autograd.grad(y, tx, tdy)[0].movedim(1, -1)

        return call

    footprint = 2 * bytes_of([image, output])
    rereading = bytes_of([image]) if kind == "max" else 0  # to find the maxima again
    return Case(case, traffic=footprint + rereading, footprint=footprint)


def positive(x: np.ndarray) -> np.ndarray:
    return np.abs(x) + 0.1


def maths_call(
    name: str, shapes: Sequence[Shape], dtype: str, *draws: Callable[[np.ndarray], np.ndarray]
) -> Case:
    """One elementwise function, reduction or product, allocation of its result included.

    Each of `draws` makes an operand from normal data. By default, operands are positive.
    """
    peer_name = {"dot": "matmul"}.get(name, name)

    def case(library: str) -> Call:
        recipes = enumerate(zip_longest(shapes, draws, fillvalue=positive))
        args = [draw(normal(shape, dtype, seed)) for seed, (shape, draw) in recipes]
        if library == "owl":
            return partial(getattr(importlib.import_module("owl.maths"), name), *args)
        if library == "numpy":
            from scipy.special import expit

            return partial(expit if name == "sigmoid" else getattr(np, peer_name), *args)
        import torch

        return partial(getattr(torch, peer_name), *map(torch.tensor, args))

    output = {"sum": (), "dot": (shapes[0][0], shapes[-1][-1])}.get(name, shapes[0])
    flops = 2 * math.prod(output) * shapes[0][-1] if name == "dot" else 0
    traffic = bytes_of([*shapes, output], dtype)
    return Case(case, flops, traffic, traffic, dtype)


def derivative(program: Callable[[Any, Any], Any], size: int, mode: str, of: str = "grad") -> Case:
    """Gradient or Hessian of program(xp, x) in float64, NumPy array in and out.

    mode is "eager", "compiled" (a warm call) or "first-call" (trace, compile and run).
    """

    def case(library: str) -> Call:
        x = np.random.default_rng(0).uniform(0.5, 1.5, size)
        if library == "autograd":
            import autograd
            import autograd.numpy

            return partial(getattr(autograd, of)(partial(program, autograd.numpy)), x)
        if library == "torch":
            import torch

            def call() -> Any:
                tx = torch.from_numpy(x).requires_grad_()
                if of == "hessian":
                    return torch.func.hessian(partial(program, torch))(tx.detach()).numpy()
                return torch.autograd.grad(program(torch, tx), tx)[0].numpy()

            return call
        module = import_jax() if library == "jax" else importlib.import_module("owl")
        xp, compile_ = (module.numpy, module.jit) if library == "jax" else (np, module.compile)

        def build() -> Callable[[np.ndarray], Any]:
            transformed = getattr(module, of)(lambda x: program(xp, x))
            return transformed if mode == "eager" else compile_(transformed)

        if mode == "first-call":
            return lambda: np.asarray(build()(x))
        built = build()
        return lambda: np.asarray(built(x))

    return Case(case)


def training_gradient(image: Shape, convs: Sequence[int], dense: Sequence[int]) -> Case:
    """Loss and weight gradients of a classifier: (3x3 conv, ReLU, 2x2 max pool)s, then dense."""

    def network(ops: Any, weights: Sequence[Any], x: Any, labels: Any) -> Any:
        convolve, flatten, relu, log_softmax = ops
        layers = list(zip(weights[::2], weights[1::2], strict=True))
        for kernel, bias in layers[: len(convs)]:
            x = convolve(x, kernel, bias)
        x = flatten(x)
        for matrix, bias in layers[len(convs) : -1]:
            x = relu(x @ matrix + bias)
        return -(labels * log_softmax(x @ layers[-1][0] + layers[-1][1])).sum() / image[0]

    channels = [image[-1], *convs]
    pixels = [math.prod(n >> depth for n in image[1:-1]) for depth in range(len(channels))]
    widths = [pixels[-1] * channels[-1], *dense]
    shapes = [*((3, 3, *pair) for pair in pairwise(channels)), *pairwise(widths)]

    def case(library: str) -> Call:
        weights = []
        for seed, shape in enumerate(shapes):
            weights += [normal(shape, seed=seed) / math.sqrt(math.prod(shape[:-1]))]
            weights += [normal(shape[-1:], seed=seed) / 10]
        x = normal(image)
        labels = np.eye(dense[-1], dtype="float32")[np.arange(image[0]) % dense[-1]]
        rows = lambda x: x.reshape(image[0], -1)  # noqa: E731
        if library == "owl":
            import owl
            from owl import maths as M

            def block(x: Any, k: Any, b: Any) -> Any:
                return M.max_pool2d(
                    M.relu(M.conv2d(x, k, (1, 1)) + b), (2, 2), (2, 2), padding="valid"
                )

            loss = partial(network, (block, rows, M.relu, M.log_softmax))
            return partial(owl.compile(owl.value_and_grad(loss)), weights, x, labels)
        if library == "jax":
            jax = import_jax()

            def block(x: Any, k: Any, b: Any) -> Any:
                y, window = jax.nn.relu(jax_conv(x, k, 1) + b), (1, 2, 2, 1)
                return jax.lax.reduce_window(y, -np.inf, jax.lax.max, window, window, "VALID")

            loss = partial(network, (block, rows, jax.nn.relu, jax.nn.log_softmax))
            return jitted(jax.value_and_grad(loss), weights, x, labels)
        import torch
        import torch.nn.functional as F

        tw = [torch_kernel(w, library) if w.ndim == 4 else torch.tensor(w) for w in weights]
        tw = [w.requires_grad_() for w in tw]
        tx, tlabels = torch_image(x, library), torch.tensor(labels)
        ops = (
            lambda x, k, b: F.max_pool2d(F.relu(F.conv2d(x, k, b, padding=1)), 2),
            lambda x: rows(x.movedim(1, -1)),
            F.relu,
            partial(F.log_softmax, dim=-1),
        )

        def call() -> Any:
            value = network(ops, tw, tx, tlabels)
            grads = torch.autograd.grad(value, tw)
            return value, [g.permute(2, 3, 1, 0) if g.ndim == 4 else g for g in grads]

        return call

    uses = pixels[:-1] + [1] * len(dense)
    forward = [2 * image[0] * n * math.prod(shape) for n, shape in zip(uses, shapes, strict=True)]
    return Case(case, 3 * sum(forward) - forward[0])  # the images need no gradient
