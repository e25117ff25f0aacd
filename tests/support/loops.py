"""What the loops must do, in plain Python, and how to see that a loop was rolled."""

from types import SimpleNamespace

import array_api_strict
import numpy as np
from numpy.testing import assert_allclose

import owl
from owl._tracing.values import to_numpy
from owl._util.containers import flatten, map_leaves
from owl.backends import ArrayApi


def scan(step, carry, xs=None, length=None, *, reverse=False, checkpoint=None):
    columns, nesting = flatten(xs)
    order, rows = -1 if reverse else 1, []
    for i in range(len(columns[0]) if columns else length)[::order]:
        carry, y = step(carry, nesting.fill(x[i] for x in columns))
        rows.append(flatten(y)[0])
    return carry, flatten(y)[1].fill(map(np.stack, zip(*rows[::order], strict=True)))


def while_loop(test, step, carry):
    while test(carry):
        carry = step(carry)
    return carry


def cond(flag, if_true, if_false, *operands):
    return (if_true if flag else if_false)(*operands)


python = SimpleNamespace(scan=scan, while_loop=while_loop, cond=cond)


def assert_alike(actual, expected, tolerance=1e-11):
    """Compare nestings, shapes, types and values, relative to the largest of each array."""
    (xs, found), (ys, nesting) = flatten(actual), flatten(expected)
    assert found.paths() == nesting.paths()
    for x, y in zip(map(np.asarray, xs), map(np.asarray, ys), strict=True):
        scale = np.abs(y[np.isfinite(y)]).max(initial=1e-2) if y.dtype.kind in "fc" else 0
        assert_allclose(x, y, rtol=0, atol=tolerance * scale, strict=True)


def size_of(f, *args):
    """Count the nodes of a function's graph, with those inside its loops."""

    def count(vertices):
        return sum(1 + sum(count(body.body) for body in x.bodies) for x in vertices)

    return count(owl.compile(f).graph(*args)._subgraph.body)


def with_python_loops(f):
    """Bind the first argument of a function that is written for either kind of loop."""
    return lambda *args: f(python, *args)


def check_values(f, *args, tolerance=1e-11):
    """Check `f(loops, *args)`, eager and compiled, against NumPy and plain Python."""
    expected = f(python, *args)
    assert_alike(f(owl, *args), expected, tolerance)
    assert_alike(owl.compile(lambda *args: f(owl, *args))(*args), expected, tolerance)


def slopes_by_differences(f, x):
    """Take central differences of fourth order."""
    steps = 1e-4 * np.eye(x.size).reshape(-1, *x.shape)
    found = [8 * (f(x + h) - f(x - h)) - f(x + 2 * h) + f(x - 2 * h) for h in steps]
    return np.reshape(found, x.shape) / 12e-4


def check_slopes(f, x):
    """Check the scalar `f(loops, x)` with its gradient, in both modes, eager and compiled."""
    check_values(f, x)
    expected = slopes_by_differences(with_python_loops(f), x)
    direction = np.cos(np.arange(x.size)).reshape(x.shape)

    def both(x):
        return owl.grad(lambda x: f(owl, x))(x), owl.jacobianv(lambda x: f(owl, x))(x, direction)

    for run in (both, owl.compile(both)):
        assert_alike(run(x), (expected, np.sum(expected * direction)), 1e-7)


def check_orders(f, x, highest=3):
    """Check `f(loops, x)` for a number in each sequence of modes. A third one is in reverse."""
    expected, derivatives = with_python_loops(f), [lambda x: f(owl, x)]
    for _ in range(highest):
        expected = owl.diff(expected)
        derivatives = [mode(g) for g in derivatives for mode in (owl.diff, owl.grad)]
        for g in derivatives if len(derivatives) <= 4 else derivatives[1::2]:
            assert_alike([g(x), owl.compile(g)(x)], [expected(x)] * 2, 1e-9)


def check_batches(f, xs):
    """Check vmap round the scalar `f(loops, x)`, and inside and outside its gradient."""
    plain, rolled = with_python_loops(f), lambda x: f(owl, x)
    values = np.stack([plain(x) for x in xs])
    slopes = np.stack([owl.grad(plain)(x) for x in xs])

    def all_three(xs):
        summed = owl.grad(lambda xs: owl.vmap(rolled)(xs).sum())
        return owl.vmap(rolled)(xs), owl.vmap(owl.grad(rolled))(xs), summed(xs)

    for run in (all_three, owl.compile(all_three)):
        assert_alike(run(xs), (values, slopes, slopes), 1e-10)


def check_saved(f, path, *args):
    """Check that a graph still runs natively after a trip through a file."""
    owl.compile(f).graph(*args).save(path)
    graph = owl.graph.load(path)
    assert graph.plan().callbacks == ()
    assert_alike(list(graph(*args)), flatten(f(*args))[0])


def check_other_backends(f, *args):
    """Check the scalar `f(loops, *args)` and its derivatives on arrays that NumPy can't read."""
    ad = owl.Algodiff(ArrayApi(array_api_strict, device=array_api_strict.Device("device1")))
    plain, rolled = with_python_loops(f), lambda *args: f(owl, *args)
    for name in ("value_and_grad", "hessian"):
        expected = getattr(owl, name)(plain)(*args)
        assert_alike(map_leaves(to_numpy, getattr(ad, name)(rolled)(*args)), expected, 1e-10)
    arrays = [array_api_strict.asarray(x) for x in args]
    assert_alike(to_numpy(owl.compile(owl.grad(rolled))(*arrays)), owl.grad(plain)(*args), 1e-10)
