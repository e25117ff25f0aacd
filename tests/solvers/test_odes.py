"""`solve_ivp` and `odeint`, against closed forms, SciPy's steps and published solutions."""

import math

import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
import scipy.sparse
from numpy.testing import assert_allclose

import owl
import owl.numpy
from owl.scipy.integrate import odeint, quad, solve_ivp
from owl.scipy.optimize import brentq

HOW = pytest.mark.parametrize("how", [lambda f: f, owl.compile], ids=["eager", "compiled"])
# A few parameters get forward sensitivities, and many get the adjoint.
FEW_OR_MANY = pytest.mark.parametrize("spare", [0, 200], ids=["few", "many"])
TIGHT = {"rtol": 1e-9, "atol": 1e-11}
P = np.array([1.3, 0.4, 2.0])


def agrees(solved, exact, x=P, spare=0, how=lambda f: f, tolerance=1e-7):
    """Compare the value and the gradient. `spare` parameters have no effect."""
    value, gradient = how(owl.value_and_grad(solved))(np.pad(x, (0, spare)))
    expected, slopes = owl.value_and_grad(exact)(x)
    assert_allclose(value, expected, rtol=tolerance)
    assert_allclose(gradient, np.pad(slopes, (0, spare)), 0, tolerance * abs(slopes).max())


def traced(f, x=P):
    return owl.grad(lambda x: (x.sum(), f(x)), has_aux=True)(x)[1]


def logistic(p, method="RK45", sign=1):
    """The rate is an argument, the capacity is captured, and all the times vary."""
    start, times = p[1] / 4, sign * p[2] * np.array([0.3, 0.5, 1])

    def slope(t, y, rate):
        return rate * y * (1 - y / p[2])

    return solve_ivp(slope, (start, times[-1]), [p[1]], method, times, args=(p[0],), **TIGHT).y[0]


def exact_logistic(p, sign=1):
    elapsed = sign * p[2] * np.array([0.3, 0.5, 1]) - p[1] / 4
    return p[2] / (1 + (p[2] / p[1] - 1) * np.exp(-p[0] * elapsed))


@FEW_OR_MANY
@pytest.mark.parametrize("method", ["RK23", "RK45", "DOP853", "Radau", "BDF", "LSODA"])
def test_each_method_has_the_exact_derivative_in_everything(method, spare):
    def exact(p):
        return np.sum(exact_logistic(p) ** 2)

    agrees(lambda p: np.sum(logistic(p, method) ** 2), exact, spare=spare)


@FEW_OR_MANY
def test_a_span_may_run_backwards(spare):
    def exact(p):
        return np.sum(exact_logistic(p, -1))

    agrees(lambda p: np.sum(logistic(p, sign=-1)), exact, spare=spare, how=owl.compile)


@FEW_OR_MANY
def test_second_derivatives_in_every_order_of_modes(spare):
    x, v = np.pad(P, (0, spare)), np.cos(np.arange(3 + spare))
    f, exact = (lambda p, g=g: np.sum(g(p) ** 2) for g in (logistic, exact_logistic))
    expected = owl.hessian(exact)(x) @ v
    assert_allclose(owl.jacobianv(owl.grad(f))(x, v), expected, 0, 1e-6)
    assert_allclose(owl.jacobian_tv(owl.grad(f))(x, v), expected, 0, 1e-6)
    assert_allclose(owl.grad(lambda p: owl.jacobianv(f)(p, v))(x), expected, 0, 1e-6)


@FEW_OR_MANY
def test_both_kinds_of_method_run_without_python(spare):
    gradient = owl.compile(owl.grad(lambda p: logistic(p, "LSODA").sum()))
    assert gradient.graph(np.pad(P, (0, spare))).plan().callbacks == ()


def test_batches_and_jacobians():
    batch = np.stack([P, 1.5 * P])
    found, expected = (owl.vmap(owl.jacobian(f))(batch) for f in (logistic, exact_logistic))
    assert_allclose(found, expected, 1e-7)


