"""What the user's layers ask of their sizes, such as ``len(x) > 5000``.

A trace keeps only the branch that was taken, and no choice of trial sizes meets every other. So in
an extra trace, the user's code gets sizes that remember how they were computed, and that report
each comparison. The model can then check that its own sizes give the same answers.
"""

import builtins
import numbers
import operator
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from owl import maths
from owl._handle import callers
from owl._handle.handle import Traced, TracedArray
from owl.neural import Scope
from owl.onnx._emit.guards import Formula, Question

# Python's names for the operators, and NumPy's.
_ARITHMETIC = {
    "add": "add",
    "and": "bitwise_and",
    "floordiv": "floor_divide",
    "lshift": "left_shift",
    "mod": "remainder",
    "mul": "multiply",
    "pow": "power",
    "rshift": "right_shift",
    "sub": "subtract",
    "truediv": "divide",
}
_COMPARISONS = {
    "eq": "equal",
    "ge": "greater_equal",
    "gt": "greater",
    "le": "less_equal",
    "lt": "less",
    "ne": "not_equal",
}
_SIZED = (Traced, np.ndarray, Scope)

_asked: ContextVar[list[Question] | None] = ContextVar("owl_onnx_questions", default=None)
_replacing = threading.RLock()


@contextmanager
def watching() -> Iterator[list[Question]]:
    """Collect the questions that the user's code asks in a block."""
    replacements = [
        (builtins, "len", _reporting),
        *((np, name, _reporting) for name in ("shape", "size")),
        *((maths, name, _reporting) for name in ("shape", "numel")),
        (TracedArray, "shape", _reporting_property),
        (Traced, "size", _reporting_property),
        (Scope, "batch_size", _reporting_property),
        *((TracedArray, name, _noting_cuts) for name in ("__getitem__", "__setitem__")),
    ]
    asked: list[Question] = []
    with _replacing, ExitStack() as undo:
        undo.callback(_asked.reset, _asked.set(asked))
        for owner, name, replace in replacements:
            undo.callback(setattr, owner, name, original := vars(owner)[name])
            setattr(owner, name, replace(original))
        yield asked


class _Watched:
    """A number that comes from a size."""

    formula: Formula
    real: Any  # the plain number
    is_key = False

    def __hash__(self) -> int:
        self.is_key = True
        return hash(_plain(self))

    def __bool__(self) -> bool:
        answer = bool(_plain(self))
        if not callers.is_library():
            _note("not_equal", self, 0, answer)
        return answer

    def __neg__(self) -> Any:
        return _watched(-_plain(self), ("negative", self.formula))

    def __abs__(self) -> Any:
        return _watched(abs(_plain(self)), ("absolute", self.formula))

    def __divmod__(self: Any, other: Any) -> tuple[Any, Any]:
        return self // other, self % other


class _Int(_Watched, int):
    pass


class _Float(_Watched, float):
    pass


def _watched(number: Any, formula: Formula) -> Any:
    watched = _Int(number) if isinstance(number, numbers.Integral) else _Float(number)
    watched.formula = formula
    return watched


def _plain(x: Any) -> Any:
    return x.real if isinstance(x, _Watched) else x


def _formula(x: Any) -> Formula:
    return x.formula if isinstance(x, _Watched) else x


def _note(ufunc: str, a: Any, b: Any, answer: bool | None) -> None:
    if (asked := _asked.get()) is not None:
        is_marginal = abs(_plain(a) - _plain(b)) <= 1
        asked.append(Question((ufunc, _formula(a), _formula(b)), answer, is_marginal))


def _arithmetic(name: str, step: int) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        operands = (self, other)[::step]
        y = getattr(operator, f"__{name}__")(*map(_plain, operands))
        if callers.is_library() or not isinstance(y, numbers.Real):
            return y
        formulas = map(_formula, operands)
        if isinstance(y, float):  # NumPy refuses an integer's negative powers
            formulas = (("multiply", x, 1.0) for x in formulas)
        return _watched(y, (_ARITHMETIC[name], *formulas))

    return method


def _comparison(name: str) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        answer = getattr(operator, name)(_plain(self), _plain(other))
        # A cache by size compares its keys only if it has met the size before.
        is_lookup = name == "eq" and answer is True and self.is_key
        if isinstance(other, numbers.Real) and not is_lookup and not callers.is_library():
            _note(_COMPARISONS[name], self, other, bool(answer))
        return answer

    return method


for _name in _ARITHMETIC:
    setattr(_Watched, f"__{_name}__", _arithmetic(_name, 1))
    setattr(_Watched, f"__r{_name}__", _arithmetic(_name, -1))
for _name in _COMPARISONS:
    setattr(_Watched, f"__{_name}__", _comparison(_name))


def _reporting(read: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function that reads an array's sizes give the user's code watched ones."""

    def reader(x: Any, /, *args: Any, **kwargs: Any) -> Any:
        sizes = read(x, *args, **kwargs)
        if not issubclass(type(x), _SIZED) or _asked.get() is None or callers.is_library():
            return sizes
        if type(sizes) is tuple:
            return tuple(map(_watched, sizes, sizes))
        return _watched(sizes, sizes)

    return reader


def _reporting_property(original: Any) -> Any:
    return original.getter(_reporting(original.fget))


def _noting_cuts(subscript: Any) -> Callable[..., Any]:
    """Note whether a slice such as ``[:5000]`` ends inside its axis, which is a hidden branch."""

    def method(self: Any, key: Any, *values: Any) -> Any:
        result = subscript.__get__(self)(key, *values)
        if not callers.is_library():
            for part, size in _slices(key if type(key) is tuple else (key,), self.shape):
                for i, bound in enumerate((part.start, part.stop, part.step)):
                    if isinstance(bound, numbers.Integral):
                        reach: Any = abs(bound)
                        _note("less_equal", size, reach, size <= reach or None)
                        _note("less_equal", reach, size, (reach <= size and i < 2) or None)
        return result

    return method


def _slices(key: tuple[Any, ...], shape: tuple[int, ...]) -> Iterator[tuple[slice, int]]:
    """Pair each slice in a key with the size of its axis."""
    axes = [0 if x is None else np.ndim(x) if _is_mask(x) else 1 for x in key]
    axis = 0
    for item, count in zip(key, axes, strict=True):
        if type(item) is slice:
            yield item, shape[axis]
        axis += count + (len(shape) - sum(axes) if item is Ellipsis else 0)


def _is_mask(item: Any) -> bool:
    return type(item) is bool or getattr(item, "dtype", None) == np.bool_
