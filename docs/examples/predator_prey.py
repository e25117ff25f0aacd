"""
The parameters of an ODE
========================

Estimate the rates and the starting populations of a predator-prey model from noisy counts, by
differentiating through a Runge-Kutta loop. The counts are simulated, so the answer can be checked.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

import owl

YEARS, STEPS_PER_YEAR, NOISE = 20, 5, 0.15
names = ["birth", "predation", "death", "conversion", "prey at 0", "predators at 0"]
truth = np.array([0.55, 0.028, 0.8, 0.024, 33, 6])


def growth(y, p):
    """Give the Lotka-Volterra rates of change of the prey and the predators."""
    return y * np.stack([p[0] - p[1] * y[1], p[3] * y[0] - p[2]])


def simulate(p):
    """Integrate by the classical Runge-Kutta method, and keep every step."""
    h, path = 1 / STEPS_PER_YEAR, [p[4:]]
    for _ in range(YEARS * STEPS_PER_YEAR):
        y = path[-1]
        a = growth(y, p)
        b = growth(y + h / 2 * a, p)
        c = growth(y + h / 2 * b, p)
        d = growth(y + h * c, p)
        path.append(y + h / 6 * (a + 2 * b + 2 * c + d))
    return np.stack(path)


# %%
# The data come from another integrator, SciPy's, with 15% of noise on each yearly count.

years = np.arange(YEARS + 1)
exact = solve_ivp(lambda _, y: growth(y, truth), (0, YEARS), truth[4:], t_eval=years, rtol=1e-10)
counts = exact.y.T * np.random.default_rng(0).lognormal(0, NOISE, (len(years), 2))

# %%
# Fitting the parameters' logarithms keeps them positive. `owl.compile` rolls the plain loop into a
# :doc:`native one </loops>` on the Jacobian's first call. As with any oscillating model, the guess
# must have roughly the right period, or the fit ends in a local minimum.


def residuals(log_p):
    """Compare the model with the counts, in units of the noise."""
    return np.log(simulate(np.exp(log_p))[::STEPS_PER_YEAR] / counts).ravel() / NOISE


guess = np.array([0.7, 0.04, 0.7, 0.02, *counts[0]])
fit = least_squares(residuals, np.log(guess), owl.compile(owl.jacobian(residuals)))
found = np.exp(fit.x)
errors = found * np.sqrt(np.diag(np.linalg.inv(fit.jac.T @ fit.jac)))

print(f"chi-squared is {2 * fit.cost:.1f} for {counts.size - len(found)} degrees of freedom")
for name, value, error, true in zip(names, found, errors, truth, strict=True):
    print(f"{name:<15}{value:8.4f} +/- {error:.4f}   true: {true:g}")
assert np.all(abs(found - truth) < 3 * errors)

# %%

times = np.linspace(0, YEARS, YEARS * STEPS_PER_YEAR + 1)
_, axes = plt.subplots(figsize=(7, 4.2), layout="constrained")
for i, species in enumerate(["prey", "predators"]):
    axes.plot(years, counts[:, i], f"C{i}o", label=f"{species}, counted")
    axes.plot(times, simulate(found)[:, i], f"C{i}-", label="fit")
    axes.plot(times, simulate(guess)[:, i], f"C{i}:", alpha=0.6, label="first guess")
axes.set(xlabel="year", ylabel="population", xticks=years[::5], ylim=(0, 105))
axes.legend(ncols=2, loc="upper center")
plt.show()