def predators(integrate, p, **options):
    def slope(t, y):
        return [y[0] * (p[0] - y[1]), y[1] * (y[0] - p[1]) + np.sin(t) / 10]

    return integrate(slope, (0, 9), [p[2], 1], **options)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "RK23", "max_step": 0.3, "first_step": 0.01},
        {"method": scipy.integrate.DOP853, "t_eval": [0, 2.5, 7], "atol": [1e-3, 1e-8]},
    ],
)
def test_an_explicit_method_takes_scipys_steps(options):
    expected = predators(scipy.integrate.solve_ivp, P, **options)

    def check(p):
        found = predators(solve_ivp, p, **options)
        assert type(found) is type(expected)
        assert (found.status, found.success, found.message) == (0, True, expected.message)
        assert "t_eval" in options or found.nfev == expected.nfev
        assert_allclose(found.t, expected.t, 1e-9)
        return found.y

    assert_allclose(traced(check), expected.y, 1e-9)


def test_a_call_without_traced_values_is_scipys():
    found = traced(lambda _: predators(solve_ivp, P, method="BDF").y)
    assert np.array_equal(found, predators(scipy.integrate.solve_ivp, P, method="BDF").y)


@pytest.mark.parametrize("method", ["RK45", "Radau"])
@pytest.mark.parametrize("scale", [1e-100, 1, 1e100])
def test_the_derivative_is_accurate_where_the_solution_is_at_rest(method, scale):
    def last(p):
        def slope(t, y):
            return p[0] * np.sin(5 * t) - y

        return solve_ivp(slope, (0, 20), [0], method, rtol=1e-7, atol=1e-9).y[0, -1]

    expected = scale * (np.sin(100) - 5 * np.cos(100) + 5 * np.exp(-20)) / 26
    assert_allclose(owl.jacobianv(last)(np.zeros(1), np.full(1, scale)), expected, 1e-6)
    for size in 1, 200:
        assert_allclose(owl.grad(lambda p: scale * last(p))(np.zeros(size))[0], expected, 1e-6)


def robertson(t, y, k):
    spent, made = k[0] * y[0] - k[1] * y[1] * y[2], k[2] * y[1] ** 2
    return [-spent, spent - made, made]


def hires(t, y, k):
    bound = k[0] * y[5] * y[7]
    return [
        -1.71 * y[0] + 0.43 * y[1] + 8.32 * y[2] + k[1],
        1.71 * y[0] - 8.75 * y[1],
        -10.03 * y[2] + 0.43 * y[3] + 0.035 * y[4],
        8.32 * y[1] + 1.71 * y[2] - 1.12 * y[3],
        -1.745 * y[4] + 0.43 * y[5] + 0.43 * y[6],
        -bound + 0.69 * y[3] + 1.71 * y[4] - 0.43 * y[5] + 0.69 * y[6],
        bound - 1.81 * y[6],
        1.81 * y[6] - bound,
    ]


def van_der_pol(t, y, k):
    return [y[1], ((1 - y[0] ** 2) * y[1] - y[0]) / k[0]]


def oregonator(t, y, k):
    return [
        k[0] * (y[1] + y[0] * (1 - 8.375e-6 * y[0] - y[1])),
        (y[2] - (1 + y[0]) * y[1]) / k[0],
        k[1] * (y[0] - y[2]),
    ]


# From the Test Set for IVP Solvers (University of Bari): constants, start, end and solution.
STIFF = {
    robertson: (
        [0.04, 1e4, 3e7], [1, 0, 0], 1e11,
        [0.2083340149701255e-7, 0.8333360770334713e-13, 0.9999999791665050],
    ),
    hires: (
        [280, 0.0007], [1, 0, 0, 0, 0, 0, 0, 0.0057], 321.8122,
        [0.7371312573325668e-3, 0.1442485726316185e-3, 0.5888729740967575e-4,
         0.1175651343283149e-2, 0.2386356198831331e-2, 0.6238968252742796e-2,
         0.2849998395185769e-2, 0.2850001604814231e-2],
    ),
    van_der_pol: ([1e-6], [2, 0], 2, [1.706167732170483, -0.8928097010247975]),
    oregonator: (
        [77.27, 0.161], [1, 2, 3], 360, [1.000814870318523, 1228.178521549917, 132.0554942846706],
    ),
}  # fmt: skip


