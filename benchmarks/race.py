"""Race owl against its peers on the same work: race.py GROUP [--only TEXT] [--cases FILE].

Each library runs in a process of its own, paused while another is timed, so that no
thread pool disturbs another. Results are compared before any time counts. A ratio is
the fastest peer's time over owl's: above 1, owl is ahead. The exit status is 0 when
the group's geometric mean and its worst case both reach the group's targets.

Needs torch, jax and autograd beside owl.
"""

import argparse
import multiprocessing
import os
import runpy
import signal
import statistics
import sys
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

ROUNDS = 5
SECONDS_PER_ROUND = 0.04
SECONDS_TO_ANSWER = 90


def outputs(result: Any) -> list[np.ndarray]:
    if isinstance(result, (tuple, list)):
        return [array for part in result for array in outputs(part)]
    return [np.asarray(result.detach() if hasattr(result, "detach") else result)]


def serve(pipe: Connection, cases_file: str, group: str, library: str) -> None:
    """Answer a case's name with its result, and None with the seconds that a call takes."""
    cases = runpy.run_path(cases_file)["GROUPS"][group].cases
    while True:
        name = pipe.recv()
        try:
            if name is not None:
                call = cases[name](library)
                pipe.send(outputs(call()))
                continue
            call()  # wakes the thread pool and warms the caches
            calls, start = 0, time.perf_counter()
            while (spent := time.perf_counter() - start) < SECONDS_PER_ROUND:
                call()
                calls += 1
            pipe.send(spent / calls)
        except Exception as error:
            pipe.send(f"{type(error).__name__}: {error}"[:150])


class Runner:
    def __init__(self, cases_file: str, group: str, library: str) -> None:
        self.library = library
        context = multiprocessing.get_context("spawn")
        self.pipe, far_end = context.Pipe()
        self.process = context.Process(target=serve, args=(far_end, cases_file, group, library))
        self.process.start()
        far_end.close()

    def ask(self, message: str | None) -> Any:
        os.kill(self.process.pid, signal.SIGCONT)
        self.pipe.send(message)
        if not self.pipe.poll(SECONDS_TO_ANSWER):
            sys.exit(f"{self.library} gave no answer in {SECONDS_TO_ANSWER} s")
        answer = self.pipe.recv()
        os.kill(self.process.pid, signal.SIGSTOP)
        return answer


def agrees(results: list[np.ndarray], expected: list[np.ndarray], tolerance: float) -> bool:
    return len(results) == len(expected) and all(
        (a.shape, a.dtype) == (b.shape, b.dtype)
        and np.linalg.norm(a - b)
        <= (1e-10 if b.dtype == "float64" else tolerance) * np.linalg.norm(b)
        for a, b in zip(results, expected, strict=True)
    )


def race(name: str, runners: dict[str, Runner], tolerance: float) -> float:
    """Print one case's row and return owl's ratio: 0 if it failed."""
    results = {library: runner.ask(name) for library, runner in runners.items()}
    expected = next(r for lib, r in results.items() if lib != "owl" and not isinstance(r, str))
    faults = {
        library: result if isinstance(result, str) else "wrong result"
        for library, result in results.items()
        if isinstance(result, str) or not agrees(result, expected, tolerance)
    }
    samples: dict[str, list[float]] = {lib: [] for lib in runners if lib not in faults}
    for _ in range(ROUNDS):
        for library, times in samples.items():
            times.append(runners[library].ask(None))
    seconds = {library: statistics.median(times) for library, times in samples.items()}
    best_peer = min(t for library, t in seconds.items() if library != "owl")
    ratio = best_peer / seconds["owl"] if "owl" in seconds else 0.0
    cells = [f"{library} {t * 1e6:,.1f} us" for library, t in seconds.items()]
    cells += [f"{library} FAILED ({fault})" for library, fault in faults.items()]
    print(f"{name:<34}{ratio:6.2f}x  " + "  ".join(cells), flush=True)
    return ratio


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("group")
    parser.add_argument("--only", default="", help="run the cases whose name contains this")
    parser.add_argument("--cases", default=str(Path(__file__).with_name("cases.py")))
    args = parser.parse_args()
    for handicap in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they slow NumPy down
        os.environ.pop(handicap, None)
    group = runpy.run_path(args.cases)["GROUPS"][args.group]
    libraries = [*group.peers, "owl"]
    runners = {library: Runner(args.cases, args.group, library) for library in libraries}
    try:
        ratios = [race(n, runners, group.tolerance) for n in group.cases if args.only in n]
    finally:
        for runner in runners.values():
            runner.process.kill()
    mean = statistics.geometric_mean(ratios) if min(ratios) > 0 else 0.0
    print(
        f"{args.group}: mean {mean:.2f}x (target {group.mean}), "
        f"worst {min(ratios):.2f}x (target {group.worst})"
    )
    return 0 if mean >= group.mean and min(ratios) >= group.worst else 1


if __name__ == "__main__":
    sys.exit(main())
