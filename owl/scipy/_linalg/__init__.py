"""``scipy.linalg``. Importing this enters its functions in the table."""

from owl.scipy._linalg import banded, basics, equations, matrix_functions, spectra  # noqa: F401
