"""Sums, extrema, norms, and the functions that normalise by them."""

from collections.abc import Callable

import numpy as np

from owl._handle.operands import as_inexact
from owl._primitives import elementwise as ew
from owl._primitives import layout, reductions
from owl._primitives.reductions import Axes, normal_axes, normal_axis
from owl._tracing.values import Value, dtype_of, shape_of
from owl.maths._boundary import Operand, named, operation

_OVER_AXES_DOC = """{}

Parameters
----------
x : array_like
    The elements.
axis : int or tuple of int, optional
    The axes to reduce; all by default.
keepdims : bool, optional
    Whether they stay, with size 1.

Returns
-------
array or number
"""

_OVER_ALL_DOC = """{}

Parameters
----------
x : array_like
    The elements, of any shape.

Returns
-------
number
"""


def _over_axes(
    name: str, reduction: Callable[[Value, Axes, bool], Value], summary: str
) -> Callable[..., Operand]:
    def reduce(x: Operand, axis: Axes = None, keepdims: bool = False) -> Operand:
        if not isinstance(keepdims, int | np.bool_):  # NumPy has a dtype or weights in this place
            raise TypeError(f"keepdims must be True or False, not {keepdims!r}")
        return reduction(as_inexact(x), axis, keepdims)

    return named(name, _OVER_AXES_DOC.format(summary), reduce)


def _over_all(
    name: str, reduction: Callable[[Value], Value], summary: str
) -> Callable[[Operand], Operand]:
    return named(name, _OVER_ALL_DOC.format(summary), lambda x: reduction(as_inexact(x)))


def _real_parts(x: Value) -> Value:
    """List the real numbers that x consists of."""
    return layout.stack([layout.real(x), layout.imag(x)]) if dtype_of(x).kind == "c" else x


sum = _over_axes(
    "sum", reductions.sum.over, "Add up elements, in a tree that keeps float32 accurate."
)
average = _over_axes("average", reductions.mean, "Take the mean.")
max = _over_axes("max", reductions.max.over, "Take the maximum. NaN wins; ties share the gradient.")
min = _over_axes("min", reductions.min.over, "Take the minimum. NaN wins; ties share the gradient.")

l1norm = _over_all(
    "l1norm", lambda x: reductions.sum.over(ew.magnitude(x)), "Add up the absolute values."
)
l2norm = _over_all(
    "l2norm",
    lambda x: reductions.norm.over(_real_parts(x)),
    "Take the Euclidean norm, without overflow. Its gradient at 0 is 0.",
)
l2norm_sqr = _over_all(
    "l2norm_sqr", lambda x: reductions.sum.over(ew.sqr(_real_parts(x))), "Add up the squares."
)


@operation
def sum_reduce(x: Operand, axis: Axes = -1) -> Operand:
    """Sum over one axis or several, and keep them with size 1.

    Parameters
    ----------
    x : array_like
        The elements.
    axis : int or tuple of int, optional
        The axes to sum over.

    Returns
    -------
    array

    Examples
    --------
    >>> maths.sum_reduce(np.ones((2, 3, 4)), (0, 2)).shape
    (1, 3, 1)
    """
    return reductions.sum.over(as_inexact(x), axis, keepdims=True)


@operation
def sum_slices(x: Operand, axis: int = -1) -> Operand:
    """Sum away all the axes before `axis`.

    Parameters
    ----------
    x : array_like
        The elements.
    axis : int, optional
        The first axis that stays.

    Returns
    -------
    array
        Of shape ``x.shape[axis:]``.

    Examples
    --------
    >>> maths.sum_slices(np.ones((2, 3, 4)))
    array([6., 6., 6., 6.])
    """
    x = as_inexact(x)
    return reductions.sum.over(x, tuple(range(normal_axis(axis, len(shape_of(x))))))


