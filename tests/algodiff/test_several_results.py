"""A custom_op that returns a tuple."""

from typing import NamedTuple

import numpy as np
import pytest
from support.arrays import assert_close, assert_same
from support.differences import check_batching, check_derivatives

import owl

X = np.array([0.3, -1.2, 0.7])


class Polar(NamedTuple):
    length: float
    direction: np.ndarray
    largest: int


def polar(x):
    x = np.asarray(x, float)
    return Polar(np.linalg.norm(x), x / np.linalg.norm(x), np.argmax(x))


def polar_jvp(tangents, y, x):
    along = np.sum(y.direction * tangents[0])
    return along, (tangents[0] - along * y.direction) / y.length, None


def polar_vjp(dy, y, x):
    across = dy.direction - np.sum(y.direction * dy.direction) * y.direction
    return (dy.length * y.direction + across / y.length,)


def untraceable(rule):
    def on_plain_arrays(changes, y, x):
        plain = [np.array(part.tolist(), float) for part in changes]
        return rule(Polar(*plain) if len(plain) == 3 else plain, y, x)

    return on_plain_arrays


RULES = {"jvp": {"jvp": polar_jvp}, "vjp": {"vjp": polar_vjp}}
RULES["both"] = RULES["jvp"] | RULES["vjp"]
USES = {
    "all": lambda y, x: y.direction * np.sin(y.length) + y.largest,
    "first": lambda y, x: y.length * x,
    "second, twice": lambda y, x: y.direction * y.direction[::-1],
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("rules", RULES)
def test_derivatives_of_any_results(rules, use):
    operation = owl.custom_op(polar, **RULES[rules])

    def f(x):
        return USES[use](operation(x), x)

    assert_close(owl.vjp(f, X)[0], USES[use](polar(X), X))
    check_derivatives(f, X)
    check_batching(f, X)
    jacobian = owl.jacobian(f)
    for other in (owl.compile(jacobian), owl.jacobian(owl.checkpoint(f))):
        assert_close(other(X), jacobian(X))


@pytest.mark.parametrize("name", ["jvp", "vjp"])
def test_rules_that_cannot_be_traced(name):
    exact = owl.custom_op(polar, **RULES["both"])
    opaque = owl.custom_op(polar, **{name: untraceable(RULES[name][name])})
    expected = owl.jacobian(lambda x: USES["all"](exact(x), x))(X)
    assert_close(owl.compile(owl.jacobian(lambda x: USES["all"](opaque(x), x)))(X), expected)


def test_the_function_and_its_rule_run_once_for_all_results():
    calls = []
    operation = owl.custom_op(
        lambda x: calls.append("f") or polar(x), vjp=lambda *a: calls.append("vjp") or polar_vjp(*a)
    )
    owl.grad(lambda x: np.sum(USES["all"](operation(x), x)))(X)
    assert calls == ["f", "vjp"]


def test_results_keep_their_dtypes_when_compiled():
    f = owl.custom_op(lambda x: (x.astype(np.float32), x * 1j, x > 0, x[:0]))
    for actual, expected in zip(owl.compile(f)(X), f(X), strict=True):
        assert_same(actual, expected)


def test_a_rule_must_answer_for_each_result():
    operation = owl.custom_op(polar, jvp=lambda tangents, y, x: (0.0, x))
    with pytest.raises(ValueError, match="for each of its results"):
        owl.jacobianv(lambda x: operation(x).length)(X, X)
