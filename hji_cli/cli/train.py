"""hji-train: one run, a resumed run or a sweep."""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path

from hji_cli.cli.command import Parser, execute
from hji_cli.errors import InputError

MANUAL = """\
hji-train: solve the HJI equation of a game, and say how wrong the answer is.

  hji-train                                      obstacle2d by PINN-PI
  hji-train problem=pubsub problem.N=2           a built-in game with other parameters
  hji-train problem=custom problem.file=game.py  your own game; problem.* go to its constructor
  hji-train method=direct seed=3 hydra.run.dir=runs/a
  hji-train resume=runs/a                        carry on after Ctrl-C, a kill or a crash
  hji-train -m method=pi,direct seed=0,1,2       a sweep, ending in a table over seeds
  hji-eval checkpoint=runs/a                     use the result

Keys (the first choice is the default; docs/config.md has them all)
  problem             obstacle2d, pubsub, lq, cole_hopf, air3d, custom
  method              pi, direct, grid (up to three states)
  network             mlp, sine, factored; network.terminal=hard or soft
  sampler             rollout, uniform
  schedule            default, quick, precise, published
  experiment          published: the paper's whole set-up
  seed, device        0; auto takes a GPU if there is one
  train.max_seconds   fit the whole schedule into this wall time
  train.target_error  train until the estimated error is below this
  train.warm_start    start from another run's network
  train.extend        with resume=: train a finished run further, this many times as long
  eval.points         a points file with a reference column, whose error is logged
  eval.reference      true: compute a built-in game's reference if none ships
  check               true: check the game and stop
  game                with resume=: the file of your own game
  hydra.run.dir       where the run goes (hydra.sweep.dir for a sweep); else under outputs/
  hydra/launcher      with -m: joblib (this machine) or submitit_slurm

Flags
  -m, --multirun      a run for each combination of comma-separated values
  --cfg job           print the config and stop
  --config-dir DIR    your own YAML files for any group, such as DIR/experiment/mine.yaml
  --version, --help
"""


def main(argv: Sequence[str] | None = None) -> int:
    started = time.monotonic()
    parser = Parser("hji-train", MANUAL)
    parser.add_argument("--multirun", "-m", action="store_true")
    return execute(parser, lambda arguments: _train(arguments, started), argv)


def _train(arguments: argparse.Namespace, started: float) -> int:
    # Each import waits until it is needed: Hydra takes 0.3 s, and torch over a second.
    from hji_cli.cli.composition import Composer, hydra_errors, plain
    from hji_cli.cli.job import Job, resumed_job
    from hji_cli.cli.train_config import TrainConfig, new_run_config
    from hji_cli.storage.run_directory import to_yaml

    composer = Composer("train", TrainConfig, arguments.config_dir)
    overrides = [composer.normalise(o, arguments.multirun) for o in arguments.overrides]
    _refuse_ignored_keys(overrides, arguments.multirun)
    if arguments.multirun and not arguments.cfg:
        from hji_cli.cli.sweep import run_sweep

        return run_sweep(composer, overrides)
    composed = composer.compose(overrides)
    data = plain(composed)
    with hydra_errors():
        directory = Path(str(composed.hydra.run.dir))
    if data.get("resume") is not None:
        job = resumed_job(data, overrides, directory)
    else:
        job = Job(new_run_config(data), directory, arguments.overrides)
    if arguments.cfg:
        print(to_yaml(job.config.plain()), end="")
        return 0
    return job.run(started)


def _refuse_ignored_keys(overrides: list[str], sweep: bool) -> None:
    """Hydra would accept these without a word, and the run would not go where it was sent."""
    for key in (override.partition("=")[0] for override in overrides):
        if sweep and key == "hydra.run.dir":
            raise InputError("hydra.run.dir is for one run; a sweep takes hydra.sweep.dir")
        if not sweep and key.startswith(("hydra.sweep.", "hydra/launcher", "hydra.mode")):
            raise InputError(f"{key} is for a sweep: add -m")
        if key.startswith(("hydra/sweeper", "hydra.sweeper", "hydra.job.chdir")):
            raise InputError(f"{key} is not supported; sweep with -m key=a,b or key='range(5)'")
