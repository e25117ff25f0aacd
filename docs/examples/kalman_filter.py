"""
A state-space likelihood
========================

A damped oscillator is shaken at random, and only its position is measured, with much noise. A
Kalman filter gives the likelihood of the readings, and its gradient lets SciPy find the period, the
damping and both noises. The readings are simulated, so the answer can be checked.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import minimize

import owl

STEPS = 5000
names = ["period", "decay time", "shaking", "noise"]
truth = np.array([40, 60, 0.2, 1.0])


def transition(period, decay_time):
    """Give the matrix that turns and shrinks the state in one step."""
    cos, sin = np.cos(2 * np.pi / period), np.sin(2 * np.pi / period)
    return np.exp(-1 / decay_time) * (cos * np.eye(2) + sin * np.array([[0, 1], [-1, 0]]))


rng, motion = np.random.default_rng(0), transition(*truth[:2])
kicks = rng.normal(0, truth[2], (STEPS, 2))
_, states = owl.scan(lambda state, kick: (motion @ state + kick, state), np.zeros(2), kicks)
readings = rng.normal(states[:, 0], truth[3])

# %%
# The filter is one `owl.scan`. It carries the mean and the covariance of the state from each
# reading to the next, and leaves behind the reading's cost and its estimate of the position.


def run_filter(period, decay_time, shaking, noise):
    """Give minus the log-likelihood of each reading, and each position's mean and variance."""
    motion = transition(period, decay_time)

    def step(belief, reading):
        mean, covariance = belief
        surprise, variance = reading - mean[0], covariance[0, 0] + noise**2
        cost = (surprise**2 / variance + np.log(2 * np.pi * variance)) / 2
        gain = covariance[0] / variance
        mean, covariance = mean + gain * surprise, covariance - np.outer(gain, covariance[0])
        following = motion @ mean, motion @ covariance @ motion.T + shaking**2 * np.eye(2)
        return following, (cost, mean[0], covariance[0, 0])

    return owl.scan(step, (np.zeros(2), np.eye(2)), readings)[1]


def cost(log_p):
    """Give minus the log-likelihood. Fitting logarithms keeps the parameters positive."""
    return np.sum(run_filter(*np.exp(log_p))[0])


# %%
# The Hessian at the optimum gives the standard errors. It is a second derivative of the same loop.

fast = owl.compile(owl.value_and_grad(cost))
fit = minimize(fast, np.log([20, 10, 0.5, 0.5]), jac=True, method="L-BFGS-B")
found = np.exp(fit.x)
errors = found * np.sqrt(np.diag(np.linalg.inv(owl.hessian(cost)(fit.x))))

for name, value, error, true in zip(names, found, errors, truth, strict=True):
    print(f"{name:<11}{value:8.3f} +/- {error:.3f}   true: {true:g}")
assert fit.success and np.all(abs(found - truth) < 3 * errors)

# %%
# With the fitted parameters, the filter follows the hidden position. About 95% of the true
# positions should lie within two of its standard deviations.

_, position, variance = run_filter(*found)
margin = 2 * np.sqrt(variance)
inside = np.mean(abs(position - states[:, 0]) < margin)
print(f"{inside:.1%} of the true positions lie in the band")
assert 0.93 < inside < 0.97

last = np.arange(STEPS - 300, STEPS)
_, axes = plt.subplots(figsize=(7, 4.2), layout="constrained")
axes.plot(last, readings[last], ".", color="grey", markersize=4, label="readings")
axes.plot(last, states[last, 0], "C1", label="hidden position")
axes.plot(last, position[last], "C0", label="filter, with its band")
axes.fill_between(last, (position - margin)[last], (position + margin)[last], alpha=0.2)
axes.set(xlabel="step", ylabel="position", xlim=(last[0], STEPS), ymargin=0.15)
axes.legend(ncols=3, loc="upper center")
plt.show()
