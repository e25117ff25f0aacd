"""TensorFlow through its C API: typed nodes, a backend, and graphs that travel both ways."""

# Each package comes before its parts, or two threads that load them at once could deadlock.
from owl import graph as _lazy  # noqa: F401
from owl.tensorflow import capi
from owl.tensorflow._emit.backend import Backend
from owl.tensorflow._export import export_graph
from owl.tensorflow._gradients import gradients
from owl.tensorflow._graph import Graph
from owl.tensorflow._node import Node
from owl.tensorflow._raw.calls import TensorFlowError
from owl.tensorflow._raw.types import Shape, Type
from owl.tensorflow._read.importing import import_graph
from owl.tensorflow._session import Session, Variable

__all__ = [
    "Backend",
    "Graph",
    "Node",
    "Session",
    "Shape",
    "TensorFlowError",
    "Type",
    "Variable",
    "capi",
    "export_graph",
    "gradients",
    "import_graph",
]
