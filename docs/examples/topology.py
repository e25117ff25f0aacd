"""
Topology optimisation
=====================

Find the stiffest beam that fills 40% of a box. The design is a density in each of 4,800 finite
elements. The code assembles and solves the stiffness matrix as any SciPy program would, and owl
finds the gradient with one further solve, on the same factors.

The beam rests on its ends and is loaded in the middle. By symmetry, its right half will do.
"""

import itertools

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import brentq

import owl
from owl.scipy import sparse
from owl.scipy.sparse.linalg import spsolve

WIDTH, HEIGHT, SHARE, STEPS = 120, 40, 0.4, 100
CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])


def square_element(poisson=0.3):
    """Integrate the stiffness of a unit square in plane stress, by Gauss's rule."""
    material = np.array([[1, poisson, 0], [poisson, 1, 0], [0, 0, (1 - poisson) / 2]])
    signs, stiffness = 2 * CORNERS - 1, np.zeros((8, 8))
    for point in itertools.product(np.array([-1, 1]) / np.sqrt(3), repeat=2):
        dx, dy = (signs * (1 + signs * point)[:, ::-1] / 2).T
        strain = np.zeros((3, 8))
        strain[0, ::2], strain[1, 1::2], strain[2, ::2], strain[2, 1::2] = dx, dy, dy, dx
        stiffness += strain.T @ material @ strain / (4 * (1 - poisson**2))
    return (stiffness + stiffness.T) / 2


# Each node moves in x and in y, so each element has eight unknowns.
unknowns = np.arange(2 * (WIDTH + 1) * (HEIGHT + 1)).reshape(WIDTH + 1, HEIGHT + 1, 2)
elements = np.concatenate([unknowns[i : i + WIDTH, j : j + HEIGHT] for i, j in CORNERS], -1)
rows, columns = np.repeat(elements, 8, -1).ravel(), np.tile(elements, 8).ravel()
free = np.setdiff1d(unknowns, [*unknowns[0, :, 0], unknowns[-1, 0, 1]])
load = np.where(free == unknowns[0, -1, 1], -1.0, 0.0)
element = square_element()


def blur(size):
    """Make the matrix that averages each of some numbers with its neighbours."""
    weights = sparse.diags_array([1.0, 2, 3, 2, 1], offsets=range(-2, 3), shape=(size, size))
    return sparse.diags_array(1 / weights.sum(1)) @ weights


smoothing = sparse.kron(blur(WIDTH), blur(HEIGHT), format="csr")  # which rules out chequers

# %%
# The compliance is the work that the load does, so a stiff beam has a low one. An element's
# stiffness is the cube of its density, which makes grey a poor use of material.


def compliance(design):
    """Assemble the stiffness matrix, and solve for the displacements."""
    stiffness = 1e-9 + (smoothing @ design) ** 3
    K = sparse.coo_array((np.outer(stiffness, element).ravel(), (rows, columns))).tocsc()
    return load @ spsolve(K[free, :][:, free], load)


# %%
# Each step moves material to where it helps most, by the method of optimality criteria.

value_and_gradient = owl.compile(owl.value_and_grad(compliance))
design, history = np.full(WIDTH * HEIGHT, SHARE), []
volumes = owl.grad(lambda design: np.mean(smoothing @ design))(design)


def improved(design, gradient):
    """Scale each density by its benefit, at the price for material that keeps the volume."""
    wish = design * np.sqrt(np.maximum(-gradient, 0) / volumes)
    limits = np.maximum(design - 0.2, 0), np.minimum(design + 0.2, 1)
    price = brentq(lambda price: volumes @ np.clip(wish / price, *limits) - SHARE, 1e-3, 1e6)
    return np.clip(wish / price, *limits)


for _ in range(STEPS):
    value, gradient = value_and_gradient(design)
    design = improved(design, gradient)
    history.append(value)
print(f"In {STEPS} steps, the compliance falls from {history[0]:.0f} to {history[-1]:.0f}")

half = (smoothing @ design).reshape(WIDTH, HEIGHT).T
figure, axes = plt.subplots(figsize=(8, 1.6), layout="constrained")
axes.imshow(np.hstack([half[:, ::-1], half]), cmap="gray_r", origin="lower", vmin=0, vmax=1)
axes.set_axis_off()
plt.show()
