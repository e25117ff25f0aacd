"""Race owl against its peers on the same work: race.py GROUP [--only TEXT] [--cases FILE].

Each library runs in a process of its own, paused while another is timed, so that no
thread pool disturbs another. Results are compared before any time counts. A ratio is
the fastest peer's time over owl's: above 1, owl is ahead. The exit status is 0 when
the group's geometric mean and its worst case both reach the group's targets.

Needs the extra `bench`.
"""

import argparse
import contextlib
import math
import multiprocessing
import os
import runpy
import signal
import statistics
import sys
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from workloads import Case, Group

ROUNDS = 5
SECONDS_PER_ROUND = 0.04
SECONDS_TO_ANSWER = 90
CASES = str(Path(__file__).with_name("cases.py"))
SETTINGS = {"owl", "owl-exact", "owl-serial"}  # each of these races as a library of its own


def outputs(result: Any) -> list[np.ndarray]:
    if isinstance(result, (tuple, list)):
        return [array for part in result for array in outputs(part)]
    return [np.asarray(result.detach() if hasattr(result, "detach") else result)]


def serve(pipe: Connection, cases_file: str, group: str, library: str) -> None:
    cases = runpy.run_path(cases_file)["GROUPS"][group].cases
    if library not in SETTINGS:
        answer(pipe, cases, library)
        return
    import owl

    if library == "owl-serial":
        owl.set_num_threads(1)
    with owl.precision("exact") if library == "owl-exact" else contextlib.nullcontext():
        answer(pipe, cases, "owl")


def answer(pipe: Connection, cases: dict[str, Case], library: str) -> None:
    """Answer a case's name with its result, and None with the seconds that a call takes."""
    while True:
        name = pipe.recv()
        try:
            if name is not None:
                call = cases[name].prepare(library)
                pipe.send(outputs(call()))
                continue
            call()  # wakes the thread pool and warms the caches
            calls, start = 0, time.perf_counter()
            while (spent := time.perf_counter() - start) < SECONDS_PER_ROUND:
                call()
                calls += 1
            pipe.send(spent / calls)
        except NotImplementedError:  # a peer that isn't meant for such work
            pipe.send(None)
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
        reply = self.pipe.recv()
        os.kill(self.process.pid, signal.SIGSTOP)
        return reply


def norm(x: np.ndarray) -> float:
    return np.linalg.norm(x.astype(np.float64))  # in float32, it could overflow and pass anything


def agrees(results: list[np.ndarray], expected: list[np.ndarray], tolerance: float) -> bool:
    return len(results) == len(expected) and all(
        (a.shape, a.dtype) == (b.shape, b.dtype)
        and norm(a - b) <= (1e-10 if b.dtype == "float64" else tolerance) * norm(b)
        for a, b in zip(results, expected, strict=True)
    )


def race(name: str, runners: dict[str, Runner], group: Group) -> dict[str, float]:
    """Print one case's row, and return the seconds of each runner whose result is right."""
    results = {library: runner.ask(name) for library, runner in runners.items()}
    runners = {library: runners[library] for library in results if results[library] is not None}
    faults = {library: result for library, result in results.items() if isinstance(result, str)}
    for library in runners.keys() - faults if group.peers[0] not in faults else ():
        if not agrees(results[library], results[group.peers[0]], group.tolerance):
            faults[library] = "wrong result"
    if unfair := faults.keys() & set(group.peers):  # going on without a peer would flatter owl
        sys.exit(f"{min(unfair)} failed on {name}: {faults[min(unfair)]}")
    samples: dict[str, list[float]] = {lib: [] for lib in runners if lib not in faults}
    for _ in range(ROUNDS):
        for library, times in samples.items():
            times.append(runners[library].ask(None))
    seconds = {library: statistics.median(times) for library, times in samples.items()}
    cells = [f"{library} {t * 1e6:,.1f} us" for library, t in seconds.items()]
    cells += [f"{library} FAILED ({fault})" for library, fault in faults.items()]
    print(f"{name:<34}{ratio(seconds):6.2f}x  " + "  ".join(cells), flush=True)
    return seconds


def fastest_peer(seconds: dict[str, float]) -> str:
    return min(seconds.keys() - SETTINGS, key=seconds.__getitem__)


def ratio(seconds: dict[str, float], setting: str = "owl") -> float:
    """The fastest peer's time over owl's: 0 if owl failed."""
    return seconds[fastest_peer(seconds)] / seconds.get(setting, math.inf)


def mean_of(ratios: Sequence[float]) -> float:
    return statistics.geometric_mean(ratios) if min(ratios) > 0 else 0.0


def race_group(
    name: str, only: str = "", settings: Sequence[str] = ("owl",), cases_file: str = CASES
) -> tuple[dict[str, dict[str, float]], bool]:
    """Each case's seconds by runner, and whether the group reached its targets."""
    for handicap in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they slow NumPy down
        os.environ.pop(handicap, None)
    group = runpy.run_path(cases_file)["GROUPS"][name]
    cases = [case for case in group.cases if only in case]
    if not cases:
        sys.exit(f"{name} has no case whose name contains {only!r}")
    runners = {library: Runner(cases_file, name, library) for library in (*group.peers, *settings)}
    try:
        times = {case: race(case, runners, group) for case in cases}
    finally:
        for runner in runners.values():
            runner.process.kill()
    ratios = [ratio(seconds) for seconds in times.values()]
    mean, worst = mean_of(ratios), min(ratios)
    print(
        f"{name}: mean {mean:.2f}x (target {group.mean}), worst {worst:.2f}x (target {group.worst})"
    )
    return times, mean >= group.mean and worst >= group.worst


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("group")
    parser.add_argument("--only", default="", help="run the cases whose name contains this")
    parser.add_argument("--cases", default=CASES)
    args = parser.parse_args()
    _, reached = race_group(args.group, args.only, cases_file=args.cases)
    return 0 if reached else 1


if __name__ == "__main__":
    sys.exit(main())
