"""Random arrays. The numbers are drawn on the host, so a seed means the same on every backend."""

import operator
import os
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from owl.backends._protocol import DType, Shape
from owl.maths._boundary import Operand, operation
from owl.maths._creation import ShapeLike, chosen_dtype
from owl.primitives import elementwise as ew
from owl.primitives import layout
from owl.primitives.handle import wrap
from owl.primitives.indexing import gather
from owl.primitives.operands import as_inexact, as_shape, as_value
from owl.primitives.reductions import normal_axis
from owl.primitives.values import FLOAT32, FLOAT64, Tracer, Value, dtype_of, shape_of, to_numpy

Seed: TypeAlias = "int | np.random.Generator | None"

_default: "np.random.Generator | None" = None  # made on first use, as numpy.random loads slowly
_seeded = False


def seed(n: int | None) -> None:
    """Seed the generator that random functions use when they are given no ``seed=``.

    Parameters
    ----------
    n : int or None
        The seed. None takes a fresh one from the operating system.

    Examples
    --------
    >>> owl.seed(1); first = maths.uniform(3)
    >>> owl.seed(1); np.array_equal(maths.uniform(3), first)
    True
    """
    global _default, _seeded
    _default, _seeded = np.random.default_rng(n), n is not None


def generator(chosen: Seed) -> "np.random.Generator":
    """Read a random function's ``seed=``."""
    global _default
    if chosen is not None:
        return np.random.default_rng(chosen)
    if _default is None:
        _default = np.random.default_rng()
    return _default


def _forget_unseeded() -> None:
    global _default
    if not _seeded:
        _default = None


# Or every forked worker would draw the same numbers.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_unseeded)


def _float_dtype(dtype: DTypeLike | None) -> DType:
    chosen = chosen_dtype(dtype)
    if chosen not in (FLOAT32, FLOAT64):
        raise TypeError(f"dtype must be float32 or float64, not {chosen}")
    return chosen


def _parameter(x: Operand, shape: Shape, dtype: DType) -> Value:
    return layout.broadcast_to(layout.cast(as_inexact(x), dtype), shape)


def _events(shape: Shape, p: Value, chosen: Seed) -> Value:
    """Draw booleans that are true with probability p."""
    if not isinstance(p, Tracer) and not np.all((to_numpy(p) >= 0) & (to_numpy(p) <= 1)):
        raise ValueError("a probability must lie between 0 and 1")
    return ew.less(generator(chosen).random(shape), _parameter(p, shape, FLOAT64))


@operation
def uniform(
    shape: ShapeLike,
    a: Operand = 0,
    b: Operand = 1,
    *,
    seed: Seed = None,
    dtype: DTypeLike | None = None,
) -> Operand:
    """Draw from the uniform distribution on [a, b).

    Parameters
    ----------
    shape : int or tuple of int
        The size of each axis.
    a, b : array_like, optional
        The bounds, which may be traced.
    seed : int or numpy.random.Generator, optional
        An int gives the same numbers every time. By default each call draws anew, from the
        generator that `owl.seed` seeds.
    dtype : dtype, optional
        The element type, as for `zeros`.

    Returns
    -------
    array
    """
    sizes, kind = as_shape(shape), _float_dtype(dtype)
    unit = generator(seed).random(sizes, kind)
    low, high = _parameter(a, sizes, kind), _parameter(b, sizes, kind)
    sample = ew.add(low, ew.mul(unit, ew.sub(high, low)))
    return ew.where(ew.equal(sample, high), low, sample)  # rounding can reach the open end


@operation
def gaussian(
    shape: ShapeLike,
    mu: Operand = 0,
    sigma: Operand = 1,
    *,
    seed: Seed = None,
    dtype: DTypeLike | None = None,
) -> Operand:
    """Draw from the normal distribution.

    Parameters
    ----------
    shape : int or tuple of int
        The size of each axis.
    mu, sigma : array_like, optional
        The mean and the standard deviation, which may be traced.
    seed : int or numpy.random.Generator, optional
        As for `uniform`.
    dtype : dtype, optional
        The element type, as for `zeros`.

    Returns
    -------
    array
    """
    sizes, kind = as_shape(shape), _float_dtype(dtype)
    standard = generator(seed).standard_normal(sizes, kind)
    return ew.add(_parameter(mu, sizes, kind), ew.mul(standard, _parameter(sigma, sizes, kind)))


@operation
def bernoulli(
    shape: ShapeLike, p: Operand = 0.5, *, seed: Seed = None, dtype: DTypeLike | None = None
) -> Operand:
    """Draw ones with probability p, and zeros otherwise.

    Parameters
    ----------
    shape : int or tuple of int
        The size of each axis.
    p : array_like, optional
        The probability of a one.
    seed : int or numpy.random.Generator, optional
        As for `uniform`.
    dtype : dtype, optional
        The element type, as for `zeros`.

    Returns
    -------
    array
    """
    return layout.cast(_events(as_shape(shape), as_inexact(p), seed), chosen_dtype(dtype))


@operation
def dropout(x: Operand, rate: Operand = 0.5, seed: Seed = None) -> Operand:
    """Set elements to zero at random, and scale the others by ``1 / (1 - rate)``.

    Parameters
    ----------
    x : array_like
        The elements.
    rate : float, optional
        The probability that an element is dropped.
    seed : int or numpy.random.Generator, optional
        As for `uniform`.

    Returns
    -------
    array
    """
    x, rate = as_inexact(x), as_inexact(rate)
    dropped = _events(shape_of(x), rate, seed)
    kept_share = layout.cast(ew.where(ew.equal(rate, 1), 1, ew.sub(1, rate)), dtype_of(x))
    return ew.div(ew.where(dropped, 0, x), kept_share)


@operation
def draw(x: Operand, n: int, axis: int = 0, *, seed: Seed = None) -> tuple[Operand, Operand]:
    """Pick slices at random, with replacement.

    Parameters
    ----------
    x : array_like
        What to pick from.
    n : int
        The number of slices.
    axis : int, optional
        The axis along which to pick.
    seed : int or numpy.random.Generator, optional
        As for `uniform`.

    Returns
    -------
    samples : array
        Like x, with size n along the axis.
    indices : array of int
        Where they came from.
    """
    x = as_value(x)
    axis = normal_axis(axis, len(shape_of(x)))
    if shape_of(x)[axis] == 0 and n:
        raise ValueError("there is nothing to draw from an empty axis")
    indices = generator(seed).integers(max(1, shape_of(x)[axis]), size=operator.index(n))
    samples = layout.move_axis(gather(layout.move_axis(x, axis, 0), indices), 0, axis)
    return wrap(samples), indices
