"""Every primitive, on every backend: its value, its derivatives and its batching."""

from functools import partial

import numpy as np
import pytest
from scipy import special
from support import windows
from support.arrays import assert_close
from support.covered import is_core
from support.differences import along_a_curve, check_batching, check_derivatives
from support.elementwise import ELEMENTWISE, POSITIVE, ROW, X, spread

import owl
from owl import maths as M
from owl._handle.operands import as_value
from owl._primitives import elementwise as ew
from owl._primitives import layout, printing, resampling
from owl._tracing.dispatch import PRIMITIVES, Primitive
from owl._tracing.several import MultiPrimitive
from owl.backends import native
from owl.maths._boundary import operation


def lifted(function):
    """Make a function of values callable on handles."""
    return operation(lambda *args: function(*map(as_value, args)))


def by_name(name):
    """Find the public function of an elementwise primitive, or else make one."""
    public = {"maximum": "max2", "minimum": "min2"}.get(name, name)
    return getattr(M, public, None) or lifted(PRIMITIVES[name])


def through_complex(function):
    def f(a, b):
        z = function(ew.add(a, ew.mul(b, 1j)))
        return ew.add(layout.real(z), ew.mul(layout.imag(layout.conj(z)), 0.3))

    return lifted(f)


def complex_reference(function):
    return lambda a, b: function(a + 1j * b).real - 0.3 * function(a + 1j * b).imag


@lifted
def python_float(x):
    return ew.item(layout.cast(x, np.dtype(float)))


def assigned(key):
    def assign(x, values):
        x = x.copy()
        x[key] = values
        return x

    return assign


def filtered(x, start):
    """Run a recurrence over the rows of x."""
    return owl.scan(lambda state, row: (M.sin(state * row) + row,) * 2, start, x)[1]


def filtered_in_numpy(x, start):
    return np.stack([start := np.sin(start * row) + row for row in x])


def folded_twice(x, row):
    def step(state):
        return state[0] + 1, M.sin(state[1]) * row

    return owl.while_loop(lambda state: state[0] < 2, step, (0, x))[1]


IMAGE, KERNEL = spread(2, 4, 5, 2, low=-9, high=9), spread(2, 3, 1, 4)
GEOMETRY, PICKS = ((2, 1), (1, 2), [(1, 0), (2, 1)], 2), (np.array([1, 0, 1]), np.array([-1, 0, 2]))
CONV = {"stride": (2, 1), "rate": (1, 2), "padding": GEOMETRY[2], "groups": 2}
CONV_DY, POOL_DY = spread(2, 2, 4, 4), spread(2, 2, 3, 2)

# name: (function, reference, arguments)
PLACES = np.array([-0.5, 0.25, 1, 1.5, 0.75])

