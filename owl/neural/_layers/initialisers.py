"""Random first values for kernels, scaled so that signals keep their size from layer to layer."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from owl.backends._protocol import Shape

_DOC = """Draw from a {distribution} distribution of variance ``{variance}``, after {authors}.

Parameters
----------
shape : tuple of int
    That of a kernel, ``[*spatial, in, out]``. A fan is ``in`` or ``out`` times the spatial size.
rng : numpy.random.Generator
    The source of the numbers.

Returns
-------
array

Examples
--------
>>> kernel = owl.neural.{name}((100, 300), np.random.default_rng(0))
>>> round(float(kernel.var()), 3)
{example}
"""


def _initialiser(family: str, distribution: str) -> Callable[[Shape, np.random.Generator], Any]:
    is_he = family == "he"

    def initialise(shape: Shape, rng: np.random.Generator) -> Any:
        if len(shape) < 2:
            raise ValueError(f"{name}: shape {shape} is not that of a kernel, [*spatial, in, out]")
        *spatial, inputs, outputs = shape
        variance = 2 / max(math.prod(spatial) * (inputs if is_he else inputs + outputs), 1)
        if distribution == "normal":
            return rng.normal(0, math.sqrt(variance), shape)
        return rng.uniform(-math.sqrt(3 * variance), math.sqrt(3 * variance), shape)

    name = initialise.__name__ = initialise.__qualname__ = f"{family}_{distribution}"
    initialise.__doc__ = _DOC.format(
        name=name,
        distribution=distribution,
        variance="2 / fan_in" if is_he else "2 / (fan_in + fan_out)",
        authors="He et al" if is_he else "Glorot and Bengio",
        example=0.02 if is_he else 0.005,
    )
    return initialise


glorot_normal = _initialiser("glorot", "normal")
glorot_uniform = _initialiser("glorot", "uniform")
he_normal = _initialiser("he", "normal")
he_uniform = _initialiser("he", "uniform")


def standard_normal(shape: Shape, rng: np.random.Generator) -> Any:
    """Draw numbers of variance 1."""
    return rng.standard_normal(shape)


def orthogonal(shape: Shape, rng: np.random.Generator) -> Any:
    """Draw a matrix with orthonormal rows, or columns if they are fewer, after Saxe et al.

    Parameters
    ----------
    shape : tuple of int
        That of a kernel, ``[*spatial, in, out]``. Its last axis numbers the matrix's columns.
    rng : numpy.random.Generator
        The source of the numbers.

    Returns
    -------
    array

    Examples
    --------
    >>> kernel = owl.neural.orthogonal((3, 12), np.random.default_rng(0))
    >>> np.allclose(kernel @ kernel.T, np.eye(3))
    True
    """
    if len(shape) < 2:
        raise ValueError(f"orthogonal: shape {shape} is not that of a kernel, [*spatial, in, out]")
    rows, columns = math.prod(shape[:-1]), shape[-1]
    q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
    q = q * np.copysign(1, np.diagonal(r))  # or LAPACK's choice of signs would bias the draw
    return (q.T if rows < columns else q).reshape(shape)
