"""Add the fix to errors that NumPy and SciPy raise when they can't handle a traced value."""

import re
from collections.abc import Iterator
from types import FrameType

import numpy as np

# Compiled code leaves no frame, so its messages must tell.
_OBJECT_ARRAY_SIGNS = re.compile(
    r"dtype\('O'\)|object arrays|loop of ufunc|not supported for the input types|is read-only"
)
_BAD_INDEX_SIGN = "only integers, slices"

OBJECT_ARRAY_ADVICE = (
    "If plain NumPy converted a traced value here, `import owl.numpy as np` in its place, and "
    "write X @ x for X.dot(x)."
)
INDEX_ADVICE = "To index a plain array by traced integers, write owl.numpy.take(a, indices)."
_SCIPY_ADVICE = (
    "If SciPy was given a traced value here, import its function from owl.scipy.special, "
    "owl.scipy.linalg or owl.scipy.integrate. For one that the manual doesn't list, write the "
    "formula in NumPy, or give owl.custom_op its derivative."
)


def advise(error: Exception) -> None:
    """Add a note to an error that is leaving a transformation, if one may help."""
    advice = _advice_for(error)
    if advice and advice not in getattr(error, "__notes__", ()):
        error.add_note(advice)


def _advice_for(error: Exception) -> str | None:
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
