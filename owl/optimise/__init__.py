"""Gradient descent on any nested parameters: optimisers, and schedules for their rates."""

from owl.optimise._methods import SGD, Adagrad, Adam, AdamW, RMSprop
from owl.optimise._optimiser import Optimiser
from owl.optimise._schedules import CosineDecay, ExponentialDecay, LinearDecay, StepDecay, Warmup

__all__ = [
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "CosineDecay",
    "ExponentialDecay",
    "LinearDecay",
    "Optimiser",
    "RMSprop",
    "StepDecay",
    "Warmup",
]
