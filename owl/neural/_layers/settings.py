"""Declare a stock layer, which is an unchanging record of its settings."""

import dataclasses
import functools
import inspect
from typing import Any, TypeVar, dataclass_transform

_Kind = TypeVar("_Kind", bound=type)

# Marks a setting that files leave out at its default, so that checkpoints without it still match.
OPTIONAL = {"is_optional": True}


@dataclass_transform(field_specifiers=(dataclasses.field,))
def settings(kind: _Kind) -> _Kind:
    """Make a frozen dataclass, which lists its settings when it is given another library's."""
    record: Any = dataclasses.dataclass(frozen=True, repr=False)(kind)
    initialise = record.__init__
    signature = inspect.signature(initialise)

    @functools.wraps(initialise)
    def checked(self: Any, *args: Any, **kwargs: Any) -> None:
        try:
            signature.bind(self, *args, **kwargs)
        except TypeError as error:
            name = type(self).__name__
            raise TypeError(f"{name}: {error}; it is made as {name}{_usage(record)}") from None
        initialise(self, *args, **kwargs)

    record.__init__ = checked
    return kind


def _usage(kind: Any) -> str:
    shown = [
        f"{field.name}={'...' if callable(field.default) else repr(field.default)}"
        if field.default is not dataclasses.MISSING
        else field.name
        for field in dataclasses.fields(kind)
    ]
    return f"({', '.join(shown)})"
