"""Each library's quickest way to a model's value and derivative, with NumPy arrays in and out."""

import os
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from models import Model
from workloads import Call, Case, import_jax

Step = Callable[[Any, Any], tuple[Any, Any]]

USED = """
    abs array cos cross diag exp eye fft linalg log log1p pad reshape round sin sqrt stack sum
    swapaxes tanh tril where zeros
"""


def extended(module: Any, **functions: Any) -> Any:
    """Make a namespace of a module's functions that the models use, and some others."""
    own = {name: getattr(module, name) for name in USED.split() if hasattr(module, name)}
    return SimpleNamespace(**own | functions)


def like_scipy(module: Any, scipy: Any) -> Any:
    solve_lower = partial(scipy.linalg.solve_triangular, lower=True)
    special = {"expit": scipy.special.expit, "logsumexp": scipy.special.logsumexp}
    return extended(module, solve_lower=solve_lower, **special)


def python_scan(step: Step, carry: Any, xs: Any, length: int = 0) -> tuple[Any, Any]:
    """The plain loop that a scan stands for."""
    ys = []
    for x in [None] * length if xs is None else xs:
        carry, y = step(carry, x)
        ys.append(y)
    return carry, np.stack(ys)


def with_owl(model: Model, plain_loop: bool = False) -> Call:
    import owl.numpy
    import owl.scipy.linalg
    import owl.scipy.special

    xp = like_scipy(owl.numpy, owl.scipy)
    xp.scan = python_scan if plain_loop else owl.scan

    def f(parameters: Any, *data: Any) -> Any:
        return model.f(xp, *parameters, *data)

    both = owl.vmap(owl.value_and_jacobian(f)) if model.by_rows else owl.value_and_grad(f)
    return partial(owl.compile(both), model.parameters, *model.data)


def twice(model: Model, xp: Any) -> Callable[..., Any]:
    """Return the value as an extra too, which is how the peers' Jacobians give it."""
    return lambda parameters, *data: (model.f(xp, *parameters, *data),) * 2


def with_jax(model: Model, recomputes: bool = False) -> Call:
    """A reverse pass that `recomputes` each step of a scan keeps less, and is often quicker."""
    jax = import_jax()

    def scan(step: Step, *args: Any, **length: int) -> Any:
        step = jax.checkpoint(step, prevent_cse=False) if recomputes else step
        return jax.lax.scan(step, *args, **length)

    xp = like_scipy(jax.numpy, jax.scipy)
    xp.scan = scan
    f = twice(model, xp)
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


def casadi_scan(step: Step, carry: Any, xs: Any, length: int = 0) -> tuple[None, Any]:
    """Have CasADi unroll one step into scalar code. Give only the ys, which the models use."""
    import casadi

    firsts = carry if isinstance(carry, tuple) else (carry,)
    columns = casadi.SX(0, length) if xs is None else xs.T
    olds = [casadi.SX.sym("carry", *first.shape) for first in firsts]
    arguments = [*olds, casadi.SX.sym("x", columns.size1())]
    new, y = step(tuple(olds) if firsts is carry else olds[0], arguments[-1])
    results = casadi.cse([*new, y] if firsts is carry else [new, y])

    # What depends only on the parameters is computed once, before the loop.
    own = {x.element_hash() for x in casadi.symvar(casadi.veccat(*arguments))}
    free = [x for x in casadi.symvar(casadi.veccat(*results)) if x.element_hash() not in own]
    results, symbols, values = casadi.extract_parametric(results, casadi.vcat(free))
    once = casadi.Function("step", [*arguments, casadi.vcat(free + symbols)], results)
    loop = once.mapaccum("steps", columns.size2(), len(olds), {})
    return None, loop(*firsts, columns, casadi.vcat(free + values))[-1].T


def like_numpy(casadi: Any) -> Any:
    """CasADi has only column-major matrices, and a vector is a column."""
    xp = extended(casadi, array=casadi.blockcat, eye=casadi.DM.eye, zeros=casadi.DM.zeros)
    xp.linalg = SimpleNamespace(
        solve=casadi.solve, slogdet=lambda x: (None, casadi.log(casadi.det(x)))
    )
    xp.reshape = lambda vector, shape: casadi.reshape(vector, *reversed(shape)).T
    xp.scan = casadi_scan
    xp.stack = lambda rows: casadi.hcat(rows).T
    xp.sum = lambda x: casadi.sum1(casadi.vec(x))
    return xp


def with_casadi(model: Model) -> Call:
    """Expand into scalars, and call its virtual machine straight on the arrays' memory."""
    import casadi

    if not model.is_tiny:
        raise NotImplementedError
    xp = like_numpy(casadi)
    arrays = (*model.parameters, *model.data)
    shapes = [x.shape[model.by_rows :] for x in arrays]
    symbols = [casadi.SX.sym("x", *reversed(shape)) for shape in shapes]  # it is column-major
    value = model.f(xp, *(x.T if len(s) == 2 else x for x, s in zip(symbols, shapes, strict=True)))
    slopes = casadi.densify(casadi.jacobian(value, symbols[0]).T)
    function, rows = casadi.Function("f", symbols, [value, slopes], {"cse": not model.has_loop}), ()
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


WAYS = {
    "owl": with_owl,
    "jax": with_jax,
    "jax-checkpoint": partial(with_jax, recomputes=True),
    "torch": with_torch,
    "casadi": with_casadi,
}


def way_of(library: str, plain_loop: bool) -> Callable[[Model], Call]:
    """Only owl is given the plain loop. Its peers keep their quickest way."""
    return partial(with_owl, plain_loop=plain_loop) if library == "owl" else WAYS[library]


def warm_call(make: Callable[..., Model], *sizes: int, plain_loop: bool = False) -> Case:
    """Make the case of a model that has been compiled already."""
    return Case(lambda library: way_of(library, plain_loop)(make(*sizes)))


def first_call(make: Callable[..., Model], *sizes: int, plain_loop: bool = False) -> Case:
    """Make the case of tracing, compiling and calling. No cache knows each call's new functions."""

    def prepare(library: str) -> Call:
        way, model = way_of(library, plain_loop), make(*sizes)
        return lambda: way(model)()

    return Case(prepare)
