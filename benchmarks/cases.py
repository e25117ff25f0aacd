"""The cases of each group, and its targets as fastest peer's time over owl's."""

from collections.abc import Callable
from typing import Any

import imported
import models
import networks
import numpy as np
import odes
import recurrences
import sparsity
from science import first_call, warm_call
from workloads import Case, Group, conv, derivative, iterate, maths_call, pool, training_gradient


def rosenbrock(xp: Any, x: Any) -> Any:
    return xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def predator_prey(xp: Any, p: Any) -> Any:
    """Scalar code: 100 Euler steps."""
    a, b, c, d = p[0], p[1], p[2], p[3]

    def step(u: Any, v: Any, misfit: Any) -> tuple[Any, Any, Any]:
        u, v = u + 0.02 * (a * u - b * u * v), v + 0.02 * (d * u * v - c * v)
        return u, v, misfit + (u - 1) ** 2 + xp.log(v) ** 2

    return iterate(xp, 100, step, (1.0, 0.5, 0.0))[2]


def morse_cluster(xp: Any, x: Any) -> Any:
    atoms = x.reshape(-1, 3)
    r = xp.sqrt(xp.sum((atoms[:, None] - atoms[None, :]) ** 2, axis=-1) + 0.01)
    return xp.sum((1 - xp.exp(1 - r)) ** 2)


def logistic_regression(xp: Any, w: Any) -> Any:
    return xp.sum(xp.log1p(xp.exp(-(xp.asarray(FEATURES) @ w)))) + 0.5 * xp.sum(w**2)


def wave_packet(xp: Any, x: Any) -> Any:
    return xp.sum(xp.exp(-(x**2)) * xp.sin(3 * x) + xp.tanh(x) * xp.sqrt(x))


FEATURES = np.random.default_rng(1).standard_normal((1000, 20))
PROGRAMS = [
    (rosenbrock, 10),
    (rosenbrock, 100_000),
    (predator_prey, 4),
    (morse_cluster, 3 * 64),
    (logistic_regression, 20),
    (wave_packet, 1_000_000),
]
HESSIANS = [(rosenbrock, 100), (morse_cluster, 3 * 13)]


def derivatives(mode: str) -> dict[str, Any]:
    return {
        f"{of} {program.__name__} {size}": derivative(program, size, mode, of)
        for of, programs in (("grad", PROGRAMS), ("hessian", HESSIANS))
        for program, size in programs
    }


