"""A run as it was asked for, and whether a directory may take it. Imports torch only if needed."""

import shlex
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hji_cli.errors import InputError
from hji_cli.run.config import RunConfig
from hji_cli.schema import flatten
from hji_cli.storage import run_directory as files
from hji_cli.storage.guard import RECORDS
from hji_cli.wording import COMMAND, GROUPS

# These say where a run goes on and what it shows, and leave it the same run.
RESUME_MUTABLE_KEYS = (
    "device",
    "train.threads",
    "eval.plots",
    "eval.estimate",
    "eval.reference",
    "game",
)
LIMIT_KEYS = ("train.extend", "train.max_seconds", "train.target_error", "train.max_rounds")
LEFT_ALONE = "it is left alone: choose another directory"


@dataclass(frozen=True)
class Request:
    config: RunConfig
    directory: Path | None = None
    overrides: Sequence[str] = ()  # as typed
    resumed: bool = False
    further: dict[str, Any] = field(default_factory=dict)  # the limits given beside `resume`
    cores: int | None = None  # its share, if not all that the process may use
    started: float = field(default_factory=time.monotonic)  # when the run's clock starts

    @property
    def game_file(self) -> str | None:
        """The user's file as the caller named it: a recorded name is never run."""
        if self.resumed:
            return None if self.config.game is None else str(self.config.game)
        return self.config.problem.get("file")

    def how_to_resume(self, limit: str = "") -> str:
        """The command or the call, with a limit such as extend=1."""
        if COMMAND.get() is None:
            return f"solve(game, resume={str(self.directory)!r}{limit and ', '}{limit})"
        keys = [self.game_file and f"game={self.game_file}", limit and f"train.{limit}"]
        return shlex.join(["hji-train", f"resume={self.directory}", *filter(None, keys)])

    def absolute(self) -> Request:
        """With paths that hold in any working directory."""
        directory = self.directory and self.directory.absolute()
        return replace(self, config=RunConfig(**self.config.plain()), directory=directory)

    def checked(self) -> Request:
        """Raise unless the directory is free or holds this very run. Writes nothing."""
        if self.directory is None or self.resumed:
            return self
        found = files.existing(self.directory, [*RECORDS[files.CONFIG], files.SWEEP, "plots/*.png"])
        # The config is written first, so it is there by now if those are a starting run's.
        recorded = files.read_config(self.directory)
        if recorded is None:
            if found:
                raise InputError(f"{self.directory} already holds {found[0]}; {LEFT_ALONE}")
            return self
        try:
            return replace(self, config=self._same_as(recorded))
        except InputError as error:
            raise InputError(
                f"{self.directory} holds another run ({error}); {LEFT_ALONE}"
            ) from None

    def _same_as(self, recorded: dict[str, Any]) -> RunConfig:
        assert self.directory is not None
        earlier, config = RunConfig(**recorded), self.config
        if "recipe" not in recorded and files.has_overrides(self.directory, self.overrides):
            # The very command of a run of format 1, whose defaults may not be today's.
            config = replace(config, **{group: getattr(earlier, group) for group in GROUPS})
        old, new = flatten(earlier.plain()), flatten(config.plain())
        for key in old | new:
            # A user's file may move: the model in it is what counts.
            if old.get(key) != new.get(key) and key not in (*RESUME_MUTABLE_KEYS, "problem.file"):
                if key == "model.fingerprint" and old.get(key) and new.get(key):
                    raise InputError(f"the model in {new['problem.file']} has changed")
                raise InputError(
                    f"{key} is {old.get(key)!s:.60} there and {new.get(key)!s:.60} here"
                )
        return config


def new_request(config: RunConfig, directory: Path | None, overrides: Sequence[str]) -> Request:
    """A run whose game is named by `problem.*` keys."""
    name, file = config.problem.get("name"), config.problem.get("file")
    refusals = {
        "resume= takes one run; to carry on a sweep, repeat its command": config.resume,
        "game= goes with resume=; to train, use problem=custom problem.file=FILE": config.game,
        "train.extend goes with resume=DIR, to train a finished run further": config.train.extend,
        "model is recorded by hji-train; choose a network with network=": config.model is not None,
        "problem=custom needs problem.file=FILE.py": name == "custom" and not file,
        f"problem.file needs problem=custom, not problem={name}": name != "custom" and file,
    }
    for message, applies in refusals.items():
        if applies:
            raise InputError(message)
    if name == "custom":
        from hji_cli.games.source import fingerprint, split_file

        model = {"class": split_file(str(file))[1], "fingerprint": fingerprint(str(file))}
        config = replace(config, model=model)
    return Request(config, directory, overrides)


def resumed_request(asked: RunConfig, keys: Collection[str], run_dir: Path | None) -> Request:
    """The run in `asked.resume`. Of the `keys` that were given, only a few may change it."""
    assert asked.resume is not None
    directory = asked.resume
    if directory.parts[-2:] == files.CHECKPOINT.parts:
        directory = directory.parent.parent
    if run_dir and run_dir.resolve() != directory.resolve():
        raise InputError("`run_dir`: a resumed run stays in place; copy it first")
    recorded, given = _recorded_config(directory), flatten(asked.plain())
    free, old = ("resume", "model", *RESUME_MUTABLE_KEYS, *LIMIT_KEYS), flatten(recorded)
    changed = {key for key in given if given[key] != old.get(key) and key not in free}
    for key in keys:
        is_choice = key not in given  # of a whole group, as in schedule=quick
        if key in changed or (is_choice and _choice_changes(key, changed)):
            raise InputError(
                f"{key} cannot change when resuming; train further with `extend=1`, "
                "or start a new run from this one with `warm_start`"
            )
    for key in set(keys) & set(RESUME_MUTABLE_KEYS):
        group, _, name = key.rpartition(".")
        (recorded[group] if group else recorded)[name] = given[key]
    if "device" not in keys and recorded["device"] != "cpu":
        recorded["device"] = "auto"  # the GPU that it began on may not be here
    if "game" not in keys:
        recorded["game"] = None  # only the caller may name code to run
    further = {key.removeprefix("train."): given[key] for key in keys if key in LIMIT_KEYS}
    return Request(RunConfig(**recorded), directory, resumed=True, further=further)


def _choice_changes(group: str, changed: set[str]) -> bool:
    """An experiment may set any key, and another group only its own."""
    return any(group == "experiment" or key.startswith(f"{group}.") for key in changed)


def _recorded_config(directory: Path) -> dict[str, Any]:
    if (directory / files.SWEEP).is_file():
        raise InputError(f"resume={directory} is a sweep; repeat its command to carry it on")
    if (directory / files.CHECKPOINT).is_file():
        from hji_cli.storage.checkpoint import read_checkpoint

        recorded = read_checkpoint(directory / files.CHECKPOINT)["config"]
    elif (recorded := files.read_config(directory)) is None:
        raise InputError(f"resume={directory} is not a run directory: it has no {files.CHECKPOINT}")
    return RunConfig(**recorded).plain()
