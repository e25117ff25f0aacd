"""Values: a backend's arrays, Python's numbers, and the tracers that wrap them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from owl._core.runtime.tracers import NO_SETTINGS as NO_SETTINGS
from owl._core.runtime.tracers import PYTHON_NUMBERS as PYTHON_NUMBERS
from owl._core.runtime.tracers import Spec as Spec
from owl._core.runtime.tracers import Tracer as Tracer
from owl._core.runtime.tracers import describe as describe
from owl._core.runtime.tracers import dtype_of as dtype_of
from owl._core.runtime.tracers import shape_of as shape_of
from owl._core.runtime.tracers import spec_of as spec_of
from owl._tracing.advice import conclude
from owl._util.late import cover_numpy
from owl.backends._protocol import BackendArray, DType

if TYPE_CHECKING:
    from owl._core.runtime.templates import Book
    from owl._tracing.dispatch import Primitive
    from owl._tracing.several import MultiPrimitive

Settings: TypeAlias = dict[str, Any]

BOOL: DType = np.dtype(np.bool_)
INT64: DType = np.dtype(np.int64)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
COMPLEX128: DType = np.dtype(np.complex128)

next_tag = itertools.count(1).__next__

# The innermost transformation, if user code runs under one and so may put traced values in arrays.
tracing: ContextVar[Level | None] = ContextVar("owl_tracing", default=None)


@contextmanager
def untraced() -> Iterator[None]:
    """Run code as if under no transformation, so that the drop-ins give plain arrays."""
    token = tracing.set(None)
    try:
        yield
    finally:
        tracing.reset(token)


class Level:
    """One running transformation, which interprets the primitives that meet its tracers.

    Where tracers of several levels meet, the highest tag goes first. That is the innermost
    transformation, and it treats the others' tracers as constants. As a context manager, a
    level is finished on exit.
    """

    book: Book | None = None  # of the operations that it records by copying earlier vertices
    _endings: ExitStack | None = None  # made on first use

    def __init__(self, tag: int | None = None) -> None:
        cover_numpy()  # before user code can hold a tracer
        self.tag = next_tag() if tag is None else tag
        self.finished = False

    def __enter__(self) -> Any:
        self._was_tracing = tracing.set(self)
        return self

    def __exit__(self, *exception: Any) -> None:
        self.finished = True
        tracing.reset(self._was_tracing)
        if self._endings is not None:
            self._endings.__exit__(*exception)
        conclude(exception[1])

    @property
    def is_entered(self) -> bool:
        """Whether the level runs as a context manager, and so will have an end."""
        return hasattr(self, "_was_tracing") and not self.finished

    def at_end(self, ending: Callable[[bool], None]) -> None:
        """Have a function called when the level finishes. It is told whether all went well."""
        self._endings = self._endings or ExitStack()
        self._endings.push(lambda failure, *_: ending(failure is None))

    def apply(
        self, primitive: Primitive, operands: tuple[Value, ...], settings: Settings
    ) -> Computed:
        """Unwrap this level's tracers, hand simpler work down, and wrap the result."""
        raise NotImplementedError

    def apply_many(
        self, primitive: MultiPrimitive, operands: tuple[Value, ...], settings: Settings
    ) -> list[Computed]:
        """Do the same for a primitive with several results."""
        raise NotImplementedError

    def note_shown(self, tracer: Tracer) -> None:
        """Learn that text is being made of a tracer that has no value to show."""

    def require_running(self) -> None:
        """Refuse a tracer that has outlived its call."""
        if self.finished:
            raise RuntimeError(
                "a traced value was used after the owl call that made it had returned. Return it "
                "from the function (see has_aux=), or keep owl.stop_gradient(value) instead"
            )


# The values that have a shape and a dtype. No handle is one, so mypy tells the two apart.
Shaped: TypeAlias = Tracer | np.ndarray[Any, Any] | np.generic | BackendArray
Value: TypeAlias = Shaped | complex  # to mypy, a bool, an int and a float are complex too
# What a primitive gives. That is a Python number only if every operand is, which callers know and
# mypy can't. So `Any` stands for the number: no caller need rule it out, yet this is no handle.
Computed: TypeAlias = Shaped | Any
# A result, or its derivative, in code that serves every primitive. It may be a value, a list or a
# dict of them for a `MultiPrimitive`, or a sparse piece of an adjoint.
Outcome: TypeAlias = Any


def strong_spec_of(value: Value | Spec) -> Spec:
    """Describe a value, and a Python number as if it had a dtype of its own."""
    return Spec(*describe(value)[:2])


def is_inexact(value: Value) -> bool:
    """Tell whether a value is real or complex, and so can have a derivative."""
    return dtype_of(value).kind in "fc"


def innermost(value: Value) -> Value:
    """Strip every layer that wraps another value."""
    return value.innermost() if isinstance(value, Tracer) else value


def concrete(value: Value) -> Computed:
    """Strip every tracer from a value."""
    if isinstance(value, Tracer):
        value.level.require_running()
        return value.concrete()
    return value


def decided(value: Value) -> Computed:
    """Like `concrete`, but a graph may give its value in this run, and check it in later ones."""
    if isinstance(value, Tracer):
        value.level.require_running()
        return value.decided()
    return value


def to_numpy(value: Value) -> np.ndarray[Any, Any]:
    """Strip every tracer from a value, and bring it to the host."""
    plain: Any = concrete(value)
    try:
        return np.asarray(plain)
    except (RuntimeError, TypeError):  # an array on a device leaves it only when asked to
        if not hasattr(plain, "__dlpack__"):
            raise
        return np.from_dlpack(plain, device="cpu")


def data_if_known(value: Value) -> np.ndarray[Any, Any] | None:
    """Like `to_numpy`, but give None where there is no one value, as in a batch or a graph."""
    try:
        return to_numpy(value)
    except TypeError:
        return None
