"""The rewrites. Each keeps the behaviour of inf and NaN, and says whether rounding can change."""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import cache, reduce
from typing import Any

import numpy as np

from owl._compiler.rewrites import (
    clipping,
    complex_parts,
    embeddings,
    gaussians,
    normalising,
    stencils,
    transposes,
)
from owl._compiler.rewrites.attention import with_fused_attention
from owl._compiler.rewrites.rewriter import Rewriter, Rule, Rules, number_in, rewritten
from owl._ir.layers import conv_layer, product_layer
from owl._ir.vertex import CONSTANT, Subgraph, Vertex
from owl._primitives import elementwise as ew
from owl._primitives import layout, pooling
from owl._primitives.indexing import assemble, take_slice, update_slice
from owl._tracing.dispatch import PRIMITIVES
from owl._tracing.values import BOOL, FLOAT32, FLOAT64, Computed, Value

_LARGEST_MULTIPLIED_POWER = 16

_ALGEBRA: dict[str, list[Rule]] = defaultdict(list)
_TO_RUN: dict[str, list[Rule]] = defaultdict(list)
_LAYERS: dict[str, list[Rule]] = defaultdict(list)


def optimised(subgraph: Subgraph, *, to_run: bool = False) -> Subgraph:
    """Apply the rewrites. Some are only for a subgraph that is `to_run`, not to be replayed."""
    if transposes.has_transposed_windows(subgraph):
        subgraph = transposes.reordered(rewritten(subgraph, _ALGEBRA))
    subgraph = rewritten(subgraph, _every_rule() if to_run else _ALGEBRA)
    # These must know which values nothing else uses, so they wait for the rest to settle.
    if any(vertex.primitive.name in ("conv", "matmul") for vertex in subgraph.body):
        subgraph = with_fused_attention(subgraph) if to_run else subgraph
        subgraph = rewritten(subgraph, _LAYERS, count_uses=True)
    return subgraph


@cache
def _every_rule() -> Rules:
    rules = defaultdict(list, {x: _ALGEBRA[x] + _TO_RUN[x] for x in _ALGEBRA | _TO_RUN})
    for module in (clipping, complex_parts, embeddings, gaussians, normalising, stencils):
        for name, rule in module.RULES.items():
            rules[name].append(rule)
    return rules


def _rewrites(rules: dict[str, list[Rule]], *names: str) -> Callable[[Rule], Rule]:
    def enter(rule: Rule) -> Rule:
        for name in names:
            rules[name].append(rule)
        return rule

    return enter


def _as(result: Vertex, x: Value) -> Value:
    """Give x the shape of a result, and its strength if it has some."""
    return layout.broadcast_to(x if result.weak else layout.cast(x, result.dtype), result.shape)


@_rewrites(_ALGEBRA, "mul", "chain", "slope_product")
def drop_factor_of_one(vertex: Vertex) -> Value | None:
    """Replace x * 1 by x. Exact, whereas x * 0 must stay: it is NaN for an infinite x."""
    a, b = vertex.inputs
    if b.primitive is CONSTANT and number_in(b) == 1:
        return _as(vertex, a)
    return _as(vertex, b) if a.primitive is CONSTANT and number_in(a) == 1 else None


@_rewrites(_ALGEBRA, "div", "pow")
def drop_divisor_or_exponent_of_one(vertex: Vertex) -> Value | None:
    """Replace x / 1 and x ** 1 by x. Exact."""
    a, b = vertex.inputs
    return _as(vertex, a) if number_in(b) == 1 else None


@_rewrites(_TO_RUN, "div")
def multiply_by_exact_reciprocal(vertex: Vertex) -> Value | None:
    """Replace a division by a modest power of two by a product, which is quicker. Exact."""
    a, b = vertex.inputs
    fraction, exponent = math.frexp(number_in(b) or 0)
    is_exact = abs(fraction) == 0.5 and abs(exponent) < 100
    return _as(vertex, ew.mul(a, 1 / float(number_in(b)))) if is_exact and a.shape else None


@_rewrites(_TO_RUN, "mul")
def merge_exact_factors(vertex: Vertex) -> Value | None:
    """Replace x * a * b by one product, if a is a power of two or b is -1. Exact.

    Neither may be below 1 in size, as the two forms could then overflow or underflow differently.
    """
    scaled, b = _as_multiple(vertex)
    x, a = _as_multiple(scaled) if b and scaled.primitive is ew.mul else (scaled, 0.0)
    is_exact = min(abs(a), abs(b)) >= 1 and (abs(math.frexp(a)[0]) == 0.5 or b == -1)
    return _as(vertex, ew.mul(x, a * b)) if is_exact and abs(a * b) < 2**100 and x.shape else None


