"""Scientific models on whole arrays, each written once for a namespace `xp` like NumPy's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial import KDTree


@dataclass(frozen=True)
class Model:
    """``f(xp, *parameters, *data)``, whose derivative in the parameters is wanted."""

    f: Callable[..., Any]
    parameters: tuple[np.ndarray, ...]
    data: tuple[np.ndarray, ...]
    by_rows: bool = False  # f maps one row of each array to a vector, and each Jacobian is wanted
    is_tiny: bool = False  # it has only a vector of parameters, and matrices that suit CasADi
    has_loop: bool = False  # of so many steps that CasADi is slow to look for shared terms


def gaussian_mixture(dimensions: int, components: int, count: int) -> Model:
    """The log-posterior of a mixture with full precision matrices, as in Microsoft's ADBench."""

    def f(xp: Any, logits: Any, means: Any, log_scales: Any, shears: Any, points: Any) -> Any:
        factors = xp.tril(shears, -1) + xp.exp(log_scales)[:, :, None] * xp.eye(dimensions)
        distances = xp.sum(((points - means[:, None]) @ xp.swapaxes(factors, 1, 2)) ** 2, axis=2)
        log_volumes = xp.sum(log_scales, axis=1)
        fit = xp.sum(xp.logsumexp((logits + log_volumes)[:, None] - 0.5 * distances, 0))
        prior = xp.sum(log_volumes) - 0.5 * xp.sum(factors**2)
        return fit - count * xp.logsumexp(logits, 0) + prior

    rng, each = np.random.default_rng(0), (components, dimensions)
    sizes = components, each, each, (*each, dimensions)
    parameters = tuple(rng.normal(0, 0.3, size) for size in sizes)
    return Model(f, parameters, (rng.normal(size=(count, dimensions)),))


def bundle_adjustment(count: int) -> Model:
    """Where cameras with radial distortion see points, less where they did, also as in ADBench."""

    def f(xp: Any, x: Any, observed: Any) -> Any:
        turn, ray = x[:3], x[11:14] - x[3:6]
        angle = xp.sqrt(xp.sum(turn**2))
        axis, cosine = turn / angle, xp.cos(angle)
        axial = (1 - cosine) * xp.sum(axis * ray) * axis
        turned = cosine * ray + xp.sin(angle) * xp.cross(axis, ray) + axial
        image = turned[:2] / turned[2]
        spread = xp.sum(image**2)
        pixel = x[6] * (1 + x[9] * spread + x[10] * spread**2) * image + x[7:9]
        return x[14] * (pixel - observed)

    rng, usual = np.random.default_rng(0), np.zeros(15)
    usual[[6, 13, 14]] = 500, 10, 1  # the focal length, the depth and the weight
    x, observed = rng.normal(usual, 0.1, (count, 15)), rng.normal(0, 50, (count, 2))
    return Model(f, (x,), (observed,), by_rows=True, is_tiny=True)


def robot_arm(joints: int) -> Model:
    """How far a hand is from its target, by a product of Denavit-Hartenberg matrices."""
    rng = np.random.default_rng(0)
    lengths, offsets, twists = rng.uniform(0.1, 1.5, (3, joints))
    links = np.stack([lengths, offsets, np.cos(twists), np.sin(twists)], 1).tolist()

    def f(xp: Any, angles: Any, target: Any) -> Any:
        hand = xp.eye(4)
        for i, (a, d, p, q) in enumerate(links):
            c, s = xp.cos(angles[i]), xp.sin(angles[i])
            rows = [[c, -s * p, s * q, c * a], [s, c * p, -c * q, s * a], [0.0, q, p, d]]
            hand = hand @ xp.array([*rows, [0.0, 0.0, 0.0, 1.0]])
        return xp.sum((hand[:3, :] - target) ** 2) + 0.01 * xp.sum(angles**2)

    return Model(f, (rng.uniform(-1, 1, joints),), (np.eye(3, 4),), is_tiny=True)


def gaussian_process(count: int, dimensions: int) -> Model:
    """Minus the log marginal likelihood, in the signal, the noise and each length scale."""

    def f(xp: Any, logs: Any, x: Any, y: Any) -> Any:
        scales = xp.exp(logs)
        u = x / scales[2:]
        norms = xp.sum(u**2, axis=1)
        similarity = xp.exp(-0.5 * (norms[:, None] + norms - 2 * u @ u.T))
        factor = xp.linalg.cholesky(scales[0] * similarity + scales[1] * xp.eye(count))
        return 0.5 * xp.sum(xp.solve_lower(factor, y) ** 2) + xp.sum(xp.log(xp.diag(factor)))

    rng = np.random.default_rng(0)
    x = rng.normal(size=(count, dimensions))
    y = rng.normal(np.sin(x).sum(1, keepdims=True), 0.3)
    return Model(f, (np.log([1, 0.1, *rng.uniform(1, 2, dimensions)]),), (x, y))


def hierarchical_regression(count: int, groups: int, covariates: int) -> Model:
    """The log-density of a regression with Student's noise, and a line for each group."""

    def f(xp: Any, theta: Any, x: Any, dose: Any, group: Any, y: Any) -> Any:
        scales, shared = xp.exp(theta[:3]), theta[3 : 3 + covariates]
        levels, slopes = scales[0] * theta[-2 * groups : -groups], scales[1] * theta[-groups:]
        t = (y - x @ shared - levels[group] - slopes[group] * dose) / scales[2]
        prior = xp.sum(theta[:3] - scales) - 0.5 * xp.sum(theta[3:] ** 2)
        return prior - 2.5 * xp.sum(xp.log1p(t**2 / 4)) - count * theta[2]

    rng = np.random.default_rng(0)
    x, (dose, y) = rng.normal(size=(count, covariates)), rng.normal(size=(2, count))
    theta = rng.normal(0, 0.5, 3 + covariates + 2 * groups)
    return Model(f, (theta,), (x, dose, rng.integers(groups, size=count), y))


def lennard_jones(cells: int) -> Model:
    """The energy of a face-centred crystal in a periodic box, over a list of neighbours."""
    side, cutoff = 1.68 * cells, 2.5

    def f(xp: Any, atoms: Any, i: Any, j: Any) -> Any:
        gaps = atoms[i] - atoms[j]
        squares = xp.sum((gaps - side * xp.round(gaps / side)) ** 2, axis=1)
        attraction = 1 / squares**3
        return xp.sum(xp.where(squares < cutoff**2, 4 * (attraction**2 - attraction), 0.0))

    grid = np.indices((2 * cells,) * 3).reshape(3, -1).T
    sites = grid[grid.sum(1) % 2 == 0] * side / (2 * cells)
    atoms = np.random.default_rng(0).normal(sites, 0.05) % side
    pairs = KDTree(atoms, boxsize=side).query_pairs(cutoff + 0.3, output_type="ndarray")
    return Model(f, (atoms,), tuple(np.unique(pairs, axis=0).T.copy()))


def phase_retrieval(side: int, masks: int) -> Model:
    """The misfit of the diffraction patterns of a complex image behind several masks."""

    def f(xp: Any, size: Any, phase: Any, coding: Any, measured: Any) -> Any:
        patterns = xp.abs(xp.fft.fft2(coding * (size * xp.exp(1j * phase)))) / side
        return xp.sum((patterns - measured) ** 2)

    rng, shape = np.random.default_rng(0), (masks, side, side)
    data = np.exp(1j * rng.uniform(0, 2 * np.pi, shape)), rng.rayleigh(0.7, shape)
    return Model(f, tuple(rng.uniform(0.5, 1.5, (2, side, side))), data)
