"""Exact derivatives of ordinary NumPy code, fast on a CPU."""

import importlib as _importlib
import typing as _typing

from owl import algodiff, backends, maths
from owl._handle.object_arrays import ObjectArrayWarning
from owl._primitives.random import seed
from owl._util import settings
from owl._util.settings import get_num_threads, precision, set_num_threads, show_config
from owl.algodiff import (
    Algodiff,
    check_grads,
    checkpoint,
    custom_op,
    diff,
    grad,
    gradhessian,
    gradhessianv,
    hessian,
    hessianv,
    jacobian,
    jacobian_tv,
    jacobianv,
    laplacian,
    stop_gradient,
    value_and_diff,
    value_and_grad,
    value_and_gradhessian,
    value_and_gradhessianv,
    value_and_hessian,
    value_and_hessianv,
    value_and_jacobian,
    value_and_jacobian_tv,
    value_and_jacobianv,
    value_and_laplacian,
    vjp,
    vmap,
)
from owl.algodiff._flatten import flatten
from owl.backends._native.elementwise import SingularityWarning

if _typing.TYPE_CHECKING:
    from owl import graph, neural, onnx, optimise, tensorflow
    from owl import numpy as numpy
    from owl import scipy as scipy
    from owl._adapt import adapt
    from owl._jit import CompileWarning, compile
    from owl._jit.sparse import (
        sparse_hessian,
        sparse_jacobian,
        value_and_sparse_hessian,
        value_and_sparse_jacobian,
    )
    from owl.algodiff._control.functions import cond, scan, while_loop
    from owl.algodiff._roots import fixed_point, root

__all__ = [
    "Algodiff",
    "CompileWarning",
    "ObjectArrayWarning",
    "SingularityWarning",
    "adapt",
    "algodiff",
    "backends",
    "check_grads",
    "checkpoint",
    "compile",
    "cond",
    "custom_op",
    "diff",
    "fixed_point",
    "flatten",
    "get_num_threads",
    "grad",
    "gradhessian",
    "gradhessianv",
    "graph",
    "hessian",
    "hessianv",
    "jacobian",
    "jacobian_tv",
    "jacobianv",
    "laplacian",
    "maths",
    "neural",
    "onnx",
    "optimise",
    "precision",
    "root",
    "scan",
    "seed",
    "set_num_threads",
    "show_config",
    "sparse_hessian",
    "sparse_jacobian",
    "stop_gradient",
    "tensorflow",
    "value_and_diff",
    "value_and_grad",
    "value_and_gradhessian",
    "value_and_gradhessianv",
    "value_and_hessian",
    "value_and_hessianv",
    "value_and_jacobian",
    "value_and_jacobian_tv",
    "value_and_jacobianv",
    "value_and_laplacian",
    "value_and_sparse_hessian",
    "value_and_sparse_jacobian",
    "vjp",
    "vmap",
    "while_loop",
]


def __dir__() -> list[str]:
    return [*__all__, "numpy", "scipy", *(name for name in globals() if name.startswith("__"))]


def __getattr__(name: str) -> _typing.Any:
    if name in ("graph", "neural", "numpy", "onnx", "optimise", "scipy", "tensorflow"):  # on use
        return _importlib.import_module(f"owl.{name}")
    if name == "adapt":
        return _importlib.import_module("owl._adapt").adapt
    if name in ("compile", "CompileWarning"):
        return getattr(_importlib.import_module("owl._jit"), name)
    if name.removeprefix("value_and_") in ("sparse_hessian", "sparse_jacobian"):
        return getattr(_importlib.import_module("owl._jit.sparse"), name)
    if name in ("cond", "scan", "while_loop"):
        return getattr(_importlib.import_module("owl.algodiff._control.functions"), name)
    if name in ("fixed_point", "root"):
        return getattr(_importlib.import_module("owl.algodiff._roots"), name)
    if name == "__version__":
        return settings.version()
    raise AttributeError(f"module 'owl' has no attribute {name!r}")
