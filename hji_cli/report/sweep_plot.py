"""Error against wall time for every run of a sweep."""

from pathlib import Path
from textwrap import shorten
from typing import Any

import pandas as pd
from matplotlib.lines import Line2D

from hji_cli.report.style import COLOURS, chart, literal, panels

CURVES = {
    "true_error": "true error (relative L2)",
    "error": "error on eval.points (relative L2)",
    "residual": "held-out residual",
}
DASHES = ["-", "--", ":", "-."]


def plot_sweep(path: Path, runs: pd.DataFrame, metrics: dict[str, pd.DataFrame]) -> None:
    """A panel for each logged error, a look for each group of runs and a line for each seed."""
    keys = [key for key in CURVES if any(key in rows for rows in metrics.values())]
    names = [CURVES[key] for key in keys]
    if not keys or runs.estimated_error.notna().any():
        names.append("final estimated error")
    has_rows = pd.Series([not metrics[name].empty for name in runs.run])
    with panels(path, 1, len(names), (3.8, 3.2 + 0.09 * runs.group.nunique())) as (figure, axes):
        handles = []
        for number, (label, group) in enumerate(runs.groupby("group", sort=False)):
            cycle, colour = divmod(number, len(COLOURS))
            look: Any = {"color": COLOURS[colour], "linestyle": DASHES[cycle % len(DASHES)]}
            name = literal(shorten(label, 70)) or "each seed"
            name += "" if has_rows[group.index].any() else " (no results)"
            handles.append(Line2D([], [], label=name, **look))
            for run in group.itertuples():
                end = {"marker": "o" if run.status == "finished" else "x", "markevery": [-1]}
                for panel, key in zip(axes, keys, strict=False):
                    rows = metrics[run.run].reindex(columns=["seconds", key])
                    if len(curve := rows[rows[key] > 0].to_numpy()):
                        panel.plot(*curve.T, linewidth=0.9, markersize=4, alpha=0.8, **look, **end)
                if run.estimated_error > 0:
                    axes[-1].plot(run.seconds, run.estimated_error, "o", markersize=4, **look)
        for panel, words in zip(axes, names, strict=True):
            chart(panel, "seconds", words)
            panel.set_yscale("log")
            panel.set_xlim(left=0)
        if (has_rows & (runs.status != "finished")).any():
            handles.append(Line2D([], [], color="k", marker="x", ls="", label="did not finish"))
        figure.legend(handles=handles, loc="outside lower center", ncols=2)
