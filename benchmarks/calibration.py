"""Compare finished runs' estimated errors with their true errors, and draw the scatter plot.

python benchmarks/calibration.py RUN_OR_SWEEP [RUN_OR_SWEEP ...]
"""

import argparse
import json
import sys
from dataclasses import dataclass
from pathlib import Path

import torch

from hji_cli.analysis.estimate import estimate_error
from hji_cli.analysis.score import score
from hji_cli.errors import InputError
from hji_cli.references import reference_for
from hji_cli.report.style import chart, panels
from hji_cli.storage.checkpoint import open_run

PLOT = Path(__file__).parents[1] / "docs" / "img" / "calibration.png"
POINTS = 20_000  # errors are patchy, so the true one needs many
MARKERS = "os^DvPX"


@dataclass(frozen=True)
class Row:
    directory: Path
    game: str
    dimension: int
    seconds: float
    true: float
    estimated: float

    @property
    def ratio(self) -> float:
        return self.estimated / self.true


def measure(directory: Path, afresh: bool) -> Row:
    summary = json.loads((directory / "summary.json").read_text())
    if summary["status"] != "finished":
        raise InputError(f"the run is {summary['status']}")
    run = open_run(directory)
    reference, equation = reference_for(run.spec), run.solution.equation
    if reference is None:
        raise InputError("no reference is at hand for its parameters")
    estimated = summary["estimated_error"]
    if afresh or estimated is None:
        estimated = estimate_error(run.solution, run.content["config"]["seed"])
    t = equation.domain.centre.new_zeros(POINTS)
    x = equation.sample_in_play(t, torch.Generator().manual_seed(0))
    true = score(run.solution.value(t, x), reference.value(t, x)).relative
    return Row(directory, run.spec.name, equation.d, summary["seconds"], true, estimated)


def plot(rows: list[Row], path: Path) -> None:
    errors = [error for row in rows for error in (row.true, row.estimated)]
    ends = torch.tensor([min(errors) / 2, max(errors) * 2]).numpy()
    with panels(path, size=(4.4, 4.1)) as (_, (axes,)):
        axes.fill_between(ends, ends / 2, ends * 2, color="#E4E4E4", label="within a factor 2")
        axes.plot(ends, ends, color="#888888", linewidth=0.8)
        axes.plot(ends, ends / 3, color="#888888", linewidth=0.8, linestyle=":", label="a third")
        for game, marker in zip(sorted({row.game for row in rows}), MARKERS, strict=False):
            points = [(row.true, row.estimated) for row in rows if row.game == game]
            axes.plot(*zip(*points, strict=True), marker, markersize=4.5, alpha=0.85, label=game)
        axes.set(xscale="log", yscale="log", xlim=ends, ylim=ends, aspect="equal")
        chart(axes, "true relative L2 error at t = 0", "estimated error")
        axes.legend(loc="upper left")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runs", nargs="+", type=Path, help="runs, or directories that hold runs")
    parser.add_argument("--plot", type=Path, default=PLOT)
    parser.add_argument("--afresh", action="store_true", help="estimate again, with today's code")
    options = parser.parse_args()
    rows = []
    for file in sorted({file for root in options.runs for file in root.rglob("summary.json")}):
        try:
            row = measure(file.parent, options.afresh)
        except InputError as error:
            print(f"{file.parent} is left out: {error}")
            continue
        rows.append(row)
        print(
            f"{row.game:<11} d = {row.dimension:<4} {row.seconds:5.0f} s  true {row.true:.2e}  "
            f"estimated {row.estimated:.2e}  ratio {row.ratio:.2f}  {row.directory}",
            flush=True,
        )
    if not rows:
        parser.error("no finished run with a reference was found")
    plot(rows, options.plot)
    ratios, true = [row.ratio for row in rows], [row.true for row in rows]
    within = sum(1 / 2 <= ratio <= 2 for ratio in ratios)
    print(
        f"{within} of {len(rows)} estimates are within a factor 2. Ratios run from "
        f"{min(ratios):.2f} to {max(ratios):.2f}, and true errors from {min(true):.1e} to "
        f"{max(true):.1e}. The plot is {options.plot}"
    )
    return 0 if within >= 0.9 * len(rows) and min(ratios) >= 1 / 3 else 1


if __name__ == "__main__":
    sys.exit(main())
