"""Add the fix to errors that NumPy and SciPy raise when they can't handle a traced value."""

import re
from collections.abc import Iterator
from contextvars import ContextVar
from types import FrameType

import numpy as np

# Compiled code leaves no frame, so its messages must tell.
_OBJECT_ARRAY_SIGNS = re.compile(
    r"dtype\('O'\)|object arrays|loop of ufunc|not supported for the input types|is read-only"
)
_BAD_INDEX_SIGN = "only integers, slices"

_SEARCHES = (
    "scipy.optimize.",
    "scipy.integrate.",
    "scipy.differentiate.",
    "scipy.sparse.linalg._isolve.",
)
# These hold trapezoid, simpson and the like, and the classes for bounds and constraints.
_NO_SEARCHES = ("scipy.integrate._quadrature", "scipy.optimize._constraints")

OBJECT_ARRAY_ADVICE = (
    "If plain NumPy converted a traced value here, wrap the function in owl.adapt or "
    "`import owl.numpy as np` in its place, and write X @ x for X.dot(x)."
)
BUILDING_ADVICE = (
    "Build the array with owl.numpy.array or np.stack in place of np.array or np.asarray, or wrap "
    "the function in owl.adapt"
)
INDEX_ADVICE = "To index a plain array by traced integers, write owl.numpy.take(a, indices)."
SEARCH_ADVICE = (
    "Wrap the function in owl.adapt, or import the solver from owl.scipy, whose versions have the "
    "implicit derivative. For one that the manual doesn't list, use owl.root or owl.custom_op. If "
    "its derivative doesn't matter, pass it owl.stop_gradient(x)."
)
_PANDAS_ADVICE = (
    "If pandas' {} was given a traced value here, compute on .to_numpy() instead. Give pandas "
    "whole arrays: pd.Series(np.stack(numbers), labels), or df[name] = np.where(mask, x, df[name])."
)
_SCIPY_ADVICE = (
    "If SciPy was given a traced value here, wrap the function in owl.adapt, or import SciPy's "
    "from owl.scipy.special, owl.scipy.linalg and so on. For one that the manual doesn't list, "
    "write the formula in NumPy, or give owl.custom_op its derivative."
)
_BEYOND_ADAPT = (
    "owl.adapt was in force, but can't cure this. A buffer that was made before the call, or "
    "copied from one, needs owl.numpy.array. Compiled code needs owl.custom_op."
)
CANT_CARRY = "can't carry a traced value"


_refusal: ContextVar[Exception | None] = ContextVar("owl_refusal", default=None)


def is_search(frame: FrameType) -> bool:
    """Tell whether a frame belongs to one of SciPy's searches or adaptive iterations."""
    module = str(frame.f_globals.get("__name__"))
    if not module.startswith(_SEARCHES):
        return False
    return module not in _NO_SEARCHES and not frame.f_code.co_name.startswith("rosen")


def insisting(refusal: Exception) -> Exception:
    """Note an error that library code may swallow, only to raise a vaguer one of its own."""
    _refusal.set(refusal)
    return refusal


def is_refusal(error: BaseException | None) -> bool:
    """Tell whether an error, or its cause, is a traced value's refusal to become plain."""
    return error is not None and (CANT_CARRY in str(error) or is_refusal(error.__cause__))


def note_adapted(error: Exception) -> None:
    """Correct an error that recommends `owl.adapt` to code which has it already."""
    if "owl.adapt" in str(error) and _BEYOND_ADAPT not in getattr(error, "__notes__", ()):
        error.add_note(_BEYOND_ADAPT)


def conclude(error: object) -> None:
    """End a transformation. If it failed, add a note or raise the error that was the cause."""
    if (refusal := _refusal.get()) is not None:
        _refusal.set(None)
    if not isinstance(error, Exception) or error is refusal:
        return
    if refusal is not None:
        raise refusal
    advice = _advice_for(error)
    if advice and advice not in getattr(error, "__notes__", ()):
        error.add_note(advice)


def _advice_for(error: Exception) -> str | None:
    if any(map(is_search, _frames_in("scipy", error))):
        return SEARCH_ADVICE
    if frame := next(_frames_in("pandas", error), None):
        return _PANDAS_ADVICE.format(frame.f_code.co_name)
    if any(_frames_in("scipy", error)):
        return _SCIPY_ADVICE
    if _OBJECT_ARRAY_SIGNS.search(str(error)) or any(
        type(x) is np.ndarray and x.dtype == object
        for frame in _frames_in("numpy", error)
        for x in frame.f_locals.values()
    ):
        return OBJECT_ARRAY_ADVICE
    return INDEX_ADVICE if _BAD_INDEX_SIGN in str(error) else None


def _frames_in(package: str, error: Exception) -> Iterator[FrameType]:
    step = error.__traceback__
    while step:
        if step.tb_frame.f_globals.get("__name__", "").startswith(f"{package}."):
            yield step.tb_frame
        step = step.tb_next
