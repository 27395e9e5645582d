"""The files of one run, and the rule that a directory belongs to one config and one process."""

import io
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml
from filelock import FileLock, Timeout

from hji_cli.errors import InputError
from hji_cli.storage.files import write_atomically

if TYPE_CHECKING:
    import pandas as pd

CHECKPOINT = Path("checkpoints/last.pt")
CONFIG, OVERRIDES = Path(".hydra/config.yaml"), Path(".hydra/overrides.yaml")
METRICS, SUMMARY, LOG, SWEEP = "metrics.csv", "summary.json", "train.log", "sweep.json"


@contextmanager
def job_lock(directory: Path) -> Iterator[None]:
    """Keep other processes out. The system frees the lock however this one ends."""
    is_new = not directory.exists()
    directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory / ".lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"{directory} is in use by another run; it is left alone") from None
    try:
        yield
    finally:
        if [file.name for file in directory.iterdir()] == [".lock"]:
            with suppress(OSError):  # a run refused before its start leaves nothing behind
                (directory / ".lock").unlink()
                if is_new:
                    directory.rmdir()
        lock.release()


def existing(directory: Path, patterns: Iterable[str | Path]) -> list[Path]:
    """The directory's files that match and are not empty, relative to it."""
    found = (file for pattern in patterns for file in directory.glob(str(pattern)))
    return [file.relative_to(directory) for file in found if file.stat().st_size]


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
    write_atomically(directory / CONFIG, to_yaml(config))
    write_atomically(directory / OVERRIDES, to_yaml(list(overrides)))


def has_overrides(directory: Path, overrides: Sequence[str]) -> bool:
    """Whether the run was started with exactly these."""
    file = directory / OVERRIDES
    return file.is_file() and file.read_text("utf-8") == to_yaml(list(overrides))


def to_yaml(data: Any) -> str:
    return yaml.safe_dump(data, sort_keys=False, allow_unicode=True)


def read_json(file: Path) -> dict[str, Any]:
    """Empty if the file is missing or unreadable."""
    try:
        return dict(json.loads(file.read_bytes()))
    except OSError, ValueError, TypeError:
        return {}


def write_json(file: Path, data: dict[str, Any]) -> None:
    write_atomically(file, json.dumps(as_json(data), indent=2) + "\n")


def as_json(data: dict[str, Any]) -> dict[str, Any]:
    """As it reads back from a file. NaN and infinity, which JSON lacks, become null."""
    return json.loads(json.dumps(data), parse_constant=lambda _: None)


def write_metrics(directory: Path, rows: list[dict[str, Any]], only_last: bool = False) -> None:
    """metrics.csv. With `only_last` it has the other rows already, and just grows if it can."""
    import pandas as pd

    file = directory / METRICS
    grows = only_last and len(rows) > 1 and rows[-1].keys() == rows[0].keys()
    table = pd.DataFrame(rows[-1:] if grows else rows, dtype=object)
    if grows:
        table = table.reindex(columns=pd.read_csv(file, nrows=0).columns)
        table.to_csv(file, mode="a", header=False, index=False, lineterminator="\n")
    else:
        table = table.reindex(columns=[*dict.fromkeys(["iteration", "step", "seconds", *table])])
        write_atomically(file, table.to_csv(index=False, lineterminator="\n"))


def read_metrics(directory: Path) -> pd.DataFrame:
    """Empty if there are none."""
    import pandas as pd

    file = directory / METRICS
    text = file.read_text("utf-8") if file.is_file() else ""
    whole_lines = text.rpartition("\n")[0]  # a run may be writing the last one
    try:
        return pd.read_csv(io.StringIO(whole_lines), dtype=float) if whole_lines else pd.DataFrame()
    except ValueError:
        raise InputError(f"{file} holds something other than numbers") from None
