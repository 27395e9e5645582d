"""The files of a sweep: which runs it has, and what became of each."""

import itertools
import platform
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from hji_cli.errors import InputError
from hji_cli.storage.files import write_atomically
from hji_cli.storage.run_directory import SUMMARY, SWEEP, read_json, write_json

STOP = ".stop"  # while this file is there, the jobs save and stop
# What a sweep writes beside its runs and its plan. The two YAML files are Hydra's.
OUTPUTS = (
    *("results.csv", "table.txt", "table.csv", "table.tex", "plots/error_against_time.png"),
    *("failures/*.txt", "multirun.yaml", "optimization_results.yaml"),
)


def is_sweep(directory: str | Path) -> bool:
    return (Path(directory) / SWEEP).is_file()


def read_plan(directory: Path) -> dict[str, dict[str, str]]:
    """Each run's directory name and overrides."""
    plan = read_json(directory / SWEEP).get("runs")
    if not isinstance(plan, dict) or not all(isinstance(keys, dict) for keys in plan.values()):
        raise InputError(f"{directory / SWEEP} is damaged, or is not the list of a sweep's runs")
    return plan


def add_to_plan(directory: Path, runs: dict[str, dict[str, str]], replace: bool = True) -> None:
    """Jobs whose keys a sweeper chooses as it goes add themselves, perhaps at once."""
    with _lock(directory, "plan"):
        earlier = read_plan(directory) if is_sweep(directory) else {}
        write_json(
            directory / SWEEP, {"runs": earlier | runs if replace else earlier | runs | earlier}
        )


def failure_file(directory: Path, name: str) -> Path:
    """It lies outside the run's directory, which may be what the job was refused."""
    return directory / "failures" / f"{name}.txt"


def record_failure(directory: Path, name: str, text: str) -> None:
    """The first line of `text` is the cause."""
    write_atomically(failure_file(directory, name), text + "\n")


@contextmanager
def marked_running(directory: Path, name: str) -> Iterator[None]:
    """Held by a job from start to end. It waits for a copy left running by an earlier command."""
    with _lock(directory, name):
        _marker(directory, name).touch()
        try:
            yield
        finally:
            _marker(directory, name).unlink()


def was_killed(directory: Path, name: str) -> bool:
    """Waits for the job's end, if it is running."""
    with _lock(directory, name):
        return _marker(directory, name).exists()


@contextmanager
def free_slot(directory: Path) -> Iterator[int]:
    """The lowest number that no other running job of the sweep holds on this machine."""
    for slot in itertools.count():
        try:
            held = _lock(directory, f"{platform.node()}.slot{slot}").acquire(timeout=0)
        except Timeout:
            continue
        with held:
            yield slot
        return


def _marker(directory: Path, name: str) -> Path:
    return directory / ".jobs" / f"{name}.running"


def _lock(directory: Path, name: str) -> FileLock:
    file = directory / ".jobs" / f"{name}.lock"
    file.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(file)


def outcome(directory: Path, name: str) -> tuple[str, str]:
    """finished, diverged, failed, unfinished or not started; and the cause, if there is one."""
    summary, failure = read_json(directory / name / SUMMARY), failure_file(directory, name)
    if failure.is_file():
        return "failed", failure.read_text("utf-8").partition("\n")[0]
    if summary.get("status") in ("finished", "diverged"):
        return summary["status"], summary.get("message", "")
    return "unfinished" if summary else "not started", ""


def pending(directory: Path, names: Iterable[str]) -> list[str]:
    """Those of the runs that have not come to an end."""
    return [name for name in names if outcome(directory, name)[0] in ("unfinished", "not started")]
