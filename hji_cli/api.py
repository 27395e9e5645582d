"""`solve` and `load`."""

import inspect
from dataclasses import asdict, is_dataclass, replace
from pathlib import Path
from typing import Any

import torch

from hji_cli.errors import InputError, plain_errors
from hji_cli.problem.game import Game
from hji_cli.recipe import Recipe
from hji_cli.result import Result
from hji_cli.run.machine import choose_device
from hji_cli.schema import flatten
from hji_cli.solvers.settings import (
    GridSettings,
    NetworkSettings,
    SamplerSettings,
    ScheduleSettings,
)
from hji_cli.storage.checkpoint import open_run
from hji_cli.wording import EVAL, GROUPS, TRAIN


@plain_errors()
def solve(
    game: Game,
    *,
    method: str | None = None,
    schedule: str | dict[str, Any] | ScheduleSettings | None = None,
    network: str | dict[str, Any] | NetworkSettings | None = None,
    sampler: str | dict[str, Any] | SamplerSettings | None = None,
    grid: dict[str, Any] | GridSettings | None = None,
    recipe: dict[str, Any] | Recipe | None = None,
    seed: int | None = None,
    device: torch.device | str | None = None,
    compile: str | None = None,
    threads: int | None = None,
    target_error: float | None = None,
    max_seconds: float | None = None,
    max_rounds: int | None = None,
    warm_start: Result | str | Path | None = None,
    points: str | Path | None = None,
    estimate: bool | None = None,
    plots: bool | None = None,
    run_dir: str | Path | None = None,
    resume: str | Path | None = None,
    extend: float | None = None,
    progress: bool = True,
) -> Result:
    """Check the game, solve it, and estimate the error. None leaves a keyword at its default.

    method        "pi" (PINN policy iteration), "direct" or "grid"
    schedule      "default", "quick", "precise", "published", or settings: {"effort": 2}
    network       "auto", "mlp", "sine", "factored", "mixed", or settings: {"width": 64}
    sampler       "rollout", "uniform", or settings
    grid, recipe  the grid's settings, and any tuned number: {"pinn": {...}}
    target_error  go on until the estimated error is below this, for at most `max_rounds`
    max_seconds   fit the run into this wall time
    warm_start    an earlier result, run or checkpoint whose network to start from
    points        a points file with a reference column, whose error is logged
    run_dir       keep checkpoints, metrics and `plots` there; the same call again carries on
    resume        carry on the run in this directory; `extend=2` trains it twice as long again
    progress      False shows nothing

    docs/config.md describes every setting. Bad input raises `InputError`.
    """
    given = {name: value for name, value in locals().items() if value is not None}
    # `load` needs none of these.
    from hji_cli.run.config import RunConfig, preset
    from hji_cli.run.console import Console
    from hji_cli.run.request import Request, resumed_request
    from hji_cli.run.start import run

    if not isinstance(game, Game):
        raise InputError(
            f"solve takes an instance of your Game class, as in Docking(), not {game!r}"
        )
    source = given.pop("warm_start").content if isinstance(warm_start, Result) else None
    data: dict[str, Any] = {
        name: given[name] for name in ("method", "seed", "compile", "resume") if name in given
    }
    data |= {"device": str(device)} if device is not None else {}
    for group, names in {"train": TRAIN, "eval": EVAL}.items():
        data[group] = {name: given[name] for name in names if name in given}
    groups = {name: given[name] for name in GROUPS if name in given}
    data |= {name: asdict(v) if is_dataclass(v) else v for name, v in groups.items()}  # type: ignore[arg-type]
    for name in GROUPS:
        if isinstance(data.get(name), str):
            data[name] = preset(name, data[name], data)
    directory = None if run_dir is None else Path(run_dir).expanduser()
    if resume is not None:
        request = resumed_request(RunConfig(**data), flatten(data), directory)
    elif extend is not None:
        raise InputError("`extend` goes with `resume=DIR`, to train a finished run further")
    else:
        request = Request(RunConfig(**data, **_identity(game)), directory)
    request = replace(request, cores=torch.get_num_threads())
    return run(request.checked(), game, Console(shown=progress), source)


def _identity(game: Game) -> dict[str, Any]:
    """The config's `problem` and `model`.

    Plain attributes that are named like the constructor's parameters are recorded as those, so
    that hji-eval can build the game from its file.
    """
    slots = inspect.signature(type(game)).parameters
    known = {name: vars(game).get(name) for name in slots if name not in ("name", "file")}
    parameters = {name: v for name, v in known.items() if type(v) in (bool, int, float, str)}
    return {
        "problem": {"name": "custom", "file": None} | parameters,
        "model": {"class": type(game).__name__, "fingerprint": None},
    }


@plain_errors()
@torch.inference_mode(False)  # what is made in it could not be differentiated, and ∇g needs that
def load(
    path: str | Path,
    game: Game | str | Path | None = None,
    *,
    extrapolate: bool = False,
    device: torch.device | str = "cpu",
) -> Result:
    """The result in a run directory or a checkpoint. Give your own game, or name its file."""
    run = open_run(path, game, choose_device(str(device)))
    return Result(
        run.solution, content=run.content, directory=run.directory, extrapolate=extrapolate
    )
