"""``While``, as a scan if the number of steps is known beforehand, and otherwise as a while loop.

A recurrent layer reads one item of a list at each step, and writes one. In a scan those are rows,
so that neither a step nor its derivative handles a whole list.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from owl._interchange import carrying
from owl._interchange.lists import TensorList, arrays_of
from owl._interchange.steps import Checks, Function, Step
from owl._primitives import elementwise as ew
from owl._tracing.values import Tracer, Value, shape_of
from owl.algodiff._loops.building import Rows, Stage, Tree, looped
from owl.tensorflow._raw.operations import Output
from owl.tensorflow._read.branches import truth

_MOST_UNROLLED = 1000  # steps, of a loop whose shapes change
_WRITES = ("TensorListSetItem", "TensorListPushBack")


class Loop:
    """Maps the first values of a loop's variables to the last."""

    def __init__(self, test: Function, body: Function) -> None:
        self._test, self._body = test, body

    @cached_property
    def _varying(self) -> list[int]:
        """The positions of the variables that the body doesn't just pass on."""
        body = self._body
        return [i for i, x in enumerate(body.sources) if body.origin(body.results[i]) != x]

    def __call__(self, values: list[Any], *, checks: Checks) -> list[Any]:
        known = self._known(values)
        if self._test.has_assertions or not self._test.needs(self._test.results) <= known:
            return self._repeated(values, checks)
        if not self._flag(values, None):
            return values
        try:
            return self._scanned(values, known, checks)
        except (TypeError, ValueError):  # as a shape changes, or is taken from a counter
            if (results := self._unrolled(values, checks)) is None:
                raise
        return results

    def _unrolled(self, values: list[Any], checks: Checks) -> list[Any] | None:
        """Repeat the body's operations for each step, or give None if there are too many."""
        for _ in range(_MOST_UNROLLED):
            values = self._body(values, checks)
            if not self._flag(values, None):
                return values
        return None

    def _known(self, values: list[Any]) -> set[int]:
        """Find the variables whose values at every step follow from constants."""
        plain = (i for i, x in enumerate(values) if not isinstance(x, Tracer | TensorList))
        known = {i for i in plain if i not in self._varying or not shape_of(values[i])}
        needs = {i: self._body.needs([self._body.results[i]]) for i in known}
        while unknown := {i for i in known if not needs[i] <= known}:
            known -= unknown
        return known

    def _advanced(
        self,
        values: list[Any],
        positions: Sequence[int],
        checks: Checks | None,
        extras: Sequence[Output] = (),
        given: dict[Output, Value] | None = None,
    ) -> tuple[dict[int, Value], list[Value]]:
        """Take a step. Return the next arrays at some positions, and some of the body's values."""
        wanted = [*(self._body.results[i] for i in positions), *extras]
        results, count = self._body(values, checks, wanted, given), len(positions)
        old = [values[i] for i in positions]
        arrays = carrying.alike(carrying.VARIABLE, old, results[:count])
        return dict(zip(positions, arrays, strict=True)), results[count:]

    def _flag(self, values: list[Any], checks: Checks | None) -> Value:
        return truth(self._test(values, checks)[0])

    def _counted(self, values: list[Any], counters: list[int]) -> tuple[int, dict[int, Value]]:
        """Run the counters alone. Give the number of steps, and their last values."""
        # The counters and the test may read the other variables' shapes, so those must stay.
        arrays = [i for i in self._varying if not isinstance(values[i], TensorList)]
        following = carrying.rehearsed(self._body, values, self._varying)
        carrying.alike(carrying.VARIABLE, *([xs[i] for i in arrays] for xs in (values, following)))

        def step(_: object, constants: object, carry: Tree, rows: Rows) -> tuple[Tree, Rows]:
            arrays, _ = self._advanced(carrying.updated(values, carry[2]), counters, None)
            flag = self._flag(carrying.updated(values, arrays), None)
            return [flag, ew.add(carry[1], 1), arrays], {}

        first = [np.True_, np.int64(0), {i: values[i] for i in counters}]
        ((_, length, last),), _ = looped([Stage(step, first)], [], {}, {})
        return int(length), last

    def _indices(
        self, values: list[Any], known: set[int], length: int, indices: list[Any]
    ) -> dict[Output, Value]:
        """Tabulate some indices that follow from the counters."""
        counters = [i for i in self._varying if i in known]

        def step(_: object, constants: object, carry: Tree, rows: Rows) -> tuple[Tree, Rows]:
            carry, found = self._advanced(carrying.updated(values, carry), counters, None, indices)
            return carry, dict(enumerate(found))

        first = Stage(step, {i: values[i] for i in counters})
        table = looped([first], [], {}, {"length": length, "reverse": False})[1] if indices else {}
        return dict(zip(indices, table.values(), strict=True))

    def _reads(self, values: list[Any], known: set[int]) -> list[tuple[Step, TensorList]]:
        """Find the reads, at known indices, of lists that don't change."""
        body = self._body
        fixed = {x: values[i] for i, x in enumerate(body.sources) if i not in self._varying}
        return [
            (step, source)
            for step in body.steps
            if step.kind == "TensorListGetItem"
            and (source := fixed.get(body.origin(step.inputs[0]))) is not None
            and source.items is not None
            and body.needs([body.origin(step.inputs[1])]) <= known
        ]

    def _writes(self, known: set[int]) -> dict[int, Step]:
        """Find the lists that are written once a step, at a known index, and are never read."""
        body, writes = self._body, {}
        for i in self._varying:
            step = body.makers.get(body.origin(body.results[i]))
            if step and step.kind in _WRITES and body.origin(step.inputs[0]) == body.sources[i]:
                *index, item = map(body.origin, step.inputs[1:])
                others = [item, *body.checked, *body.results[:i], *body.results[i + 1 :]]
                if body.needs(index) <= known and i not in body.needs(others):
                    writes[i] = step
        return writes

    def _ready(self, values: list[Any], carried: Sequence[int]) -> list[Any]:
        """Give the carried lists that have no items yet the shape that a step writes."""
        if all(x is not None for x in arrays_of(values[i] for i in carried)):
            return values
        return carrying.filled_in(values, carrying.rehearsed(self._body, values, self._varying))

    def _scanned(self, values: list[Any], known: set[int], checks: Checks) -> list[Any]:
        length, counters = self._counted(values, [i for i in self._varying if i in known])
        reads, writes = self._reads(values, known), self._writes(known)
        carried = [i for i in self._varying if i not in writes]
        values, origin = self._ready(values, carried), self._body.origin
        indexed = [*(x for x, _ in reads), *(x for x in writes.values() if len(x.inputs) > 2)]
        at = self._indices(values, known, length, [origin(x.inputs[1]) for x in indexed])
        items = [origin(x.inputs[-1]) for x in writes.values()]

        def step(_: object, constants: object, carry: Tree, rows: Rows) -> tuple[Tree, Rows]:
            own: Checks = []
            given: dict[Any, Value] = {x.outputs[0]: rows[i] for i, (x, _) in enumerate(reads)}
            arrays, ys = self._advanced(
                carrying.updated(values, carry[1]), carried, own, items, given
            )
            return [carrying.next_verdict(carry[0], own), arrays], dict(enumerate(ys, len(rows)))

        stacks: Rows = {i: xs.read(at[origin(x.inputs[1])]) for i, (x, xs) in enumerate(reads)}
        first = [carrying.first_verdict(self._body), {i: arrays_of(values)[i] for i in carried}]
        ((verdict, arrays),), written = looped(
            [Stage(step, first)], [], stacks, {"length": length, "reverse": False}
        )
        results = carrying.updated(values, arrays | counters)  # which stay plain, to be shapes
        for (i, write), rows in zip(writes.items(), written.values(), strict=True):
            if write.kind == "TensorListPushBack":
                results[i] = values[i].extended(rows)
            else:
                may_grow = write.attributes.get("resize_if_index_out_of_bounds", False)
                results[i] = values[i].written(at[origin(write.inputs[1])], rows, may_grow)
        carrying.note_verdict(verdict, checks)
        return results

    def _repeated(self, values: list[Any], checks: Checks) -> list[Any]:
        values = self._ready(values, self._varying)

        def step(_: object, constants: list[Tree], carry: Tree, rows: Rows) -> tuple[Tree, Rows]:
            own: Checks = []
            old = carrying.updated(values, constants[0] | carry[2])
            arrays, _ = self._advanced(old, self._varying, own)
            flag = self._flag(carrying.updated(old, arrays), own)
            return [flag, carrying.next_verdict(carry[1], own), arrays], {}

        fixed = {i: x for i, x in carrying.traced_among(values).items() if i not in self._varying}
        verdict = carrying.first_verdict(self._test, self._body)
        first = [
            self._flag(values, checks),
            verdict,
            {i: arrays_of(values)[i] for i in self._varying},
        ]
        ((_, verdict, arrays),), _ = looped([Stage(step, first)], [fixed], {}, {})
        carrying.note_verdict(verdict, checks)
        return carrying.updated(values, arrays)
