"""The containers among the arguments and the results of a `custom_op`."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from owl._handle.cell import Cell
from owl._handle.operands import as_value
from owl._util import records
from owl._util.containers import Structure, flatten, map_leaves

_NUMERIC = (Cell, np.ndarray, np.inexact, float, complex)
_ONE_LEAF = flatten(0.0)[1]


def _is_numeric(x: Any) -> bool:
    return isinstance(x, _NUMERIC)


def _zero(x: Any) -> Any:
    return np.zeros_like(x)[()] if _is_numeric(x) else None


def _operand_or_setting(x: Any, declared: records.Declared) -> Any:
    """A traced value is an operand even in a static field, since f must get plain ones."""
    if declared is records.Declared.STATIC and has_traced(x):
        declared = records.Declared.NUMBERS
    return records.data(x, declared)


def has_traced(argument: Any) -> bool:
    """Tell whether an argument is a traced value, or a container with one."""
    return records.holds(argument, Cell.__instancecheck__)


class Argument:
    """One positional argument, without the `operands` that it adds to a list.

    A container gives operands only if a traced value is in it. Otherwise f gets that very object.
    """

    def __init__(self, given: Any, operands: list[Any]) -> None:
        self._is_opened = _is_numeric(given) or has_traced(given)
        self._leaves, self._structure = (
            flatten(given, _operand_or_setting) if self._is_opened else ([given], _ONE_LEAF)
        )
        self._numeric = [i for i, x in enumerate(self._leaves) if _is_numeric(x)]
        self.count = len(self._numeric)
        for i in self._numeric:
            operands.append(self._leaves[i])
            self._leaves[i] = None

    def _filled(self, numeric: Iterable[Any], others: Sequence[Any]) -> Any:
        given = dict(zip(self._numeric, numeric, strict=True))
        return self._structure.fill(given.get(i, x) for i, x in enumerate(others))

    def value(self, operands: Sequence[Any]) -> Any:
        """Put the argument together again."""
        return self._filled(operands, self._leaves)

    def tangent(self, tangents: Sequence[Any]) -> Any:
        """Nest the operands' tangents. An argument without arrays and floats has None."""
        if self._is_opened:
            return self._filled(tangents, [None] * len(self._leaves))
        (whole,) = self._leaves
        return map_leaves(_zero, whole, records.data) if records.holds(whole, _is_numeric) else None

    def adjoints(self, adjoint: Any, name: str) -> list[Any]:
        """List each operand's part of the argument's adjoint."""
        if adjoint is None or not self.count:
            return [None] * self.count
        parts = self._structure.leaves_of(adjoint, name)
        return [parts[i] for i in self._numeric]


def results_in(result: Any) -> tuple[list[Any], Structure]:
    """Take f's result apart. A list is one array, and so is a tuple of numbers in a tuple."""

    def item(x: Any) -> Any:
        return x if isinstance(x, dict) or records.is_record(x) else as_value(x)

    if isinstance(result, tuple):
        return flatten(getattr(result, "_make", tuple)(map(item, result)), records.data)
    return flatten(item(result), records.data)
