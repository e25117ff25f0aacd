from functools import partial

import numpy as np
import pytest
import scipy.special
from support.arrays import assert_close

import owl
from owl import graph
from owl import maths as M
from owl._compiler.kernels import JOBS
from owl.algodiff._attention import formula

TOLERANCES = {np.float32: 2e-5, np.float64: 1e-12}


def expected(q, k, v, dy, mask=None, causal=False, scale=None):
    """The result, and the adjoints of q, k, v and the scores in closed form."""
    q, k, v, dy = (np.asarray(x, float) for x in (q, k, v, dy))
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    scores = q @ k.mT * scale
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    if causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    blind = np.all(scores == -np.inf, -1, keepdims=True)
    p = np.where(blind, 0, scipy.special.softmax(np.where(blind, 0, scores), -1))
    dp = dy @ v.mT
    ds = p * (dp - (p * dp).sum(-1, keepdims=True))
    return p @ v, ds @ k * scale, ds.mT @ q * scale, p.mT @ dy, ds


def found(q, k, v, dy, **keywords):
    y, pull_back = owl.vjp(lambda x: M.attention(*x, **keywords), (q, k, v))
    (adjoints,) = pull_back(dy)
    return y, *adjoints


def operands(rng, stack, queries, keys, width, value_width, dtype=np.float64):
    shapes = (queries, width), (keys, width), (keys, value_width), (queries, value_width)
    return [rng.standard_normal((*stack, *shape)).astype(dtype) for shape in shapes]


def assert_all_close(actual, wanted, dtype=np.float64):
    for x, y in zip(actual, wanted, strict=False):
        assert (x.shape, x.dtype) == (y.shape, dtype)
        np.testing.assert_allclose(x, y, rtol=0, atol=TOLERANCES[dtype] * max(1, abs(y).max()))


def masks(rng, queries, keys, dtype):
    flags = rng.random((queries, keys)) < 0.6
    flags[-1] = False
    terms = np.where(flags, rng.standard_normal(flags.shape), -np.inf).astype(dtype)
    return [None, flags, terms, flags[0], np.asfortranarray(terms), np.asfortranarray(flags)]


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(formula, "_BLOCK_SCORES", 1)
    monkeypatch.setattr(formula, "_FEWEST_QUERIES", 2)


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_both_passes_on_either_side_of_each_block(machine, rng, dtype):
    sizes = [(1, 1, 1, 1), (1, 197, 5, 3), (17, 9, 8, 33), (65, 97, 3, 16), (131, 195, 67, 2)]
    for i, size in enumerate(sizes):
        xs = operands(rng, (2,), *size, dtype)
        for j, mask in enumerate(masks(rng, *size[:2], dtype)):
            keywords = {"mask": mask, "causal": (i + j) % 2 == 0}
            assert_all_close(found(*xs, **keywords), expected(*xs, **keywords), dtype)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("lengths", [(800, 780), (1100, 70), (70, 1100), (520, 2100)])
def test_one_long_head_gives_the_same_bits_on_any_threads(eager_threads, rng, lengths, causal):
    xs = operands(rng, (), *lengths, 4, 3, np.float32)
    keywords = {"mask": rng.random(lengths) < 0.9, "causal": causal}
    owl.set_num_threads(1)
    alone = found(*xs, **keywords)
    assert_all_close(alone, expected(*xs, **keywords), np.float32)
    owl.set_num_threads(3)
    assert all(map(np.array_equal, found(*xs, **keywords), alone))


@pytest.mark.parametrize(
    "arranged",
    [
        np.asfortranarray,
        lambda x: x[..., ::-1, ::-1].copy()[..., ::-1, ::-1],
        lambda x: x.swapaxes(1, 2).copy().swapaxes(1, 2),
    ],
)
def test_any_strides(rng, arranged):
    xs = operands(rng, (2, 3), 19, 21, 9, 10)
    assert_all_close(found(*map(arranged, xs), scale=-0.7), expected(*xs, scale=-0.7))


