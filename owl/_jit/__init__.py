"""`compile`: trace a function, check on each call that the trace still holds, and run it."""

from owl._jit.compiled import MOST_SIGNATURES, Compiled, CompileWarning, compile

__all__ = ["MOST_SIGNATURES", "CompileWarning", "Compiled", "compile"]
