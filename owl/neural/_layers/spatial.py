"""Layers on signals, images and volumes, ``[batch, *spatial, channels]``."""

import functools
import math
import numbers
from collections.abc import Callable
from dataclasses import KW_ONLY, field
from typing import Any, ClassVar, TypeVar

import numpy as np

from owl import maths
from owl._util.ranges import COUNT, settle_flag
from owl.maths._geometry import Padding, Sizes, axis_names, per_axis
from owl.neural._layers.basic import channels_of
from owl.neural._layers.initialisers import glorot_uniform
from owl.neural._layers.interpolation import interpolated, interpolated_sequences
from owl.neural._layers.masks import blanked, spatial_average, spread
from owl.neural._layers.packing import enlarge, slide
from owl.neural._layers.scope import Initialiser, Layer, Scope
from owl.neural._layers.settings import OPTIONAL, settings
from owl.optimise._dtypes import cast

Kind = TypeVar("Kind", bound="type[_Windowed]")

_PADDING_DOC = """padding : str, int or sequence of pairs, optional
    ``"same"``, ``"valid"``, the cells on every side, or ``(before, after)`` for each axis.
    A window that slides along signals may also be ``"causal"``, and see no later step."""

_CONVOLUTION_DOC = f"""{{summary}}

Parameters
----------
filters : int
    The number of output channels.
size, stride : int or tuple of int
    The kernel's size, and its step: one, or one for each spatial axis.
{_PADDING_DOC}{{dilation}}
groups : int, optional
    The number of independent blocks of channels and of filters.
bias : bool, optional
    Whether there is a bias. It starts at 0.
initialiser : callable or float, optional
    Makes the kernel, ``[{{axes}}, channels / groups, filters]``, as for `Dense`.

Examples
--------
>>> layer = owl.neural.{{name}}(5, 3, stride=2)
>>> owl.neural.Sequential([layer], input_shape={{input_shape}}).output_shape
{{output_shape}}
"""
_DILATION_DOC = "\ndilation : int or tuple of int, optional\n    The step between a kernel's taps."

_POOLING_DOC = f"""{{summary}}

Parameters
----------
window : int or tuple of int
    The window's size: one, or one for each spatial axis.
stride : int or tuple of int, optional
    The step between windows; their size by default.
{_PADDING_DOC}

Examples
--------
>>> owl.neural.Sequential([owl.neural.{{name}}(2)], input_shape={{input_shape}}).output_shape
{{output_shape}}
"""


class _Windowed(Layer):
    _rank: ClassVar[int]
    _function: ClassVar[Callable[..., Any]]
    _doc: ClassVar[str]
    padding: Padding | int

    def _padding(self) -> Padding:
        if isinstance(self.padding, numbers.Integral | int):
            return [(self.padding, self.padding)] * self._rank
        return self.padding


def _computed_by(function: Callable[..., Any], rank: int) -> Callable[[Kind], Kind]:
    """Complete a layer of one rank, whose docstring is only a summary."""

    def complete(kind: Kind) -> Kind:
        kind._rank, kind._function = rank, staticmethod(function)
        kind.__doc__ = kind._doc.format(
            summary=kind.__doc__,
            name=kind.__name__,
            axes=axis_names(rank),
            input_shape=(8,) * rank + (5,),
            output_shape=(16 if issubclass(kind, _Transposed) else 4,) * rank + (5,),
            dilation=_DILATION_DOC if issubclass(kind, _Plain) else "",
        )
        return kind

    return complete


