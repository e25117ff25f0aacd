"""The ufuncs and operators of masked arrays. Importing this gives them to the traced class."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.ma.core import ufunc_domain, ufunc_fills  # type: ignore[attr-defined]

from owl._handle import callers
from owl._handle.foreign import MASKED, foreign, refusal
from owl._handle.handle import Traced
from owl.numpy._covering.table import converted, dtype
from owl.numpy._masked.array import (
    TracedMaskedArray,
    data_of,
    is_masked_array,
    mask_of,
    masked,
    no_out,
)

_OPERATORS = {
    "add": np.add,
    "floordiv": np.floor_divide,
    "mul": np.multiply,
    "pow": np.power,
    "sub": np.subtract,
    "truediv": np.divide,
}
_UFUNC_OPERATORS = {
    "abs": np.absolute,
    "and": np.bitwise_and,
    "eq": np.equal,
    "ge": np.greater_equal,
    "gt": np.greater,
    "invert": np.invert,
    "le": np.less_equal,
    "lt": np.less,
    "matmul": np.matmul,
    "mod": np.remainder,
    "ne": np.not_equal,
    "neg": np.negative,
    "or": np.bitwise_or,
    "pos": np.positive,
    "xor": np.bitwise_xor,
}


def combined(ufunc: np.ufunc, *inputs: Any) -> Any:
    """Compute as the operators and the functions of ``numpy.ma`` do.

    Unlike NumPy's ufuncs, they leave the first operand under the mask. Those that have a domain
    also mask whatever isn't finite.
    """
    no_out(inputs[ufunc.nin :] or None)
    xs, mask = list(map(data_of, inputs)), _union(inputs)
    is_linear = ufunc in (np.add, np.subtract)
    # What lies under the mask is often NaN, for which the derivative would be found twice.
    safe = [x if is_linear or not np.ndim(x) else np.where(mask, dtype(x).type(1), x) for x in xs]
    result = ufunc(*safe)
    if ufunc is np.power or ufunc_domain.get(ufunc):
        mask = mask | ~np.isfinite(result) | _is_outside(ufunc, xs)
    under = converted(xs[0], dtype(result))
    if ufunc is np.power:
        under = np.where(np.isfinite(result) & np.isfinite(under), under, 1e20)
    fill_value = getattr(next(filter(is_masked_array, inputs), None), "_fill_value", None)
    return masked(np.where(mask, under, result), mask, fill_value)


def _union(inputs: Any) -> Any:
    mask = np.False_
    for x in inputs:
        mask = mask | mask_of(x)
    return mask


def _is_outside(ufunc: np.ufunc, xs: list[Any]) -> Any:
    if not (domain := ufunc_domain.get(ufunc)):
        return np.False_
    if len(xs) == 1:
        return domain(*xs)
    return abs(xs[0]) * np.finfo(float).tiny >= abs(xs[1])  # NumPy's would convert them


def apply_ufunc(ufunc: np.ufunc, method: str, inputs: Any, options: dict[str, Any]) -> Any:
    """Call a ufunc on handles and masked arrays."""
    if method != "__call__" or options or ufunc.signature or ufunc.nout > 1:
        raise refusal(MASKED)
    xs = list(map(data_of, inputs))
    result, mask = ufunc(*xs), _union(inputs)
    if ufunc_domain.get(ufunc):
        is_outside, fill = _is_outside(ufunc, xs), np.ravel(ufunc_fills[ufunc])[-1].item()
        result, mask = np.where(is_outside, fill, result), mask | is_outside
    elif ufunc in (np.equal, np.not_equal):  # what is masked equals only what is masked
        result = np.where(mask, ufunc(*map(mask_of, inputs)), result)
    return masked(result, mask)


def apply_operator(name: str, own: Any, *others: Any) -> Any:
    """Apply the operator of a method such as ``__rsub__``, where an operand is a masked array."""
    name, inputs = name.strip("_"), (own, *others)
    if any(foreign(x) and not is_masked_array(x) for x in others):
        raise refusal(MASKED)
    if name not in _OPERATORS and name not in _UFUNC_OPERATORS:
        name, inputs = name.removeprefix("r"), inputs[::-1]
    if name in _OPERATORS:
        return combined(_OPERATORS[name], *inputs)
    if name not in _UFUNC_OPERATORS:
        raise refusal(MASKED)
    return apply_ufunc(_UFUNC_OPERATORS[name], "__call__", inputs, {})


def _array_ufunc(self: Any, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    if ufunc in _OPERATORS.values() and not options and callers.is_at_operator():
        return combined(ufunc, *inputs)  # a plain array's operator would have deferred
    return apply_ufunc(ufunc, method, inputs, options)


def _operator(name: str) -> Callable[..., Any]:
    return lambda *operands: apply_operator(name, *operands)


def _in_place(name: str) -> Callable[..., Any]:
    def method(self: TracedMaskedArray, other: Any) -> TracedMaskedArray:
        result = apply_operator(name, self, other)
        self._data[...] = data_of(result)
        if isinstance(self._mask, np.ndarray) and not isinstance(mask_of(result), Traced):
            self._mask[...] = mask_of(result)
        else:
            self._mask = mask_of(result)
        return self

    return method


TracedMaskedArray.__array_ufunc__ = callers.before_masked_arrays(_array_ufunc)  # type: ignore[attr-defined]
for _name in (*_OPERATORS, *_UFUNC_OPERATORS):
    setattr(TracedMaskedArray, f"__{_name}__", _operator(_name))
    if hasattr(np.ndarray, f"__r{_name}__"):
        setattr(TracedMaskedArray, f"__r{_name}__", _operator(f"r{_name}"))
for _name in _OPERATORS:
    setattr(TracedMaskedArray, f"__i{_name}__", _in_place(_name))
