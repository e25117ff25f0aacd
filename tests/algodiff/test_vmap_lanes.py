"""`vmap` under `compile`, which records one item's code and may run an item to a lane."""

import numpy as np
import pytest
from support.arrays import assert_close

import owl
import owl.numpy as onp
from owl import maths as M


def projection(x, shared):
    axis = x[:3] / np.linalg.norm(x[:3])
    seen = np.cross(axis, x[3:]) * np.cos(x[0]) + shared @ x[3:]
    return seen[:2] / (5 + seen[2] ** 2)


def names_in(f, *args):
    return {node.op for node in owl.compile(f).graph(*args).nodes}


@pytest.mark.parametrize("count", [64, 1001, 20_000])
@pytest.mark.parametrize("derivative", [lambda f: f, owl.jacobian, owl.hessian])
def test_small_items_run_in_lanes(rng, count, derivative):
    def f(x, shared):
        return projection(x, shared) if derivative is not owl.hessian else projection(x, shared)[0]

    batched, args = (
        owl.vmap(derivative(f), (0, None)),
        (rng.normal(size=(count, 6)), rng.normal(size=(3, 3))),
    )
    assert "scan" in names_in(batched, *args)
    results = owl.compile(batched)(*args)
    assert_close(results, batched(*args))
    assert_close(results[-1], derivative(f)(args[0][-1], args[1]))


def test_a_gradient_through_lanes_reaches_items_and_what_they_share(rng):
    def loss(xs, shared):
        return np.sum(owl.vmap(lambda x: projection(x, shared))(xs) ** 2)

    gradient, args = owl.grad(loss, (0, 1)), (rng.normal(size=(300, 6)), rng.normal(size=(3, 3)))
    for actual, expected in zip(owl.compile(gradient)(*args), gradient(*args), strict=True):
        assert_close(actual, expected)


def test_elementwise_code_and_large_items_run_on_whole_arrays():
    assert "scan" not in names_in(owl.vmap(lambda x: np.sin(x) * x), np.ones((100, 3)))
    assert "scan" not in names_in(owl.vmap(lambda x: np.diff(x, 3)), np.ones((100, 300)))


def test_a_root_of_squares_at_the_origin_has_its_true_derivative_in_a_lane(rng):
    def f(x):
        return np.sqrt(x[0] ** 2 + x[1] ** 2 + x[2] ** 2) ** 2 + x[3] * x[3] / 2

    xs = rng.normal(size=(100, 4))
    xs[7] = 0
    gradient = owl.vmap(owl.grad(f))
    assert "scan" in names_in(gradient, xs)
    assert_close(owl.compile(gradient)(xs), np.c_[2 * xs[:, :3], xs[:, 3]])


def test_each_lane_draws_its_own_numbers():
    def f(x):
        return projection(x + M.uniform((6,)), np.eye(3))

    assert len(np.unique(owl.compile(owl.vmap(f))(np.ones((100, 6)))[:, 0])) == 100


def test_an_items_error_is_raised_even_if_its_value_is_unused():
    def f(x, i):
        x[i]
        return projection(x, np.eye(3))

    fast, xs, indices = owl.compile(owl.vmap(f)), np.ones((100, 6)), np.zeros(100, int)
    fast(xs, indices)
    indices[50] = 6
    with pytest.raises(IndexError):
        fast(xs, indices)


def test_a_plain_loop_in_an_item_is_rolled_before_it_is_differentiated(rng):
    def simulation(steps):
        def f(rates):
            y = onp.ones(2)
            for _ in range(steps):
                y = y + 0.01 * rates * np.sin(y[::-1])
            return y @ y

        return owl.vmap(owl.grad(f))

    rates = rng.normal(size=(5, 2))
    short, long = (owl.compile(simulation(n)).graph(rates) for n in (300, 900))
    assert len(short.nodes) == len(long.nodes)
    assert_close(short(rates)[0], simulation(300)(rates))


def test_a_fourth_derivative_at_a_deficient_rank_is_the_uncompiled_one():
    def f(t):
        column = onp.stack([1 + t, 2 - t * t, np.sin(t)])
        return np.sum(np.linalg.pinv(np.outer(column, onp.stack([t, 1.0])), 1e-10))

    for _ in range(4):
        f = owl.grad(f)
    np.testing.assert_allclose(owl.compile(f)(0.3), f(0.3), 1e-8)
