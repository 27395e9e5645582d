"""Error against wall time, beside the peers. Needs the `bench` extra. Finished parts are kept."""

import json
from pathlib import Path

import pandas as pd
from accuracy import HERE, run
from commands import OUTPUTS, timed

from hji_cli.report.style import chart, panels

WHERE = OUTPUTS / "peers"
PLOT = OUTPUTS / "peers.png"
Curve = list[tuple[float, float]]


def ours(name: str, keys: list[str], limits: list[float]) -> Curve:
    """A run for each time limit, since a schedule's error falls mostly at its end."""
    keys = [*keys, "device=cpu", "eval.plots=false", "eval.estimate=false"]
    runs = [run(WHERE / f"{name}-{s}", [*keys, f"train.max_seconds={s}"]) for s in limits]
    return [(summary["seconds"], summary["true_error"]) for summary in runs]


def published() -> Curve:
    ours("published", ["experiment=published"], [30])
    metrics = pd.read_csv(WHERE / "published-30/metrics.csv")
    return list(zip(metrics.seconds, metrics.true_error, strict=True))


def peer(name: str, *arguments: str) -> Curve:
    out = WHERE / f"{name}.json"
    if not out.exists():
        timed("python", str(HERE / f"peer_{name}.py"), *arguments, str(out))
    return json.loads(out.read_text())


def plot(games: dict[str, dict[str, Curve]], path: Path) -> None:
    with panels(path, columns=len(games), size=(4.4, 4.0)) as (_, all_axes):
        for axes, (game, curves) in zip(all_axes, games.items(), strict=True):
            for label, curve in curves.items():
                marker = "o" if len(curve) < 10 else ""
                axes.loglog(*zip(*curve, strict=True), marker=marker, markersize=4, label=label)
            chart(axes, "wall time, s", "relative L2 error at t = 0")
            axes.set_title(game)
            axes.tick_params("x", which="minor", labelbottom=False)
            axes.set_xlim(1, 400)
            axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=2)


def main() -> None:
    WHERE.mkdir(parents=True, exist_ok=True)
    games = {
        "obstacle2d": {
            "PINN-PI": ours("pi", [], [4, 6, 10, 30]),
            "method=grid": ours("grid", ["method=grid"], [5, 30]),
            "direct PINN": ours("direct", ["method=direct"], [4, 10, 30]),
            "experiment=published": published(),
            "DeepXDE": peer("deepxde", "300"),
        },
        "air3d": {
            "PINN-PI": ours("air-pi", ["problem=air3d"], [10, 30]),
            "method=grid": ours("air-grid", ["problem=air3d", "method=grid"], [5, 30]),
            "hj_reachability": peer("reachability"),
        },
    }
    plot(games, PLOT)
    for game, curves in games.items():
        for label, curve in curves.items():
            print(game, label, *(f"{s:.1f} s: {error:.1e}" for s, error in curve[-4:]), sep=" | ")
    ferry = ["problem=custom", f"problem.file={HERE.parent / 'examples/ferry.py'}", "device=cpu"]
    for method in ("pi", "direct"):
        keys = [*ferry, f"method={method}", "train.max_seconds=30", "eval.plots=false"]
        summary = run(WHERE / f"ferry-{method}", keys)
        print(f"ferry | {method} | {summary['steps']} steps | {summary['estimated_error']:.1e}")


if __name__ == "__main__":
    main()
