"""Warnings that point at the user's line."""

import contextlib
import os
import sys
import warnings
from types import FrameType
from typing import NamedTuple

import numpy as np

_PACKAGE_FOLDER = __file__.rpartition("backends" + os.sep)[0]
_LIBRARIES = (_PACKAGE_FOLDER, os.path.dirname(np.__file__) + os.sep, contextlib.__file__)
_RULES_FILE = os.path.join(_PACKAGE_FOLDER, "_primitives", "slopes.py")


class Line(NamedTuple):
    """A place in the user's code."""

    filename: str
    number: int
    module: str


def users_line(depth: int = 1) -> Line | None:
    """Find the nearest frame outside owl and NumPy, unless a derivative's rule is running."""
    frame: FrameType | None = sys._getframe(depth)
    while frame is not None:
        filename = frame.f_code.co_filename
        if not filename.startswith(_LIBRARIES):
            return Line(filename, frame.f_lineno, frame.f_globals.get("__name__", ""))
        if filename == _RULES_FILE:
            break
        frame = frame.f_back
    return None


def warn_user(message: str, category: type[Warning]) -> None:
    """Warn from the nearest frame outside owl."""
    frame: FrameType | None = sys._getframe()
    depth = 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE_FOLDER):
        frame, depth = frame.f_back, depth + 1
    warnings.warn(message, category, stacklevel=depth)