SCIENCE = {
    "Gaussian mixture, 1000 points": warm_call(models.gaussian_mixture, 10, 25, 1000),
    "bundle adjustment, 31843 rays": warm_call(models.bundle_adjustment, 31_843),
    "robot arm, 7 joints": warm_call(models.robot_arm, 7),
    "Gaussian process, 300 points": warm_call(models.gaussian_process, 300, 4),
    "regression, 5000 in 100 groups": warm_call(models.hierarchical_regression, 5000, 100, 5),
    "Lennard-Jones, 2048 atoms": warm_call(models.lennard_jones, 8),
    "phase retrieval, 4x128x128": warm_call(models.phase_retrieval, 128, 4),
}
LOOPS = {
    "Kalman filter, 2000 steps": (recurrences.kalman_filter, 4, 2, 2000),
    "GARCH, 5000 steps": (recurrences.garch, 5000),
    "Lotka-Volterra, 10000 steps": (recurrences.lotka_volterra, 10_000),
    "wave 128x128, 300 steps": (recurrences.wave_inversion, 128, 300),
    "LSTM 2x14, 1024 steps": (recurrences.lstm, 2, 14, 1024),
}
CONV = {
    "64x28x28x1 k5 f32": conv((64, 28, 28, 1), 5, 32),
    "64x14x14x32 k3 f64": conv((64, 14, 14, 32), 3, 64),
    "8x56x56x64 k3 f64": conv((8, 56, 56, 64), 3, 64),
    "8x14x14x256 k3 f256": conv((8, 14, 14, 256), 3, 256),
    "8x28x28x128 k1 f256": conv((8, 28, 28, 128), 1, 256),
    "8x57x57x64 k3 f128 s2": conv((8, 57, 57, 64), 3, 128, 2),
    "4x225x225x3 k7 f64 s2": conv((4, 225, 225, 3), 7, 64, 2),
    "1x512x512x1 k5 f1 float64": conv((1, 512, 512, 1), 5, 1, dtype="float64"),
    "8x32x32x32 k3 f32 float64": conv((8, 32, 32, 32), 3, 32, dtype="float64"),
    "1d 32x1024x32 k5 f64": conv((32, 1024, 32), 5, 64),
    "3d 2x16x32x32x16 k3 f32": conv((2, 16, 32, 32, 16), 3, 32),
}
POOL = {
    "max 64x28x28x32 w2 s2": pool("max", (64, 28, 28, 32), 2, 2),
    "max 8x112x112x64 w3 s2": pool("max", (8, 112, 112, 64), 3, 2),
    "avg 32x32x32x64 w2 s2": pool("avg", (32, 32, 32, 64), 2, 2),
    "max 2x32x32x32x16 w2 s2": pool("max", (2, 32, 32, 32, 16), 2, 2),
    "avg 2x32x32x32x16 w3 s2": pool("avg", (2, 32, 32, 32, 16), 3, 2),
}
MATHS = {
    f"{name} {dtype}": maths_call(name, shapes, dtype)
    for dtype in ("float32", "float64")
    for name, shapes in [
        *((name, [(1_000_000,)]) for name in ("exp", "log", "sin", "tanh", "sigmoid", "sum")),
        ("pow", [(1_000_000,)] * 2),
        ("add", [(1000, 1000), (1000,)]),
        ("dot", [(512, 512)] * 2),
    ]
}
TRAIN = {
    "mlp 128x784 256-128-10": training_gradient((128, 28, 28, 1), [], [256, 128, 10]),
    "cnn 64x28x28x1 32-64": training_gradient((64, 28, 28, 1), [32, 64], [128, 10]),
    "cnn 32x32x32x3 64-128-256": training_gradient((32, 32, 32, 3), [64, 128, 256], [256, 10]),
}

# Awkward shapes and data, which must reach the same targets.
ODD_CONV = {
    "5x37x53x40 k3 f40": conv((5, 37, 53, 40), 3, 40),
    "3x45x31x24 k5 f72 s2": conv((3, 45, 31, 24), 5, 72, 2),
    "8x99x101x3 k3 f40": conv((8, 99, 101, 3), 3, 40),
    "2x201x199x3 k3 f3": conv((2, 201, 199, 3), 3, 3),
    "1x97x97x64 k3 f64": conv((1, 97, 97, 64), 3, 64),
    "1x7x7x512 k3 f512": conv((1, 7, 7, 512), 3, 512),
    "depthwise 8x56x56x96 k3": conv((8, 56, 56, 96), 3, 96, groups=96),
    "depthwise 4x29x29x40 k5 s2": conv((4, 29, 29, 40), 5, 40, 2, groups=40),
    "1d 4x4001x8 k129 f16": conv((4, 4001, 8), 129, 16),
    "1d 1x30011x1 k255 f1": conv((1, 30011, 1), 255, 1),
    "3d 1x19x21x23x3 k3 f40": conv((1, 19, 21, 23, 3), 3, 40),
}
ODD_POOL = {
    "max 8x201x199x3 w2 s2": pool("max", (8, 201, 199, 3), 2, 2),
    "max 1x113x113x40 w3 s2": pool("max", (1, 113, 113, 40), 3, 2),
    "avg 5x37x53x40 w3 s1": pool("avg", (5, 37, 53, 40), 3, 1),
    "avg 1x511x513x1 w2 s2": pool("avg", (1, 511, 513, 1), 2, 2),
}
ODD_MATHS = {
    f"{name} {data} {dtype}": maths_call(name, [(size,)] * len(draws), dtype, *draws)
    for dtype in ("float32", "float64")
    for name, data, size, *draws in [
        ("exp", "half -inf", 300_007, lambda x: np.where(x < 0, -np.inf, -x)),
        ("exp", "signed, 50k", 50_021, lambda x: 10 * x),
        ("sigmoid", "signed", 300_007, lambda x: 5 * x),
        ("log", "wide", 300_007, lambda x: np.exp(10 * x)),
        ("cos", "wide", 300_007, lambda x: 1000 * x),
        ("tanh", "signed, 5M", 5_000_011, lambda x: 3 * x),
        ("pow", "signed", 300_007, lambda x: x, lambda y: np.round(3 * np.abs(y))),
    ]
}

