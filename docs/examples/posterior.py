"""
A Bayesian model on a data frame
================================

Sample a posterior by Hamiltonian Monte Carlo, which needs the gradient of its log density. The
model is written with pandas and ``scipy.stats``, and `owl.adapt` differentiates it as it stands.

The data are those of Efron, Hastie, Johnstone and Tibshirani (2004), which scikit-learn ships:
measurements of 442 patients with diabetes, and how far the disease had progressed a year later.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import optimize, stats
from sklearn.datasets import load_diabetes

import owl

patients = load_diabetes(as_frame=True, scaled=False).frame
patients = (patients - patients.mean()) / patients.std()
factors = ["age", "sex", "bmi", "bp", "s3", "s5"]


def log_posterior(theta):
    """Regress with Student's t for the noise. The weights share a prior whose scale is unknown."""
    offset, weights, (noise, spread, tails) = theta[0], theta[1:-3], np.exp(theta[-3:])
    residuals = patients.target - offset - patients[factors] @ weights
    prior = stats.norm.logpdf(weights, 0, spread).sum() + stats.norm.logpdf(offset)
    prior += stats.norm.logpdf(theta[-3:], loc=[0, -1, 2.5]).sum()
    return stats.t.logpdf(residuals, tails, scale=noise).sum() + prior


# %%
# The mode is a good place to start. The Hessian there gives coordinates in which the posterior is
# nearly round, so that one step size suits all directions.

model = owl.adapt(log_posterior)
energy = owl.compile(owl.value_and_grad(lambda theta: -model(theta)))
mode = optimize.minimize(energy, np.zeros(len(factors) + 4), jac=True).x
basis = np.linalg.cholesky(np.linalg.inv(-owl.hessian(model)(mode)))

# %%
# Each proposal gives the parameters a random momentum, and follows the motion by leapfrog steps.


def sample(theta, count, rng):
    """Give draws from the posterior, and the share of proposals that were accepted."""
    draws, accepted, here = [], 0, energy(theta)
    for _ in range(count):
        step, momentum = rng.uniform(0.15, 0.35), rng.standard_normal(theta.size)
        before, proposal, there = here[0] + momentum @ momentum / 2, theta, here
        for _ in range(8):
            momentum = momentum - step / 2 * there[1] @ basis
            proposal = proposal + step * basis @ momentum
            there = energy(proposal)
            momentum = momentum - step / 2 * there[1] @ basis
        if np.log(rng.random()) < before - there[0] - momentum @ momentum / 2:
            theta, here, accepted = proposal, there, accepted + 1
        draws.append(theta)
    return np.array(draws), accepted / count


draws, rate = sample(mode, 2000, np.random.default_rng(0))
weights = pd.DataFrame(draws[200:, 1:-3], columns=factors)
print(f"Accepted {rate:.0%} of the proposals")
print(weights.describe(percentiles=[0.025, 0.975]).loc[["mean", "2.5%", "97.5%"]].round(2))

_, axes = plt.subplots(figsize=(7, 3.6), layout="constrained")
axes.violinplot(weights, showmedians=True, showextrema=False)
axes.axhline(0, color="0.6", linewidth=1)
axes.set_xticks(
    range(1, len(factors) + 1), ["age", "sex", "body mass", "pressure", "HDL", "triglycerides"]
)
axes.set(ylabel="weight, in standard deviations")
plt.show()