@pytest.mark.parametrize("slope", STIFF)
def test_published_stiff_problems(slope):
    """Nobody says that they are stiff. Speeding the equations up is the same as ending later."""
    constants, start, end, expected = STIFF[slope]

    def last(p):
        def hurried(t, y):
            return p[0] * owl.numpy.array(slope(t, y, np.array(constants)))

        return odeint(hurried, start, [0, end], rtol=1e-8, atol=1e-16, tfirst=True)[-1]

    assert_allclose(traced(last, np.ones(1)), expected, 1e-6)
    rate = end * slope(end, expected, constants)[0]
    # Robertson's slope is a tiny difference, but its first species decays as 1 / t.
    rate = -expected[0] if slope is robertson else rate
    for size in 1, 200:
        assert_allclose(owl.grad(lambda p: last(p)[0])(np.ones(size))[0], rate, 1e-4)


def test_a_stiff_solution_is_right_between_its_steps():
    times = np.linspace(1, 9, 17)

    def path(k):
        def slope(t, y):
            return k[0] * (np.sin(t) - y) + np.cos(t)

        return solve_ivp(slope, (0, 9), [0], "BDF", times, rtol=1e-6, atol=1e-8).y[0]

    assert_allclose(traced(path, np.full(1, 1e8)), np.sin(times), 0, 1e-5)


@pytest.mark.parametrize("size", [12, 300], ids=["dense", "sparse"])
def test_the_method_of_lines(size):
    """Advection makes the Jacobian differ from its transpose."""
    matrix = scipy.sparse.diags_array([1.1, -2, 0.9], offsets=[-1, 0, 1], shape=(size, size))
    matrix, x = matrix.tocsr() * size**2 / 20, np.linspace(0, 1, size)

    def mean(start):
        found = solve_ivp(lambda t, u: matrix @ u, (0, 0.02), start, "BDF", rtol=1e-6, atol=1e-9)
        assert found.nfev < 3000
        return x @ found.y[:, -1]

    value, gradient = owl.value_and_grad(mean)(np.sin(np.pi * x))
    expected = x @ scipy.linalg.expm(0.02 * matrix.toarray())
    assert_allclose(value, expected @ np.sin(np.pi * x), 1e-5)
    assert_allclose(gradient, expected, 0, 1e-5)


def event(f, **attributes):
    vars(f).update(attributes)
    return f


def thrown(p, **options):
    ground = event(lambda t, y: y[0] - p[1], terminal=True, direction=-1)

    def fall(t, y):
        return [y[1], -p[2]]

    return solve_ivp(fall, (0, np.inf), [0, 3 * p[0]], events=ground, **TIGHT, **options)


def landing(p):
    return (3 * p[0] + np.sqrt(9 * p[0] ** 2 - 2 * p[1] * p[2])) / p[2]


@HOW
def test_a_terminal_event_ends_the_solution(how):
    def solved(p):
        found = thrown(p)
        assert found.status == 1
        return found.t_events[0][0] + found.t[-1] + found.y_events[0][-1, 1] + found.y[:, -1].sum()

    def exact(p):
        return 2 * landing(p) + 2 * (3 * p[0] - p[2] * landing(p)) + p[1]

    agrees(solved, exact, how=how)


def test_an_events_time_in_a_batch_and_to_second_order():
    solved, batch = lambda p: thrown(p, t_eval=[1, 9]).t_events[0][0], np.stack([P, P + 1])
    assert_allclose(
        owl.vmap(owl.hessian(solved))(batch), owl.vmap(owl.hessian(landing))(batch), 1e-6
    )


