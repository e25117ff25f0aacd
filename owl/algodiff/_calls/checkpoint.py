"""Recompute instead of store.

The function runs once, while its primitive calls are noted as a `_Program`. The derivatives replay
that. So they see the traced values that the function captured, the same random draws and the same
branches, whatever has become of its closure since.
"""

import functools
import itertools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from owl._handle.cell import Cell, read
from owl._handle.handle import hold, overwrite
from owl._primitives import layout
from owl._primitives.random import key_source_in_force, keys_from
from owl._primitives.snapshots import snapshot
from owl._tracing.dispatch import EVERY_OPERAND, Primitive
from owl._tracing.values import (
    PYTHON_NUMBERS,
    Level,
    Settings,
    Spec,
    Tracer,
    Value,
    concrete,
    describe,
    innermost,
    spec_of,
)
from owl._util.containers import flatten
from owl.algodiff._modes.batching import Batched, BatchLevel
from owl.algodiff._modes.dual import FlatFunction, belongs
from owl.algodiff._modes.forward import push_forward
from owl.algodiff._modes.tape import Tape


class _Number(NamedTuple):
    value: Any
    text: str  # so that 1 differs from 1.0, and 0.0 from -0.0


class _Call(NamedTuple):
    """Operands are numbers, or name an earlier call from 0 upwards, or an input from -1 down."""

    primitive: Primitive
    operands: tuple[int | _Number, ...]
    settings: Settings


class _Program(NamedTuple):
    """The last call gives the result."""

    calls: list[_Call]
    weak_inputs: list[bool]

    def run(self, inputs: Sequence[Value]) -> Value:
        pairs = enumerate(zip(inputs, self.weak_inputs, strict=True))
        live = {-1 - i: x.item() if weak and hasattr(x, "item") else x for i, (x, weak) in pairs}
        last_use = {name: i for i, call in enumerate(self.calls) for name in call.operands}
        for i, (primitive, names, settings) in enumerate(self.calls):
            operands = [live[name] if isinstance(name, int) else name.value for name in names]
            live[i] = primitive(*operands, **settings)
            for name in names:
                if isinstance(name, int) and last_use[name] == i:
                    live.pop(name, None)
        return live[len(self.calls) - 1]


class _Noted(Tracer):
    """A value without its derivatives, and its name in the program."""

    __slots__ = ("is_key", "name", "value")

    def __init__(self, level: Level, value: Value, name: int, is_key: bool = False) -> None:
        self.level, self.value, self.name, self.is_key = level, value, name, is_key
        self.shape, self.dtype, self.weak = describe(value)

    def innermost(self) -> Value:
        return innermost(self.value)

    def concrete(self) -> Value:
        return concrete(self.value)


class _Recorder(Level):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[_Call] = []
        self.inputs: list[Value] = []
        self._taken: dict[int, _Noted] = {}

    def take(self, x: Value, is_key: bool = False) -> _Noted:
        """Make a value from outside one of the program's inputs."""
        x = snapshot(x)
        if id(x) not in self._taken:
            self.inputs.append(x)
            self._taken[id(x)] = _Noted(self, layout.stop_gradient(x), -len(self.inputs), is_key)
        return self._taken[id(x)]

    def apply(self, primitive: Primitive, operands: tuple[Value, ...], settings: Settings) -> Value:
        names: list[int | _Number] = []
        values, is_constant = [], True
        for position, x in enumerate(operands):
            if type(x) in PYTHON_NUMBERS or isinstance(x, np.generic):
                names.append(_Number(x, repr(x)))
                values.append(x)
                continue
            x = x if belongs(x, self) else self.take(x)
            is_constant &= position in primitive.flat_in and not x.is_key
            names.append(x.name)
            values.append(x.value)
        y = primitive(*values, **settings)
        if is_constant and not isinstance(y, Tracer):  # such as a mask, which stays plain
            return y
        self.calls.append(_Call(primitive, tuple(names), settings))
        return _Noted(self, y, len(self.calls) - 1)


class _Recomputable:
    """A function of values, with what is known of its result."""

    def __init__(self, run: Callable[[Sequence[Value]], Value], y: Value) -> None:
        self.run, self.spec = run, Spec(*describe(y)[:2])
        self.found = [] if isinstance(y, Tracer) or type(y) is Spec else [y]  # by the first run

    def in_terms_of(self, varying: Sequence[int], operands: Sequence[Value]) -> FlatFunction:
        def function(xs: list[Value]) -> tuple[list[Value], list[Value]]:
            given = dict(zip(varying, xs, strict=True))
            return [self.run([given.get(i, x) for i, x in enumerate(operands)])], []

        return function


