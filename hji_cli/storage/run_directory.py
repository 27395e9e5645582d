"""The files of one run, and the rule that a directory belongs to one config and one process."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from hji_cli.errors import InputError
from hji_cli.storage.files import write_atomically

CHECKPOINT = Path("checkpoints/last.pt")
CONFIG = Path(".hydra/config.yaml")
METRICS, SUMMARY, LOG, SWEEP = "metrics.csv", "summary.json", "train.log", "sweep.json"


@contextmanager
def claim(directory: Path) -> Iterator[None]:
    """Keep other processes out. The system frees the lock however this one ends."""
    is_new = not directory.exists()
    directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory / ".lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"{directory} is in use by another hji-train; it is left alone") from None
    try:
        yield
    finally:
        if is_new and [file.name for file in directory.iterdir()] == [".lock"]:
            with suppress(OSError):  # a run refused before its start leaves nothing behind
                (directory / ".lock").unlink()
                directory.rmdir()
        lock.release()


def read_config(directory: Path) -> dict[str, Any] | None:
    """The recorded config as plain data, with any ${…} in it left as text."""
    file = directory / CONFIG
    if not file.is_file():
        return None
    with suppress(yaml.YAMLError):
        if isinstance(config := yaml.safe_load(file.read_bytes()), dict):
            return config
    raise InputError(f"{file} is damaged")


def write_config(directory: Path, config: dict[str, Any], overrides: Sequence[str]) -> None:
    file = directory / CONFIG
    file.parent.mkdir(exist_ok=True)
    write_atomically(file.with_name("overrides.yaml"), to_yaml(list(overrides)))
    write_atomically(file, to_yaml(config))


def to_yaml(data: Any) -> str:
    return yaml.safe_dump(data, sort_keys=False, allow_unicode=True)


def read_json(file: Path) -> dict[str, Any]:
    """Empty if the file is missing or unreadable."""
    try:
        return dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def write_json(file: Path, data: dict[str, Any]) -> None:
    write_atomically(file, json.dumps(as_json(data), indent=2) + "\n")


def as_json(data: dict[str, Any]) -> dict[str, Any]:
    """As it reads back from a file. NaN and infinity, which JSON lacks, become null."""
    return json.loads(json.dumps(data), parse_constant=lambda _: None)


class MetricsFile:
    """metrics.csv. It starts as `rows`, which drops whatever followed the last checkpoint."""

    def __init__(self, directory: Path, rows: list[dict[str, Any]]):
        self.file, self.rows = directory / METRICS, rows
        self._rewrite()

    def append(self, row: dict[str, Any]) -> None:
        self.rows.append(row)
        if row.keys() - self.columns:
            self._rewrite()
        else:
            with open(self.file, "a", newline="") as file:
                csv.DictWriter(file, self.columns, lineterminator="\n").writerow(row)

    def clear(self) -> None:
        self.rows.clear()
        self._rewrite()

    def _rewrite(self) -> None:
        names = ["iteration", "step", "seconds", *(name for row in self.rows for name in row)]
        self.columns, text = list(dict.fromkeys(names)), io.StringIO()
        writer = csv.DictWriter(text, self.columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(self.rows)
        write_atomically(self.file, text.getvalue())
