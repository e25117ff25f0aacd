"""Which code a survey trusts to depend on its arguments alone, and so doesn't read.

Any other installed package may well be the user's own. So it is read too, but only once its code
is seen to run: a call of Matplotlib in a branch that is never taken must not cost seconds.
"""

import os
import sys
import sysconfig
from functools import cache, lru_cache
from types import FunctionType
from typing import Any

_TRUSTED = frozenset(
    """owl numpy scipy pandas xarray astropy sklearn sympy dateutil pytz
    tqdm pytest _pytest typing_extensions array_api_compat array_api_strict""".split()
)

# These compute and do nothing else, except through the functions in `OUTSIDE`.
_ARITHMETIC = tuple(
    f"{name}."
    for name in """owl numpy scipy.special scipy.linalg scipy.fft scipy.constants builtins math
    cmath functools _functools itertools operator _operator collections dataclasses typing types
    enum abc numbers copy contextlib warnings _warnings logging""".split()
)
OUTSIDE = frozenset(
    """open input eval exec seed random load loadtxt genfromtxt fromfile fromregex memmap
    open_memmap save savez savez_compressed savetxt tofile dump scipy""".split()
)

_IMMUTABLE_TYPE = 1 << 8  # the flag of most classes that are written in C
_STANDARD_FOLDER = os.path.dirname(os.__file__)


def is_library(module: object) -> bool:
    """Tell whether the module of this name is Python's, or one of the trusted packages'."""
    return isinstance(module, str) and _is_library(module.partition(".")[0])


@cache
def _is_library(package: str) -> bool:
    return package in _TRUSTED or is_standard(package)


def is_standard(package: str) -> bool:
    """Tell whether a top-level package came with Python."""
    if package not in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(package), "__file__", None)  # a script may be called code.py
    return file is None or file.startswith(_STANDARD_FOLDER)


@lru_cache(1024)
def is_library_class(kind: type) -> bool:
    """Tell whether a class is a library's. One that is made at run time may only claim to be."""
    module = kind.__module__
    if module in ("builtins", "types", "abc") and not kind.__flags__ & _IMMUTABLE_TYPE:
        return getattr(sys.modules[module], kind.__name__, None) is kind
    return is_library(module)


@lru_cache(4096)
def is_installed(file: str) -> bool:
    """Tell whether a source file came with Python, or with a package."""
    folders = map(sysconfig.get_path, ("stdlib", "purelib", "platlib"))
    return file.startswith((*folders, "<frozen")) or f"-packages{os.sep}" in file


def package_of(variables: dict[str, Any]) -> str:
    """Name the top-level package of the module with these globals."""
    return str(variables.get("__name__")).partition(".")[0]


def is_arithmetic(module: str) -> bool:
    """Tell whether a library's module is known to leave files, clocks and generators alone."""
    draws = ".random" in module or module.startswith(("owl.scipy.stats", "owl.scipy._stats"))
    return f"{module}.".startswith(_ARITHMETIC) and not draws


def is_exported(function: FunctionType) -> bool:
    """Tell whether a function is part of a library, and was not made for the user at run time."""
    found: Any = sys.modules.get(function.__module__) if is_library(function.__module__) else None
    for name in function.__qualname__.split("."):
        found = getattr(found, "__dict__", {}).get(name)
    return found is function


@lru_cache(1024)
def hides_state(kind: type) -> bool:
    """Tell whether a type is written in C, with fields that Python can't list."""
    slots = sum(
        type(member).__name__ == "member_descriptor"
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for member in vars(base).values()
    )
    pointers = slots + (kind.__dictoffset__ > 0) + (kind.__weakrefoffset__ > 0)
    return bool(kind.__itemsize__) or kind.__basicsize__ > object.__basicsize__ + 8 * pointers
