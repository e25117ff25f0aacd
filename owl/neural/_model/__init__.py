"""A network as a pure function, and the weights that it is a function of."""

from owl.neural._model.compiling import compiled, drawing_from
from owl.neural._model.model import Arrays, Model, Result, Training, Weights

__all__ = ["Arrays", "Model", "Result", "Training", "Weights", "compiled", "drawing_from"]
