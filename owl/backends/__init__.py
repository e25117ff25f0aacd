"""Backends: what ends the descent of a primitive, by computing it or by building a node."""

from owl.backends._array_api import ArrayApi
from owl.backends._native import native
from owl.backends._protocol import Backend
from owl.backends._window import Window

__all__ = ["ArrayApi", "Backend", "Window", "native"]