class _Checkpoint(Primitive):
    passive = EVERY_OPERAND

    def infer(self, *operands: Spec, function: _Recomputable) -> Spec:
        return function.spec

    def _evaluate(self, operands: Sequence[Value], settings: Settings) -> Value:
        function = settings["function"]
        return function.found.pop() if function.found else function.run(operands)

    def inlined(self, *operands: Value, function: _Recomputable) -> Value:
        return function.run(operands)

    def reads(self, varying: Sequence[int]) -> Collection[int]:
        return EVERY_OPERAND

    def jvp(
        self, tangents: dict[int, Value], y: Value, operands: Sequence[Value], settings: Settings
    ) -> Value:
        function = settings["function"].in_terms_of(list(tangents), operands)
        xs = [operands[i] for i in tangents]
        return push_forward(function, xs, [*tangents.values()], within_rule=True)[1][0]

    def vjp(
        self,
        varying: Sequence[int],
        dy: Value,
        y: Value,
        operands: Sequence[Value],
        settings: Settings,
    ) -> list[Value]:
        function = settings["function"].in_terms_of(varying, operands)
        return Tape(function, [operands[i] for i in varying], within_rule=True).pull([dy])

    def batch(
        self, size: int, batched: Sequence[bool], /, *operands: Value, function: _Recomputable
    ) -> Value:
        def run(stacks: Sequence[Value]) -> Value:
            with BatchLevel(size) as level:
                pairs = zip(stacks, batched, strict=True)
                return level.items_of(
                    function.run([Batched(level, x) if b else x for x, b in pairs])
                )

        spec = Spec((size, *function.spec.shape), function.spec.dtype)
        return self(*operands, function=_Recomputable(run, spec))


_checkpoint = _Checkpoint("checkpoint")


def _packed(ys: Sequence[Value]) -> Value:
    if len(ys) == 1:
        return layout.copy(ys[0])
    flat = [layout.reshape(layout.cast(y, y.dtype), (math.prod(y.shape),)) for y in ys]
    return layout.concatenate(flat, 0)


def _unpacked(packed: Value, specs: Sequence[Spec]) -> list[Value]:
    if len(specs) == 1:
        return [packed]
    ends = itertools.accumulate((math.prod(spec.shape) for spec in specs), initial=0)
    parts = (layout.slice_along(packed, 0, slice(*pair, 1)) for pair in itertools.pairwise(ends))
    pairs = zip(parts, specs, strict=True)
    return [layout.cast(layout.reshape(part, spec.shape), spec.dtype) for part, spec in pairs]


def checkpoint(f: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function whose intermediate values are recomputed in the reverse pass, not stored.

    Parameters
    ----------
    f : callable
        A function of arrays or nested containers. It may capture traced values and draw random
        numbers, and it runs once per call. It may write to its arguments, if they don't overlap.

    Returns
    -------
    callable
        The same function, with the same derivatives.

    Examples
    --------
    >>> @owl.checkpoint
    ... def ten_steps(u):
    ...     for _ in range(10):
    ...         u = u + 0.1 * u
    ...     return u
    >>> print(owl.grad(lambda u: ten_steps(ten_steps(u)))(1.0).round(4))
    6.7275
    """
    latest = _Program([], [])  # the calls of a loop share one program

    @functools.wraps(f)
    def recomputed(*args: Any, **kwargs: Any) -> Any:
        nonlocal latest
        leaves, inputs = flatten((args, kwargs))
        traced = [i for i, x in enumerate(leaves) if isinstance(x, Cell)]
        if not traced:
            return f(*args, **kwargs)
        draw = key_source_in_force()
        with _Recorder() as level, keys_from(lambda *how: level.take(draw(*how), is_key=True)):
            taken = {i: level.take(read(leaves[i])) for i in traced}
            inner = [hold(taken[i]) if i in taken else x for i, x in enumerate(leaves)]
            args, kwargs = inputs.fill(inner)
            results, outputs = flatten(f(*args, **kwargs))
            # An argument that f wrote to is one more result, and is copied back afterwards.
            written = [i for i in traced if read(inner[i]) is not taken[i]]
            count = len(results)
            results += [inner[i] for i in written]
            noted = [
                i for i, y in enumerate(results) if isinstance(y, Cell) and belongs(read(y), level)
            ]
            ys = [read(results[i]) for i in noted]
            y = _packed(ys).value if noted else None
        if noted:
            program = _Program(level.calls, [describe(x)[2] for x in level.inputs])
            latest = latest if program == latest else program
            packed = _checkpoint(*level.inputs, function=_Recomputable(latest.run, y))
            for i, value in zip(noted, _unpacked(packed, [*map(spec_of, ys)]), strict=True):
                results[i] = hold(value)
        for i, changed in zip(written, results[count:], strict=True):
            overwrite(leaves[i], read(changed))
        return outputs.fill(results[:count])

    return recomputed
