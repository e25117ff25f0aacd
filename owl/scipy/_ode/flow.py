"""Loops and branches on handles, so that the methods can be written in NumPy."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from owl._handle.handle import hold
from owl._handle.operands import as_value
from owl._primitives import indexing, layout
from owl._tracing.values import INT64
from owl._util.containers import map_leaves
from owl.algodiff._loops.building import Rows, Stage, Tree, looped, repeated

S = TypeVar("S")


def held(values: Tree) -> Any:
    """Put a handle on each value in some nested containers."""
    return map_leaves(hold, values)


def bare(handles: Tree) -> Any:
    """Read each handle in some nested containers."""
    return map_leaves(as_value, handles)


def repeat(goes_on: Callable[[S], Any], step: Callable[[S], S], state: S) -> S:
    """Take steps while a test of the state holds."""
    found: S = held(
        repeated(lambda x: as_value(goes_on(held(x))), lambda x: bare(step(held(x))), bare(state))
    )
    return found


def when(flag: Any, f: Callable[..., S], inputs: Sequence[Any], otherwise: S) -> S:
    """Give ``f(*inputs)`` if a flag holds. Work that needs none of the inputs is done anyway."""

    def body(_: object, constants: Tree, carry: Tree, rows: Rows) -> tuple[Tree, Rows]:
        return bare([np.False_, f(*held(constants))]), {}

    ((_, final),), _ = looped([Stage(body, bare([flag, otherwise]))], bare([*inputs]), {}, {})
    found: S = held(final)
    return found


def for_each(step: Callable[[S, Any], tuple[S, Any]], state: S, items: Any) -> Any:
    """Take a step for each item, and stack what the steps give beside the state."""

    def body(_: object, constants: Tree, carry: Tree, rows: Rows) -> tuple[Tree, Rows]:
        new, found = bare(step(held(carry), hold(rows["item"])))
        return new, {"found": found}

    scan = {"length": len(items), "reverse": False}
    return held(looped([Stage(body, bare(state))], [], bare({"item": items}), scan)[1]["found"])


def there_and_back(
    goes_on: Callable[[S], Any],
    step: Callable[[S], tuple[S, Any]],
    state: S,
    step_back: Callable[[Any, Any], Any],
    back: Any,
) -> Any:
    """Repeat a step that leaves a note, and then fold the notes into `back` from the newest."""

    def there(_: object, constants: Tree, carry: Tree, rows: Rows) -> tuple[Tree, Rows]:
        new, note = step(held(carry[1]))
        return bare([goes_on(new), new]), {"note": bare(note)}

    def again(_: object, constants: Tree, carry: Tree, rows: Rows) -> tuple[Tree, Rows]:
        return bare(step_back(held(carry), held(rows["note"]))), {}

    stages = [Stage(there, bare([goes_on(state), state])), Stage(again, bare(back))]
    return held(looped(stages, [], {}, {})[0][1])


def row_at(x: Any, position: Any) -> Any:
    """Read ``x[position]``, for a float that is known to be in range."""
    return hold(indexing.gather(as_value(x), layout.cast(as_value(position), INT64)))


def with_element(x: Any, position: Any, element: Any) -> Any:
    """Replace one element of a vector, at a float that is known to be in range."""
    index = layout.reshape(layout.cast(as_value(position), INT64), (1,))
    return hold(indexing.scatter(as_value(x), index, layout.reshape(as_value(element), (1,))))