CASES = {
    name: (by_name(name), row.reference, row.operands)
    for name, row in ELEMENTWISE.items()
    if row.has_rules
}
CASES |= {
    f"complex {name}": (
        through_complex(PRIMITIVES[name]),
        complex_reference(row.reference),
        [X, POSITIVE],
    )
    for name, row in ELEMENTWISE.items()
    if row.is_holomorphic
}
CASES |= {
    f"{name} over {axis}": (
        partial(getattr(M, name), axis=axis, keepdims=keepdims),
        partial(getattr(np, name), axis=axis, keepdims=keepdims),
        [spread(2, 3, 2, high=3)],
    )
    for name in ("sum", "max", "min")
    for axis, keepdims in [(None, False), (0, False), ((0, 2), True), (-1, False)]
}
CASES |= {
    f"dot {a} {b}": (M.dot, np.matmul, [spread(*a), spread(*b, high=1)])
    for a, b in [
        ((2, 3), (3, 4)),
        ((3,), (3,)),
        ((2, 3), (3,)),
        ((3,), (2, 3, 2)),
        ((2, 2, 3), (3, 2)),
        ((2, 1, 2, 3), (3, 3, 1)),
    ]
}
CASES |= {
    f"{kind}_pool{suffix}": (
        lambda x, *dy, name=f"{kind}_pool2d{suffix}": getattr(M, name)(x, (3, 2), 2, *dy),
        lambda x, *dy, kind=kind: windows.pool(kind, x, (3, 2), (2, 2), "same", *dy),
        args,
    )
    for kind in ("max", "avg")
    for suffix, args in [("", [IMAGE]), ("_backward", [IMAGE, POOL_DY])]
}
CASES |= {
    "random": (
        lambda x: M.gaussian((3,), M.uniform(3, 0, x, seed=0), seed=1),
        lambda x: x * M.uniform(3, seed=0) + M.gaussian(3, seed=1),
        [ROW],
    ),
    "print": (lifted(printing.print), np.copy, [X]),
    "item": (lambda x: python_float(M.sum(x)) * x, lambda x: x.sum() * x, [X]),
    "scan": (filtered, filtered_in_numpy, [X, ROW]),
    "while_loop": (folded_twice, lambda x, row: np.sin(np.sin(x) * row) * row, [X, ROW]),
    "constant power": (lambda x: M.pow(x, 3), lambda x: x**3, [X]),
    "constant base": (lambda x: M.pow(1.5, x), lambda x: 1.5**x, [X]),
    "where": (
        lambda x, y: M.where(M.elt_less_equal(x, y), M.sin(x), y),
        lambda x, y: np.where(x <= y, np.sin(x), y),
        [X, ROW],
    ),
    "complex abs": (through_complex(ew.magnitude), lambda a, b: abs(a + 1j * b), [X, POSITIVE]),
    "complex product": (
        through_complex(lambda z: ew.div(ew.pow(z, z), layout.conj(z))),
        complex_reference(lambda z: z**z / z.conj()),
        [X, POSITIVE],
    ),
    "norm": (M.l2norm, np.linalg.norm, [X]),
    "softmax": (M.softmax, partial(special.softmax, axis=-1), [X]),
    "attention": (
        lambda x: M.attention(x, x, x, scale=0.5),
        lambda x: special.softmax(x @ x.T / 2, -1) @ x,
        [X],
    ),
    "inv": (M.inv, np.linalg.inv, [spread(2, 3, 3) + 5 * np.eye(3)]),
    "reshape": (lambda x: M.reshape(x, (3, -1)), lambda x: x.reshape(3, -1), [X]),
    "transpose": (
        lambda x: M.transpose(x, (1, 2, 0)),
        lambda x: x.transpose(1, 2, 0),
        [spread(2, 3, 4)],
    ),
    "flip": (M.reverse, np.flip, [X]),
    "tile": (lambda x: M.tile(x, (2, 1, 2)), lambda x: np.tile(x, (2, 1, 2)), [X]),
    "concatenate": (
        lambda x, y: M.concatenate([x, y, x], 1),
        lambda x, y: np.concatenate([x, y, x], 1),
        [X, spread(2, 1)],
    ),
    "slice": (lambda x: M.get_slice(x, np.s_[1, None, ::-2]), lambda x: x[1, None, ::-2], [X]),
    "gather": (lambda x: M.get_slice(x, PICKS), lambda x: x[PICKS], [X]),
    "pick": (lambda x: M.get_slice(x, ([1, 0, 1], [2])), lambda x: x[[1, 0, 1], [2]], [X]),
    "update_slice": (
        lambda x, v: M.set_slice(x, np.s_[:, :0:-1], v),
        assigned(np.s_[:, :0:-1]),
        [X, spread(2)],
    ),
    "scatter": (lambda x, v: M.set_slice(x, PICKS, v), assigned(PICKS), [X, ROW]),
    "conv": (
        partial(M.dilated_conv2d, **CONV),
        lambda x, k: windows.conv(x, k, *GEOMETRY),
        [IMAGE / 9, KERNEL],
    ),
    "conv_input": (
        lambda k, dy: M.dilated_conv2d_backward_input(IMAGE, k, dy=dy, **CONV),
        lambda k, dy: windows.conv_adjoints(IMAGE, k, *GEOMETRY, dy)[0],
        [KERNEL, CONV_DY],
    ),
    "conv_kernel": (
        lambda x, dy: M.dilated_conv2d_backward_kernel(x, KERNEL, dy=dy, **CONV),
        lambda x, dy: windows.conv_adjoints(x, KERNEL, *GEOMETRY, dy)[1],
        [IMAGE / 9, CONV_DY],
    ),
    "resample": (
        lifted(lambda x: resampling.resampled(x, {1: resampling.linear_taps(3, PLACES)})),
        lambda x: np.array([np.interp(PLACES, range(3), row) for row in x]),
        [X],
    ),
    "transposed conv": (
        lambda x, k: M.transpose_conv1d(x, k, 2, groups=2),
        lambda x, k: windows.transposed_conv(x, k, (2,), "same", 2),
        [spread(1, 3, 4), spread(3, 2, 6)],
    ),
}


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-14), (np.float32, 2e-6)])
def test_values(ad, case, dtype, tolerance):
    f, reference, args = case
    args = [x.astype(dtype) for x in args]
    actual = ad.vjp(f, *args)[0]
    assert ad.backend.owns(actual)
    assert_close(actual, reference(*(x.astype(float) for x in args)), tolerance)


