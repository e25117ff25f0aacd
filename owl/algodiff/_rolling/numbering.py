"""A record's vertices and edges as arrays, in which NumPy can compare thousands of steps."""

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from owl._ir.vertex import CONSTANT, Vertex, frozen
from owl._primitives.indexing import take_slice, update_slice
from owl._tracing.dispatch import PRIMITIVES
from owl._tracing.values import Settings

Integers = np.ndarray[Any, np.dtype[np.intp]]

# The index of a slice may differ from step to step, and a reshape's setting is its shape.
_WITHOUT_SETTINGS = frozenset({take_slice, update_slice, PRIMITIVES["reshape"]})
_FIRST_SURROGATE = 0xD800
_serial, _settings = attrgetter("serial"), attrgetter("settings")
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
        self._serials = _array(map(_serial, calls))
        inputs = list(map(attrgetter("inputs"), calls))
        arities = _array(map(len, inputs))
        self.firsts = np.append(0, arities.cumsum())
        self.sources = self.numbers_of(edges := list(itertools.chain.from_iterable(inputs)))
        self._number_leaves(edges)

        kinds = _counter()
        described = map(attrgetter("primitive", "shape", "dtype"), self.vertices)
        codes = _array(map(kinds.__getitem__, described))
        specs = _counter()
        self.specs = _array(specs[kind[1:]] for kind in kinds)[codes]
        self.sizes = _array(math.prod(shape) for shape, _ in specs)[self.specs]

        codes, settings = codes[: len(calls)], np.zeros(len(calls), np.intp)
        may_differ = np.array([kind[0] not in _WITHOUT_SETTINGS for kind in kinds])[codes]
        chosen = np.flatnonzero(may_differ & _array(map(bool, map(_settings, calls)), bool))
        settings[chosen] = _settings_codes([calls[i].settings for i in chosen.tolist()])
        for column in (arities, settings):
            codes = codes * (column.max() + 1) + column
        if codes.max() >= _FIRST_SURROGATE:
            codes = np.unique(codes, return_inverse=True)[1]
        # Calls of more kinds than that are taken not to repeat.
        is_spelt = codes.max() < _FIRST_SURROGATE
        self.tokens = codes.astype("<u2").tobytes().decode("utf-16-le") if is_spelt else ""

    def numbers_of(self, vertices: Sequence[Vertex]) -> Integers:
        """Number some vertices, with -1 for any that is not a call."""
        serials = _array(map(_serial, vertices))
        numbers = self._serials.searchsorted(serials).clip(max=len(self._serials) - 1)
        return np.where(self._serials[numbers] == serials, numbers, -1)

    def _number_leaves(self, edges: list[Vertex]) -> None:
        places = np.flatnonzero(self.sources < 0)
        leaves = list(map(edges.__getitem__, places.tolist()))
        numbers: dict[Vertex, int] = {}
        by_value: dict[Hashable, int] = {}
        for leaf in dict.fromkeys(leaves):
            identity = _identity_of(leaf) if leaf.primitive is CONSTANT else leaf
            numbers[leaf] = by_value.setdefault(identity, len(self.vertices))
            if numbers[leaf] == len(self.vertices):
                self.vertices.append(leaf)
        self.sources[places] = _array(map(numbers.__getitem__, leaves))


def _settings_codes(settings: list[Settings]) -> Integers:
    """Number some settings from 1, so that equal ones share a number."""
    identities, codes = list(map(id, settings)), _counter()
    distinct = dict(zip(identities, settings, strict=True))  # the copies of a template share theirs
    by_identity = {key: 1 + codes[frozen(value)] for key, value in distinct.items()}
    return _array(map(by_identity.__getitem__, identities))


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


def _array(numbers: Iterable[Any], dtype: type = np.intp) -> Integers:
    return np.fromiter(numbers, dtype)
