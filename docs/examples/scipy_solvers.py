"""Give exact derivatives to SciPy's optimisers, root finders and integrators."""

import numpy as np
from scipy import integrate, optimize

import owl


def rosenbrock(x):
    """Have a minimum at (1, ..., 1)."""
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


start, both = np.zeros(5), owl.value_and_grad(rosenbrock)
by_gradient = optimize.minimize(both, start, jac=True, method="BFGS")
by_hessian = optimize.minimize(
    both, start, jac=True, hess=owl.hessian(rosenbrock), method="trust-exact"
)
by_products = optimize.minimize(
    both, start, jac=True, hessp=owl.hessianv(rosenbrock), method="trust-krylov"
)


def decay(t, height, rate):
    """Model a signal."""
    return height * np.exp(-rate * t)


def residuals(p):
    """Compare the model with the signal."""
    return decay(times, *p) - signal


times = np.linspace(0, 4, 20)
signal = decay(times, 2.5, 1.3)
fit = optimize.least_squares(residuals, [1.0, 1.0], jac=owl.jacobian(residuals))

slopes = owl.jacobian(decay, argnums=(1, 2))  # one column for each parameter
curve, _ = optimize.curve_fit(decay, times, signal, jac=lambda *a: np.column_stack(slopes(*a)))


def bratu(u):
    """Discretise u'' + exp(u) = 0, with u = 0 at both ends."""
    return np.diff(np.pad(u, 1), 2) * (len(u) + 1) ** 2 + np.exp(u)


steady = optimize.root(bratu, np.zeros(31), jac=owl.jacobian(bratu))


def robertson(t, y):
    """Give the rates of a stiff chemical reaction."""
    rates = np.zeros_like(y)
    rates[0] = -0.04 * y[0] + 1e4 * y[1] * y[2]
    rates[2] = 3e7 * y[1] ** 2
    rates[1] = -rates[0] - rates[2]
    return rates


jacobian = owl.jacobian(robertson, argnums=1)
reaction = integrate.solve_ivp(robertson, (0, 40), [1, 0, 0], "Radau", jac=jacobian, rtol=1e-6)
