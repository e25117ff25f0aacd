"""The errors of the vectorised functions, in units in the last place, over their whole ranges."""

import mpmath
import numpy as np
from scipy import special

# These have the same names in NumPy and mpmath.
STANDARD = """acos acosh asin asinh atan atan2 atanh cos cosh exp expm1 hypot log log10 log1p sin
sinh sqrt tan tanh""".split()
BINARY = ("atan2", "hypot", "pow")
# Open intervals, for the functions that don't take every number.
DOMAINS = {
    **dict.fromkeys(["sqrt", "log", "log2", "log10"], (0, np.inf)),
    **dict.fromkeys(["asin", "acos", "atanh"], (-1, 1)),
    "log1p": (-1, np.inf),
    "acosh": (1, np.inf),
}

# Each formula takes its functions from NumPy or from mpmath.
FORMULAS = {
    name: lambda lib, *operands, name=name: getattr(lib, name)(*operands) for name in STANDARD
} | {
    "log2": lambda lib, x: np.log2(x) if lib is np else lib.log(x, 2),
    "scipy_erf": lambda lib, x: special.erf(x.astype(float)) if lib is np else lib.erf(x),
    "sech_squared": lambda lib, x: lib.cosh(x) ** -2,
    "sigmoid": lambda lib, x: lib.exp((x - abs(x)) / 2) / (1 + lib.exp(-abs(x))),
    "softplus": lambda lib, x: x / 2 + abs(x) / 2 + lib.log1p(lib.exp(-abs(x))),
    "pow": lambda lib, x, y: x**y,
}


def operands_for(name, dtype, count, rng):
    """`count` finite inputs of each kind that is ordinary, or hard for some function."""
    info = np.finfo(dtype)
    reach = 1.05 * -np.log(float(info.smallest_subnormal))

    def either_sign(sizes):
        return sizes * rng.choice([-1, 1], count)

    def up_to(limit):
        return rng.uniform(-limit, limit, count)

    any_size = np.ldexp(
        1.5 + up_to(0.49), rng.integers(info.minexp - info.nmant, info.maxexp, count)
    )
    small = either_sign(2 ** rng.uniform(-info.nmant - 2, 0, count))
    if name == "pow":
        x = np.concatenate([any_size, 1 + small / 2, 1 + up_to(0.5), 1 + up_to(0.1)]).astype(dtype)
        x = x[x != 1]
        y = rng.uniform(-reach, reach, x.size) / np.log(x.astype(float))  # results of any size
        x = np.concatenate([x, 4 + up_to(3.9), up_to(20)])
        y = np.concatenate([y, up_to(5), np.round(up_to(20))])
        return x.astype(dtype), y.astype(dtype)
    if name in BINARY:
        x = np.concatenate([either_sign(any_size), either_sign(any_size), up_to(10), up_to(1)])
        y = np.concatenate([rng.permutation(any_size), any_size * up_to(1), up_to(10), small])
        pairs = rng.permuted([x, y], axis=0).astype(dtype)
        return tuple(pairs[:, pairs.all(axis=0)])  # mpmath has no signed zeros
    kinds = [either_sign(any_size), small, up_to(1), up_to(10), up_to(reach)]
    if name in ("sin", "cos", "tan"):
        angles = either_sign(10 ** rng.uniform(0, 13 if dtype == np.float64 else 6, count))
        kinds += [angles, np.round(angles) * np.pi / 2]
    if name in DOMAINS:
        kinds += [1 + small, small - 1, 1 + up_to(1)]
    x = np.concatenate(kinds).astype(dtype)
    low, high = DOMAINS.get(name, (-np.inf, np.inf))
    return (x[(low < x) & (x < high)],)


def worst_error(name, operands, results, confirmed=50):
    """The largest error and its operands. A wider float finds the worst few; mpmath rates them."""
    info = np.finfo(results.dtype)
    wide = np.float64 if results.dtype == np.float32 else np.longdouble
    with np.errstate(all="ignore"):
        expected = FORMULAS[name](np, *(x.astype(wide) for x in operands))
        nearest = expected.astype(results.dtype)
        sizes = np.clip(np.abs(expected), info.tiny, info.max)
        ulps = np.ldexp(wide(info.eps), np.frexp(sizes)[1] - 1)
        errors = np.abs(results - expected) / ulps
    errors[np.isinf(results) & (results == nearest)] = 0
    errors[np.isnan(errors)] = np.inf

    def exact_error(i):
        at = tuple(float(x[i]) for x in operands)
        if errors[i] == np.inf:
            return np.inf, at
        exact = FORMULAS[name](mpmath, *map(mpmath.mpf, at))
        return float(abs(float(results[i]) - exact) / float(ulps[i])), at

    with mpmath.workprec(120):
        return max(map(exact_error, np.argpartition(errors, -confirmed)[-confirmed:]))
