"""Time each interface that users call, on short runs of its own. It takes about two minutes."""

import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from commands import timed

import hji_cli

SHORT = {"iterations": 5, "steps": 20}  # an interface's time depends on sizes, not on accuracy


def row(name: str, seconds: float, megabytes: float | None = None) -> None:
    time = f"{seconds:.2f} s" if seconds >= 0.01 else f"{1e3 * seconds:.2f} ms"
    print(f"| {name} | {time} | {f'{megabytes:.0f} MB' if megabytes else ''} |", flush=True)


def command(name: str, *arguments: str) -> None:
    cost = timed(*arguments)
    row(name, cost["wall"], cost["megabytes"])


def once(name: str, call: Callable[[], object]) -> None:
    row(name, timeit.timeit(call, number=1))


def in_a_loop(name: str, call: Callable[[], object]) -> None:
    once(f"{name}, the first call", call)
    row(name, float(np.median(timeit.repeat(call, number=1, repeat=2000))))


def points_file(path: Path, d: int, n: int) -> str:
    rows = pd.DataFrame(np.random.default_rng(0).uniform(0, 0.5, (min(n, 10_000), d + 1)).round(4))
    header = ",".join(["t", *(f"x{i}" for i in range(d))]) + "\n"
    path.write_text(header + rows.to_csv(header=False, index=False) * (n // len(rows)))
    return f"points={path}"


def commands(folder: Path) -> None:
    command("`hji-train --help`", "hji-train", "--help")
    short = [f"schedule.{key}={size}" for key, size in SHORT.items()]
    for d, sizes in {3: (10, 10**6), 51: (10**5,)}.items():
        run = folder / f"pubsub{d}"
        keys = "problem=pubsub", f"problem.N={d // 2}", "eval.estimate=false", "eval.plots=false"
        timed("hji-train", *keys, *short, f"hydra.run.dir={run}")
        first = pd.read_csv(run / "metrics.csv")["seconds"][0]
        row(f"`hji-train` on {d} states, to the end of the first policy iteration", first)
        for n in sizes:
            files = points_file(folder / "in.csv", d, n), f"out={folder}/out.csv"
            name = f"`hji-eval` on {n:,} points of {d} states"
            command(name, "hji-eval", f"checkpoint={run}", *files)
    command("`hji-eval`'s report and plots", "hji-eval", f"checkpoint={folder}/pubsub3")


def library(folder: Path) -> None:
    # Only here, since a command's peak memory counts what its parent held.
    import onnxruntime

    from hji_cli.games.air3d import Air3D

    result, x = hji_cli.load(folder / "pubsub3"), np.zeros(3)
    once("`load`, once torch is imported", lambda: hji_cli.load(folder / "pubsub3"))
    in_a_loop("`control` on one state of 3", lambda: result.control(0.1, x))
    once("`export` to .pt2", lambda: result.export(folder / "controller.pt2"))
    once("`export` to ONNX", lambda: result.export(folder / "controller.onnx"))
    session = onnxruntime.InferenceSession(folder / "controller.onnx")
    inputs = {"t": np.zeros(1, np.float32), "x": np.zeros((1, 3), np.float32)}
    in_a_loop("That model in onnxruntime, on one state", lambda: session.run(None, inputs))

    began = time.perf_counter()
    tube = hji_cli.solve(Air3D(), schedule=SHORT, progress=False)
    row(
        "`solve` on air3d: 100 steps, the estimate and the safety report",
        time.perf_counter() - began,
    )
    state = np.array([12.0, 0.0, 3.0])
    in_a_loop("`control` on one state of air3d", lambda: tube.control(0, state))
    in_a_loop("`filter` on one state of air3d", lambda: tube.filter(0, state, [0.5]))


def main() -> None:
    print("| What | Time | Memory |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        commands(Path(scratch))
        library(Path(scratch))


if __name__ == "__main__":
    main()
