"""Primitives that rearrange or retype elements, and the base class of linear primitives."""

import itertools
import math
from collections.abc import Sequence
from operator import sub
from typing import Any

import numpy as np

from owl._tracing.dispatch import EVERY_OPERAND, PRIMITIVES, Primitive
from owl._tracing.values import (
    NO_SETTINGS,
    PYTHON_NUMBERS,
    Computed,
    Outcome,
    Settings,
    Shaped,
    Spec,
    Tracer,
    Value,
    describe,
    dtype_of,
    shape_of,
)
from owl.backends._protocol import DType, Index, Shape

WHOLE = slice(None)
_IMMUTABLE = (Tracer, np.generic)


class Linear(Primitive):
    """Linear in its operands together, so it is its own forward derivative."""

    def transposed(self, dy: Value, /, *specs: Any, **settings: Any) -> Outcome:
        """Return the adjoint of the first operand, for a primitive that has no other."""
        raise NotImplementedError

    def jvp(
        self, tangents: dict[int, Value], y: Value, operands: Sequence[Value], settings: Settings
    ) -> Value:
        filled = (tangents[i] if i in tangents else zeros_like(x) for i, x in enumerate(operands))
        return self(*filled, **settings)

    def vjp(
        self,
        varying: Sequence[int],
        dy: Shaped,
        y: Value,
        operands: Sequence[Shaped],
        settings: Settings,
    ) -> list[Value]:
        if len(operands) == 1:
            return [self.transposed(dy, operands[0], **settings)]
        return super().vjp(varying, dy, y, operands, settings)


class _Reshape(Linear):
    def infer(self, x: Spec, *, shape: Shape) -> Spec:
        if math.prod(shape) != math.prod(x.shape):
            raise ValueError(f"the elements of shape {x.shape} don't fill shape {shape}")
        return Spec(shape, x.dtype)

    def transposed(self, dy: Value, x: Spec, *, shape: Shape) -> Value:
        return reshape(dy, shape_of(x))

    def batch(self, size: int, batched: Sequence[bool], x: Value, *, shape: Shape) -> Value:
        return reshape(x, (size, *shape))


class _Transpose(Linear):
    def infer(self, x: Spec, *, axes: Shape) -> Spec:
        if sorted(axes) != list(range(len(x.shape))):
            raise ValueError(f"axes {axes} must name each of the {len(x.shape)} axes once")
        return Spec(tuple(x.shape[axis] for axis in axes), x.dtype)

    def transposed(self, dy: Value, x: Spec, *, axes: Shape) -> Value:
        return transpose(dy, inverse_permutation(axes))

    def batch(self, size: int, batched: Sequence[bool], x: Value, *, axes: Shape) -> Value:
        return transpose(x, (0, *after_batch(axes)))


class _Flip(Linear):
    def infer(self, x: Spec, *, axes: Shape) -> Spec:
        return x

    def transposed(self, dy: Value, x: Spec, *, axes: Shape) -> Value:
        return flip(dy, axes)

    def batch(self, size: int, batched: Sequence[bool], x: Value, *, axes: Shape) -> Value:
        return flip(x, after_batch(axes))


class _BroadcastTo(Linear):
    def infer(self, x: Spec, *, shape: Shape) -> Spec:
        pairs = zip(reversed(x.shape), reversed(shape), strict=False)
        if len(x.shape) > len(shape) or any(own not in (1, wanted) for own, wanted in pairs):
            raise ValueError(f"shape {x.shape} can't be broadcast to shape {shape}")
        if math.prod(n or 1 for n in shape) * x.dtype.itemsize >= 2**63:
            raise ValueError(f"an array of shape {shape} is too large to exist")
        return Spec(shape, x.dtype)

    def transposed(self, dy: Value, x: Spec, *, shape: Shape) -> Value:
        return unbroadcast(dy, shape_of(x))

    def batch(self, size: int, batched: Sequence[bool], x: Shaped, *, shape: Shape) -> Value:
        return broadcast_to(with_item_rank(x, len(shape)), (size, *shape))


