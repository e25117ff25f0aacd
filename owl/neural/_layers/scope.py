"""What a layer is, and how it reaches its weights."""

from __future__ import annotations

import dataclasses
import functools
import math
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from owl import maths
from owl._handle.operands import as_shape
from owl._util.containers import flatten, map_leaves
from owl.backends._protocol import DType, Shape
from owl.neural._layers.leaks import require_no_leak
from owl.neural._layers.masks import Trail, blanked
from owl.optimise._dtypes import cast, dtype_of

Initialiser: TypeAlias = "float | Callable[[Shape, np.random.Generator], Any]"

PARAMETERS, STATE = "parameters", "state"

_LONGEST_NAME = 1000  # each weight repeats the names of its blocks, so a file could multiply them


class Layer:
    """The base of all layers. One holds only settings, and the network holds its weights.

    A custom layer overrides `forward`. A plain function can be a layer too, if it has no weights.

    Examples
    --------
    >>> class Scale(owl.neural.Layer):
    ...     def forward(self, x, scope):
    ...         return x * scope.parameter("factor", x.shape[-1], 1.0)
    >>> owl.neural.Sequential([Scale()], input_shape=2).parameters
    {'0.factor': array([1., 1.], dtype=float32)}
    """

    def forward(self, x: Any, scope: Scope) -> Any:
        """Compute the layer's output. It is compiled, as by `owl.compile`.

        Parameters
        ----------
        x : array
            A batch of inputs.
        scope : Scope
            Gives the layer's weights, and says whether it is training.

        Returns
        -------
        array
        """
        raise NotImplementedError(f"{type(self).__name__} must define forward(self, x, scope)")

    def __repr__(self) -> str:
        shown, layer = [], typing.cast(Any, self)
        for setting in dataclasses.fields(layer) if dataclasses.is_dataclass(layer) else ():
            value = getattr(self, setting.name)
            if setting.repr and setting.default is dataclasses.MISSING:
                shown.append(repr(value))
            elif setting.repr and repr(value) != repr(setting.default):
                shown.append(f"{setting.name}={value!r}")
        return f"{type(self).__name__}({', '.join(shown)})"


@dataclass
class Pass:
    """One run of a network, from its input to its output."""

    weights: dict[str, dict[str, Any]]  # by kind, and then by name
    own_size: int  # of this rank's part of the batch
    batch_size: int
    dtype: DType  # of the floats that pass from layer to layer
    training: bool = False
    combine: Callable[[Any], Any] = maths.noop  # turns a rank's average into that of all ranks
    is_survey: bool = False  # on shapes alone
    frozen: frozenset[str] = frozenset()  # the prefixes of the layers whose state must not move

    new_state: dict[str, Any] = field(default_factory=dict)
    # Before `run`, that of its input, and afterwards that of its output. Nested like the data.
    mask: Any = None

    def weight(self, kind: str, name: str, shape: Shape, initialiser: Initialiser) -> Any:
        """Look up a parameter, or a piece of state."""
        found = self.weights[kind].get(name)
        if found is None or found.shape != shape:
            raise ValueError(
                f"the layer asks for {name!r} of shape {shape}, unlike when the network was made; "
                "it must ask for the same weights in every call, training or not"
            )
        return found

    def run(self, name: str, layer: Layer, x: Any) -> Any:
        """Apply a layer under its full name."""
        # The user's code may write to its input or its weights, which others read too.
        is_ours = str(type(layer).forward.__module__).startswith("owl.neural.")
        lend: Callable[[Any], Any] = (lambda array: array) if is_ours else maths.copy
        is_function = type(layer).__name__ == "Function"  # which is ours, but runs the user's code
        is_stock = is_ours and not is_function
        x = x if is_stock else map_leaves(maths.copy, x)
        trail, given = Trail(x, self.mask, is_stock), self.mask
        try:
            y = layer.forward(x, Scope(self, f"{name}." if name else "", lend, trail))
            self.mask = trail.masks_of(y, is_output=True)
            if self.is_survey and not is_stock and trail.is_overlooked:
                require_no_leak(functools.partial(_Experiment.on, layer), x, given)
        except Exception as error:
            notes = getattr(error, "__notes__", ())
            if name and not any(note.startswith("In layer") for note in notes):
                error.add_note(f"In layer {name}, {layer!r}.")
            raise
        return map_leaves(self._narrowed, y)

    def _narrowed(self, y: Any) -> Any:
        """Undo what a float64 constant, such as np.sqrt(8), would do to the layers that follow."""
        dtype = getattr(y, "dtype", None)
        is_other_float = isinstance(dtype, np.dtype) and dtype.kind == "f" and dtype != self.dtype
        return cast(y, self.dtype) if is_other_float else y


