"""Which code is adapted: all Python code, but for the libraries named here."""

from functools import cache, lru_cache
from types import ModuleType
from typing import Any

from owl._reach.libraries import is_standard

REPLACED = frozenset({"numpy", "scipy", "math", "cmath"})

# These handle arrays by protocols or by identity, or compute nothing that has a derivative.
_LEFT_ALONE = frozenset(
    """owl numpy scipy pandas xarray polars dask h5py pint jax torch tensorflow keras numba sympy
    mpmath matplotlib PIL IPython tqdm joblib pytest _pytest pluggy hypothesis astropy.units
    astropy.constants astropy.io astropy.table astropy.time astropy.utils""".split()
)


def is_adapted(module: object) -> bool:
    """Tell whether to adapt the module of this name. Code that ``exec`` made may have none."""
    return not isinstance(module, str) or _is_adapted(module)


@cache
def _is_adapted(module: str) -> bool:
    package, *inner = module.split(".")
    names = (package, ".".join([package, *inner[:1]]))
    return _LEFT_ALONE.isdisjoint(names) and not is_standard(package)


@lru_cache(4096)
def is_replaced(module: Any) -> bool:
    """Tell whether a module is part of a library that has drop-ins."""
    return isinstance(module, str) and module.partition(".")[0] in REPLACED


def is_scipys(kind: type) -> bool:
    """Tell whether a class is one of SciPy's that may have a stand-in, or is that stand-in."""
    module = str(kind.__module__).removeprefix("owl.")
    return module.startswith("scipy.") and not module.startswith(("scipy.sparse.", "scipy.stats."))


def may_stand_in(value: Any) -> bool:
    """Tell cheaply whether an item may be a function, a module or a frozen distribution."""
    kind = type(value)
    return callable(value) or kind is ModuleType or str(kind.__module__).startswith("scipy.stats.")
