"""Nested parameters as one vector, and back."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from owl._handle.handle import hold
from owl._primitives import elementwise as ew
from owl._primitives import layout
from owl._tracing.values import FLOAT64, Tracer, Value, describe, dtype_of, shape_of
from owl._util import containers, records
from owl.algodiff._boundary import read_arguments, read_leaves, shown
from owl.backends._protocol import DType, Shape


def flatten(tree: Any) -> tuple[Any, Callable[[Any], Any]]:
    """Join the numbers in nested containers into one vector, as SciPy's solvers want them.

    The vector holds just what `grad` differentiates, so a flattened gradient lines up with it. Both
    directions can be differentiated, vectorised and compiled.

    Parameters
    ----------
    tree : array_like or nested containers
        Lists, tuples, dicts and dataclasses of arrays and numbers. None, and the settings of a
        dataclass, take no room.

    Returns
    -------
    vector : ndarray
        A new float64 array with one axis. A complex leaf gives its real parts, and then its
        imaginary parts.
    unflatten : callable
        Maps a vector of that length to a new tree with the same nesting, shapes and types. Integers
        come back as floats, since a solver's steps would be lost in rounding.

    Examples
    --------
    >>> vector, unflatten = owl.flatten({"rate": 0.5, "offset": np.ones(2, np.float32)})
    >>> vector
    array([0.5, 1. , 1. ])
    >>> unflatten(2 * vector)
    {'rate': 1.0, 'offset': array([2., 2.], dtype=float32)}
    """
    leaves, structure = containers.flatten(tree, records.parameters)
    values = read_arguments("flatten", leaves)
    pieces = [
        layout.reshape(layout.cast(part, FLOAT64), (math.prod(shape_of(x)),))
        for x in values
        for part in ([layout.real(x), layout.imag(x)] if dtype_of(x).kind == "c" else [x])
    ]
    vector = layout.concatenate(pieces, 0) if pieces else np.zeros(0)
    specs = [
        (shape, dtype if dtype.kind in "fc" else FLOAT64, weak)
        for shape, dtype, weak in map(describe, values)
    ]
    are_arrays = [isinstance(x, np.ndarray) for x in leaves]
    return shown(vector), _Unflatten(structure, specs, are_arrays, shape_of(vector))


class _Unflatten:
    """What `flatten` returns. Unlike a closure, it can be sent to another process."""

    def __init__(
        self,
        structure: containers.Structure,
        specs: list[tuple[Shape, DType, bool]],
        are_arrays: list[bool],
        shape: Shape,
    ) -> None:
        self._structure, self._specs, self._are_arrays = structure, specs, are_arrays
        self._shape = shape

    def __repr__(self) -> str:
        return f"<unflatten to {self._structure}>"

    def __call__(self, vector: Any) -> Any:
        (flat,) = read_leaves("unflatten", [vector])
        if shape_of(flat) != self._shape:
            raise ValueError(
                f"unflatten: the vector must have shape {self._shape}, as flatten gave it, but has "
                f"shape {shape_of(flat)}"
            )
        if dtype_of(flat).kind == "c":
            raise TypeError("unflatten: the vector must be real; a complex leaf takes two parts")
        start = 0

        def taken(shape: Shape) -> Value:
            nonlocal start
            part = slice(start, start := start + math.prod(shape), 1)
            return layout.reshape(layout.slice_along(flat, 0, part), shape)

        leaves = []
        for (shape, dtype, weak), is_array in zip(self._specs, self._are_arrays, strict=True):
            value = taken(shape)
            if dtype.kind == "c":
                value = ew.add(value, ew.mul(taken(shape), 1j))
            leaves.append(_like(layout.cast(value, dtype), weak, is_array))
        return self._structure.fill(leaves)


def _like(value: Value, was_python_number: bool, was_array: bool) -> Any:
    """Restore what a leaf without axes was. A Python number must not widen float32."""
    if isinstance(value, Tracer):
        return hold(ew.item(value) if was_python_number else value)
    leaf = shown(value)
    if not isinstance(leaf, np.generic):
        return leaf
    return leaf.item() if was_python_number else np.array(leaf) if was_array else leaf


flatten.__module__ = "owl"
