"""One run as it was asked for: its config and its directory. Needs no torch until it runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hji_cli.cli.train_config import FURTHER, INCIDENTAL, TrainConfig, refuse_another_run
from hji_cli.cli.validation import flatten, validate
from hji_cli.errors import InputError
from hji_cli.storage import run_directory as files


@dataclass(frozen=True)
class Job:
    config: TrainConfig
    directory: Path
    overrides: Sequence[str] = ()
    resumed: bool = False
    further: dict[str, Any] = field(default_factory=dict)  # train.* keys given with resume=
    threads: int | None = None  # this job's share, in a sweep
    label: str = ""  # in a sweep, heads each line that the job prints
    stop_file: Path | None = None  # in a sweep, appears when every job is to stop

    @property
    def game_file(self) -> str | None:
        """The user's file as named on this command line: a recorded name is never run."""
        if self.resumed:
            return None if self.config.game is None else str(self.config.game)
        return self.config.problem.get("file")

    def try_game(self) -> None:
        """Raise now what a wrong `problem.*` key would raise when the job starts."""
        from hji_cli.games.catalog import build_game
        from hji_cli.storage.checkpoint import game_spec

        build_game(game_spec(self.config.plain(), self.game_file, self.directory))

    def run(self, started: float) -> int:
        """Return the exit status. `started` is the time.monotonic() at which the clock starts."""
        if not self.resumed and not self.config.check:
            refuse_another_run(self.directory, self.config)
        from hji_cli.cli.run import run_job

        return run_job(self, started)


def resumed_job(data: dict[str, Any], overrides: Sequence[str], run_dir: Path) -> Job:
    """The job in `resume=DIR`. Other keys must be as they were, but for a few that may change."""
    asked = validate(TrainConfig, data)
    assert asked.resume is not None
    directory = asked.resume
    if directory.parts[-2:] == files.CHECKPOINT.parts:
        directory = directory.parent.parent
    recorded, given = _recorded_config(directory), flatten(asked.plain())
    keys = [override.lstrip("+").partition("=")[0] for override in overrides]
    free, old = ("resume", *INCIDENTAL, *FURTHER), flatten(recorded)
    changed = {key for key in given if given[key] != old.get(key)} - {*free, "model"}
    for key in keys:
        if key == "hydra.run.dir":
            if run_dir.resolve() != directory.resolve():
                raise InputError("hydra.run.dir: a resumed run stays in place; copy it first")
        elif key in changed or (changed and key not in given):  # the latter: a group's choice
            raise InputError(
                f"{key} cannot change with resume=; train further with train.extend=1, "
                f"or start a new run from this one with train.warm_start={directory}"
            )
    for key in set(keys) & set(INCIDENTAL):
        group, _, name = key.rpartition(".")
        (recorded[group] if group else recorded)[name] = given[key]
    if "device" not in keys and recorded["device"] != "cpu":
        recorded["device"] = "auto"  # the GPU that it began on may not be here
    if "game" not in keys:
        recorded["game"] = None  # only the command line may name code to run
    further = {key.removeprefix("train."): given[key] for key in keys if key in FURTHER}
    return Job(validate(TrainConfig, recorded), directory, resumed=True, further=further)


def _recorded_config(directory: Path) -> dict[str, Any]:
    if (directory / files.SWEEP).is_file():
        raise InputError(f"resume={directory} is a sweep; repeat its command to carry it on")
    if (directory / files.CHECKPOINT).is_file():
        from hji_cli.storage.checkpoint import read_checkpoint

        recorded = read_checkpoint(directory / files.CHECKPOINT)["config"]
    elif (recorded := files.read_config(directory)) is None:
        raise InputError(f"resume={directory} is not a run directory: it has no {files.CHECKPOINT}")
    return validate(TrainConfig, recorded).plain()
