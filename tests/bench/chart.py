"""Draws the table of f32 sums in docs/performance.md as a chart."""

import re
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

CONTENDERS = {
    "Ours": "#0072b2",
    "CUB segmented": "#e69f00",
    "CUB by-key": "#009e73",
    "cuSPARSE": "#999999",
}


def _first_table(text: str) -> list[dict[str, str]]:
    block = next(block for block in text.split("\n\n") if block.startswith("|"))
    header, _, *rows = (re.split(r"\s*\|\s*", line)[1:-1] for line in block.splitlines())
    return [dict(zip(header, row, strict=True)) for row in rows]


def draw_chart(page: str, path: Path) -> None:
    part = page.split("<!-- gpu -->")[1].strip()
    *rows, _average = _first_table(part)
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    axes = figure.subplots()
    for place, (name, color) in enumerate(CONTENDERS.items()):
        axes.bar(
            [i + 0.2 * place - 0.3 for i in range(len(rows))],
            [100 * float(row["Limit"]) / float(row[name]) for row in rows],
            width=0.2,
            color=color,
            label="segreduce" if name == "Ours" else name,
        )
    axes.set_xticks(range(len(rows)), [row["Shape"] for row in rows], rotation=20)
    axes.set(ylabel="Share of the memory limit, %", ylim=(0, 105))
    axes.set_title(f"Segmented f32 sum of 1 GiB on an {part.split(',')[0]}; higher is faster")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=len(CONTENDERS), frameon=False)
    # The same table then always gives the same file.
    with matplotlib.rc_context({"svg.hashsalt": "segreduce", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
