"""Owl's functor: the maths and the drivers, bound to one backend."""

import functools
import inspect
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from owl._handle.operands import as_dtype
from owl.algodiff import _drivers, _low_level, _mat, _vjp
from owl.algodiff._calls.checkpoint import checkpoint
from owl.algodiff._calls.custom import custom_op
from owl.algodiff._check import check_grads
from owl.algodiff._modes.forward import DF
from owl.algodiff._modes.reverse import DR
from owl.algodiff._vmap import vmap
from owl.backends._protocol import Backend, DType
from owl.backends._selection import make_known, using

Function = Callable[..., Any]


def _public(module: ModuleType) -> dict[str, Function]:
    """List the functions that a module defines for users."""
    defined = {name: f for name, f in vars(module).items() if inspect.isfunction(f)}
    homes = ("owl.algodiff", module.__name__)
    return {name: f for name, f in defined.items() if name[0] != "_" and f.__module__ in homes}


# These return a function, which is what needs the backend in force.
_DRIVERS = {name: f for name, f in _public(_drivers).items() if f.__module__ == "owl.algodiff"}
_TRANSFORMS = _DRIVERS | {f.__name__: f for f in (vmap, checkpoint, custom_op)}
_FUNCTIONS = (
    _public(_low_level)
    | _public(_vjp)
    | {
        "check_grads": check_grads,
        "shape": _mat.MATHS["shape"],
        "clip_by_l2norm": _mat.MATHS["clip_by_l2norm"],
    }
)


class _Namespace:
    """Functions that run with a backend and a dtype in force."""

    def __init__(self, functions: Mapping[str, Function], backend: Backend, dtype: DType) -> None:
        self._functions, self._backend, self._dtype = functions, backend, dtype
        make_known(backend, self)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._functions]

    def __getattr__(self, name: str) -> Function:
        if name.startswith("_") or name not in self._functions:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        bound = vars(self)[name] = self._bound(self._functions[name])
        return bound

    def _bound(self, function: Function) -> Function:
        backend, dtype = self._backend, self._dtype

        @functools.wraps(function, updated=())
        def in_force(*args: Any, **kwargs: Any) -> Any:
            with using(backend, dtype):
                return function(*args, **kwargs)

        return in_force


class Algodiff(_Namespace):
    """Automatic differentiation on a backend.

    An instance has every function of `owl.algodiff`, and runs it on its own backend.

    Parameters
    ----------
    backend : owl.backends.Backend
        What computes the primitives.
    dtype : dtype, optional
        float32 or float64: the type of new arrays, of what ``pack_*`` returns, and of the Python
        numbers and the integers that are differentiated.

    Attributes
    ----------
    backend, dtype
        Its arguments.
    maths : namespace
        `owl.maths` on this backend.
    arr : namespace
        The same, except that ``uniform`` also takes ``scale=``.
    mat : namespace
        Owl's matrix functions, which take ``rows, cols`` for a shape.

    Examples
    --------
    >>> ad = owl.Algodiff(owl.backends.native, np.float32)
    >>> ad.grad(ad.maths.l2norm_sqr)(ad.mat.sequential(1, 3))
    array([[0., 2., 4.]], dtype=float32)
    """

    __module__ = "owl.algodiff"

    DF, DR = DF, DR

    def __init__(self, backend: Backend, dtype: DTypeLike = np.float64) -> None:
        if not isinstance(backend, Backend):
            raise TypeError(f"Algodiff: {backend!r} lacks a backend's asarray, owns and kernel")
        self.backend, self.dtype = backend, as_dtype(dtype)
        if self.dtype.kind != "f":
            raise TypeError(f"Algodiff: dtype must be float32 or float64, not {self.dtype}")
        transforms = {name: self._transform(function) for name, function in _TRANSFORMS.items()}
        super().__init__(_FUNCTIONS | transforms, backend, self.dtype)
        self.maths, self.arr, self.mat = (
            _Namespace(functions, backend, self.dtype)
            for functions in (_mat.MATHS, _mat.ARR, _mat.MAT)
        )

    def __repr__(self) -> str:
        return f"Algodiff({self.backend!r}, {self.dtype})"

    def _transform(self, transform: Function) -> Function:
        @functools.wraps(transform)
        def bound(*args: Any, **kwargs: Any) -> Function:
            return self._bound(transform(*args, **kwargs))

        return bound
