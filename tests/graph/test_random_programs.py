"""Random programs agree between eager, lazy and compiled runs, in values and in gradients."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.arrays import FLOATS

import owl
from owl import graph
from owl import maths as M

pytestmark = pytest.mark.filterwarnings("ignore::owl.SingularityWarning")


def fitted(y, shape):
    """Bring y to a shape, by broadcasting if it can and by cycling its elements if not."""
    own = M.shape(y)
    if len(own) <= len(shape) and all(
        a in (1, b) for a, b in zip(own[::-1], shape[::-1], strict=False)
    ):
        return y
    size = int(np.prod(shape))
    return M.reshape(M.tile(M.flatten(y), -(-size // M.numel(y)))[:size], shape)


def key_for(x, rng):
    parts = []
    for n in M.shape(x):
        start = int(rng.integers(n))
        options = [start, slice(start, None), slice(None, start + 1), slice(None, None, -1)]
        parts.append([*options, slice(start, None, 2), slice(None)][rng.integers(6)])
    return tuple(parts)


def axes_for(x, rng):
    return tuple(axis for axis in range(len(M.shape(x))) if rng.random() < 0.5)


def assigned(x, y, rng):
    key = key_for(x, rng)
    return M.set_slice(x, key, fitted(y, np.empty(M.shape(x))[key].shape))


def dense(x, y, rng):
    x = M.reshape(x, (-1, (1, *M.shape(x))[-1]))
    weights = M.transpose(
        M.zeros((5, M.col_num(x)), dtype=np.float32) + fitted(y, (5, M.col_num(x)))
    )
    return M.relu(M.dot(x, weights / M.col_num(x)) + fitted(y, (5,)))


def convolved(x, y, rng):
    image = M.reshape(x, (1, -1, (1, *M.shape(x))[-1]))
    shape = (2, M.shape(image)[-1], 3)
    kernel = (M.zeros(shape, dtype=np.float32) + fitted(y, shape)) / shape[1]
    return M.avg_pool1d(
        M.relu(M.conv1d(image, kernel, int(rng.integers(1, 3))) + fitted(y, (3,))), 2, 1
    )


OPERATIONS = [
    lambda x, y, rng: M.add(x, fitted(y, M.shape(x))),
    lambda x, y, rng: M.sub(fitted(y, M.shape(x)), x),
    lambda x, y, rng: M.mul(M.tanh(x), fitted(y, M.shape(x))),
    lambda x, y, rng: M.div(x, M.add(M.sqr(fitted(y, M.shape(x))), 1)),
    lambda x, y, rng: M.where((x > 0.123) & ~(x > 1.234), M.sin(x), fitted(y, M.shape(x))),
    lambda x, y, rng: M.mul(M.elt_less(x, 0.321), M.neg(M.neg(x))),
    lambda x, y, rng: M.fma(x, 1.0, -0.5),
    lambda x, y, rng: M.average(x, axes_for(x, rng), keepdims=rng.random() < 0.5),
    lambda x, y, rng: M.logsumexp(x, axes_for(x, rng)),
    lambda x, y, rng: M.div(M.l2norm(M.add(x, 3)), M.numel(x)),
    lambda x, y, rng: M.get_slice(x, key_for(x, rng)),
    lambda x, y, rng: M.get_slice(M.flatten(x), rng.integers(M.numel(x), size=(2, 3))),
    lambda x, y, rng: M.transpose(x, rng.permutation(len(M.shape(x)))),
    lambda x, y, rng: M.reshape(x, M.shape(x)[::-1]),
    lambda x, y, rng: M.concatenate([M.flatten(x), M.flatten(y)[:7], M.flatten(x)[:3]]),
    lambda x, y, rng: x * owl.stop_gradient(M.cos(x)),
    assigned,
    assigned,
    dense,
    convolved,
]


def random_program(seed, length):
    def program(*inputs):
        rng, values = np.random.default_rng(seed), list(inputs)
        for _ in range(length):
            x, y = values[-min(len(values), rng.geometric(0.5))], values[rng.integers(len(values))]
            values.append(OPERATIONS[rng.integers(len(OPERATIONS))](x, y, rng))
        kept = [values[-1], *(values[i] for i in rng.integers(len(values), size=2))]
        return sum(M.average(M.sin(y)) for y in kept), kept

    return owl.value_and_grad(program, argnums=(0, 1, 2), has_aux=True)


SHAPES = st.sampled_from(
    [(), (1,), (7,), (4, 3), (3, 1), (2, 3, 4), (33, 40), (5, 700, 3), (2500,)]
)


@settings(max_examples=80)
@given(
    st.integers(0, 2**32),
    st.integers(1, 14),
    st.tuples(SHAPES, SHAPES, SHAPES),
    st.sampled_from(FLOATS),
)
def test_eager_lazy_and_compiled_runs_agree(machine, seed, length, shapes, dtype):
    rng, program = np.random.default_rng(seed), random_program(seed, length)
    inputs = [rng.normal(size=shape).astype(dtype) for shape in shapes]

    def flat(value, gradients, kept):
        return [value, *gradients, *kept]

    variables = [graph.var(f"x{i}", shape, dtype) for i, shape in enumerate(shapes)]
    nodes = flat(*program(*variables))
    for variable, value in zip(variables, inputs, strict=True):
        variable.assign(value)
    fast = owl.compile(program)
    fast(*(x + 1 for x in inputs))  # leaves other data in the arena
    runs = [
        [node.eval() if isinstance(node, graph.Node) else node for node in nodes],
        graph.Graph(variables, nodes).optimise()(*inputs),
        flat(*fast(*inputs)),
    ]
    for run in runs:
        for actual, expected in zip(run, flat(*program(*inputs)), strict=True):
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            tolerance = 200 * np.finfo(dtype).eps
            np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
