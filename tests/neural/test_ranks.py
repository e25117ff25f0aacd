"""Training on two local MPI ranks."""

import os
import pickle
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.networks import fit, network, problem, weights
from support.processes import HUNG_AFTER

PREAMBLE = f"""
import pickle, sys
sys.path.insert(0, {str(Path(__file__).parent.parent)!r})
from mpi4py import MPI
from support.networks import fit, network, problem, weights
comm, rank = MPI.COMM_WORLD, MPI.COMM_WORLD.rank
x, y = problem(21)
"""


def on_two_ranks(script, folder):
    places = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    command = [sys.executable, "-P", "-W", "error", "-c", PREAMBLE + textwrap.dedent(script)]
    return subprocess.run(
        [shutil.which("mpiexec", path=places), "-n", "2", *command],
        cwd=folder,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=HUNG_AFTER,
    )


def test_two_ranks_match_one_process_on_the_joint_batch(tmp_path):
    # Batches of 5 split unevenly, and the last one leaves a rank with nothing.
    script = """
        runs = []
        def run(net, *data, **options):
            runs.append((fit(net, *data, comm=comm, **options), weights(net)))

        run(network(seed=rank, dropout=0), x, y, validation=(x[:6], y[:6]))
        own = [[(x[:2], y[:2]), (x[9:12], y[9:12])], [(x[2:9], y[2:9])]][rank]
        run(network(dropout=0), own)

        run(network(), x, y)
        fit(network(), x, y, epochs=1, checkpoint="run", comm=comm)
        run(network(), x, y, checkpoint="run")
        run(network(), x, y, callbacks=[lambda net, history: True] * rank)
        run(network(dropout=0), [[], [(x, y)]][rank], validation=[[(x[:6], y[:6])], []][rank])
        with open(str(rank), "wb") as file:
            pickle.dump(runs, file)
    """
    process = on_two_ranks(script, tmp_path)
    assert process.returncode == 0, process.stderr
    first, second = (pickle.loads((tmp_path / rank).read_bytes()) for rank in "01")
    for ours, theirs in zip(first, second, strict=True):
        assert ours[0] == theirs[0]
        assert_array_equal(ours[1], theirs[1])

    (x, y), (on_arrays, on_batches, unbroken, resumed, stopped, lopsided) = problem(21), first
    for (history, result), data, options in [
        (on_arrays, (x, y), {"validation": (x[:6], y[:6])}),
        (on_batches, ([(x[:9], y[:9]), (x[9:12], y[9:12])],), {}),
        (lopsided, ([(x, y)],), {"validation": (x[:6], y[:6])}),
    ]:
        expected = fit(net := network(dropout=0), *data, **options)
        assert_allclose(list(history.values()), list(expected.values()), rtol=1e-10)
        assert_allclose(result, weights(net), atol=1e-10)
    assert_array_equal(resumed[1], unbroken[1])
    assert stopped[0].epochs == 1


WEIGHTED = """
import functools
import numpy as np
from owl import neural as N
w, steps = np.arange(21) % 4, np.where(x[..., 0] > 0.5, -1, x[..., 1] > 0)
def tagger():
    layers = [N.Dense(3), N.BatchNorm(), N.Branches([N.Dense(2), [N.GlobalAvgPool(), N.Dense(3)]])]
    return N.Sequential(layers, (None, 2), seed=0, dtype=float)
options = {"loss": (functools.partial(N.cross_entropy, ignore=-1), "cross_entropy"), "epochs": 2}
options |= {"class_weight": (None, {0: 3}), "trainable": lambda name: name[0] != "0"}
def part(rows, *weights):
    return x[rows], (steps[rows], y[rows]), *(each[rows] for each in weights)
"""


def test_two_ranks_share_weighted_and_ignored_targets(tmp_path):
    script = """
        nets = tagger(), tagger()
        own = [[part(np.s_[:2])], [part(np.s_[2:9], w), part(np.s_[9:12], w)]][rank]
        histories = [
            fit(nets[0], x, (steps, y), sample_weight=w, validation=0.25, comm=comm, **options),
            fit(nets[1], own, validation=own, comm=comm, **options),
        ]
        with open(str(rank), "wb") as file:
            pickle.dump(list(zip(histories, map(weights, nets))), file)
    """
    process = on_two_ranks(WEIGHTED + textwrap.dedent(script), tmp_path)
    assert process.returncode == 0, process.stderr
    names = dict(zip("xy", problem(21), strict=True))
    exec(WEIGHTED, names)
    w, part = names["w"], names["part"]
    joint = [part(slice(9), np.r_[1, 1, w[2:]]), part(slice(9, 12), w)]
    calls = [
        (part(...), {"sample_weight": w, "validation": 0.25}),
        ([joint], {"validation": joint}),
    ]
    for i, (data, options) in enumerate(calls):
        expected = fit(net := names["tagger"](), *data, **options, **names["options"])
        for rank in "01":
            history, result = pickle.loads((tmp_path / rank).read_bytes())[i]
            assert_allclose(list(history.values()), list(expected.values()), rtol=1e-9)
            assert_allclose(result, weights(net), atol=1e-8)


MEASURES = """
import numpy as np
def loss(y, t):
    return np.sqrt(np.mean((y[:, 0] - t) ** 2)) + np.var(y[:, 1])
def trend(y, t):
    return np.corrcoef(np.cumsum(y[:, 0]), t)[0, 1]
options = {"loss": loss, "metrics": [trend], "validation": (x[:11], y[:11])}
"""


def test_measures_that_are_no_means_see_the_samples_of_all_ranks(tmp_path):
    script = """
        net = network(dropout=0)
        history = fit(net, x, y, comm=comm, checkpoint="run", checkpoint_every=2, **options)
        with open(str(rank), "wb") as file:
            pickle.dump((history, weights(net)), file)
    """
    process = on_two_ranks(MEASURES + textwrap.dedent(script), tmp_path)
    assert process.returncode == 0, process.stderr
    names = dict(zip("xy", problem(21), strict=True))
    exec(MEASURES, names)
    expected = fit(net := network(dropout=0), *problem(21), **names["options"])
    for rank in "01":
        history, result = pickle.loads((tmp_path / rank).read_bytes())
        assert_allclose(list(history.values()), list(expected.values()), rtol=1e-9)
        assert_allclose(result, weights(net), atol=1e-8)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("fit(network(), comm=comm, callbacks=[lambda *_: 1 / (1 - rank)])", "ZeroDivisionError"),
        ("fit(network(), x + rank, y, comm=comm)", "the ranks disagree on the data"),
    ],
)
def test_a_rank_that_fails_ends_the_job(tmp_path, script, message):
    process = on_two_ranks(script, tmp_path)
    assert process.returncode != 0
    assert "Rank 1 failed" in process.stderr
    assert message in process.stderr
