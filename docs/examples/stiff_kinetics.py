"""
Stiff kinetics, with error bars
===============================

Fit the three rate constants of Robertson's reaction, which span nine orders of magnitude. The model
is an ordinary call of ``solve_ivp``. Its Jacobian steers the fit, and then gives the error bars of
the constants and of the curves. The measurements are simulated, so the answer can be checked.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import least_squares

import owl
from owl.scipy.integrate import solve_ivp

NOISE = 0.05
names, truth = ["A -> B", "2B -> B + C", "B + C -> A + C"], np.array([0.04, 3e7, 1e4])


def reaction(t, amounts, k1, k2, k3):
    """Give the rates of change of A, B and C."""
    a, b, c = amounts
    return [k3 * b * c - k1 * a, k1 * a - k3 * b * c - k2 * b**2, k2 * b**2]


def log_amounts(log_rates, times):
    """Start from pure A. Working with logarithms keeps the constants positive."""
    rates, span = tuple(np.exp(log_rates)), (0, times[-1])
    path = solve_ivp(reaction, span, [1, 0, 0], "Radau", times, args=rates, rtol=1e-8, atol=1e-14)
    return np.log(path.y)


# %%
# Each amount is measured with 5% of noise. Nothing is traced here, so this call is SciPy's own.

sampled = np.logspace(-3, 5, 17)
measured = log_amounts(np.log(truth), sampled)
measured += np.random.default_rng(1).normal(0, NOISE, measured.shape)

# %%
# The guess is wrong by factors of up to 30. `owl.compile` turns the solver into native code, and
# the derivatives are held to the same tolerance as the solution.


def residuals(log_rates):
    """Compare the model with the measurements, in units of the noise."""
    return (log_amounts(log_rates, sampled) - measured).ravel() / NOISE


fit = least_squares(
    owl.compile(residuals), np.log([0.5, 1e6, 1e5]), owl.compile(owl.jacobian(residuals))
)
covariance = np.linalg.inv(fit.jac.T @ fit.jac)
errors = np.sqrt(np.diag(covariance))

print(f"chi-squared is {2 * fit.cost:.1f} for {measured.size - len(truth)} degrees of freedom")
for name, value, error, true in zip(names, np.exp(fit.x), errors, truth, strict=True):
    print(f"{name:<16}{value:9.3g} +/- {error:.1%}   true: {true:g}")
assert np.all(abs(fit.x - np.log(truth)) < 3 * errors)

# %%
# The Jacobian at other times carries the constants' covariance over to the curves.

times = np.logspace(-4, 6, 200)
curves, slopes = owl.value_and_jacobian(log_amounts)(fit.x, times)
spread = np.sqrt(np.einsum("sti,ij,stj->st", slopes, covariance, slopes))

_, (top, bottom) = plt.subplots(2, figsize=(7, 5.5), sharex=True, layout="constrained")
for i, (species, scale) in enumerate([("A", 1), ("B, times 20,000", 2e4), ("C", 1)]):
    amounts = scale * np.exp(measured[i])
    top.errorbar(sampled, amounts, NOISE * amounts, fmt=f"C{i}o", markersize=4, label=species)
    top.semilogx(times, scale * np.exp(curves[i]), f"C{i}-")
    bottom.semilogx(times, 100 * spread[i], f"C{i}-")
top.set(ylabel="amount")
top.legend()
bottom.set(xlabel="time", ylabel="standard error of the curve (%)", ylim=0)
plt.show()
