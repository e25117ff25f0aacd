"""Translations of ``RNN``, ``GRU`` and ``LSTM``: one scan for each direction."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from owl._interchange import operations
from owl._interchange.operations import at
from owl._primitives import elementwise as ew
from owl._primitives import layout as moves
from owl._primitives.linalg import matmul, swap
from owl._tracing.values import Tracer, Value, dtype_of, shape_of
from owl.algodiff._loops.building import Rows, Stage, Tree, looped
from owl.onnx._read.arithmetic import hard_sigmoid
from owl.onnx._read.values import Translation, one_of

Activation = Callable[[Value], Value]

_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_ACTIVATIONS: dict[str, Callable[..., Value]] = {
    "affine": lambda x, alpha=1.0, beta=0.0: ew.add(ew.mul(x, alpha), beta),
    "elu": operations.elu,
    "hardsigmoid": hard_sigmoid,
    "leakyrelu": lambda x, alpha=0.01: operations.leaky_relu(x, alpha),
    "relu": ew.relu,
    "scaledtanh": lambda x, alpha=1.0, beta=1.0: ew.mul(ew.tanh(ew.mul(x, beta)), alpha),
    "sigmoid": ew.sigmoid,
    "softplus": ew.softplus,
    "softsign": ew.softsign,
    "tanh": ew.tanh,
    "thresholdedrelu": lambda x, alpha=1.0: ew.where(ew.less(alpha, x), x, 0),
}


class _Cell(NamedTuple):
    """One direction's step. It gets the input's share of the gates, with the biases added."""

    recurrence: Value
    bias: Value  # the recurrence's, if it can't be added beforehand
    peepholes: Any
    activations: Sequence[Activation]
    clip: float | None
    is_variant: bool  # by ``linear_before_reset`` or ``input_forget``

    def gate(self, number: int, x: Value) -> Value:
        if self.clip is not None:
            x = ew.minimum(ew.maximum(x, -self.clip), self.clip)
        return self.activations[number](x)

    def simple(self, x: Value, h: Value) -> list[Value]:
        return [self.gate(0, ew.add(x, matmul(h, self.recurrence)))]

    def gru(self, x: Value, h: Value) -> list[Value]:
        (x_z, x_r, x_h), units = _parts(x, 3), shape_of(h)[-1]
        if self.is_variant:
            h_z, h_r, h_h = _parts(ew.add(matmul(h, self.recurrence), self.bias), 3)
            h_h = ew.mul(self.gate(0, ew.add(x_r, h_r)), h_h)
        else:
            gates, candidate = operations.split(self.recurrence, [2 * units, units], 1)
            h_z, h_r = _parts(matmul(h, gates), 2)
            h_h = matmul(ew.mul(self.gate(0, ew.add(x_r, h_r)), h), candidate)
        keep, new = self.gate(0, ew.add(x_z, h_z)), self.gate(1, ew.add(x_h, h_h))
        return [ew.add(ew.mul(ew.sub(1, keep), new), ew.mul(keep, h))]

    def lstm(self, x: Value, h: Value, c: Value) -> list[Value]:
        *gates, candidate = _parts(ew.add(x, matmul(h, self.recurrence)), 4)

        def opened(i: int, c: Value) -> Value:
            """The gates come in the order input, output, forget."""
            if self.peepholes is None:
                return self.gate(0, gates[i])
            return self.gate(0, ew.add(gates[i], ew.mul(_parts(self.peepholes, 3)[i], c)))

        admit = opened(0, c)
        keep = ew.sub(1, admit) if self.is_variant else opened(2, c)
        c = ew.add(ew.mul(keep, c), ew.mul(admit, self.gate(1, candidate)))
        return [ew.mul(opened(1, c), self.activations[2](c)), c]


def _parts(x: Value, count: int) -> list[Value]:
    return operations.split(x, [shape_of(x)[-1] // count] * count, -1)


def _activations(names: Sequence[str], **numbers: Iterator[float]) -> Iterator[Activation]:
    """Each function that has an alpha or a beta takes the next of those."""
    for name in names:
        f = one_of("an activation", name.lower(), _ACTIVATIONS)
        wanted = inspect.signature(f).parameters if inspect.isfunction(f) else {}
        own = (key for key in numbers if key in wanted)
        yield partial(f, **{key: x for key in own if (x := next(numbers[key], None)) is not None})


def _scanned(
    cell: Callable[..., list[Value]], xs: Value, first: list[Value], lengths: Any, reverse: bool
) -> tuple[Value, list[Value]]:
    """Return the outputs and the last state. Beyond its length, a sequence gives 0 and waits."""
    steps, batch, _ = shape_of(xs)
    stacks: Rows = {"x": xs}
    if lengths is not None:
        stacks["runs"] = ew.less(
            np.arange(steps)[:, None, None], moves.reshape(lengths, (batch, 1))
        )

    def step(_: object, constants: object, old: Tree, rows: Rows) -> tuple[Tree, Rows]:
        new = cell(rows["x"], *old)
        if list(map(shape_of, new)) != list(map(shape_of, old)):
            raise ValueError("the initial state doesn't have the shape of the later ones")
        if lengths is None:
            return new, {"y": new[0]}
        kept = [ew.where(rows["runs"], *pair) for pair in zip(new, old, strict=True)]
        return kept, {"y": ew.where(rows["runs"], new[0], 0)}

    (last,), rows = looped([Stage(step, first)], [], stacks, {"length": steps, "reverse": reverse})
    return rows["y"], last


def _recurrent(step: Callable[..., list[Value]], states: int, usual: list[str]) -> Translation:
    def translation(
        x: Value,
        w: Value,
        r: Value,
        b: Any = None,
        lengths: Any = None,
        h: Any = None,
        c: Any = None,
        peepholes: Any = None,
        *,
        direction: str,
        activations: Sequence[str] = (),
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
        clip: float | None = None,
        hidden_size: int = 0,
        layout: int = 0,
        linear_before_reset: int = 0,
        input_forget: int = 0,
        output_sequence: int = 1,
    ) -> list[Value]:
        reversals = one_of("direction", direction, _DIRECTIONS)
        x, h, c = (y if y is None or not layout else moves.move_axis(y, 0, 1) for y in (x, h, c))
        (count, gates, units), (steps, batch, _) = shape_of(r), shape_of(x)
        if count != len(reversals):
            raise ValueError(f"the weights are for {count} directions, not {len(reversals)}")
        numbers = {"alpha": iter(activation_alpha), "beta": iter(activation_beta)}
        functions = list(_activations(activations or usual * 2, **numbers))
        b = moves.full((count, 2 * gates), 0, dtype_of(x)) if b is None else b
        zeros = moves.full((count, batch, units), 0, dtype_of(x))
        if lengths is not None and not isinstance(lengths, Tracer) and np.all(lengths == steps):
            lengths = None
        outputs, finals = [], []
        for i, reverse in enumerate(reversals):
            early, late = _parts(at(b, i), 2)
            xs = ew.add(
                matmul(x, swap(at(w, i))), early if linear_before_reset else ew.add(early, late)
            )
            cell = _Cell(
                swap(at(r, i)),
                late,
                None if peepholes is None else at(peepholes, i),
                functions[i * len(usual) :],
                clip,
                bool(linear_before_reset or input_forget),
            )
            first = [at(zeros if y is None else y, i) for y in (h, c)[:states]]
            ys, last = _scanned(partial(step, cell), xs, first, lengths, reverse)
            outputs.append(ys)
            finals.append(last)
        y = moves.stack(outputs, 1)
        lasts = (moves.stack(column, 1 if layout else 0) for column in zip(*finals, strict=True))
        return [moves.move_axis(y, 2, 0) if layout else y, *lasts]

    return translation


RECURRENT: dict[str, Translation] = {
    "GRU": _recurrent(_Cell.gru, 1, ["sigmoid", "tanh"]),
    "LSTM": _recurrent(_Cell.lstm, 2, ["sigmoid", "tanh", "tanh"]),
    "RNN": _recurrent(_Cell.simple, 1, ["tanh"]),
}
