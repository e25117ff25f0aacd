"""Fit a nonlinear model to measurements, with exact Jacobians and standard errors.

The data are those of Efron, Hastie, Johnstone and Tibshirani (2004), which scikit-learn ships:
measurements of 442 patients with diabetes, and how far the disease had progressed a year later.
"""

import numpy as np
from scipy.optimize import least_squares
from sklearn.datasets import load_diabetes

import owl

diabetes = load_diabetes(scaled=False)
columns = [diabetes.feature_names.index(name) for name in ("bmi", "bp", "s5")]
measured = diabetes.data[:, columns]
risk_factors = (measured - measured.mean(axis=0)) / measured.std(axis=0)
names = ["floor", "ceiling", "offset", "body mass", "blood pressure", "triglycerides"]


def residuals(p):
    """Compare the data with a response that rises from a floor to a ceiling."""
    floor, ceiling, offset, weights = p[0], p[1], p[2], p[3:]
    response = floor + (ceiling - floor) / (1 + np.exp(-(offset + risk_factors @ weights)))
    return response - diabetes.target


jacobian = owl.compile(owl.jacobian(residuals))
fit = least_squares(residuals, [50, 300, 0, 0.1, 0.1, 0.1], jacobian)

slopes = jacobian(fit.x)
variance = 2 * fit.cost / (len(slopes) - len(fit.x))
errors = np.sqrt(np.diag(variance * np.linalg.inv(slopes.T @ slopes)))

print(f"Fitted {len(slopes)} patients with {fit.njev} exact Jacobians")
for name, value, error in zip(names, fit.x, errors, strict=True):
    print(f"  {name:<15}{value:8.2f} +/- {error:.2f}")
