"""Write owl/_core/vector/coefficients.h: the polynomials and tables of the elementary functions.

Needs mpmath.
"""

import textwrap
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from pathlib import Path

from mpmath import mp, mpf
from numpy.polynomial.polynomial import polyval

mp.prec = 200
HEADER = Path(__file__).parents[1] / "owl/_core/vector/coefficients.h"
PREFACE = """\
/* Written by scripts/fit_coefficients.py. Each polynomial has the least worst relative error on
 * its interval, by Remez's exchange. Its coefficients are rounded one at a time from the lowest,
 * and the rest are fitted again. */
#ifndef OWL_COEFFICIENTS_H
#define OWL_COEFFICIENTS_H

#include "vector.h"
"""
Function = Callable[[mpf], mpf]


def rounded(x: mpf, digits: int, rounding: str = "n") -> mpf:
    """To so many bits: to the nearest, or with "d" towards zero."""
    return mp.fadd(x, 0, prec=digits, rounding=rounding)


def remez(points: list[tuple[mpf, mpf, mpf]], terms: int) -> list[mpf]:
    """The polynomial p with the least worst (p(x) - y) * weight over points (x, y, weight)."""
    nodes = [points[(2 * i + 1) * len(points) // (2 * terms + 3)] for i in range(terms + 1)]
    while True:
        rows = [
            [x**power for power in range(terms)] + [(-1) ** i / weight]
            for i, (x, _, weight) in enumerate(nodes)
        ]
        *coefficients, level = mp.lu_solve(rows, [y for _, y, _ in nodes])
        errors = [((polyval(p[0], coefficients) - p[1]) * p[2], p) for p in points]
        large = [error for error in errors if abs(error[0]) > 0.999999 * abs(level)]
        runs = groupby(large, lambda error: error[0] > 0)
        peaks = [max((abs(error), point) for error, point in run) for _, run in runs]
        if max(peaks)[0] < 1.001 * abs(level):
            return coefficients
        while len(peaks) > terms + 1:
            peaks.pop(0 if peaks[0] < peaks[-1] else -1)
        nodes = [point for _, point in peaks]


def fit(
    f: Function, weight: Function, interval: tuple[mpf, mpf], terms: int, digits: int
) -> list[mpf]:
    """Coefficients of `digits` bits. `weight` turns an error in f into the result's."""
    low, high = interval
    grid = [low + (high - low) * mp.sin(mp.pi * (i + 0.5) / 600) ** 2 for i in range(300)]
    points, coefficients = [(x, f(x), abs(weight(x))) for x in grid], []
    for remaining in range(terms, 0, -1):
        coefficients.append(rounded(remez(points, remaining)[0], digits))
        points = [(x, (y - coefficients[-1]) / x, w * abs(x)) for x, y, w in points]
    return coefficients


def in_parts(x: mpf, widths: list[int]) -> list[mpf]:
    """Positive numbers of so many bits each that add up to x."""
    parts: list[mpf] = []
    for width in widths:
        parts.append(rounded(x - sum(parts), width, "d"))
    return parts


def short_inverse(twentieths: int) -> mpf:
    """An inverse so short that m * inverse - 1 is exact for each m that rounds to this."""
    ends = [min(max(mpf(twentieths + side) / 20, 0.75), 1.5) for side in (-0.501, 0.501)]
    for grain, reach in ((32, mpf(1) / 32), (16, mpf(1) / 16)):
        steps = grain if twentieths < 20 else 2 * grain  # below 1, m has another binary place
        inverse = mp.nint(steps * 2 / sum(ends)) / steps
        if all(abs(m * inverse - 1) < reach for m in ends):
            return inverse
    raise ArithmeticError(f"{twentieths} / 20 has no short inverse")


def arrays(digits: int) -> Iterator[tuple[str, str, list[mpf]]]:
    """Each array's name, meaning and numbers, for floats of so many bits of precision."""

    def by_type(for_float32: int, for_float64: int) -> int:
        return for_float32 if digits == 24 else for_float64

    fitted = partial(fit, digits=digits)

    for name, parts, terms in (("EXP", 2, by_type(5, 10)), ("SHORT_EXP", 32, by_type(2, 5))):
        reach = 1.001 * mp.ln2 / parts
        size = mp.expm1 if name == "EXP" else mp.exp  # the first serves expm1 too
        series = fitted(
            lambda r: (mp.expm1(r) - r) / r**2,
            lambda r, size=size: r**2 / size(r),
            (-reach, reach),
            terms,
        )
        yield f"{name}_SERIES", f"(exp(r) - 1 - r) / r^2, for |r| up to log(2) / {parts}", series
    powers = [mpf(2) ** (mpf(j) / 16) for j in range(16)]
    yield "POWER_HEADS", "2^(j / 16)", powers
    yield "POWER_TAILS", "what those lack, as a share", [p / rounded(p, digits) - 1 for p in powers]

    series = fitted(
        lambda z: (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z,
        lambda z: z,
        (0, 1 / 25),
        by_type(3, 7),
    )
    yield "ATANH_SERIES", "(2 atanh(s) - 2s) / s^3 in s^2, for |s| up to 1/5", series
    parts = in_parts(mp.log10(2), [by_type(16, 42), digits])
    yield "LOG10_2", "log10(2) in parts, the first with exact products with exponents", parts
    inverses = [short_inverse(j) for j in sorted(range(15, 31), key=lambda j: j % 16)]
    grain = mpf(2) ** -by_type(16, 42)  # so that adding a multiple of LOG_2_HEAD is exact
    heads = [mp.nint(-mp.log(inverse) / grain) * grain for inverse in inverses]
    yield "INVERSES", "at j mod 16 for j from 15 to 30, a short number near 20 / j", inverses
    yield "LOG_HEADS", "minus their logarithms, cut short", heads
    tails = [-mp.log(inverse) - head for inverse, head in zip(inverses, heads, strict=True)]
    yield "LOG_TAILS", "what those lack", tails
    series = fitted(
        lambda r: (mp.log1p(r) - r + r**2 / 2) / r**3,
        lambda r: r**2,
        (-0.032, 0.041),
        by_type(4, 9),
    )
    yield "LOG_SERIES", "(log(1 + r) - r + r^2 / 2) / r^3, for r from -0.032 to 0.041", series

    # The quadrant is found only roughly.
    eighth_turn = (0, (by_type(1.006, 1.001) * mp.pi / 4) ** 2)
    for name, formula, f in (("SINE", "sin(r) / r", mp.sinc), ("COSINE", "cos(r)", mp.cos)):
        series = fitted(
            lambda z, f=f: (f(mp.sqrt(z)) - 1) / z,
            lambda z, f=f: z / f(mp.sqrt(z)),
            eighth_turn,
            by_type(3, 6),
        )
        yield f"{name}_SERIES", f"({formula} - 1) / r^2 in r^2, for |r| up to pi / 4", series
    series = fitted(
        lambda z: (mp.sqrt(z) * mp.cot(mp.sqrt(z)) - 1) / z,
        lambda z: z * mp.tan(mp.sqrt(z)) / mp.sqrt(z),
        eighth_turn,
        by_type(4, 9),
    )
    yield "COTANGENT_SERIES", "(r cot(r) - 1) / r^2 in r^2, for |r| up to pi / 4", series
    for name, f, reach, terms in (
        ("asin", mp.asin, 0.5, by_type(5, 12)),
        ("atan", mp.atan, 1, by_type(8, 20)),
    ):
        series = fitted(
            lambda z, f=f: (f(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
            lambda z, f=f: z * mp.sqrt(z) / f(mp.sqrt(z)),
            (0, reach**2),
            terms,
        )
        meaning = f"({name}(s) - s) / s^3 in s^2, for |s| up to {reach}"
        yield f"{name.upper()}_SERIES", meaning, series
    reach = by_type(4, 6)
    series = fitted(
        lambda s: -mp.log(mp.erfc(s)) / s,
        lambda s: s * mp.erfc(s) / mp.erf(s),
        (0, reach),
        by_type(9, 24),
    )
    yield "ERF_SERIES", f"-log(erfc(s)) / s, for s from 0 to {reach}", series
    yield "HALF_PI", "pi / 2 in parts", in_parts(mp.pi / 2, [digits] * 3)
    widths = [by_type(12, 33)] * by_type(4, 3) + [digits]
    yield (
        "HALF_PI_SHORT",
        "the same, in parts whose products are exact",
        in_parts(mp.pi / 2, widths),
    )


def declarations(digits: int) -> Iterator[str]:
    """Each array in C."""
    for name, meaning, numbers in arrays(digits):
        literals = [float(rounded(x, digits)).hex().partition("p") for x in numbers]
        body = ", ".join(f"{head.rstrip('0').rstrip('.')}p{power}" for head, _, power in literals)
        lines = textwrap.fill(body, 100, initial_indent="    ", subsequent_indent="    ")
        yield f"/* {meaning} */\nstatic const real {name}[] = {{\n{lines}}};"


if __name__ == "__main__":
    single, double = ("\n".join(declarations(digits)) for digits in (24, 53))
    HEADER.write_text(
        f"{PREFACE}\n#if REAL_BITS == 32\n{single}\n#else\n{double}\n#endif\n\n#endif\n"
    )