@operation
def clip_by_l2norm(x: Operand, limit: Operand) -> Operand:
    """Scale x down to a Euclidean norm of `limit`, if its norm is larger.

    Parameters
    ----------
    x : array_like
        The elements, of any shape.
    limit : float
        The largest norm that the result may have.

    Returns
    -------
    array

    Examples
    --------
    >>> maths.clip_by_l2norm([3.0, 4.0], 1)
    array([0.6, 0.8])
    """
    x, limit = as_inexact(x), as_inexact(limit)
    if shape_of(limit):
        raise ValueError("the limit must be one number; the array comes first")
    if isinstance(limit, float | np.floating | np.ndarray) and not limit >= 0:
        raise ValueError(f"the limit is {limit}, but a norm can't be less than 0")
    length = reductions.norm.over(_real_parts(x))
    limit = layout.cast(limit, ew.less.operand_dtypes((limit, length))[0])
    too_long = ew.less(limit, length)
    return ew.mul(x, ew.div(ew.where(too_long, limit, 1), ew.where(too_long, length, 1)))


def _shifted(x: Value, axis: Axes) -> tuple[Value, Value]:
    """Subtract the maximum, so that exp can't overflow. Return the difference and the shift."""
    shape = shape_of(x)
    if any(shape[i] == 0 for i in normal_axes(axis, len(shape))):
        return x, 0.0
    # The functions below don't depend on the shift, so it needs no derivative.
    largest = reductions.max.over(layout.stop_gradient(x), axis, keepdims=True)
    shift = ew.where(ew.is_finite(largest), largest, 0)
    return ew.sub(x, shift), shift


def _log_total(shifted: Value, axis: Axes) -> Value:
    return ew.log(reductions.sum.over(ew.exp(shifted), axis, keepdims=True))


@operation
def softmax(x: Operand, axis: Axes = -1) -> Operand:
    """Compute ``exp(x) / sum(exp(x))`` without overflow.

    Parameters
    ----------
    x : array_like
        The logits.
    axis : int, tuple of int or None, optional
        The axes along which the result sums to 1.

    Returns
    -------
    array

    Examples
    --------
    >>> maths.softmax([1000.0, 1000.0])
    array([0.5, 0.5])
    """
    weights = ew.exp(_shifted(as_inexact(x), axis)[0])
    return ew.div(weights, reductions.sum.over(weights, axis, keepdims=True))


@operation
def log_softmax(x: Operand, axis: Axes = -1) -> Operand:
    """Compute ``log(softmax(x))`` without underflow.

    Parameters
    ----------
    x : array_like
        The logits.
    axis : int, tuple of int or None, optional
        The axes along which the probabilities sum to 1.

    Returns
    -------
    array

    Examples
    --------
    >>> maths.log_softmax([0, 1000])
    array([-1000.,     0.])
    """
    shifted, _ = _shifted(as_inexact(x), axis)
    return ew.sub(shifted, _log_total(shifted, axis))


@operation
def logsumexp(x: Operand, axis: Axes = -1, *, keepdims: bool = False) -> Operand:
    """Compute ``log(sum(exp(x)))`` without overflow.

    Parameters
    ----------
    x : array_like
        The exponents.
    axis : int, tuple of int or None, optional
        The axes to sum over: the last by default, and all for None.
    keepdims : bool, optional
        Whether they stay, with size 1.

    Returns
    -------
    array or number

    Examples
    --------
    >>> maths.logsumexp([0, 1000])
    np.float64(1000.0)
    """
    x = as_inexact(x)
    shifted, shift = _shifted(x, axis)
    result, shape = ew.add(_log_total(shifted, axis), shift), shape_of(x)
    if keepdims:
        return result
    return layout.reshape(result, layout.without(shape, *normal_axes(axis, len(shape))))


@operation
def cross_entropy(target: Operand, probabilities: Operand) -> Operand:
    """Compute ``-sum(target * log(probabilities))``, where 0 * log(0) is 0.

    Parameters
    ----------
    target : array_like
        The true distribution, such as `one_hot` labels.
    probabilities : array_like
        The predicted one. For logits, `log_softmax` is more accurate.

    Returns
    -------
    number

    Examples
    --------
    >>> print(maths.cross_entropy([1, 0], [0.5, 0.5]).round(4))
    0.6931
    """
    return ew.neg(reductions.sum.over(ew.xlogy(as_inexact(target), as_inexact(probabilities))))
