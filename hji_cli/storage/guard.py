"""The one check before every write: hji replaces only what it wrote itself."""

import os
import re
from collections.abc import Iterable
from enum import Enum
from pathlib import Path

from hji_cli.errors import InputError
from hji_cli.storage.run_directory import CHECKPOINT, CONFIG, LOG, METRICS, SUMMARY, SWEEP

WATERMARK = "written by hji"  # in the metadata of every picture and ONNX model
# Runs of format 1 have none: their plots are Matplotlib's at 170 dpi, their animations 484 × 506.
FORMAT_1_PICTURE = rb"\A\x89PNG.{37}Software.Matplotlib.{,80}pHYs..\x1a%|\AGIF89a\xe4\x01\xfa\x01"
HEAD_BYTES = 2**20  # how far into a file its signature is looked for
RECORDS: dict[str | Path, tuple[str | Path, ...]] = {  # by the file that marks their folder
    CONFIG: (CHECKPOINT, CONFIG, CONFIG.with_name("overrides.yaml"), LOG, METRICS, SUMMARY),
    SWEEP: (SWEEP, "results.csv", "table.csv", "table.tex", "table.txt"),
}
RECORDS[CHECKPOINT] = RECORDS[CONFIG]


class Kind(Enum):
    """What is being written, with the pattern by which an earlier file of that kind is known."""

    TABLE = rb"(?s:,value(_\d+)?,grad0\b|\Apath(_\d+)?,start(_\d+)?,t,)"  # answers, or paths
    PICTURE = rb"(?s:\A(\x89PNG|GIF8).*%s|%s)" % (WATERMARK.encode(), FORMAT_1_PICTURE)
    CHECKPOINT = rb"(?s:\APK.*hji-checkpoint)"
    CONTROLLER = rb"(?s:\APK.{28}archive/(data|models|archive_format))"
    ONNX = rb"(?s:\A.{4})" + WATERMARK.encode()
    VALUE_GRID = rb"(?s:\APK.{28}value\.npy)"


def guard(
    path: str | Path,
    kind: Kind | None = None,
    *,
    inputs: Iterable[str | Path | None] = (),
    named: bool = False,
) -> Path:
    """The real file to write for `path`, unless writing it would lose something.

    An existing file must be empty, or hji's own of this `kind`. A CSV file that the user `named`
    may be anyone's. Neither may be a run's record or one of `inputs`; an input that is a folder,
    such as the game's, keeps all that hji did not write in it.
    """
    file = Path(os.path.realpath(os.path.expanduser(path)))
    if owner := _recorded_by(file):
        raise InputError(f"{path} would overwrite a record of {owner}; name another file")
    if not file.exists():
        return file
    if not file.is_file():
        raise InputError(f"{path} is a directory or a device; name a file")
    kept = [Path(given).expanduser().resolve() for given in inputs if given]
    if any(other.exists() and file.samefile(other) for other in kept):
        raise InputError(
            f"{path} is an input, and the output would overwrite it; name another file"
        )
    with open(file, "rb") as stream:
        head = stream.read(HEAD_BYTES)
    is_ours = not head or (kind is not None and re.search(kind.value, head))
    is_given_up = named and file.suffix == ".csv" and not any(map(file.is_relative_to, kept))
    if not (is_ours or is_given_up):
        raise InputError(
            f"this would overwrite {path}, which is not an earlier output of the same kind; "
            "move it, or write elsewhere"
        )
    return file


def _recorded_by(file: Path) -> Path | None:
    """The run or sweep whose record the file is, or will be."""
    for folder in file.parents[:2]:
        for sign, records in RECORDS.items():
            if file in (folder / record for record in records) and (folder / sign).is_file():
                return folder
    return None
