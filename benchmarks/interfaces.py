"""Time each interface that users call, on runs that benchmarks/accuracy.py has left."""

import tempfile
import timeit
from pathlib import Path

import numpy as np
import pandas as pd
from commands import OUTPUTS, timed

import hji_cli


def evaluate(run: Path, d: int, n: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        random = np.random.default_rng(0)
        rows = pd.DataFrame(random.uniform(0, 0.5, (min(n, 10_000), d + 1)).round(4))
        text = rows.to_csv(header=False, index=False)
        with open(f"{scratch}/in.csv", "w") as file:
            file.write(",".join(["t", *(f"x{i}" for i in range(d))]) + "\n")
            file.writelines(text for _ in range(n // len(rows)))
        files = f"points={scratch}/in.csv", f"out={scratch}/out.csv"
        return timed("hji-eval", f"checkpoint={run}", *files)


def main() -> None:
    small, large = OUTPUTS / "cpu/pubsub3/0", OUTPUTS / "cpu/pubsub51/0"
    costs = {
        "hji-train --help": timed("hji-train", "--help"),
        "hji-eval, 10 points": evaluate(small, 3, 10),
        "hji-eval, a million points of 3D": evaluate(small, 3, 10**6),
        "hji-eval, a million points of 51D": evaluate(large, 51, 10**6),
        "hji-eval, report and plots": timed("hji-eval", f"checkpoint={small}"),
    }
    for name, cost in costs.items():
        print(f"| {name} | {cost['wall']:.2f} s | {cost['megabytes']:.0f} MB |")
    first = min(pd.read_csv(run / "metrics.csv").seconds[0] for run in small.parent.glob("*/"))
    print(f"| hji-train, to the end of the first policy iteration | {first:.1f} s | |")
    solution, x = hji_cli.load(small), np.zeros(3)
    calls = timeit.repeat(lambda: solution.control(0.1, x), number=1, repeat=2000)
    print(f"| solution.control, one state | {1e3 * np.median(calls):.2f} ms | |")


if __name__ == "__main__":
    main()
