"""Nested parameters as one vector, and back."""

from collections.abc import Callable
from typing import Any

import numpy as np

from owl._handle.handle import hold
from owl._primitives import elementwise as ew
from owl._tracing.values import FLOAT64, Spec, Tracer, Value, describe, dtype_of, shape_of
from owl._util import containers, records
from owl.algodiff._boundary import read_arguments, read_leaves, shown
from owl.algodiff._packing import Packing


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
    likes = [
        Spec(shape, dtype if dtype.kind in "fc" else FLOAT64)
        for shape, dtype, _ in map(describe, values)
    ]
    packing = Packing(likes, FLOAT64)
    forms = [
        (describe(x)[2], isinstance(y, np.ndarray)) for x, y in zip(values, leaves, strict=True)
    ]
    vector = packing.packed(values) if values else np.zeros(0)
    return shown(vector), _Unflatten(structure, packing, forms)


class _Unflatten:
    """What `flatten` returns. Unlike a closure, it can be sent to another process."""

    def __init__(
        self, structure: containers.Structure, packing: Packing, forms: list[tuple[bool, bool]]
    ) -> None:
        self._structure, self._packing, self._forms = structure, packing, forms
        self._shape = packing.vector.shape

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
        pairs = zip(self._packing.unpacked(flat), self._forms, strict=True)
        return self._structure.fill([_like(value, *form) for value, form in pairs])


def _like(value: Value, was_python_number: bool, was_array: bool) -> Any:
    """Restore what a leaf without axes was. A Python number must not widen float32."""
    if isinstance(value, Tracer):
        return hold(ew.item(value) if was_python_number else value)
    leaf = shown(value)
    if not isinstance(leaf, np.generic):
        return leaf
    return leaf.item() if was_python_number else np.array(leaf) if was_array else leaf


flatten.__module__ = "owl"
