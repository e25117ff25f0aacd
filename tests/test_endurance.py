"""What a long-running program relies on: many threads and many calls."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.arrays import assert_close
from support.processes import HUNG_AFTER, output_of

import owl
from owl import maths as M


@pytest.fixture
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.usefixtures("eager_threads", "frequent_switches")
def test_eight_threads_differentiate_and_call_one_compiled_function(rng):
    kernel = rng.normal(size=(3, 3, 4, 4))

    def f(x):
        return M.sum(M.sin(M.max_pool2d(M.conv2d(x, kernel), 2, 2)))

    # The two sizes are first traced, and lowered, by threads that race each other.
    fast, fast_gradient, start = owl.compile(f), owl.compile(owl.grad(f)), threading.Barrier(8)
    batches = [[rng.normal(size=(2, n, 6, 4)) for n in (6, 8) * 5] for _ in range(8)]

    def work(batch):
        start.wait(HUNG_AFTER)
        return [
            (fast(x), fast_gradient(x), owl.grad(fast)(x), owl.jacobianv(fast)(x, x)) for x in batch
        ]

    owl.set_num_threads(2)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(work, batches))
    for batch, answers in zip(batches, results, strict=True):
        for x, answer in zip(batch, answers, strict=True):
            value, gradient = owl.value_and_grad(f)(x)
            expected = value, gradient, gradient, np.sum(gradient * x)
            for actual, wanted in zip(answer, expected, strict=True):
                assert_close(actual, wanted, 1e-10)


@pytest.mark.parametrize("prepare", ["", "owl.compile"], ids=["eager", "compiled"])
def test_memory_is_flat_over_100_000_gradients(prepare):
    script = f"""
        import gc, resource, sys, numpy as np, owl
        weights = np.linspace(0, 1, 600)
        gradient = {prepare}(owl.grad(lambda x: np.sum(np.sin(x * weights)) * x[0]))
        def after(calls):
            for i in range(calls):
                gradient(np.full(600, i / calls))
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            return sys.getallocatedblocks(), peak * (1 if sys.platform == "darwin" else 1024)
        gc.disable()  # a tape must not wait for the collector
        before = after(3000)
        print(*np.subtract(after(100_000), before))
    """
    objects, peak_bytes = map(int, output_of(script).split())
    assert objects < 1000
    assert peak_bytes < 1_000_000  # 10 bytes a call
