"""Each special function in mpmath, with arguments from all over its range."""

import math

import mpmath as mp
import numpy as np
from scipy import special


def signed(*sizes):
    return [*sizes, *(-x for x in sizes)]


SMALL = [1e-30, 1e-9, 1e-3, 0.07, 0.45]
MIDDLE = [0.9, 1.0, 2.0, 3.3, 9.5, 10.5, 14.5, 26.0]
LARGE = [59.0, 61.0, 300.0, 705.0, 1e4, 1e8, 1e15, 1e30, 1e100]
POSITIVE = SMALL + MIDDLE + LARGE
LINE = [0.0, *signed(*POSITIVE)]
WAVES = [x for x in LINE if abs(x) <= 1e8]  # further out, rounding x moves them by a whole turn
UNIT = [1e-100, *SMALL, 0.5, 0.8, 1 - 1e-3, 1 - 1e-6, 1 - 1e-12]
POLES = [-1 + 1e-9, -1 - 1e-6, -2 + 1e-12, -0.5, -3.5, -20 + 1e-7, -20.3, -150.5]
GAMMA = POSITIVE + POLES + [-1e-9, -1e6 - 0.25, -1e12 - 0.25]
ZEROS = [0.0, -1.0, -2.0, -20.0]
ORDERS = [0.0, 1.0, 2.0, 0.5, -1.5, 7.3, 40.0]
SHAPES = [1e-3, 0.5, 1.0, 2.0, 3.0, 40.5, 2e3]
RADII = [x for x in POSITIVE if x <= 1e8]


def erfcx(x):
    if abs(x) > 1e3 and mp.re(x) > 0:
        return mp.hyperu(0.5, 0.5, x * x) / mp.sqrt(mp.pi)
    return mp.exp(x * x) * mp.erfc(x)


def wofz(z):
    return erfcx(-1j * z)


def log_ndtr(x):
    if x > 0:
        return mp.log1p(-mp.ncdf(-x))
    return mp.log(erfcx(-x / mp.sqrt(2)) / 2) - x * x / 2


def boxcox(logarithm, power):
    return mp.expm1(power * logarithm) / power if power else logarithm


def voigt_profile(x, sigma, gamma):
    if not sigma:
        return gamma / (x * x + gamma * gamma) / mp.pi
    sigma = abs(sigma)
    return mp.re(wofz((x + 1j * gamma) / (mp.sqrt(2) * sigma))) / (mp.sqrt(2 * mp.pi) * sigma)


def spherical(cylindrical):
    return lambda n, x: mp.sqrt(mp.pi / (2 * x)) * cylindrical(n + 0.5, x)


def gamma_density(a, x):
    return x ** (a - 1) * mp.exp(-x - mp.loggamma(a))


def beta_density(a, b, x):
    return x ** (a - 1) * (1 - x) ** (b - 1) / mp.beta(a, b)


def student_density(df, t):
    return (1 + t * t / df) ** (-(df + 1) / 2) / (mp.sqrt(df) * mp.beta(df / 2, 0.5))


def grid(*axes):
    return [tuple(map(float, x)) for x in np.reshape(np.meshgrid(*axes), (len(axes), -1)).T]


def about_the_mean(shapes):
    return [(a, a + k * math.sqrt(a)) for a in shapes for k in (-6, -0.7, 0.3, 9)]


