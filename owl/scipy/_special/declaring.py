"""How a special function is declared: SciPy computes its value, and its slopes are formulas.

A formula is written in NumPy, on handles and plain arrays alike, so it has derivatives itself. One
that would cancel in part of its range is split into `cases`, each stable to differentiate.
"""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from owl._handle.handle import wrap
from owl._handle.operands import as_value
from owl._primitives import layout
from owl._primitives.slopes import Branching, Formula, Slope
from owl._primitives.special import Borrowed
from owl._tracing.dispatch import Domain
from owl._tracing.values import (
    COMPLEX128,
    FLOAT64,
    PYTHON_NUMBERS,
    Value,
    data_if_known,
    dtype_of,
)

# Maps the operands to the slope in one of them. It may take the result y too, and then the slope is
# NaN wherever y is.
Rule = Callable[..., Any]

# By the name of the function that computes each.
SCIPY: dict[str, Borrowed] = {}


def on_operands(primitive: Borrowed) -> Rule:
    """Make a primitive callable from a formula."""
    return lambda *operands: wrap(primitive(*map(as_value, operands)))


def declare(
    name: str, *rules: Rule | Slope | None, domain: Domain = Domain.REAL, orders: int = 0
) -> Rule:
    """Declare ``scipy.special``'s function of this name, and return it for formulas to call.

    Each operand has a rule. Leading ones, such as a degree, may have None: no known slope. Those
    keep their own dtypes, and so do the first `orders`.
    """
    slopes = [
        rule if isinstance(rule, Slope) else as_slope(rule, len(rules)) if rule else _refusal(name)
        for rule in rules
    ]
    SCIPY[name] = Borrowed(f"scipy_{name}", *slopes, domain=domain)
    SCIPY[name].passive = range(orders or min(rules.count(None), len(rules) - 1))
    return on_operands(SCIPY[name])


def _refusal(name: str) -> Formula:
    def refuse(a: Value) -> Value:
        raise TypeError(
            f"{name} is differentiable only in its last argument; pass the others through "
            "owl.stop_gradient, or give the derivative with owl.custom_op"
        )

    return refuse


def as_slope(rule: Rule, arity: int) -> Slope:
    """Make the slope that a rule computes, in double precision."""
    count = len(inspect.signature(rule).parameters)

    @np.errstate(all="ignore")
    def formula(*values: Value) -> Value:
        operands = list(map(_in_double, values))
        slope = rule(*operands)
        if count > arity and anywhere(undefined := operands[-1] != operands[-1]):
            slope = slope * np.where(undefined, np.nan, 1)
        last = next((x for x in values[::-1] if type(x) not in PYTHON_NUMBERS), 0.0)
        return layout.cast(as_value(slope), dtype_of(last))

    kind = inspect.Parameter.POSITIONAL_ONLY
    reads = [inspect.Parameter(name, kind) for name in (*"abcd"[:arity], "y")[:count]]
    vars(formula)["__signature__"] = inspect.Signature(reads)
    return Branching(formula)


def _in_double(x: Value) -> Any:
    dtype = COMPLEX128 if dtype_of(x).kind == "c" else FLOAT64
    return dtype.type(x) if type(x) in PYTHON_NUMBERS else wrap(layout.cast(x, dtype))


def anywhere(mask: Any) -> bool:
    """Tell whether a mask may hold somewhere. In a batch or a graph it always may."""
    known = data_if_known(as_value(mask))
    return known is None or bool(known.any())


def cases(mask: Any, chosen: Rule, otherwise: Rule, *operands: Any, spare: Any) -> Any:
    """Compute one formula where a mask holds, and another elsewhere.

    In the elements that a formula doesn't serve, it gets `spare`: one harmless number for all the
    operands, or a tuple of them.
    """
    if not anywhere(mask):
        return otherwise(*operands)
    if not anywhere(~mask):
        return chosen(*operands)
    spares = spare if isinstance(spare, tuple) else (spare,) * len(operands)
    pairs = list(zip(operands, spares, strict=True))
    return np.where(
        mask,
        chosen(*(np.where(mask, x, harmless) for x, harmless in pairs)),
        otherwise(*(np.where(mask, harmless, x) for x, harmless in pairs)),
    )


def series(coefficients: Any, x: Any) -> Any:
    """Sum a power series, whose constant term comes first."""
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def bounded(x: Any) -> Any:
    """Bring +inf down to a finite number, at which a formula has reached its limit."""
    return np.where(x == np.inf, 1e306, x)
