"""Models with a long loop. `xp.scan` is a library's loop primitive, or else a plain loop."""

from typing import Any

import numpy as np
from models import Model


def kalman_filter(states: int, sensors: int, steps: int) -> Model:
    """Minus the log-likelihood of some readings, in the transition matrix and the noises."""

    def f(xp: Any, p: Any, observe: Any, readings: Any) -> Any:
        variances = xp.exp(p[: states + sensors])
        shaking, noise = xp.diag(variances[:states]), xp.diag(variances[states:])
        move = xp.reshape(p[states + sensors :], (states, states))

        def step(belief: Any, reading: Any) -> tuple[Any, Any]:
            mean, covariance = belief
            error, seen = reading - observe @ mean, observe @ covariance
            expected = seen @ observe.T + noise
            weighted = xp.linalg.solve(expected, error)
            mean = mean + seen.T @ weighted
            covariance = covariance - seen.T @ xp.linalg.solve(expected, seen)
            cost = xp.sum(error * weighted) + xp.linalg.slogdet(expected)[1]
            return (move @ mean, move @ covariance @ move.T + shaking), cost

        _, costs = xp.scan(step, (xp.zeros(states), xp.eye(states)), readings)
        return xp.sum(costs) / 2

    rng = np.random.default_rng(20)
    move = rng.normal(size=(states, states))
    p = np.append(rng.uniform(-1.5, -0.5, states + sensors), 0.95 * move / np.linalg.norm(move, 2))
    data = rng.normal(size=(sensors, states)), rng.normal(size=(steps, sensors))
    return Model(f, (p,), data, is_tiny=True, has_loop=True)


def garch(steps: int) -> Model:
    """Minus the log-likelihood of returns whose variance follows GARCH(1, 1)."""

    def f(xp: Any, p: Any, returns: Any) -> Any:
        drift, floor, reaction, memory = p[0], p[1], p[2], p[3]

        def step(variance: Any, today: Any) -> tuple[Any, Any]:
            square = (today - drift) ** 2
            cost = square / variance + xp.log(variance)
            return floor + reaction * square + memory * variance, cost

        _, costs = xp.scan(step, floor / (1 - reaction - memory), returns)
        return xp.sum(costs) / 2

    p, returns = np.array([0.02, 0.15, 0.08, 0.88]), np.random.default_rng(21).laplace(size=steps)
    return Model(f, (p,), (returns,), is_tiny=True, has_loop=True)


def lotka_volterra(steps: int) -> Model:
    """The misfit of a Runge-Kutta solution at each 100th step, in its start and its rates."""
    h = 25 / steps

    def f(xp: Any, p: Any, log_counts: Any) -> Any:
        birth, predation, death, conversion = p[2], p[3], p[4], p[5]

        def growth(y: Any) -> Any:
            prey, hunters = y[0], y[1]
            changes = prey * (birth - predation * hunters), hunters * (conversion * prey - death)
            return xp.stack(changes)

        def step(y: Any, _: None) -> tuple[Any, Any]:
            a = growth(y)
            b = growth(y + h / 2 * a)
            c = growth(y + h / 2 * b)
            d = growth(y + h * c)
            return y + h / 6 * (a + 2 * b + 2 * c + d), y

        _, path = xp.scan(step, p[:2], None, length=steps)
        return xp.sum((xp.log(path[::100, :]) - log_counts) ** 2)

    log_counts = np.random.default_rng(22).normal(0.5, 0.6, (steps // 100, 2))
    p = np.array([2.0, 1.0, 1.1, 0.6, 1.4, 0.7])
    return Model(f, (p,), (log_counts,), is_tiny=True, has_loop=True)


def wave_inversion(side: int, steps: int) -> Model:
    """The misfit of the sound along a line, in its speed at every point of a square."""

    def f(xp: Any, speed: Any, source: Any, pulse: Any, recorded: Any) -> Any:
        stiffness = (speed / 2) ** 2

        def step(fields: Any, push: Any) -> tuple[Any, Any]:
            earlier, u = fields
            padded = xp.pad(u, 1)
            around = padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]
            later = 2 * u - earlier + stiffness * (around - 4 * u) + push * source
            return (u, later), later[side // 8]

        _, heard = xp.scan(step, (xp.zeros((side, side)),) * 2, pulse)
        return xp.sum((heard - recorded) ** 2)

    rng, phase = np.random.default_rng(23), np.arange(steps) / 8 - 4
    # Tails that fall slowly keep subnormal numbers out of the fields.
    source = 1 / (1 + np.sum((np.indices((side, side)) - side // 2) ** 2, axis=0)) ** 2
    data = source, phase / (1 + phase**2) ** 3, rng.normal(0, 0.05, (steps, side))
    return Model(f, (rng.normal(1, 0.05, (side, side)),), data, has_loop=True)


def lstm(layers: int, width: int, steps: int) -> Model:
    """The cross-entropy of each next row of bits. Weights are diagonal, as in ADBench's LSTM."""

    def f(xp: Any, weights: Any, biases: Any, outer: Any, bits: Any) -> Any:
        gates = [[(weights[i, j], biases[i, j]) for j in range(4)] for i in range(layers)]

        def step(memories: Any, x: Any) -> tuple[Any, Any]:
            updated = []
            for own, (output, cell) in zip(gates, memories, strict=True):
                pairs = zip(own, (x, output, x, output), strict=True)
                keep, write, show, news = (w * given + b for (w, b), given in pairs)
                cell = xp.expit(keep) * cell + xp.expit(write) * xp.tanh(news)
                x = xp.expit(show) * xp.tanh(cell)
                updated.append((x, cell))
            return updated, x

        _, outputs = xp.scan(step, [(xp.zeros(width),) * 2] * layers, outer[0] * bits[:-1])
        scores = outer[1] * outputs + outer[2]
        return xp.sum(bits[1:] * (xp.logsumexp(scores, 1)[:, None] - scores)) / steps

    rng = np.random.default_rng(24)
    parameters = *rng.normal(size=(2, layers, 4, width)), rng.normal(size=(3, width))
    return Model(f, parameters, (rng.random((steps + 1, width)).round(),), has_loop=True)
