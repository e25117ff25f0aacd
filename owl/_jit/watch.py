"""Stop a trace at what no survey can see: a file, a clock, or an error that f's code handles.

Python's hooks slow tracing down, so each is set only if the survey found that it may be needed.
"""

import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import CodeType, FrameType
from typing import Any

from owl._core.runtime.sieve import Sieve
from owl._handle.cell import Cell
from owl._jit.level import Interruption, TraceLevel, UnreadCode, Unrepeatable, users_line
from owl._reach import Survey
from owl._reach.bytecode import Habit, is_seeding, names_in
from owl._reach.libraries import is_installed, is_library, package_of

_OUTSIDE_MODULES = frozenset({"time", "posix", "nt", "io", "_io", "select", "_socket", "_sqlite3"})
_OUTSIDE_FUNCTIONS = frozenset(
    "input fromfile ndarray.tofile datetime.now datetime.utcnow datetime.today date.today".split()
)
_OUTSIDE_METHODS = frozenset(name.rpartition(".")[2] for name in _OUTSIDE_FUNCTIONS)
_HARMLESS = frozenset("cpu_count fspath get_terminal_size getcwd getpid sched_getaffinity".split())
# What is done for these changes no result.
_EXCUSED = tuple(
    """importlib _frozen_importlib logging warnings traceback tqdm owl._jit.level owl._adapt.flows
    owl._adapt.plan owl._adapt.stand_ins""".split()
)

# Plain arrays and numbers raise these too, in the ways that code asks what it has been given.
_ORDINARY_ERRORS = (KeyError, StopIteration, ImportError, NameError)
_ORDINARY_MESSAGES = re.compile("has no len|not iterable|(tuple|list) index out of range")


@contextmanager
def watched(survey: Survey, level: TraceLevel) -> Iterator[None]:
    """Watch a trace for whatever the survey has found to be possible."""
    with ExitStack() as stack:
        if survey.may_go_outside:
            stack.enter_context(_calls_watched(level, survey))
        if Habit.HANDLES_ERRORS in survey.habits:
            stack.enter_context(_errors_watched(level))
        yield


@contextmanager
def _calls_watched(level: TraceLevel, survey: Survey) -> Iterator[None]:
    def is_harmless(frame: FrameType, event: str, called: Any) -> bool:
        """Look at a call, and tell whether all calls of that function are harmless."""
        stop: Interruption | None = None
        if event == "c_call":
            name = called.__qualname__
            is_suspect = called.__module__ in _OUTSIDE_MODULES or name in _OUTSIDE_FUNCTIONS
            # A method's name is that of its object's class, which the next call's may not share.
            is_cleared = not is_suspect and called.__name__ not in _OUTSIDE_METHODS
            stop = _deed_of_compiled_code(called.__name__, frame) if is_suspect else None
        else:
            code, package = frame.f_code, package_of(frame.f_globals)
            is_suspect = code.co_name in ("seed", "_evaluate", "getenv", "get")
            stop = _deed_of_a_library(frame, survey) if is_suspect else None
            if not stop and not is_library(package):
                stop = _unread(code, package, survey)
            is_cleared = not (is_suspect or stop)
        if stop and _matters(frame):
            raise level.interrupted(stop)
        return is_cleared

    previous: Any = sys.getprofile()
    sys.setprofile(Sieve(is_harmless).hook)
    try:
        yield
    finally:
        if previous is None or callable(previous):
            sys.setprofile(previous)
        else:  # cProfile's, before Python 3.12
            previous.enable()


def _deed(what: str, frame: FrameType) -> Unrepeatable:
    return Unrepeatable(f"{what} ({users_line(traceback.walk_stack(frame))})")


def _unread(code: CodeType, package: str, survey: Survey) -> UnreadCode | None:
    """Notice an installed package, or a method that only a library names."""
    if package not in survey.packages and is_installed(code.co_filename):
        return UnreadCode(package)
    owner, _, name = code.co_qualname.rpartition(".")
    is_method = owner and not owner.endswith(">") and name.isidentifier() and name[:2] != "__"
    return UnreadCode(f".{name}") if is_method and name not in survey.named else None


def _deed_of_compiled_code(name: str, frame: FrameType) -> Unrepeatable | None:
    if name == "urandom":
        callers = (x for x, _ in traceback.walk_stack(frame))
        user = next((x for x in callers if not is_library(x.f_globals.get("__name__"))), None)
        if user and is_seeding(user):
            return None
    return None if name in _HARMLESS else _deed(f"calls {name}", frame)


def _deed_of_a_library(frame: FrameType, survey: Survey) -> Unrepeatable | None:
    name = f"{frame.f_globals.get('__name__')}.{frame.f_code.co_qualname}"
    if name == "owl._primitives.random.seed":
        return _deed("calls owl.seed", frame)
    if name in ("os.getenv", "astropy.utils.state.ScienceState.get"):
        return _deed(f"reads a setting by {name}", frame)
    if name == "random.Random.seed" and frame.f_locals["a"] is None:
        return _deed("makes a generator without a seed", frame)
    if name.endswith("._Custom._evaluate") and survey.has_opaque_callbacks:
        return _deed("calls a custom_op, which may hide state, on constants", frame)
    return None


def _matters(frame: FrameType) -> bool:
    """Tell whether a frame is doing f's own work, by its callers up to the trace."""
    for caller, _ in traceback.walk_stack(frame):
        module = str(caller.f_globals.get("__name__"))
        if module == "owl._jit.trace":
            return True
        # The graph calls a custom_op again, and this call is only for its shape.
        if module.startswith(_EXCUSED) or caller.f_code.co_qualname == "_Custom.specs":
            break
    return False


@contextmanager
def _errors_watched(level: TraceLevel) -> Iterator[None]:
    """Notice ``except`` clauses that might take a placeholder's failure for a number's."""

    def on_call(frame: FrameType, event: str, _: Any) -> Any:
        if is_library(frame.f_globals.get("__name__")):
            return None
        if Habit.HANDLES_ERRORS not in names_in(frame.f_code).habits:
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