def _as_multiple(product: Vertex) -> tuple[Vertex, float]:
    """Split a product into a vertex and a constant factor, which is 0 if there is none."""
    a, b = product.inputs
    return (a, float(number)) if (number := number_in(b)) else (b, float(number_in(a) or 0))


@_rewrites(_TO_RUN, "mul")
def scale_within_transform(vertex: Vertex) -> Value | None:
    """Have a Fourier transform normalise its own result, as NumPy's does. Exact for what is finite.

    Any other factor stays outside, as the plain transform may well have further uses.
    """
    y, factor = vertex.inputs
    if y.primitive.name not in ("fft", "irfft") or "scale" in y.settings or not y.size:
        return None
    n = y.shape[y.settings.get("axis", -1)]
    is_number = factor.primitive is CONSTANT and factor.weak
    if not is_number or factor.value not in (1 / n, 1 / n**0.5):
        return None
    return y.primitive(*y.inputs, **y.settings, scale=factor.value.real)


@_rewrites(_ALGEBRA, "pow")
def multiply_out_small_power(vertex: Vertex) -> Value | None:
    """Use products and a root for a small whole or half exponent. Rounding grows with it."""
    x: Value
    x, exponent = vertex.inputs
    number = number_in(exponent)
    if not number or abs(number) > _LARGEST_MULTIPLIED_POWER or 2 * number % 1:
        return None
    factors = []
    if number % 1:  # pow takes -0 and -inf to be positive here
        x = ew.where(ew.equal(x, -math.inf), math.inf, ew.add(x, 0.0))
        factors.append(ew.sqrt(x) if number > 0 else ew.div(1, ew.sqrt(x)))
    square = x if number > 0 else ew.div(1, x)
    for bit in reversed(f"{int(abs(number)):b}"):
        factors += [square] * int(bit)
        square = ew.sqr(square)
    return _as(vertex, reduce(ew.mul, factors))


@_rewrites(_ALGEBRA, "sub")
def drop_subtracted_zero(vertex: Vertex) -> Value | None:
    """Replace x - 0 by x. Exact, whereas x + 0 must stay: it turns -0 into 0."""
    a, b = vertex.inputs
    number = number_in(b)
    return _as(vertex, a) if number == 0 and math.copysign(1, number) > 0 else None


@_rewrites(_ALGEBRA, "neg")
def cancel_negations(vertex: Vertex) -> Value | None:
    """Replace -(-x) by x. Exact."""
    (x,) = vertex.inputs
    return x.inputs[0] if x.primitive is ew.neg else None


@_rewrites(_TO_RUN, "varying")
def drop_mark(vertex: Vertex) -> Value:
    """Drop what only marks a value as varying. Exact."""
    return vertex.inputs[0]


@_rewrites(_ALGEBRA, "chain")
@_rewrites(_TO_RUN, "slope_product")
def multiply_by_regular_slope(vertex: Vertex) -> Value | None:
    """Use the plain product where one factor is a finite constant other than 0. Exact."""
    for factor in vertex.inputs:
        if factor.primitive is CONSTANT and (number := number_in(factor)) and math.isfinite(number):
            return ew.mul(*vertex.inputs)
    return None


@_rewrites(_TO_RUN, "add", "chain", "div", "mul", "slope_product", "sub")
def leave_broadcast_to_operation(vertex: Vertex) -> Value | None:
    """Drop an operand's broadcast, which hides that it repeats a row's or a column's sum. Exact."""
    a, b = vertex.inputs
    if a.primitive.name == "broadcast_to" and a.inputs[0].size > 1 and b.shape == vertex.shape:
        return vertex.primitive(a.inputs[0], b)
    if b.primitive.name == "broadcast_to" and b.inputs[0].size > 1 and a.shape == vertex.shape:
        return vertex.primitive(a, b.inputs[0])
    return None


@_rewrites(_TO_RUN, "max", "min")
def reduce_mask_as_floats(vertex: Vertex) -> Value | None:
    """Find whether any or all of a mask holds with the kernels of floats. Exact."""
    (mask,) = vertex.inputs
    if mask.dtype != BOOL:
        return None
    return ew.equal(vertex.primitive(layout.cast(mask, FLOAT32), **vertex.settings), 1)


@_rewrites(_TO_RUN, "sum")
def count_mask_as_floats(vertex: Vertex) -> Value | None:
    """Count what is true in a mask with the kernels of floats. Exact."""
    (ones,) = vertex.inputs
    if vertex.dtype.kind != "i" or ones.primitive.name != "cast" or ones.inputs[0].dtype != BOOL:
        return None
    count = vertex.primitive(layout.cast(ones.inputs[0], FLOAT64), **vertex.settings)
    return layout.cast(count, vertex.dtype)


