"""Stop a trace at what no survey can see: a file, a clock, or an error that f's code handles.

Python's hooks slow tracing down, so each is set only if the survey found that it may be needed.
"""

import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

from owl._jit.level import TraceLevel, Unrepeatable, users_line
from owl._reach import Survey
from owl._reach.bytecode import names_in
from owl._reach.libraries import is_library
from owl.primitives.cell import Cell

_OUTSIDE_MODULES = frozenset({"time", "posix", "nt", "io", "_io", "select", "_socket", "_sqlite3"})
_OUTSIDE_FUNCTIONS = frozenset(
    "input fromfile ndarray.tofile datetime.now datetime.utcnow datetime.today date.today".split()
)
# What is done for these changes no result.
_EXCUSED = ("importlib", "_frozen_importlib", "logging", "warnings", "linecache", "traceback")

# Plain arrays and numbers raise these too, in the ways that code asks what it has been given.
_ORDINARY_ERRORS = (KeyError, StopIteration, ImportError, NameError)
_ORDINARY_MESSAGES = re.compile("has no len|not iterable")


@contextmanager
def watched(survey: Survey, level: TraceLevel) -> Iterator[None]:
    """Watch a trace for whatever the survey has found to be possible."""
    with ExitStack() as stack:
        if survey.may_go_outside:
            stack.enter_context(_calls_watched(level, survey.has_opaque_callbacks))
        if survey.handles_errors:
            stack.enter_context(_errors_watched(level))
        yield


@contextmanager
def _calls_watched(level: TraceLevel, has_opaque_callbacks: bool) -> Iterator[None]:
    def on_event(frame: FrameType, event: str, called: Any) -> None:
        if event == "c_call":
            if called.__module__ in _OUTSIDE_MODULES or called.__qualname__ in _OUTSIDE_FUNCTIONS:
                stop(frame, f"calls {called.__qualname__}")
        elif event == "call" and frame.f_code.co_name in ("seed", "_evaluate"):
            name = f"{frame.f_globals.get('__name__')}.{frame.f_code.co_qualname}"
            if name == "owl.primitives.random.seed":
                stop(frame, "calls owl.seed")
            elif name == "random.Random.seed" and frame.f_locals["a"] is None:
                stop(frame, "makes a generator without a seed")
            elif has_opaque_callbacks and name.endswith("._Custom._evaluate"):
                stop(frame, "calls a custom_op, which may hide state, on constants")

    def stop(frame: FrameType, deed: str) -> None:
        callers = list(traceback.walk_stack(frame))
        for caller, _ in callers:
            module = str(caller.f_globals.get("__name__"))
            if module == "owl._jit.trace":
                raise level.interrupted(Unrepeatable(f"{deed} ({users_line(callers)})"))
            # The graph calls a custom_op again, and this call is only for its shape.
            if module.startswith(_EXCUSED) or caller.f_code.co_qualname == "_Custom.check":
                return

    previous: Any = sys.getprofile()
    sys.setprofile(on_event)
    try:
        yield
    finally:
        if previous is None or callable(previous):
            sys.setprofile(previous)
        else:  # cProfile's, before Python 3.12
            previous.enable()


@contextmanager
def _errors_watched(level: TraceLevel) -> Iterator[None]:
    """Notice ``except`` clauses that might take a placeholder's failure for a number's."""

    def on_call(frame: FrameType, event: str, _: Any) -> Any:
        if is_library(frame.f_globals.get("__name__")) or not names_in(frame.f_code).handles_errors:
            return None
        frame.f_trace_lines = False
        return on_event

    def on_event(frame: FrameType, event: str, details: Any) -> Any:
        if event == "exception" and not _is_ordinary(error := details[1]):
            level.interrupted(Unrepeatable(untraceable(error, details[2])))
        return on_event

    previous = sys.gettrace()
    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(previous)


def _is_ordinary(error: BaseException) -> bool:
    if isinstance(error, AttributeError):
        return not isinstance(error.obj, Cell) and error.obj is not None
    return (
        not isinstance(error, Exception)
        or isinstance(error, _ORDINARY_ERRORS)
        or bool(_ORDINARY_MESSAGES.search(str(error)))
    )


def untraceable(error: BaseException, steps: Any) -> str:
    """Say which error a trace has met, and where, given its traceback."""
    line = users_line(reversed(list(traceback.walk_tb(steps))))
    return f"can't be traced{'' if line in str(error) else f' ({line})'}: {error}"
