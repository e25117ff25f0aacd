"""Translations of ``If``, ``Loop`` and ``Scan``.

Each first gets the list of outer values that its graphs capture. It becomes one of owl's loops if
its shapes stay the same. Otherwise Python takes the branch, or repeats the body for each step.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from owl._interchange import carrying
from owl._interchange.branches import chosen
from owl._interchange.steps import Function
from owl._primitives import elementwise as ew
from owl._primitives import layout
from owl._primitives.reductions import normal_axis
from owl._tracing.values import BOOL, INT64, Tracer, Value, dtype_of, shape_of
from owl.algodiff._loops.building import Rows, Stage, Tree, looped
from owl.onnx._read.values import Items, Translation, bounded, number

Advance = Callable[[list[Any], list[Value]], tuple[list[Any], list[Value]]]

_SHAPE_ERRORS = (IndexError, TypeError, ValueError)


def _scalar(x: Value, dtype: Any = BOOL) -> Value:
    return layout.cast(layout.reshape(x, ()), dtype)


def _if(
    captured: list[Any], condition: Value, *, then_branch: Function, else_branch: Function
) -> list[Any]:
    flag = _scalar(condition)
    if isinstance(flag, Tracer):
        with suppress(*_SHAPE_ERRORS):
            return chosen([then_branch, else_branch], [flag, ew.logical_not(flag)], captured, [])
    return (then_branch if number(flag) else else_branch)(captured, None)


def _alike(old: Sequence[Value], new: Sequence[Value]) -> list[Value]:
    if list(map(dtype_of, old)) != list(map(dtype_of, new)):
        raise TypeError(f"owl needs one type for {carrying.VARIABLE}")
    return carrying.alike(carrying.VARIABLE, old, new)


def _scanned(
    advance: Advance, first: list[Any], stacks: list[Value], length: int
) -> tuple[list[Any], list[Value]]:
    """Take a known number of steps. `advance` maps a state and rows to the next state and rows."""

    def step(_: object, constants: object, old: Tree, rows: Rows) -> tuple[Tree, Rows]:
        new, ys = advance(old, list(rows.values()))
        for y in ys:
            bounded((length, *shape_of(y)))
        return _alike(old, new), dict(enumerate(ys, len(rows)))

    _alike(first, first)  # which refuses sequences
    settings = {"length": length, "reverse": False}
    (last,), written = looped([Stage(step, first)], [], dict(enumerate(stacks)), settings)
    return last, list(written.values())


def _stacked(rows: list[list[Value]], count: int) -> list[Value]:
    columns = zip(*rows, strict=True)
    return [layout.stack(x) for x in columns] if rows else [np.zeros(0, np.float32)] * count


def _scan(
    captured: list[Any],
    *inputs: Any,
    body: Function,
    num_scan_inputs: int,
    opset: int,
    directions: Sequence[int] = (),
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Any]:
    if opset < 9:  # it then had a batch axis, and lengths
        if inputs[0] is not None:
            raise NotImplementedError("import_graph: Scan of opset 8 with sequence_lens")
        own: Any = {
            "num_scan_inputs": num_scan_inputs,
            "scan_input_directions": directions,
            "opset": 9,
        }
        items = (
            [layout.slice_along(x, 0, i) for x in inputs[1:]] for i in range(inputs[1].shape[0])
        )
        return _stacked([_scan(captured, *x, body=body, **own) for x in items], len(body.results))
    if not 0 < num_scan_inputs <= len(inputs):
        raise ValueError(f"num_scan_inputs is {num_scan_inputs}, with {len(inputs)} inputs")
    count = len(inputs) - num_scan_inputs
    state, stacks = list(inputs[:count]), list(inputs[count:])
    for i, axis in enumerate(scan_input_axes):
        stacks[i] = layout.move_axis(stacks[i], normal_axis(axis, len(shape_of(stacks[i]))), 0)
    for i, is_reversed in enumerate(scan_input_directions):
        stacks[i] = layout.flip(stacks[i], [0] * bool(is_reversed))
    if len(lengths := {shape_of(x)[0] for x in stacks}) > 1:
        raise ValueError(f"the inputs must have one length, not {sorted(lengths)}")
    (length,) = lengths

    def advance(old: list[Any], rows: list[Value]) -> tuple[list[Any], list[Value]]:
        results = body([*old, *rows, *captured], None)
        return results[:count], results[count:]

    try:
        state, ys = _scanned(advance, state, stacks, length)
    except _SHAPE_ERRORS:
        written = []
        for i in range(length):
            state, rows = advance(state, [layout.slice_along(x, 0, i) for x in stacks])
            written.append(rows)
        ys = _stacked(written, len(body.results) - count)
    for i, is_reversed in enumerate(scan_output_directions):
        ys[i] = layout.flip(ys[i], [0] * bool(is_reversed))
    for i, axis in enumerate(scan_output_axes):
        ys[i] = layout.move_axis(ys[i], 0, normal_axis(axis, len(shape_of(ys[i]))))
    return [*state, *ys]


class _Loop:
    """One run of a ``Loop``. Its state is the step's number, the condition and the variables."""

    def __init__(self, body: Function, captured: list[Any], most: Any, condition: Any) -> None:
        self._body, self._captured = body, captured
        self._most = None if most is None else _scalar(most, INT64)
        self._heeds_condition = condition is not None
        self._condition = np.True_ if condition is None else condition

    def __call__(self, variables: Sequence[Any]) -> list[Any]:
        if len(self._body.results) <= len(variables):
            raise ValueError("the body must give a condition and each of the loop's variables")
        state = [np.int64(0), _scalar(self._condition), *variables]
        try:
            state, ys = self._as_primitive(state)
        except _SHAPE_ERRORS:
            written = []
            while number(self._goes_on(state)):
                state, rows = self._advanced(state, [])
                written.append(rows)
            ys = _stacked(written, len(self._body.results) - len(state) + 1)
        return [*state[2:], *ys]

    def _advanced(
        self, state: list[Any], _: object, captured: Any = None
    ) -> tuple[list[Any], list[Value]]:
        flag, *results = self._body([*state, *(captured or self._captured)], None)
        count = len(state) - 2
        return [ew.add(state[0], 1), _scalar(flag), *results[:count]], results[count:]

    def _goes_on(self, state: list[Any]) -> Value:
        flag = state[1] if self._heeds_condition else np.True_
        return flag if self._most is None else ew.logical_and(flag, ew.less(state[0], self._most))

    def _is_counted(self, state: list[Any]) -> bool:
        """Tell whether the loop is sure to take its greatest number of steps."""
        body, flag = self._body, state[1]
        if self._most is None or isinstance(self._most, Tracer):
            return False
        if not self._heeds_condition:
            return True
        values = [*state, *self._captured]
        needed = body.needs(body.results[:1])
        if any(isinstance(values[i], Tracer) or (i != 1 and i < len(state)) for i in {1, *needed}):
            return False
        return bool(flag and number(body(values, None, body.results[:1])[0]))

    def _as_primitive(self, state: list[Any]) -> tuple[list[Any], list[Value]]:
        if self._is_counted(state):
            return _scanned(self._advanced, state, [], max(number(self._most), 0))

        def step(_: object, constants: list[Tree], carry: Tree, rows: Rows) -> tuple[Tree, Rows]:
            new, _ = self._advanced(carry[1], [], carrying.updated(self._captured, constants[0]))
            return [self._goes_on(new), _alike(carry[1], new)], {}

        first = [self._goes_on(state), _alike(state, state)]
        traced = carrying.traced_among(self._captured)
        ((_, last),), _ = looped([Stage(step, first)], [traced], {}, {})
        if len(self._body.results) < len(state):
            return last, []
        # The stacked outputs need their length beforehand, so that run only counted the steps.
        return _scanned(self._advanced, state, [], number(last[0]))


def _loop(
    captured: list[Any], most: Any = None, condition: Any = None, *variables: Any, body: Function
) -> list[Any]:
    if most is None and condition is None:
        raise ValueError("the loop has neither a count nor a condition, so it would never end")
    return _Loop(body, captured, most, condition)(variables)


def _sequence_map(captured: list[Any], *inputs: Any, body: Function) -> list[Any]:
    rows = [
        body([*(x[i] if isinstance(x, Items) else x for x in inputs), *captured], None)
        for i in range(len(inputs[0]))
    ]
    return [Items(row[i] for row in rows) for i in range(len(body.results))]


CONTROL: dict[str, Translation] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
    "SequenceMap": _sequence_map,
}
