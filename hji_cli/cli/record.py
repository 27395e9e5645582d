"""What a run keeps as it goes: its checkpoint, summary, metrics and log."""

import logging
import platform
import shlex
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import cache
from importlib.metadata import version
from typing import Any

import torch
from tqdm import tqdm

from hji_cli.analysis.estimate import Assessment
from hji_cli.cli.goal import Goal
from hji_cli.cli.job import Job
from hji_cli.problem.equation import Equation
from hji_cli.storage import run_directory as files
from hji_cli.storage.checkpoint import read_checkpoint, write_checkpoint


class Record:
    """Nothing is written before `begin`, so a refused run leaves its directory as it was."""

    def __init__(self, job: Job, equation: Equation, stored: dict[str, Any] | None, started: float):
        self.job, self.directory, self.device = job, job.directory, equation.device
        self.checkpoint = job.directory / files.CHECKPOINT
        fresh: dict[str, Any] = {"config": job.config.plain(), "states": equation.d, "metrics": []}
        self.content = stored or fresh
        self.assessment: Assessment | None = None  # of the final solution, if already made
        self.rows: list[dict[str, Any]] = self.content["metrics"]
        self.step = stored["summary"]["steps"] if stored else 0
        earlier = stored["summary"]["seconds"] if stored else 0.0
        self._origin = started - earlier
        goal = Goal(**stored["goal"]) if stored else Goal.of(job.config.train)
        self.goal = goal.revised(job.further, earlier)

    @property
    def seconds(self) -> float:
        """The run's wall time so far, over all the commands that have worked on it."""
        return time.monotonic() - self._origin

    def begin(self, points: dict[str, Any] | None, notes: list[str]) -> None:
        config, self.content["points"] = self.job.config, points
        if files.read_config(self.directory) is None:
            files.write_config(self.directory, self.content["config"], self.job.overrides)
        self.metrics = files.MetricsFile(self.directory, self.rows)
        files.write_json(self.directory / files.SUMMARY, self.summary("interrupted"))
        game, threads = self.job.game_file or config.problem["name"], torch.get_num_threads()
        self.say(
            f"{game}, d = {self.content['states']}, method={config.method}, "
            f"seed={config.seed}, on {self.device} with {threads} thread{'s' * (threads > 1)}"
            + (f", from step {self.step}" if self.step else "")
        )
        for note in notes:
            self.say(note, aloud=not self.job.label)

    def summary(self, status: str) -> dict[str, Any]:
        config = self.job.config
        return {
            "status": status,
            "seconds": round(self.seconds, 3),
            "steps": self.step,
            "estimated_error": None,
            "problem": config.problem["name"],
            "method": config.method,
            "seed": config.seed,
            "device": str(self.device),
            "threads": torch.get_num_threads(),
            "versions": _versions(),
        }

    def save(self, summary: dict[str, Any] | None = None, **states: Any) -> None:
        """Write the checkpoint. Until a run ends it counts as interrupted, as a kill leaves it."""
        summary = files.as_json(summary or self.summary("interrupted"))
        self.content |= {**states, "summary": summary, "goal": vars(self.goal)}
        write_checkpoint(self.checkpoint, self.content)
        files.write_json(self.directory / files.SUMMARY, summary)

    def finished_already(self) -> None:
        file, summary = self.directory / files.SUMMARY, self.content["summary"]
        if files.read_json(file).get("status") != "finished":  # a kill came between the two
            files.write_json(file, summary)
        command = self._resume_command("train.extend=1")
        further = "" if self.job.config.method == "grid" else f" Train it further with: {command}"
        print(f"{self.job.label}The run in {self.directory} has finished.{further}")

    def interrupted(self) -> None:
        steps = self.content["summary"]["steps"] if self.checkpoint.is_file() else 0
        self.say(f"Interrupted, and saved at step {steps}. Carry on with: {self._resume_command()}")

    def diverged(self, cause: str) -> None:
        kept = "there is no checkpoint"
        if self.checkpoint.is_file():
            last_good = read_checkpoint(self.checkpoint)
            last_good["summary"]["status"] = "diverged"
            write_checkpoint(self.checkpoint, last_good)
            steps = last_good["summary"]["steps"]
            kept = f"the last good checkpoint, of step {steps}, is {self.checkpoint}"
        summary = self.summary("diverged") | {"message": cause}
        files.write_json(self.directory / files.SUMMARY, summary)
        self.say(f"The run diverged: {cause.rstrip('.')}; {kept}", alarm=True)

    def _resume_command(self, *more: str) -> str:
        game = [f"game={self.job.game_file}"] if self.job.game_file else []
        return shlex.join(["hji-train", f"resume={self.directory}", *game, *more])

    @contextmanager
    def hearing_solvers(self) -> Iterator[None]:
        """Say what the package logs, such as a wait for the compiler."""
        logger, handler = logging.getLogger("hji_cli"), logging.Handler()
        handler.emit = lambda record: self.say(record.getMessage())  # type: ignore[method-assign]
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        try:
            yield
        finally:
            logger.removeHandler(handler)

    def say(self, line: str, aloud: bool = True, alarm: bool = False) -> None:
        """Log a line, and print it clear of the progress bar."""
        if aloud:
            stream = sys.stderr if alarm else sys.stdout
            tqdm.write(f"{self.job.label}{line}\n", stream, end="")  # one write: jobs share it
            stream.flush()
        with open(self.directory / files.LOG, "a", encoding="utf-8", errors="replace") as log:
            log.write(f"{datetime.now():%Y-%m-%d %H:%M:%S} {line}\n")


@cache
def _versions() -> dict[str, str]:
    packages = {name: version(name) for name in ("hji", "torch", "numpy", "hydra-core")}
    return packages | {"python": platform.python_version()}
