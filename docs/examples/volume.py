"""
A 3-D convolution on a volume
=============================

Measure a microscope's blur from a simulated stack of pictures of beads, whose positions are known.
The unknown is the kernel of a 3-D convolution: 539 numbers, with no assumption about their shape.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy import ndimage
from scipy.optimize import minimize

import owl

NOISE = 0.1
rng = np.random.default_rng(0)
beads = (rng.random((32, 48, 48)) < 0.004).astype(float)

z, y, x = np.ogrid[-5:6, -3:4, -3:4]
true_blur = np.exp(-((z / 3.5) ** 2) - (y / 1.5) ** 2 - ((x - 0.3 * z) / 1.5) ** 2)  # long, tilted


def photograph(blur):
    """Convolve the beads, as ``[batch, depth, height, width, channels]``."""
    return owl.maths.conv3d(beads[None, ..., None], blur[..., None, None])[0, ..., 0]


# %%
# owl doesn't flip the kernel, so its convolution is what SciPy calls a correlation.

clean = ndimage.correlate(beads, true_blur, mode="constant")
print(f"conv3d and SciPy differ by {abs(photograph(true_blur) - clean).max():.1e}")
stack = clean + rng.normal(0, NOISE, clean.shape)

# %%
# The misfit is quadratic in the kernel, so Newton's method with conjugate gradients needs only a
# few products with the Hessian. Each is a pair of convolutions, and the matrix is never formed.


def misfit(weights):
    """Compare the stack with what a kernel would give."""
    return np.sum((photograph(weights.reshape(true_blur.shape)) - stack) ** 2)


fit = minimize(
    owl.compile(owl.value_and_grad(misfit)),
    np.zeros(true_blur.size),
    jac=True,
    hessp=owl.compile(owl.hessianv(misfit)),
    method="Newton-CG",
)
found = fit.x.reshape(true_blur.shape)

error, expected = np.std(found - true_blur), NOISE / np.sqrt(beads.sum())
print(f"{fit.nhev} Hessian products leave an error of {error:.4f} in each weight")
print(f"The noise, averaged over {beads.sum():.0f} beads, accounts for {expected:.4f}")
assert error < 1.5 * expected

# %%

slices = {"a slice of the stack": stack[:, 24], "true blur": true_blur[:, 3], "found": found[:, 3]}
_, panels = plt.subplots(ncols=3, figsize=(8, 3), width_ratios=[2.36, 1, 1], layout="constrained")
for panel, (title, values) in zip(panels, slices.items(), strict=True):
    panel.imshow(values, cmap="magma", vmin=0, vmax=1)
    panel.set(title=title, xlabel="x", ylabel="z", xticks=[], yticks=[])
plt.show()
