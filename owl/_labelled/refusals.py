"""Tell pandas' own conversions from the user's, and refuse them by the method's name."""

import sys
from itertools import takewhile
from types import FrameType

from owl._handle import callers
from owl._tracing.advice import insisting


def _pandas_frames() -> list[str]:
    """Name the functions of pandas through which the user's code has come here, outermost last."""
    frames = takewhile(
        lambda x: callers.module_of(x).startswith(("pandas.", "numpy.", "owl._labelled.")),
        callers.outwards(sys._getframe()),
    )
    return [_name(x) for x in frames if callers.module_of(x).startswith("pandas.")]


def _name(frame: FrameType) -> str:
    """Name a function, with its class if that is a window, whose ``mean`` isn't a Series'."""
    code, is_windows = frame.f_code, callers.module_of(frame).startswith("pandas.core.window")
    return code.co_qualname if is_windows and not code.co_name.startswith("_") else code.co_name


def is_for_pandas(*passed_on: str) -> bool:
    """Tell whether pandas wants an array for its own use, and won't just hand it to the user."""
    return not set(_pandas_frames()).issubset(passed_on)


def refusal(method: str | None = None) -> Exception:
    """Make the error for a method of pandas, by default the one that is running."""
    running = _pandas_frames()
    names = [name for name in running if not name.startswith("_") and name != "wrapper"]
    if "__setitem__" in running:
        message = (
            "part of a plain column can't be set to traced values. Assign a whole column, as in "
            "df[name] = np.where(mask, x, df[name])"
        )
    elif method or names:
        message = (
            f"owl can't trace pandas' {method or names[-1]}. Compute it on x.to_numpy(), or on "
            "owl.stop_gradient(x.to_numpy()) if its derivative doesn't matter"
        )
    else:
        message = "a traced Series can't become a plain array. Take x.to_numpy(), or use owl.adapt"
    return insisting(TypeError(message))
