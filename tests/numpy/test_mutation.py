"""Writes mean what they mean in NumPy, and small ones cost no more than their size."""

import math
from copy import deepcopy

import numpy as np
import pytest
from support.arrays import assert_close, assert_same
from support.differences import check_batching, check_derivatives

import owl
import owl.numpy as onp
from owl._primitives import indexing
from owl._tracing.dispatch import Primitive
from owl._tracing.values import shape_of

X = np.array([[0.3, -1.2, 0.7], [1.9, 0.4, -0.6]])


def parts_of_a_complex_array(x):
    z = x * (1 + 2j)
    real = z.real
    z.imag[0] *= x[1]
    z[1, 0] = 3j
    z.real = real**2
    return abs(z) + real


def diagonals_follow_their_array(x):
    y = x.T @ x
    diagonal, spread = y.diagonal(), np.broadcast_to(y[0], (2, 3))
    np.einsum("ii->i", y)[1:] += x[0, 1:] ** 2
    y.flat[::4] *= x[1]
    return diagonal * spread


def functions_that_give_views(x):
    y = x.copy()
    np.flip(y, 1)[0, 0] = x[1, 1] ** 2
    np.split(y, 2)[1][:, 0] *= 3
    np.moveaxis(np.atleast_3d(y), 0, -1)[1, 0, 0] = 5
    np.rot90(y)[1, 1] += x[0, 0]
    return y


def functions_that_give_copies(x):
    y = x.copy()
    for copy in [np.tile(y, 1), np.roll(y, 0), np.clip(y), np.pad(y, 0), y.astype(float),
                 np.sum(y, ()), np.sort(y), y.flatten(), np.take(y, 0, 0), np.concatenate([y]),
                 np.meshgrid(y[0])[0], np.block([[y]]), np.cumprod(y[:1], 0), np.prod(y[:1], 0),
                 np.copy(y.T).ravel(), +y, y.flat[:], np.nan_to_num(y), y.round(9)]:  # fmt: skip
        copy[...] = 0
    return y


def fortran_copies_keep_their_order(x):
    y = np.copy(x, order="F")
    y.reshape(-1)[0] = 7.0
    y.T.reshape(-1)[1] = x[0, 0] ** 2
    return y


def an_alias_from_asarray_follows_writes(x):
    y = x * 2
    alias = np.asarray(y)[1]
    y[1, 0] = x[0, 0] ** 2
    return alias * x


def an_object_array_takes_traced_results(x):
    total = np.array([x[0, 0], x[1, 1], 1.0])
    total += x[0] ** 2
    total[1:] = x[1, :2]
    return total * x


@pytest.mark.parametrize(
    "f",
    [
        parts_of_a_complex_array,
        diagonals_follow_their_array,
        functions_that_give_views,
        functions_that_give_copies,
        fortran_copies_keep_their_order,
        an_alias_from_asarray_follows_writes,
        an_object_array_takes_traced_results,
    ],
)
def test_views_and_copies(f):
    assert_close(owl.vjp(f, X)[0], f(X.copy()))
    check_derivatives(f, X)
    check_batching(f, X)


@pytest.mark.parametrize(
    "view",
    [np.diagonal, np.diag, np.imag, np.asarray, lambda x: np.broadcast_to(x, (2, 2, 3))],
)
def test_a_write_that_could_not_reach_the_array_raises(view):
    def f(x):
        view(x)[0] = 1.0

    with pytest.raises(ValueError, match="read-only"):
        owl.grad(f)(X)


def test_a_plain_alias_of_a_buffer_cannot_go_stale():
    def f(x):
        buffer = np.zeros_like(x)
        alias = np.asarray(buffer)
        buffer[0, 0] = 2.0
        assert alias[0, 0] == 2
        buffer[1] = x[0]

    with pytest.raises(TypeError, match="plain alias"):
        owl.grad(f)(X)


def test_a_written_plain_array_may_change_afterwards():
    def f(x):
        buffer, row = onp.zeros((400, 3)), np.ones(3)
        buffer[5] = row
        row[:] = 7
        return np.sum(buffer * x[0])

    assert_same(owl.grad(f)(X), [[1.0, 1, 1], [0, 0, 0]])


