"""
Imaging with waves
==================

Find the speed of sound inside a body from pulses that are sent through it, as ultrasound tomography
and seismology do. Only the simulation is written here. Its gradient in every point's speed, which
is usually a hand-written adjoint solver, comes from owl. The recordings are simulated on the same
grid, with noise, so the answer can be checked.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import minimize

import owl

SIDE, STEPS, TIME_STEP, SHOTS, NOISE = 72, 170, 0.55, 6, 0.02
y, x = np.indices((SIDE, SIDE)) - (SIDE - 1) / 2


def disc(across, up, radius):
    """Give 1 inside a circle and 0 outside, with a soft edge."""
    return (1 - np.tanh(1.2 * (np.hypot(x - across, y - up) - radius))) / 2


truth = 1 + 0.04 * disc(0, 0, 20) + 0.08 * disc(-7, 6, 7) - 0.12 * disc(9, 2, 5)
truth += 0.08 * disc(0, -11, 3.5)

# %%
# A ring of 48 microphones surrounds the body, and six of them also send a pulse each. A damping
# layer along the edges swallows the waves that leave.

angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
ring = 27 * np.stack([np.sin(angles), np.cos(angles)])
rows, columns = np.round(ring + (SIDE - 1) / 2).astype(int)
sources = np.zeros((SHOTS, SIDE, SIDE))
sources[range(SHOTS), rows[:: 48 // SHOTS], columns[:: 48 // SHOTS]] = 1
phase = (np.arange(STEPS) - 20) / 6
pulse = (1 - 2 * phase**2) * np.exp(-(phase**2))
damping = 1 - 0.25 * np.clip((np.maximum(abs(x), abs(y)) - 28) / 8, 0, 1) ** 2

# %%
# `owl.scan` steps all six shots through time together. It carries the two latest fields, and stacks
# what the microphones hear.


def simulate(speed, steps=STEPS):
    """Solve the wave equation by finite differences. Give the last fields and the recordings."""
    stiffness = (TIME_STEP * speed[1:-1, 1:-1]) ** 2

    def step(fields, push):
        before, u = fields
        around = u[:, 2:, 1:-1] + u[:, :-2, 1:-1] + u[:, 1:-1, 2:] + u[:, 1:-1, :-2]
        after = 2 * u - damping * before + push * sources
        after[:, 1:-1, 1:-1] += stiffness * (around - 4 * u[:, 1:-1, 1:-1])
        return (u, damping * after), u[:, rows, columns]

    still = np.zeros_like(sources)
    (_, field), heard = owl.scan(step, (still, still), pulse[:steps])
    return field, heard


_, clean = simulate(truth)
noise = NOISE * clean.std()
recorded = np.random.default_rng(0).normal(clean, noise)

# %%
# The unknowns are the speeds at the points inside the ring, and the first guess is that nothing is
# there. A small penalty on the total variation keeps the noise out of the picture.

is_unknown = np.hypot(x, y) < 25


def speed_of(change):
    """Add a change inside the ring to the speed of the water."""
    return 1 + is_unknown * change.reshape(SIDE, SIDE)


def objective(change):
    """Add the misfit, in units of the noise, and the total variation."""
    speed = speed_of(change)
    down, across = np.diff(speed, axis=0)[:, 1:], np.diff(speed, axis=1)[1:]
    variation = np.sum(np.sqrt(down**2 + across**2 + 1e-5))
    return np.mean((simulate(speed)[1] - recorded) ** 2) / noise**2 + 0.02 * variation


fast = owl.compile(owl.value_and_grad(objective))
fit = minimize(fast, np.zeros(SIDE**2), jac=True, method="L-BFGS-B", options={"maxiter": 15})
found = speed_of(fit.x)

misfit = np.std(simulate(found)[1] - recorded) / noise
error = np.linalg.norm(found - truth) / np.linalg.norm(truth - 1)
print(f"The misfit is {misfit:.2f} times the noise, and the image's error is {error:.1%}")
assert misfit < 1.1 and error < 0.1

# %%

figure, (wave, *maps) = plt.subplots(ncols=3, figsize=(8, 3.7), layout="constrained")
style = {"origin": "lower", "interpolation": "bicubic"}
field = simulate(truth, steps=85)[0][0]
limit = abs(field).max()
colours = wave.imshow(field, "PuOr_r", vmin=-limit, vmax=limit, **style)
figure.colorbar(colours, location="bottom", label="pressure", ticks=[0], aspect=14, shrink=0.9)
for panel, speed in zip(maps, [truth, found], strict=True):
    colours = panel.imshow(speed, "RdBu_r", vmin=0.87, vmax=1.13, **style)
figure.colorbar(colours, ax=maps, location="bottom", label="speed of sound", aspect=28, shrink=0.9)
for panel, title in zip([wave, *maps], ["one pulse on its way", "truth", "found"], strict=True):
    panel.plot(columns, rows, "k.", markersize=3)
    panel.plot(columns[:: 48 // SHOTS], rows[:: 48 // SHOTS], "k*")
    panel.set(title=title, xticks=[], yticks=[])
plt.show()
