"""hji-eval: use a finished run."""

import argparse
import gc
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hji_cli.cli.command import Parser, execute
from hji_cli.errors import InputError
from hji_cli.wording import reword

# Each import waits until it is needed: --help needs no Hydra, and a sweep no torch.
if TYPE_CHECKING:
    from hji_cli.cli.evaluate_config import EvalConfig
    from hji_cli.result import Result

MANUAL = """\
hji-eval: report on a run of hji-train, and put its solution to use.

  hji-eval checkpoint=runs/a                            errors, verdict and plots
  hji-eval checkpoint=runs/d game=docking.py            a run of your own game
  hji-eval checkpoint=runs/s                            a sweep: the table over seeds
  hji-eval checkpoint=runs/a points=in.csv out=out.csv  values, gradients and actions
  hji-eval checkpoint=runs/a against=runs/b             how two runs differ
  hji-eval checkpoint=runs/a simulate=worst start=[-0.8,-0.4]
  hji-eval checkpoint=runs/a slice=[x0,x2] at.x1=0.2
  hji-eval checkpoint=runs/a export=controller.pt2

Keys (docs/evaluate.md has the details)
  checkpoint    a run directory, a checkpoint file or a sweep directory
  game          the file of your own game, as game.py or game.py:Class
  points        a CSV file with columns t, x0, x1, … and perhaps reference
  out           the CSV file to write: the answers at the points, or the simulated paths
  extrapolate   true: answer at points that training did not cover
  refine        true: add the residual's integral to the value, with a standard error
  exploit       true: how much each player could gain by a best response
  against       another run to compare with
  reference     true: compute a built-in game's reference if none ships
  risk          in a tube, the share of certified starts that may fail (1e-3)
  confidence    with which that holds (0.999999)
  simulate      worst, random or none: the disturbance to run closed-loop paths against
  start         one state to simulate from at t = 0; points= gives several
  paths, steps  paths from each start (1), and time steps of each (200)
  slice, at     two states to plot the value over, and where to hold the others
  export        a controller as FILE.pt2 or FILE.onnx, or a value grid as FILE.npz
  nodes, times  the grid's nodes along each state; the times of a slice or a grid
  plots         the folder for plots; else the run's own
  seed, device  0; auto takes a GPU if there is one

Flags: --cfg job, --version, --help
"""
REFINED_POINTS = 200


def main(argv: Sequence[str] | None = None) -> int:
    return execute(Parser("hji-eval", MANUAL), _evaluate, argv)


def _evaluate(arguments: argparse.Namespace) -> int:
    from hji_cli.cli.composition import read_config
    from hji_cli.cli.evaluate_config import EvalConfig
    from hji_cli.storage.run_directory import to_yaml
    from hji_cli.storage.sweep_directory import is_sweep

    config = read_config("eval", EvalConfig, arguments)
    if arguments.cfg:
        keys = {key: str(v) if isinstance(v, Path) else v for key, v in vars(config).items()}
        print(to_yaml(keys), end="")
        return 0
    if config.checkpoint is None:
        raise InputError("checkpoint=RUN is missing; see hji-eval --help")
    config.check()
    if not is_sweep(config.checkpoint):
        _use(config, *_load(config, config.checkpoint))
        return 0
    from hji_cli.report.tables import report_sweep

    for key in set(config.given) - {"checkpoint", "game", "device"}:
        raise InputError(f"{config.checkpoint} is a sweep; for {key}, name one of its runs")
    print(report_sweep(config.checkpoint))
    return 0


def _load(config: EvalConfig, run: Path) -> tuple[Result, Result | None, Path]:
    """The run, the one to compare it with, and the folder for plots."""
    from hji_cli.api import load
    from hji_cli.storage.checkpoint import find_checkpoint, read_checkpoint

    files = [find_checkpoint(path) for path in (run, config.against) if path]
    games = [config.game] * len(files)
    if config.against:  # a user's game may be compared with the built-in that it copies
        problems = [read_checkpoint(file)["config"]["problem"] | {"file": None} for file in files]
        is_own = [problem["name"] == "custom" for problem in problems]
        games = [config.game if own or not any(is_own) else None for own in is_own]
        if problems[0] != problems[1]:
            print(f"Note: {config.against} was given another game, or other parameters.")
    result, *others = (
        load(file, game, extrapolate=config.extrapolate, device=config.device)
        for file, game in zip(files, games, strict=True)
    )
    lone_plots = files[0].with_name(f"{files[0].stem}_plots")
    plots = config.plots or (result.directory / "plots" if result.directory else lone_plots)
    return result, next(iter(others), None), plots


def _use(config: EvalConfig, result: Result, other: Result | None, plots: Path) -> None:
    if config.simulate:
        out = config.out or plots / f"simulation_{config.simulate}.csv"
        sizes = {"paths": config.paths, "steps": config.steps, "seed": config.seed}
        start = config.points or config.start
        simulation = result.simulate(start, config.simulate, **sizes)
        simulation.save(out, config.slice)
        print(f"{simulation}\nThe paths are in {out}, with {out.stem}.png and .gif beside it.")
    elif config.points:
        gc.freeze()  # or the rows' many small lists have the collector walk through torch's objects
        asked: Any = {"refine": config.refine, "against": other, "seed": config.seed}
        print(result.evaluate_file(config.points, config.out, **asked))
    if config.export:
        grid: Any = {key: getattr(config, key) or None for key in ("slice", "at", "times", "nodes")}
        result.export(config.export, **grid)
        kind = "value grid" if config.export.suffix == ".npz" else "controller"
        print(f"The {kind} is in {config.export}")
    elif config.slice:
        figure = result.plot_slice(config.slice, config.at, config.times, plots)
        print(f"The slice is in {figure.get_label()}")
    if config.wants_report:
        _report(config, result, other, plots)
    if config.exploit:
        print(reword("\n".join(result.exploit(config.seed).lines())))


def _report(config: EvalConfig, result: Result, other: Result | None, plots: Path) -> None:
    from hji_cli.report.plots import check_folder
    from hji_cli.run.scoring import SCORES

    if {"risk", "confidence"} & set(config.given) and not result.equation.is_tube:
        raise InputError("risk and confidence are for a game with a target or an obstacle")
    check_folder(plots)
    print(f"{config.checkpoint}: {str(result).splitlines()[0]}", flush=True)
    for name, error in result.true_errors(compute=config.reference).items():
        print(f"{SCORES[name]}: {error}")
    if result.reference is None and result.summary["problem"] != "custom":
        print("No reference is at hand for these parameters; reference=true computes one.")
    for t, difference in (result.compare(other, config.seed) if other else {}).items():
        print(f"Difference from {config.against} at t = {t:g}: {difference}")
    if config.refine:
        _report_refinement(result, config.seed)
    assessment = result.assess(config.seed, config.risk, config.confidence)
    print(reword("\n".join(assessment.lines())), flush=True)
    names = ", ".join(f"{name}.png" for name in result.plot(plots, other))
    print(f"The plots are in {plots}: {names}")


def _report_refinement(result: Result, seed: int) -> None:
    from hji_cli.analysis.score import score

    x = result.sample(REFINED_POINTS, seed)
    refined, stderr = result.refine(0, x, seed)
    change, noise = score(result.value(0, x), refined).relative, stderr.norm() / refined.norm()
    print(
        f"Refining {len(x)} points of the domain at t = 0 moves the value by {change:.2e} of its "
        f"size, with a standard error of {noise:.1e}. points=FILE refines your own."
    )
    if reference := result.reference:
        print(f"True error once refined: {score(refined, reference.value(x.new_zeros(len(x)), x))}")
