"""A network's graphs at trial sizes, which show what the sizes decide, as shapes are static."""

import itertools
import math
import random
import warnings
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any, TypeAlias

import numpy as np

from owl._handle.object_arrays import ObjectArrayWarning
from owl._interchange.compositions import cells
from owl._ir.loops import downstream
from owl._ir.vertex import Subgraph, Vertex
from owl._reach import undone
from owl._tracing.values import INT64
from owl.backends._protocol import Shape
from owl.graph import Graph, var
from owl.neural import Sequential
from owl.onnx._emit.guards import Question
from owl.onnx._questions import watching

# The batch's size, and then one for each None in the inputs' shapes.
Sizes: TypeAlias = tuple[int, ...]

_BATCHES = (23, 38, 59, 45, 91, 34)  # unlike most other sizes, which they could be taken for
_FEWEST_TRIALS = 24  # with free sizes; so many are all but sure to meet every small remainder
_FEWEST_SIZES = 3
_PATIENCE = 12  # trials without a new remainder, for each that a stride could leave
# Layers may need a size to be large, or small, or to have certain factors.
_FIRST_TRIED = (512, 420, 256, 192, 128, 96, *range(64, 3, -1), 1024, 1680, 3360, 16384)
_LARGE_SIZES, _LARGEST_THRESHOLD = (4099, 4096), 2**14
_SHORTEST, _LONGEST = 8, 2**18  # of a free axis in a trial, after all strides and before them
_LARGEST_RUN = 2**20  # elements of an input
_MOVES = frozenset("copy flip reshape slice transpose".split())


