import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.arrays import assert_close, assert_same

import owl
from owl import graph
from owl import maths as M

A = np.array([[0.3, 1.2, 0.7], [1.9, 0.4, 0.6]])


def variable(name, value):
    node = graph.var(name, np.shape(value))
    node.assign(value)
    return node


def test_shapes_and_dtypes_are_inferred_as_nodes_are_built():
    x = graph.var("x", (2, 3), np.float32)
    y = M.sum(M.dot(x, x.T) * 2.0 + graph.const(1), axis=0)
    assert isinstance(y, graph.Node)
    assert (y.shape, y.dtype, y[0].dtype, (x > 0).dtype) == ((2,), np.float32, np.float32, bool)
    assert (y.op, y.inputs[0].op, x.name, repr(x)) == ("sum", "add", "x", "Node(x: float32[2, 3])")
    with pytest.raises(ValueError, match=r"dot: .*3 columns"):
        M.dot(x, x)
    with pytest.raises(ValueError, match="can't be broadcast"):
        x + y


def test_only_descendants_of_an_assignment_are_evaluated(capsys):
    a, b = variable("a", 1), variable("b", 2)
    y = M.print(a * 10) + M.print(b * 100)
    assert y.eval() == y.eval() == 210
    b.assign(3)
    assert y.eval() == 310
    assert capsys.readouterr().out.split() == ["10.0", "200.0", "300.0"]


def test_values_are_copied_in_and_out():
    source = np.ones(2)
    x, c = variable("x", source), graph.const(source)
    y = x + c
    source[:] = 5
    y.eval()[:] = 7
    assert_same(y.eval(), [2.0, 2])


@pytest.mark.parametrize("value", [np.ones(2, np.float32), 3.0])
def test_the_shape_may_wait_for_the_first_assignment(value):
    x = graph.var("x")
    with pytest.raises(ValueError, match="'x' has no shape yet"):
        M.sin(x)
    x.assign(value)
    assert_same((x * 2).eval(), 2 * np.asarray(value))


def test_in_place_functions_assign_to_variables():
    x = variable("x", A)
    y = M.sum(x)
    M.copy_(x[0] * 2, x)
    assert y.eval() == pytest.approx(4 * A[0].sum())
    M.reset(x)
    assert y.eval() == 0


def test_a_copy_cannot_change_its_variable():
    x = variable("x", A)
    M.reset(M.copy(x))
    with pytest.raises(TypeError, match="only a variable"):
        x.copy().assign(2 * A)
    assert_same(x.eval(), A)


def test_a_graph_gives_back_its_own_variables():
    x, w = graph.var("x", ()), variable("w", 1)
    g = graph.Graph([x], [x * w], {w: w + x})
    assert g.inputs[0] is x
    assert g.updates[w].op == "add"
    assert w in g.nodes
    assert w not in g.inputs


def test_updates_cannot_be_frozen_by_tracing():
    w = variable("w", 1)
    g = graph.Graph([], [w], {w: w + 1})
    with pytest.raises(TypeError, match="updates can't be traced"):
        owl.compile(lambda x: x + g()[0], frozen=True)(1.0)
    fast = owl.compile(lambda x: x + g()[0])
    with pytest.warns(owl.CompileWarning, match="updates can't be traced"):
        assert [fast(1.0), fast(1.0)] == [2, 3]


def test_the_functor_builds_graphs_of_derivatives():
    ad = owl.Algodiff(graph.backend)
    x = variable("x", [1.0, 2.0])
    hessian = ad.hessian(lambda x: x[0] ** 2 * x[1] ** 3)(x)
    assert_same(hessian.eval(), [[16.0, 24], [24, 12]])
    x.assign([1, 1])
    assert_same(hessian.eval(), [[2.0, 6], [6, 6]])
    assert ad.diff(ad.maths.sqr)(3.0).eval() == 6
    made = ad.maths.sequential((2, 3)) + ad.maths.ones(3) * ad.maths.init(3, lambda i: i)
    assert_same(made.eval(), [[0.0, 2, 4], [3, 5, 7]])


