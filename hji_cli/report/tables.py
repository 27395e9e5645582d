"""A sweep's results: a row for each run, and mean ± std over seeds as text, CSV and LaTeX."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from hji_cli.report.sweep_plot import plot_sweep
from hji_cli.storage.files import as_text, write_atomically
from hji_cli.storage.run_directory import SUMMARY, read_json, read_metrics
from hji_cli.storage.sweep_directory import outcome, read_plan
from hji_cli.wording import reword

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


def report_sweep(directory: str | Path) -> str:
    """Write the sweep's tables and plot from its runs as they stand, and return the text."""
    directory = Path(directory)
    results, keys = _results(directory)
    measures = [m for m in MEASURES if results.loc[results.status == "finished", m].notna().any()]
    labels = [", ".join(f"{k}={row[k]}" for k in keys) for row in results.to_dict("records")]
    groups = results.assign(group=labels)
    table, cells = _over_seeds(groups, keys, measures)
    widths = [cells[name].str.len().max() for name in cells]
    text = "\n".join(
        "  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells.to_numpy()
    )
    unused = [m for m in MEASURES if m not in (*measures, "estimated_error", "seconds")]
    write_atomically(directory / "results.csv", _csv(results.drop(columns=unused)))
    write_atomically(directory / "table.txt", text + "\n")
    write_atomically(directory / "table.csv", _csv(table))
    write_atomically(directory / "table.tex", _latex(cells, len(keys) + 1))
    metrics = {name: read_metrics(directory / name) for name in results.run}
    plot_sweep(directory / "plots" / "error_against_time.png", groups, metrics)
    troubles = [
        f"{r.run}: {r.status}: {reword(r.message)}" for r in results.itertuples() if r.message
    ]
    where = f"results.csv, table.{{txt,csv,tex}} and plots/ are in {directory}"
    return "\n".join([text, "", *troubles, where])


def _results(directory: Path) -> tuple[pd.DataFrame, list[str]]:
    """A row for each run, and the keys that vary among them, the seed aside."""
    plan, rows = read_plan(directory), []
    typed = pd.DataFrame(plan.values()).fillna("default")
    keys = [key for key in typed if key != "seed" and typed[key].nunique() > 1]
    for name, given in plan.items():
        summary, (status, message) = read_json(directory / name / SUMMARY), outcome(directory, name)
        row: dict[str, Any] = {"run": name} | {key: given.get(key, "default") for key in keys}
        row |= {"seed": summary.get("seed", given.get("seed")), "status": status}
        row |= {key: summary.get(key) for key in (*MEASURES, "steps", "verdict")}
        rows.append(row | {"message": message})
    return pd.DataFrame(rows, dtype=object).astype(dict.fromkeys(MEASURES, float)), keys


def _over_seeds(
    runs: pd.DataFrame, keys: list[str], measures: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The table as numbers, and as text under a row of headings. Means are of finished runs."""
    numbers, cells = [], [[*keys, "runs", *(MEASURES[measure] for measure in measures)]]
    for _, group in runs.groupby("group", sort=False):
        finished, setting = group[group.status == "finished"], group.iloc[0][keys].to_dict()
        others = group.status[group.status != "finished"].value_counts(sort=False)
        missing = ", ".join(f"{count} {status}" for status, count in others.items())
        tally = f"{len(finished)} of {len(group)} ({missing})" if missing else str(len(finished))
        numbers.append(setting | {"runs": len(group), "finished": len(finished)})
        cells.append([*setting.values(), tally])
        for measure in measures:
            figures = finished[measure].agg(["mean", "std"])
            numbers[-1] |= figures.add_prefix(f"{measure}_").to_dict()
            form = ".1f" if measure == "seconds" else ".2e"
            cells[-1].append(" ± ".join(format(v, form) for v in figures.dropna()) or "-")
    return pd.DataFrame(numbers), pd.DataFrame(cells)


def _latex(cells: pd.DataFrame, text_columns: int) -> str:
    def figure(cell: str) -> str:
        powers = re.sub(r"e([-+]\d+)", lambda m: rf" \times 10^{{{int(m[1])}}}", cell)
        return "$" + powers.replace("±", r"\pm") + "$" if re.search(r"\d", cell) else cell

    words = cells.iloc[:, :text_columns].map(lambda cell: cell.translate(str.maketrans(_LATEX)))
    figures = cells.iloc[:, text_columns:].map(figure)
    head, *body = (" & ".join(row) + r" \\" for row in words.join(figures).to_numpy())
    begin = r"\begin{tabular}{" + "l" * text_columns + "r" * figures.shape[1] + "}"
    return "\n".join([begin, r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}", ""])


def _csv(table: pd.DataFrame) -> str:
    inert = table.replace(
        {text: as_text(text) for text in table.to_numpy().flat if isinstance(text, str)}
    )
    return inert.to_csv(index=False, lineterminator="\n")