@_rewrites(_TO_RUN, "scipy_polygamma")
def reflect_digamma(vertex: Vertex) -> Value | None:
    """Compute gammaln's slope by SciPy's psi, which a chain can call. Rounding changes below 0."""
    order, x = vertex.inputs
    if order.primitive is not CONSTANT or order.shape or order.value or x.dtype != FLOAT64:
        return None
    is_left, part = ew.less(x, 0), ew.sub(x, ew.round(x))
    right = PRIMITIVES["scipy_psi"](ew.where(is_left, ew.sub(1, x), x))
    poles = ew.div(math.pi, ew.tan(ew.mul(math.pi, part)))
    left = ew.where(ew.equal(part, 0), math.nan, ew.sub(right, poles))
    return _as(vertex, ew.where(is_left, left, right))


@_rewrites(_ALGEBRA, "reshape", "broadcast_to")
def merge_reshapes_or_broadcasts(vertex: Vertex) -> Value | None:
    """Keep only the second of two reshapes, or of two broadcasts. Exact."""
    (x,) = vertex.inputs
    if x.primitive is not vertex.primitive:
        return None
    (source,) = x.inputs
    return (
        _as(vertex, source)
        if source.shape == vertex.shape
        else vertex.primitive(source, **vertex.settings)
    )


@_rewrites(_ALGEBRA, "transpose")
def merge_transposes(vertex: Vertex) -> Value | None:
    """Replace two permutations in a row by their composition. Exact."""
    (x,) = vertex.inputs
    if x.primitive is not vertex.primitive:
        return None
    return layout.transpose(x.inputs[0], [x.settings["axes"][i] for i in vertex.settings["axes"]])


@_rewrites(_ALGEBRA, "slice", "assemble")
def drop_whole_slice(vertex: Vertex) -> Value | None:
    """Replace a slice that takes every element, or its adjoint, by the array. Exact."""
    x, *others = vertex.inputs
    if others or x.shape != vertex.shape:
        return None
    (index,) = vertex.settings.get("indices") or [vertex.settings["index"]]
    return _as(vertex, x) if all((part.step or 1) > 0 for part in index) else None


@_rewrites(_ALGEBRA, "assemble")
def add_pieces_of_one_place(vertex: Vertex) -> Value | None:
    """Add pieces with the same index before placing them. The order of a sum may change."""
    by_place: dict[str, tuple[Any, list[Vertex]]] = {}
    for piece, index in zip(vertex.inputs, vertex.settings["indices"], strict=True):
        by_place.setdefault(repr(index), (index, []))[1].append(piece)
    if len(by_place) == len(vertex.inputs):
        return None
    indices, groups = zip(*by_place.values(), strict=True)
    return assemble(
        *(reduce(ew.add, group) for group in groups), indices=indices, shape=vertex.shape
    )


@_rewrites(_ALGEBRA, "add")
def add_small_pieces_in_place(vertex: Vertex) -> Computed | None:
    """Add a few pieces to their slices, not to the whole. The order of a sum may change.

    So the reverse pass of a recurrence over an array costs O(1) a step, not O(n).
    """
    total: Any
    total, pieces = vertex.inputs
    if pieces.primitive is not assemble or total.shape != pieces.shape:
        return None
    if 16 * sum(piece.size for piece in pieces.inputs) > total.size:
        return None
    for piece, index in zip(pieces.inputs, pieces.settings["indices"], strict=True):
        total = update_slice(total, ew.add(take_slice(total, index=index), piece), index=index)
    return total


@_rewrites(_ALGEBRA, "norm")
def expand_composition(vertex: Vertex) -> Value:
    """Replace a primitive that has no kernel by its parts, which can be fused. Exact."""
    return vertex.primitive.decompose(*vertex.inputs, **vertex.settings)


@_rewrites(_ALGEBRA, "chain", "slope_product")
def apply_relu_slope_before_unpooling(vertex: Vertex) -> Value | None:
    """Mask the small adjoint of a max pooling by its result, not the large one by its input. Exact.

    The adjoint is zero but at the maxima, where the input equals the result.
    """
    spread, slope = vertex.inputs
    if spread.primitive is not pooling.max_pool_spread or slope.primitive is not ew.sign:
        return None
    x, dy = spread.inputs
    if slope.inputs[0] is not x:
        return None
    masked = vertex.primitive(dy, ew.sign(pooling.max_pool(x, **spread.settings)))
    return pooling.max_pool_spread(x, masked, **spread.settings)


