"""Find the state that a Python function can reach, notice when it changes, and put it back.

A `Survey` walks from a function through its globals, closure, attributes and containers, and lists
each *place* that holds a value. A `Snapshot` copies what those places hold.
"""

from owl._reach.snapshot import Snapshot, undone
from owl._reach.survey import Survey

__all__ = ["Snapshot", "Survey", "undone"]
