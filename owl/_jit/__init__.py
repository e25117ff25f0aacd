"""`compile`: trace a function, check on each call that the trace still holds, and run it."""

# Each package comes before its parts, or two threads that load them at once could deadlock.
from owl import _reach, graph  # noqa: F401
from owl._jit.compiled import MOST_SIGNATURES, Compiled, CompileWarning, compile

__all__ = ["MOST_SIGNATURES", "CompileWarning", "Compiled", "compile"]
