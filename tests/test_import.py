"""``import owl`` stays quick by leaving what is slow to import until it is used."""

import sys
from pathlib import Path

import pytest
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
    late = """owl.graph owl.neural owl.numpy owl.onnx owl.optimise owl.scipy owl.tensorflow
        owl._reach numpy.fft numpy.ma numpy.random""".split()
    assert set(late) & set(loaded) == set()


# Each is the first thing that a process does with owl, and must equal the second expression.
FIRST_USES = {
    "ufunc": ("owl.grad(np.sin)(1.0)", "np.cos(1.0)"),
    "function": ("owl.grad(np.linalg.norm)(x)", "x / np.linalg.norm(x)"),
    "method": ("owl.jacobianv(lambda x: x.cumsum())(x, x)", "x.cumsum()"),
    "low level": ("A.tangent(np.sin(A.make_forward(1.0, 1.0, A.tag())))", "np.cos(1.0)"),
    "drop-in": ("owl.grad(lambda x: owl.scipy.special.logsumexp(x))(x)", "special.softmax(x)"),
    "special": ("owl.grad(special.gammaln)(1.5)", "special.psi(1.5)"),
    "two results": ("owl.grad(lambda x: special.sici(x)[0])(1.0)", "np.sin(1.0)"),
    "slope from scipy": ("owl.grad(np.i0)(1.0)", "special.i1(1.0)"),
    "sparse": ("owl.grad(lambda x: (sparse.eye_array(2).tocsr() @ x) @ x)(x)", "2 * x"),
    "vmap": ("owl.vmap(special.erf)(x)", "special.erf(x)"),
    "compile": ("owl.compile(owl.vmap(special.erf))(x)", "special.erf(x)"),
    "neural": ("hasattr(owl.neural, 'hinge')", "True"),
    "tensorflow": ("hasattr(owl.tensorflow, 'Session')", "True"),
    "node": ("special.erf(owl.graph.const(x)).eval()", "special.erf(x)"),
}
PRELUDE = """
    import warnings
    import numpy as np
    from scipy import sparse, special
    import owl
    warnings.simplefilter("error")
    A, x = owl.algodiff, np.array([1.0, 2.0])
"""


@pytest.mark.parametrize("name", FIRST_USES)
def test_the_tables_load_when_first_needed(name):
    actual, expected = FIRST_USES[name]
    assert output_of(f"{PRELUDE}\n    print(np.allclose({actual}, {expected}, 1e-13, 0))") == "True"


def test_threads_may_all_need_them_at_once():
    script = f"""{PRELUDE}
    import sys, threading
    from concurrent.futures import ThreadPoolExecutor
    uses = {list(FIRST_USES.values())}
    sys.setswitchinterval(1e-5)
    barrier = threading.Barrier(len(uses))
    def agrees(use):
        barrier.wait()
        return np.allclose(*[eval(text) for text in use], 1e-13, 0)
    print(all(ThreadPoolExecutor(len(uses)).map(agrees, uses)))
    """
    assert output_of(script) == "True"


def test_scipys_tables_leave_numpys_entries_alone():
    script = """
        import owl.numpy
        from owl._handle.handle import FUNCTIONS, UFUNCS
        before = FUNCTIONS | UFUNCS
        import owl.scipy
        after = FUNCTIONS | UFUNCS
        is_numpys = lambda name: name in before or name.startswith("numpy.")
        print([name for name in filter(is_numpys, after) if after[name] is not before.get(name)])
    """
    assert output_of(script) == "[]"


def test_a_file_may_name_a_primitive_that_loads_late():
    path = Path(__file__).parent / "graph/primitives/special_functions.owlgraph"
    script = f"import owl; print(*(node.op for node in owl.graph.load({str(path)!r}).nodes))"
    assert "scipy_" in output_of(script)
