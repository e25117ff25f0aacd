"""Private copies of plain arrays."""

from owl.primitives.snapshots import snapshot

__all__ = ["snapshot"]
