"""ONNX models as functions of owl's primitives, and owl's graphs and networks as ONNX models."""

import importlib as _importlib
import importlib.util as _util
import typing as _typing

if _typing.TYPE_CHECKING:
    from owl.onnx._export import export_graph, export_network
    from owl.onnx._read.importing import Model, import_graph

__all__ = ["Model", "export_graph", "export_network", "import_graph"]


def __dir__() -> list[str]:
    return [*__all__, *(name for name in globals() if name.startswith("__"))]


def __getattr__(name: str) -> _typing.Any:
    # The functions load on first use, so that `from owl import *` works without the extra.
    if name not in __all__:
        raise AttributeError(f"module 'owl.onnx' has no attribute {name!r}")
    if _util.find_spec("onnx") is None:
        raise ModuleNotFoundError(
            f"owl.onnx.{name} needs the package onnx; run `pip install 'owl-numerics[onnx]'`",
            name="onnx",
        )
    home = "_export" if name.startswith("export") else "_read.importing"
    return getattr(_importlib.import_module(f"owl.onnx.{home}"), name)