def test_masks_on_every_backend(ad, rng):
    q, k, v, dy = operands(rng, (2,), 7, 8, 3, 2)
    keywords = {"mask": masks(rng, 7, 8, float)[2], "causal": True}
    wanted = expected(q, k, v, dy, **keywords)
    k[:, 7] = v[:, 7] = np.nan
    y, pull_back = ad.vjp(partial(M.attention, **keywords), q, k, v)
    for actual, reference in zip([y, *pull_back(dy)], wanted, strict=False):
        assert_close(actual, reference, 1e-12)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("mask_shape", [None, (), (3, 1), (2, 1, 1), (2, 3, 1)])
def test_one_query(rng, shared, mask_shape):
    q, k, v, dy = operands(rng, (2, 3), 1, 700, 32, 5)
    k, v = (x[:, :1] if shared else x for x in (k, v))
    mask = None if mask_shape is None else rng.random((*mask_shape, 700)) < 0.7
    y, dq, dk, dv, _ = expected(q, k, v, dy, mask)
    wanted = y, dq, *(x.sum(1, keepdims=True) if shared else x for x in (dk, dv))
    assert_all_close(found(q, k, v, dy, mask=mask), wanted)


def test_leading_axes_broadcast(rng):
    q, k, v, dy = operands(rng, (2, 3), 5, 6, 4, 2)
    mask = rng.random((2, 1, 1, 6)) < 0.7
    y, dq, dk, dv, _ = expected(q[0], k[:, :1], v[0, 0], dy, mask)
    wanted = y, dq.sum(0), dk.sum(1, keepdims=True), dv.sum((0, 1))
    assert_all_close(found(q[0], k[:, :1], v[0, 0], dy, mask=mask), wanted)


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_huge_scores_and_masks(rng, dtype):
    q, k, v, dy = operands(rng, (), 20, 300, 4, 2, dtype)
    assert_all_close([M.attention(q, k, v, scale=1e12)], [v[np.argmax(q @ k.T, 1)]], dtype)
    lowest = np.full((20, 1), np.finfo(dtype).min)  # it swamps the scores, but hides nothing
    y, _, _, dv = found(q, k, v, dy, mask=lowest)
    uniform = expected(0 * q, k, v, dy)
    assert_all_close([y, dv], [uniform[0], uniform[3]], dtype)