class _Experiment(Pass):
    """A pass that makes up its weights."""

    @classmethod
    def on(cls, layer: Layer, x: Any, mask: Any) -> tuple[Any, Any]:
        """Give a layer's output, and its mask."""
        size = len(flatten(x)[0][0])
        current = cls({PARAMETERS: {}, STATE: {}}, size, size, np.dtype(np.float64), mask=mask)
        return current.run("", layer, x), current.mask

    def weight(self, kind: str, name: str, shape: Shape, initialiser: Initialiser) -> Any:
        if name not in self.weights[kind]:
            drawn = np.random.default_rng(len(self.weights[kind])).uniform(0.5, 1.5, shape)
            self.weights[kind][name] = drawn / max(math.prod(shape[:-1]), 1)
        return super().weight(kind, name, shape, initialiser)


class Scope:
    """What `Layer.forward` is given: the layer's own part of the network.

    The network makes each weight when it first runs its layers, on shapes alone. Asking twice for
    one name gives the same weight, so a loop can share it.

    Examples
    --------
    >>> class Twice(owl.neural.Layer):
    ...     def forward(self, x, scope):
    ...         for _ in range(2):
    ...             x = scope.apply("shared", owl.neural.Dense(3), x)
    ...         return x
    >>> list(owl.neural.Sequential([Twice()], input_shape=3).parameters)
    ['0.shared.kernel', '0.shared.bias']
    """

    def __init__(
        self, current: Pass, prefix: str, lend: Callable[[Any], Any], trail: Trail
    ) -> None:
        self._pass, self._prefix, self._lend, self._trail = current, prefix, lend, trail

    @property
    def training(self) -> bool:
        """Whether the network is being trained, and the layer's own state isn't frozen."""
        return self._pass.training and self._prefix not in self._pass.frozen

    @property
    def batch_size(self) -> int:
        """The number of samples in the batch; in training, on all ranks together."""
        return self._pass.batch_size

    @property
    def mask(self) -> Any:
        """Bools of shape ``[batch, steps]`` that are False at the input's padding, or None.

        Several inputs have a mask each, nested as they are. An output with the same steps keeps
        the mask. A layer that changes the steps must assign their new mask, or None to end it.
        """
        return self._trail.read()

    @mask.setter
    def mask(self, mask: Any) -> None:
        self._trail.set(mask)

    def mask_of(self, x: Any) -> Any:
        """Return the mask of an array, such as a result of `apply`, or None."""
        return self._trail.read_for(x)

    def parameter(self, name: str, shape: int | Sequence[int], initialiser: Initialiser) -> Any:
        """Return a weight that training changes by its gradient.

        Parameters
        ----------
        name : str
            Its name within the layer.
        shape : int or tuple of int
            Its shape.
        initialiser : float or callable
            The first value of each element, or a function of the shape and a NumPy generator.

        Returns
        -------
        array
        """
        found = self._pass.weight(PARAMETERS, self._full(name), as_shape(shape), initialiser)
        return self._lend(found)

    def state(self, name: str, shape: int | Sequence[int], initialiser: Initialiser) -> Any:
        """Return a weight that only `update` changes. The arguments are those of `parameter`."""
        found = self._pass.weight(STATE, self._full(name), as_shape(shape), initialiser)
        return self._lend(self._pass.new_state.get(self._full(name), found))

    def update(self, name: str, value: Any) -> None:
        """Give a piece of `state` a new value, which the network keeps after a training step."""
        old = self._pass.weights[STATE].get(self._full(name))
        if old is None or old.shape != maths.shape(value):
            raise ValueError(f"update: the layer has no state {name!r} of shape {np.shape(value)}")
        self._pass.new_state[self._full(name)] = cast(value, dtype_of(old))

    def apply(self, name: str, layer: Layer, x: Any) -> Any:
        """Apply another layer to x and its mask, and keep its weights under a name in this one."""
        if not isinstance(layer, Layer):
            raise TypeError(f"apply: expected a Layer, but got a {type(layer).__name__}")
        before = self._pass.mask = self._trail.masks_of(x)
        y = self._pass.run(self._full(name), layer, x)
        if self._pass.mask is not before:  # one array can't have two masks
            given = set(map(id, flatten(x)[0]))
            y = map_leaves(lambda array: maths.copy(array) if id(array) in given else array, y)
        self._trail.note(y, self._pass.mask)
        return y

    def average(self, x: Any) -> Any:
        """Average over every axis but the last, and in training over all ranks' batches.

        Padding doesn't count.
        """
        mask, combine = self._trail.masks_of(x), self._pass.combine
        mean = combine(maths.average(blanked(x, mask), tuple(range(x.ndim - 1))))
        if mask is None:
            return mean
        share = combine(maths.average(cast(mask, dtype_of(mean))))
        return mean / maths.where(share > 0, share, 1)

    def _full(self, name: str) -> str:
        if not isinstance(name, str) or not name or "." in name:
            raise ValueError(f"a name must be a string without dots, unlike {name!r}")
        if len(self._prefix) + len(name) > _LONGEST_NAME:
            raise ValueError(f"a full name may have at most {_LONGEST_NAME} characters")
        return self._prefix + name
