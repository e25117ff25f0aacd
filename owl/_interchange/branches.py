"""Branches. Each is a loop of at most one step, as in `owl.cond`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from owl._interchange import carrying
from owl._interchange.lists import arrays_of, with_arrays
from owl._interchange.steps import Checks, Function
from owl._tracing.values import Tracer, Value
from owl.algodiff._loops.building import Rows, Stage, Tree, looped


def chosen(
    branches: Sequence[Function], flags: list[Value], operands: list[Any], checks: Checks
) -> list[Any]:
    """Give the results of the one branch whose flag holds."""
    if not isinstance(flags[0], Tracer):
        return branches[flags.index(True)](operands, checks)
    # Tracing the larger branch twice would double the time at each level of nesting.
    smallest, *others = sorted(branches, key=lambda branch: branch.size)
    results = carrying.rehearsed(smallest, operands)
    for branch in others:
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
