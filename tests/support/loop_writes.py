"""Random plain loops that read and write arrays in place, through views and moving indices."""

import random

import numpy as np

import owl.numpy

STEPS = 60
_LENGTHS = [2 * STEPS + 9, 1100]  # writes to the longer one are kept pending
_WIDTH = 4


def writing_loop(seed):
    """Give the source of `f(p)`, which returns a number and its arrays."""
    rng = random.Random(seed)

    def pick(*options):
        return rng.choice(options)

    def index():
        moving = pick("t", "t", "t + 1", "t + 3", "2 * t", f"{STEPS} - t", "t // 2", "t % 3")
        return pick(moving, moving, moving, "ORDER[t]", "0", "5", "-9")

    def number():
        i, j = index(), pick(0, -1, "t % 4")
        return pick(
            f"a[{i}]", f"b[{i}]", f"m[{i}, {j}]", f"m[{i}][{j}]", f"m.T[{j}, {i}]", f"v[{j}]"
        )

    def vector():
        i = index()
        return pick(
            *(f"a[{i}:{i} + 4]", f"b[{i}:{i} + 8:2]", f"a[{i}:{i} + 4][::-1]", f"a[PICKS + {i}]"),
            *(f"m[{i}]", f"m[{i}, ::-1]", f"m[{i}:{i} + 4, 1]", f"m[{i}:{i} + 2, :2].ravel()"),
            *("v[:]", "w[...]", "kept[-1][:]"),
        )

    def mixture(part):
        other = pick(part(), number(), "s", "p[0]", "p[1]", "DATA[t]", "t / 50", "frozen[t]")
        return pick(f"np.sin({part()} + {other}) / 2", f"0.4 * {part()} * np.cos({other})", part())

    def statement():
        part = pick(number, vector)
        target = part().replace(".ravel()", ".flat[:]") if part is vector else part()
        line = pick(
            *[f"{target} = {mixture(part)}"] * 3,
            f"{target} {pick('+=', '-=')} 0.1 * np.sin({mixture(part)})",
            f"{target} *= 0.9",
            f"s = 0.5 * s + 0.5 * {mixture(number)}",
            f"w = {mixture(vector)}",
            f"kept.append({mixture(vector)})",
            "v, w = w, v",
            pick("a *= 0.99", "a[1:] = a[:-1]", "a, b = b, a", "m = m * 0.99"),
        )
        return pick(*[""] * 9, "if t % 2: ", "if t > 3: ", "if t != 40: ") + line

    length = pick(*_LENGTHS)
    lines = [
        "def f(p):",
        f"a, m = p[0] * DATA[:{length}], p[1] * DATA[:{_WIDTH * length}].reshape(-1, {_WIDTH})",
        f"b = {pick('np.cos(a)', 'a[::-1]', 'm[:, 2]', 'zeros(len(a))')}",
        f"v, w, s = p[2] * DATA[:4], {pick('a[:4]', 'm[0]', 'zeros(4)')}, p[0]",
        "kept, frozen = [v * 2], a.copy()",
        f"for t in range({STEPS}):",
        *(f"    {statement()}" for _ in range(rng.randrange(2, 7))),
        f"    s = 0.5 * np.sin(s * p[2] + {number()}) + 0.1 * np.sum({vector()})",
        "arrays = [a, b, m.ravel(), v, w, np.concatenate(kept)]",
        "return s + sum(np.sin(x) @ DATA[:len(x)] for x in arrays), arrays",
    ]
    return "\n    ".join(lines)


def function_of(source):
    rng = np.random.default_rng(0)
    names = {"np": np, "zeros": owl.numpy.zeros, "PICKS": np.array([2, 0, 2, 1])}
    names |= {"DATA": rng.uniform(-1, 1, 5000), "ORDER": rng.integers(0, STEPS, STEPS)}
    exec(source, names)
    return names["f"]
