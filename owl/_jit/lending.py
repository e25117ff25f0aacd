"""Put placeholders in the places that f reads, for as long as it is traced.

So a captured value becomes an input of the graph. Other threads must not come across them.
"""

import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from owl._handle.cell import read
from owl._handle.object_arrays import ObjectArrayWarning
from owl._handle.operands import as_value
from owl._ir.vertex import Vertex
from owl._jit.call import is_traceable
from owl._jit.draws import proxy_for
from owl._jit.level import FrugalLevel, TraceLevel, Unrepeatable
from owl._jit.trace import placeholder
from owl._reach import Survey
from owl._reach.places import Place, Receiver, replaced
from owl._tracing.values import describe

# The places of one array, or the one place of a number.
Input = tuple[Place, ...]


def possible_inputs(survey: Survey) -> list[Input]:
    """List the captured floats and arrays for which a placeholder can stand everywhere."""
    arrays = defaultdict(list)
    for place in survey.arrays:
        arrays[id(place.value)].append(place)
    numbers = [(x,) for x in survey.places if isinstance(x.value, float | complex | np.inexact)]
    return [
        tuple(places)
        for places in (*numbers, *arrays.values())
        if is_traceable(places[0].value)
        and all(x.anchor and not isinstance(x, Receiver) for x in places)
        and _is_computed_in_its_own_type(places[0].value)
    ]


def _is_computed_in_its_own_type(value: Any) -> bool:
    return type(value) in (float, complex) or (value.dtype.isnative and value.dtype.char != "e")


@contextmanager
def lent(
    survey: Survey,
    level: TraceLevel,
    inputs: Iterable[Input],
    by_reference: Collection[Input],
    generators: Iterable[Place],
) -> Iterator[list[Vertex]]:
    """Replace the inputs and the generators, and give the inputs' vertices."""
    handles, vertices, replacements = [], [], []
    for places in inputs:
        value = places[0].value
        vertices.append(level.variable(places[0].name, *describe(as_value(value))))
        level.decisions.given[vertices[-1]] = as_value(value)
        handles.append((places[0], placeholder(vertices[-1], value)))
        replacements += [(place, handles[-1][1]) for place in places]
        if isinstance(level, FrugalLevel) and places in by_reference:
            level.by_reference[vertices[-1]] = places
    proxies: dict[int, Any] = {}
    for place in generators:
        if id(place.value) not in proxies:
            proxies[id(place.value)] = proxy_for(place.value, level)
        replacements.append((place, proxies[id(place.value)]))

    # An object array would turn one read of a captured array into thousands.
    strictness = warnings.catch_warnings(action="error", category=ObjectArrayWarning)
    with replaced(replacements) as assigned, strictness if vertices else nullcontext():
        yield vertices
    pairs = zip(handles, vertices, strict=True)
    assigned += [place for (place, handle), vertex in pairs if read(handle) is not vertex]
    if assigned:
        raise Unrepeatable(f"changes `{assigned[0].name}`")
