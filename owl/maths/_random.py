"""Random arrays."""

import operator

import numpy as np
from numpy.typing import DTypeLike

from owl._handle.handle import wrap
from owl._handle.operands import as_inexact, as_shape, as_value
from owl._primitives import elementwise as ew
from owl._primitives import layout
from owl._primitives.indexing import gather
from owl._primitives.random import Seed, next_key, standard_normal, unit_uniform
from owl._primitives.reductions import normal_axis
from owl._tracing.values import (
    FLOAT32,
    FLOAT64,
    INT64,
    Tracer,
    Value,
    dtype_of,
    shape_of,
    to_numpy,
)
from owl.backends._protocol import DType, Shape
from owl.maths._boundary import Operand, operation
from owl.maths._creation import ShapeLike, chosen_dtype


def _float_dtype(dtype: DTypeLike | None) -> DType:
    chosen = chosen_dtype(dtype)
    if chosen not in (FLOAT32, FLOAT64):
        raise TypeError(f"dtype must be float32 or float64, not {chosen}")
    return chosen


def _parameter(x: Operand, shape: Shape, dtype: DType) -> Value:
    return layout.broadcast_to(layout.cast(as_inexact(x), dtype), shape)


def _events(shape: Shape, p: Value, key: Value) -> Value:
    """Draw booleans that are true with probability p."""
    if not isinstance(p, Tracer) and not np.all((to_numpy(p) >= 0) & (to_numpy(p) <= 1)):
        raise ValueError("a probability must lie between 0 and 1")
    return ew.less(unit_uniform(key, shape=shape, dtype=FLOAT64), _parameter(p, shape, FLOAT64))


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

    Examples
    --------
    >>> x = maths.uniform(100, a=2, b=3)
    >>> bool(np.all((2 <= x) & (x < 3)))
    True
    """
    sizes, kind = as_shape(shape), _float_dtype(dtype)
    low, high = _parameter(a, sizes, kind), _parameter(b, sizes, kind)
    unit = unit_uniform(next_key(seed, low, high), shape=sizes, dtype=kind)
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

    Examples
    --------
    >>> maths.gaussian((2, 3), mu=10, sigma=0.1).shape
    (2, 3)
    """
    sizes, kind = as_shape(shape), _float_dtype(dtype)
    mu, sigma = _parameter(mu, sizes, kind), _parameter(sigma, sizes, kind)
    standard = standard_normal(next_key(seed, mu, sigma), shape=sizes, dtype=kind)
    return ew.add(mu, ew.mul(standard, sigma))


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

    Examples
    --------
    >>> maths.bernoulli(4, p=0.5, seed=0)
    array([1., 1., 0., 1.])
    """
    p = as_inexact(p)
    return layout.cast(_events(as_shape(shape), p, next_key(seed, p)), chosen_dtype(dtype))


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

    Examples
    --------
    >>> maths.dropout(np.ones(4), rate=0.5, seed=0)
    array([0., 0., 2., 0.])
    """
    x, rate = as_inexact(x), as_inexact(rate)
    dropped = _events(shape_of(x), rate, next_key(seed, x, rate))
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

    Examples
    --------
    >>> maths.draw(np.array([10.0, 20.0, 30.0]), 2, seed=0)
    (array([20., 10.]), array([1, 0]))
    """
    x = as_value(x)
    axis = normal_axis(axis, len(shape_of(x)))
    if shape_of(x)[axis] == 0 and n:
        raise ValueError("there is nothing to draw from an empty axis")
    unit = unit_uniform(next_key(seed, x), shape=as_shape(operator.index(n)), dtype=FLOAT64)
    indices = layout.cast(ew.mul(unit, shape_of(x)[axis]), INT64)
    samples = layout.move_axis(gather(layout.move_axis(x, axis, 0), indices), 0, axis)
    return wrap(samples), wrap(indices)