@settings
class _Convolution(_Windowed):
    _doc = _CONVOLUTION_DOC

    filters: int
    size: Sizes
    _: KW_ONLY  # or PyTorch's Conv2d(channels, filters, size) would pass for one with a stride
    stride: Sizes = 1
    padding: Padding | int = "same"
    groups: int = 1
    bias: bool = True
    initialiser: Initialiser = field(default=glorot_uniform, repr=False)

    def __post_init__(self) -> None:
        COUNT.settle(self, "filters", "groups")
        settle_flag(self, "bias")

    def forward(self, x: Any, scope: Scope) -> Any:
        channels = channels_of(x)
        if channels % self.groups:
            raise ValueError(f"groups is {self.groups}, but must divide the {channels} channels")
        shape = (*per_axis("size", self.size, self._rank), channels // self.groups, self.filters)
        kernel = scope.parameter("kernel", shape, self.initialiser)
        y = self._convolved(x, kernel, scope)
        return y + scope.parameter("bias", self.filters, 0) if self.bias else y

    def _convolved(self, x: Any, kernel: Any, scope: Scope) -> Any:
        raise NotImplementedError


@settings
class _Plain(_Convolution):
    _: KW_ONLY
    dilation: Sizes = 1

    def _convolved(self, x: Any, kernel: Any, scope: Scope) -> Any:
        dilation = per_axis("dilation", self.dilation, self._rank)

        def convolve(x: Any, padding: Padding, _: Any = None) -> Any:
            function = type(self)._function
            return function(x, kernel, self.stride, dilation, padding=padding, groups=self.groups)

        if scope.mask is None:
            return convolve(x, self._padding())
        geometry = kernel.shape[:-2], per_axis("stride", self.stride, self._rank), dilation
        y, scope.mask = slide(convolve, x, scope.mask, *geometry, self._padding())
        return y


class _Transposed(_Convolution):
    def _convolved(self, x: Any, kernel: Any, scope: Scope) -> Any:
        def convolve(x: Any) -> Any:
            function = type(self)._function
            return function(x, kernel, self.stride, padding=self._padding(), groups=self.groups)

        if scope.mask is None:
            return convolve(x)
        stride = per_axis("stride", self.stride, self._rank)[0]
        y, scope.mask = enlarge(convolve, x, scope.mask, stride)
        return y


@settings
class _Pooling(_Windowed):
    _doc = _POOLING_DOC

    window: Sizes
    stride: Sizes | None = None
    _: KW_ONLY
    padding: Padding | int = "valid"

    def forward(self, x: Any, scope: Scope) -> Any:
        stride = self.window if self.stride is None else self.stride
        pool = functools.partial(type(self)._function, window=self.window, stride=stride)
        if scope.mask is None:
            return pool(x, padding=self._padding())
        size, rank = per_axis("window", self.window, self._rank), self._rank
        padding = self._padding()
        if not isinstance(padding, str) and max(np.ravel(padding)[:2]) >= size[0]:
            raise ValueError(f"with padding {padding!r}, a window could hold only padding")
        geometry = size, per_axis("stride", stride, rank), (1,) * rank, padding
        y, scope.mask = slide(functools.partial(self._of_own_steps, pool), x, scope.mask, *geometry)
        return y

    @staticmethod
    def _of_own_steps(pool: Callable[..., Any], x: Any, padding: Padding, mask: Any) -> Any:
        raise NotImplementedError


class _MaxPooling(_Pooling):
    @staticmethod
    def _of_own_steps(pool: Callable[..., Any], x: Any, padding: Padding, mask: Any) -> Any:
        return pool(blanked(x, mask, -math.inf), padding=padding)


class _AvgPooling(_Pooling):
    @staticmethod
    def _of_own_steps(pool: Callable[..., Any], x: Any, padding: Padding, mask: Any) -> Any:
        flags = np.broadcast_to(cast(spread(mask, x), x.dtype), (*x.shape[:-1], 1))
        share = pool(flags, padding=padding)
        return pool(x, padding=padding) / maths.where(share > 0, share, 1)


@_computed_by(maths.dilated_conv1d, 1)
class Conv1d(_Plain):
    """Convolve signals, as `owl.maths.conv1d` does, and add a bias."""


@_computed_by(maths.dilated_conv2d, 2)
class Conv2d(_Plain):
    """Convolve images, as `owl.maths.conv2d` does, and add a bias."""


@_computed_by(maths.dilated_conv3d, 3)
class Conv3d(_Plain):
    """Convolve volumes, as `owl.maths.conv3d` does, and add a bias."""


@_computed_by(maths.transpose_conv1d, 1)
class TransposeConv1d(_Transposed):
    """Enlarge signals, as `owl.maths.transpose_conv1d` does, and add a bias."""


@_computed_by(maths.transpose_conv2d, 2)
class TransposeConv2d(_Transposed):
    """Enlarge images, as `owl.maths.transpose_conv2d` does, and add a bias."""


@_computed_by(maths.transpose_conv3d, 3)
class TransposeConv3d(_Transposed):
    """Enlarge volumes, as `owl.maths.transpose_conv3d` does, and add a bias."""


@_computed_by(maths.max_pool1d, 1)
class MaxPool1d(_MaxPooling):
    """Take the maximum of each window of a signal."""


@_computed_by(maths.max_pool2d, 2)
class MaxPool2d(_MaxPooling):
    """Take the maximum of each window of an image."""


@_computed_by(maths.max_pool3d, 3)
class MaxPool3d(_MaxPooling):
    """Take the maximum of each window of a volume."""


@_computed_by(maths.avg_pool1d, 1)
class AvgPool1d(_AvgPooling):
    """Average each window of a signal. Padding doesn't count."""


@_computed_by(maths.avg_pool2d, 2)
class AvgPool2d(_AvgPooling):
    """Average each window of an image. Padding doesn't count."""


@_computed_by(maths.avg_pool3d, 3)
class AvgPool3d(_AvgPooling):
    """Average each window of a volume. Padding doesn't count."""


def _spatial_axes(x: Any) -> tuple[int, ...]:
    if x.ndim < 3:
        raise ValueError(f"x has shape {x.shape}, but must be [batch, *spatial, channels]")
    return tuple(range(1, x.ndim - 1))


@settings
class GlobalAvgPool(Layer):
    """Average each channel over all the spatial axes, except for padding.

    Examples
    --------
    >>> owl.neural.Sequential([owl.neural.GlobalAvgPool()], input_shape=(8, 8, 5)).output_shape
    (5,)
    """

    def forward(self, x: Any, scope: Scope) -> Any:
        _spatial_axes(x)
        return spatial_average(x, scope.mask)


@settings
class GlobalMaxPool(Layer):
    """Take each channel's maximum over all the spatial axes, except for padding.

    Examples
    --------
    >>> owl.neural.Sequential([owl.neural.GlobalMaxPool()], input_shape=(8, 5)).output_shape
    (5,)
    """

    def forward(self, x: Any, scope: Scope) -> Any:
        axes, mask = _spatial_axes(x), scope.mask
        y = maths.max(blanked(x, mask, -math.inf), axes)
        return y if mask is None else maths.where(mask.any(1, keepdims=True), y, 0)


@settings
class Upsample(Layer):
    """Enlarge the spatial axes, however many there are, by repeating or interpolating the cells.

    Parameters
    ----------
    factor : int or tuple of int, optional
        How many cells each becomes: one number, or one for each spatial axis.
    mode : {"nearest", "linear"}, optional
        ``"linear"``, or ``"bilinear"``, interpolates between the cells' centres, as PyTorch does
        with ``align_corners=False``.

    Examples
    --------
    >>> owl.neural.Sequential([owl.neural.Upsample(2)], input_shape=(8, 8, 5)).output_shape
    (16, 16, 5)
    """

    factor: Sizes = 2
    mode: str = field(default="nearest", metadata=OPTIONAL)

    def __post_init__(self) -> None:
        if self.mode not in ("nearest", "linear", "bilinear"):
            raise ValueError(f"mode must be 'nearest', 'linear' or 'bilinear', not {self.mode!r}")

    def forward(self, x: Any, scope: Scope) -> Any:
        factors = per_axis("factor", self.factor, len(_spatial_axes(x)))
        if self.mode != "nearest":
            if scope.mask is None:
                return interpolated(x, factors)
            y, scope.mask = interpolated_sequences(x, scope.mask, factors)
            return y
        if scope.mask is not None and factors[0] > 1:
            scope.mask = maths.repeat(scope.mask, (1, factors[0]))
        return maths.repeat(x, (1, *factors, 1))
