"""A stored run, for use from Python."""

from pathlib import Path

import torch

from hji_cli.result import Result
from hji_cli.storage.checkpoint import find_checkpoint, open_run, read_checkpoint


def load(
    path: str | Path,
    game: str | Path | None = None,
    *,
    extrapolate: bool = False,
    device: torch.device | str = "cpu",
) -> Result:
    """The solution in a run directory or a checkpoint. For your own game, name its file."""
    # What is made in inference mode could not be differentiated later, and ∇g needs that.
    with torch.inference_mode(False):
        run, content = open_run(path, game, device), read_checkpoint(find_checkpoint(path))
    return Result(run.solution, content=content, directory=run.directory, extrapolate=extrapolate)
