"""A record's vertices and edges as arrays, in which NumPy can compare thousands of steps."""

import itertools
import sys
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from owl._ir.vertex import CONSTANT, Vertex, frozen
from owl._primitives.indexing import take_slice, update_slice
from owl._tracing.dispatch import PRIMITIVES

Integers = np.ndarray[Any, np.dtype[np.intp]]

# The index of a slice may differ from step to step, and a reshape's setting is its shape.
_WITHOUT_SETTINGS = frozenset({take_slice, update_slice, PRIMITIVES["reshape"]})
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

    def __init__(self, calls: Sequence[Vertex]) -> None:
        self.vertices = list(calls)
        self.numbers = _Numbers(self.vertices)
        inputs = list(map(attrgetter("inputs"), calls))
        self.sources = _array(map(self.numbers.__getitem__, itertools.chain.from_iterable(inputs)))
        arities = list(map(len, inputs))
        self.firsts = np.cumsum([0, *arities])

        specs = _counter()
        numbers = list(map(specs.__getitem__, map(attrgetter("shape", "dtype"), self.vertices)))
        self.specs = _array(numbers)
        self.sizes = _array(np.prod(shape, dtype=float) for shape, _ in specs)[self.specs]

        kinds = [
            (x.primitive, frozen(x.settings))
            if x.settings and x.primitive not in _WITHOUT_SETTINGS
            else x.primitive
            for x in calls
        ]
        codes = _array(map(_counter().__getitem__, zip(kinds, arities, numbers, strict=False)))
        # A record with more kinds of call than there are characters is taken not to repeat.
        self.tokens = "".join(map(chr, codes.tolist())) if codes.max() <= sys.maxunicode else ""


class _Numbers(dict[Vertex, int]):
    """Gives a leaf its number when it is first looked up."""

    def __init__(self, vertices: list[Vertex]) -> None:
        super().__init__(zip(vertices, itertools.count()))
        self._vertices = vertices
        self._by_value: dict[Hashable, int] = {}

    def __missing__(self, leaf: Vertex) -> int:
        number = len(self._vertices)
        if leaf.primitive is CONSTANT:
            number = self._by_value.setdefault(_identity_of(leaf), number)
        if number == len(self._vertices):
            self._vertices.append(leaf)
        self[leaf] = number
        return number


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


def _array(numbers: Iterable[Any]) -> Integers:
    return np.fromiter(numbers, np.intp)
