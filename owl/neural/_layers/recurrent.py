"""Layers that carry a state along sequences, ``[batch, steps, features]``."""

from dataclasses import KW_ONLY, field
from typing import Any, ClassVar

import numpy as np

from owl import maths
from owl._util.ranges import COUNT, settle_flag
from owl.algodiff._control.functions import scan
from owl.backends._protocol import Shape
from owl.neural._layers.basic import affine
from owl.neural._layers.initialisers import glorot_uniform, orthogonal
from owl.neural._layers.masks import blanked
from owl.neural._layers.scope import Initialiser, Layer, Scope
from owl.neural._layers.sequences import require_sequences
from owl.neural._layers.settings import OPTIONAL, settings
from owl.optimise._dtypes import cast

State = tuple[Any, ...]  # whose first array is the output

_PARAMETERS_DOC = """Parameters
    ----------
    units : int
        The size of the state, and of the output.
    sequences : bool, optional
        Whether to return every step's output, and not only the last one.
    reverse : bool, optional
        Whether to go from the last step to the first. Each output stays at its own step.
    bidirectional : bool, optional
        Whether to go both ways, and join the two outputs. The names of the second set of weights
        end in ``_reverse``.
    state : bool, optional
        Whether to return a pair: the output, and the last state. Given a pair ``(x, state)``, any
        such layer starts from that state, and not from zeros. Two directions' states are joined.
    initialiser, recurrent_initialiser : callable or float, optional
        Make ``kernel`` and ``recurrent_kernel``, as for `Dense`. The second is orthogonal."""


@settings
class _Recurrent(Layer):
    _gates: ClassVar[int]
    _states: ClassVar[int]

    units: int
    _: KW_ONLY
    sequences: bool = False
    reverse: bool = False
    bidirectional: bool = False
    state: bool = field(default=False, metadata=OPTIONAL)
    initialiser: Initialiser = field(default=glorot_uniform, repr=False)
    recurrent_initialiser: Initialiser = field(default=orthogonal, repr=False)

    def __init_subclass__(cls) -> None:
        cls.__doc__ = cls.__doc__ and cls.__doc__.replace("{parameters}", _PARAMETERS_DOC)

    def __post_init__(self) -> None:
        COUNT.settle(self, "units")
        for name in ("sequences", "reverse", "bidirectional", "state"):
            settle_flag(self, name)
        if self.reverse and self.bidirectional:
            raise ValueError(f"{type(self).__name__}: pass reverse or bidirectional, but not both")

    def forward(self, x: Any, scope: Scope) -> Any:
        x, given = x if isinstance(x, tuple | list) and len(x) == 2 else (x, None)
        require_sequences(x)
        mask, starts = scope.mask_of(x), self._starts(given, x)
        steps = np.swapaxes(blanked(x, mask), 0, 1)
        is_own = None if mask is None else mask.T[..., None]
        found = self._sweep(steps, is_own, starts[0], scope, "", self.reverse)
        if self.bidirectional:
            back = self._sweep(steps, is_own, starts[1], scope, "_reverse", True)
            found = [maths.concatenate(pair, -1) for pair in zip(found, back, strict=True)]
        y, *last = found
        y = blanked(np.swapaxes(y, 0, 1), mask) if self.sequences else y
        return (y, tuple(last) if self._states > 1 else last[0]) if self.state else y

    def _starts(self, given: Any, x: Any) -> list[State]:
        """Give each direction its first state."""
        units, ways = self.units, 1 + self.bidirectional
        if given is None:
            zeros = np.broadcast_to(np.zeros((), x.dtype), (x.shape[0], units))
            return [(zeros,) * self._states] * ways
        parts = given if isinstance(given, tuple | list) else [given]
        shapes, needed = [getattr(part, "shape", None) for part in parts], (len(x), ways * units)
        if shapes != [needed] * self._states:
            form = "an array" if self._states == 1 else "a pair (output, cell), each"
            raise ValueError(
                f"in a pair (x, state), the state must be {form} of shape {needed}, but it has "
                f"the shapes {shapes}"
            )
        return [tuple(part[:, i * units : (i + 1) * units] for part in parts) for i in range(ways)]

    def _sweep(
        self, x: Any, is_own: Any, start: State, scope: Scope, suffix: str, reverse: bool
    ) -> list[Any]:
        """Go one way along ``[steps, batch, features]``. Give the output, and any state wanted."""
        width = self._gates * self.units
        kernel = scope.parameter(f"kernel{suffix}", (x.shape[-1], width), self.initialiser)
        recurrent = scope.parameter(
            f"recurrent_kernel{suffix}", (self.units, width), self.recurrent_initialiser
        )
        bias, *inner_biases = self._biases(scope, suffix)
        drives = affine(x, kernel, bias)  # for all the steps at once

        def step(old: State, row: tuple[Any, Any]) -> tuple[State, Any]:
            drive, is_own = row
            new = self._step(old, drive, maths.dot(old[0], recurrent), *inner_biases)
            if is_own is not None:
                new = tuple(maths.where(is_own, a, b) for a, b in zip(new, old, strict=True))
            return new, new[0] if self.sequences else None

        start = tuple(cast(part, drives.dtype) for part in start)
        last, outputs = scan(step, start, (drives, is_own), reverse=reverse)
        return [outputs if self.sequences else last[0], *(last if self.state else ())]

    def _parts(self, gates: Any) -> list[Any]:
        return [gates[:, i * self.units : (i + 1) * self.units] for i in range(self._gates)]

    def _biases(self, scope: Scope, suffix: str) -> list[Any]:
        """Return the bias of the inputs' product, and then any that `_step` takes."""
        raise NotImplementedError

    def _step(self, state: State, drive: Any, feedback: Any, *biases: Any) -> State:
        """Compute the next state, given the products of the input and of the last output."""
        raise NotImplementedError