def test_updates_are_simultaneous():
    a, b = variable("a", 0), variable("b", 1)
    fibonacci = graph.Graph([], [a], updates={a: b, b: a + b})
    assert [fibonacci()[0] for _ in range(7)] == [0, 1, 1, 2, 3, 5, 8]
    assert (a + 0).eval() == 13


def test_concurrent_calls_lose_no_update():
    total = variable("total", np.zeros(50_000))
    count = graph.Graph([], [], updates={total: total + 1})
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: count(), range(200)))
    assert_same(total.eval(), np.full(50_000, 200.0))


def test_results_belong_to_the_caller():
    x, state = graph.var("x", 2), variable("state", [1, 2])
    new = state + x
    g = graph.Graph([x], [x, state, new, new, np.ones(2)], updates={state: new})
    given = np.ones(2)
    for result in g(given):
        result[:] = np.nan
    assert_same(g(given), [[1.0, 1], [2, 3], [3, 4], [3, 4], [1, 1]])


def test_random_nodes():
    x, ad = graph.var("x", 50), owl.Algodiff(graph.backend)
    noise = ad.maths.gaussian(50)
    g = graph.Graph([x], [noise, M.dropout(x), M.draw(x, 50)[0], ad.maths.uniform(50, seed=1)])
    ramp = np.arange(50.0)
    owl.seed(0)
    first, second = g(ramp), g(ramp)
    assert [np.array_equal(a, b) for a, b in zip(first, second, strict=True)] == [0, 0, 0, 1]
    assert_same(first[3], M.uniform(50, seed=1))
    owl.seed(0)
    assert_same(g(ramp), first)
    assert_same((noise * 2).eval(), 2 * noise.eval())


def test_a_graph_can_be_differentiated():
    x = graph.var("x", (2, 3))
    g = graph.Graph([x], [M.sum(M.relu(M.dot(x, A.T) - [1, 3]))]).optimise()
    assert_close(owl.grad(lambda x: g(x)[0])(A), (A @ A.T > [1, 3]) @ A)


def test_pictures(monkeypatch):
    x, w = graph.var('a "b"', 2), variable("w", [1, 2])
    g = graph.Graph([x], [M.sum(x * w)], updates={w: w * 0.5})
    dot = g.to_dot()
    assert r'label="a \"b\"\nfloat64[2]"' in dot
    assert (dot.count("->"), dot.count("dashed")) == (7, 1)
    assert ("<svg" in (g._repr_svg_() or "")) == bool(shutil.which("dot"))
    monkeypatch.setenv("PATH", "")
    assert g._repr_svg_() is None


X, LABELS = graph.var("x", 2), graph.var("labels", 2, np.int64)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: (X + 1).eval(), "'x' has no value"),
        (lambda: graph.Graph([], [X])(), "'x' has no value"),
        (lambda: X.assign(np.ones(3)), r"has shape \(2,\), not \(3,\)"),
        (lambda: X.assign([1j, 0]), "can't hold"),
        (lambda: LABELS.assign([0.5, 1]), "can't hold"),
        (lambda: (X + 1).assign([1, 2]), "only a variable"),
        (lambda: bool(X[0] > 0), "no value yet"),
        (lambda: graph.Graph([X + 1], [X]), "made by graph.var"),
        (lambda: graph.Graph([X, X], [X]), "only once"),
        (lambda: graph.Graph(X, [X]), "lists of nodes"),
        (lambda: graph.Graph([], [], {X: X[0]}), r"has shape \(2,\), not \(\)"),
        (lambda: graph.Graph([X], [X])(), "0 values were given"),
        (lambda: graph.Graph([X], [X])(np.ones(3)), r"'x' has shape \(2,\)"),
        (lambda: graph.var("x", (2**40, 2**40)), "too large"),
        (lambda: owl.grad(graph.const)(1.0), "lose its derivative"),
    ],
)
def test_misuse(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
