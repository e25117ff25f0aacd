"""``If`` and ``Case``. Each branch is a loop of at most one step, as in `owl.cond`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from owl._primitives import elementwise as ew
from owl._tracing.values import Tracer, Value
from owl.algodiff._loops.building import Rows, Stage, Tree, looped
from owl.tensorflow._read import carrying
from owl.tensorflow._read.lists import arrays_of, with_arrays
from owl.tensorflow._read.steps import Checks, Function


def choice(
    branches: Sequence[Function], condition: Value, operands: list[Any], *, checks: Checks
) -> list[Any]:
    """Translate an ``If``."""
    flag = carrying.truth(condition)
    return _chosen(branches, [flag, ew.logical_not(flag)], operands, checks)


def case(
    branches: Sequence[Function], index: Value, operands: list[Any], *, checks: Checks
) -> list[Any]:
    """Translate a ``Case``, whose last branch also takes any index that is out of range."""
    last = len(branches) - 1
    otherwise = ew.logical_or(ew.less(index, 0), ew.less_equal(last, index))
    flags = [*(ew.equal(index, i) for i in range(last)), otherwise]
    return _chosen(branches, flags, operands, checks)


def _chosen(
    branches: Sequence[Function], flags: list[Value], operands: list[Any], checks: Checks
) -> list[Any]:
    if not isinstance(flags[0], Tracer):
        return branches[flags.index(True)](operands, checks)
    results = carrying.rehearsed(branches[0], operands)
    for branch in branches[1:]:
        if any(x is None for x in arrays_of(results)):
            results = carrying.filled_in(results, carrying.rehearsed(branch, operands))
    for branch, flag in zip(branches, flags, strict=True):
        results = _taken_if(flag, branch, operands, results, checks)
    return results


def _taken_if(
    flag: Value, branch: Function, operands: list[Any], others: list[Any], checks: Checks
) -> list[Any]:
    def step(_: object, constants: list[Tree], carry: Tree, rows: Rows) -> tuple[Tree, Rows]:
        own: Checks = []
        results = branch(carrying.updated(operands, constants[0]), own)
        arrays = carrying.alike("each result of the branches", others, results)
        return [np.False_, carrying.next_verdict(carry[1], own), arrays], {}

    first = [flag, carrying.first_verdict(branch), arrays_of(others)]
    ((_, verdict, arrays),), _ = looped(
        [Stage(step, first)], [carrying.traced_among(operands)], {}, {}
    )
    carrying.note_verdict(verdict, checks)
    return with_arrays(others, arrays)
