"""`adapt`: run code as if it had imported the drop-ins.

A `plan` lists the places from which a function, and all that it calls, gets NumPy, SciPy and
``math``. For the time of each call, `calls` puts `stand_ins` in those places. Other threads may
come across them, which is harmless: on plain data, each calls its original.
"""

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any, ParamSpec, TypeVar

from owl._adapt.blame import blamed
from owl._adapt.calls import Adaptation, Plans
from owl._adapt.plan import is_data
from owl._adapt.stand_ins import stand_in
from owl._handle.cell import Cell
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
    is_light = type(f) is FunctionType and not (f.__closure__ or f.__defaults__ or f.__kwdefaults__)
    plans = (_shared_plans if is_light else Plans)(f)

    @functools.wraps(f, updated=())
    def adapted(*args: Any, **kwargs: Any) -> Any:
        given = (*args, *kwargs.values())
        if tracing.get() is None and not any(map(Cell.__instancecheck__, given)):
            return f(*args, **kwargs)
        is_all_data = all(map(is_data, given))
        with Adaptation(plans.for_data if is_all_data else plans.finder(given)):
            try:
                if not is_all_data:
                    args = tuple(map(stand_in, args))
                    kwargs = {name: stand_in(x) for name, x in kwargs.items()}
                return plans.function(*args, **kwargs)
            except Exception as error:
                if (restated := blamed(error)) is None:
                    raise
                raise restated from error

    return adapted
