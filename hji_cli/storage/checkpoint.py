"""A run as one file of plain data. Reading it runs no code and resolves no interpolation."""

import hashlib
import inspect
import io
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from hji_cli.errors import InputError
from hji_cli.games.catalog import GameSpec, build_game
from hji_cli.games.signature import model_differences, model_signature
from hji_cli.games.source import fingerprint, split_file
from hji_cli.problem.equation import Equation
from hji_cli.problem.game import Game, check_declaration
from hji_cli.recipe import Recipe
from hji_cli.schema import known_part
from hji_cli.solvers.methods import solution_type
from hji_cli.solvers.settings import Settings
from hji_cli.solvers.solution import Solution
from hji_cli.storage.files import write_atomically
from hji_cli.storage.migrations import from_format_1
from hji_cli.storage.run_directory import CHECKPOINT
from hji_cli.wording import COMMAND

FORMAT, VERSION = "hji-checkpoint", 2
_DIGEST_LENGTH = 64


def new_content(config: dict[str, Any], equation: Equation) -> dict[str, Any]:
    """The entries of format 2, which docs/formats.md describes, before any solving."""
    return {
        "config": config,
        "states": equation.d,
        "model": model_signature(equation),
        "points": None,
        "metrics": [],
        "summary": {},
        "solution": None,
        "latest_solution": None,
        "training": None,
        "budget": None,
    }


@dataclass(frozen=True)
class StoredRun:
    solution: Solution
    content: dict[str, Any]
    directory: Path | None  # None for a checkpoint on its own

    @property
    def summary(self) -> dict[str, Any]:
        return self.content["summary"]

    @property
    def spec(self) -> GameSpec:
        return recorded_spec(self.content["config"])


def open_run(
    path: str | Path, game: Game | str | Path | None = None, device: torch.device | str = "cpu"
) -> StoredRun:
    """The run in a run directory or a checkpoint file. A user's own game must be given."""
    file = find_checkpoint(path)
    content = read_checkpoint(file)
    if content["solution"] is None:
        raise InputError(
            f"{path} was stopped before it had any solution; carry it on with `resume`"
        )
    if not isinstance(game, Game):
        game = build_game(game_spec(content["config"], game, file))
    else:
        check_declaration(game)
        sign_format_1(content, game, file)
    refuse_another_model(content, game, file)
    recipe = Settings(recipe=content["config"].get("recipe", {})).recipe
    solution = stored_solution(content, Equation(game, device, recipe=recipe.minimax))
    is_in_a_run = file.parts[-2:] == CHECKPOINT.parts
    return StoredRun(solution, content, file.parent.parent if is_in_a_run else None)


def find_checkpoint(path: str | Path) -> Path:
    path = Path(os.path.expanduser(path))
    for file in (path, path / CHECKPOINT, path / CHECKPOINT.name):
        if file.is_file():
            return file
    if path.is_dir():
        raise InputError(f"{path} holds no checkpoint ({CHECKPOINT})")
    raise InputError(f"{path}: no such run directory or checkpoint")


def write_checkpoint(file: Path, content: dict[str, Any]) -> None:
    buffer = io.BytesIO()
    torch.save({"format": FORMAT, "version": VERSION, **content}, buffer)
    # The zip's own sums skip its headers. A digest of every byte goes in as its comment.
    archive = buffer.getvalue()[:-2] + _DIGEST_LENGTH.to_bytes(2, "little")
    write_atomically(file, archive + _digest(archive))


def read_checkpoint(file: Path) -> dict[str, Any]:
    data = file.read_bytes()
    if FORMAT.encode() not in data:
        raise InputError(f"{file} is not an hji checkpoint")
    try:
        content = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
        version = int(content["version"])
    except Exception:  # torch has no one error for bytes that it cannot read
        version = 0
    if version > VERSION:
        raise InputError(
            f"{file} has checkpoint format {version}, newer than the {VERSION} that this hji "
            "reads; upgrade hji"
        )
    if version < 1 or _digest(data[:-_DIGEST_LENGTH]) != data[-_DIGEST_LENGTH:]:
        raise InputError(f"{file} is damaged: it was truncated or altered after it was written")
    if version == 1:
        content = from_format_1(content) | {"version": VERSION}
    config = content.get("config", {})
    if "recipe" in config:  # tuned numbers come and go with the method
        config["recipe"] = known_part(Recipe, config["recipe"])
    return content


def _digest(archive: bytes) -> bytes:
    return hashlib.sha256(archive).hexdigest().encode()


def recorded_spec(config: dict[str, Any]) -> GameSpec:
    """The game's name and parameters, with no file to run."""
    parameters = {k: v for k, v in config["problem"].items() if k not in ("name", "file")}
    return GameSpec(config["problem"].get("name", ""), parameters)


def game_spec(config: dict[str, Any], game: str | Path | None, run: Path | None) -> GameSpec:
    """A recorded config's game. The only file run is `game`, and only if its code is unchanged."""
    spec, recorded = recorded_spec(config), config["problem"].get("file")
    if spec.name != "custom":
        if game is not None:
            raise InputError(f"{run} is a run of the built-in {spec.name}; leave game= out")
        return spec
    trained, code = config["model"]["class"], config["model"]["fingerprint"]
    if game is None:
        given = "game=FILE" if COMMAND.get() else "game=, an instance or its file"
        raise InputError(
            f"{run} is a run of your own game, and a checkpoint runs no code by itself: "
            f"add {given} (it was trained from {recorded or trained})"
        )
    path, chosen = split_file(str(game))
    if chosen and trained and chosen != trained:
        raise InputError(f"game={game}: {run} was trained on the class {trained}")
    file = f"{path}:{chosen or trained}" if chosen or trained else str(path)
    if code is not None and fingerprint(file) != code:
        raise InputError(f"game={game}: the model in this file has changed since {run} was trained")
    return replace(spec, file=file)


def refuse_another_model(content: dict[str, Any], game: Game, run: Path) -> None:
    """Raise unless the game computes what the stored run's did. Format 1 recorded none of that."""
    if content["model"] and (parts := model_differences(content["model"], game)):
        raise InputError(
            f"the model has changed since {run} was solved: this game differs in its "
            + ", ".join(parts)
        )


def sign_format_1(content: dict[str, Any], game: Game, run: Path) -> None:
    """Give a run with no signature that of its game, built afresh from the instance's own file."""
    if content["model"] is not None:
        return
    config, file = content["config"], None
    if config["problem"]["name"] == "custom":
        if not (source := getattr(inspect.getmodule(type(game)), "__file__", None)):
            raise InputError(f"{run} knows its game only by its file; import the class from there")
        file = f"{source}:{type(game).__name__}"
    content["model"] = model_signature(Equation(build_game(game_spec(config, file, run))))


def stored_solution(content: dict[str, Any], equation: Equation) -> Solution:
    return solution_type(content["config"]["method"]).from_state(equation, content["solution"])
