"""The primitives, each with its shape rule, derivative and batching rule side by side.

Everything else interprets primitives. Code in this package works on *values*, which never
change, and calls primitives rather than operators, so that it runs on every backend.
"""
