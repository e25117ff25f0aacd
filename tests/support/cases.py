"""The calls that `covered` lists, ready to run."""

import builtins
import re
from types import FunctionType
from typing import NamedTuple

import numpy as np
from scipy import special
from support import covered

from owl._handle.handle import UFUNCS


def evaluated(source, names):
    """As eval does. That name would have compile and vmap check every table in this module."""
    return FunctionType(compile(source, "<case>", "eval"), names | {"__builtins__": builtins})()


class Case(NamedTuple):
    entry: str  # its name in one of owl's tables
    function: str  # what f stands for
    source: str
    needs_drop_ins: bool = False
    is_static: bool = True

    def run(self, x, modules, respelt=lambda f: f):
        names = covered.CONSTANTS | modules | {"x": x}
        for word in set(re.findall(r"\w+", self.source)) & covered.SHORTHAND.keys():
            names[word] = evaluated(covered.SHORTHAND[word], names)
        names["f"] = respelt(evaluated(self.function, names))
        return leaves(evaluated(self.source, names))

    def reference(self, x):
        return flat(self.run(x.copy(), covered.ORIGINALS))

    def traced(self, x):
        return flat(self.run(x, covered.DROP_INS if self.needs_drop_ins else covered.ORIGINALS))


def leaves(result):
    if isinstance(result, tuple | list):
        return [leaf for part in result for leaf in leaves(part)]
    return [result]


def flat(results):
    """Join all the real numbers in some results."""
    parts = [np.ravel(part(y)) * 1.0 for y in results for part in (np.real, np.imag)]
    return np.concatenate(parts)


def ufunc_cases(name):
    home = "np" if isinstance(getattr(np, name, None), np.ufunc) else "special"
    arity = getattr(np if home == "np" else special, name).nin
    sources = covered.UFUNC_CASES.get(name, ["f(x)" if arity == 1 else "f(x, x[::-1, ::-1] + 1)"])
    return [Case(name, f"{home}.{name}", source) for source in sources]


def function_cases(table, module, alias, **flags):
    return [
        Case(f"{module}.{name}", f"{alias}.{name}", source, **flags)
        for name, sources in table.items()
        for source in sources
    ]


CASES = [
    *(case for name in UFUNCS if name != "clip" for case in ufunc_cases(name)),
    Case("clip", "None", "np.linspace(-1, 2, 7).clip(x.min(), x.max())"),  # it has no public name
    *function_cases(covered.NUMPY, "numpy", "np"),
    *function_cases(covered.EAGER, "numpy", "np", is_static=False),
    *function_cases(covered.CREATION, "numpy", "np", needs_drop_ins=True),
    *function_cases(covered.EAGER_CREATION, "numpy", "np", needs_drop_ins=True, is_static=False),
    *function_cases(covered.SPECIAL, "scipy.special", "special", needs_drop_ins=True),
    *function_cases(covered.LINALG, "scipy.linalg", "linalg", needs_drop_ins=True),
    *function_cases(
        covered.EAGER_LINALG, "scipy.linalg", "linalg", needs_drop_ins=True, is_static=False
    ),
    *function_cases(covered.INTEGRATE, "scipy.integrate", "integrate", needs_drop_ins=True),
    *function_cases(covered.FFT, "scipy.fft", "fft", needs_drop_ins=True),
    *function_cases(covered.SIGNAL, "scipy.signal", "signal", needs_drop_ins=True),
    *function_cases(covered.NDIMAGE, "scipy.ndimage", "ndimage", needs_drop_ins=True),
    *(Case(name, "None", source) for name, sources in covered.OTHERS.items() for source in sources),
]
