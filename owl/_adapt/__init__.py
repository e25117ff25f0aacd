"""`adapt`: run code as if it had imported the drop-ins.

A `plan` lists the places from which a function, and all that it calls, gets NumPy, SciPy and
``math``. For the time of each call, `calls` puts `stand_ins` in those places, and gives functions
the code that `conversions` makes. Other threads may come across those, which is harmless: on plain
data, each calls its original. `flows` decides which of the arrays that they make need a handle.
"""

import functools
import sys
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, ParamSpec, TypeVar

from owl._adapt.blame import blamed
from owl._adapt.calls import Adaptation, Plans
from owl._adapt.plan import is_data
from owl._adapt.stand_ins import stand_in
from owl._handle.cell import Cell
from owl._tracing.errors import name_of
from owl._tracing.values import tracing

P = ParamSpec("P")
R = TypeVar("R")

# A function may be adapted anew for each call. One that holds no data costs little to keep.
_shared_plans = functools.lru_cache(64)(Plans)


def adapt(f: Callable[P, R]) -> Callable[P, R]:
    """Run a function as if it, and all the Python code that it calls, had imported the drop-ins.

    Under a transformation, ``np.zeros`` then makes an array that traced values can be stored in,
    SciPy's functions are those of ``owl.scipy``, and ``float``, ``complex``, ``math`` and ``cmath``
    keep a traced value. Outside one, the result is f. See :doc:`/adapting`.

    Parameters
    ----------
    f : callable
        A function, a method or any other callable, which may be from an installed package.

    Returns
    -------
    callable
        A function with the arguments and the results of f.

    Examples
    --------
    >>> import math
    >>> def decay(rate):
    ...     levels = np.zeros(3)
    ...     for t in range(3):
    ...         levels[t] = math.exp(-float(rate) * t)
    ...     return levels.sum()
    >>> owl.grad(owl.adapt(decay))(0.0)
    np.float64(-3.0)
    """
    if not callable(f):
        raise TypeError(f"adapt: f must be a function, not a {type(f).__name__}")
    return Adapted(f)


class Adapted:
    """What `adapt` returns."""

    def __init__(self, f: Callable[..., Any]) -> None:
        functools.update_wrapper(self, f, updated=())
        holds_data = (
            type(f) is not FunctionType or f.__closure__ or f.__defaults__ or f.__kwdefaults__
        )
        self._f, self._plans = f, (Plans if holds_data else _shared_plans)(f)

    def __repr__(self) -> str:
        return f"adapt({name_of(self._f)})"

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        name: str = getattr(self, "__qualname__", "")
        is_decorator = getattr(sys.modules.get(self.__module__), name, None) is self
        return name if is_decorator else (Adapted, (self._f,))

    def _owl_reads(self) -> list[tuple[object, str]]:
        return [(self, "_f")]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        given, plans = (*args, *kwargs.values()), self._plans
        if tracing.get() is None and not any(map(Cell.__instancecheck__, given)):
            return self._f(*args, **kwargs)
        find = plans.for_data
        if not all(map(is_data, given)):
            find, args = plans.finder(given), tuple(map(stand_in, args))
            kwargs = {name: stand_in(x) for name, x in kwargs.items()}
        with Adaptation(find):
            try:
                return plans.function(*args, **kwargs)
            except Exception as error:
                if (restated := blamed(error)) is None:
                    raise
                raise restated from error
