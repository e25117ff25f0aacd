"""Lazy computation graphs, which are optimised, given a memory plan and run in one call."""

from owl import scipy as _scipy  # noqa: F401  (a file may name any primitive)
from owl._compiler.executable import Plan
from owl.graph._graph import Graph, load
from owl.graph._lazy import Node, backend, const, var

__all__ = ["Graph", "Node", "Plan", "backend", "const", "load", "var"]
