"""A loop's forward derivative, and its careful form. Both add something to each value."""

from collections.abc import Sequence

import numpy as np

from owl._ir.loops import Sweep, parted, reached, sweeps_of
from owl._primitives import layout
from owl._primitives.care import PRODUCTS, CarefulLevel, Marked, has_nan
from owl._primitives.variation import Variation, settled
from owl._tracing.values import Outcome, Settings, Value, is_inexact, shape_of
from owl.algodiff._loops.building import Tree, restated
from owl.algodiff._modes.forward import forward_jvp


def with_tangents(
    tangents: dict[int, Value], operands: Sequence[Value], settings: Settings
) -> tuple[list[Value], list[Value]]:
    """Run a loop whose values carry tangents. Return its results, and those of any that vary."""
    marks = list(
        reached([i in tangents for i in range(len(operands))], settings, by_derivative=True)
    )

    def run(number: int, sweep: Sweep, pairs: list[Tree]) -> list[Tree]:
        varying = {i: pair for i, pair in enumerate(pairs) if pair[1] is not None}

        def step(xs: list[Value]) -> tuple[list[Value], list[Value]]:
            given = dict(zip(varying, xs, strict=True))
            return sweep.body.run([given.get(i, x) for i, (x, _) in enumerate(pairs)]), []

        xs, changes = ([pair[i] for pair in varying.values()] for i in (0, 1))
        ys, changes, _ = forward_jvp(step, xs, changes, within_rule=True)
        triples = zip(ys, changes, marks[number][1], strict=True)
        return [(y, change if varies else None) for y, change, varies in triples]

    pairs = [(x, tangents.get(i)) for i, x in enumerate(operands)]
    positions = parted(range(len(operands)), settings).carries
    for own, (_, varying) in zip(positions, marks, strict=True):
        for i, varies in zip(own, varying, strict=False):
            if varies and i not in tangents:
                pairs[i] = operands[i], layout.zeros_like(operands[i])
    results = restated(run, pairs, settings)
    return [y for y, _ in results], [change for _, change in results]


def carefully(level: CarefulLevel, marks: Sequence[Marked], settings: Settings) -> list[Value]:
    """Run a loop whose values carry the masks of their `Variation`, so that known zeros win."""

    def run(_: int, sweep: Sweep, given: list[Tree]) -> list[Tree]:
        inner = CarefulLevel()
        ys = sweep.body.through(inner.replayed, [_joined(inner, x) for x in given])
        return [_parts(inner.own(y), i < sweep.carries) for i, y in enumerate(ys)]

    carried = {i for own in parted(range(len(marks)), settings).carries for i in own}
    operands = [_parts(x, i in carried) for i, x in enumerate(marks)]
    found = restated(run, operands, settings)

    bodies = [sweep.body for sweep in sweeps_of(settings)]
    lines = {getattr(x, "line", None) for body in bodies for x in body.body} - {None}
    line = lines.pop() if len(lines) == 1 else next((x.line for x in marks if x.line), None)
    has_products = any(not PRODUCTS.isdisjoint(body.names()) for body in bodies)
    if has_products and has_nan(y for y, _ in found) and not has_nan(marks):
        level.suspects.setdefault(False, line)
    results = [_joined(level, y) for y in found]
    for y in results:
        if type(y) is Marked:
            y.line = line
    return results


def _parts(x: Marked, is_carry: bool) -> Tree:
    """Split a value from its masks. A carry needs them all, as any may come to be true."""
    if not is_inexact(x):
        return x.primal, None
    masks = [
        None
        if mask is False and not is_carry
        else layout.broadcast_to(np.bool_(mask) if type(mask) is bool else mask, shape_of(x))
        for mask in x.variation
    ]
    return x.primal, masks


def _joined(level: CarefulLevel, parts: Tree) -> Outcome:
    value, masks = parts
    if masks is None:
        return value
    return level.marked(value, Variation(*(mask is not None and settled(mask) for mask in masks)))
