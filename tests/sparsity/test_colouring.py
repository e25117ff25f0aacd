"""The colourings, and the store of sets that patterns are made of."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from owl._core.array.colouring import Lines, by_saturation
from owl._core.array.sets import Sets
from owl.algodiff._sparsity import colouring

N = 400
GROUPS = np.arange(N)[:, None] // 20 == np.arange(N) // 20
FIRSTS = GROUPS & (np.arange(N) % 20 == 0)
BAND = np.abs(np.arange(N)[:, None] - np.arange(N)) <= 1
GRID = (BAND & GROUPS) | np.eye(N, k=20, dtype=bool) | np.eye(N, k=-20, dtype=bool)
ROW = np.broadcast_to((np.arange(N) == 5)[:, None], (N, N))


def recovered(matrix, compression):
    seeds = compression.colours == np.arange(compression.colours.max() + 1)[:, None]
    return (matrix @ seeds.T).T.ravel()[compression.places]


def sweeps(*compressions):
    return sum(x.colours.max() + 1 for x in compressions if x)


@pytest.mark.parametrize(
    ("mask", "most"),
    [
        (BAND, 3),
        (BAND | ROW, 4),
        (BAND | ROW.T, 4),
        (BAND | ROW | ROW.T, 5),
        (FIRSTS.T | ROW.T, 3),
        (FIRSTS | FIRSTS.T | np.eye(N, dtype=bool) | ROW | ROW.T, 7),
        (GROUPS, 20),
        (GRID, 5),
        (np.ones((130, 200), bool), 200),
        (np.random.default_rng(0).random((300, N)) < 0.1, N),
    ],
)
def test_every_entry_is_recovered_from_few_products(mask, most, rng):
    matrix = scipy.sparse.csr_array(mask * rng.integers(1, 2**40, mask.shape))
    found, sides = np.zeros_like(matrix.data), colouring.two_sided(matrix != 0)
    for side, each in zip(sides, (matrix, matrix.T), strict=True):
        if side:
            found[side.chosen] += recovered(each, side)
    assert_array_equal(found, matrix.data)
    assert sweeps(*sides) <= most


@pytest.mark.parametrize(
    ("mask", "most"),
    [
        (BAND, 3),
        (BAND | ROW, 4),
        (GRID, 5),
        (FIRSTS | np.eye(N, dtype=bool) | ROW, 4),
        (np.random.default_rng(0).random((N, N)) < 0.05, N),
    ],
)
def test_a_symmetric_matrix_needs_products_from_one_side(mask, most, rng):
    matrix = scipy.sparse.csr_array(mask * rng.integers(1, 2**40, mask.shape))
    matrix += matrix.T
    compression = colouring.symmetric(matrix != 0)
    assert_array_equal(recovered(matrix, compression), matrix.data)
    assert sweeps(compression) <= most


def test_unions_are_those_of_pythons_sets(rng):
    sets = Sets()
    first = sets.atoms(100)
    labels, expected = (
        [0, 1, *range(first, first + 100)],
        [set(), set(), *({i} for i in range(100))],
    )
    for count in rng.integers(8, size=400):
        rows = rng.integers(len(labels), size=count)
        table = np.array(labels, np.int32)[:, None]
        labels.append(sets.unions(table, np.array([0, count]), rows).item())
        expected.append(set().union(*(expected[i] for i in rows)))
    starts, atoms = sets.leaves(np.array(labels, np.int32), 0)
    assert [sorted(x) for x in np.split(atoms - first, starts[1:-1])] == list(map(sorted, expected))
    assert max(map(len, expected)) > 32


def test_the_kernels_check_their_indices():
    sets, one, pair = Sets(), np.zeros(1, np.int64), np.array([0, 1])
    with pytest.raises(ValueError, match="no set"):
        sets.unions(np.full((1, 1), 2, np.int32), pair, one)
    with pytest.raises(ValueError, match="no set"):
        sets.unions(np.full((1, 1), 2, np.int32), pair, one, 2)
    with pytest.raises(ValueError, match="no set"):
        sets.leaves(np.full(1, -1, np.int32), 0)
    with pytest.raises(IndexError):
        sets.unions(np.zeros((1, 1), np.int32), pair, one + 1)
    with pytest.raises(ValueError, match="runs"):
        sets.unions(np.zeros((1, 1), np.int32), 2 * pair, one)
    entry = np.ones(1, np.uint8), np.ones(1, np.int32), pair.astype(np.int32)
    with pytest.raises(IndexError):
        Lines(*entry, 1)
    with pytest.raises(ValueError, match="one matrix"):
        by_saturation(Lines(*entry, 2), Lines(*entry, 2), 5)
