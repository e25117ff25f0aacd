"""Neural networks: layers, losses, training and files."""

# Each package comes before its parts, or two threads that load them at once could deadlock.
from owl import _jit  # noqa: F401
from owl import optimise as _optimise  # noqa: F401
from owl.neural._fit.history import History
from owl.neural._fit.losses import (
    absolute_error,
    binary_cross_entropy,
    cross_entropy,
    hinge,
    squared_error,
)
from owl.neural._io.idx import read_idx
from owl.neural._layers.activations import (
    ELU,
    GELU,
    LeakyReLU,
    ReLU,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    Tanh,
)
from owl.neural._layers.basic import Dense, Dropout, Embedding, Flatten, Reshape
from owl.neural._layers.blocks import Residual
from owl.neural._layers.initialisers import (
    glorot_normal,
    glorot_uniform,
    he_normal,
    he_uniform,
    orthogonal,
)
from owl.neural._layers.normalisation import BatchNorm, GroupNorm, LayerNorm, RMSNorm
from owl.neural._layers.recurrent import GRU, LSTM
from owl.neural._layers.routing import (
    Add,
    Branches,
    Concatenate,
    Multiply,
    Parallel,
    Select,
    Shared,
)
from owl.neural._layers.scope import Layer, Scope
from owl.neural._layers.sequences import Attention, EndMask, Masking, PositionEmbedding
from owl.neural._layers.spatial import (
    AvgPool1d,
    AvgPool2d,
    AvgPool3d,
    Conv1d,
    Conv2d,
    Conv3d,
    GlobalAvgPool,
    GlobalMaxPool,
    MaxPool1d,
    MaxPool2d,
    MaxPool3d,
    TransposeConv1d,
    TransposeConv2d,
    TransposeConv3d,
    Upsample,
)
from owl.neural._network import Sequential, load

__all__ = [
    "ELU",
    "GELU",
    "GRU",
    "LSTM",
    "Add",
    "Attention",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "BatchNorm",
    "Branches",
    "Concatenate",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "Dense",
    "Dropout",
    "Embedding",
    "EndMask",
    "Flatten",
    "GlobalAvgPool",
    "GlobalMaxPool",
    "GroupNorm",
    "History",
    "Layer",
    "LayerNorm",
    "LeakyReLU",
    "Masking",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "Multiply",
    "Parallel",
    "PositionEmbedding",
    "RMSNorm",
    "ReLU",
    "Reshape",
    "Residual",
    "Scope",
    "Select",
    "Sequential",
    "Shared",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "Tanh",
    "TransposeConv1d",
    "TransposeConv2d",
    "TransposeConv3d",
    "Upsample",
    "absolute_error",
    "binary_cross_entropy",
    "cross_entropy",
    "glorot_normal",
    "glorot_uniform",
    "he_normal",
    "he_uniform",
    "hinge",
    "load",
    "orthogonal",
    "read_idx",
    "squared_error",
]
