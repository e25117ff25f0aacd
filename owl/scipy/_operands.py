"""What several of SciPy's modules do with their arguments."""

from typing import Any

import numpy as np

from owl.numpy._covering.table import converted, dtype, is_known_finite, require


def finite(a: Any, check_finite: bool = True) -> Any:
    """Return a, but refuse an infinity or a NaN in it if asked to."""
    if not check_finite or is_known_finite(a):
        return a
    return require(a, np.isfinite(a), "array must not contain infs or NaNs")


def in_doubles(a: Any) -> Any:
    """Convert to double precision, in which some of SciPy's functions always work."""
    return converted(a, np.promote_types(dtype(a), np.float64))


def as_args(args: Any) -> tuple[Any, ...]:
    """Read ``args`` as SciPy does."""
    return args if isinstance(args, tuple) else (args,)
