"""Time whole `hji-train` commands, one at a time, and tabulate their true errors.

python benchmarks/accuracy.py [ROW | GAME.py ...] [--seeds 0 1 2]. Rows that are done are kept.
"""

import argparse
import json
import statistics
from pathlib import Path

from commands import OUTPUTS, timed
from kinds import TARGETS
from scores import scores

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
    "pubsub11-mlp": pubsub(5, "network=mlp"),
    "pubsub51": pubsub(25),
    "pubsub201": pubsub(100),
    **{
        name.lower() + "-mlp" * bool(more): custom(f"benchmarks/structured.py:{name}", *more)
        for name in ("Ring", "Chain", "Swarm")
        for more in ([], ["network=mlp"])
    },
    "lq2": ["problem=lq", "problem.d=2"],
    "cole_hopf100": ["problem=cole_hopf"],
    "lq4": ["problem=lq"],
    "lq10": ["problem=lq", "problem.d=10"],
    "obstacle2d-automatic": custom("benchmarks/no_closed_form.py:Obstacle"),
    "obstacle2d-precise": ["schedule=precise"],
    "obstacle2d-quick": ["schedule=quick"],
    "pubsub5-quick": pubsub(2, "schedule=quick"),
    "obstacle2d-grid": ["method=grid"],
    "air3d-15s": ["problem=air3d", "train.max_seconds=15"],
    "rocket": custom("examples/rocket.py"),
    "three_cars": custom("benchmarks/bare_tubes.py:ThreeCars"),
    "three_cars-features": custom("examples/three_cars.py"),
    "quadrotor_tube": custom("benchmarks/bare_tubes.py:QuadrotorTube"),
    "slalom": custom("benchmarks/slalom.py"),
    **{kind.__name__: custom(f"benchmarks/kinds.py:{kind.__name__}") for kind in TARGETS},
}
COLUMNS = {
    "true_error": "{:.1e}",
    "slice_error": "{:.1e}",
    "estimated_error": "{:.1e}",
    "signs": "{:.1%}",
    "control_error": "{:.1e}",
    "wins": "{:.3f}",
    "false": "{:.2%}",
    "kept": "{:.3f}",
    "certified_share": "{:.3f}",
    "wall": "{:.0f}",
    "megabytes": "{:.0f}",
}


def run(directory: Path, overrides: list[str]) -> dict[str, float]:
    result = directory.with_suffix(".json")
    if not result.exists():
        found = timed("hji-train", *overrides, f"hydra.run.dir={directory}")
        summary = json.loads((directory / "summary.json").read_text())
        if file := dict(key.split("=", 1) for key in overrides).get("problem.file"):
            found |= scores(directory, file)
        result.write_text(json.dumps(summary | (summary.get("safety") or {}) | found))
    return json.loads(result.read_text())


def cell(runs: list[dict[str, float]], name: str) -> str:
    """The median over the seeds, and their range if there are several."""
    values = [run[name] for run in runs if run.get(name) is not None]
    if not values:
        return ""
    median, least, most = (COLUMNS[name].format(f(values)) for f in (statistics.median, min, max))
    return f"{median} ({least} to {most})" if len(values) > 1 else median


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(ROWS), help=", ".join(ROWS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    print("| row |", " | ".join(COLUMNS), "|")
    for row in options.rows:
        keys = ROWS[row] if row in ROWS else custom(str(Path(row).absolute()))
        where = OUTPUTS / options.device / Path(row).stem
        runs = [
            run(where / str(seed), [*keys, f"seed={seed}", f"device={options.device}"])
            for seed in options.seeds
        ]
        print(f"| {row} |", " | ".join(cell(runs, name) for name in COLUMNS), "|", flush=True)


if __name__ == "__main__":
    main()
