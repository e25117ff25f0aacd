"""Let a function that is called later, as a reverse rule is, run under the same `owl.adapt`."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any

# Under `owl.adapt`: calling it gives a context manager that puts the same stand-ins in place.
surroundings: ContextVar[Any] = ContextVar("owl_surroundings", default=None)


def as_at_present(f: Callable[..., Any]) -> Callable[..., Any]:
    """Make f run in the present surroundings, whenever it is called."""
    if (present := surroundings.get()) is None:
        return f

    @wraps(f)
    def function(*args: Any, **kwargs: Any) -> Any:
        if surroundings.get() is present:
            return f(*args, **kwargs)
        with present():
            return f(*args, **kwargs)

    return function
