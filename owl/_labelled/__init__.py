"""Traced values in pandas' Series and frames.

pandas keeps a traced vector as a `Column`, one of its extension arrays. So pandas itself aligns,
selects and groups, and asks the column only for arithmetic and for the elements at some positions.
This package imports pandas, and loads when a traced value first meets one of its objects.
"""

from owl._labelled.column import numbers
from owl._labelled.disguise import apparent_class, attribute_for
from owl._labelled.tables import (
    apply_function,
    apply_operator,
    apply_ufunc,
    holds_tracers,
    traced_part,
    with_traced_part,
)

__all__ = [
    "apparent_class",
    "apply_function",
    "apply_operator",
    "apply_ufunc",
    "attribute_for",
    "holds_tracers",
    "numbers",
    "traced_part",
    "with_traced_part",
]