@pytest.mark.parametrize("run", [lambda f: f, owl.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.parametrize("additive", [False, True])
def test_what_is_hidden_has_no_effect(rng, run, poison, additive):
    q, k, v, dy = operands(rng, (2,), 20, 30, 4, 3)
    mask = np.arange(30) % 7 != 3
    mask = np.where(mask, 0, -np.inf) if additive else mask
    wanted = expected(q, k, v, dy, mask, causal=True)
    k[:, 3] = v[:, 10] = k[:, 25] = v[:, 20] = poison
    assert_all_close(run(partial(found, mask=mask, causal=True))(q, k, v, dy), wanted)


@pytest.mark.parametrize("run", [lambda f: f, owl.compile], ids=["eager", "compiled"])
def test_a_nan_reaches_only_the_queries_that_see_it(rng, run):
    x = rng.standard_normal((9, 4))
    _, *adjoints, _ = expected(x[:6], x[:6], x[:6], np.ones((6, 4)), causal=True)
    x[6:] = np.nan
    y = M.attention(x, x, x, causal=True)
    assert np.isfinite(y[:6]).all()
    assert np.isnan(y[6:]).all()
    slope = run(owl.grad(lambda x: M.attention(x, x, x, causal=True)[:6].sum()))(x)
    assert_all_close([slope[:6]], [sum(adjoints)])
    assert not slope[6:].any()


@pytest.mark.parametrize("run", [lambda f: f, owl.compile], ids=["eager", "compiled"])
def test_the_slope_in_a_visible_infinity_is_true_or_nan(rng, run):
    q, k, v, dy = operands(rng, (), 4, 4, 2, 2)
    wanted = expected(q, k, v, dy, causal=True)[3]  # it doesn't depend on v
    v[2, 0] = np.inf
    dv = run(partial(found, causal=True))(q, k, v, dy)[3]
    assert np.all(np.isnan(dv) | np.isclose(dv, wanted))


@pytest.mark.parametrize("faint", [2, 3], ids=["v", "dy"])
def test_faint_float32_adjoints_are_not_flushed(rng, faint):
    xs = operands(rng, (), 70, 200, 8, 8, np.float32)
    xs[faint] *= 1e-36
    for actual, wanted in zip(found(*xs), expected(*xs), strict=False):
        np.testing.assert_allclose(actual, wanted, atol=1e-4 * abs(wanted).max())


def test_the_mask_and_the_scale_have_derivatives(rng, small_blocks):
    q, k, v, dy = operands(rng, (2,), 7, 5, 4, 3)
    mask = masks(rng, 7, 5, float)[2]

    def loss(x):
        return (M.attention(q, k, v, mask=x[0], scale=x[1]) * dy).sum()

    ds = expected(q, k, v, dy, mask, scale=0.3)[-1]
    wanted = [ds.sum(0), (ds * (q @ k.mT)).sum()]
    assert_all_close(owl.grad(loss)((mask, np.float64(0.3))), wanted)


@pytest.mark.parametrize("run", [lambda f: f, owl.compile], ids=["eager", "compiled"])
def test_further_derivatives_in_blocks(rng, small_blocks, run):
    x, t, dy = rng.standard_normal((3, 2, 7, 3))
    keywords = {"mask": masks(rng, 7, 7, float)[1], "causal": True}

    def f(x):
        return M.attention(x, x, x, **keywords)

    def slope(x):
        return sum(expected(x, x, x, dy, **keywords)[1:4])

    gradient = owl.grad(lambda x: (f(x) * dy).sum())
    assert np.vdot(run(owl.jacobianv(f))(x, t), dy) == pytest.approx(np.vdot(slope(x), t))
    bend = (slope(x + 1e-5 * t) - slope(x - 1e-5 * t)) / 2e-5
    for second in (owl.jacobianv(gradient), owl.jacobian_tv(gradient)):
        np.testing.assert_allclose(run(second)(x, t), bend, atol=1e-7)


@pytest.mark.parametrize("batched", ["q", "k", "mask"])
def test_vmap(rng, batched):
    given = dict(zip(("q", "k", "v", "dy"), operands(rng, (2,), 4, 5, 3, 2), strict=True))
    given["mask"] = rng.standard_normal((4, 5))
    items = rng.standard_normal((3, *given[batched].shape))
    wanted = zip(*(expected(**given | {batched: x}) for x in items), strict=True)
    results = owl.vmap(lambda x: found(**given | {batched: x}))(items)
    assert_all_close(results, map(np.stack, wanted))


def attended(x):
    return M.attention(x, x, x, causal=True)


def planned(f, shape):
    return owl.compile(f).graph(np.zeros(shape, np.float32)).plan()


GRADIENT = owl.grad(lambda x: (attended(x) ** 2).sum())


@pytest.mark.parametrize(
    "f",
    [
        attended,
        GRADIENT,
        lambda x: owl.jacobianv(attended)(x, x),
        lambda x: owl.jacobianv(GRADIENT)(x, x),
        lambda x: owl.jacobian_tv(GRADIENT)(x, x),
    ],
    ids=["value", "reverse", "forward", "forward over reverse", "reverse over reverse"],
)
def test_memory_is_linear_in_the_length(f):
    short, long = (planned(f, (length, 8)) for length in (4096, 40960))
    assert long.peak_bytes <= 12 * short.peak_bytes
    assert long.callbacks == ()


def test_heads_are_split_and_joined_without_copies():
    def layer(x):
        return attended(x.reshape(2, 64, 4, 8).swapaxes(1, 2)).swapaxes(1, 2).reshape(x.shape)

    assert planned(layer, (2, 64, 32)).peak_bytes <= 2 * 4 * 64 * 2 * 4  # the norms


def test_a_saved_gradient(rng, tmp_path):
    xs = operands(rng, (2,), 4, 5, 3, 2)
    owl.compile(partial(found, causal=True)).graph(*xs).save(tmp_path / "g")
    assert_all_close(graph.load(tmp_path / "g")(*xs), expected(*xs, causal=True))


@pytest.mark.parametrize("empty", range(5))
def test_empty_axes(rng, empty):
    heads, *sizes = (0 if i == empty else 2 for i in range(5))
    q, k, v, dy = operands(rng, (heads,), *sizes)
    y, dq, _, _ = found(q, k, v, dy)
    mean = v.sum(1, keepdims=True) / 2
    np.testing.assert_allclose(y, np.broadcast_to(mean, dy.shape))
    np.testing.assert_array_equal(dq, 0 * q)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"q": np.ones(3)}, ValueError, "two axes"),
        ({"k": np.ones((5, 2))}, ValueError, "width 3 but the keys have width 2"),
        ({"v": np.ones((4, 3))}, ValueError, "5 keys but 4 values"),
        ({"v": np.ones((3, 5, 3))}, ValueError, "leading axes"),
        ({"v": np.ones((5, 3), complex)}, TypeError, "complex"),
        ({"mask": np.ones((5, 4), bool)}, ValueError, "doesn't broadcast"),
        ({"mask": np.ones((4, 5), int)}, TypeError, "mask != 0"),
        ({"causal": np.ones((4, 5), bool)}, TypeError, "mask="),
        ({"scale": [1.0, 2.0]}, ValueError, "one number"),
    ],
)
def test_errors(change, error, message):
    with pytest.raises(error, match=message):
        M.attention(
            **{"q": np.ones((2, 4, 3)), "k": np.ones((5, 3)), "v": np.ones((5, 3))} | change
        )


