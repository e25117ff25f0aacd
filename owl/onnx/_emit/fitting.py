"""One graph for any sizes, from the graphs of several trial sizes.

The trials must have the same nodes, and may differ only in constants. Each number that differs is
matched with a formula in the sizes of tensors that come before it, which must hold in every trial.
"""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np

from owl._primitives import elementwise as ew
from owl._primitives import layout
from owl._tracing.values import FLOAT64, INT64, Computed
from owl.backends._selection import using
from owl.onnx._emit import windows
from owl.onnx._emit.backend import backend
from owl.onnx._emit.nodes import (
    Body,
    Node,
    Operand,
    Scope,
    Tensor,
    cast,
    current_scope,
    identity,
    in_order,
    op,
    within,
)
from owl.onnx._emit.writing import least

Series: TypeAlias = tuple[int, ...]  # what one size is in each trial
Axis: TypeAlias = tuple[Tensor, int]

_MOST_LISTED = 64  # numbers in a shape or an index, each of which has its own formula
_LARGEST_DIVISOR = 16
_POWERS = (1, -1, 0.5, -0.5)

_NO_FORMULA = "its layers use a constant that depends on a size in a way that owl can't express"


class Misfit(Exception):
    """No one graph serves all the trials."""


def outline(main: Body) -> list[Hashable]:
    """Return what graphs share if they differ only in sizes and constants."""
    numbers: dict[Tensor, int] = {}

    def named(values: Sequence[Operand]) -> Hashable:
        return tuple(
            numbers.setdefault(x, len(numbers))
            if isinstance(x, Tensor)
            else x is None or (x.dtype, x.ndim)
            for x in values
        )

    def setting(x: Any) -> Hashable:
        return named(x.arguments + x.results) if isinstance(x, Body) else repr(x)

    steps: list[Hashable] = [named(main.arguments)]
    for node in in_order(main.results):
        settings = [(k, setting(x)) for k, x in node.attributes.items() if k != "window"]
        steps.append((node.op_type, named(node.inputs), named(node.outputs), *settings))
    return [*steps, named(main.results)]


def generalise(trials: Sequence[Body]) -> "FreeSizes":
    """Make the first of some graphs of one outline serve any sizes."""
    with using(backend, FLOAT64):
        return _generalised(trials)


def _generalised(trials: Sequence[Body]) -> "FreeSizes":
    main, known = trials[0], FreeSizes()
    calls = list(zip(*(in_order(trial.results) for trial in trials), strict=True))
    known.learn(main.scope, [trial.arguments for trial in trials])
    for nodes in calls:
        for bodies in zip(*(node.bodies for node in nodes), strict=True):
            known.learn(bodies[0].scope, [body.arguments for body in bodies])
    for nodes in calls:
        first = nodes[0]
        for bodies in zip(*(node.bodies for node in nodes), strict=True):
            known.mend(bodies[0].scope, [body.results for body in bodies])
        if first.op_type == "Reshape":
            _infer_one_size(nodes)
        known.mend(first.scope, [node.inputs for node in nodes])
        if "window" in first.attributes and not windows.settle(nodes):
            raise Misfit("a window's padding depends on the size, and isn't 'same'")
        known.learn(first.scope, [node.outputs for node in nodes])
    known.mend(main.scope, [trial.results for trial in trials])
    return known


def _infer_one_size(reshapes: Sequence[Node]) -> None:
    varies = np.ptp([node.inputs[1] for node in reshapes], axis=0) > 0
    if varies.sum() == 1:
        for node in reshapes:
            node.inputs[1] = np.where(varies, -1, node.inputs[1])


