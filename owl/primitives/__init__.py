"""The primitives, their dispatch, and the handle that user code holds. Internal to owl.

A primitive is declared once, with its shape rule, derivative and batching rule side by side.
Everything else interprets primitives. Code in this package works on *values*, which never
change, and calls primitives rather than operators, so that it runs on every backend.
"""

from owl.primitives import handle_arithmetic, handle_indexing  # noqa: F401
