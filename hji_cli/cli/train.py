"""hji-train: one run, a resumed run or a sweep."""

import argparse
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hji_cli.cli.command import Parser, execute
from hji_cli.errors import InputError

if TYPE_CHECKING:
    from hji_cli.cli.composition import Composer
    from hji_cli.run.request import Request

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
  problem             obstacle2d, pubsub, lq, cole_hopf, air3d, merton, escape, custom
  method              pi, direct, grid (a few states only)
  network             auto, mlp, sine, factored, mixed; network.terminal=hard or soft
  sampler             rollout, uniform
  schedule            default, quick, precise, published
  experiment          published: the paper's whole set-up
  seed, device        0; auto takes a GPU if there is one
  train.max_seconds   fit the run into this wall time
  train.target_error  train until the estimated error is below this
  train.warm_start    start from another run's network
  train.extend        with resume=: train a finished run further, this many times as long
  eval.points         a points file with a reference column, whose error is logged
  eval.reference      true: compute a built-in game's reference if none ships
  check               true: check the game and stop
  game                with resume=: the file of your own game
  recipe.*            any tuned number; --cfg job lists them
  hydra.run.dir       where the run goes (hydra.sweep.dir for a sweep); else under outputs/
  hydra/launcher      with -m: joblib (this machine) or submitit_slurm
  hydra/sweeper       with -m: optuna, which minimises the estimated error

Flags
  -m, --multirun      a run for each combination of comma-separated values
  --cfg job           print the config and stop
  --config-dir DIR    your own YAML files for any group, such as DIR/experiment/mine.yaml
  --info, -sc install=bash   Hydra's view of the config; its shell completion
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
    from hji_cli.run.config import RunConfig
    from hji_cli.run.request import new_request, resumed_request
    from hji_cli.storage.run_directory import to_yaml

    composer = Composer("train", RunConfig, arguments)
    keys = [line.lstrip("+").partition("=")[0] for line in composer.overrides]
    if arguments.multirun and not arguments.cfg:
        return _sweep(composer, keys)
    composed = composer.compose(composer.overrides)
    if not arguments.cfg and _asks_for_a_sweep(composed.hydra, keys):
        return _sweep(composer, keys)
    config = RunConfig(**plain(composed))
    with hydra_errors():
        directory = Path(str(composed.hydra.run.dir))
    if config.resume is None:
        request = new_request(config, directory, arguments.overrides)
    else:
        request = resumed_request(config, keys, directory if "hydra.run.dir" in keys else None)
    if arguments.cfg:
        print(to_yaml(request.config.plain()), end="")
    elif config.check:
        from hji_cli.run.start import check_only

        print(*check_only(request), sep="\n")
    else:
        request = replace(request.checked(), started=started)
        _run(composer, request.absolute() if composed.hydra.job.chdir else request)
    return 0


def _asks_for_a_sweep(hydra: Any, keys: list[str]) -> bool:
    """By hydra.mode. Without that or -m, Hydra would ignore a sweep's keys in silence."""
    if hydra.mode is not None:
        return hydra.mode.name == "MULTIRUN"
    for key in keys + ["hydra.sweeper.params"] * bool(hydra.sweeper.get("params")):
        if key.startswith(("hydra.sweep", "hydra/launcher", "hydra/sweeper")):
            raise InputError(f"{key} is for a sweep: add -m")
    return False


def _sweep(composer: Composer, keys: list[str]) -> int:
    if "hydra.run.dir" in keys:
        raise InputError("hydra.run.dir is for one run; a sweep takes hydra.sweep.dir")
    from hji_cli.cli.sweep import Sweep

    return Sweep(composer).run()


def _run(composer: Composer, request: Request) -> None:
    """As a job of Hydra's, so that its callbacks, env_set and chdir apply."""
    from hji_cli.cli.composition import NO_HYDRA_FILES, quoted
    from hji_cli.run.console import Console
    from hji_cli.run.start import requested_game, run

    game, directory = requested_game(request), Path(request.directory or "").absolute()
    is_new, errors = not directory.exists(), []

    def job(_config: object) -> float | None:
        try:
            return run(request, game, Console()).estimated_error
        except Exception as error:  # Hydra would add lines of its own
            errors.append(error)
            return None

    composer.launch(job, *composer.overrides, NO_HYDRA_FILES, f"hydra.run.dir={quoted(directory)}")
    if errors:
        if is_new and not any(directory.iterdir()):  # refused before its start
            directory.rmdir()
        raise errors[0]
