"""Random nested loops and branches agree between plain Python, eager and compiled runs."""

import numpy as np
import pytest
from support.loop_programs import PARAMETERS, Program
from support.loop_writes import function_of, writing_loop
from support.loops import assert_alike, python

import owl

TOLERANCES = {"float64": 1e-10, "float32": 2e-3}


def points(program, seed):
    rng = np.random.default_rng(seed)
    return rng.uniform(-1, 1, (3, PARAMETERS)).astype(program.dtype)


def total_of(f):
    return lambda p: f(p)[0]


def check_first_order(program, seed, steps):
    """The reference is NumPy for values, and the tape of every Python step for gradients."""
    print(program.source)  # pytest shows it if the test fails
    plain, f = program.function(python, steps), program.function(owl, steps)
    tolerance, gradient = TOLERANCES[program.dtype], owl.grad(total_of(f))
    fast, fast_gradient = owl.compile(f), owl.compile(gradient)
    p, q, direction = points(program, seed)
    for x in (p, q):
        values, slopes = plain(x), owl.grad(total_of(plain))(x)
        assert_alike(fast(x), values, tolerance)
        assert_alike(fast_gradient(x), slopes, tolerance)
    assert_alike(f(q), values, tolerance)
    assert_alike(gradient(q), slopes, tolerance)
    along = owl.compile(lambda x: owl.jacobianv(total_of(f))(x, direction))
    assert_alike(along(q), slopes @ direction, 10 * tolerance)


def check_second_order_and_batches(program, seed, steps):
    print(program.source)
    plain, f = (total_of(program.function(loops, steps)) for loops in (python, owl))
    tolerance, batch = 10 * TOLERANCES[program.dtype], points(program, seed)
    p, _, direction = batch
    curvature = owl.hessianv(plain)(p, direction)
    products = [
        lambda x: owl.jacobianv(owl.grad(f))(x, direction),
        owl.grad(lambda x: owl.jacobianv(f)(x, direction)),
        owl.grad(lambda x: owl.grad(f)(x) @ direction),
    ]
    assert_alike(owl.compile(products[seed % 3])(p), curvature, tolerance)
    gradients = [owl.vmap(owl.grad(f)), owl.grad(lambda xs: owl.vmap(f)(xs).sum())]
    slopes = np.stack([owl.grad(plain)(x) for x in batch])
    assert_alike(owl.compile(gradients[seed % 2])(batch), slopes, tolerance)


def check_guarded(program, seed, steps):
    """Compile the version in which every branch and every loop is Python's own."""
    print(program.source)
    plain, tolerance = program.function(python, steps), TOLERANCES[program.dtype]
    for f in (plain, owl.grad(total_of(plain))):
        fast = owl.compile(f)
        for x in points(program, seed)[[0, 1, 0]]:
            assert_alike(fast(x), f(x), tolerance)


@pytest.mark.parametrize("seed", range(10, 30))
def test_loops_rolled_by_hand(seed):
    check_first_order(Program(seed, is_plain=False), seed, 20)


@pytest.mark.parametrize("seed", range(30, 38))
def test_loops_rolled_by_hand_to_second_order_and_in_batches(seed):
    check_second_order_and_batches(Program(seed, is_plain=False), seed, 20)


@pytest.mark.parametrize("seed", range(6))
def test_plain_loops(seed):
    check_first_order(Program(seed, is_plain=True), seed, 70)


@pytest.mark.parametrize("seed", range(15, 18))
def test_plain_loops_to_second_order_and_in_batches(seed):
    check_second_order_and_batches(Program(seed, is_plain=True), seed, 70)


@pytest.mark.parametrize(("seed", "is_plain"), [(i, i % 3 == 0) for i in range(52, 60)])
def test_plain_branches(seed, is_plain):
    check_guarded(Program(seed, is_plain), seed, 40)


@pytest.mark.parametrize("seed", range(10))
def test_plain_loops_that_write_in_place(seed):
    print(source := writing_loop(seed))
    f, p = function_of(source), np.array([0.7, -0.4, 0.9])
    assert_alike(owl.compile(f)(p), f(p))
    gradient = owl.grad(total_of(f))
    assert_alike(owl.compile(gradient)(p), gradient(p), 1e-10)
