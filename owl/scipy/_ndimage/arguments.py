"""The arguments that ``scipy.ndimage``'s functions share. Like SciPy's, they work in doubles."""

import operator
import warnings
from functools import partial
from typing import Any

import numpy as np

from owl._handle.handle import Traced
from owl.numpy._covering.table import Axes, converted, covers, dtype, fresh, is_complex, stored

covers_ndimage = partial(covers, within="scipy.ndimage")

_PADDINGS = {
    **dict.fromkeys(["reflect", "grid-mirror"], "symmetric"),
    **dict.fromkeys(["constant", "grid-constant"], "constant"),
    **dict.fromkeys(["wrap", "grid-wrap"], "wrap"),
    "mirror": "reflect",
    "nearest": "edge",
}


def padding_of(mode: Any) -> str:
    """Translate a filter's boundary mode into that of ``np.pad``."""
    if not isinstance(mode, str) or mode not in _PADDINGS:
        raise RuntimeError(f"boundary mode not supported: {mode!r}")
    return _PADDINGS[mode]


def per_axis(x: Any, count: int) -> list[Any]:
    """Read a setting that is given once, or once for each axis."""
    if not isinstance(x, list | tuple) and not np.ndim(x):
        return [x] * count
    if len(x) != count:
        raise RuntimeError("sequence argument must have length equal to input rank")
    return list(x)


def chosen_axes(axes: Axes, rank: int) -> list[int]:
    """Read the axes that a filter works along, in the order given."""
    axes = range(rank) if axes is None else axes if np.ndim(axes) else [axes]
    if any(not -rank <= operator.index(axis) < rank for axis in axes):
        raise ValueError(f"the axes {axes} are out of range")
    chosen = [operator.index(axis) % rank for axis in axes]
    if len(set(chosen)) < len(chosen):
        raise ValueError("axes must be unique")
    return chosen


def is_array(output: Any) -> bool:
    """Tell whether ``output=`` names an array, rather than a dtype."""
    return isinstance(output, Traced | np.ndarray)


def output_dtype(output: Any, input: Any, *others: Any) -> np.dtype[Any]:
    """Find the result's dtype, which is the input's unless `output` gives another."""
    asked = (
        dtype(input) if output is None else dtype(output) if is_array(output) else np.dtype(output)
    )
    if asked.kind == "c" or not any(map(is_complex, (input, *others))):
        return asked
    if is_array(output) or isinstance(output, str):
        raise RuntimeError("output must have complex dtype")
    if output is not None:
        warnings.warn("promoting specified output dtype to complex", stacklevel=2)
    return np.promote_types(asked, np.complex64)


def narrowed(y: Any, to: np.dtype[Any]) -> Any:
    """Convert as SciPy does. Fractions go even for a mask, and what is out of range wraps round."""
    by_integers = dtype(y).kind == "f" and to.kind in "biu" and to != np.uint64
    return converted(converted(y, np.int64) if by_integers else y, to)


def delivered(y: Any, output: Any, to: np.dtype[Any]) -> Any:
    """Return a result in its dtype, and in the array that `output` names, if it names one."""
    if not is_array(output):
        return fresh(narrowed(y, to))
    if output.shape != np.shape(y):
        raise RuntimeError("output shape not correct")
    return stored(output, narrowed(y, to))