GAMMA_POINTS = grid(SHAPES, POSITIVE) + about_the_mean([999.0, 1001.0, 1e6, 1e12])
GAMMA_POINTS += [(1.0, 0.0), (2.0, 0.0), (3.0, 0.0)]
BETA_POINTS = grid(SHAPES[:-1], SHAPES[:-1], UNIT[1:])
BETA_POINTS += [(1e10, 3e10, 0.250001), (2.0, 1e12, 2e-12), (2.0, 3.0, 0.0), (3.0, 2.0, 1.0)]
POCH_PAIRS = grid([1e-9, 0.2, 0.3, 4.0, 1e4, 1e15, -0.4, -7.3, -3 + 1e-9], [1e-9, 0.5, 2, 9, -2.55])
POCH_PAIRS += [(0.0, 2.0), (-3.0, 5.5), (-3.0, 0.5)]
BINOM_PAIRS = grid([0.0, 0.5, 3.0, 60.0, 1e5, 1e15, -2.5], [0.0, 1e-9, 0.7, 2.0, 5.0, -1.0, -3.3])
BINOM_PAIRS += [(1000.0, 499.0), (0.5, 400.0), (-2 + 1e-6, 3.0)]
BETA_PAIRS = grid([1e-3, 0.5, 3.0, 200.0, 1e8, 1e15, -0.3, -2.6], [1e-9, 0.45, 3.0, 1e4, 1e15])
POWERS = [0.0, 1e-12, -1e-4, 0.3, 1.0, 2.0, -2.5]
DEGREES = [0, 1, 2, 7, 60]
NODES = [0.0, -1.0, 1e-9, 0.3, 0.9999, -0.999, 1.5, -40.0]

