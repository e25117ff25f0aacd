"""A record's vertices and edges as arrays, in which NumPy can compare thousands of steps."""

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from owl._core.runtime.lineage import tabulated
from owl._ir.vertex import CONSTANT, Vertex, frozen
from owl._primitives.indexing import take_slice, update_slice
from owl._tracing.dispatch import PRIMITIVES

Integers = np.ndarray[Any, np.dtype[np.intp]]

# The index of a slice may differ from step to step, and a reshape's setting is its shape.
_WITHOUT_SETTINGS = frozenset({take_slice, update_slice, PRIMITIVES["reshape"]})
_FIRST_SURROGATE = 0xD800
_LARGEST_COMPARED = 512  # elements; equal snapshots of a larger array are one object


class Numbering:
    """Numbers some calls from 0, and the leaves that they read after those.

    Attributes
    ----------
    vertices : list
        The calls and the leaves, by number. Equal constants count as one.
    tokens : str
        A character for each call, which like calls share.
    specs, sizes : array
        For each vertex, a number for its shape and type, and its number of elements.
    sources, firsts : array
        The numbers of all the calls' inputs in a row, and where each call's start in that.
    """

    def __init__(self, calls: list[Vertex]) -> None:
        self._serials, self.firsts, sources, kinds, leaves, examples = tabulated(
            calls, _WITHOUT_SETTINGS
        )
        self.vertices = list(calls)
        self.sources = np.append(np.arange(len(calls)), self._numbered(leaves))[sources]

        specs = _counter()
        of_examples, of_leaves = (
            _array(specs[x.shape, x.dtype] for x in xs)
            for xs in (examples, self.vertices[len(calls) :])
        )
        self.specs = np.append(of_examples[kinds], of_leaves)
        self.sizes = _array(math.prod(shape) for shape, _ in specs)[self.specs]

        letters = _counter()
        codes = _array(letters[_kind_of(x)] for x in examples)[kinds]
        # Calls of more kinds than there are letters are taken not to repeat.
        is_spelt = len(letters) <= _FIRST_SURROGATE
        self.tokens = codes.astype("<u2").tobytes().decode("utf-16-le") if is_spelt else ""

    def numbers_of(self, vertices: Sequence[Vertex]) -> Integers:
        """Number some vertices, with -1 for any that is not a call."""
        serials = _array(map(attrgetter("serial"), vertices))
        numbers = self._serials.searchsorted(serials).clip(max=len(self._serials) - 1)
        return np.where(self._serials[numbers] == serials, numbers, -1)

    def _numbered(self, leaves: list[Vertex]) -> Integers:
        numbers = []
        by_value: dict[Hashable, int] = {}
        for leaf in leaves:
            identity = _identity_of(leaf) if leaf.primitive is CONSTANT else leaf
            numbers.append(by_value.setdefault(identity, len(self.vertices)))
            if numbers[-1] == len(self.vertices):
                self.vertices.append(leaf)
        return _array(numbers)


def _kind_of(call: Vertex) -> Hashable:
    settings = call.primitive not in _WITHOUT_SETTINGS and call.settings and frozen(call.settings)
    return call.primitive, call.shape, call.dtype, len(call.inputs), settings or None


def _identity_of(constant: Vertex) -> Hashable:
    value = constant.value
    if constant.weak:
        return repr(value), constant.dtype
    if not any(value.strides):
        value = value.flat[:1]
    bits = value.tobytes() if value.size <= _LARGEST_COMPARED else id(value)
    return bits, constant.shape, constant.dtype


def _counter() -> defaultdict[Any, int]:
    return defaultdict(itertools.count().__next__)


def _array(numbers: Iterable[int]) -> Integers:
    return np.fromiter(numbers, np.intp)