def test_derivatives(ad, case):
    f, _, args = case
    check_derivatives(f, *args, ad=ad)


def test_derivatives_on_each_machine(machine, case):
    f, _, args = case
    check_derivatives(f, *args)


def test_batching(ad, case):
    f, _, args = case
    check_batching(f, *args, ad=ad)


# This composes rules that the two tests above check on every backend, and is slow on nodes.
@pytest.mark.parametrize("ad", ["native", "numpy", "strict"], indirect=True)
def test_batched_derivatives_match_single_ones(ad, case):
    f, _, args = case
    curve, points = along_a_curve(f, args), np.array([0.0, 1e-3])
    for derivative in (ad.diff(ad.grad(curve)), ad.grad(ad.grad(curve)), ad.hessian(curve)):
        assert_close(ad.vmap(derivative)(points), [float(derivative(s)) for s in points], 1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_compiled(case, dtype):
    f, _, args = case
    args = [x.astype(dtype) for x in args]
    gradient = owl.value_and_grad(lambda *xs: M.sum(M.sin(f(*xs))), range(len(args)))
    actual, expected = owl.compile(gradient)(*args), gradient(*args)
    for a, b in zip((actual[0], *actual[1]), (expected[0], *expected[1]), strict=True):
        assert a.dtype == b.dtype
        assert_close(a, b, 50 * np.finfo(dtype).eps)


def test_inferred_results_are_true(case, monkeypatch):
    """Backends that build nodes rely on `infer` alone."""
    evaluate, checked = Primitive._evaluate_on, []

    def checking(self, backend, operands, settings):
        result, spec = evaluate(self, backend, operands, settings), self.check(operands, settings)
        assert (spec.shape, spec.dtype) == (result.shape, result.dtype), self.name
        checked.append(self)
        return result

    monkeypatch.setattr(Primitive, "_evaluate_on", checking)
    f, _, args = case
    ad = owl.Algodiff(owl.backends.ArrayApi(np))
    ad.hessian(along_a_curve(f, args))(0.0)
    assert checked


def test_the_cases_reach_every_primitive(monkeypatch):
    reached = set()
    for kind in (Primitive, MultiPrimitive):

        def recording(self, operands, settings, call=kind.call):
            reached.add(self.name)
            return call(self, operands, settings)

        monkeypatch.setattr(kind, "call", recording)
    for backend in (native, owl.backends.ArrayApi(np)):
        ad = owl.Algodiff(backend)
        for f, _, args in CASES.values():
            ad.diff(ad.grad(along_a_curve(f, args)))(0.0)
    # The others serve owl.numpy and owl.scipy, whose own table reaches them.
    assert {name for name, p in PRIMITIVES.items() if is_core(p)} - reached == set()
