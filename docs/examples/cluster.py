"""
Newton's method on a molecular cluster
======================================

Relax 13 atoms that attract and repel by the Lennard-Jones potential. With the exact Hessian, the
last steps each double the number of right digits, and its eigenvalues are the cluster's vibrations.
"""

import itertools

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import minimize

import owl

first, second = np.triu_indices(13, k=1)


def energy(x):
    """Add up the potential of every pair of atoms."""
    atoms = x.reshape(-1, 3)
    inverse_sixth = np.sum((atoms[first] - atoms[second]) ** 2, axis=1) ** -3
    return 4 * np.sum(inverse_sixth**2 - inverse_sixth)


# One atom and its 12 neighbours in a face-centred cubic crystal, shaken a little.
sites = [site for site in itertools.product([-1, 0, 1], repeat=3) if np.dot(site, site) in (0, 2)]
start = 0.8 * np.ravel(sites) + np.random.default_rng(0).normal(0, 0.04, 39)

# %%
# Moving or turning the whole cluster costs nothing, so the Hessian is singular at a minimum. The
# step leaves out such flat directions, and goes downhill where the curvature is negative.

derivatives = owl.compile(owl.gradhessian(energy))
x, newton = start, []
for _ in range(100):
    gradient, hessian = derivatives(x)
    curvatures, modes = np.linalg.eigh(hessian)
    newton.append(np.linalg.norm(gradient))
    if newton[-1] < 1e-11:
        break
    stiff = np.argsort(abs(curvatures))[6:]
    step = modes[:, stiff] @ (gradient @ modes[:, stiff] / abs(curvatures[stiff]))
    x = x - step * min(1, 0.3 / np.linalg.norm(step))

print(f"The energy is {energy(x):.6f} after {len(newton) - 1} steps")

# %%
# A minimum has six flat directions and no negative curvature. This one is an icosahedron: 12 bonds
# lead to the centre, 30 more are its edges, and its symmetry makes up to five vibrations alike.

atoms = x.reshape(-1, 3)
bonded = np.linalg.norm(atoms[first] - atoms[second], axis=1) < 1.3
flat = abs(curvatures) < 1e-8
frequencies, alike = np.unique(np.sqrt(curvatures[~flat]).round(5), return_counts=True)
print(f"{bonded.sum()} bonds, {flat.sum()} flat directions, vibrations in sets of {alike}")
assert flat.sum() == 6 and np.all(curvatures[~flat] > 0)

# %%
# BFGS has the same exact gradients, but must learn the curvature as it goes.

slope, path = owl.grad(energy), [start]
minimize(energy, start, jac=slope, method="BFGS", tol=1e-11, callback=path.append)

figure = plt.figure(figsize=(8, 4), layout="constrained")
left, right = figure.add_subplot(121, projection="3d"), figure.add_subplot(122)
for i, j in zip(first[bonded], second[bonded], strict=True):
    left.plot(*atoms[[i, j]].T, color="0.6", linewidth=1)
left.scatter(*atoms.T, s=300, edgecolor="white")
left.set_box_aspect(np.ptp(atoms, axis=0), zoom=1.3)
left.set_axis_off()
right.semilogy(newton, ".-", label="Newton")
right.semilogy([np.linalg.norm(slope(point)) for point in path], label="BFGS")
right.set(xlabel="step", ylabel="norm of the gradient")
right.legend()
plt.show()
