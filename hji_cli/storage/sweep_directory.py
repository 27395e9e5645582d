"""The files of a sweep: which runs it has, and what became of each."""

import csv
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from hji_cli.errors import InputError
from hji_cli.storage.files import write_atomically
from hji_cli.storage.run_directory import METRICS, SUMMARY, SWEEP, read_json, write_json

STOP = ".stop"  # while this file is there, the jobs save and stop


@dataclass(frozen=True)
class SweptRun:
    name: str  # of its directory
    keys: dict[str, str]  # its overrides, as typed
    status: str  # finished, diverged, failed, unfinished or not started
    message: str
    summary: dict[str, Any]
    metrics: list[dict[str, float]]


def is_sweep(directory: str | Path) -> bool:
    return (Path(directory) / SWEEP).is_file()


def read_plan(directory: Path) -> dict[str, dict[str, str]]:
    """Each run's directory name and overrides."""
    plan = read_json(directory / SWEEP).get("runs")
    if not isinstance(plan, dict) or not all(isinstance(keys, dict) for keys in plan.values()):
        raise InputError(
            f"{directory / SWEEP} is damaged; delete it and repeat the sweep's command"
        )
    return plan


def add_to_plan(directory: Path, runs: dict[str, dict[str, str]]) -> None:
    earlier = read_plan(directory) if is_sweep(directory) else {}
    write_json(directory / SWEEP, {"runs": earlier | runs})


def failure_file(directory: Path, name: str) -> Path:
    """It lies outside the run's directory, which may be what the job was refused."""
    return directory / "failures" / f"{name}.txt"


def record_failure(directory: Path, name: str, text: str) -> None:
    """The first line of `text` is the cause."""
    file = failure_file(directory, name)
    file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(file, text + "\n")


@contextmanager
def attending(directory: Path, name: str) -> Iterator[None]:
    """Held by a job from start to end. It waits for a copy left running by an earlier command."""
    marker, lock = _marker(directory, name)
    with lock:
        marker.touch()
        try:
            yield
        finally:
            marker.unlink()


def was_killed(directory: Path, name: str) -> bool:
    """Waits for the job's end, if it is running."""
    marker, lock = _marker(directory, name)
    with lock:
        return marker.exists()


def _marker(directory: Path, name: str) -> tuple[Path, FileLock]:
    marker = directory / ".jobs" / f"{name}.running"
    marker.parent.mkdir(parents=True, exist_ok=True)
    return marker, FileLock(marker.with_suffix(".lock"))


def outcome(directory: Path, name: str) -> tuple[str, str]:
    """A run's status, and the cause if it failed or diverged."""
    summary, failure = read_json(directory / name / SUMMARY), failure_file(directory, name)
    if summary.get("status") in ("finished", "diverged"):
        return summary["status"], summary.get("message", "")
    if failure.is_file():
        return "failed", failure.read_text("utf-8").partition("\n")[0]
    return "unfinished" if summary else "not started", ""


def read_runs(directory: Path) -> list[SweptRun]:
    return [
        SweptRun(
            name,
            keys,
            *outcome(directory, name),
            read_json(directory / name / SUMMARY),
            _read_metrics(directory / name / METRICS),
        )
        for name, keys in read_plan(directory).items()
    ]


def _read_metrics(file: Path) -> list[dict[str, float]]:
    if not file.is_file():
        return []
    whole_lines = file.read_text("utf-8").split("\n")[:-1]  # a run may be writing the last one
    try:
        return [{k: float(v) for k, v in row.items() if v} for row in csv.DictReader(whole_lines)]
    except (ValueError, TypeError):
        raise InputError(f"{file} holds something other than numbers") from None
