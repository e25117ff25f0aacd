"""Convolution as three primitives, which are each other's derivatives.

All three come from one trilinear form, the sum of ``y * conv(x, kernel)``. Each takes two of
x, kernel and y, and gives the form's gradient in the third. The setting `exact` rules out
algorithms that round more than the plain sums do.
"""

import math
from collections.abc import Collection, Sequence
from typing import Any

from owl._primitives import elementwise as ew
from owl._primitives.indexing import assemble, sliced_shape, take_slice
from owl._primitives.layout import WHOLE, copy, full, move_axis, reshape
from owl._primitives.linalg import matmul, swap
from owl._tracing.dispatch import Domain, Primitive
from owl._tracing.values import Shaped, Spec, Value, dtype_of, spec_of
from owl.backends._protocol import Index, Shape
from owl.backends._window import Window, check_shapes

_ROLES = ("x", "kernel", "y")
_BY_RESULT: dict[str, "_Convolution"] = {}

# A batch over two of the roles joins an axis that the two share and the third lacks: (the axis
# in each, and whether it is divided into groups there), by the role that is left out.
_SHARED_AXES = {
    "kernel": {"x": (0, False), "y": (0, False)},
    "x": {"kernel": (-1, True), "y": (-1, True)},
    "y": {"x": (-1, True), "kernel": (-2, False)},
}


class _Convolution(Primitive):
    domain = Domain.REAL

    def __init__(self, name: str, result: str) -> None:
        super().__init__(name)
        self._result = result
        self._roles = [role for role in _ROLES if role != result]
        _BY_RESULT[result] = self

    def infer(
        self, first: Spec, second: Spec, *, window: Window, groups: int, exact: bool = False
    ) -> Spec:
        a, b = first.shape, second.shape
        match self._result:
            case "y":
                x, kernel, y = a, b, (a[0], *window.output, b[-1])
            case "x":
                x, kernel, y = (b[0], *window.extent, a[-2] * groups), a, b
            case _:
                x, kernel, y = a, (*window.size, a[-1] // max(groups, 1), b[-1]), b
        check_shapes(window, extent=x, size=kernel, output=y)
        if (
            groups < 1
            or y[-1] % groups
            or (y[0], x[-1], y[-1]) != (x[0], kernel[-2] * groups, kernel[-1])
        ):
            raise ValueError(f"the batches and the channels don't make {groups} groups")
        return Spec((x, kernel, y)[_ROLES.index(self._result)], first.dtype)

    def decompose(
        self, first: Value, second: Value, *, window: Window, groups: int, exact: bool = False
    ) -> Value:
        """Add up a matrix product for each tap."""
        shape = self.infer(spec_of(first), spec_of(second), window=window, groups=groups).shape
        total = copy(full(shape, 0, dtype_of(first)))
        for tap, cells, outputs in window.taps():
            places: dict[str, Index] = {"x": cells, "kernel": (*tap, WHOLE, WHOLE), "y": outputs}
            a, b = (
                _by_group(take_slice(value, index=places[role]), groups)
                for role, value in zip(self._roles, (first, second), strict=True)
            )
            match self._result:
                case "y":
                    product = matmul(a, b)
                case "x":
                    product = matmul(b, swap(a))
                case _:
                    product = matmul(swap(a), b)
            place = places[self._result]
            piece = reshape(move_axis(product, 0, 1), sliced_shape(shape, place))
            total = ew.add(total, assemble(piece, indices=(place,), shape=shape))
        return total

    def reads(self, varying: Sequence[int]) -> Collection[int]:
        return [1 - position for position in varying]

    def partial_jvp(
        self, position: int, tangent: Value, y: Spec, /, *operands: Value, **settings: Any
    ) -> Value:
        pair = (tangent, operands[1]) if position == 0 else (operands[0], tangent)
        return self(*pair, **settings)

    def partial_vjp(
        self, position: int, dy: Value, y: Spec, /, *operands: Value, **settings: Any
    ) -> Value:
        known = {self._roles[1 - position]: operands[1 - position], self._result: dy}
        transposed = _BY_RESULT[self._roles[position]]
        return transposed(*map(known.__getitem__, transposed._roles), **settings)

    def batch(
        self, size: int, batched: Sequence[bool], /, *operands: Shaped, groups: int, **settings: Any
    ) -> Value:
        if all(batched):  # each item of the batch becomes groups of its own
            axes, all_groups = dict.fromkeys(_ROLES, (-1, False)), groups * size
        else:
            axes, all_groups = _SHARED_AXES[self._roles[batched.index(False)]], groups
        blocks = {role: (axis, groups if split else 1) for role, (axis, split) in axes.items()}
        merged = [
            _merge_batch(x, *blocks[role]) if role in blocks else x
            for role, x in zip(self._roles, operands, strict=True)
        ]
        return _split_batch(
            self(*merged, groups=all_groups, **settings), size, *blocks[self._result]
        )


def _by_group(x: Shaped, groups: int) -> Value:
    """Make a matrix for each group: pixels by channels, or a tap's channels by filters."""
    return move_axis(reshape(x, (math.prod(x.shape[:-1]), groups, x.shape[-1] // groups)), 1, 0)


def _around(shape: Shape, axis: int) -> tuple[Shape, int, Shape]:
    axis %= len(shape)
    return shape[:axis], shape[axis], shape[axis + 1 :]


def _merge_batch(x: Shaped, axis: int, blocks: int) -> Value:
    """Merge the batch axis into an axis of the items, inside each of that axis's blocks."""
    size = x.shape[0]
    front, length, back = _around(tuple(x.shape[1:]), axis)
    x = move_axis(reshape(x, (size, *front, blocks, length // blocks, *back)), 0, len(front) + 1)
    return reshape(x, (*front, size * length, *back))


def _split_batch(x: Shaped, size: int, axis: int, blocks: int) -> Value:
    """Undo `_merge_batch`."""
    front, length, back = _around(tuple(x.shape), axis)
    x = reshape(x, (*front, blocks, size, length // size // blocks, *back))
    return reshape(move_axis(x, len(front) + 1, 0), (size, *front, length // size, *back))


conv = _Convolution("conv", result="y")
conv_input = _Convolution("conv_input", result="x")
conv_kernel = _Convolution("conv_kernel", result="kernel")
