"""Write the manual's table of each vectorised function's worst error, in ulps.

It draws inputs as the tests do, but millions of them, for every instruction set that this CPU has.
"""

import runpy
from pathlib import Path

import numpy as np
from report import FIGURES, table

import owl.scipy  # noqa: F401  (it declares erf)
from owl._core.runtime import simd
from owl._tracing.dispatch import PRIMITIVES

ULPS = runpy.run_path(str(Path(__file__).parents[1] / "tests/support/ulps.py"))
OF_EACH_KIND = 1_000_000


def worst_of_all_sets(name: str, dtype: type) -> float:
    operands = ULPS["operands_for"](name, dtype, OF_EACH_KIND, np.random.default_rng(1))
    errors = []
    for instruction_set in set(simd.supported()) - {"emulated512"}:
        simd.select(instruction_set)
        errors.append(ULPS["worst_error"](name, operands, PRIMITIVES[name](*operands))[0])
    return max(errors)


if __name__ == "__main__":
    rows = [["Function", "float32", "float64"]]
    for name in sorted(ULPS["FORMULAS"]):
        errors = (worst_of_all_sets(name, dtype) for dtype in (np.float32, np.float64))
        rows.append([f"``{name}``", *(f"{error:.2f}" for error in errors)])
    FIGURES.mkdir(exist_ok=True)
    (FIGURES / "accuracy.inc").write_text(table(rows))
    print(table(rows))