@HOW
def test_outputs_after_a_terminal_event_are_left_out(how):
    times = np.arange(1.0, 9)

    def exact(p):
        return np.sum((3 * p[0] * times - p[2] * times**2 / 2)[:3])

    agrees(lambda p: np.sum(thrown(p, t_eval=times).y[0]), exact, how=how)


def test_events_count_their_zeros_by_direction():
    def solved(p):
        events = [
            lambda t, y: y[0],
            event(lambda t, y: y[0], direction=1),
            event(lambda t, y: y[1], terminal=3, direction=1),
            lambda t, y: 1,
        ]

        def spring(t, y):
            return [y[1], -(p[0] ** 2) * y[0]]

        found = solve_ivp(spring, (0, 99), [p[1], 0], events=events, **TIGHT)
        assert [len(times) for times in found.t_events] == [5, 2, 3, 0]
        with pytest.raises(IndexError):
            found.t_events[3][0]
        return np.sum(found.t_events[0]) + np.sum(found.y_events[1][:, 1])

    agrees(solved, lambda p: 12.5 * np.pi / p[0] + 2 * p[0] * p[1])


@HOW
def test_dense_output_takes_any_times(how):
    shares = np.array([0.9, 0, 1.1, 0.2])

    def solved(p):
        decay = solve_ivp(lambda t, y: -p[0] * y, (0, 2), [p[1]], dense_output=True, **TIGHT).sol
        return decay(p[2] * shares)[0] @ np.arange(4.0) + decay(p[1])[0]

    def exact(p):
        return p[1] * (np.exp(-p[0] * p[2] * shares) @ np.arange(4.0) + np.exp(-p[0] * p[1]))

    agrees(solved, exact, how=how)


def test_other_solvers_may_read_dense_output():
    def solved(p):
        decay = solve_ivp(lambda t, y: -p[0] * y, (0, 9), [1], dense_output=True, **TIGHT).sol
        area, _ = quad(lambda t: math.exp(-t) * decay(t)[0], 0, 2)
        return brentq(lambda t: decay(t)[0] - 0.5, 0, 9) + area

    agrees(solved, lambda p: np.log(2) / p[0] - np.expm1(-2 * (p[0] + 1)) / (p[0] + 1))


def test_the_last_state_needs_no_new_trace_when_the_steps_change():
    def last(rate):
        y = solve_ivp(lambda t, y: [y[1], -(rate**2) * y[0]], (0, 1), [1, 0], **TIGHT).y
        position, _ = y
        return position[-1] + y.T[-1][0] - y[..., -1][0]

    rates = np.array([1.0, 5, 30])
    assert_allclose(owl.vmap(owl.grad(last))(rates), -np.sin(rates), 1e-6)
    compiled = owl.compile(owl.grad(last))
    rates = np.linspace(1, 30, 40)  # so many traces would end in a warning
    assert_allclose(list(map(compiled, rates)), -np.sin(rates), 0, 1e-6)


def dosed(p, method):
    """The infusion stops at a time that is a parameter."""

    def slope(t, y):
        change = owl.numpy.zeros(1)
        change[0] = -p[1] * y[0]
        if t < p[0]:
            change[0] += p[2]
        return change

    return solve_ivp(slope, (0, 3), [0], method, **TIGHT).y[0, -1]


def exact_dosed(p):
    return p[2] / p[1] * (1 - np.exp(-p[1] * p[0])) * np.exp(-p[1] * (3 - p[0]))


def drained(p, method):
    """Each tank's outflow changes at a level. Two get there together."""

    def slope(t, y):
        return np.where(y > p[1], -p[0], -y)

    return np.sum(solve_ivp(slope, (0, 3), p[2] * np.array([1, 1, 0.7]), method, **TIGHT).y[:, -1])


def exact_drained(p):
    return np.sum(p[1] * np.exp((p[2] * np.array([1, 1, 0.7]) - p[1]) / p[0] - 3))


