"""The primitives that hold loops, and their rules."""
