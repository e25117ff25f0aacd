"""The 27 convolutions: three kinds, in three ranks, each with its two backward passes."""

import inspect
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from owl._handle.operands import as_inexact
from owl._primitives import layout
from owl._primitives.convolution import conv, conv_input, conv_kernel
from owl._tracing.values import Shaped, Value, shape_of
from owl._util.settings import is_exact
from owl.backends._protocol import Shape
from owl.backends._window import Window
from owl.maths import _geometry
from owl.maths._boundary import Operand, named
from owl.maths._geometry import Padding, Sizes

Function = Callable[..., Operand]


class _Layer(NamedTuple):
    """One call's checked arguments."""

    x: Shaped
    kernel: Shaped
    window: Window
    groups: int
    transposed: bool

    @property
    def output_shape(self) -> Shape:
        spatial = self.window.extent if self.transposed else self.window.output
        return (self.x.shape[0], *spatial, self.kernel.shape[-1])

    def output(self) -> Value:
        if self.transposed:
            return self._run(conv_input, _swap_channels(self.kernel, self.groups), self.x)
        return self._run(conv, self.x, self.kernel)

    def input_adjoint(self, dy: Value) -> Value:
        if self.transposed:
            return self._run(conv, dy, _swap_channels(self.kernel, self.groups))
        return self._run(conv_input, self.kernel, dy)

    def kernel_adjoint(self, dy: Value) -> Value:
        if self.transposed:
            return _swap_channels(self._run(conv_kernel, dy, self.x), self.groups)
        return self._run(conv_kernel, self.x, dy)

    def _run(self, primitive: Callable[..., Value], *operands: Value) -> Value:
        return primitive(*operands, window=self.window, groups=self.groups, exact=is_exact())


