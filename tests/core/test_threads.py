import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl
from support.arrays import assert_same
from support.processes import HUNG_AFTER, output_of, run_python

import owl
from owl import maths as M
from owl._core.runtime import parallel, simd
from owl._core.runtime.quota import cpu_quota

needs_openmp = pytest.mark.skipif(not parallel.HAS_OPENMP, reason="a serial build")
needs_linux = pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="Linux only")

COUNT = "import owl; print(owl.get_num_threads())"


def test_results_do_not_depend_on_the_thread_count(eager_threads, rng):
    x, kernel, a, tall = (
        rng.standard_normal(shape, np.float32)
        for shape in [(6, 30, 30, 24), (3, 3, 24, 24), (700, 600), (1, 900, 100, 3)]
    )

    def results(threads):
        owl.set_num_threads(threads)
        return [
            *(M.sum(a), M.sum(a, 0), M.exp(a), M.dot(a, a.T), M.dot(a, a[0]), M.conv2d(x, kernel)),
            M.conv2d_backward_input(x, kernel, 1, x),
            M.conv2d_backward_kernel(x, kernel, 1, x),
            M.avg_pool2d_backward(x, 3, 1, x),
            M.avg_pool2d_backward(tall, 3, 1, tall),
        ]

    for threads in (2, 7):
        for threaded, serial in zip(results(threads), results(1), strict=True):
            assert_same(threaded, serial)


@needs_openmp
def test_the_count_reaches_every_python_thread(eager_threads):
    with ThreadPoolExecutor(1) as pool:
        for count in (3, 1, 5):
            owl.set_num_threads(count)
            assert pool.submit(owl.get_num_threads).result() == owl.get_num_threads() == count


@needs_openmp
def test_threadpoolctl_is_honoured(eager_threads):
    owl.set_num_threads(3)
    with threadpoolctl.threadpool_limits(1):
        assert owl.get_num_threads() == 1
    assert owl.get_num_threads() == 3

    def limited():
        with threadpoolctl.threadpool_limits(37):
            return owl.get_num_threads()

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(limited).result() == 37


@needs_openmp
def test_the_environment_is_honoured():
    assert output_of(COUNT, OMP_NUM_THREADS="5") == "5"


@needs_linux
@pytest.mark.parametrize("prelude", ["", "import owl"])
def test_the_default_is_within_the_affinity(prelude):
    pin = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    assert output_of(f"{prelude}\n{pin}\n{COUNT}") == "1"


@pytest.mark.parametrize("count", [0, -1, 10**6])
def test_impossible_counts_are_refused(count):
    with pytest.raises(ValueError, match="set_num_threads"):
        owl.set_num_threads(count)


@needs_openmp
@needs_linux
def test_only_large_work_starts_threads():
    script = """
        import os, numpy as np, owl
        owl.set_num_threads(3)
        before = len(os.listdir("/proc/self/task"))
        for size in (5000, 5_000_000):
            owl.maths.exp(np.ones(size))
            print(len(os.listdir("/proc/self/task")) - before)
    """
    assert output_of(script).split() == ["0", "2"]


@needs_openmp
@needs_linux
def test_smaller_work_ends_no_threads():
    script = """
        import os, numpy as np, owl
        owl.set_num_threads(12)
        teams = set()
        for size in (5_000_000, 300_000, 5_000_000):
            owl.maths.exp(np.ones(size, np.float32))
            teams.add(frozenset(os.listdir("/proc/self/task")))
        print(len(teams))
    """
    assert output_of(script) == "1"


@pytest.mark.parametrize("threads", [2, 5, 70])
def test_every_task_runs_whatever_the_team(eager_threads, threads, rng):
    owl.set_num_threads(threads)
    for size in (1025, 3000, 70_000, 400_000):
        x = rng.integers(-9, 9, size).astype(float)
        assert_same(M.neg(x), -x)


@needs_openmp
@needs_linux
def test_a_forked_child_can_use_threads():
    script = f"""
        import os, signal, numpy as np, owl
        owl.set_num_threads(3)
        def work():
            return owl.maths.sum(owl.maths.exp(np.zeros(2_000_000))), owl.get_num_threads()
        work()
        if os.fork() == 0:
            signal.alarm({HUNG_AFTER})
            os._exit(work() != (2_000_000, 3))
        print(os.wait()[1], *work())
    """
    assert output_of(script) == "0 2000000.0 3"


@needs_openmp
@needs_linux
@pytest.mark.parametrize(("chosen", "used"), [(None, "1000"), ("77", "77")])
def test_idle_threads_spin_briefly_unless_the_user_chose(chosen, used):
    variables = {"OMP_DISPLAY_ENV": "verbose"} | ({"GOMP_SPINCOUNT": chosen} if chosen else {})
    process = run_python("import os, owl; print(os.environ.get('GOMP_SPINCOUNT'))", **variables)
    assert f"GOMP_SPINCOUNT = '{used}'" in process.stderr
    assert process.stdout.strip() == str(chosen)


def test_python_threads_share_the_kernels(rng):
    x, kernel = rng.normal(size=(2, 20, 20, 8)), rng.normal(size=(3, 3, 8, 8))
    gradient = owl.grad(lambda kernel, scale: M.sum(M.tanh(M.conv2d(x * scale, kernel))))
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(gradient, [kernel] * 32, range(32)))
    for scale, result in enumerate(results):
        assert_same(result, gradient(kernel, scale))


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/a/b", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "800000 100000"}, 3),
        (
            "5:memory:/x\n4:cpu,cpuacct:/docker/x",
            {"cpu,cpuacct/cpu.cfs_quota_us": "50000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            1,
        ),
        (
            "4:cpuacct,cpu:/docker/1",
            {"cpu,cpuacct/cpu.cfs_quota_us": "300000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            3,
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
        ("", {}, None),
    ],
)
def test_container_quotas(tmp_path, groups, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cpu_quota(str(tmp_path)) == expected


@pytest.mark.parametrize("cap", simd.supported())
def test_the_instruction_set_can_be_capped(cap):
    assert f"instruction set: {cap} " in output_of("import owl; owl.show_config()", OWL_SIMD=cap)


def test_an_unknown_instruction_set_is_refused():
    assert "OWL_SIMD is 'sse9'" in run_python("import owl", OWL_SIMD="sse9").stderr
