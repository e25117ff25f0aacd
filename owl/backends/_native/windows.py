"""Convolution and pooling: present every rank to the kernels as three spatial axes."""

import itertools
import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from owl._core.conv import convolution, depthwise, pool, winograd
from owl._core.runtime.job import Job
from owl._util.settings import is_exact
from owl.backends._native.emitter import Emitter
from owl.backends._native.layout import Array
from owl.backends._native.products import multiply_into
from owl.backends._protocol import Kernel, Shape
from owl.backends._window import Window

_FEWEST_COLUMNS = 16  # fewer filters may be better off with pixels or channels in the lanes
_FEWEST_DEPTHWISE = 4  # channels. With fewer, a vector had better hold pixels.


@lru_cache
def _in_3d(window: Window) -> Window:
    lacking = 3 - len(window.size)
    padded = Window._make((1,) * lacking + field for field in window)
    return padded._replace(before=(0,) * lacking + window.before)


def _volume(image: Array) -> Array:
    return image[(slice(None),) + (None,) * (5 - image.ndim)]


def _grouped(kernel: Array, groups: int) -> Array:
    lacking = (1,) * (5 - kernel.ndim)
    return kernel.reshape(*lacking, *kernel.shape[:-1], groups, kernel.shape[-1] // groups)


def _is_depthwise(kernel: Array) -> bool:
    channels, groups, filters = kernel.shape[3:]
    return bool(channels == filters == 1 and groups >= _FEWEST_DEPTHWISE)


def _is_product(x: Array, kernel: Array, y: Array, stride: Shape, _: Shape, before: Shape) -> bool:
    """Tell whether a layer just multiplies a matrix of pixels, for which a product is quicker."""
    size, (groups, filters) = kernel.shape[:3], kernel.shape[4:]
    is_pointwise = {*size, *stride, groups} == {1} and not any(before)
    is_dense = x.flags.c_contiguous and y.flags.c_contiguous and x.shape[:-1] == y.shape[:-1]
    return is_pointwise and is_dense and filters >= _FEWEST_COLUMNS


def _by_channel(emitter: Emitter, x: Array) -> Array:
    return x if x.strides[-1] == x.itemsize else emitter.copy(x)


def _convolve(
    emitter: Emitter, x: Array, kernel: Array, y: Array, exact: bool, *details: Any
) -> None:
    """Run the job that suits a layer. The details are as ``convolution.convolve`` takes them."""
    if _is_depthwise(kernel):
        x, kernel = _by_channel(emitter, x), _by_channel(emitter, kernel[..., 0, :, 0])
        emitter.run(depthwise.convolve(x, kernel, y, *details))
        return
    if _is_product(x, kernel, y, *details[:3]):
        rows, results = (array.reshape(1, -1, array.shape[-1]) for array in (x, y))
        multiply_into(emitter, rows, kernel[0, 0, :, :, 0], results, *details[3:])
        return
    job = convolution.convolve(x, kernel, y, *details)
    copies = emitter.packed_copies(job.arrays[1])
    if not (exact or is_exact()):
        job = winograd.cheapest_convolution(job, copies is not None)
    if copies is not None:
        job.pack_once(copies)
    emitter.run(job)


def _conv(
    emitter: Emitter,
    x: Array,
    kernel: Array,
    bias: Array | None = None,
    *,
    window: Window,
    groups: int,
    exact: bool = False,
    relu: bool = False,
) -> Array:
    shape = (x.shape[0], *window.output, kernel.shape[-1])
    if 0 in shape or x.size == 0:
        return emitter.zeros(shape, x.dtype)
    y, w = emitter.empty(shape, x.dtype), _in_3d(window)
    arrays = _volume(x), _grouped(kernel, groups), _volume(y)
    _convolve(emitter, *arrays, exact, w.stride, w.dilation, w.before, bias, relu)
    return y


def _conv_kernel(
    emitter: Emitter, x: Array, dy: Array, *, window: Window, groups: int, exact: bool = False
) -> Array:
    shape = (*window.size, x.shape[-1] // groups, dy.shape[-1])
    if x.size == 0 or dy.size == 0:
        return emitter.zeros(shape, x.dtype)
    out, w = emitter.empty(shape, x.dtype), _in_3d(window)
    x, dy, kernel = _volume(x), _volume(dy), _grouped(out, groups)
    if _is_depthwise(kernel):
        arrays = _by_channel(emitter, x), _by_channel(emitter, dy), kernel[..., 0, :, 0]
        emitter.run(depthwise.kernel_gradient(*arrays, w.stride, w.dilation, w.before))
        return out
    job = convolution.kernel_gradient(x, dy, kernel, w.stride, w.dilation, w.before)
    emitter.run(job if exact or is_exact() else winograd.cheapest_kernel_gradient(job))
    return out


class _Phase(NamedTuple):
    """The cells along an axis that lie a whole stride apart, and the taps that reach them.

    Their adjoint is a convolution of dy, at stride 1, with those taps in reverse.
    """

    cells: slice
    taps: slice
    dilation: int
    before: int


def _phases(extent: int, size: int, stride: int, dilation: int, before: int) -> list[_Phase]:
    common = math.gcd(stride, dilation)
    period = stride // common  # taps this far apart reach the same cells
    phases = []
    for last_tap in range(max(0, size - period), size):
        lag, first_cell = divmod(last_tap * dilation - before, stride)
        if first_cell < extent:
            cells, taps = slice(first_cell, None, stride), slice(last_tap, None, -period)
            phases.append(_Phase(cells, taps, dilation // common, lag))
    return phases


@lru_cache
def _phases_in_3d(window: Window) -> tuple[list[tuple[Any, ...]], bool]:
    """List each phase's fields along the three axes, and tell whether they reach every cell."""
    w = _in_3d(window)
    phases = list(map(_phases, w.extent, w.size, w.stride, w.dilation, w.before))
    reaches_all = list(map(len, phases)) == list(map(min, w.stride, w.extent))
    return [tuple(zip(*phase, strict=True)) for phase in itertools.product(*phases)], reaches_all


def _conv_input(
    emitter: Emitter, kernel: Array, dy: Array, *, window: Window, groups: int, exact: bool = False
) -> Array:
    shape = (dy.shape[0], *window.extent, kernel.shape[-2] * groups)
    if 0 in shape or dy.size == 0:
        return emitter.zeros(shape, dy.dtype)
    phases, reaches_all = _phases_in_3d(window)
    dx = emitter.empty(shape, dy.dtype) if reaches_all else emitter.zeros(shape, dy.dtype)
    backwards = _grouped(kernel, groups).swapaxes(3, 5)
    for cells, taps, dilation, before in phases:
        arrays = _volume(dy), backwards[taps], _volume(dx)[:, *cells]
        _convolve(emitter, *arrays, exact, (1, 1, 1), dilation, before)
    return dx


def _run_pooling(
    emitter: Emitter,
    plan: Callable[..., Job],
    source: Array,
    x: Array | None,
    spatial: Shape,
    window: Window,
) -> Array:
    shape = (source.shape[0], *spatial, source.shape[-1])
    if source.size == 0 or 0 in shape:
        return emitter.zeros(shape, source.dtype)
    out, w = emitter.empty(shape, source.dtype), _in_3d(window)
    dense = _volume(emitter.contiguous(source))
    decider = None if x is None else dense if x is source else _volume(emitter.contiguous(x))
    emitter.run(plan(dense, _volume(out), decider, w.size, w.stride, w.before))
    return out


def _pool(emitter: Emitter, x: Array | None, fine: Array, window: Window) -> Array:
    return _run_pooling(emitter, pool.pool, fine, x, window.output, window)


def _spread(emitter: Emitter, x: Array | None, coarse: Array, window: Window) -> Array:
    return _run_pooling(emitter, pool.spread, coarse, x, window.extent, window)


KERNELS: dict[str, Kernel] = {
    "conv": _conv,
    "conv_input": _conv_input,
    "conv_kernel": _conv_kernel,
    "max_pool": lambda emitter, x, window: _pool(emitter, x, x, window),
    "max_pool_select": _pool,
    "max_pool_spread": _spread,
    "avg_pool": lambda emitter, x, window: _pool(emitter, None, x, window),
    "avg_pool_spread": lambda emitter, dy, window: _spread(emitter, None, dy, window),
}