def _swap_channels(kernel: Value, groups: int) -> Value:
    """Exchange each group's input and output channels."""
    *spatial, inputs, outputs = shape_of(kernel)
    front = range(len(spatial))
    grouped = layout.reshape(kernel, (*spatial, inputs, groups, outputs // groups))
    swapped = layout.transpose(grouped, (*front, len(front) + 2, len(front) + 1, len(front)))
    return layout.reshape(swapped, (*spatial, outputs // groups, groups * inputs))


class _Kind(NamedTuple):
    rank: int
    transposed: bool = False

    def layer(
        self, x: Shaped, kernel: Shaped, stride: Sizes, rate: Sizes, padding: Padding, groups: int
    ) -> _Layer:
        extent = _geometry.spatial_shape("x", shape_of(x), self.rank)
        *size, inputs, outputs = self._kernel_shape(kernel)
        groups, channels = operator.index(groups), x.shape[-1]
        if groups < 1 or outputs % groups:
            raise ValueError(f"groups is {groups}, but must divide the kernel's {outputs} filters")
        if channels != inputs * groups:
            raise ValueError(
                f"x has {channels} channels but the kernel expects {inputs * groups}; x is read as "
                "[batch, *spatial, channels] and the kernel as [*spatial, in / groups, out]"
            )
        steps = _geometry.per_axis("stride", stride, self.rank)
        if self.transposed:
            window = _geometry.transposed(extent, tuple(size), steps, padding)
        else:
            gaps = _geometry.per_axis("rate", rate, self.rank)
            window = _geometry.sliding(extent, tuple(size), steps, gaps, padding)
        return _Layer(x, kernel, window, groups, self.transposed)

    def _kernel_shape(self, kernel: Value) -> Shape:
        shape = shape_of(kernel)
        if len(shape) != self.rank + 2 or 0 in shape[:-2]:
            raise ValueError(
                f"the kernel has shape {shape}, but must be [*spatial, in, out] with "
                f"{self.rank} spatial axes, none of them empty"
            )
        return shape

    def forward(
        self, x: Operand, kernel: Operand, stride: Sizes, rate: Sizes, padding: Padding, groups: int
    ) -> Value:
        return self.layer(as_inexact(x), as_inexact(kernel), stride, rate, padding, groups).output()

    def backward(
        self,
        adjoint: Callable[[_Layer, Value], Value],
        operands: tuple[Operand, Operand, Operand],
        stride: Sizes,
        rate: Sizes,
        padding: Padding | None,
        groups: int,
    ) -> Value:
        x, kernel, dy = map(as_inexact, operands)
        dy = layout.cast(dy, conv.operand_dtypes((x, kernel, dy))[0])
        expected: list[str] = []
        for choice in ("same", "valid") if padding is None else (padding,):
            try:
                layer = self.layer(x, kernel, stride, rate, choice, groups)
            except ValueError:
                if not expected:
                    raise
                break  # the window fits only with padding
            if layer.output_shape == shape_of(dy):
                return adjoint(layer, dy)
            expected.append(f"{layer.output_shape} for padding {choice!r}")
        hint = "; for any other padding, pass padding=" if padding is None else ""
        raise ValueError(
            f"dy has shape {shape_of(dy)}, but must have {' or '.join(expected)}{hint}"
        )


_PARAMETERS = {
    "x": "array_like\n    The input, ``[batch, {axes}, channels]``.",
    "kernel": "array_like\n    The weights, ``[{axes}, channels / groups, filters]``.",
    "stride": "int or tuple of int\n    The step between outputs: one, or one per spatial axis.",
    "rate": "int or tuple of int\n    The step between the kernel's taps, likewise.",
    "dy": "array_like\n    The adjoint of the output.",
    "padding": "str or sequence of pairs, optional\n"
    '    ``"same"``, ``"valid"``, or ``(before, after)`` for each spatial axis.{causal}{inferred}',
    "groups": "int, optional\n    The number of independent blocks of channels and of filters.",
}


def _publish(name: str, rank: int, summary: str, result: str, function: Function) -> Function:
    parameters = inspect.signature(function).parameters
    listed = "\n".join(f"{parameter} : {_PARAMETERS[parameter]}" for parameter in parameters)
    doc = (
        f"{summary}\n\nParameters\n----------\n{listed}\n\nReturns\n-------\narray\n    {result}\n"
    )
    inferred = "\n    By default it is same or valid, as dy's shape says." * ("dy" in parameters)
    has_causal = rank == 1 and not name.startswith("transpose")
    causal = (
        '\n    ``"causal"`` pads only the front, so that no output sees a later cell.' * has_causal
    )
    doc = doc.format(axes=_geometry.axis_names(rank), causal=causal, inferred=inferred)
    return named(name, doc, function)


def _family(prefix: str, rank: int, summary: str) -> tuple[Function, Function, Function]:
    """Make a convolution and its two backward passes."""
    kind, name = _Kind(rank, transposed=prefix == "transpose_"), f"{prefix}conv{rank}d"
    forward, backward = (_with_rate if prefix == "dilated_" else _without_rate)(kind)
    adjoint = f"Compute the adjoint of the {{}} of `{name}`, given that of its output."
    return (
        _publish(name, rank, summary, "The output, ``[batch, {axes}, filters]``.", forward),
        _publish(
            f"{name}_backward_input",
            rank,
            adjoint.format("input"),
            "Shaped like x.",
            backward(_Layer.input_adjoint),
        ),
        _publish(
            f"{name}_backward_kernel",
            rank,
            adjoint.format("kernel"),
            "Shaped like the kernel.",
            backward(_Layer.kernel_adjoint),
        ),
    )


def _without_rate(kind: _Kind) -> tuple[Function, Callable[[Any], Function]]:
    def forward(
        x: Operand,
        kernel: Operand,
        stride: Sizes = 1,
        *,
        padding: Padding = "same",
        groups: int = 1,
    ) -> Operand:
        return kind.forward(x, kernel, stride, 1, padding, groups)

    def backward(adjoint: Callable[[_Layer, Value], Value]) -> Function:
        def function(
            x: Operand,
            kernel: Operand,
            stride: Sizes,
            dy: Operand,
            *,
            padding: Padding | None = None,
            groups: int = 1,
        ) -> Operand:
            return kind.backward(adjoint, (x, kernel, dy), stride, 1, padding, groups)

        return function

    return forward, backward


def _with_rate(kind: _Kind) -> tuple[Function, Callable[[Any], Function]]:
    def forward(
        x: Operand,
        kernel: Operand,
        stride: Sizes,
        rate: Sizes,
        *,
        padding: Padding = "same",
        groups: int = 1,
    ) -> Operand:
        return kind.forward(x, kernel, stride, rate, padding, groups)

    def backward(adjoint: Callable[[_Layer, Value], Value]) -> Function:
        def function(
            x: Operand,
            kernel: Operand,
            stride: Sizes,
            rate: Sizes,
            dy: Operand,
            *,
            padding: Padding | None = None,
            groups: int = 1,
        ) -> Operand:
            return kind.backward(adjoint, (x, kernel, dy), stride, rate, padding, groups)

        return function

    return forward, backward


_PLAIN = "Slide a kernel over the input, without flipping it."
_DILATED = "Slide a kernel with gaps between its taps over the input."
_TRANSPOSED = "Add a scaled copy of the kernel to the output for each input cell, `stride` apart."

conv1d, conv1d_backward_input, conv1d_backward_kernel = _family("", 1, _PLAIN)
conv2d, conv2d_backward_input, conv2d_backward_kernel = _family("", 2, _PLAIN)
conv3d, conv3d_backward_input, conv3d_backward_kernel = _family("", 3, _PLAIN)
dilated_conv1d, dilated_conv1d_backward_input, dilated_conv1d_backward_kernel = _family(
    "dilated_", 1, _DILATED
)
dilated_conv2d, dilated_conv2d_backward_input, dilated_conv2d_backward_kernel = _family(
    "dilated_", 2, _DILATED
)
dilated_conv3d, dilated_conv3d_backward_input, dilated_conv3d_backward_kernel = _family(
    "dilated_", 3, _DILATED
)
transpose_conv1d, transpose_conv1d_backward_input, transpose_conv1d_backward_kernel = _family(
    "transpose_", 1, _TRANSPOSED
)
transpose_conv2d, transpose_conv2d_backward_input, transpose_conv2d_backward_kernel = _family(
    "transpose_", 2, _TRANSPOSED
)
transpose_conv3d, transpose_conv3d_backward_input, transpose_conv3d_backward_kernel = _family(
    "transpose_", 3, _TRANSPOSED
)
