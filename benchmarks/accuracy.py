"""Time whole `hji-train` commands, one at a time, and tabulate their true errors.

python benchmarks/accuracy.py [ROW ...] [--seeds 0 1 2]. Rows that are done are not run again.
"""

import argparse
import json
import statistics
from pathlib import Path

from commands import OUTPUTS, timed

HERE = Path(__file__).parent


def pubsub(pairs: int, *more: str, weight: int = 2) -> list[str]:
    return ["problem=pubsub", f"problem.N={pairs}", f"problem.publisher_weight={weight}", *more]


def custom(file: str, *more: str) -> list[str]:
    return ["problem=custom", f"problem.file={HERE.parent / file}", *more]


ROWS = {
    "obstacle2d": [],
    "pubsub3": pubsub(1),
    "pubsub5": pubsub(2),
    "pubsub11": pubsub(5),
    "pubsub51": pubsub(25),
    "pubsub51-factored": pubsub(25, "network=factored"),
    "pubsub201-factored": pubsub(100, "network=factored"),
    "pubsub3-weight1": pubsub(1, weight=1),
    "pubsub5-weight1": pubsub(2, weight=1),
    "cole_hopf100": ["problem=cole_hopf"],
    "lq4": ["problem=lq"],
    "lq10": ["problem=lq", "problem.d=10"],
    "air3d": ["problem=air3d"],
    "nonconvex6": custom("examples/nonconvex_cole_hopf.py"),
    "quadrotor": custom("examples/quadrotor.py"),
    "obstacle2d-automatic": custom("benchmarks/no_closed_form.py:Obstacle"),
    "pubsub3-automatic": custom("benchmarks/no_closed_form.py:Subscribers"),
    "obstacle2d-precise": ["schedule=precise"],
    "pubsub3-precise": pubsub(1, "schedule=precise"),
    "obstacle2d-quick": ["schedule=quick"],
    "pubsub3-quick": pubsub(1, "schedule=quick"),
    "pubsub5-quick": pubsub(2, "schedule=quick"),
    "pubsub11-quick": pubsub(5, "schedule=quick"),
    "obstacle2d-grid": ["method=grid"],
}
COLUMNS = {
    "true_error": "{:.1e}",
    "slice_error": "{:.1e}",
    "estimated_error": "{:.1e}",
    "wall": "{:.0f}",
    "megabytes": "{:.0f}",
}


def run(directory: Path, overrides: list[str]) -> dict[str, float]:
    result = directory.with_suffix(".json")
    if not result.exists():
        cost = timed("hji-train", *overrides, f"hydra.run.dir={directory}")
        result.write_text(json.dumps(json.loads((directory / "summary.json").read_text()) | cost))
    return json.loads(result.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(ROWS), help=", ".join(ROWS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    print("| row (medians) |", " | ".join(COLUMNS), "|")
    for row in options.rows:
        where = OUTPUTS / options.device / row
        runs = [
            run(where / str(seed), [*ROWS[row], f"seed={seed}", f"device={options.device}"])
            for seed in options.seeds
        ]
        cells = [
            style.format(statistics.median(r[name] for r in runs)) if name in runs[0] else ""
            for name, style in COLUMNS.items()
        ]
        print(f"| {row} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
