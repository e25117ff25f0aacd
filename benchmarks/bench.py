"""Run the races, and write the manual's tables and chart: bench.py [GROUP ...].

Beside each ratio it measures owl with exact precision and with one thread, its share of the FMA
peak or of the memory's bandwidth, and its peak memory. Groups that are not named keep their last
figures, and the manual says which machine gave which. A table that has no peers, such as
`long-scan`, is named as a group is.

Needs the extra `bench`, and a C compiler.
"""

import argparse
import json
import platform
import re
import sys
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import graph_size
import limits
import long_scan
import report
import sizes
from cases import GROUPS
from peak_memory import peak_bytes
from race import fastest_peer, race_group

import owl
from owl._core.runtime import simd

LINUX = sys.platform == "linux"
TABLES = {
    "long-scan": long_scan.table,
    "large-graphs": graph_size.table,
    "small": sizes.small_table,
    "growth": sizes.growth_table,
}


def describe_machine() -> str:
    cpus = Path("/proc/cpuinfo").read_text() if LINUX else ""
    cpu = [*re.findall(r"model name\s*: (.*)", cpus), platform.machine()][0]
    installed = filter(find_spec, "numpy torch jax autograd casadi diffrax onnxruntime".split())
    libraries = ", ".join(f"{name} {version(name)}" for name in installed)
    return (
        f"{owl.get_num_threads()} threads on {cpu} ({simd.selected()}), "
        f"with Python {platform.python_version()}, {libraries}. "
        f"The measured peak is {limits.peak_flops() / 1e9:.0f} GFLOP/s in float32, and "
        f"main memory moves {limits.bandwidth(1 << 29) / 1e9:.0f} GB/s."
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


def write_figures(folder: Path, machines: dict[str, dict[str, dict[str, report.Record]]]) -> None:
    groups = {name: found[name] for name in GROUPS for found in machines.values() if name in found}
    texts = {n: report.group_table(found, owl.get_num_threads()) for n, found in groups.items()}
    texts["summary"] = report.summary_table(groups)
    texts["machine"] = "".join(
        f"- For {', '.join(f'``{name}``' for name in found)}: {machine}\n"
        for machine, found in machines.items()
        if found
    )
    for name, text in texts.items():
        (folder / f"{name}.inc").write_text(text, encoding="utf-8")
    if groups:
        report.draw_chart(groups, folder / "ratios.svg")
    print(texts["summary"], texts["machine"], f"The tables and chart are in {folder}.", sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [*GROUPS, *TABLES]
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(names)}; by default, all")
    parser.add_argument("--into", type=Path, default=report.FIGURES, help="the folder to write")
    args = parser.parse_args()
    if unknown := set(args.groups) - set(names):
        parser.error(f"there is no group {min(unknown)!r}; choose from {', '.join(names)}")

    args.into.mkdir(parents=True, exist_ok=True)
    machine, saved = describe_machine(), args.into / "measurements.json"
    machines = json.loads(saved.read_text()) if saved.exists() else {}
    for name in args.groups or names:
        for groups in machines.values():
            groups.pop(name, None)
        if name in TABLES:
            (args.into / f"{name}.inc").write_text(TABLES[name](), encoding="utf-8")
        machines.setdefault(machine, {})[name] = measure(name) if name in GROUPS else {}
        saved.write_text(json.dumps({key: x for key, x in machines.items() if x}) + "\n")
    write_figures(args.into, machines)


if __name__ == "__main__":
    main()