TORCH = ("torch-nchw", "torch-nhwc")


def conv_group(cases: dict[str, Case]) -> Group:
    rehearsal = conv((1, 4, 4, 1), 3, 1)
    return Group(
        (*TORCH, "jax"), cases, rehearsal, mean=1.5, worst=1.0, tolerance=5e-5, approximates=True
    )


def pool_group(cases: dict[str, Case]) -> Group:
    rehearsal = pool("max", (1, 4, 4, 1), 2, 2)
    return Group(TORCH, cases, rehearsal, mean=1.5, worst=1.0, tolerance=1e-5)


def maths_group(cases: dict[str, Case]) -> Group:
    rehearsal = maths_call("exp", [(4,)], "float32")
    return Group(("numpy", "torch"), cases, rehearsal, mean=1.2, worst=0.85, tolerance=1e-5)


def derivative_group(mode: str, peers: tuple[str, ...], mean: float, worst: float) -> Group:
    rehearsal = derivative(rosenbrock, 3, mode, "hessian")
    return Group(peers, derivatives(mode), rehearsal, mean=mean, worst=worst, tolerance=1e-10)


def loop_group(call: Callable[..., Case], mean: float, worst: float, plain: bool = False) -> Group:
    peers = ("jax", "jax-checkpoint", "casadi") if call is warm_call else ("jax",)
    cases = {name: call(*model, plain_loop=plain) for name, model in LOOPS.items()}
    rehearsal = call(recurrences.kalman_filter, 2, 2, 50, plain_loop=plain)
    return Group(peers, cases, rehearsal, mean=mean, worst=worst, tolerance=1e-10)


GROUPS = {
    "science": Group(
        ("jax", "torch", "casadi"),
        SCIENCE,
        warm_call(models.robot_arm, 1),
        mean=1.6,
        worst=1.0,
        tolerance=1e-10,
    ),
    "scan": loop_group(warm_call, mean=1.7, worst=0.6),
    "for": loop_group(warm_call, mean=1.5, worst=0.5, plain=True),
    "scan-first-call": loop_group(first_call, mean=30, worst=10),
    "for-first-call": loop_group(first_call, mean=1.5, worst=0.3, plain=True),
    "odes": odes.ODES,
    "sparse": sparsity.SPARSE,
    "onnx": imported.IMPORTED,
    "conv": conv_group(CONV),
    "odd-conv": conv_group(ODD_CONV),
    "pool": pool_group(POOL),
    "odd-pool": pool_group(ODD_POOL),
    "maths": maths_group(MATHS),
    "odd-maths": maths_group(ODD_MATHS),
    "eager": derivative_group("eager", ("autograd", "torch"), mean=1.5, worst=0.9),
    "compiled": derivative_group("compiled", ("jax",), mean=2.0, worst=0.9),
    "first-call": derivative_group("first-call", ("jax",), mean=20, worst=4),
    "train": Group(
        (*TORCH, "jax"),
        TRAIN,
        training_gradient((1, 4, 4, 1), [1], [2]),
        mean=1.7,
        worst=1.2,
        tolerance=2e-2,
        approximates=True,
    ),
    "networks": networks.NETWORKS,
}