# name: (the function in mpmath, how many leading arguments have no slope, the points)
FUNCTIONS = {
    "erf": (mp.erf, 0, grid([x for x in LINE if abs(x) < 11])),
    "erfc": (mp.erfc, 0, grid([x for x in LINE if -12 < x < 1e4])),
    "erfi": (mp.erfi, 0, grid([x for x in LINE if abs(x) < 27])),
    "ndtr": (mp.ncdf, 0, grid([x for x in LINE if -1e4 < x < 15])),
    "erfcx": (erfcx, 0, grid([x for x in LINE if x > -27])),
    "dawsn": (lambda x: x * mp.hyp1f1(1, 1.5, -x * x), 0, grid(LINE)),
    "log_ndtr": (log_ndtr, 0, grid([x for x in LINE if x < 1e4])),
    "erfinv": (mp.erfinv, 0, grid(signed(*UNIT))),
    "erfcinv": (lambda p: mp.erfinv(1 - p), 0, grid([*UNIT[1:], 1.5, 2 - 1e-9])),
    "ndtri": (lambda p: mp.sqrt(2) * mp.erfinv(2 * p - 1), 0, grid(UNIT[1:])),
    "voigt_profile": (
        voigt_profile,
        0,
        grid([0.0, 0.3, -5.0, 14.0, 15.0, 1e4], [1e-6, 1.0, 50.0], [1e-9, 0.5, 1e3]),
    ),
    "expit": (lambda x: 1 / (1 + mp.exp(-x)), 0, grid([x for x in LINE if -1e4 < x < 100])),
    "log_expit": (lambda x: -mp.log1p(mp.exp(-x)), 0, grid([x for x in LINE if -99 < x < 1e4])),
    "logit": (lambda p: mp.log(p / (1 - p)), 0, grid(UNIT)),
    "exprel": (lambda x: mp.hyp1f1(1, 2, x), 0, grid([x for x in LINE if x < 1e3])),
    "cosm1": (lambda x: -2 * mp.sin(x / 2) ** 2, 0, grid(WAVES)),
    "exp10": (lambda x: 10**x, 0, grid([x for x in LINE if abs(x) < 301])),
    "entr": (lambda x: -x * mp.log(x), 0, grid(POSITIVE)),
    "xlogy": (lambda a, b: a * mp.log(b), 0, grid([0.0, -2.0, 1e-9], POSITIVE)),
    "xlog1py": (lambda a, b: a * mp.log1p(b), 0, grid([0.0, 2.0], [*POSITIVE, -1 + 1e-9])),
    "rel_entr": (lambda a, b: a * mp.log(a / b), 0, grid([1e-30, 1, 1e30], [1e-30, 0.7, 1e30])),
    "kl_div": (
        lambda a, b: a * mp.log(a / b) - a + b,
        0,
        grid([1e-30, 3, 3 + 1e-11, 1e20], [1e-20, 0.7, 3, 1e30]),
    ),
    "boxcox": (lambda x, p: boxcox(mp.log(x), p), 0, grid([*POSITIVE[::2], 1 + 1e-9], POWERS)),
    "boxcox1p": (lambda x, p: boxcox(mp.log1p(x), p), 0, grid([*POSITIVE[::2], -0.99], POWERS)),
    "pseudo_huber": (
        lambda d, r: r * r / (1 + mp.sqrt(1 + (r / d) ** 2)),
        0,
        grid([1e-3, 1.0, 1e4], [0.0, 1e-9, 0.3, -2.0, 1e5, -1e12]),
    ),
    "gamma": (mp.gamma, 0, grid([x for x in GAMMA if abs(x) < 171])),
    "gammaln": (lambda x: mp.re(mp.loggamma(x)), 0, grid(GAMMA)),
    "loggamma": (mp.loggamma, 0, grid(POSITIVE)),
    "rgamma": (mp.rgamma, 0, grid([x for x in GAMMA + ZEROS if abs(x) < 171])),
    "psi": (lambda x: mp.psi(0, x), 0, grid([x for x in GAMMA if x > -1e3])),
    "polygamma": (lambda n, x: mp.psi(int(n), x), 1, grid([1, 2], POSITIVE[1:-2:2] + POLES[:5])),
    "zeta": (mp.zeta, 1, grid([1.5, 4.0], [1e-9, 0.45, 3.3, 1e4, 1e9])),
    "beta": (mp.beta, 0, BETA_PAIRS),
    "betaln": (lambda a, b: mp.log(abs(mp.beta(a, b))), 0, BETA_PAIRS),
    "poch": (mp.rf, 0, POCH_PAIRS),
    "binom": (mp.binomial, 0, BINOM_PAIRS),
    "exp1": (mp.e1, 0, grid([x for x in POSITIVE if x < 1e3])),
    "expi": (mp.ei, 0, grid([x for x in LINE if 0 < abs(x) < 1e3] + [712.0])),
    "lambertw": (mp.lambertw, 0, grid([*POSITIVE, 0.0, -0.3])),
    "ellipk": (mp.ellipk, 0, grid([0.0, *UNIT[1:], *(-x for x in POSITIVE)])),
    "ellipe": (mp.ellipe, 0, grid([0.0, *UNIT[1:], *(-x for x in POSITIVE)])),
    "hyp1f1": (mp.hyp1f1, 2, grid([0.5, -3.0, 2.0], [1.5, 3.0], [0.0, 1e-9, 2.0, -30, 300, -1e8])),
    "hyp2f1": (mp.hyp2f1, 3, grid([0.5, -2.0], [1.2], [2.5], [0.0, 0.3, 0.999, -3.0, -1e6])),
    "sici 0": (mp.si, 0, grid(WAVES)),
    "sici 1": (mp.ci, 0, grid(RADII)),
    "fresnel 0": (mp.fresnels, 0, grid([*WAVES, 12345678.9])),
    "fresnel 1": (mp.fresnelc, 0, grid([*WAVES, 12345678.9])),
    **{
        f"airy {i}": (f, 0, grid([x for x in LINE if -400 < x < 100]))
        for i, f in enumerate(
            [mp.airyai, lambda x: mp.airyai(x, 1), mp.airybi, lambda x: mp.airybi(x, 1)]
        )
    },
    "eval_chebyt": (mp.chebyt, 1, grid(DEGREES, NODES)),
    "eval_chebyu": (mp.chebyu, 1, grid(DEGREES, NODES)),
    "eval_legendre": (mp.legendre, 1, grid(DEGREES, NODES)),
    "eval_hermite": (mp.hermite, 1, grid(DEGREES, NODES)),
    "eval_laguerre": (lambda n, x: mp.laguerre(n, 0, x), 1, grid(DEGREES, NODES)),
    "eval_genlaguerre": (mp.laguerre, 1, grid([2, 7], [-0.5, 3.0], NODES)),
    "eval_gegenbauer": (mp.gegenbauer, 1, grid([2, 7], [1e-3, 3.0], NODES[1:])),
}

