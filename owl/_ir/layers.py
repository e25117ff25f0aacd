"""Convolutions and products with their neighbours folded in. Only rewrites make these."""

from typing import Any

from owl._ir.vertex import GraphOnly
from owl._primitives import elementwise as ew
from owl._primitives.convolution import conv
from owl._primitives.linalg import swap
from owl._tracing.dispatch import PRIMITIVES
from owl._tracing.values import Spec, Value


class _Layer(GraphOnly):
    """Takes two operands and perhaps a bias. Outside the executor it runs as its parts."""

    def __call__(self, *operands: Value, **settings: Any) -> Value:
        (a, b, *bias), relu = operands, settings.pop("relu")
        y = self.linear_part(a, b, **settings)
        y = ew.add(y, *bias) if bias else y
        return ew.relu(y) if relu else y

    def linear_part(self, *operands: Any, **settings: Any) -> Value:
        raise NotImplementedError


class _ConvLayer(_Layer):
    def linear_part(self, x: Value, kernel: Value, **settings: Any) -> Value:
        return conv(x, kernel, **settings)

    def infer(self, x: Spec, kernel: Spec, *bias: Spec, relu: bool, **settings: Any) -> Spec:
        return _with_bias(conv.infer(x, kernel, **settings), bias)


class _ProductLayer(_Layer):
    def linear_part(self, a: Value, b: Value, *, transposed: tuple[bool, bool]) -> Value:
        pairs = zip((a, b), transposed, strict=True)
        return PRIMITIVES["matmul"](*(swap(x) if flag else x for x, flag in pairs))

    def infer(
        self, a: Spec, b: Spec, *bias: Spec, relu: bool, transposed: tuple[bool, bool]
    ) -> Spec:
        factors = [
            Spec((*x.shape[:-2], x.shape[-1], x.shape[-2]), x.dtype) if flag else x
            for x, flag in zip((a, b), transposed, strict=True)
        ]
        return _with_bias(PRIMITIVES["matmul"].infer(*factors), bias)


def _with_bias(y: Spec, bias: tuple[Spec, ...]) -> Spec:
    if [b.shape for b in bias] not in ([], [y.shape[-1:]]):
        raise ValueError(f"the bias must be one vector of {y.shape[-1]} elements")
    return y


conv_layer = _ConvLayer("conv_layer")
product_layer = _ProductLayer("product_layer")
