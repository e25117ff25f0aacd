"""
Optimal control with sparse derivatives
=======================================

Push a cart so that the pole on it swings up and stands still, with the least effort. In *multiple
shooting*, the state and the force at every knot are all unknowns, and the equations of motion are
constraints. Each of those involves two knots only, so their derivatives are sparse. owl finds the
patterns by itself, and SciPy's ``trust-constr`` does the rest.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import Bounds, NonlinearConstraint, minimize

import owl

CART, POLE, LENGTH, GRAVITY = 1.0, 0.3, 0.5, 9.81  # kg, kg, m and m/s²
KNOTS, DURATION, STRONGEST = 101, 2.0, 9.0  # s and N
START, GOAL = np.zeros(4), np.array([1.0, np.pi, 0, 0])
times, dt = np.linspace(0, DURATION, KNOTS, retstep=True)


def rates(state, force):
    """Give the equations of motion. At an angle of 0, the pole hangs down."""
    _, angle, speed, spin = state
    sin, cos = np.sin(angle), np.cos(angle)
    push = (force + POLE * sin * (LENGTH * spin**2 + GRAVITY * cos)) / (CART + POLE * sin**2)
    return np.stack([speed, spin, push, -(push * cos + GRAVITY * sin) / LENGTH])


def parts(x):
    """Take the unknowns apart into the states, one to a column, and the forces."""
    table = x.reshape(KNOTS, 5).T
    return table[:4], table[4]


def effort(x):
    """Integrate the square of the force."""
    return np.trapezoid(parts(x)[1] ** 2, dx=dt)


def defects(x):
    """Measure how far a Runge-Kutta step misses each next knot, and the ends their marks."""
    states, forces = parts(x)
    y, middle = states[:, :-1], (forces[:-1] + forces[1:]) / 2
    k1 = rates(y, forces[:-1])
    k2 = rates(y + dt / 2 * k1, middle)
    k3 = rates(y + dt / 2 * k2, middle)
    k4 = rates(y + dt * k3, forces[1:])
    gaps = states[:, 1:] - y - dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return np.concatenate([states[:, 0] - START, gaps.T.ravel(), states[:, -1] - GOAL])


# %%
# The solver wants the constraints' Jacobian, and the Hessian of their sum with some multipliers.
# The multipliers are one more argument, so one pattern and one program serve every iteration.

jacobian = owl.sparse_jacobian(defects)
curvature = owl.sparse_hessian(lambda x, multipliers: multipliers @ defects(x))
limits = np.tile([np.inf] * 4 + [STRONGEST], KNOTS)

best = minimize(
    owl.compile(owl.value_and_grad(effort)),
    np.column_stack([np.linspace(START, GOAL, KNOTS), np.zeros(KNOTS)]).ravel(),
    method="trust-constr",
    jac=True,
    hess=owl.sparse_hessian(effort),
    constraints=NonlinearConstraint(defects, 0, 0, jacobian, curvature),
    bounds=Bounds(-limits, limits),
)
matrix = jacobian(best.x)
print(f"The least effort is {best.fun:.2f} N²s, found in {best.nit} iterations")
print(f"The Jacobian has shape {matrix.shape}, and stores {matrix.nnz} entries")
assert best.success
assert best.constr_violation < 1e-8

# %%
# The cart first pumps the pole up, with all the force that it has, and then slips beneath it.

(position, angle, *_), force = parts(best.x)
figure, axes = plt.subplot_mosaic("ss;fj", figsize=(8, 5.5), layout="constrained")
for i in range(0, KNOTS, 3):
    tip = position[i] + LENGTH * np.sin(angle[i]), -LENGTH * np.cos(angle[i])
    colour = plt.cm.viridis(i / KNOTS)
    axes["s"].plot([position[i], tip[0]], [0, tip[1]], "-o", markevery=[1], color=colour)
axes["s"].set(title="the pole, from dark to light", xlabel="m", aspect="equal")
axes["f"].plot(times, force)
axes["f"].set(title="the force", xlabel="s", ylabel="N")
axes["j"].spy(matrix[:28, :35], precision="present", markersize=3)
axes["j"].set(title="a corner of the Jacobian", xticks=[], yticks=[])
plt.show()
