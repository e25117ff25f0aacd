"""Warnings that point at the user's line."""

import os
import sys
import warnings
from types import FrameType

_PACKAGE_FOLDER = __file__.rpartition("backends" + os.sep)[0]


def warn_user(message: str, category: type[Warning]) -> None:
    """Warn from the nearest frame outside owl."""
    frame: FrameType | None = sys._getframe()
    depth = 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE_FOLDER):
        frame, depth = frame.f_back, depth + 1
    warnings.warn(message, category, stacklevel=depth)
