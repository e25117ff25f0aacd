"""What makes a node usable as an array: operators, NumPy's functions, and a constant's value."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from owl._handle.cell import Cell, read
from owl._handle.handle import IndexableScalar, Traced, TracedArray, wrap
from owl._handle.operands import NotNumericError, as_value
from owl._handle.operators import BinaryOperators, Method, Operator, UnaryOperators, implement
from owl._primitives import elementwise as ew
from owl._tracing.values import Value, shape_of, tracing
from owl._util.containers import map_leaves
from owl.backends._protocol import BackendArray
from owl.maths import get_slice
from owl.tensorflow._raw.operations import Output
from owl.tensorflow._raw.running import value_of
from owl.tensorflow._raw.tensors import Array


def _applied(function: Callable[..., Value], *operands: Any) -> Any:
    if any(isinstance(x, Cell) for x in operands):  # a traced value has its own operators
        return NotImplemented
    try:
        return wrap(function(*map(as_value, operands)))
    except NotNumericError:
        return NotImplemented


def _method(entry: Operator) -> Method:
    if entry.reflected:
        return lambda self, other: _applied(entry.function, other, self)
    return lambda *operands: _applied(entry.function, *operands)


def _is_numeric(x: object) -> bool:
    if isinstance(x, list | tuple):
        return bool(x) and all(map(_is_numeric, x))
    return isinstance(x, numbers.Number | np.ndarray | np.generic)


class _Sameness:
    """Whether two nodes are the same output. A bool would pass silently for a mask of elements."""

    __slots__ = ("_holds",)

    def __init__(self, holds: bool) -> None:
        self._holds = holds

    def __bool__(self) -> bool:
        return self._holds

    def __repr__(self) -> str:
        return repr(self._holds)

    def __eq__(self, other: object) -> bool:
        return other == self._holds

    def __hash__(self) -> int:
        return hash(self._holds)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise TypeError(
            "== and != tell whether two nodes are the same output; compare their elements with "
            "np.equal or np.not_equal"
        )


class Arithmetic(BackendArray, UnaryOperators, BinaryOperators):
    """An output whose operators are owl's primitives, which find its graph's backend."""

    __slots__ = ("_output",)

    _output: Output

    def __eq__(self, other: object) -> Any:
        return self._compared(ew.equal, operator.eq, other)

    def __ne__(self, other: object) -> Any:
        return self._compared(ew.not_equal, operator.ne, other)

    def _compared(self, elements: Callable[..., Value], outputs: Method, other: object) -> Any:
        # Nodes are the keys of feeds. But code under a transformation was written for arrays, and
        # gets bare nodes for its masks and step functions.
        if tracing.get() or _is_numeric(other):
            return _applied(elements, self, other)
        if isinstance(other, Arithmetic):
            return _Sameness(outputs(self._output, other._output))
        return NotImplemented

    def __hash__(self) -> int:
        return hash(self._output)

    def __getitem__(self, key: Any) -> Any:
        return get_slice(self, key)

    if not TYPE_CHECKING:  # or a misspelt member would pass the check

        def __getattr__(self, name):
            """Lend the members of arrays, such as ``astype`` and ``T``."""
            if name.startswith("_") or not hasattr(TracedArray, name):
                raise AttributeError(f"a Node has no attribute {name!r}")
            if not callable(getattr(TracedArray, name)):
                return _through_handles(operator.attrgetter(name), [self], {})

            def method(x, *args, **kwargs):
                return getattr(x, name)(*args, **kwargs)

            method.__name__ = name
            return lambda *args, **kwargs: _through_handles(method, (self, *args), kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return _through_handles(getattr(ufunc, method), inputs, options)

    def __array_function__(self, function: Method, types: object, args: Any, kwargs: Any) -> Any:
        return _through_handles(function, args, kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(value_of(self._output), dtype)

    def __bool__(self) -> bool:
        return bool(value_of(self._output))

    def __int__(self) -> int:
        return int(value_of(self._output))

    def __index__(self) -> int:
        return operator.index(value_of(self._output))

    def __float__(self) -> float:
        return float(value_of(self._output))

    def __complex__(self) -> complex:
        return complex(value_of(self._output))


implement(Arithmetic, UnaryOperators, _method)
implement(Arithmetic, BinaryOperators, _method)


def _through_handles(function: Method, args: Any, kwargs: Any) -> Any:
    """Call a NumPy function with each node in a handle, since handles implement them all."""
    handles: list[tuple[Traced, Arithmetic]] = []

    def held(x: Any) -> Any:
        if not isinstance(x, Arithmetic):
            return x
        handles.append(((TracedArray if shape_of(as_value(x)) else IndexableScalar)(x), x))
        return handles[-1][0]

    args, kwargs = map_leaves(held, (args, kwargs))
    if not handles:  # they are in a container of an unknown kind
        return NotImplemented
    result = function(*args, **kwargs)
    if any(read(handle) is not node for handle, node in handles):
        raise TypeError(f"{function.__name__} writes to its argument, but a Node can't be changed")
    return map_leaves(
        lambda y: wrap(read(y)) if isinstance(y, Cell) and not tracing.get() else y, result
    )
