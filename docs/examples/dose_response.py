"""
A curve fit with error bars
===========================

Fit a nonlinear model to measurements. Exact Jacobians drive the fit, give the parameters' standard
errors, and carry those over to the curve.

The data are those of Efron, Hastie, Johnstone and Tibshirani (2004), which scikit-learn ships:
measurements of 442 patients with diabetes, and how far the disease had progressed a year later.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import least_squares
from sklearn.datasets import load_diabetes

import owl

diabetes = load_diabetes(scaled=False)
columns = [diabetes.feature_names.index(name) for name in ("bmi", "bp", "s5")]
measured = diabetes.data[:, columns]
risk_factors = (measured - measured.mean(axis=0)) / measured.std(axis=0)
names = ["floor", "ceiling", "offset", "body mass", "blood pressure", "triglycerides"]


def response(p, factors):
    """Rise from a floor to a ceiling with a weighted sum of the risk factors."""
    floor, ceiling, offset, weights = p[0], p[1], p[2], p[3:]
    return floor + (ceiling - floor) / (1 + np.exp(-(offset + factors @ weights)))


def residuals(p):
    """Compare the model with the data."""
    return response(p, risk_factors) - diabetes.target


# %%
# With J the residuals' Jacobian at the best fit, the parameters' covariance is about σ² (JᵀJ)⁻¹.

jacobian = owl.compile(owl.jacobian(residuals))
fit = least_squares(residuals, [50, 300, 0, 0.1, 0.1, 0.1], jacobian)

slopes = jacobian(fit.x)
variance = 2 * fit.cost / (len(slopes) - len(fit.x))
covariance = variance * np.linalg.inv(slopes.T @ slopes)

print(f"Fitted {len(slopes)} patients with {fit.njev} exact Jacobians")
for name, value, error in zip(names, fit.x, np.sqrt(np.diag(covariance)), strict=True):
    print(f"  {name:<15}{value:8.2f} +/- {error:.2f}")
print(f"The model explains {1 - np.var(fit.fun) / np.var(diabetes.target):.0%} of the variance")

# %%
# A second Jacobian says how uncertain the curve itself is. The means of ten groups of patients show
# whether it has the right shape.

weights = fit.x[3:]
risk = risk_factors @ weights
grid = np.linspace(risk.min(), risk.max(), 100)
curve, rows = owl.value_and_jacobian(response)(fit.x, np.outer(grid, weights / (weights @ weights)))
band = 1.96 * np.sqrt(np.sum(rows @ covariance * rows, axis=1))

groups = np.array_split(np.argsort(risk), 10)
centres = [risk[group].mean() for group in groups]
means = [diabetes.target[group].mean() for group in groups]
bars = [1.96 * diabetes.target[group].std(ddof=1) / np.sqrt(len(group)) for group in groups]

_, axes = plt.subplots(figsize=(7, 4.2), layout="constrained")
axes.plot(risk, diabetes.target, ".", color="0.75", label="patients")
axes.plot(grid, curve, label="fit")
axes.fill_between(grid, curve - band, curve + band, alpha=0.3, zorder=2, label="its 95% band")
axes.errorbar(centres, means, bars, fmt="o", color="C3", capsize=3, label="group means, 95%")
axes.set(xlabel="weighted sum of risk factors", ylabel="progression after a year")
axes.legend()
plt.show()
