"""Whole graphs in ONNX Runtime, and back in owl: derivatives, loops, solvers and refusals."""

import numpy as np
import onnx
import pytest
from support.arrays import assert_close, assert_same
from support.exports import exported, operators, run_elsewhere, session
from support.travellers import LOOPS, X

import owl
from owl import graph
from owl import maths as M
from owl.onnx._emit import writing
from owl.scipy import integrate, optimize


def rolled(x):
    y = x[0]
    for i in range(200):
        y = 0.99 * y + np.sin(y * x[i % 5]) / 99
    return y.sum()


PROGRAMS = LOOPS | {
    "rolled": rolled,
    "no rows": lambda x: owl.scan(lambda y, _: (y * x, y), x, length=4, reverse=True)[1][1].sum(),
    "complex": lambda x: abs(
        owl.scan(lambda z, row: (z * z + row, z), 0.1j * x[0], x / 9)[1].sum()
    ),
    "root": lambda x: owl.root(lambda z: z**3 + z - x[0], np.zeros(2)).sum(),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_loops_and_their_gradients(name):
    f = owl.value_and_grad(PROGRAMS[name])
    run = session(exported(f, X))
    for x in (X, -3 * X):
        for actual, expected in zip(run(x), f(x), strict=True):
            assert_close(actual, expected, 1e-10)


@pytest.mark.parametrize("name", ["scan", "while"])
def test_second_derivatives_of_loops(name):
    def f(x):
        return owl.hessianv(LOOPS[name])(x, np.ones(X.shape))

    assert_close(run_elsewhere(f, X)[0], f(X), 1e-10)


@pytest.mark.parametrize("name", ["reverse", "cond"])
def test_loops_there_and_back(name):
    back = owl.onnx.import_graph(exported(LOOPS[name], X))
    assert_close(owl.grad(lambda x: back(x)[0])(-X), owl.grad(LOOPS[name])(-X))


def test_an_ode():
    def f(rate):
        return integrate.solve_ivp(lambda t, y: -rate * y, (0, 1), [2.0], t_eval=[1], rtol=1e-9).y

    assert_close(session(exported(f, 1.0))(3.0)[0], [[2 * np.exp(-3)]], 1e-4)


def test_composed_functions_come_back_smooth():
    def f(x):
        return np.log1p(x) * np.expm1(x) + np.arcsinh(x) * np.arctan(x) + M.sigmoid(x) * M.erf(x)

    back = owl.onnx.import_graph(exported(f, 0.0))
    for x in (0.0, 1e-10, 1.0, 3.0):
        assert_close(owl.diff(owl.grad(lambda x: back(x)[0]))(x), owl.diff(owl.grad(f))(x))


def test_a_long_scan_is_not_unrolled():
    def gradient(length):
        return owl.grad(lambda x: owl.scan(lambda y, _: (y + x * y, None), x, length=length)[0])

    short, long = (exported(gradient(n), 1e-4) for n in (50, 50_000))
    assert len(long) < 1.05 * len(short)
    assert_close(session(long)(1e-4)[0], 1.0001**50_000 * (1 + 5 / 1.0001), 1e-10)


def test_plain_products_run_first_and_known_zeros_still_win():
    def f(x):
        return np.sum(np.where(x > 0, np.sqrt(x) * np.log(x), 0) * np.sin(x))

    x = np.array([-1.0, 0.0, 1.0])
    model = exported(owl.grad(f), x)
    assert_close(session(model)(x)[0], [0, 0, np.sin(1)])
    assert operators(model).count("If") == 1
    assert len(operators(model)) < 30


def test_the_ends_of_a_graph():
    x, unused, scale = graph.var("t1", 2), graph.var("c0", (0, 3)), graph.var("scale", ())
    scale.assign(3)
    outputs = [x, x, x * scale, x * scale, np.ones((300, 300)), unused.sum(0)]
    model = owl.onnx.export_graph(graph.Graph([x, unused], outputs))
    proto = onnx.load_from_string(model).graph
    assert [x.name for x in (*proto.input, proto.output[0])] == ["t1", "c0", "output_0"]
    assert len(model) < 1000
    point = np.array([1.0, 2.0])
    expected = [point, point, 3 * point, 3 * point, np.ones((300, 300)), np.zeros(3)]
    for actual, y in zip(session(model)(point, np.ones((0, 3))), expected, strict=True):
        assert_same(actual, y)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (np.linalg.eigvalsh, "'eigvalsh' on float64.*make it an input"),
        (np.fft.fft, "no complex inputs or outputs"),
        (lambda x: M.dropout(x, 0.5), "random draws"),
        (owl.custom_op(np.copy), "custom_op"),
        (
            lambda x: integrate.quad(lambda t: t * x[0, 0], 0, 1)[0],
            "'integral' runs only in Python",
        ),
        (lambda x: optimize.brentq(lambda t: t - x[0, 0], -9, 9), "runs only in Python"),
    ],
)
def test_refusals(f, message):
    with pytest.raises(NotImplementedError, match=f"export_graph: .*{message}"):
        exported(f, np.eye(2))


def test_a_model_too_large_for_one_file(monkeypatch):
    monkeypatch.setattr(writing, "_MOST_BYTES", 7999)
    with pytest.raises(NotImplementedError, match="one ONNX file holds under 2"):
        exported(lambda x: x * np.arange(1000), 1.0)