class _Concatenate(Linear):
    def infer(self, *xs: Spec, axis: int) -> Spec:
        first = xs[0].shape
        for x in xs:
            if len(x.shape) != len(first) or without(x.shape, axis) != without(first, axis):
                raise ValueError(f"shapes {first} and {x.shape} may differ only along axis {axis}")
        length = sum(x.shape[axis] for x in xs)
        return Spec((*first[:axis], length, *first[axis + 1 :]), xs[0].dtype)

    def vjp(
        self,
        varying: Sequence[int],
        dy: Shaped,
        y: Value,
        operands: Sequence[Shaped],
        settings: Settings,
    ) -> list[Value]:
        axis = settings["axis"]
        ends = [0, *itertools.accumulate(x.shape[axis] for x in operands)]
        return [slice_along(dy, axis, slice(ends[i], ends[i + 1])) for i in varying]

    def batch(self, size: int, batched: Sequence[bool], /, *xs: Value, axis: int) -> Value:
        return self(*all_batched(size, batched, xs), axis=axis + 1)


class _SameShape(Linear):
    """Of one operand, and indifferent to its axes."""

    def infer(self, *operands: Any, **settings: Any) -> Spec:
        return Spec(operands[0].shape, operands[0].dtype)

    def batch(self, size: int, batched: Sequence[bool], x: Value, /, **settings: Any) -> Value:
        return self(x, **settings)


class _Copy(_SameShape):
    def transposed(self, dy: Value, x: Spec) -> Value:
        return dy

    def decompose(self, x: Value) -> Value:
        return PRIMITIVES["where"](True, x, x)


class _StopGradient(_SameShape):
    flat_in = EVERY_OPERAND

    def _evaluate(self, operands: Sequence[Value], settings: Settings) -> Value:
        return operands[0]


class _Cast(_SameShape):
    """To a type that has derivatives. Never from complex to real: that is `real`."""

    def infer(self, x: Spec, *, dtype: DType) -> Spec:
        return Spec(x.shape, dtype)

    def transposed(self, dy: Value, x: Spec, *, dtype: DType) -> Value:
        return cast(dy, dtype_of(x))


class _Real(_SameShape):
    def infer(self, z: Spec) -> Spec:
        return Spec(z.shape, z.dtype.type(0).real.dtype)

    def transposed(self, dy: Value, z: Spec) -> Value:
        return cast(dy, dtype_of(z))


class _Imag(_Real):
    def transposed(self, dy: Value, z: Spec) -> Value:
        return PRIMITIVES["mul"](dy, -1j)


class _Conj(_SameShape):
    def transposed(self, dy: Value, z: Spec) -> Value:
        return conj(dy)


_reshape = _Reshape("reshape")
_transpose = _Transpose("transpose")
_flip = _Flip("flip")
_broadcast_to = _BroadcastTo("broadcast_to")
_concatenate = _Concatenate("concatenate")
_cast = _Cast("cast")
_real = _Real("real")
_imag = _Imag("imag")
_conj = _Conj("conj")
copy = _Copy("copy")
stop_gradient = _StopGradient("stop_gradient")


def reshape(x: Value, shape: Sequence[int]) -> Computed:
    """Give x a shape with no unknown size."""
    shape = tuple(shape)
    return x if shape_of(x) == shape else _reshape.call((x,), {"shape": shape})


def ravel(x: Value) -> Computed:
    """Make a vector of x."""
    return reshape(x, (math.prod(shape_of(x)),))


def transpose(x: Value, axes: Sequence[int]) -> Computed:
    """Permute the axes, none of which is given as negative."""
    axes = tuple(axes)
    return x if axes == tuple(range(len(shape_of(x)))) else _transpose.call((x,), {"axes": axes})


def move_axis(x: Value, source: int, destination: int) -> Computed:
    """Move one axis, which may be counted from the end, and keep the others in order."""
    axes = list(range(len(shape_of(x))))
    axes.insert(destination % len(axes), axes.pop(source))
    return transpose(x, axes)


def flip(x: Value, axes: Sequence[int]) -> Computed:
    """Reverse the order of the elements along some axes."""
    return _flip(x, axes=tuple(axes)) if axes else x


def broadcast_to(x: Value, shape: Shape) -> Computed:
    """Repeat x to fill a shape, by NumPy's rules."""
    return x if shape_of(x) == shape else _broadcast_to.call((x,), {"shape": shape})


def unbroadcast(dy: Value, shape: Shape) -> Value:
    """Sum the adjoint of a broadcast value back to the value's own shape."""
    full = shape_of(dy)
    if full == shape:
        return dy
    added = len(full) - len(shape)
    axes = (*range(added), *[i for i, n in enumerate(shape, added) if full[i] != n])
    return reshape(PRIMITIVES["sum"].call((dy,), {"axes": axes, "keepdims": added == 0}), shape)