class LSTM(_Recurrent):
    """A long short-term memory, on ``[batch, steps, features]``. It skips padding.

    The weights ``kernel``, ``recurrent_kernel`` and ``bias`` have four blocks of columns: the input
    gate, the forget gate, the candidate and the output gate. The forget gate's bias starts at 1.
    Its state is a pair: the last output and the cell.

    {parameters}

    Examples
    --------
    >>> owl.neural.Sequential([owl.neural.LSTM(4)], input_shape=(10, 3)).output_shape
    (4,)
    """

    _gates, _states = 4, 2

    def _biases(self, scope: Scope, suffix: str) -> list[Any]:
        return [scope.parameter(f"bias{suffix}", 4 * self.units, _open_forget_gate)]

    def _step(self, state: State, drive: Any, feedback: Any, *biases: Any) -> State:
        admit, keep, candidate, show = self._parts(drive + feedback)
        cell = maths.sigmoid(keep) * state[1] + maths.sigmoid(admit) * maths.tanh(candidate)
        return maths.sigmoid(show) * maths.tanh(cell), cell


def _open_forget_gate(shape: Shape, rng: np.random.Generator) -> Any:
    return np.repeat([0.0, 1.0, 0.0, 0.0], shape[0] // 4)


class GRU(_Recurrent):
    """A gated recurrent unit, on ``[batch, steps, features]``. It skips padding.

    The weights ``kernel``, ``recurrent_kernel`` and ``bias`` have three blocks of columns: the
    reset gate, the update gate and the candidate. As in PyTorch, the reset gate scales the
    candidate's recurrent product, to which ``recurrent_bias`` has been added. Its state is the last
    output.

    {parameters}

    Examples
    --------
    >>> layer = owl.neural.GRU(4, sequences=True, bidirectional=True)
    >>> owl.neural.Sequential([layer], input_shape=(10, 3)).output_shape
    (10, 8)
    """

    _gates, _states = 3, 1

    def _biases(self, scope: Scope, suffix: str) -> list[Any]:
        return [
            scope.parameter(f"bias{suffix}", 3 * self.units, 0),
            scope.parameter(f"recurrent_bias{suffix}", self.units, 0),
        ]

    def _step(self, state: State, drive: Any, feedback: Any, *biases: Any) -> State:
        new, old = self._parts(drive), self._parts(feedback)
        reset, keep = maths.sigmoid(new[0] + old[0]), maths.sigmoid(new[1] + old[1])
        candidate = maths.tanh(new[2] + reset * (old[2] + biases[0]))
        return (candidate + keep * (state[0] - candidate),)
