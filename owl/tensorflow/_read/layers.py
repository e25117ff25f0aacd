"""Translations of the operations on images: convolution, pooling, normalisation and resizing."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from owl._interchange import operations
from owl._interchange.operations import plain
from owl._primitives import elementwise as ew
from owl._primitives import layout, pooling
from owl._primitives.convolution import conv, conv_input, conv_kernel
from owl._primitives.resampling import linear_taps, resampled
from owl._tracing.values import FLOAT32, Computed, Shaped, Value, shape_of
from owl._util.settings import is_exact
from owl.backends._protocol import Shape
from owl.backends._window import Window
from owl.maths._geometry import sliding


class _Format:
    """Reads what an operation lays out by its ``data_format``, with the channels last."""

    def __init__(self, *, data_format: str = "NHWC", **attributes: Any) -> None:
        if "VECT" in data_format:
            raise ValueError(f"the data format {data_format} is not supported")
        self._channels_first, self._attributes = data_format[1] == "C", attributes

    def take(self, x: Value) -> Computed:
        return layout.move_axis(x, 1, -1) if self._channels_first else x

    def give(self, y: Value) -> Value:
        return layout.move_axis(y, -1, 1) if self._channels_first else y

    def reordered(self, per_axis: Sequence[Any]) -> tuple[Any, ...]:
        first, second, *rest = per_axis
        return (first, *rest, second) if self._channels_first else tuple(per_axis)

    def spatial(self, name: str, neutral: Any, per_axis: Sequence[Any] = ()) -> tuple[Any, ...]:
        batch, *spatial, channels = self.reordered(per_axis or self._attributes[name])
        if batch != neutral or channels != neutral:
            raise ValueError(f"{name} along the batch or the channels is not supported")
        return tuple(spatial)

    def window(self, image: Shape, size: Shape | None = None) -> Window:
        """Describe the window over an image whose channels are last."""
        size, padding = size or self.spatial("ksize", 1), self._attributes["padding"]
        if padding == "EXPLICIT":
            pads = self._attributes["explicit_paddings"]
            padding = self.spatial("padding", (0, 0), list(zip(pads[::2], pads[1::2], strict=True)))
        is_dilated = "dilations" in self._attributes
        dilation = self.spatial("dilations", 1) if is_dilated else (1,) * len(size)
        return sliding(image[1:-1], size, self.spatial("strides", 1), dilation, padding)

    def convolution(self, image: Shape, kernel: Shape) -> dict[str, Any]:
        """Return the settings of a convolution and of its adjoints."""
        window, groups = self.window(image, kernel[:-2]), image[-1] // max(kernel[-2], 1)
        return {"window": window, "groups": groups, "exact": is_exact()}


def _conv(x: Shaped, kernel: Shaped, **attributes: Any) -> Value:
    form = _Format(**attributes)
    x = form.take(x)
    return form.give(conv(x, kernel, **form.convolution(x.shape, kernel.shape)))


def _depthwise_conv(x: Shaped, kernel: Shaped, **attributes: Any) -> Value:
    *size, channels, multiplier = kernel.shape
    return _conv(x, layout.reshape(kernel, (*size, 1, channels * multiplier)), **attributes)


def _conv_input(sizes: Value, kernel: Shaped, dy: Value, **attributes: Any) -> Value:
    form, shape = _Format(**attributes), plain(sizes)
    # The sizes may be only the spatial ones.
    shape = form.reordered(shape) if len(shape) > 2 else (0, *shape, kernel.shape[-2])
    return form.give(conv_input(kernel, form.take(dy), **form.convolution(shape, kernel.shape)))


def _conv_kernel(x: Shaped, sizes: Value, dy: Value, **attributes: Any) -> Value:
    form, shape = _Format(**attributes), tuple(plain(sizes))
    x = form.take(x)
    return conv_kernel(x, form.take(dy), **form.convolution(x.shape, shape))


def _pool(primitive: Callable[..., Value]) -> Callable[..., Value]:
    def translation(x: Shaped, **attributes: Any) -> Value:
        form = _Format(**attributes)
        x = form.take(x)
        return form.give(primitive(x, window=form.window(x.shape)))

    return translation


def _max_pool_grad(x: Shaped, y: Value, dy: Value, **attributes: Any) -> Value:
    form = _Format(**attributes)
    x = form.take(x)
    return form.give(pooling.max_pool_spread(x, form.take(dy), window=form.window(x.shape)))


def _avg_pool_grad(sizes: Value, dy: Value, **attributes: Any) -> Value:
    form = _Format(**attributes)
    window = form.window(form.reordered(plain(sizes)))
    return form.give(pooling.avg_pool_spread(form.take(dy), window=window))


def _bias_add(x: Value, bias: Value, **attributes: Any) -> Value:
    form = _Format(**attributes)
    return form.give(ew.add(form.take(x), bias))


def _batch_norm(
    x: Value, scale: Value, offset: Value, mean: Value, variance: Value, **attributes: Any
) -> list[Value]:
    form = _Format(**attributes)
    y = operations.batch_norm(form.take(x), scale, offset, mean, variance, attributes["epsilon"])
    return [form.give(y), mean, variance]


def _in_blocks(move: Callable[[Value, int], Value]) -> Callable[..., Value]:
    def translation(x: Value, *, block_size: int, **attributes: Any) -> Value:
        form = _Format(**attributes)
        return form.give(move(form.take(x), block_size))

    return translation


def _places(x: Value, size: Value, align_corners: bool, half_pixel_centers: bool) -> dict[int, Any]:
    """Find where a resized image's cells lie along each axis, in TensorFlow's float32."""
    places = {}
    for axis, new in zip((1, 2), plain(size), strict=True):
        old, trim = shape_of(x)[axis], align_corners and new > 1
        step = np.float32(old - trim) / np.float32(new - trim)
        places[axis] = (np.arange(new, dtype=np.float32) + half_pixel_centers / 2) * step
    return places


def _nearest(
    x: Value, size: Value, *, align_corners: bool, half_pixel_centers: bool, **_: Any
) -> Value:
    for axis, places in reversed(_places(x, size, align_corners, half_pixel_centers).items()):
        cells = np.floor(places + align_corners / 2).astype(np.int64)
        x = operations.take(x, cells.clip(0, shape_of(x)[axis] - 1), axis)
    return x


def _bilinear(
    x: Value, size: Value, *, align_corners: bool, half_pixel_centers: bool, **_: Any
) -> Value:
    taps = {
        axis: linear_taps(shape_of(x)[axis], places - half_pixel_centers / 2)
        for axis, places in _places(x, size, align_corners, half_pixel_centers).items()
    }
    return resampled(layout.cast(x, FLOAT32), taps)


LAYERS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("AvgPool", "AvgPool3D"), _pool(pooling.avg_pool)),
    **dict.fromkeys(("AvgPoolGrad", "AvgPool3DGrad"), _avg_pool_grad),
    **dict.fromkeys(("Conv2D", "Conv3D"), _conv),
    **dict.fromkeys(("Conv2DBackpropFilter", "Conv3DBackpropFilterV2"), _conv_kernel),
    **dict.fromkeys(("Conv2DBackpropInput", "Conv3DBackpropInputV2"), _conv_input),
    **dict.fromkeys(("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"), _batch_norm),
    **dict.fromkeys(("MaxPool", "MaxPool3D"), _pool(pooling.max_pool)),
    "BiasAdd": _bias_add,
    "DepthToSpace": _in_blocks(operations.depth_to_space),
    "DepthwiseConv2dNative": _depthwise_conv,
    "MaxPoolGrad": _max_pool_grad,
    "ResizeBilinear": _bilinear,
    "ResizeNearestNeighbor": _nearest,
    "SpaceToDepth": _in_blocks(operations.space_to_depth),
}