def pulsed(p, method):
    """One switch sets off another."""

    def slope(t, y):
        return (t % p[0] < p[1]) * t * p[2]

    return solve_ivp(slope, (0, 3.5), [0], method, max_step=0.1, **TIGHT).y[0, -1]


def exact_pulsed(p):
    return p[2] * p[1] * (3 * p[0] + 1.5 * p[1])


def tabulated(p, method):
    def slope(t, y):
        rates = np.stack([p[2], 1, 4])
        return rates[np.searchsorted(np.stack([p[1], p[0]]), t)] + (t / p[2]).astype(int)

    return solve_ivp(slope, (0, 3), [0], method, **TIGHT).y[0, -1]


def exact_tabulated(p):
    return p[2] * p[1] + p[0] - p[1] + 4 * (3 - p[0]) + 3 - p[2]


def kinked(p, method):
    return solve_ivp(lambda t, y: -np.maximum(y, p[1]), (0, p[0] + 1), [p[2]], method, **TIGHT).y[
        0, -1
    ]


def exact_kinked(p):
    return p[1] * (np.log(p[2] / p[1]) - p[0])


@FEW_OR_MANY
@pytest.mark.parametrize(
    ("solved", "exact", "method"),
    [
        (dosed, exact_dosed, "RK45"),
        (drained, exact_drained, "RK45"),
        (pulsed, exact_pulsed, "RK45"),
        (tabulated, exact_tabulated, "RK45"),
        (kinked, exact_kinked, "RK23"),
    ],
)
def test_a_switch_that_a_parameter_moves(solved, exact, method, spare):
    f, x, v = lambda p: solved(p, method), np.pad(P, (0, spare)), np.cos(np.arange(3 + spare))
    agrees(f, exact, spare=spare, tolerance=2e-6)
    assert_allclose(owl.jacobianv(owl.grad(f))(x, v), owl.hessian(exact)(x) @ v, 0, 1e-5)


def gained(rate, p):
    """Integrate a function of the time and the state from 0 to 3."""
    return solve_ivp(lambda t, y: rate(t, y[0], p), (0, 3), [0], **TIGHT).y[0, -1]


def scanned(t, y, p):
    def step(total, share):
        return total + np.where(t < share * p[0], t, 0), None

    return owl.scan(step, 0.0, np.array([2, 0.5, 1]), reverse=True)[0]


def rolled(t, y, p):
    total = 0.0
    for _ in range(200):
        total = total + np.where(t < p[0], t, 0)
    return total


@pytest.mark.parametrize(
    ("rate", "exact"),
    [
        (scanned, lambda p: 5.25 * p[0] ** 2 / 2),
        (rolled, lambda p: 100 * p[0] ** 2),
        (owl.checkpoint(lambda t, y, p: t * (t < p[0])), lambda p: p[0] ** 2 / 2),
        (lambda t, y, p: t * np.argmax(np.stack([t, p[0], p[1]])), lambda p: p[0] ** 2 / 2),
        (lambda t, y, p: np.min(np.stack([p[2], t, p[0]])), lambda p: 3 * p[0] - p[0] ** 2 / 2),
        (lambda t, y, p: np.fmod(-t, p[2]), lambda p: -(p[2] ** 2 + (3 - p[2]) ** 2) / 2),
        (lambda t, y, p: np.copysign(t, p[0] - t), lambda p: p[0] ** 2 - 4.5),
    ],
)
def test_a_switch_in_a_loop_or_within_an_operation(rate, exact):
    found = owl.value_and_grad(owl.jacobianv(lambda p: gained(rate, p)))(P, P)
    value, gradient = owl.value_and_grad(owl.jacobianv(exact))(P, P)
    assert_allclose(found[0], value, 1e-5)
    assert_allclose(found[1], gradient, 0, 1e-5 * abs(gradient).max())