def by_hand(scores):
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


SPELLINGS = {
    "added": lambda q, k, v, mask: M.softmax(mask + q @ k.mT / 3) @ v,
    "chosen": lambda q, k, v, mask: by_hand(np.where(mask > -1, 0.3 * (q @ k.mT), -np.inf)) @ v,
    "scipy": lambda q, k, v, mask: owl.scipy.special.softmax(q @ k[0].T, axis=-1) @ v,
    "padded": lambda q, k, v, mask: M.softmax((q / 2) @ k.mT + mask[0]) @ v[0],
}
OTHER_FORMULAS = {
    "kept": lambda q, k, v, mask: (p := M.softmax(q @ k.mT)) @ v + p[..., :3],
    "down": lambda q, k, v, mask: M.softmax(q @ k.mT, -2) @ v,
    "floored": lambda q, k, v, mask: M.softmax(np.where(mask > -1, q @ k.mT, -9.0)) @ v,
    "inverted": lambda q, k, v, mask: M.softmax(3 / (q @ k.mT)) @ v,
}


@pytest.mark.parametrize("name", SPELLINGS | OTHER_FORMULAS)
def test_the_compiler_fuses_the_formula_and_keeps_its_nans(rng, monkeypatch, name):
    f, calls, kernel = (SPELLINGS | OTHER_FORMULAS)[name], [], JOBS["attention"]
    monkeypatch.setitem(JOBS, "attention", lambda *xs, **how: calls.append(1) or kernel(*xs, **how))
    q, k, v, _ = operands(rng, (3,), 20, 24, 4, 3)
    mask = masks(rng, 20, 24, float)[2]
    k[1, 5, 0] = v[2, 7, 1] = np.nan
    q[0, 3, 2] = np.inf
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(owl.compile(f)(q, k, v, mask), f(q, k, v, mask), atol=1e-13)
    assert len(calls) == (name in SPELLINGS)


def test_a_plain_result_is_in_c_order_as_a_traced_one_is(rng):
    heads = rng.standard_normal((5, 2, 3)).swapaxes(0, 1)
    assert M.attention(heads, heads, heads).flags.c_contiguous
