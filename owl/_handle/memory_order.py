"""The order in which NumPy would keep a handle's elements in memory.

Values have no such order. But it decides whether NumPy's ``reshape`` gives a view or a copy, and
so whether a write to the result reaches the original.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from owl._handle.cell import Cell, view_path
from owl._handle.views import Component
from owl._primitives.layout import inverse_permutation
from owl._tracing.values import FLOAT64, Tracer, shape_of, to_numpy
from owl.backends._native import native
from owl.backends._protocol import Shape
from owl.backends._selection import using


class Strided(NamedTuple):
    """Stands for the order of an argument that has gaps, repeats or a reversed axis in memory."""

    steps: Shape  # along each axis, in elements

    def placeholder(self, shape: Shape) -> np.ndarray[Any, Any]:
        """Make an array with these steps. Its data is unset."""
        reaches = [step * (size - 1) for step, size in zip(self.steps, shape, strict=True)]
        memory = np.empty(sum(map(abs, reaches)) + 1, np.bool_)
        return np.ndarray(shape, np.bool_, memory, -sum(min(0, x) for x in reaches), self.steps)


def order_of_argument(argument: Any, batch_axis: int | None = None) -> Any:
    """Describe how an argument lies in memory, or each item along one of its axes.

    The answer can be hashed, and is None for C order. Two arguments of one shape with equal answers
    give views and copies alike.
    """
    if isinstance(argument, Cell):
        if argument._order is None and argument._link is None and batch_axis is None:
            return None
        array = numpy_layout(argument)
    elif isinstance(argument, np.ndarray):
        array = argument
    else:
        return None
    if batch_axis is not None and array.size:
        array = np.moveaxis(array, batch_axis, 0)[0, ...]
    if array.flags.c_contiguous:
        return None
    if (order := order_of(array)) and array.transpose(order).flags.c_contiguous:
        return order
    unit = math.gcd(array.itemsize, *array.strides)
    return Strided(tuple(stride // unit for stride in array.strides))


def numpy_layout(a: Any) -> np.ndarray[Any, Any]:
    """Make an array with the strides that a handle would have in NumPy. Its data is unset."""
    if not isinstance(a, Cell):
        return a if type(a) is np.ndarray else np.empty(shape_of(a), np.bool_)
    root, views = view_path(a)
    shape = shape_of(root._value)
    order: Any = root._order or range(len(shape))
    if type(order) is Strided:
        placeholder = order.placeholder(shape)
    else:
        placeholder = np.empty([shape[i] for i in order], np.bool_)
        placeholder = placeholder.transpose(inverse_permutation(order))
    if Component in map(type, views) and placeholder.size:  # the other parts lie in between
        placeholder = Strided(tuple(2 * step for step in placeholder.strides)).placeholder(shape)
    with using(native, FLOAT64):
        for view in views:
            if not isinstance(view, Component):
                placeholder = np.asarray(view.get(placeholder))
    return placeholder


def order_like(sources: Sequence[Any], shape: Shape) -> Shape | None:
    """List a new array's axes, outermost first, as NumPy orders them to suit its operands.

    None stands for C order, which also wins where the operands disagree.
    """
    arrays, orders = [], set()
    order: Any
    for x in sources:
        if isinstance(x, Cell):
            order, own = x._order, shape_of(x._value)
        elif type(x) is np.ndarray:
            order, own = None if x.flags.c_contiguous else (), x.shape
        else:
            continue
        if order is None and own == shape:
            return None
        if 1 < len(own) <= len(shape):
            arrays.append(x)
            is_known = order is None or (own == shape and type(order) is not Strided)
            orders.add(order if is_known else ())
    if len(orders) <= 1 and () not in orders:
        return orders.pop() if orders else None
    return _order_chosen_by_numpy([x for x in map(numpy_layout, arrays) if x.size], len(shape))


def _order_chosen_by_numpy(layouts: list[np.ndarray[Any, Any]], rank: int) -> Shape | None:
    operands: list[Any] = [*map(corner, layouts), np.empty((1,) * rank), None]
    dtypes: list[Any] = [None] * (len(operands) - 1) + [np.bool_]
    return order_of(np.nditer(operands, ["refs_ok"], op_dtypes=dtypes).operands[-1])


def corner(x: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """Cut an array down to one that has its strides, and broadcasts whatever the sizes were."""
    return x[(slice(2),) * x.ndim] if x.ndim else x


def order_of(x: np.ndarray[Any, Any]) -> Shape | None:
    """List a new array's axes, outermost first, or give None for C order."""
    order = tuple(sorted(range(x.ndim), key=lambda axis: -x.strides[axis]))
    return None if order == tuple(range(x.ndim)) else order


def order_of_pick(a: Cell, key: Sequence[Any]) -> Shape | None:
    """Find the order of ``a[key]``, for a key that `as_key` has read and that holds arrays."""

    def plain(item: Any) -> Any:
        if not isinstance(item, Tracer):
            return item
        return to_numpy(item) if item.dtype == np.bool_ else np.zeros(item.shape, np.intp)

    return order_of(numpy_layout(a)[tuple(map(plain, key))])


def order_of_copy(a: Any, order: str) -> Shape | None:
    """Find the order of ``np.copy(a, order)``."""
    if order == "C" or (order != "F" and isinstance(a, Cell) and a._order is None):
        return None
    return order_of(np.empty_like(corner(numpy_layout(a)), np.bool_, order))  # type: ignore[call-overload]


def ordered(new: Any, order: Shape | None) -> Any:
    """Give a new handle, or a new plain array such as a mask, a memory order."""
    if isinstance(new, Cell):
        new._order = order
    elif order and type(new) is np.ndarray:
        return new.transpose(order).copy().transpose(inverse_permutation(order))
    return new
