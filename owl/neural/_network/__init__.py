"""The network that users hold: a model, its present weights, and all that can be done with them."""

from owl.neural._network.sequential import Sequential, load

__all__ = ["Sequential", "load"]