@pytest.mark.parametrize(
    "rate",
    [
        lambda t, y, p: math.cos(t) + (1 if t < p[0] else 0),
        lambda t, y, p: p[2] * math.exp(t) * (1 if y < 1 else 1.01),
        lambda t, y, p: owl.while_loop(lambda x: x < t, lambda x: x + p[0], p[1]),
        lambda t, y, p: [3, 1, 4][int(t / p[0])],
        lambda t, y, p: np.arctan2(p[0] - t, -1),
    ],
)
def test_a_moving_jump_that_cannot_be_followed_is_refused(rate):
    for derivative in owl.grad, lambda f: lambda p: owl.jacobianv(f)(p, p):
        with pytest.raises(TypeError, match="jumps at a time"):
            derivative(lambda p: gained(rate, p))(P)


def test_a_hidden_jump_that_the_tangent_leaves_alone():
    def last(p):
        def slope(t, y):
            return [p[2] * math.exp(t) * (y[1] < 1), p[0]]

        return solve_ivp(slope, (0, 1), [0, 0], rtol=1e-7).y[0, -1]

    assert_allclose(owl.jacobianv(last)(P, np.eye(3)[2]), np.expm1(1 / P[0]), 1e-4)


def test_hidden_kinks_and_fixed_jumps_have_a_derivative():
    def rate(t, y, p):
        supply = 3 * (1 - math.floor(t / 2))  # its fall changes a comparison with a parameter
        return max(t - p[0], 0) + max(supply - p[1], 0) + 0 * float(owl.stop_gradient(y))

    agrees(
        lambda p: gained(rate, p), lambda p: (3 - p[0]) ** 2 / 2 + 2 * (3 - p[1]), tolerance=1e-6
    )
    with pytest.raises(TypeError, match="a derivative of it jumps"):
        owl.jacobianv(lambda p: owl.jacobianv(lambda p: gained(rate, p))(p, P))(P, P)


@FEW_OR_MANY
def test_a_step_across_a_jump_is_held_to_the_tolerance(spare):
    def dose(p):
        return solve_ivp(lambda t, y: p[2] * (p[0] < t < p[0] + p[1]), (0, 5), [0], max_step=0.2)

    gradient = owl.grad(lambda p: dose(p).y[0, -1])(np.pad(P, (0, spare)))
    assert_allclose(gradient[:3], [0, P[2], P[1]], 0, 1e-3)


def test_an_implicit_method_meets_a_switch():
    agrees(lambda p: dosed(p, "Radau"), exact_dosed, spare=200, tolerance=2e-6)


def test_a_sensitivity_may_jump_where_floats_are_too_coarse_to_resolve_that():
    def last(p):
        return solve_ivp(lambda t, y: p * (t > 1e6), (0, 2e6), [1], rtol=1e-9, atol=1e-14).y[0, -1]

    assert_allclose(owl.grad(last)(0.0), 1e6, 1e-8)


def test_sliding_along_a_switch_has_no_derivative():
    def slide(p):
        return solve_ivp(lambda t, y: 0.3 - p * np.sign(y), (0, 2), [1], atol=1e-3).y[0, -1]

    assert np.isnan(owl.vmap(owl.grad(slide))(np.linspace(0.9, 9, 100))).all()


@FEW_OR_MANY
def test_a_start_where_a_slope_is_infinite(spare):
    def speed(p):
        def slope(t, v):
            return np.array([0, 1]) * p[0] - p[1] * np.sqrt(v @ v) * v

        return solve_ivp(slope, (0, p[2]), [0, 0], **TIGHT).y[1, -1]

    agrees(
        speed, lambda p: np.sqrt(p[0] / p[1]) * np.tanh(np.sqrt(p[0] * p[1]) * p[2]), spare=spare
    )


def test_a_function_that_needs_plain_numbers():
    def solved(p):
        def slope(t, y):
            return p[0] * math.log(t - 9) * y

        return solve_ivp(slope, (10, 11), [p[1]], rtol=1e-6, atol=1e-8).y[0, -1]

    agrees(solved, lambda p: p[1] * np.exp(p[0] * (2 * np.log(2) - 1)), tolerance=1e-5)