def random_edits(seed):
    """Make a program of small reads and writes, direct and through views that live on."""

    def f(x):
        rng = np.random.default_rng(seed)
        y = np.tile(x, (4, 3))
        views = [y, y[1:], y[::2, 1:][1:], y.T, y.reshape(-1, 6)]
        total = 0

        def key(array, lengths):
            starts = [
                rng.integers(size - (n or 1) + 1)
                for size, n in zip(array.shape, lengths, strict=True)
            ]
            return tuple(slice(i, i + n) if n else i for i, n in zip(starts, lengths, strict=True))

        for _ in range(40):
            lengths = rng.integers(0, 3, 2).tolist()
            target, source = (views[i] for i in rng.choice(5, 2, p=[0.6, 0.15, 0.15, 0.05, 0.05]))
            place, values = key(target, lengths), source[key(source, lengths)]
            match rng.integers(4):
                case 0:
                    target[place] = values
                case 1:
                    target[place] += np.sin(values)
                case 2:
                    target[rng.integers(3)][rng.integers(3)] = np.cos(np.sum(values))
                case 3:
                    total = total + np.sum(values * target[place])
        return y + total / 10

    return f


@pytest.mark.parametrize("seed", range(12))
def test_pending_writes_are_seen(seed, monkeypatch):
    monkeypatch.setattr(indexing, "_SMALLEST_ARRAY", 0)
    monkeypatch.setattr(indexing, "_SMALL_SHARE", 6)
    f = random_edits(seed)
    by_complex_step = f(X + 1e-30j * X**2).imag / 1e-30
    assert_close(owl.vjp(f, X)[0], f(X))
    assert_close(owl.jacobianv(f)(X, X**2), by_complex_step)
    gradient = owl.grad(lambda x: f(x).sum())
    assert_close(np.sum(gradient(X) * X**2), by_complex_step.sum())
    assert_close(owl.compile(gradient)(X), gradient(X))


def recurrence(x):
    y = np.zeros_like(x)
    for i in range(1, len(x)):
        y[i] = 0.5 * y[i - 1] * x[i] + x[i]
    return y.sum()


def through_a_view(x):
    y = x.copy()
    inner = y[1:]
    for i in range(len(inner)):
        inner[i] += y[i] * 0.1
    return y.sum()


