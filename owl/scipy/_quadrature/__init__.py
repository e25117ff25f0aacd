"""``scipy.integrate``'s integrals, of `samples` and of `functions`.

For a function, SciPy finds the value, and Leibniz's rule the derivatives.
"""

from owl.scipy._quadrature import functions, samples  # noqa: F401