@_rewrites(_ALGEBRA, "sum")
def sum_before_unpooling(vertex: Vertex) -> Value | None:
    """Add up the adjoint of a max pooling before it is spread. The order of a sum may change."""
    (spread,) = vertex.inputs
    if spread.primitive is not pooling.max_pool_spread:
        return None
    covers_windows = set(range(1, len(spread.shape) - 1)) <= set(vertex.settings["axes"])
    return vertex.primitive(spread.inputs[1], **vertex.settings) if covers_windows else None


def swaps_matrices(vertex: Vertex) -> bool:
    """Tell whether a vertex is the transpose of each matrix in a stack."""
    rank = len(vertex.shape)
    swapped = (*range(rank - 2), rank - 1, rank - 2)
    return vertex.primitive.name == "transpose" and vertex.settings["axes"] == swapped


@_rewrites(_LAYERS, "matmul")
def fold_transposes_into_product(vertex: Vertex) -> Value | None:
    """Have a product read transposed factors where they lie. Exact."""
    transposed = tuple(map(swaps_matrices, vertex.inputs))
    if not any(transposed):
        return None
    factors = tuple(x.inputs[0] if swaps_matrices(x) else x for x in vertex.inputs)
    return vertex.level.apply(product_layer, factors, {"transposed": transposed, "relu": False})


def _open_layer(vertex: Vertex) -> tuple[Any, dict[str, Any]] | None:
    """Describe a convolution or a product whose result can be changed as it is stored."""
    level = vertex.level
    if not isinstance(level, Rewriter) or vertex not in level.used_once or vertex.dtype.kind != "f":
        return None
    if vertex.settings.get("relu") or any(x.size == 0 for x in vertex.inputs):
        return None
    if vertex.primitive in (conv_layer, PRIMITIVES["conv"]):
        return conv_layer, {"relu": False, **vertex.settings}
    # A matrix times a vector has a quicker kernel than the tile.
    if vertex.primitive in (product_layer, PRIMITIVES["matmul"]) and min(vertex.shape[-2:]) > 1:
        return product_layer, {"transposed": (False, False), "relu": False, **vertex.settings}
    return None


def _is_per_channel(vector: Vertex, y: Vertex) -> bool:
    """Tell whether a vector has one element for each of y's channels, and no further axes."""
    return vector.shape[-1:] == y.shape[-1:] == (vector.size,) and len(vector.shape) <= len(y.shape)


@_rewrites(_LAYERS, "add")
def fold_bias_into_layer(vertex: Vertex) -> Value | None:
    """Add a bias to each tile of a convolution or a product as it is stored.

    Exact, except that two constant biases are added to each other first.
    """
    for y, bias in (vertex.inputs, vertex.inputs[::-1]):
        if _is_per_channel(bias, y) and (found := _open_layer(y)):
            biases: list[Any] = [*y.inputs[2:], layout.reshape(bias, (bias.size,))]
            if len(biases) == 1 or all(b.primitive is CONSTANT for b in biases):
                operands = (*y.inputs[:2], reduce(ew.add, biases))
                return vertex.level.apply(found[0], operands, found[1])
    return None


@_rewrites(_LAYERS, "mul")
def fold_scale_into_weights(vertex: Vertex) -> Value | None:
    """Scale a layer's constant weights, and not its result, as for a frozen batch normalisation.

    Rounding changes. It is left alone if a weight would overflow or underflow.
    """
    for y, scale in (vertex.inputs, vertex.inputs[::-1]):
        if not (_is_per_channel(scale, y) and (found := _open_layer(y))):
            continue
        x, *weights = y.inputs
        is_transposed = found[1].get("transposed", (False, False))[1]
        if is_transposed or any(w.primitive is not CONSTANT for w in (scale, *weights)):
            continue
        with np.errstate(all="ignore"):
            scaled = [w.value * scale.value.reshape(-1) for w in weights]
        if all(map(_stays_in_range, (w.value for w in weights), scaled)):
            return vertex.level.apply(found[0], (x, *scaled), found[1])
    return None


def _stays_in_range(old: Any, new: Any) -> bool:
    tiny = np.finfo(new.dtype).tiny
    return bool(np.isfinite(new).all() and not np.any((np.abs(new) < tiny) & (np.abs(old) >= tiny)))


@_rewrites(_LAYERS, "relu")
def fold_relu_into_layer(vertex: Vertex) -> Value | None:
    """Apply relu to each tile of a convolution or a product as it is stored. Exact."""
    (y,) = vertex.inputs
    found = _open_layer(y)
    return found and vertex.level.apply(found[0], y.inputs, found[1] | {"relu": True})
