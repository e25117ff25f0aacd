"""
Registering two images
======================

Find the rotation, scale and shift that lay one image over another. The mismatch goes through
``scipy.ndimage``, and its exact gradient drives the search.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy import ndimage, optimize

import owl

rng = np.random.default_rng(0)
rows, columns = np.mgrid[-1:1:128j, -1:1:128j]
texture = ndimage.gaussian_filter(rng.standard_normal((128, 128)), 4)
fixed = (0.5 + 0.5 * np.tanh(30 * texture)) * ((rows / 0.7) ** 2 + (columns / 0.5) ** 2 < 1)


def warped(image, pose):
    """Turn and scale an image about its centre, and shift it by shares of its size."""
    angle, scale, shift = pose[0], np.exp(pose[1]), pose[2:] * image.shape
    matrix = scale * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    centre = (np.array(image.shape) - 1) / 2
    return ndimage.affine_transform(image, matrix, centre - matrix @ centre + shift, mode="nearest")


def mismatch(pose, moving, target):
    """Compare the moved image with its target."""
    return np.mean((warped(moving, pose) - target) ** 2)


truth = np.array([0.35, 0.1, 0.05, -0.08])
moving = warped(fixed, truth) + rng.normal(0, 0.05, fixed.shape)

# %%
# Sharp images give the mismatch many local minima. So the search starts on blurred copies, and
# each sharper pair refines the pose. `owl.adapt` lets the plain imports carry derivatives.

objective = owl.compile(owl.value_and_grad(owl.adapt(mismatch)))
pose = np.zeros(4)
for blur in (8, 3, 1):
    pair = tuple(ndimage.gaussian_filter(image, blur) for image in (moving, fixed))
    found = optimize.minimize(objective, pose, pair, jac=True, tol=1e-7)
    pose = found.x
    print(f"Blur {blur}: turned by {pose[0]:.4f} and scaled by {np.exp(pose[1]):.4f}")
print(f"The exact answer is {-truth[0]:.4f} and {np.exp(-truth[1]):.4f}")

_, panels = plt.subplots(1, 2, figsize=(7, 3.7), layout="constrained")
for axes, image, title in zip(
    panels, (moving, warped(moving, pose)), ("before", "after"), strict=True
):
    axes.imshow(np.clip(np.dstack([image, fixed, image]), 0, 1))
    axes.set(title=f"{title}: no colour where they agree", xticks=[], yticks=[])
plt.show()
