"""Each library's quickest way to a model's value and derivative, with NumPy arrays in and out."""

import os
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from models import Model
from workloads import Call, Case, import_jax

USED = (
    "abs array cos cross diag exp eye fft linalg log log1p round sin sqrt sum swapaxes tril where"
)


def extended(module: Any, **functions: Any) -> Any:
    """Make a namespace of a module's functions that the models use, and some others."""
    own = {name: getattr(module, name) for name in USED.split() if hasattr(module, name)}
    return SimpleNamespace(**own | functions)


def like_scipy(module: Any, scipy: Any) -> Any:
    solve_lower = partial(scipy.linalg.solve_triangular, lower=True)
    return extended(module, logsumexp=scipy.special.logsumexp, solve_lower=solve_lower)


def with_owl(model: Model) -> Call:
    import owl.numpy
    import owl.scipy.linalg
    import owl.scipy.special

    xp = like_scipy(owl.numpy, owl.scipy)

    def f(parameters: Any, *data: Any) -> Any:
        return model.f(xp, *parameters, *data)

    both = owl.vmap(owl.value_and_jacobian(f)) if model.by_rows else owl.value_and_grad(f)
    return partial(owl.compile(both), model.parameters, *model.data)


def twice(model: Model, xp: Any) -> Callable[..., Any]:
    """Return the value as an extra too, which is how the peers' Jacobians give it."""
    return lambda parameters, *data: (model.f(xp, *parameters, *data),) * 2


def with_jax(model: Model) -> Call:
    jax = import_jax()
    f = twice(model, like_scipy(jax.numpy, jax.scipy))
    both = jax.vmap(jax.jacrev(f, has_aux=True)) if model.by_rows else jax.grad(f, has_aux=True)
    compiled, data = jax.jit(both), jax.device_put(model.data)

    def call() -> Any:
        derivatives, value = compiled(model.parameters, *data)
        return np.asarray(value), list(map(np.asarray, derivatives))

    return call


def with_torch(model: Model) -> Call:
    import torch

    def matrix(rows: Any) -> Any:
        return torch.stack([torch.stack(list(map(torch.as_tensor, row))) for row in rows])

    torch.set_default_dtype(torch.float64)
    solve_lower = partial(torch.linalg.solve_triangular, upper=False)
    others = {"array": matrix, "cross": torch.linalg.cross, "logsumexp": torch.logsumexp}
    f = twice(model, extended(torch, solve_lower=solve_lower, **others))
    data = list(map(torch.from_numpy, model.data))

    def call() -> Any:
        parameters = list(map(torch.from_numpy, model.parameters))
        if model.by_rows:
            return torch.func.vmap(torch.func.jacrev(f, has_aux=True))(parameters, *data)[::-1]
        value, _ = f([x.requires_grad_() for x in parameters], *data)
        return value, torch.autograd.grad(value, parameters)

    return call


def with_casadi(model: Model) -> Call:
    """Expand into scalars, and call its virtual machine straight on the arrays' memory."""
    import casadi

    if not model.is_tiny:
        raise NotImplementedError
    xp = extended(casadi, array=casadi.blockcat, eye=casadi.DM.eye)
    xp.sum = lambda x: casadi.sum1(casadi.vec(x))
    arrays = (*model.parameters, *model.data)
    shapes = [x.shape[model.by_rows :] for x in arrays]
    symbols = [casadi.SX.sym("x", *reversed(shape)) for shape in shapes]  # it is column-major
    value = model.f(xp, *(x.T if len(s) == 2 else x for x, s in zip(symbols, shapes, strict=True)))
    slopes = casadi.densify(casadi.jacobian(value, symbols[0]).T)
    function, rows = casadi.Function("f", symbols, [value, slopes], {"cse": True}), ()
    if model.by_rows:
        rows = len(arrays[0]), value.numel()
        function = function.map(rows[0], "thread", len(os.sched_getaffinity(0)))
    buffer, run = function.buffer()

    def call() -> Any:
        results = np.empty(rows), np.empty((*rows, arrays[0].shape[-1]))
        for i, x in enumerate(arrays):
            buffer.set_arg(i, x.data)
        for i, y in enumerate(results):
            buffer.set_res(i, y.data)
        run()
        return results

    return call


WAYS = {"owl": with_owl, "jax": with_jax, "torch": with_torch, "casadi": with_casadi}


def warm_call(make: Callable[..., Model], *sizes: int) -> Case:
    """Make the case of a model that has been compiled already."""
    return Case(lambda library: WAYS[library](make(*sizes)))
