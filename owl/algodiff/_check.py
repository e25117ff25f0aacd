"""Check derivatives against finite differences."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from owl import maths
from owl._util.containers import flatten, refilled
from owl.algodiff._drivers import diff, grad

# Central differences of fourth order, by the number of steps from the point.
_STENCIL = {-2: 1 / 12, -1: -2 / 3, 1: 2 / 3, 2: -1 / 12}
_STEPS = (1e-3, 1e-4, 1e-5, 1e-6)  # no one size suits every function, so any of them may agree


def _is_inexact(leaf: Any) -> bool:
    return isinstance(leaf, float | complex | np.ndarray | np.inexact) and (
        np.result_type(leaf).kind in "fc"
    )


def _noise(rng: "np.random.Generator", shape: Sequence[int], is_complex: bool) -> Any:
    real = rng.uniform(0.5, 1.5, shape) * rng.choice([-1, 1], shape)
    return real + 1j * _noise(rng, shape, False) if is_complex else real


def check_grads(f: Callable[..., Any], *args: Any, order: int = 2, rtol: float = 1e-6) -> None:
    """Raise an error unless f's derivatives agree with finite differences.

    It moves all the floats in the arguments along a random line, in double precision, and
    compares a random sum of the results. Each order is checked in every sequence of the two modes.

    Parameters
    ----------
    f : callable
        The function. It must be smooth at the point, and give the same result every time.
    *args : array_like or nested containers
        The point. Integers and other objects stay as they are.
    order : int, optional
        The highest order to check.
    rtol : float, optional
        The relative error allowed, beyond the rounding error of the differences.

    Raises
    ------
    AssertionError
        With the modes that disagree, and both numbers.

    Examples
    --------
    >>> owl.check_grads(lambda a, b: np.sin(a) @ b, np.ones(3), np.eye(3))
    """
    if order < 1:
        raise ValueError(f"check_grads: order must be at least 1, not {order}")
    leaves, structure = flatten(args)
    rng = np.random.default_rng(0)
    directions = {
        i: _noise(rng, np.shape(x), np.iscomplexobj(x)) * np.where(x == 0, 1, abs(x))
        for i, x in enumerate(leaves)
        if _is_inexact(x)
    }
    if not directions:
        raise ValueError("check_grads: the arguments hold no floats to differentiate in")

    def along_the_line(s: Any) -> Any:
        moved = [x + s * directions[i] if i in directions else x for i, x in enumerate(leaves)]
        ys, weights = flatten(f(*refilled(args, structure, moved)))[0], np.random.default_rng(1)
        terms = (maths.mul(y, _noise(weights, maths.shape(y), True)) for y in ys)
        return sum(maths.sum(term.real) for term in terms)

    checked: dict[str, Callable[[Any], Any]] = {"f": along_the_line}
    for _ in range(order):
        lower, checked = checked, {}
        for name, function in lower.items():
            estimates = [_differenced(function, step) for step in _STEPS]
            # Where terms cancel inside f, only the estimates' scatter shows its rounding error.
            scatter = 10 * min(abs(a[0] - b[0]) for a, b in itertools.pairwise(estimates))
            for mode, driver in [("forward", diff), ("reverse", grad)]:
                label = f"{mode} mode of {name}"
                checked[label] = driver(function)
                found = float(checked[label](0.0))
                if not any(
                    abs(found - x) <= rtol * abs(x) + noise + scatter for x, noise in estimates
                ):
                    raise AssertionError(
                        f"check_grads: {label} gives {found:.10g} along a random line, but finite "
                        f"differences give {estimates[1][0]:.10g}"
                    )


def _differenced(function: Callable[[Any], Any], step: float) -> tuple[float, float]:
    """Estimate the slope at 0, and the rounding error of the estimate."""
    terms = [
        weight * float(function(np.float64(k * step))) / step for k, weight in _STENCIL.items()
    ]
    return sum(terms), 1e-14 * max(map(abs, terms))
