"""NumPy's functions as compositions, entered in the handle's tables by name."""

from owl.numpy._functions import (  # noqa: F401
    calculus,
    convolution,
    creation,
    fft,
    histograms,
    linalg,
    padding,
    piecewise,
    polynomials,
    products,
    quantiles,
    queries,
    ranges,
    selection,
    shapes,
    statistics,
    ufuncs,
)
