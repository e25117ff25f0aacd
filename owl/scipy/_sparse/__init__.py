"""Sparse matrices that have a plain pattern and traced entries.

The modules here import SciPy, so they load when a drop-in or an operator first needs them.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from owl._handle.handle import FUNCTIONS
from owl.numpy._intercept.drop_in import stand_in_for


def stand_in_with(module: str, namespace: dict[str, Any], *parts: str) -> Callable[[str], Any]:
    """Make a drop-in's ``__getattr__``. It prefers the ``VERSIONS`` in some of the modules here."""
    own = dict(namespace)  # so that no other thread finds an original in the drop-in meanwhile
    original = stand_in_for(module, own)
    namespace |= {name: own[name] for name in ("__dir__", "__path__")}

    def attribute(name: str) -> Any:
        found = original(name)
        for part in parts if not name.startswith("_") else ():
            found = import_module(f"{__name__}.{part}").VERSIONS.get(name, found)
        namespace[name] = found
        return found

    return attribute


def _operate(function: Callable[..., Any], x: Any, sparse: Any, sparse_first: bool) -> Any:
    return import_module(f"{__name__}.matrix").operate(sparse, function, sparse_first, x)


FUNCTIONS["scipy.sparse.operator"] = _operate
