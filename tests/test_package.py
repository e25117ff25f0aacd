"""The package as a whole: its layers, its documents and its demo."""

import ast
import doctest
import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.covered import solvers
from support.processes import run_python

import owl
from owl._tracing.dispatch import PRIMITIVES

ROOT = Path(__file__).parent.parent
# A module may import only from its own layer and those before it. It is in the one that names it
# most closely.
LAYERS = """
    _core.runtime _core.array _core.conv _core _util backends _tracing _primitives _ir _compiler
    _handle _reach maths algodiff._modes algodiff._loops algodiff._rolling algodiff._boundary
    algodiff._packing algodiff._calls algodiff._jacobians algodiff._sparsity algodiff._solvers
    algodiff numpy._covering numpy._functions numpy._intercept numpy._masked numpy
    _labelled scipy graph _jit _adapt optimise
    neural._extras neural._layers neural._model neural._io neural._fit neural
    _interchange onnx._read onnx._emit onnx
    tensorflow.capi tensorflow._raw tensorflow._arithmetic tensorflow._node tensorflow._emit
    tensorflow._graph tensorflow._read tensorflow
""".split()
MODULES = ["algodiff", "backends", "graph", "maths", "neural", "onnx", "optimise", "tensorflow"]
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in [owl, *(getattr(owl, name) for name in MODULES)]
    for name in module.__all__
}
PAGES = [ROOT / "README.md", *sorted([*ROOT.glob("docs/*.rst"), *ROOT.glob("docs/api/**/*.rst")])]


def layer_of(module):
    names = [name for name in LAYERS if f"{module}.".startswith(f"owl.{name}.")]
    return LAYERS.index(max(names, key=len))


def imported_by(path):
    """List what a file imports from owl, other than for annotations alone."""
    text = path.read_text()
    if path.suffix != ".py":
        found = re.findall(r"^from (owl\S*) c?import \(?\s*(\w+)", text, re.MULTILINE)
        return [".".join(parts) for parts in found]
    body = [n for n in ast.parse(text).body if "TYPE_CHECKING" not in ast.unparse(n)[:17]]
    nodes = [n for top in body for n in ast.walk(top) if isinstance(n, ast.Import | ast.ImportFrom)]
    dotted = [
        f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
        for node in nodes
        for alias in node.names
    ]
    return [name for name in dotted if name.startswith("owl.")]


def test_imports_point_down():
    sources = [p for p in (ROOT / "owl").rglob("*") if p.suffix in (".py", ".pyx", ".pxd")]
    sources.remove(ROOT / "owl/__init__.py")
    for path in sources:
        own = layer_of(".".join(path.relative_to(ROOT).with_suffix("").parts))
        assert [name for name in imported_by(path) if layer_of(name) > own] == [], path


def test_an_unbuilt_checkout_says_what_to_do(tmp_path):
    shutil.copytree(ROOT / "owl", tmp_path / "owl", ignore=shutil.ignore_patterns("*.so"))
    script = f"""
        import sys
        sys.meta_path[:] = [f for f in sys.meta_path if "Mesonpy" not in type(f).__name__]
        sys.path.insert(0, {str(tmp_path)!r})
        import owl
    """
    assert "Run `make build`" in run_python(script).stderr


def run_examples(text, name):
    names = {"np": np, "owl": owl, "maths": owl.maths}
    test = doctest.DocTestParser().get_doctest(text.replace("```", ""), names, name, None, 0)
    assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test).failed == 0


@pytest.mark.parametrize("name", PUBLIC)
def test_public_names_have_true_docstrings(name):
    assert PUBLIC[name].__doc__
    run_examples(PUBLIC[name].__doc__, name)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_the_manuals_examples(page):
    run_examples(page.read_text(), page.name)


def test_the_readme_lists_every_page():
    linked = set(re.findall(r"\]\(docs/(\w+)\.rst\)", (ROOT / "README.md").read_text()))
    assert linked == {page.stem for page in ROOT.glob("docs/*.rst")} - {"index", "guide"}


def test_the_manual_lists_every_primitive():
    page = (ROOT / "docs/backends.rst").read_text()
    groups = runpy.run_path(ROOT / "docs/primitive_groups.py")["elementwise_groups"]()
    listed = set(re.findall(r"\w+", page))
    for name in re.findall(r"^\.\. primitives:: (.+)", page, re.MULTILINE):
        listed.update(groups[name])
    assert set(PRIMITIVES) - listed - solvers() == set()


@pytest.fixture
def run_script(monkeypatch):
    plt = pytest.importorskip("matplotlib.pyplot")
    plt.switch_backend("agg")
    monkeypatch.setattr(plt, "show", lambda: plt.close("all"))
    return lambda name: runpy.run_path(ROOT / "docs/examples" / name)


def test_the_fit_of_the_demo(run_script):
    example = run_script("dose_response.py")
    point, residuals = example["fit"].x, example["residuals"]
    by_complex_steps = [residuals(point + 1e-30j * step).imag / 1e-30 for step in np.eye(6)]
    assert example["fit"].success
    np.testing.assert_allclose(example["slopes"].T, by_complex_steps, rtol=1e-10)


def test_the_network_of_the_demo(run_script, capsys):
    assert run_script("digits.py")["accuracy"] >= 0.97
    assert re.search(r"instruction set: \w+.*\nthreads: \d", capsys.readouterr().out)


@pytest.mark.parametrize("module", [owl, *(getattr(owl, name) for name in MODULES)])
def test_modules_show_no_name_by_accident(module):
    shown = {name for name in dir(module) if not name.startswith("_")}
    assert shown - set(module.__all__) == ({"numpy", "scipy"} if module is owl else set())


def test_names_that_load_late_are_listed():
    assert run_python("import owl; print(set(owl.__all__) - set(dir(owl)))").stdout == "set()\n"
