"""A sweep's results: a row for each run, and mean ± std over seeds as text, CSV and LaTeX."""

import csv
import io
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from hji_cli.storage.files import write_atomically
from hji_cli.storage.sweep_directory import SweptRun, is_sweep, read_runs

__all__ = ["is_sweep", "report_sweep"]

MEASURES = {
    "true_error": "true error",
    "slice_error": "slice error",
    "error": "points error",
    "estimated_error": "estimated error",
    "seconds": "seconds",
}
_LATEX = {c: "\\" + c for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after \\ it would start an optional argument
}

Groups = dict[tuple[str, ...], list[SweptRun]]


def report_sweep(directory: str | Path) -> str:
    """Write the sweep's tables and plot from its runs as they stand, and return the text."""
    from hji_cli.report.sweep_plot import plot_sweep

    directory = Path(directory)
    runs = read_runs(directory)
    names = dict.fromkeys(key for run in runs for key in run.keys if key != "seed")
    keys = [key for key in names if len({run.keys.get(key) for run in runs}) > 1]
    groups: Groups = defaultdict(list)
    for run in runs:
        groups[tuple(run.keys.get(key, "default") for key in keys)].append(run)
    measures = [m for m in MEASURES if _values(runs, m)]
    text = _text(_cells(keys, groups, measures, str, _plain_figure))
    write_atomically(directory / "results.csv", _results_csv(keys, runs, measures))
    write_atomically(directory / "table.txt", text + "\n")
    write_atomically(directory / "table.csv", _table_csv(keys, groups, measures))
    write_atomically(directory / "table.tex", _latex(keys, groups, measures))
    labelled = {", ".join(map("{}={}".format, keys, values)): g for values, g in groups.items()}
    plot_sweep(directory / "plots" / "error_against_time.png", labelled)
    troubles = [f"{r.name}: {r.status}: {r.message}" for r in runs if r.message]
    where = f"results.csv, table.{{txt,csv,tex}} and plots/ are in {directory}"
    return "\n".join([text, "", *troubles, where])


def _values(runs: list[SweptRun], measure: str) -> list[float]:
    """Only finished runs count towards a mean."""
    found = (run.summary.get(measure) for run in runs if run.status == "finished")
    return [value for value in found if value is not None]


def _statistics(runs: list[SweptRun], measure: str) -> tuple[float | None, float | None]:
    values = _values(runs, measure)
    return fmean(values) if values else None, stdev(values) if len(values) > 1 else None


def _tally(runs: list[SweptRun]) -> str:
    counts = Counter(run.status for run in runs)
    finished = counts.pop("finished", 0)
    others = ", ".join(f"{count} {status}" for status, count in counts.items())
    return f"{finished} of {len(runs)} ({others})" if others else str(finished)


def _cells(
    keys: list[str],
    groups: Groups,
    measures: list[str],
    text: Callable[[str], str],
    figure: Callable[[list[str]], str],
) -> list[list[str]]:
    rows = [[*map(text, keys), "runs", *(MEASURES[measure] for measure in measures)]]
    for values, runs in groups.items():
        rows.append([*map(text, values), _tally(runs)])
        for measure in measures:
            form = ".1f" if measure == "seconds" else ".2e"
            numbers = [format(v, form) for v in _statistics(runs, measure) if v is not None]
            rows[-1].append(figure(numbers) if numbers else "-")
    return rows


def _plain_figure(numbers: list[str]) -> str:
    return " ± ".join(numbers)


def _latex_figure(numbers: list[str]) -> str:
    joined = r" \pm ".join(numbers)
    return "$" + re.sub(r"e([-+]\d+)", lambda m: rf" \times 10^{{{int(m[1])}}}", joined) + "$"


def _text(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _latex(keys: list[str], groups: Groups, measures: list[str]) -> str:
    rows = _cells(
        keys, groups, measures, lambda s: s.translate(str.maketrans(_LATEX)), _latex_figure
    )
    head, *body = (" & ".join(row) + r" \\" for row in rows)
    begin = r"\begin{tabular}{" + "l" * (len(keys) + 1) + "r" * len(measures) + "}"
    return "\n".join([begin, r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}", ""])


def _results_csv(keys: list[str], runs: list[SweptRun], measures: list[str]) -> str:
    figures = [*dict.fromkeys([*measures, "estimated_error", "seconds"]), "steps", "verdict"]
    rows: list[list[Any]] = [["run", *keys, "seed", "status", *figures, "message"]]
    for run in runs:
        seed = run.summary.get("seed", run.keys.get("seed"))
        setting = [run.keys.get(key, "default") for key in keys]
        results = [run.summary.get(name) for name in figures]
        rows.append([run.name, *setting, seed, run.status, *results, run.message])
    return _csv(rows)


def _table_csv(keys: list[str], groups: Groups, measures: list[str]) -> str:
    columns = [f"{measure}_{kind}" for measure in measures for kind in ("mean", "std")]
    rows: list[list[Any]] = [[*keys, "runs", "finished", *columns]]
    for values, runs in groups.items():
        figures = [value for measure in measures for value in _statistics(runs, measure)]
        rows.append([*values, len(runs), sum(r.status == "finished" for r in runs), *figures])
    return _csv(rows)


def _csv(rows: list[list[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_inert, row) for row in rows)
    return text.getvalue()


def _inert(cell: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    is_formula = isinstance(cell, str) and re.match(r"[=@]|[-+](?![\d.]+(e[-+]?\d+)?$)", cell)
    return "'" + cell if is_formula else cell
