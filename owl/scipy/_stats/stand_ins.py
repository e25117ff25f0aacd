"""Objects that pass for SciPy's distributions, and hand every call on plain data to those.

They hold SciPy's objects, and don't subclass them: SciPy's ``fit`` would recurse in a subclass.
"""

import inspect
from contextlib import suppress
from functools import cache, partial, update_wrapper
from typing import Any

import numpy as np
import scipy.stats

from owl._tracing.values import tracing
from owl.numpy._covering.table import holds_handles, uncovered
from owl.numpy._intercept.drop_in import fillable
from owl.scipy._stand_ins import doubles
from owl.scipy._stats import bounded, discrete, lifetimes, near_normal, on_the_line, positive  # noqa: F401
from owl.scipy._stats.laws import FAMILIES
from owl.scipy._stats.methods import Member
from owl.scipy._stats.multivariate import MULTIVARIATE

# The methods that take a point, or the like, before the parameters.
_WITH_A_POINT = frozenset("cdf interval isf logcdf logpdf logpmf logsf pdf pmf ppf sf".split())
_SAMPLING_OPTIONS = ("seed", "maxpts", "abseps", "releps", "rng")  # which no traced call uses
_FROZEN = scipy.stats.distributions.rv_frozen


def _member(name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """Make the object that has owl's methods for one distribution."""
    if name in MULTIVARIATE:
        count = len(inspect.signature(MULTIVARIATE[name]).parameters)
        named = {key: x for key, x in kwargs.items() if key not in _SAMPLING_OPTIONS}
        return MULTIVARIATE[name](*args[:count], **named)
    if name not in FAMILIES:
        raise NotImplementedError
    original = getattr(scipy.stats, name)
    shapes, loc, scale = original._parse_args(*args, **kwargs)
    return Member(original, list(map(doubles, shapes)), doubles(loc), doubles(scale))


def _apply(member: Any, method: str, /, *args: Any, **kwargs: Any) -> Any:
    if not hasattr(member, method):
        raise NotImplementedError
    if method in _WITH_A_POINT:  # whose name differs among SciPy's classes
        limit = kwargs.pop("lower_limit", None)
        points = [*args, *(x for key, x in kwargs.items() if key not in _SAMPLING_OPTIONS)]
        return getattr(member, method)(*map(doubles, points if limit is None else [*points, limit]))
    return getattr(member, method)(*args, **kwargs)


def _unfrozen(name: str, method: str, /, *args: Any, **kwargs: Any) -> Any:
    """Separate a method's own arguments from the parameters."""
    original = getattr(scipy.stats, name)
    own: list[Any] = []
    if method == "nnlf":
        return _negative_log_likelihood(name, *args, **kwargs)
    if not hasattr(MULTIVARIATE.get(name, Member), method) or method[0] == "_":
        raise NotImplementedError
    if method in _WITH_A_POINT or method == "moment":
        key = getattr(original, method).__code__.co_varnames[1]
        own, args = ([kwargs.pop(key)], args) if key in kwargs else ([*args[:1]], args[1:])
    elif method == "stats":
        shapes, loc, scale, *own = original._parse_args_stats(*args, **kwargs)
        args, kwargs = (*shapes, loc, scale)[: len(shapes) + 2 - hasattr(original, "pmf")], {}
    limit = {"lower_limit": kwargs.pop("lower_limit")} if "lower_limit" in kwargs else {}
    return _apply(_member(name, args, kwargs), method, *own, **limit)


def _negative_log_likelihood(name: str, theta: Any, x: Any) -> Any:
    total = -np.sum(_apply(_member(name, theta, {}), "logpdf", x), 0)
    return np.where(total != total, np.inf, total)[()]


def _dispatch(path: str, ours: Any, theirs: Any, held: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Choose who serves a call. `held` is what a frozen distribution adds to its arguments."""
    given = (*args, *kwargs.values(), *held)
    if not holds_handles(given):
        result = theirs(*args, **kwargs)
        return fillable(result, given) if tracing.get() else result
    with suppress(NotImplementedError), np.errstate(all="ignore"):
        return ours(*args, **kwargs)
    return uncovered(path, theirs, args, kwargs)


class _StandIn:
    """Passes for SciPy's object, even to ``isinstance``."""

    _name: str
    _original: Any

    def __init__(self, name: str, original: Any) -> None:
        vars(self).update(_name=name, _original=original, __doc__=original.__doc__)

    def __reduce__(self) -> Any:
        return type(self), (self._name, self._original)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._original)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._original, name, value)

    def __dir__(self) -> list[str]:
        return dir(self._original)

    def __repr__(self) -> str:
        return repr(self._original)