def rows_of_a_trajectory(x):
    path = onp.zeros((len(x) // 4, 4))
    for i in range(1, len(path)):
        path[i] = np.sin(path[i - 1]) * path[i - 1] + x[i]
        path[i][0] = path[i, 1:3].sum()
    return path.sum()


@pytest.mark.parametrize("f", [recurrence, through_a_view, rows_of_a_trajectory])
def test_filling_one_by_one_is_linear(f, monkeypatch):
    call, made = Primitive.call, []

    def counting(self, operands, settings):
        result = call(self, operands, settings)
        made.append(math.prod(shape_of(result)))
        return result

    monkeypatch.setattr(Primitive, "call", counting)
    counts = []
    for n in (1200, 2400):
        made.clear()
        owl.grad(f)(np.linspace(0, 0.1, n))
        counts.append(sum(made))
    assert counts[1] < 2.1 * counts[0]


@pytest.mark.parametrize(
    "compute",
    [
        lambda x: x.T * 2,
        lambda x: -np.exp(x.T) + x.T[0],
        lambda x: x.T * np.ones(x.shape[::-1]),
        lambda x: x[0, 0] * np.ones((3, 4), order="F"),
        lambda x: np.sin(x[0].T)[:, 1:] * 2,
        lambda x: x.transpose(1, 0, 2) + 1,
        lambda x: x[0, :, :3] + x[0, :, :3].T,
        lambda x: x[0] @ x[0].T,
        lambda x: np.dot(x[0].T, x[1]),
        lambda x: (x.T * 2).copy(),
        lambda x: np.copy(x.T * 2),
        lambda x: np.broadcast_to(x[0, 0], (3, 4)) * 2,
        lambda x: x[0][:, [2, 0]],
        lambda x: x[0][[2, 0]],
        lambda x: np.where(x.T > 0, x.T, 0),
        lambda x: np.concatenate([x.T, x.T[1:]]),
        lambda x: x.T.astype(np.float32),
        lambda x: x.T.cumsum(1),
        lambda x: np.clip(x.T, 0, 1),
        lambda x: np.diff(x.T),
        lambda x: np.roll(x.T, 1, 0),
        lambda x: np.sort(x.T),
        lambda x: np.pad(x.T, 1),
        lambda x: np.tile(x.T, 2),
        lambda x: np.roll(x.T, 1),
        lambda x: np.gradient(x)[0],
        lambda x: np.gradient(x, axis=1),
        lambda x: np.gradient(x.T)[1],
        lambda x: np.stack([x.T, x.T]),
        lambda x: np.stack([x[0].T, x[1].T], axis=-1),
        lambda x: np.column_stack([x[0].T, x[1].T]),
        lambda x: np.dstack([x[0].T, x[1].T]),
        lambda x: np.add.accumulate(x.T),
        lambda x: np.maximum.accumulate(x.T, 1),
        lambda x: np.delete(x.T, 0, 0),
        lambda x: np.insert(x.T, 0, 1.0, 0),
        lambda x: np.pad(x.swapaxes(0, 1), 1),
        lambda x: abs(np.fft.fft2(x.T)),
        lambda x: np.polyval([1, 2], x.T),
        lambda x: deepcopy(x.T),
        lambda x: np.copy(x.swapaxes(0, 1)),
        lambda x: np.ones_like(x.T[::-1]),
        lambda x: onp.array(x.swapaxes(0, 1)),
        lambda x: x.T.sum(1),
        lambda x: x.T.max(axis=0, keepdims=True),
        lambda x: x.swapaxes(0, 1).mean(-1),
        lambda x: np.linalg.norm(x.T, 2, 0),
    ],
)
@pytest.mark.parametrize("flatten", [np.ravel, lambda y: y.reshape(-1), lambda y: y.T.reshape(-1)])
def test_flattening_gives_a_view_just_where_numpy_does(compute, flatten, rng):
    def f(x):
        y = compute(x)
        flat = flatten(y)
        flat[1] = 7
        y[-1] = 9
        return y, flat

    x = rng.normal(size=(2, 3, 4))
    for actual, expected in zip(owl.vjp(f, x)[0], f(x), strict=True):
        assert_close(actual, expected, 1e-6)


def test_an_argument_keeps_its_memory_order():
    def f(x):
        x.ravel()[0] = 0
        return x.sum()

    assert_same(owl.grad(f)(np.ones((2, 2), order="F")), [[1.0, 1], [1, 1]])
    assert_same(owl.grad(f)(np.ones((2, 2))), [[0.0, 1], [1, 1]])


def test_a_buffer_without_axes():
    def f(x):
        total = alias = onp.zeros(())
        for element in x.ravel():
            total += element**2
        total[()] *= 2
        return alias

    assert_close(owl.grad(f)(X), 4 * X)
    assert_close(owl.compile(f)(X), f(X))


def steps_one_particle(x):
    position = x[0] * 2
    height, before = position[..., 2], position[2]
    height += x[1, 0] ** 2
    position[..., 0] *= height
    np.multiply(height, before, out=position[..., 1])
    position[2] = 5
    height[...] = height * x[1, 1]
    return position * before


def object_arrays_copy_an_element(x):
    row = x[0] * 2
    pair = np.array([row[..., 0], row[..., 1]])
    pair[0] += 1
    row[1] = 0
    return row * np.exp(pair).sum()


def functions_give_numbers(x):
    row = x[0] * 2
    results = [np.median(row), np.trace(x), np.trapezoid(row), np.polyval(row, 2.0)]
    for result in results:
        result += 1
    return row * sum(results)


def a_complex_element(x):
    z = x[0] * (1 + 2j)
    first = z[..., 0]
    first *= z[1]
    return z.imag


def a_real_array_is_its_own_conjugate(x):
    y = x * 2
    y.conj()[0] *= x[1]
    np.conj(y)[1] = 0
    return y


def a_number_as_an_array(x):
    t = alias = onp.asarray(x[0, 0])
    t += x[0, 1] ** 2
    out, kept = onp.zeros_like(t), t.copy()
    out[...] = t * t
    kept[()] *= 3
    return (alias[..., None] + out + kept) * x


@pytest.mark.parametrize(
    "f",
    [
        steps_one_particle,
        object_arrays_copy_an_element,
        functions_give_numbers,
        a_complex_element,
        a_real_array_is_its_own_conjugate,
        a_number_as_an_array,
    ],
)
def test_aliases_that_are_easily_missed(f):
    assert_close(owl.vjp(f, X)[0], f(X))
    assert_close(owl.compile(f)(X), f(X))
    check_derivatives(f, X)


def test_an_element_of_a_node_is_a_node():
    element = owl.graph.const(X[0])[..., 1]
    assert element.eval() == onp.asarray(element).eval() == X[0, 1]


def test_masks_on_a_number_as_an_array():
    def f(x):
        x = onp.asarray(x, dtype=float)
        out = onp.zeros_like(x)
        out[x > 0] = x[x > 0] ** 2
        return out

    assert [owl.diff(f)(1.5), owl.grad(f)(1.5), owl.grad(f)(-1.5)] == [3, 3, 0]


@pytest.mark.parametrize("change", [lambda x: setattr(x, "shape", (6,)), lambda x: x.resize(6)])
def test_a_new_shape_in_place_is_refused(change):
    with pytest.raises(TypeError, match="reshape"):
        owl.grad(change)(X)


def test_shuffling_rows_in_place_is_refused():
    def f(x):
        np.random.default_rng(1).shuffle(x)
        return x.sum()

    for _ in range(20):  # Python specialises a call that it has made a few times
        with pytest.warns(UserWarning), pytest.raises(TypeError, match="permutation"):
            owl.grad(f)(np.eye(9))
