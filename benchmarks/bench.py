"""Run the races, and write the manual's tables and chart: bench.py [GROUP ...].

Beside each ratio it measures owl with exact precision and with one thread, its share of the FMA
peak or of the memory's bandwidth, and its peak memory. Groups that are not named keep their last
figures, if those are from the same machine and libraries.

Needs torch, jax, autograd and matplotlib beside owl, and a C compiler.
"""

import argparse
import json
import platform
import re
import sys
from importlib.metadata import version
from pathlib import Path

import limits
import report
import sizes
from cases import GROUPS
from peak_memory import peak_bytes
from race import fastest_peer, race_group

import owl
from owl._core.runtime import simd

LINUX = sys.platform == "linux"


def describe_machine() -> str:
    cpus = Path("/proc/cpuinfo").read_text() if LINUX else ""
    cpu = [*re.findall(r"model name\s*: (.*)", cpus), platform.machine()][0]
    libraries = ", ".join(f"{n} {version(n)}" for n in ("numpy", "torch", "jax", "autograd"))
    return (
        f"{owl.get_num_threads()} threads on {cpu} ({simd.selected()}),\n"
        f"with Python {platform.python_version()}, {libraries}."
    )


def measure(name: str) -> dict[str, report.Record]:
    group = GROUPS[name]
    settings = ["owl", "owl-serial", *["owl-exact"] * group.approximates]
    times, _ = race_group(name, settings=settings)
    records = {
        case: {"seconds": seconds, "limits": limits.least_seconds(group.cases[case]), "bytes": {}}
        for case, seconds in times.items()
    }
    for library in ("owl", *group.peers) if LINUX else ():
        cases = [c for c, t in times.items() if "owl" in t and library in ("owl", fastest_peer(t))]
        for case, size in peak_bytes(name, cases, library).items() if cases else ():
            records[case]["bytes"][library] = size
    return records


def write_figures(folder: Path, machine: str, groups: dict[str, dict[str, report.Record]]) -> None:
    groups = {name: groups[name] for name in GROUPS if name in groups}
    texts = {n: report.group_table(found, owl.get_num_threads()) for n, found in groups.items()}
    texts["summary"] = report.summary_table(groups)
    texts["small"], texts["growth"] = sizes.small_table(), sizes.growth_table()
    texts["machine"] = (
        f"{machine}\nThe measured peak is {limits.peak_flops() / 1e9:.0f} GFLOP/s in float32, and "
        f"main memory moves {limits.bandwidth(1 << 29) / 1e9:.0f} GB/s.\n"
    )
    for name, text in texts.items():
        (folder / f"{name}.inc").write_text(text, encoding="utf-8")
    report.draw_chart(groups, folder / "ratios.svg")
    print(texts["summary"], texts["machine"], f"The tables and chart are in {folder}.", sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(GROUPS)}; by default, all")
    parser.add_argument("--into", type=Path, default=report.FIGURES, help="the folder to write")
    args = parser.parse_args()
    if unknown := set(args.groups) - GROUPS.keys():
        parser.error(f"there is no group {min(unknown)!r}; choose from {', '.join(GROUPS)}")

    args.into.mkdir(parents=True, exist_ok=True)
    machine, saved = describe_machine(), args.into / "measurements.json"
    groups = json.loads(saved.read_text()).get(machine, {}) if saved.exists() else {}
    for name in args.groups or GROUPS:
        groups[name] = measure(name)
        saved.write_text(json.dumps({machine: groups}) + "\n")
    write_figures(args.into, machine, groups)


if __name__ == "__main__":
    main()
