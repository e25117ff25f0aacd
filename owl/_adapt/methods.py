"""The methods of NumPy's own objects that adapted code calls through a gate, by their names."""

from functools import partial
from types import CodeType
from typing import Any

import numpy as np

from owl._adapt.flows import VERDICTS, judge_caller
from owl._core.runtime.rebinding import Gate
from owl._handle.handle import Traced, TracedArray
from owl._tracing.values import tracing


def _dot(x: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call ``dot``, which a plain array doesn't hand over to a traced one."""
    return np.dot(x, *args, **kwargs) if type(x) is np.ndarray else x.dot(*args, **kwargs)


def _draw(name: str, generator: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a method that is compiled code, and so can't write to a handle that is its ``out``."""
    out = kwargs.get("out")
    if not (isinstance(generator, np.random.Generator) and isinstance(out, TracedArray)):
        return getattr(generator, name)(*args, **kwargs)
    out[...] = getattr(generator, name)(*args, **kwargs | {"out": np.empty(out.shape, out.dtype)})
    return out


def _shuffle(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call ``shuffle``. NumPy's would swap a handle's rows as a list's, and so duplicate some."""
    is_numpys = owner is np.random or isinstance(owner, np.random.Generator | np.random.RandomState)
    if not (is_numpys and args and isinstance(args[0], TracedArray)):
        return owner.shuffle(*args, **kwargs)
    x: Any = args[0]
    axis = args[1] if args[1:] else kwargs.get("axis", 0)
    x[...] = np.take(x, owner.permutation(x.shape[axis]), axis)
    return None


def _call_method(name: str, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(x, name)(*args, **kwargs)


_COPIES: dict[str, Any] = {
    name: partial(_call_method, name) for name in ("astype", "copy", "flatten")
}
_METHODS = {
    name: Gate(name, version, Traced, tracing, judge_caller, VERDICTS)
    for name, version in {**_COPIES, "dot": _dot}.items()
} | {"shuffle": Gate("shuffle", _shuffle, Traced, tracing)}
_DRAWS = {
    name: Gate(name, partial(_draw, name), Traced, tracing)
    for name in ("random", "standard_exponential", "standard_gamma", "standard_normal")
}


def methods_for(code: CodeType) -> dict[str, Gate]:
    """Give the gates that some code may need. A draw needs one only for its ``out``."""
    keywords = (x for names in code.co_consts if type(names) is tuple for x in names)
    return _METHODS | _DRAWS if any(type(x) is str and x == "out" for x in keywords) else _METHODS