_CYLINDRICAL = {
    "j": (mp.besselj, RADII),
    "y": (mp.bessely, RADII),
    "i": (mp.besseli, [x for x in POSITIVE if x < 1e3]),
    "k": (mp.besselk, [x for x in POSITIVE if x < 1e3]),
    "ie": (lambda v, x: mp.besseli(v, x) * mp.exp(-abs(x)), RADII),
    "ke": (lambda v, x: mp.besselk(v, x) * mp.exp(x), RADII),
}
for _kind, (_f, _radii) in _CYLINDRICAL.items():
    _letter, _scaled = _kind[0], _kind[1:]
    FUNCTIONS[f"{_letter}v{_scaled}"] = (_f, 1, grid(ORDERS, _radii[1:]))
    _radii = POSITIVE if _scaled else _radii
    for _order in (0, 1):
        FUNCTIONS[f"{_letter}{_order}{_scaled}"] = (
            lambda x, f=_f, v=_order: f(v, x),
            0,
            grid(signed(*_radii) if _letter in "ji" else _radii),
        )
    if not _scaled:
        FUNCTIONS[f"spherical_{_letter}n"] = (spherical(_f), 1, grid([0, 1, 5], _radii[1:]))
FUNCTIONS["ive"][2].extend([(1000.0, 3e5), (300.0, 200.0), (-100.5, 150.0)])
FUNCTIONS["yn"] = (mp.bessely, 1, grid([0, 3], RADII[1:-1]))
FUNCTIONS["kn"] = (mp.besselk, 1, grid([0, 3], RADII[1:-3]))

# The integrals of densities. name: (the slope in the last argument, the points)
INTEGRALS = {
    "gammainc": (gamma_density, GAMMA_POINTS),
    "gammaincc": (lambda a, x: -gamma_density(a, x), GAMMA_POINTS),
    "chdtr": (lambda df, x: gamma_density(df / 2, x / 2) / 2, GAMMA_POINTS[:-3]),
    "chdtrc": (lambda df, x: -gamma_density(df / 2, x / 2) / 2, GAMMA_POINTS[:-3]),
    "pdtr": (lambda k, m: -gamma_density(mp.floor(k) + 1, m), GAMMA_POINTS),
    "pdtrc": (lambda k, m: gamma_density(mp.floor(k) + 1, m), GAMMA_POINTS),
    "betainc": (beta_density, BETA_POINTS),
    "betaincc": (lambda a, b, x: -beta_density(a, b, x), BETA_POINTS),
    "stdtr": (student_density, grid([0.1, 1.0, 5.0, 1e6, 1e15], LINE)),
}


def _inverse(name, density):
    def slopes(*args):
        *shapes, p = args
        x = mp.mpf(getattr(special, name)(*map(float, args)))
        if name == "betaincinv" and x > 0.999:
            x = 1 - mp.mpf(special.betainccinv(*map(float, shapes[::-1]), float(p)))
        height = density(*shapes, x)
        step = min(abs(x), abs(1 - x)) * mp.mpf(1e-20) or None
        return 1 / height, -mp.diff(lambda t: density(*shapes, t), x, h=step) / height**3

    return slopes


# Their inverses. name: (the first two derivatives in the last argument, the points)
INVERSES = {
    name: (_inverse(name, INTEGRALS[integral][0]), points)
    for name, integral, points in [
        ("gammaincinv", "gammainc", grid([0.5, 3.0, 2e3, 1e9], UNIT[1:])),
        ("gammainccinv", "gammaincc", grid([0.5, 3.0, 2e3, 1e9], UNIT[1:])),
        ("betaincinv", "betainc", grid([0.5, 3.0, 2e3], [0.4, 2.0, 50.0], UNIT[2:])),
        ("stdtrit", "stdtr", grid([1.0, 5.0, 1e9], [*UNIT[1:6], *UNIT[7:]])),
    ]
}
