"""Name the function that has stopped a traced value, where adapting can't help."""

import builtins
import dis
from collections.abc import Iterator
from inspect import getattr_static
from types import FrameType, FunctionType, ModuleType, TracebackType
from typing import Any

import numpy as np

from owl._adapt.scope import is_adapted
from owl._handle.callers import module_of
from owl._reach.bytecode import parts_of, span
from owl._tracing.advice import is_refusal, note_adapted
from owl.numpy._covering.table import is_traced


def blamed(error: Exception) -> TypeError | None:
    """Restate an error if code that owl can't see into has raised it, on a traced value."""
    note_adapted(error)
    steps = list(_steps(error.__traceback__))
    own = [i for i, step in enumerate(steps) if _is_adapted_python(step.tb_frame)]
    if not own or not isinstance(error, TypeError | ValueError):
        return None
    step, beyond = steps[own[-1]], [module_of(x.tb_frame) for x in steps[own[-1] + 1 :]]
    name, callee = _callee_at(step)
    if not name or "unhashable" in str(error):  # as when a cache is given a traced value
        return None
    if not is_refusal(error):  # then the message must be about types, and not be owl's or Python's
        is_about_types = any(x in str(error) for x in ("Traced", "Scalar", "bject", "dtype"))
        is_builtin = getattr(callee, "__module__", None) == "builtins"
        if not is_about_types or is_builtin or any(x.startswith("owl.") for x in beyond):
            return None
        if is_adapted(getattr(callee, "__module__", "owl")) and isinstance(callee, FunctionType):
            return None
        if not any(map(_holds_traced, step.tb_frame.f_locals.values())):
            return None
    call = f"{name} ({step.tb_frame.f_code.co_filename}, line {step.tb_lineno})"
    if callee is float or callee is complex:
        return TypeError(
            f"owl.adapt can't reach the call of {call}. Call {callee.__name__} by that name, in a "
            "function such as `lambda x: float(x)`"
        )
    return TypeError(
        f"{call} runs compiled code, which can't take a traced value. Give its derivative with "
        "owl.custom_op, or pass it owl.stop_gradient(x) if its derivative doesn't matter"
    )


def _steps(step: TracebackType | None) -> Iterator[TracebackType]:
    while step is not None:
        yield step
        step = step.tb_next


def _is_adapted_python(frame: FrameType) -> bool:
    is_cython = frame.f_code.co_filename.endswith((".pyx", ".pxd", ".pxi"))
    return is_adapted(module_of(frame)) and not is_cython


def _holds_traced(x: Any) -> bool:
    if type(x) is np.ndarray and x.dtype == object:
        return any(map(is_traced, x.flat))
    return any(map(is_traced, x)) if type(x) in (list, tuple) else is_traced(x)


def _callee_at(step: TracebackType) -> tuple[str, Any]:
    """Find the dotted name that a frame is calling, and the function if a module holds it."""
    frame = step.tb_frame
    steps = [x for x in dis.get_instructions(frame.f_code) if x.offset <= step.tb_lasti]
    if not steps or "CALL" not in steps[-1].opname:
        return "", None
    # The function's expression starts where the call's does.
    head = [x for x in parts_of(steps[-1], steps) if span(x)[0] == span(steps[-1])[0]]
    names = [x.argval for x in head if x.opname.startswith("LOAD") and type(x.argval) is str]
    if not names:
        return "", None
    callee = {**vars(builtins), **frame.f_globals, **frame.f_locals}.get(names[0])
    for name in names[1:]:
        callee = (getattr if type(callee) is ModuleType else getattr_static)(callee, name, None)
    return ".".join(names), callee
