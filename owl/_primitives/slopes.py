"""The slope of an elementwise primitive in one operand, and its product with a change."""

import inspect
from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np

from owl._primitives.layout import broadcast_to
from owl._tracing.dispatch import PRIMITIVES, RESULT, Primitive
from owl._tracing.values import (
    FLOAT64,
    NO_SETTINGS,
    Computed,
    Level,
    Settings,
    Tracer,
    Value,
    shape_of,
)
from owl.backends._native import native
from owl.backends._native.elementwise import Instruction, formula_kernel
from owl.backends._protocol import Kernel
from owl.backends._selection import backend_in_force

Formula = Callable[..., Value]

_POSITIONS = {"x": 0, "a": 0, "b": 1, "c": 2, "d": 3, "y": RESULT}
_NUMBERS = frozenset({float, int, np.float64, np.float32})
_NATIVE_TYPES = frozenset({np.ndarray, np.float64, np.float32})


def _getter(positions: list[int]) -> Callable[[Sequence[Value]], Sequence[Value]]:
    """Like ``itemgetter``, but give a sequence however few the positions are."""
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1 or None) if positions else slice(0))


class Slope:
    """A rule whose parameters name what it reads. Nothing else is kept for the reverse pass.

    ``x`` or ``a`` is the first operand, ``b`` to ``d`` the next ones and ``y`` the result. The
    methods take `values`, which are the operands and then y.
    """

    _product = "slope_product"

    def __init__(self, rule: Formula) -> None:
        self._rule = rule
        self.reads = [_POSITIONS[name] for name in inspect.signature(rule).parameters]
        self._read = _getter(self.reads)
        self._is_one = not self.reads and rule() == 1

    def with_winning_zeros(self) -> "Slope":
        """Make the same slope, with a product in which every zero beats an infinity."""
        twin = copy(self)
        twin._product = "chain"
        vars(twin).pop("_kernel", None)
        return twin

    def at(self, values: Sequence[Value]) -> Value:
        """Compute the slope."""
        return self._rule(*self._read(values))

    def times(self, change: Value, values: Sequence[Value]) -> Computed:
        """Multiply a tangent or an adjoint by the slope."""
        if self._is_one:
            return change
        if type(change) in _NATIVE_TYPES and self._kernel and backend_in_force() is native:
            product = self._kernel(change, *self._read(values))
            if product is not NotImplemented:
                return product
        slope = self.at(values)
        is_seed = type(change) in _NUMBERS and change == 1
        if is_seed and isinstance(slope, Tracer) and not slope.weak:
            return slope  # the product would only lengthen a graph or an outer tape
        return PRIMITIVES[self._product].call((change, slope), NO_SETTINGS)

    def times_repeated(self, change: Any, values: Sequence[Value]) -> Computed:
        """Like `times`, for an adjoint that repeats one number. A sum's does, nearly always 1."""
        if self._is_one:
            return change
        number = change.flat[0]
        if number != 1 and any(map(shape_of, self._read(values))):
            return self.times(change, values)
        slope = self.at(values)
        if type(slope) in _NUMBERS:
            return broadcast_to(PRIMITIVES[self._product](number, slope), change.shape)
        if number == 1 and shape_of(slope) == change.shape:
            return slope
        return PRIMITIVES[self._product](change, slope)

    @cached_property
    def _kernel(self) -> Kernel | None:
        """The rule and the product as one native pass, found by running the rule on symbols."""
        level = _Spelling(1 + len(self.reads))
        change, *read = level.operands
        try:
            PRIMITIVES[self._product](change, self._rule(*read))
            return formula_kernel(len(level.operands), level.steps)
        except ValueError:
            return None


class Branching(Slope):
    """A slope whose rule takes another course for a constant, so symbols can't stand for one."""

    _kernel = None


class _Symbol(Tracer):
    __slots__ = ("number",)

    def __init__(self, level: Level, number: int) -> None:
        self.level, self.number = level, number
        self.shape, self.dtype, self.weak = (), FLOAT64, False


class _Spelling(Level):
    """Writes down each call as a step of a native formula."""

    def __init__(self, arity: int) -> None:
        super().__init__()
        self.operands = [_Symbol(self, number) for number in range(arity)]
        self.steps: list[Instruction] = []

    def apply(
        self, primitive: Primitive, operands: tuple[Any, ...], settings: Settings
    ) -> Computed:
        if primitive.name == "varying":
            return operands[0]
        if settings or not all(type(x) in (_Symbol, float, int) for x in operands):
            raise ValueError("a formula has only real operands")
        sources = [x.number if type(x) is _Symbol else float(x) for x in operands]
        self.steps.append((primitive.name, sources))
        return _Symbol(self, len(self.operands) + len(self.steps) - 1)
