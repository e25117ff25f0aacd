"""Nodes that stop a run at sizes for which the user's layers would have taken another branch."""

from collections.abc import Hashable, Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from owl._handle.handle import UFUNCS
from owl._primitives import elementwise as ew
from owl._tracing.values import FLOAT64, INT64
from owl.backends._selection import using
from owl.onnx._emit.backend import backend
from owl.onnx._emit.fitting import FreeSizes
from owl.onnx._emit.layout import take
from owl.onnx._emit.nodes import Body, cast, op, within

Formula: TypeAlias = Any  # a number, or the name of a ufunc and the formulas of its operands

_REASON = "a layer takes other steps for these sizes than for those that it was exported with"


class Question(NamedTuple):
    """A comparison of sizes in one trial. Its answer is None if the model needn't repeat it."""

    formula: Formula
    answer: bool | None
    is_marginal: bool  # whether its two sides differ by 1 at most


def outline(formula: Formula) -> Hashable:
    """Return what formulas share if they differ only in their numbers."""
    return (formula[0], *map(outline, formula[1:])) if isinstance(formula, tuple) else None


def crossed(usual: Sequence[Question], others: Sequence[Question]) -> Iterator[int]:
    """Find the questions whose thresholds some other sizes just cross, up to a new branch."""
    for i, (old, new) in enumerate(zip(usual, others, strict=False)):
        if old.answer != new.answer:
            yield from [i] * new.is_marginal
            if None not in (old.answer, new.answer):
                return


def guard(
    main: Body, sizes: FreeSizes, trials: Sequence[Sequence[Question]], harmless: set[int]
) -> bool:
    """Make a graph fail unless its sizes give the answers that all the trials got.

    It needn't where the other answer is known to be `harmless`. Tell whether the graph has changed.
    """

    def computed(twins: Sequence[Formula]) -> Any:
        if not isinstance(twins[0], tuple):
            return sizes.number(np.array(twins))
        return UFUNCS[twins[0][0]](*map(computed, zip(*(x[1:] for x in twins), strict=True)))

    with using(backend, FLOAT64), within(main.scope):
        flags = []
        for i, twins in enumerate(zip(*trials, strict=True)):
            formulas, answers, _ = zip(*twins, strict=True)
            if i not in harmless and set(answers) in ({True}, {False}) and len(set(formulas)) > 1:
                holds = computed(formulas)
                flags.append(ew.logical_not(holds) if answers[0] else holds)
        if flags:
            place = cast(reduce(ew.logical_or, flags), INT64)
            unit = take(np.ones(1, INT64), place, 0, label=_REASON)
            main.results[:] = [op("Expand", y, unit) for y in main.results]
    return bool(flags)
