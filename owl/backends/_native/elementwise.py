"""The elementwise kernels, and the alarm that the chain rule's product raises."""

import sys
import warnings
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from owl._core.array import elementwise
from owl.backends._native.warn import Line, warn_user
from owl.backends._protocol import Kernel

# An operation and its sources, as `elementwise.Kernel` takes them.
Instruction: TypeAlias = tuple[str, Sequence[float]]


class SingularityWarning(RuntimeWarning):
    """A derivative is NaN, because the chain rule met 0 * inf.

    ``cos(sqrt(x))`` at 0 is an example: its slope is -1/2, which neither factor tells. The warning
    points at the line that is singular. Write that line in another way near this point, such as
    by a series that ``np.where`` selects, or state its derivative with `custom_op`.
    """

    __module__ = "owl"


def warn_of_singularity(line: Line | None) -> None:
    """Issue the `SingularityWarning`, from a line if one is known to be at fault."""
    message = (
        "a derivative is NaN, because the chain rule met 0 * inf{}. Write the function in a form "
        "that is smooth at this point, or give its derivative with owl.custom_op"
    )
    if line is None:
        warn_user(message.format(""), SingularityWarning)
        return
    filename, number, module = line
    shown = getattr(sys.modules.get(module), "__dict__", {}).setdefault("__warningregistry__", {})
    message = message.format(f" at {filename}, line {number}")
    warnings.warn_explicit(message, SingularityWarning, filename, number, module, shown)


class _Alarm:
    """`latest` changes whenever the chain rule gives an inf or a NaN.

    Threads share it, since a false alarm costs only time.
    """

    latest = object()

    def __call__(self) -> None:
        self.latest = object()


alarm = _Alarm()


def _complex_chain(a: Any, b: Any) -> Any:
    with np.errstate(all="ignore"):
        product = a * b
    return np.where(np.isnan(product) & ((a == 0) | (b == 0)), 0, product)


def _complex_checked(z: Any) -> Any:
    if not np.isfinite(z).all():
        alarm()
    return z


def _complex_slope_product(a: Any, b: Any) -> Any:
    with np.errstate(all="ignore"):
        return _complex_checked(a * b)


def formula_kernel(arity: int, steps: list[Instruction]) -> Kernel:
    """Make the kernel of a formula, or raise a ValueError if it can have none."""
    return elementwise.Kernel(arity, steps, alarm)


KERNELS = {name: formula_kernel(n, [(name, range(n))]) for name, n in elementwise.arities().items()}
COMPLEX_KERNELS: dict[str, Kernel] = {
    "chain": _complex_chain,
    "checked": _complex_checked,
    "slope_product": _complex_slope_product,
}