def test_a_loop_inside_the_function():
    def solved(p):
        def cube(y):
            return owl.scan(lambda x, _: (x * y, None), y, length=2)[0]

        return solve_ivp(lambda t, y: -p[0] * cube(y), (0, 1), [p[1]], **TIGHT).y[0, -1]

    agrees(solved, lambda p: 1 / np.sqrt(2 * p[0] + 1 / p[1] ** 2))


@FEW_OR_MANY
def test_complex_states_and_constants(spare):
    def solved(p):
        rate = p[0] * 1j - p[1] + 0 * p
        found = solve_ivp(lambda t, y: rate[0] * y, (0, 1), [p[2] + 1j], vectorized=True, **TIGHT)
        return np.real(found.y[0, -1] ** 2)

    agrees(solved, lambda p: np.real(((p[2] + 1j) * np.exp(p[0] * 1j - p[1])) ** 2), spare=spare)


def test_float32_parameters_give_float64_states():
    def last(p):
        return solve_ivp(lambda t, y: -p * y, (0, 1), [1], **TIGHT).y[0, -1]

    value, slope = owl.value_and_grad(last)(np.float32(2))
    assert (value.dtype, slope.dtype) == (np.float64, np.float32)
    assert_allclose([value, -slope], np.exp(-2), 1e-6)


def blown(p, **options):
    return solve_ivp(lambda t, y: p * y * y, (0, 2), [1.0], **TIGHT, **options)


def test_failure_is_reported_as_scipy_reports_it():
    def reached(p):
        found = blown(p, t_eval=[0.5, 1.5])
        assert (found.success, found.status, found.t.tolist()) == (False, -1, [0.5])
        assert "step size" in found.message
        return found.y.sum()

    assert_allclose(owl.value_and_grad(reached)(1.0), [2, 2], 1e-7)
    assert np.isnan(owl.grad(lambda p: blown(p).y[0, -1])(1.0))
    with pytest.warns(scipy.integrate.ODEintWarning):
        rows = traced(lambda p: odeint(lambda y, t: p * y * y, 1, [0, 0.5, 2]), np.ones(1))
    assert_allclose(rows[:, 0], [1, 2, np.nan], 1e-6)


@pytest.mark.parametrize("t_eval", [None, [0.5, 2]])
def test_a_compiled_failure_gives_nan(t_eval):
    def last(p):
        found = blown(p, t_eval=t_eval)
        return found.y[0, -1], (found.y[0, -1], found.success)

    compiled = owl.compile(owl.grad(last, has_aux=True))
    for p, expected in (0.25, [8, 2, True]), (1.0, [np.nan, np.nan, False]):
        slope, (value, success) = compiled(p)
        assert_allclose([slope, value, success], expected, 1e-7)


def test_odeint_takes_repeated_times_and_critical_ones():
    def solved(p):
        def pulse(y, t, height):
            return height * np.exp(-(((t - 500) / 0.5) ** 2))

        times = np.array([0, 0, 1e3, 1e3])
        y, info = odeint(pulse, p[1], times, (p[0],), full_output=True, tcrit=[500], mxstep=900)
        assert y.shape == (4, 1)
        assert (info["message"], info["mused"].tolist()) == ("Integration successful.", [1, 1, 1])
        return y.sum()

    agrees(solved, lambda p: 4 * p[1] + np.sqrt(np.pi) * p[0], tolerance=1e-6)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"t_eval": [1, 10]}, "not within"),
        ({"t_eval": [2, 1]}, "sorted"),
        ({"t_eval": [[1]]}, "1-dimensional"),
        ({"method": "Euler"}, "must be one of"),
        ({"atol": [1, 2, 3]}, "wrong shape"),
        ({"atol": -1}, "positive"),
        ({"max_step": 0}, "positive"),
        ({"first_step": 10}, "exceeds"),
        ({"events": event(lambda t, y: t, terminal=0.5)}, "terminal"),
    ],
)
def test_bad_arguments(options, reason):
    with pytest.raises(ValueError, match=reason):
        traced(lambda p: predators(solve_ivp, p, **options).y)
