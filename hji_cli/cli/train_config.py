"""The keys of hji-train, and what makes two configs the same run. Needs no torch."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from hji_cli.cli.validation import flatten, validate
from hji_cli.errors import InputError
from hji_cli.solvers.settings import (
    GridSettings,
    NetworkSettings,
    SamplerSettings,
    ScheduleSettings,
    Settings,
    bounded,
)
from hji_cli.storage import run_directory as files

# These say where a run goes on and what it shows, and leave it the same run.
INCIDENTAL = ("device", "train.threads", "eval.plots", "eval.estimate", "eval.reference", "game")
FURTHER = ("train.extend", "train.max_seconds", "train.target_error", "train.max_rounds")
FIRST_ROUND = 1 / 8  # of the schedule's effort, with train.target_error


@dataclass(frozen=True)
class TrainKeys:
    max_seconds: float | None = bounded(None, 0.1, 100_000_000)
    target_error: float | None = bounded(None, 1e-12, 1)
    max_rounds: int = bounded(6, 1, 20)
    warm_start: Path | None = None
    extend: float | None = bounded(None, 0.001, 1000)
    threads: int | None = bounded(None, 1, 256)


@dataclass(frozen=True)
class EvalKeys:
    points: Path | None = None
    reference: bool = False
    estimate: bool = True
    plots: bool = True


@dataclass(frozen=True)
class TrainConfig:
    problem: dict[str, Any] = field(default_factory=dict)
    method: Literal["pi", "direct", "grid"] = "pi"
    seed: int = bounded(0, 0, 2**32 - 1)
    device: str = "auto"
    compile: Literal["auto", "always", "never"] = "auto"
    network: NetworkSettings = field(default_factory=NetworkSettings)
    sampler: SamplerSettings = field(default_factory=SamplerSettings)
    schedule: ScheduleSettings = field(default_factory=ScheduleSettings)
    grid: GridSettings = field(default_factory=GridSettings)
    train: TrainKeys = TrainKeys()
    eval: EvalKeys = EvalKeys()
    check: bool = False
    resume: Path | None = None
    game: Path | None = None
    model: dict[str, Any] | None = None  # recorded, never typed: it identifies a user's file

    def settings(self) -> Settings:
        assert self.method != "grid"
        schedule = self.schedule
        if self.train.target_error is not None:
            schedule = replace(schedule, effort=schedule.effort * FIRST_ROUND)
        return Settings(self.method, self.seed, self.compile, self.network, self.sampler, schedule)

    def plain(self) -> dict[str, Any]:
        """As it is recorded: plain data, with absolute paths."""
        return json.loads(json.dumps(asdict(self), default=lambda path: str(path.absolute())))


def new_run_config(data: dict[str, Any]) -> TrainConfig:
    """Validate the config of a run that is not being resumed."""
    config = validate(TrainConfig, data)
    if config.resume is not None:
        raise InputError("resume= takes one run; to carry on a sweep, repeat its command")
    if config.game is not None:
        raise InputError("game= goes with resume=; to train, use problem=custom problem.file=FILE")
    if config.train.extend is not None:
        raise InputError("train.extend goes with resume=DIR, to train a finished run further")
    if config.method == "grid" and config.train.warm_start is not None:
        raise InputError("train.warm_start needs a network, and method=grid has none")
    name, file = config.problem.get("name"), config.problem.get("file")
    if config.model is not None:
        raise InputError("model is recorded by hji-train; choose a network with network=")
    if name == "custom" and not (isinstance(file, str) and file):
        raise InputError("problem=custom needs problem.file=FILE.py")
    if name != "custom" and file is not None:
        raise InputError(f"problem.file needs problem=custom, not problem={name}")
    if name != "custom":
        return config
    from hji_cli.storage.checkpoint import identify_model

    return replace(config, model=identify_model(str(file)))


def refuse_another_run(directory: Path, config: TrainConfig) -> None:
    """Raise unless the directory is free or holds this very run. Writes nothing."""
    advice = "it is left alone: choose another directory"
    recorded = files.read_config(directory)
    if recorded is None:
        names = (files.CHECKPOINT, files.METRICS, files.SUMMARY, files.SWEEP)
        # The config is written first, so it is there by now if these are a starting run's.
        found = [name for name in names if (directory / name).exists()]
        if found and files.read_config(directory) is None:
            raise InputError(f"{directory} already holds {found[0]}; {advice}")
        return
    try:
        old, new = flatten(validate(TrainConfig, recorded).plain()), flatten(config.plain())
    except InputError as error:
        raise InputError(f"{directory} holds another run ({error}); {advice}") from None
    for key in old | new:
        # A user's file may move: the model in it is what counts.
        if old.get(key) != new.get(key) and key not in (*INCIDENTAL, "problem.file"):
            change = f"{key} is {old.get(key)!s:.60} there and {new.get(key)!s:.60} here"
            if key == "model.fingerprint":
                change = f"the model in {new['problem.file']} has changed"
            raise InputError(f"{directory} holds another run ({change}); {advice}")
