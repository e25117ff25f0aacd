"""The elementwise kernels, and the warning that the chain rule's product gives."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from owl._core import elementwise
from owl.backends._native.warn import warn_user
from owl.backends._protocol import Kernel

# An operation and its sources, as `elementwise.Kernel` takes them.
Step: TypeAlias = tuple[str, Sequence[float]]


class SingularityWarning(RuntimeWarning):
    """The chain rule met 0 * inf or 0 * NaN, and took it to be 0.

    That is right for entries which ``where`` or indexing discards. It can be wrong at a true
    singularity, such as ``cos(sqrt(x))`` at 0.
    """

    __module__ = "owl"


def warn_of_singularity() -> None:
    """Issue the `SingularityWarning`."""
    warn_user(
        "the chain rule met 0 * inf or 0 * NaN and took it to be 0. That is right for entries "
        "that `where` or indexing discards, but may be wrong if the function is singular here",
        SingularityWarning,
    )


def _complex_chain(a: Any, b: Any) -> Any:
    with np.errstate(all="ignore"):
        product = a * b
    rescued = np.isnan(product) & ((a == 0) | (b == 0))
    if rescued.any():
        warn_of_singularity()
    return np.where(rescued, 0, product)


def formula_kernel(arity: int, steps: list[Step]) -> Kernel:
    """Make the kernel of a formula, or raise a ValueError if it can have none."""
    return elementwise.Kernel(arity, steps, warn_of_singularity)


KERNELS = {name: formula_kernel(n, [(name, range(n))]) for name, n in elementwise.arities().items()}
COMPLEX_KERNELS: dict[str, Kernel] = {"chain": _complex_chain}
