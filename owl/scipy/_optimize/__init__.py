"""``scipy.optimize``: SciPy finds each answer, and owl gives it the exact solution's derivative."""

from owl.scipy._optimize import fits, minima, roots  # noqa: F401
