"""The low-level interface, `.mat` and `.arr`."""

import numpy as np
import pytest
from support.arrays import assert_same

import owl
from owl._tracing.values import dtype_of, to_numpy

A = np.arange(6.0).reshape(2, 3)


def test_forward(ad):
    x = ad.make_forward(ad.pack_mat(A), np.ones((2, 3)), ad.tag())
    y = x * x
    assert isinstance(y, ad.DF)
    assert not isinstance(y, ad.DR)
    assert_same(ad.unpack_mat(ad.primal(y)), A * A)
    assert_same(ad.tangent(y), 2 * A)


def test_reverse_starts_from_zero_each_time(ad):
    tag = ad.tag()
    a, b = ad.make_reverse(ad.pack_flt(2), tag), ad.make_reverse(ad.pack_flt(3), tag)
    product = a * b
    assert float(ad.adjval(a)) == 0
    for _ in range(2):
        ad.reverse_prop(1, product**2)
        assert [float(ad.adjval(x)) for x in (a, b, product)] == [36, 24, 12]
    ad.reverse_prop(2, a**2)
    assert [float(ad.adjval(x)) for x in (a, b)] == [8, 0]
    ad.adjref(a).value = 5
    assert float(ad.adjref(a).value) == float(ad.adjval(a)) == 5


def test_nesting_by_hand(ad):
    outer, inner = ad.tag(), ad.tag()
    x = ad.make_reverse(ad.make_forward(2.0, 1.0, outer), inner)
    y = x**3
    ad.reverse_prop(1.0, y)
    assert [ad.unpack_flt(v) for v in (ad.adjval(x), ad.tangent(ad.adjval(x)), y)] == [12, 12, 8]
    assert isinstance(ad.primal(y), ad.DF)
    assert float(ad.deep_primal(y)) == 8
    assert ad.type_info(y) == f"DR(DF(float64[], tag={outer}), tag={inner})"


def test_plain_values_pass_through(ad):
    assert ad.primal(A) is ad.deep_primal(A) is A
    assert_same(ad.tangent(A), 0 * A)
    assert_same(ad.adjval(A), 0 * A)
    assert ad.shape(A) == (2, 3)


def test_misuse(ad):
    old, new = ad.tag(), ad.tag()
    x = ad.make_forward(1.0, 1.0, new)
    for call, message in [
        (lambda: ad.make_reverse(x, old), "must be newer"),
        (lambda: ad.make_reverse(1.0, new), "other mode"),
        (lambda: ad.make_forward(A, 1.0, ad.tag()), "shape"),
        (lambda: ad.adjval(x), "reverse mode"),
        (lambda: ad.tangent(ad.make_reverse(1.0, old)), "forward mode"),
        (lambda: ad.pack_flt(A), "expected a scalar"),
        (lambda: ad.pack_mat(A[0]), "expected a matrix"),
        (lambda: ad.unpack_arr(1.0), "expected an array"),
        (lambda: ad.mat.zeros(2), "two axes"),
        (lambda: ad.mat.draw_rows2(A, A.T, 1), "as many rows"),
        (lambda: ad.mat.draw_rows2(A, A, 3, replacement=False), "can't be drawn"),
        (lambda: owl.Algodiff(np), "lacks"),
        (lambda: owl.Algodiff(ad.backend, int), "float32 or float64"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()


def test_the_dtype_is_in_force(ad):
    single = owl.Algodiff(ad.backend, np.float32)
    made = [single.pack_arr(A), single.maths.zeros(1), single.mat.gaussian(1, 2)]
    made += single.value_and_grad(lambda x: x * owl.maths.ones(()))(2)
    assert [dtype_of(x) for x in made] == [np.float32] * 5


def test_mat(ad):
    mat, seen = ad.mat, []
    assert mat.shape(mat.zeros(2, 3)) == mat.shape(mat.empty((2, 3))) == (2, 3)
    assert float(mat.get(A, 1, 2)) == 5
    assert_same(mat.set(A, 0, 0, 9), A + 9 * (A == 0))
    assert_same(mat.reshape(A, 3, 2), A.reshape(3, 2))
    assert_same(mat.of_array(range(6), 2, 3), A)
    assert_same(mat.mapi(lambda i, j, v: v * i + j, A), [[0.0, 1, 2], [3, 5, 7]])
    assert_same(mat.map_by_row(ad.maths.sum, A), [[3.0], [12]])
    assert_same(ad.grad(lambda x: mat.map_by_row(lambda r: r * r, x).sum())(A), 2 * A)
    mat.iter2_rows(lambda x, y: seen.append(to_numpy(mat.sub(x, y))), A, A[:, :1])
    assert_same(seen, [[[0.0, 1, 2]]] * 2)
    xs, ys, indices = mat.draw_rows2(A, -A, 2, replacement=False, seed=0)
    assert sorted(indices) == [0, 1]
    assert_same(xs, A[indices])
    assert_same(ys, -A[indices])


def test_uniform_takes_a_scale(ad):
    expected = owl.maths.uniform((2, 3), 0, 5, seed=0)
    assert_same(ad.mat.uniform(2, 3, scale=5, seed=0), expected)
    assert_same(ad.arr.uniform((2, 3), scale=5, seed=0), expected)


def test_primal_strips_one_derivative_under_compile():
    ad = owl.Algodiff(owl.backends.native)

    def f(x):
        return x**2 * ad.primal(x)

    assert owl.compile(ad.grad(f))(3.0) == ad.grad(f)(3.0) == 18
    with pytest.warns(owl.CompileWarning, match="primal"):
        assert owl.compile(ad.grad(ad.grad(f)))(3.0) == ad.grad(ad.grad(f))(3.0) == 12


@pytest.mark.parametrize("question", ["isinstance", "type_info"])
def test_a_value_shows_its_mode_under_compile(question):
    ad = owl.Algodiff(owl.backends.native)

    def by_class(x):
        return x * (2 if isinstance(x, ad.DR) else 3)

    def by_text(x):
        return x * (2 if ad.type_info(x).startswith("DR") else 3)

    gradient = ad.grad(by_class if question == "isinstance" else by_text)
    with pytest.warns(owl.CompileWarning, match=question):
        assert owl.compile(gradient)(1.0) == gradient(1.0) == 2
