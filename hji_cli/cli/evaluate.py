"""hji-eval: use a finished run."""

import argparse
from collections.abc import Sequence

from hji_cli.cli.command import Parser, execute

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
  simulate      worst, random or none: the disturbance to run closed-loop paths against
  start         one state to simulate from at t = 0; points= gives several
  paths, steps  paths from each start (1), and time steps of each (200)
  slice, at     two states to plot the value over, and where to hold the others
  export        FILE.pt2, a controller that needs only torch, or FILE.npz, a value grid
  nodes, times  the grid's nodes along each state; the times of a slice or a grid
  plots         the folder for plots; else the run's own
  seed, device  0; auto takes a GPU if there is one

Flags: --cfg job, --version, --help
"""


def main(argv: Sequence[str] | None = None) -> int:
    return execute(Parser("hji-eval", MANUAL), _evaluate, argv)


def _evaluate(arguments: argparse.Namespace) -> int:
    # Each import waits until it is needed: a points file needs no matplotlib, a sweep no torch.
    from hji_cli.cli.composition import read_config
    from hji_cli.cli.evaluate_config import EvalConfig
    from hji_cli.storage.run_directory import to_yaml

    config = read_config("eval", EvalConfig, arguments)
    if arguments.cfg:
        print(to_yaml(config.plain()), end="")
        return 0
    checkpoint = config.checked()
    from hji_cli.storage.sweep_directory import is_sweep

    if is_sweep(checkpoint):
        from hji_cli.report.tables import report_sweep

        config.check_for_sweep()
        print(report_sweep(checkpoint))
        return 0
    from hji_cli.cli.evaluate_job import Evaluation

    job = Evaluation(config, checkpoint)
    if config.simulate:
        from hji_cli.cli.evaluate_simulation import run_simulation

        run_simulation(job)
    elif config.points:
        from hji_cli.cli.evaluate_points import answer_points

        answer_points(job)
    if config.export:
        job.export(config.export)
    elif config.slice:
        job.plot_slice()
    if config.wants_report or config.exploit:
        from hji_cli.cli.evaluate_report import report, report_exploitation

        if config.wants_report:
            report(job)
        if config.exploit:
            report_exploitation(job)
    return 0
