"""Other libraries' arrays: which are plain, which owl follows or refuses, and which wrap its own.

Converting a pandas Series keeps its numbers, but not what it does with them: its labels align, it
skips NaN, and its ``var`` divides by n - 1. So only what has no such meaning is converted.

For pandas and for masked arrays, a higher package keeps that meaning. Such a *follower* has
``apply_operator``, ``apply_ufunc`` and ``apply_function`` for calls that mix its arrays with
handles, and ``numbers``, ``holds_tracers``, ``traced_part`` and ``with_traced_part``.
"""

import sys
from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache
from importlib import import_module
from typing import Any, NamedTuple, cast

import numpy as np

from owl._handle.cell import Cell
from owl.backends._selection import owner_of


class Foreign(NamedTuple):
    """A kind of array that means more than its numbers."""

    name: str
    loss: str  # what a conversion would lose
    cure: str
    wraps: bool = False  # whether it is left to combine itself with a traced array
    positional: bool = True  # whether its numbers suffice, for a function that goes by position
    followed_by: str = ""  # the name of its follower

    def follower(self) -> Any:
        """Load the package that computes as this kind does."""
        return import_module(self.followed_by)


class ForeignArrayError(TypeError):
    """An array would lose its meaning if it were converted."""


_LABELS = "its labels and its own statistics"
PANDAS = Foreign("a pandas {}", _LABELS, "x.to_numpy()", followed_by="owl._labelled")
MASKED = Foreign(
    "a masked array",
    "its mask",
    "x.filled(np.nan) or x.compressed()",
    followed_by="owl.numpy._masked",
)
_QUANTITY = Foreign("a quantity", "its unit", "x.to_value(unit)", positional=False)

_COLUMN = "astropy.table.column.Column"  # it has methods of its own, but computes as an ndarray

# By the package or the dotted name of a class or of a base.
_KNOWN = {
    "astropy.units": _QUANTITY,
    "numpy.ma": MASKED,
    "numpy.matrix": Foreign("an np.matrix", "its meanings of * and **", "np.asarray(x), with @"),
    "owl.numpy._masked": MASKED,
    "pandas": PANDAS,
    "pint": _QUANTITY._replace(cure="x.m_as(unit)"),
    "polars": Foreign("a polars {}", _LABELS, "x.to_numpy()"),
    "tensorflow": Foreign("a TensorFlow tensor", "its gradient", "x.numpy()"),
    "torch": Foreign("a PyTorch tensor", "its gradient and its own methods", "x.detach().numpy()"),
    "xarray": Foreign("an xarray {}", "its named axes", "x.data", wraps=True),
}

# A subclass of ndarray may define these and still compute as its base does.
_INERT = frozenset(
    """__array_finalize__ __array_priority__ __copy__ __deepcopy__ __dir__ __doc__ __format__
    __init__ __init_subclass__ __module__ __new__ __reduce__ __reduce_ex__ __repr__
    __setstate__ __str__""".split()
)
_PLAIN_BASES = (object, np.ndarray, np.memmap)
_PROTOCOLS = ("__array_ufunc__", "__array_function__", "__array_priority__")


def foreign(x: Any) -> Foreign | None:
    """Tell what an object means beyond its numbers, unless it is a plain or a backend's array."""
    kind = _classified(cast(Hashable, type(x)))
    return kind if kind is None or isinstance(x, np.ndarray) or owner_of(x) is None else None


@lru_cache(256)
def _classified(kind: type) -> Foreign | None:
    if kind is np.ndarray or issubclass(kind, np.generic | Cell):
        return None
    if f"{kind.__module__}.{kind.__name__}" == _COLUMN:
        return None
    for base in kind.__mro__:
        parts = [*base.__module__.split("."), base.__name__]
        for path in (".".join(parts[:length]) for length in range(len(parts), 0, -1)):
            if known := _KNOWN.get(path):
                return known._replace(name=known.name.format(base.__name__))
    name = f"an object of the class {kind.__qualname__}"
    unknown = Foreign(name, "its own arithmetic", "np.asarray(x)")
    if hasattr(kind, "unit") or hasattr(kind, "units"):
        unknown = unknown._replace(loss="its unit", positional=False)
    if issubclass(kind, np.ndarray):
        own = {name for base in kind.__mro__ if base not in _PLAIN_BASES for name in vars(base)}
        return unknown if own.intersection(dir(np.ndarray)) - _INERT else None
    if any(hasattr(kind, name) for name in _PROTOCOLS):  # so NumPy would leave the work to it
        return unknown._replace(wraps=True)
    has_arithmetic = hasattr(kind, "__sub__" if issubclass(kind, Sequence) else "__mul__")
    return unknown if has_arithmetic and hasattr(kind, "__array__") else None


def is_labelled(x: Any) -> bool:
    """Tell whether x is an array of pandas or xarray, whose labels are all that it adds."""
    return is_pandas(x) or type(x).__module__.startswith("xarray.")


def is_pandas(x: Any) -> bool:
    """Tell whether x is one of pandas' arrays, without loading pandas."""
    return _follower_name(x) == PANDAS.followed_by


def _follower_name(x: Any) -> str:
    kind = foreign(x)
    return kind.followed_by if kind is not None and hasattr(x, "__array__") else ""


def follower_of(operands: Iterable[Any]) -> Any:
    """Load the follower of the foreign arrays among some operands, if they all have the same."""
    names = {_follower_name(x) for x in operands if foreign(x)}
    return import_module(name) if len(names) == 1 and (name := names.pop()) else None


def holds_tracers(x: Any) -> bool:
    """Tell whether x is a Series, a frame or a masked array with traced values in it."""
    name = _follower_name(x)
    return name in sys.modules and import_module(name).holds_tracers(x)


def wraps(x: Any) -> bool:
    """Tell whether to leave it to x to combine itself with a traced value."""
    kind = foreign(x)
    return kind is not None and kind.wraps


def refusal(kind: Foreign) -> ForeignArrayError:
    """Make the error for an array that can't be converted."""
    return ForeignArrayError(
        f"{kind.name} would lose {kind.loss} here. If its numbers are all that you need, "
        f"pass {kind.cure}"
    )


def numbers_of(x: Any) -> Any:
    """Take the numbers of an array, or of each in a list, for a use that goes by position alone.

    An array whose numbers are not enough, since it has a unit or masked entries, stays as it is.
    So does everything else.
    """
    if type(x) in (list, tuple):
        parts = list(map(numbers_of, x))
        return x if all(new is old for new, old in zip(parts, x, strict=True)) else type(x)(parts)
    kind = foreign(x)
    if kind is None or not kind.positional or not hasattr(x, "__array__"):
        return x
    if is_xarray(x):
        return x.data  # which may be traced
    if kind.followed_by and not isinstance(x, np.ndarray):
        return kind.follower().numbers(x)
    return x if isinstance(x, np.ndarray) and np.ma.is_masked(x) else np.asarray(x)


def is_xarray(x: Any) -> bool:
    """Tell whether x is one of xarray's arrays, without loading xarray."""
    return type(x).__module__.startswith("xarray.") and hasattr(type(x), "data")
