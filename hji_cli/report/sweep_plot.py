"""Error against wall time for every run of a sweep."""

from pathlib import Path
from textwrap import shorten
from typing import Any

from matplotlib.lines import Line2D

from hji_cli.report.style import COLOURS, chart, literal, panels
from hji_cli.storage.sweep_directory import SweptRun

CURVES = {
    "true_error": "true error (relative L2)",
    "error": "error on eval.points (relative L2)",
    "residual": "held-out residual",
}
DASHES = ["-", "--", ":", "-."]


def plot_sweep(path: Path, groups: dict[str, list[SweptRun]]) -> None:
    """A panel for each logged error, a look for each group and a line for each seed."""
    logged = {key for runs in groups.values() for run in runs for row in run.metrics for key in row}
    keys = [key for key in CURVES if key in logged]
    names = [CURVES[key] for key in keys]
    if not keys or any(run.summary.get("estimated_error") for g in groups.values() for run in g):
        names.append("final estimated error")
    with panels(path, 1, len(names), (3.8, 3.2 + 0.09 * len(groups))) as (figure, axes):
        handles = []
        for number, (label, runs) in enumerate(groups.items()):
            cycle, colour = divmod(number, len(COLOURS))
            look: Any = {"color": COLOURS[colour], "linestyle": DASHES[cycle % len(DASHES)]}
            name = literal(shorten(label, 70)) or "each seed"
            name += "" if any(run.metrics for run in runs) else " (no results)"
            handles.append(Line2D([], [], label=name, **look))
            for run in runs:
                for panel, key in zip(axes, keys, strict=False):
                    rows = [row for row in run.metrics if row.get(key, 0) > 0]
                    curve = [row["seconds"] for row in rows], [row[key] for row in rows]
                    end = {"marker": "o" if run.status == "finished" else "x", "markevery": [-1]}
                    if rows:
                        panel.plot(*curve, linewidth=0.9, markersize=4, alpha=0.8, **look, **end)
                if estimate := run.summary.get("estimated_error"):
                    axes[-1].plot(run.summary["seconds"], estimate, "o", markersize=4, **look)
        for panel, words in zip(axes, names, strict=True):
            chart(panel, "seconds", words)
            panel.set_yscale("log")
            panel.set_xlim(left=0)
        if any(run.metrics and run.status != "finished" for g in groups.values() for run in g):
            handles.append(Line2D([], [], color="k", marker="x", ls="", label="did not finish"))
        figure.legend(handles=handles, loc="outside lower center", ncols=2)
