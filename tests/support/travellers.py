"""Loops and branches for the exporters."""

import numpy as np

import owl
from owl import maths as M


def scanned(x, **options):
    def step(carry, row):
        h, count = carry
        return (M.tanh(h * x[0] + row), count + 1), (h * count, row > 0)

    (h, _), (ys, signs) = owl.scan(step, (x[1], 0), x, **options)
    return M.sum(h) + M.sum(ys * signs)


def repeated(x):
    return M.sum(owl.while_loop(lambda y: M.sum(y * y) < 20, lambda y: 1.2 * y + M.sin(x) / 9, x))


def branched(x):
    def step(total, row):
        return total + owl.cond(row[0] > 0, lambda: M.log(row[0]), lambda: repeated(row)), None

    return owl.scan(step, 0.0, x)[0]


LOOPS = {
    "scan": scanned,
    "reverse": lambda x: scanned(x, reverse=True),
    "checkpoint": lambda x: scanned(x, checkpoint=2),
    "no steps": lambda x: M.sum(owl.scan(lambda c, row: (c * row, c), x[0] ** 3, x[:0])[0]),
    "no carry": lambda x: M.sum(owl.scan(lambda _, row: (None, M.sin(row)), None, x)[1]),
    "while": repeated,
    "cond": branched,
    "vmap": lambda x: M.sum(owl.vmap(repeated)(x)),
}
X = np.array([[0.5, -1.0], [-0.3, 0.8], [1.5, 0.2], [-2.0, 0.1], [0.7, 0.7]])
