"""``import owl`` stays quick by leaving what is slow to import until it is used."""

import sys

from support.processes import output_of

LOADED = """
    import sys, numpy
    before = set(sys.modules)
    import owl
    print(*sorted(set(sys.modules) - before))
"""


def test_only_numpy_and_the_standard_library_are_loaded():
    loaded = output_of(LOADED).split()
    packages = {name.partition(".")[0] for name in loaded}
    foreign = {p for p in packages - sys.stdlib_module_names if "cython" not in p}
    assert foreign - {"numpy"} == {"owl"}
    late = ("owl.graph", "owl.neural", "owl.optimise", "owl.tensorflow", "numpy.random", "numpy.ma")
    assert set(late) & set(loaded) == set()