class FreeSizes:
    """The sizes that vary, and the tensors from which each can be read."""

    def __init__(self) -> None:
        self.of_tensors: dict[Tensor, list[Series]] = {}
        self._owners: dict[Scope, dict[tuple[Series, ...], list[Axis]]] = defaultdict(dict)

    def learn(self, scope: Scope, trials: list[list[Operand]]) -> None:
        """Note the shapes of some tensors."""
        for twins in zip(*trials, strict=True):
            if not isinstance(twins[0], Tensor):
                continue
            sizes = self.of_tensors[twins[0]] = list(zip(*(x.shape for x in twins), strict=True))
            axes = [i for i, series in enumerate(sizes) if len(set(series)) > 1]
            key = tuple(sizes[i] for i in axes)
            self._owners[scope].setdefault(key, [(twins[0], i) for i in axes])

    def mend(self, scope: Scope, trials: list[list[Operand]]) -> None:
        """Replace the first trial's constants by formulas, where they differ from the others."""
        with within(scope):
            for i, twins in enumerate(zip(*trials, strict=True)):
                if twins[0] is not None and not isinstance(twins[0], Tensor):
                    trials[0][i] = self._array(twins)
                    self.learn(Scope(), [[trials[0][i]], *([x] for x in twins[1:])])

    def _array(self, twins: Sequence[Any]) -> Operand:
        first = twins[0]
        if all(_is_same(x, first) for x in twins):
            return first
        has_one_shape = all(x.shape == first.shape for x in twins)
        if has_one_shape and first.size <= _MOST_LISTED:
            numbers = map(self.number, np.stack([x.ravel() for x in twins], 1))
            return layout.reshape(layout.concatenate(list(numbers), 0), first.shape)
        if (parts := list(map(least, twins)))[0].shape != first.shape:
            shape = self._array([np.array(x.shape, INT64) for x in twins])
            return op("Expand", self._array(parts), shape, shape=first.shape)
        return self._triangle(twins) if _is_two_valued(first) else self._ramp(twins)

    def _positions(self, twins: Sequence[Any], axis: int) -> Tensor:
        """Number the elements along one axis of a constant, in an array that broadcasts to it."""
        size, rank = twins[0].shape[axis], twins[0].ndim
        end = self._array([np.array(x.shape[axis], INT64) for x in twins])
        positions = op("Range", 0, end, 1, shape=(size,), dtype=INT64)
        shape = [size if i == axis else 1 for i in range(rank)]
        sizes = tuple(-1 if i == axis else 1 for i in range(rank))
        return op("Reshape", positions, sizes, shape=shape) if rank > 1 else positions

    def _ramp(self, twins: Sequence[Any]) -> Computed:
        """Express whole numbers that rise by even steps along an axis, as computed indices do."""
        sizes = np.array([x.shape for x in twins])
        axis = int(np.argmax((np.ptp(sizes, axis=0) > 0) * 2 + (sizes.min(0) > 1)))
        starts, steps, widths = [], [], []
        for x in twins:
            with np.errstate(invalid="ignore"):
                whole = np.moveaxis(x.astype(INT64), axis, -1)
            line = whole.reshape(-1, whole.shape[-1])[0] - whole.flat[0]
            width = int(np.argmax(line != 0))
            rises = line[width] * (np.arange(len(line)) // max(width, 1))
            if not width or not np.array_equal(whole[..., :1] + rises, np.moveaxis(x, axis, -1)):
                raise Misfit(_NO_FORMULA)
            starts.append(np.moveaxis(whole[..., :1], -1, axis))
            steps.append(np.array(line[width]))
            widths.append(np.array(width, INT64))
        places = self._positions(twins, axis)
        places = op("Div", places, self._array(widths)) if max(widths) > 1 else places
        return cast(ew.add(self._array(starts), ew.mul(places, self._array(steps))), twins[0].dtype)

    def _triangle(self, twins: Sequence[Any]) -> Computed:
        """Express a matrix with one value below some diagonal and another above, as `tri` is."""
        first = twins[0]
        rows, columns = (axis for axis, size in enumerate(first.shape) if size > 1)
        below, above = np.squeeze(first)[-1, 0], np.squeeze(first)[0, -1]
        offsets = []
        for x in map(np.squeeze, twins):
            if x.ndim != 2:
                raise Misfit(_NO_FORMULA)
            offsets.append(int(np.sum(x[0] == below) - 1 - np.sum(x[1:, 0] == above)))
            if not np.array_equal(
                x, np.where(np.tri(len(x), x.shape[1], offsets[-1]) > 0, below, above)
            ):
                raise Misfit(_NO_FORMULA)
        edge = ew.add(
            self._positions(twins, rows), self._array([np.array(k, INT64) for k in offsets])
        )
        is_below = ew.less_equal(self._positions(twins, columns), edge)
        return is_below if below is np.True_ else ew.where(is_below, below, above)

    def _products(self) -> Iterator[tuple[Any, tuple[Axis, ...]]]:
        """List the products of some sizes of one tensor, each with its value in every trial."""
        seen = set()
        for scope in reversed([*current_scope().outwards()]):
            for sizes, axes in self._owners[scope].items():
                for count in range(1, len(sizes) + 1):
                    for chosen in itertools.combinations(range(len(sizes)), count):
                        values = np.prod([sizes[i] for i in chosen], 0)
                        if (key := values.tobytes()) not in seen and np.ptp(values):
                            seen.add(key)
                            yield values, tuple(axes[i] for i in chosen)

    def number(self, values: Any) -> Computed:
        """Express one number, as a vector of one element."""
        if all(x.tobytes() == values[0].tobytes() for x in values):
            return values[:1]
        products, wide = list(self._products()), values.astype(FLOAT64)
        if np.isfinite(wide).all() and (wide == np.round(wide)).all():
            for sizes, axes in [(1, ()), *products]:
                quotients, rests = np.divmod(wide.astype(INT64), sizes)
                if not rests.any() and (y := _staircase(quotients, products)) is not None:
                    return cast(ew.mul(y, _read(axes)) if axes else y, values.dtype)
        if values.dtype.kind == "f":
            for shift, power, (sizes, axes) in itertools.product((0, -1, 1), _POWERS, products):
                with np.errstate(all="ignore"):
                    ratios = wide / (sizes + float(shift)) ** power
                    is_steady = np.ptp(ratios) < 4 * np.finfo(values.dtype).eps * abs(ratios[0])
                if is_steady:
                    y = ew.pow(cast(ew.add(_read(axes), shift), FLOAT64), float(power))
                    return cast(ew.mul(y, float(ratios.mean())), values.dtype)
        raise Misfit(_NO_FORMULA)


def _staircase(values: Any, products: list[tuple[Any, tuple[Axis, ...]]]) -> Computed | None:
    """Express whole numbers as ``(slope * size + shift) // divisor * rise + rest``.

    The trials must have met both ends of a step, which leaves only one such formula.
    """
    if not (unit := int(np.gcd.reduce(values - values[0]))):
        return None
    for divisor, (sizes, axes) in itertools.product(range(1, _LARGEST_DIVISOR + 1), products):
        for rise in {1, unit}:
            rest, steps = int(values[0] % rise), values // rise
            low, high = sizes.argmin(), sizes.argmax()
            slope = round(divisor * int(steps[high] - steps[low]) / int(sizes[high] - sizes[low]))
            gaps = steps * divisor - slope * sizes
            if slope and np.ptp(gaps) == divisor - 1:
                y = _line(_read(axes), slope, int(gaps.max()))
                if divisor > 1:  # Div rounds towards zero
                    y = op("Div", ew.sub(y, op("Mod", y, divisor)), divisor)
                return _line(y, rise, rest)
    return None


def _line(x: Operand, slope: int, shift: int) -> Computed:
    return ew.add(ew.mul(x, slope), shift) if shift else ew.mul(x, slope)


def _read(axes: Sequence[Axis]) -> Computed:
    read: Any = partial(op, "Shape", shape=(1,), dtype=INT64)
    sizes = (read(x, start=i, end=i + 1) for x, i in axes)
    return reduce(ew.mul, sizes)


def _is_same(a: Any, b: Any) -> bool:
    if identity(a) == identity(b):
        return True
    return a.shape == b.shape and np.array_equal(a, b, equal_nan=a.dtype.kind == "f")


def _is_two_valued(x: Any) -> bool:
    """Tell whether a constant is a matrix of the two values in its far corners."""
    x = np.squeeze(x)
    return x.ndim == 2 and bool(((x == x[-1, 0]) | (x == x[0, -1])).all())
