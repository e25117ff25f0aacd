"""Turn measurements into the manual's tables and chart."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cases import GROUPS
from race import fastest_peer, mean_of, ratio

FIGURES = Path(__file__).parents[1] / "docs" / "figures"
Record = dict[str, Any]  # of one case: "seconds" and "bytes" by runner, and "limits"


def table(rows: Sequence[Sequence[str]]) -> str:
    """A table in reStructuredText, whose first row is its head."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["=" * width for width in widths]
    lines = [rule, rows[0], rule, *rows[1:], rule]
    return "".join(" ".join(map(str.ljust, line, widths)).rstrip() + "\n" for line in lines)


def cells(record: Record, threads: int) -> dict[str, str]:
    seconds, limits = record["seconds"], record["limits"]
    if "owl" not in seconds:
        return {"Ratio": "failed"}
    peer, own = fastest_peer(seconds), seconds["owl"]
    milliseconds = f"{1e3 * own:#.3g}".rstrip(".") if own < 0.999 else f"{1e3 * own:,.0f}"
    row = {"ms": milliseconds, "Peer": peer, "Ratio": f"{ratio(seconds):.2f}"}
    if "owl-exact" in seconds:
        row["Exact"] = f"{ratio(seconds, 'owl-exact'):.2f}"
    if limits:
        tightest = max(limits, key=limits.get)
        row["Of limit"] = f"{limits[tightest] / own:.0%} {tightest}"
    if "owl-serial" in seconds:
        row[f"1→{threads} threads"] = f"{seconds['owl-serial'] / own:.2f}"
    if record["bytes"]:
        row["MB"], row["Peer's MB"] = (f"{record['bytes'][n] / 1e6:.1f}" for n in ("owl", peer))
    return row


def ratios(records: dict[str, Record], setting: str = "owl") -> list[float]:
    return [ratio(record["seconds"], setting) for record in records.values()]


def group_table(records: dict[str, Record], threads: int) -> str:
    rows = [{"Case": name} | cells(record, threads) for name, record in records.items()]
    head = list(max(rows, key=len))
    means = {"Ratio": ratios(records), "Exact": ratios(records, "owl-exact")}
    rows.append({"Case": "**Geometric mean**"} | {k: f"{mean_of(v):.2f}" for k, v in means.items()})
    return table([head, *([row.get(column, "") for column in head] for row in rows)])


def summary_table(groups: dict[str, dict[str, Record]]) -> str:
    rows = [["Group", "Against", "Mean", "Worst"]]
    for name, records in groups.items():
        group, found = GROUPS[name], ratios(records)
        peers = ", ".join(dict.fromkeys(peer.partition("-")[0] for peer in group.peers))
        figures = mean_of(found), min(found)
        rows.append([f"``{name}``", peers, *(f"{figure:.2f}" for figure in figures)])
    return table(rows)


def draw_chart(groups: dict[str, dict[str, Record]], path: Path) -> None:
    """A row for each group and a dot for each case, on a logarithmic axis."""
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "owl", "font.size": 9})
    figure = Figure(figsize=(7, 1 + 0.32 * len(groups)), layout="constrained")
    axes = figure.subplots()
    dots = [(r, row) for row, records in enumerate(groups.values()) for r in ratios(records) if r]
    for label, colour, ahead in (("owl ahead", "#0072b2", True), ("owl behind", "#d55e00", False)):
        if chosen := [dot for dot in dots if (dot[0] >= 1) == ahead]:
            axes.plot(*zip(*chosen, strict=True), "o", color=colour, alpha=0.6, mew=0, label=label)
    means = [mean_of(ratios(records)) for records in groups.values()]
    axes.plot(means, range(len(groups)), "k|", ms=15, mew=2, label="geometric mean")
    axes.axvline(1, color="grey", linewidth=1, zorder=1.9)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}\N{MULTIPLICATION SIGN}")
    axes.set_xlabel("The fastest peer's time over owl's")
    axes.set_yticks(range(len(groups)), groups)
    axes.set_ylim(len(groups) - 0.5, -0.5)
    axes.tick_params(left=False)
    axes.grid(axis="x", color="#eeeeee")
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
