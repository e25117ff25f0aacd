"""Exact derivatives of ordinary NumPy code, fast on a CPU."""

from owl import _settings, algodiff, backends, graph, maths, numpy, scipy  # noqa: F401
from owl._settings import get_num_threads, set_num_threads, show_config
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
from owl.backends._native.elementwise import SingularityWarning
from owl.graph._compile import compile
from owl.primitives.object_arrays import ObjectArrayWarning
from owl.primitives.random import seed

__all__ = [
    "Algodiff",
    "ObjectArrayWarning",
    "SingularityWarning",
    "algodiff",
    "backends",
    "check_grads",
    "checkpoint",
    "compile",
    "custom_op",
    "diff",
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
    "seed",
    "set_num_threads",
    "show_config",
    "stop_gradient",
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
    "vjp",
    "vmap",
]


def __getattr__(name: str) -> str:
    if name == "__version__":
        return _settings.version()
    raise AttributeError(f"module 'owl' has no attribute {name!r}")