class Trials:
    """Traces a network's prediction. The graphs' inputs are the network's, and then its weights."""

    def __init__(self, net: Sequential) -> None:
        self._model = model = net._model
        conforming = model.conforming(net._weights)
        self.weights = [*conforming.parameters.values(), *conforming.state.values()]
        self.dtypes = [model.dtype] * len(model.inputs.shapes)
        self._base = self._first_valid(sum(shape.count(None) for shape in model.inputs.shapes))
        self._base = self._roomy(self._base)
        self.groups = self._tied()
        graph = self.traced((2, *self._base[1:]))
        tokens = _are_tokens(graph._subgraph, len(self.dtypes))
        self.dtypes = [INT64 if flag else model.dtype for flag in tokens]

    def shapes(self, sizes: Sequence[Any]) -> list[Shape]:
        """Give the inputs' shapes at some sizes."""
        batch, free = sizes[0], iter(sizes[1:])
        shapes = self._model.inputs.shapes
        return [(batch, *(next(free) if n is None else n for n in shape)) for shape in shapes]

    def outputs(self, inputs: Sequence[Any], weights: Sequence[Any]) -> list[Any]:
        """Run the layers, and take back whatever the user's code changes."""
        floats = (x.astype(self._model.dtype, copy=False) for x in inputs)
        with undone(list(self._model.users_code.values())), np.errstate(all="ignore"):
            return list(self._model.infer_flat(*weights, *floats))

    def traced(self, sizes: Sizes) -> Graph:
        """Make the graph at some sizes, or raise what the layers do."""
        pairs = zip(self.shapes(sizes), self.dtypes, strict=True)
        inputs = [var("x", shape, dtype) for shape, dtype in pairs]
        weights = [var("weight", x.shape, x.dtype) for x in self.weights]
        with warnings.catch_warnings(action="error", category=ObjectArrayWarning):
            return Graph(inputs + weights, self.outputs(inputs, weights))

    def questions(self, sizes: Sizes) -> list[Question]:
        """Find what the user's code asks of some sizes."""
        if not self._model.users_code:
            return []
        with watching() as asked:
            self.traced(sizes)
        return asked

    def _attempt(self, sizes: Sizes) -> Graph | None:
        try:
            return self.traced(sizes)
        except ObjectArrayWarning:
            raise
        except Exception:  # the network doesn't take these sizes, so its model needn't either
            return None

    def _first_valid(self, count: int) -> Sizes:
        for size in _FIRST_TRIED if count else ():
            if self._attempt(sizes := (_BATCHES[0], *[size] * count)):
                return sizes
        sizes = (_BATCHES[0], *self._model.trial_sizes)
        try:
            self.traced(sizes)
        except TypeError as error:  # the network was made, so its layers work on plain arrays
            raise NotImplementedError(
                "a layer needs its input's values, to branch on or to hand to other code; write "
                "it with np.where or owl.cond, and with functions that owl can trace"
            ) from error
        return sizes

    def _roomy(self, sizes: Sizes) -> Sizes:
        """Double the free sizes until no stride leaves an axis so short that it may seem fixed."""

        def cramped(graph: Graph) -> int:
            return sum(n < _SHORTEST * step for n, step in _strides(graph._subgraph))

        graph = self.traced(sizes)
        shrinkage = math.prod(step for _, step in _strides(graph._subgraph))
        best, fewest = sizes, cramped(graph)
        while fewest and sizes[1:] and sizes[1] < min(_SHORTEST * shrinkage, _LONGEST):
            sizes = (sizes[0], *(2 * n for n in sizes[1:]))
            if not (larger := self._attempt(sizes)):
                break
            if cramped(larger) < fewest:
                best, fewest = sizes, cramped(larger)
        return best

    def _tied(self) -> list[list[int]]:
        """Group the free sizes that can change only together, as two sequences' lengths may."""
        left, groups = list(range(1, len(self._base))), []
        for count in range(1, len(self._base)):
            for group in itertools.combinations(left, count):
                size = self._base[1]
                others = (size - step for step in range(1, size) if size % step == 0)
                if set(group) <= set(left) and any(
                    self._attempt(_with(self._base, group, other)) for other in others
                ):
                    groups.append(list(group))
                    left = [i for i in left if i not in group]
        return groups + [left] * bool(left)

    def __iter__(self) -> Iterator[tuple[Sizes, Graph]]:
        """Make the graphs from which a model is to be fitted."""
        yield from self._usual()
        if self._model.users_code:
            yield from self._large()

    def _usual(self) -> Iterator[tuple[Sizes, Graph]]:
        """Trace at unrelated sizes, until each stride has met each remainder that it can."""
        rng, sizes, met, last = random.Random(0), self._base, set[Any](), 0
        top, fewest = sizes[-1], _FEWEST_TRIALS if self.groups else len(_BATCHES)
        choices = [range(max(top // 2, 2), top), range(2, top // 2)]
        pools = [[n for run in choices for n in rng.sample(run, len(run))] for _ in self.groups]
        taken: list[list[int]] = [[] for _ in self.groups]
        for trial in itertools.count():
            sizes, graph = (_BATCHES[trial % len(_BATCHES)], *sizes[1:]), None
            for group, pool, valid in zip(self.groups, pools, taken, strict=True):
                # Smaller sizes come only at need: an axis that has shrunk to 1 takes other steps.
                while pool and (pool[0] in choices[0] or len(valid) < _FEWEST_SIZES):
                    if found := self._attempt(changed := _with(sizes, group, pool.pop(0))):
                        sizes, graph = changed, found
                        valid.append(sizes[group[0]])
                        break
            if graph is None and trial >= len(_BATCHES):
                break
            graph = graph or self.traced(sizes)
            pairs = list(_strides(graph._subgraph))
            remainders = {(i, n % step) for i, (n, step) in enumerate(pairs)}
            strides = [step for _, step in pairs]
            if trial < fewest or not remainders <= met:
                yield sizes, graph
            if self.groups and not remainders <= met:
                met, last = met | remainders, trial + _PATIENCE * max(strides)
            if trial + 1 >= fewest and (len(met) == sum(strides) or trial >= last):
                break
        if any(len(valid) < 2 for valid in taken):
            raise NotImplementedError(
                "the layers take too few sizes for a None in input_shape to show what depends on "
                "it; give that size"
            )
        self._smallest = sizes
        for group, valid in zip(self.groups, taken, strict=True):
            self._smallest = _with(self._smallest, group, min(valid))

    def _large(self) -> Iterator[tuple[Sizes, Graph]]:
        """Trace at large sizes, beyond any threshold at which the user's code may change course."""
        beyond = max(n + 1 for n in self._numbers() if n <= _LARGEST_THRESHOLD)
        sample = max(map(math.prod, self.shapes((1, *self._smallest[1:]))))
        batch = max(beyond, _LARGE_SIZES[0] // 4, _LARGEST_RUN // max(sample, 16))
        yield (many := (batch, *self._smallest[1:])), self.traced(many)
        for group in self.groups:
            choices = (max(beyond, _LARGE_SIZES[0]), *_LARGE_SIZES)
            sizes = (_with((_BATCHES[0], *self._smallest[1:]), group, n) for n in choices)
            yield from itertools.islice(((x, g) for x in sizes if (g := self._attempt(x))), 1)

    def _numbers(self) -> set[int]:
        return {1, 2}.union(*map(_numbers_in, self._model.users_code.values()))

    def special(self) -> Iterator[Sizes]:
        """List the sizes that the user's code is likely to single out: few, or near its numbers."""
        near = sorted({n + step for n in self._numbers() for step in (-1, 0, 1) if n + step > 0})
        small = (2, *self._smallest[1:])
        for group in self.groups:
            tries = (_with(small, group, n) for n in (7, 16, 32, 64, 128) if n < small[group[0]])
            small = next(filter(self._attempt, tries), small)
        for group, size in itertools.product([[0], *self.groups], near):
            sizes = _with(small, group, size)
            if max(map(math.prod, self.shapes(sizes))) <= _LARGEST_RUN or size <= 3:
                yield sizes


def _with(sizes: Sizes, group: Sequence[int], size: int) -> Sizes:
    return tuple(size if i in group else old for i, old in enumerate(sizes))


def _strides(subgraph: Subgraph) -> Iterator[tuple[int, int]]:
    """List the size and the stride along each axis of each window's image."""
    for vertex in subgraph.body:
        if (window := vertex.settings.get("window")) and vertex.primitive.name != "conv_input":
            yield from zip(window.extent, window.stride, strict=True)
        for body in vertex.bodies:
            yield from _strides(body)


def _are_tokens(subgraph: Subgraph, count: int) -> Iterator[bool]:
    """Tell of each of the first arguments whether an `Embedding` looks up all its elements."""
    for x in subgraph.arguments[:count]:
        marks = [argument is x for argument in subgraph.arguments]
        if not downstream(subgraph, marks, by_derivative=True).isdisjoint(subgraph.results):
            yield False
            continue
        sources: dict[Vertex, Any] = {x: cells(x.shape)}
        is_token = np.zeros(x.size, bool)
        for vertex in subgraph.body:
            if vertex.inputs and (source := sources.get(vertex.inputs[0])) is not None:
                if vertex.primitive.name == "to_index":
                    is_token[source] = True
                elif vertex.primitive.name in _MOVES:
                    sources[vertex] = vertex.primitive(source, **vertex.settings)
        yield bool(is_token.all())


def _numbers_in(layer: Any) -> set[int]:
    """Collect the ints that a layer or a function holds, spells out, or reads by name."""
    f = getattr(layer, "forward", layer)
    found = [*getattr(layer, "__dict__", {}).values(), *(getattr(f, "__defaults__", None) or ())]
    found += [cell.cell_contents for cell in getattr(f, "__closure__", None) or ()]
    found.append(getattr(f, "__code__", None))
    for item in found:
        if isinstance(item, CodeType):
            found += [*item.co_consts, *map(f.__globals__.get, item.co_names)]
        elif isinstance(item, tuple | frozenset):
            found += item
    return {n for n in found if type(n) is int}
