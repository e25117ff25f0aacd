"""Data that isn't an ndarray: datasets on disk, data frames and quantities."""

import tracemalloc

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from support.networks import fit, network, problem, weights

from owl import neural as N


@pytest.fixture
def file(tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as opened:
        yield opened


@pytest.mark.parametrize("layout", [{}, {"chunks": True, "compression": "gzip"}, {"dtype": ">f8"}])
@pytest.mark.parametrize("shuffle", [False, True])
def test_a_dataset_gives_what_an_array_does(file, layout, shuffle, monkeypatch):
    for name in ("rows.HELD_BYTES", "batches.HELD_BYTES", "rows._WIDEST_GAP"):
        monkeypatch.setattr(f"owl.neural._fit.{name}", 1000)
    (x, y), first, second = problem(99), network(), network()
    stored = [file.create_dataset(name, data=a, **layout) for name, a in [("x", x), ("y", y)]]
    options = {"validation": 0.2, "shuffle": shuffle}
    assert fit(second, *stored, **options) == fit(first, x, y, **options)
    assert_array_equal(weights(second), weights(first))
    assert_array_equal(second.predict(stored[0], batch_size=7), first.predict(x, batch_size=7))


@pytest.mark.parametrize("chunks", [None, (100, 500)])
def test_a_dataset_is_not_read_whole(file, chunks, tmp_path):
    x = file.create_dataset("x", (4000, 2500), np.float32, chunks=chunks, fillvalue=1)
    net, labels = N.Sequential([N.Dense(2)], 2500, seed=0), np.arange(4000) % 2
    tracemalloc.start()
    try:
        net.fit(x, labels, loss="cross_entropy", validation=0.5, checkpoint=tmp_path / "run")
        net.evaluate(x, labels, loss="cross_entropy")
        net.predict(x)
        assert tracemalloc.get_traced_memory()[1] < x.nbytes / 3
    finally:
        tracemalloc.stop()


def test_frames_and_labelled_arrays_count_by_position(rng):
    x, y, index = rng.normal(size=(9, 2)), rng.normal(size=9), rng.permutation(9)
    frame, series = pd.DataFrame(x, index), pd.Series(y, index)

    def results(x, y, batches):
        net = N.Sequential([N.Dense(1)], 2, seed=0)
        net.fit(x, y, loss="squared_error", validation=0.3)
        net.fit(batches, loss="squared_error")
        return [*net.predict(x).ravel(), net.evaluate(x, y, loss="squared_error")["loss"]], net

    expected, net = results(x, y, [(x, y)])
    assert results(frame, series, [(frame, series)])[0] == expected
    assert results(*(labelled := (xr.DataArray(x), xr.DataArray(y))), [labelled])[0] == expected
    assert_array_equal(net.apply(net.parameters, frame), net.apply(net.parameters, frame.values))
    assert N.squared_error(x[:, 0], series) == N.squared_error(x[:, 0], y)


def test_units_are_not_dropped():
    from astropy import units

    with pytest.raises(TypeError, match="its unit"):
        N.Sequential([N.Dense(1)], 2).predict(np.ones((3, 2)) * units.km)
