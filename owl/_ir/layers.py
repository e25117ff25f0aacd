"""Convolutions and products with their neighbours folded in. Only rewrites make these."""

from typing import Any, NamedTuple

from owl._ir.vertex import GraphOnly, Vertex
from owl._primitives import elementwise as ew
from owl._primitives.convolution import conv
from owl._primitives.linalg import swap
from owl._tracing.dispatch import PRIMITIVES, Primitive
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


class _PanelProduct(Primitive):
    """A product with a matrix that is cut into panels of columns. The last one may be padded."""

    def __init__(self) -> None:
        self.name = "panel_product"  # in no table, as no file may hold it

    def infer(self, a: Spec, panels: Spec, *, columns: int) -> Spec:
        return Spec((a.shape[0], columns), a.dtype)


class Factor(NamedTuple):
    """A matrix in a product: a vertex, or its transpose."""

    vertex: Vertex
    is_swapped: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return self.vertex.shape[:: -1 if self.is_swapped else 1]

    @property
    def swapped(self) -> "Factor":
        return Factor(self.vertex, not self.is_swapped)

    def matrix(self) -> Any:
        return swap(self.vertex) if self.is_swapped else self.vertex


def factors_of(vertex: Vertex) -> list[Factor]:
    """List the factors of a vertex, if it multiplies two real matrices that aren't empty."""
    if vertex.primitive.name not in ("matmul", "product_layer") or vertex.dtype.kind != "f":
        return []
    factors = list(map(Factor, vertex.inputs, vertex.settings.get("transposed", (False, False))))
    return factors if all(len(x.shape) == 2 and x.vertex.size for x in factors) else []


def _with_bias(y: Spec, bias: tuple[Spec, ...]) -> Spec:
    if [b.shape for b in bias] not in ([], [y.shape[-1:]]):
        raise ValueError(f"the bias must be one vector of {y.shape[-1]} elements")
    return y


conv_layer = _ConvLayer("conv_layer")
product_layer = _ProductLayer("product_layer")
panel_product = _PanelProduct()
