"""Primitives that hold one of the user's functions."""