def concatenate(xs: Sequence[Value], axis: int) -> Computed:
    """Join values along an axis that they have."""
    return _concatenate.call(xs, {"axis": axis})


def stack(xs: Sequence[Value], axis: int = 0) -> Computed:
    """Join values of one shape along a new axis."""
    shapes = set(map(shape_of, xs))
    if len(shapes) != 1:
        raise ValueError(f"the items must all have one shape, but have {sorted(shapes)}")
    (shape,) = shapes
    # Promoted first, as a Python number would not stay weak once it has an axis.
    items = map(cast, xs, _concatenate.operand_dtypes(xs))
    return concatenate([reshape(x, (*shape[:axis], 1, *shape[axis:])) for x in items], axis)


def slice_along(x: Value, axis: int, part: int | slice) -> Computed:
    """Index one axis."""
    index: Index = (*[WHOLE] * axis, part, *[WHOLE] * (len(shape_of(x)) - axis - 1))
    return PRIMITIVES["slice"].call((x,), {"index": index})


def cast(x: Value, dtype: DType) -> Computed:
    """Convert to a dtype. A real type takes the real part, and an integer has no derivative."""
    _, own, weak = describe(x)
    if own.kind == "c" and dtype.kind == "b":
        return PRIMITIVES["logical_or"](cast(_real(x), dtype), cast(_imag(x), dtype))
    if own.kind == "c" and dtype.kind != "c":
        return cast(_real(x), dtype)
    if dtype.kind not in "fc" and isinstance(x, Tracer):
        x = stop_gradient(x)
    return x if own == dtype and not weak else _cast.call((x,), {"dtype": dtype})


def real(z: Value) -> Value:
    """Take the real part."""
    return _real(z) if dtype_of(z).kind == "c" else z


def imag(z: Value) -> Value:
    """Take the imaginary part."""
    return _imag(z) if dtype_of(z).kind == "c" else zeros_like(z)


def conj(z: Value) -> Value:
    """Take the complex conjugate."""
    return _conj(z) if dtype_of(z).kind == "c" else z


def detached(value: Value) -> Computed:
    """Copy a value if someone could write to it, so that it shares memory with nothing."""
    is_immutable = type(value) in PYTHON_NUMBERS or isinstance(value, _IMMUTABLE)
    return value if is_immutable else copy.call((value,), NO_SETTINGS)


def full(shape: Shape, value: complex, dtype: DType) -> Computed:
    """Repeat one number over a shape, with no memory behind it."""
    return broadcast_to(dtype.type(value), shape)


def zeros_like(x: Value | Spec) -> Computed:
    """Make zeros of the shape and dtype of a value or a spec."""
    return full(shape_of(x), 0, dtype_of(x))


def inverse_permutation(axes: Sequence[int]) -> list[int]:
    """Return the permutation that undoes this one."""
    return sorted(range(len(axes)), key=axes.__getitem__)


def without(shape: Shape, *axes: int) -> Shape:
    """Leave some axes out of a shape."""
    return tuple([n for axis, n in enumerate(shape) if axis not in axes])


def after_batch(axes: Shape) -> Shape:
    """Renumber axes for an array that has gained a batch axis."""
    return tuple(axis + 1 for axis in axes)


def with_item_rank(x: Shaped, rank: int) -> Value:
    """Insert axes after the batch axis, so that it broadcasts in front of `rank` others."""
    size, *item = x.shape
    return reshape(x, (size, *[1] * (rank - len(item)), *item))


def all_batched(size: int, batched: Sequence[bool], operands: Sequence[Value]) -> list[Computed]:
    """Repeat the operands that have no batch axis along one."""
    return [
        x if flag else broadcast_to(x, (size, *shape_of(x)))
        for x, flag in zip(operands, batched, strict=True)
    ]


def with_equal_ranks(batched: Sequence[bool], operands: Sequence[Any]) -> list[Value]:
    """Insert axes in the batched operands, so that their items broadcast with the others."""
    ranks = list(map(sub, map(len, map(shape_of, operands)), batched))
    rank, ranked = max(ranks), list(operands)
    for i, flag in enumerate(batched):
        if flag and ranks[i] < rank:
            ranked[i] = with_item_rank(operands[i], rank)
    return ranked
