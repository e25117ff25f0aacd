"""
Deblurring a photograph
=======================

Recover 77,000 pixels from a shaken, noisy picture. The unknown is the image that, once blurred,
best matches the data, with a penalty on its total variation to keep the noise down. Only that
objective is written here: owl supplies its gradient.

The photograph is the portrait of Grace Hopper that Matplotlib ships.
"""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.cbook import get_sample_data
from scipy.optimize import minimize

import owl

NOISE, SMOOTHING = 0.01, 1e-3

with get_sample_data("grace_hopper.jpg") as file:
    sharp = plt.imread(file).reshape(300, 2, 256, 2, 3).mean(axis=(1, 3, 4)) / 255

shake = (np.eye(13) + np.eye(13, k=1)) / 25  # a diagonal streak


def blur(image):
    """Convolve a batch of one image, of one channel."""
    return owl.maths.conv2d(image[None, :, :, None], shake[:, :, None, None])[0, :, :, 0]


observed = blur(sharp) + np.random.default_rng(0).normal(0, NOISE, sharp.shape)


def objective(pixels):
    """Add the misfit and the total variation, whose kink is rounded off."""
    image = pixels.reshape(observed.shape)
    down, across = np.diff(image, axis=0)[:, 1:], np.diff(image, axis=1)[1:]
    variation = np.sum(np.sqrt(down**2 + across**2 + 1e-4))
    return np.sum((blur(image) - observed) ** 2) / 2 + SMOOTHING * variation


fast = owl.compile(owl.value_and_grad(objective))
fit = minimize(fast, observed.ravel(), jac=True, method="L-BFGS-B", options={"maxiter": 60})
restored = fit.x.reshape(observed.shape)

# %%
# A good answer leaves a misfit about as large as the noise. The peak signal-to-noise ratio compares
# each picture with the original, which the fit never saw. The blur is known exactly here; a real
# one would have to be measured.


def quality(image):
    """Give the peak signal-to-noise ratio, in decibels."""
    return -10 * np.log10(np.mean((image - sharp) ** 2))


print(f"The misfit is {np.std(blur(restored) - observed):.4f}, and the noise {NOISE}")
assert quality(restored) > quality(observed) + 5

pictures = {
    "original": sharp,
    f"observed, {quality(observed):.1f} dB": observed,
    f"restored, {quality(restored):.1f} dB": restored,
}
_, panels = plt.subplots(ncols=3, figsize=(8, 3.5), layout="constrained")
for panel, (title, image) in zip(panels, pictures.items(), strict=True):
    panel.imshow(image, cmap="gray", vmin=0, vmax=1)
    panel.set(title=title, xticks=[], yticks=[])
plt.show()
