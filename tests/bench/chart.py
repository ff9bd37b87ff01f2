"""Draws two tables of docs/performance.md as a chart: the f32 sums, and a whole lookup."""

import re
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

CONTENDERS = {
    "Ours": "#0072b2",
    "CUB segmented": "#e69f00",
    "CUB by-key": "#009e73",
    "cuSPARSE": "#999999",
}
CALLERS = {"FBGEMM, pinned": "#999999", "C++": "#0072b2", "Python": "#56b4e9"}


def _first_table(text: str) -> list[dict[str, str]]:
    block = next(block for block in text.split("\n\n") if block.startswith("|"))
    header, _, *rows = (re.split(r"\s*\|\s*", line)[1:-1] for line in block.splitlines())
    return [dict(zip(header, row, strict=True)) for row in rows]


def _draw_lookups(page: str, axes: Axes) -> None:
    rows = _first_table(page.split("### From host memory to host memory")[1])
    for place, (name, color) in enumerate(CALLERS.items()):
        bars = axes.bar(
            [i + 0.28 * (place - 1) for i in range(len(rows))],
            [float(row[name]) for row in rows],
            width=0.28,
            color=color,
            label=f"Daemon, from {name}" if place else "FBGEMM, in process",
        )
        axes.bar_label(bars)
    axes.set_xticks(range(len(rows)), [f"Batch {row['Batch']}" for row in rows])
    axes.set(ylabel="Median, µs", ylim=(0, 1.6 * axes.get_ylim()[1]))
    axes.set_title("A caller's lookup in 26 tables;\nlower is faster")
    axes.legend(loc="upper left", frameon=False)


def _draw_sums(page: str, axes: Axes) -> None:
    part = page.split("<!-- gpu_sums -->")[1].strip()
    *rows, _average = _first_table(part)
    for place, (name, color) in enumerate(CONTENDERS.items()):
        axes.bar(
            [i + 0.2 * place - 0.3 for i in range(len(rows))],
            [100 * float(row["Limit"]) / float(row[name]) for row in rows],
            width=0.2,
            color=color,
            label="segreduce" if name == "Ours" else name,
        )
    axes.set_xticks(range(len(rows)), [row["Shape"] for row in rows], rotation=20)
    axes.set(ylabel="Share of the memory limit, %", ylim=(0, 155))
    axes.set_title(f"Segmented f32 sum of 1 GiB on an {part.split(',')[0]};\nhigher is faster")
    axes.legend(loc="upper right", ncols=len(CONTENDERS), frameon=False)


def draw_chart(page: str, path: Path) -> None:
    figure = Figure(figsize=(12.5, 3.8), layout="constrained")
    panels = figure.subplots(ncols=2, width_ratios=(3, 1))
    for draw, axes in zip((_draw_sums, _draw_lookups), panels, strict=True):
        draw(page, axes)
        axes.spines[["top", "right"]].set_visible(False)
    # The same table then always gives the same file.
    with matplotlib.rc_context({"svg.hashsalt": "segreduce", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
