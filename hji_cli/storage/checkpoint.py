"""A run as one file of plain data. Reading it runs no code and resolves no interpolation."""

import hashlib
import io
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from hji_cli.errors import InputError
from hji_cli.games.catalog import GameSpec, build_game, fingerprint
from hji_cli.games.source import split_file
from hji_cli.problem.equation import Equation
from hji_cli.solvers.solution import Solution
from hji_cli.storage.files import write_atomically
from hji_cli.storage.migrations import from_format_1
from hji_cli.storage.run_directory import CHECKPOINT

FORMAT, VERSION = "hji-checkpoint", 2
_DIGEST_LENGTH = 64


@dataclass(frozen=True)
class StoredRun:
    solution: Solution
    spec: GameSpec
    config: dict[str, Any]
    metrics: list[dict[str, Any]]
    summary: dict[str, Any]
    directory: Path  # the run's; for a checkpoint on its own, the folder that holds it


def open_run(
    path: str | Path, game: str | Path | None = None, device: torch.device | str = "cpu"
) -> StoredRun:
    """The run in a run directory or a checkpoint file. A user's own game must be named."""
    file = find_checkpoint(path)
    content = read_checkpoint(file)
    spec = game_spec(content["config"], game, file)
    solution = stored_solution(content, Equation(build_game(spec), device))
    directory = file.parent.parent if file.parent.name == CHECKPOINT.parent.name else file.parent
    config, metrics, summary = content["config"], content["metrics"], content["summary"]
    return StoredRun(solution, spec, config, metrics, summary, directory)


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
    file.parent.mkdir(exist_ok=True)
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
    return from_format_1(content) | {"version": VERSION} if version == 1 else content


def _digest(archive: bytes) -> bytes:
    return hashlib.sha256(archive).hexdigest().encode()


def game_spec(config: dict[str, Any], game: str | Path | None, run: Path) -> GameSpec:
    """A recorded config's game. The only file run is `game`, and only if its model is unchanged."""
    parameters = dict(config["problem"])
    name, recorded = parameters.pop("name", ""), parameters.pop("file", None)
    if name != "custom":
        if game is not None:
            raise InputError(f"{run} is a run of the built-in {name}; leave game= out")
        return GameSpec(name, parameters)
    if game is None:
        raise InputError(
            f"{run} is a run of your own game, and a checkpoint runs no code by itself: "
            f"add game=FILE (it was trained from {recorded})"
        )
    (path, chosen), trained = split_file(str(game)), config["model"]["class"]
    if chosen and trained and chosen != trained:
        raise InputError(f"game={game}: {run} was trained on the class {trained}")
    file = f"{path}:{chosen or trained}" if chosen or trained else str(path)
    if fingerprint(file) != config["model"]["fingerprint"]:
        raise InputError(f"game={game}: the model in this file has changed since {run} was trained")
    return GameSpec(name, parameters, file)


def identify_model(file: str) -> dict[str, str | None]:
    """A config's `model`: what is recorded of a user's file, to know it again."""
    return {"class": split_file(file)[1], "fingerprint": fingerprint(file)}


def stored_solution(content: dict[str, Any], equation: Equation) -> Solution:
    if content["config"]["method"] == "grid":
        from hji_cli.solvers.grid import GridSolution

        return GridSolution.from_state(equation, content["solution"])
    from hji_cli.solvers.pinn.neural import NetworkSolution

    return NetworkSolution.from_state(equation, content["solution"])
