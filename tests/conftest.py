import importlib
import itertools
import os

import array_api_strict
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import owl
import owl.scipy  # some tests list the tables, which load late
from owl._core.runtime import parallel, simd
from owl.backends import ArrayApi, native

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# What TensorFlow's CPU kernels support depends on oneDNN, whose default depends on the CPU.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")

# As on a GPU, arrays of this device don't mix with others, and np.asarray refuses them.
STRICT = ArrayApi(array_api_strict, device=array_api_strict.Device("device1"))
BACKENDS = {"native": native, "numpy": ArrayApi(np), "strict": STRICT}
GPU_NAMESPACES = {"cupy": None, "torch": "cuda"}


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run the backends' tests on a CUDA device")


def pytest_collection_modifyitems(config, items):
    """Run the tests on a GPU only if asked to, and then no others."""
    items[:] = [x for x in items if bool(x.get_closest_marker("gpu")) == config.getoption("gpu")]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def tf_graph():
    with owl.tensorflow.Graph() as graph:
        yield graph


@pytest.fixture(
    params=[
        *BACKENDS,
        "tensorflow",
        *(pytest.param(name, marks=pytest.mark.gpu) for name in GPU_NAMESPACES),
    ]
)
def ad(request):
    if request.param in GPU_NAMESPACES:
        xp = importlib.import_module(f"array_api_compat.{request.param}")
        return owl.Algodiff(ArrayApi(xp, device=GPU_NAMESPACES[request.param]))
    if request.param == "tensorflow":
        return owl.Algodiff(owl.tensorflow.Backend(request.getfixturevalue("tf_graph")))
    return owl.Algodiff(BACKENDS[request.param])


@pytest.fixture
def eager_threads():
    """Thread even the smallest work, and restore the settings afterwards."""
    threads, grain = owl.get_num_threads(), parallel.swap_grain(1e-3)
    yield
    owl.set_num_threads(threads)
    parallel.swap_grain(grain)


@pytest.fixture(
    params=list(itertools.product(simd.supported(), (1, 3))), ids=lambda p: f"{p[0]}-{p[1]}"
)
def machine(request, eager_threads):
    """Each instruction set that the CPU has, with one thread and with several."""
    previous = simd.selected()
    simd.select(request.param[0], even_for_brief_work=True)
    owl.set_num_threads(request.param[1])
    yield
    simd.select(previous)