class _Family(_StandIn):
    """One of SciPy's families. One that isn't declared can only refuse traced values by name."""

    def __getattr__(self, key: str) -> Any:
        found = getattr(self._original, key)
        if key.startswith("_") or not inspect.ismethod(found):
            return found
        path, ours = f"scipy.stats.{self._name}.{key}", partial(_unfrozen, self._name, key)
        method = update_wrapper(partial(_dispatch, path, ours, found, ()), found, updated=())
        vars(method)["__self__"] = self
        return method

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # SciPy takes far longer to freeze a distribution than a traced call of it takes.
        if holds_handles((*args, *kwargs.values())) or (tracing.get() and self._name in FAMILIES):
            return _Unbuilt(self._name, args, kwargs)
        return adopted(self._original(*args, **kwargs))

    freeze = __call__


class _Frozen(_StandIn):
    """One of SciPy's frozen distributions, whose parameters are plain."""

    def __getattr__(self, key: str) -> Any:
        found = getattr(self._original, key)
        if key.startswith("_") or not inspect.ismethod(found):
            return adopted(found)
        path, ours = f"scipy.stats.{self._name}.{key}", partial(self._traced, key)
        return update_wrapper(partial(_dispatch, path, ours, found, ()), found, updated=())

    def _traced(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        frozen = self._original
        if isinstance(frozen, _FROZEN):
            member = _member(self._name, frozen.args, frozen.kwds)
        else:
            names = inspect.signature(MULTIVARIATE[self._name]).parameters
            member = _member(self._name, [getattr(frozen, name, False) for name in names], {})
        return _apply(member, method, *args, **kwargs)


class _Unbuilt:
    """A frozen distribution whose parameters may be traced. SciPy's is built only on demand."""

    def __init__(self, name: str, args: tuple[Any, ...], kwds: dict[str, Any]) -> None:
        self._name, self.args, self.kwds, self.dist = name, args, kwds, family(name)
        self._member = None
        if name in MULTIVARIATE:  # whose matrix is checked and factored once
            self._member = _member(name, args, kwds)
        else:
            self.dist._parse_args(*args, **kwds)  # which refuses wrong arguments

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_"):
            raise AttributeError(key)
        if key in getattr(self._member, "__dict__", ()):
            return getattr(self._member, key)
        if not inspect.ismethod(getattr(self.dist._original, key, None)):
            is_known = key in ("a", "b", "random_state", "cov_object", "shape_info")
            return getattr(self._built(key) if is_known else object, key)
        path, held = f"scipy.stats.{self._name}.{key}", (*self.args, *self.kwds.values())
        return partial(_dispatch, path, partial(self._traced, key), partial(self._plain, key), held)

    def _built(self, key: str) -> Any:
        frozen = uncovered(
            f"scipy.stats.{self._name}.{key}", self.dist._original, self.args, self.kwds
        )
        if "random_state" in vars(self):
            frozen.random_state = self.random_state
            self.random_state: Any = frozen.random_state  # so that a seed isn't used again
        return frozen

    def _plain(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(self._built(method), method)(*args, **kwargs)

    def _traced(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        member = self._member or _member(self._name, self.args, self.kwds)
        return _apply(member, method, *args, **kwargs)


@cache
def family(name: str) -> Any:
    """Give what stands in for SciPy's family of this name, or None if there is no such family."""
    found = getattr(scipy.stats, name, None)
    is_family = isinstance(found, scipy.stats.rv_continuous | scipy.stats.rv_discrete)
    return _Family(name, found) if is_family or name in MULTIVARIATE else None


def adopted(x: Any) -> Any:
    """Give what stands in for one of SciPy's distributions, frozen or not. Return others as is."""
    kind = type(x)
    if not kind.__module__.startswith("scipy.stats."):
        return x
    if (name := kind.__name__.removesuffix("_frozen")) in MULTIVARIATE:
        return _Frozen(name, x)
    is_frozen = issubclass(kind, _FROZEN)
    own = x.dist if is_frozen else x
    found = family(str(getattr(own, "name", None)))
    if found is None or type(found._original) is not type(own):
        return x
    return _Frozen(found._name, x) if is_frozen else _Family(found._name, x)
