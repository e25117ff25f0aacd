"""
A physics-informed network
==========================

Train a network to solve Poisson's equation, ∇²u = f, on the unit disc with u = 0 on its rim. The
loss holds the network's Laplacian, so each step takes a gradient of second derivatives. The source
f is made from a known solution, which training never sees.
"""

import matplotlib.pyplot as plt
import numpy as np

import owl
from owl import optimise
from owl.neural import Dense, Sequential, Tanh

STEPS, POINTS = 1500, 128
net = Sequential([Dense(24), Tanh(), Dense(24), Tanh(), Dense(1)], input_shape=2, seed=0)


def exact(point):
    """Give the solution to be found."""
    return (1 - point @ point) * np.sin(3 * point[0]) * np.cos(2 * point[1])


def u(point, parameters):
    """Give the network's answer, times a factor that is 0 on the rim."""
    return (1 - point @ point) * net.apply(parameters, point[None])[0, 0]


# %%
# Both functions take one point. `owl.laplacian` differentiates there, `owl.vmap` does that for a
# whole batch, and `owl.compile` makes one native call of the loss, its gradient and Adam's update.


def loss(parameters, points):
    """Measure how badly the equation fails at some points."""
    source = owl.vmap(owl.laplacian(exact))(points)
    laplacians = owl.vmap(owl.laplacian(u), in_axes=(0, None))(points, parameters)
    return np.mean((laplacians - source) ** 2)


optimiser = optimise.Adam(optimise.CosineDecay(0.02, steps=STEPS))


@owl.compile
def step(parameters, state):
    """Draw new points in the disc, and take one step downhill."""
    radius, angle = np.sqrt(owl.maths.uniform(POINTS)), owl.maths.uniform(POINTS, 0, 2 * np.pi)
    points = np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])
    value, gradient = owl.value_and_grad(loss)(parameters, points.astype(np.float32))
    return value, *optimiser.update(parameters, gradient, state)


owl.seed(0)
parameters, state, losses = net.parameters, optimiser.init(net.parameters), []
for _ in range(STEPS):
    value, parameters, state = step(parameters, state)
    losses.append(value)

# %%
# Compare the network with the known solution on a polar grid.

radius, angle = np.meshgrid(np.linspace(0, 1, 40), np.linspace(0, 2 * np.pi, 120))
x, y = radius * np.cos(angle), radius * np.sin(angle)
grid = np.column_stack([x.ravel(), y.ravel()])
solution = owl.vmap(u, in_axes=(0, None))(grid, parameters)
error = solution - owl.vmap(exact)(grid)
print(f"The solution reaches {abs(solution).max():.2f}, and its error {abs(error).max():.1e}")
assert abs(error).max() < 0.01

figure, (*discs, curve) = plt.subplots(ncols=3, figsize=(8, 3.2), layout="constrained")
for disc, title, values in zip(discs, ["the network", "its error"], [solution, error], strict=True):
    limit = abs(values).max()
    colours = disc.contourf(
        x, y, values.reshape(x.shape), 40, cmap="RdBu_r", vmin=-limit, vmax=limit
    )
    figure.colorbar(colours, location="bottom", ticks=plt.MaxNLocator(3), shrink=0.9)
    disc.set(title=title, aspect="equal")
    disc.set_axis_off()
curve.semilogy(losses, linewidth=0.7)
curve.set(title="loss", xlabel="step")
plt.show()
