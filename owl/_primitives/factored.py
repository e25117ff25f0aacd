"""Let the eager derivatives of ``solve``, ``inv`` and ``log_det`` share a matrix's LU factors.

A traced call is handed to a twin of its primitive that holds the factors, and whose rules call
further twins. So the steps on a tape keep the factors alive, and nothing else does.
"""

from collections.abc import Sequence
from copy import copy
from functools import cached_property
from typing import Any, Self
from weakref import WeakValueDictionary

import numpy as np

from owl._primitives.snapshots import snapshot
from owl._tracing.dispatch import Primitive
from owl._tracing.values import Computed, Outcome, Settings, Tracer, Value, innermost
from owl.backends._native import native, systems
from owl.backends._native.emitter import Emitter
from owl.backends._native.layout import Array
from owl.backends._protocol import Backend, Shape

_SMALLEST = 64  # rows; a smaller matrix is quicker to factorise again than to look up


class Factors:
    """A matrix that nobody can change, and its factors, which are found on first use."""

    def __init__(self, matrix: Array) -> None:
        self._matrix = matrix

    @cached_property
    def packed(self) -> Array:
        """The factors, as the jobs take them."""
        return systems.factorised(Emitter(), native.asarray(self._matrix, self._matrix.dtype))


# By the id of their snapshot. An array gets the same snapshot only while it has the same bits.
_alive: WeakValueDictionary[int, Factors] = WeakValueDictionary()


def _factors_for(operands: Sequence[Value]) -> Factors | None:
    """Find the factors of a call's first operand, if the call is traced and computes at once."""
    shape: Shape = getattr(operands[0], "shape", ())
    if len(shape) < 2 or shape[-1] < _SMALLEST or shape[-1] != shape[-2]:
        return None
    if not any(isinstance(x, Tracer) for x in operands):
        return None
    a, *sides = map(innermost, operands)
    if type(a) is not np.ndarray or any(type(x) is not np.ndarray for x in sides):
        return None
    if a.shape != shape or a.dtype.char not in "fd" or not systems.can_factorise(a):
        return None
    matrix = snapshot(a)
    return _alive.setdefault(id(matrix), Factors(matrix))


class Factored(Primitive):
    """A primitive whose first operand is a matrix, and which may have a kernel on its factors."""

    # Only a twin has these.
    _plain: Primitive
    _factors: Factors | None = None
    _is_transposed = False

    def call(self, operands: Sequence[Value], settings: Settings) -> Computed:
        may_share = self._factors is None and self.name in systems.BY_FACTORS
        if may_share and (factors := _factors_for(operands)):
            return self._twin(factors, False).call(operands, settings)
        return super().call(operands, settings)

    def sharing(self, other: "Factored", *, transposed: bool = False) -> Self:
        """Return this primitive, for the matrix that another was called on or its transpose."""
        if other._factors is None:
            return self
        return self._twin(other._factors, other._is_transposed != transposed)

    def _twin(self, factors: Factors, is_transposed: bool) -> Self:
        twin = copy(self)
        twin._plain, twin._factors, twin._is_transposed = self, factors, is_transposed
        twin.is_shorthand = True  # a graph or a batch would run it on other matrices
        return twin

    def decompose(self, *operands: Any, **settings: Any) -> Computed:
        return Primitive.call(self._plain, operands, {}) if self._factors else NotImplemented

    def _evaluate_on(
        self, backend: Backend, operands: Sequence[Value], settings: Settings
    ) -> Outcome:
        if self._factors is None:
            return super()._evaluate_on(backend, operands, settings)
        y = self.check(operands, settings)
        if backend is not native or y.dtype.kind != "f" or 0 in y.shape:
            return self._plain._evaluate_on(backend, operands, settings)
        sides = (native.asarray(x, y.dtype) for x in operands[1:])
        kernel = systems.BY_FACTORS[self.name]
        return kernel(Emitter(), self._factors.packed, self._is_transposed, y.dtype, *sides)[()]
