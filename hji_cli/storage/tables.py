"""The CSV files that hji-eval writes: commas, decimal points, and the user's cells as text."""

import csv
from collections.abc import Iterable, Sequence
from types import SimpleNamespace

import torch
from torch import Tensor

from hji_cli.storage.files import as_text


def numbered(prefix: str, count: int) -> list[str]:
    return [f"{prefix}{i}" for i in range(count)]


def apart_from(theirs: Sequence[str], ours: Sequence[str]) -> list[str]:
    """Our column names, each with _2, _3, … where the user has a column of that name already."""
    taken, names = {name.strip().casefold() for name in theirs}, []
    for name in ours:
        candidates = [name] if name not in taken else (f"{name}_{i}" for i in range(2, 2**31))
        names.append(next(candidate for candidate in candidates if candidate not in taken))
    return names


def with_text_kept(rows: list[list[str]], columns: Iterable[int]) -> list[list[str]]:
    """The rows, changed in place so that a spreadsheet runs no cell of those columns."""
    for column in columns:
        for row in rows:
            row[column] = as_text(row[column])
    return rows


def encode_rows(
    cells: Iterable[Sequence[object]], numbers: Tensor | None = None, digits: int = 8
) -> bytes:
    """CSV lines of the cells, each followed by its row of `numbers` (n, k).

    `digits` is for float32; float64 gets twice as many.
    """
    lines: list[str] = []
    # With this terminator, cells that hold either of its characters are quoted.
    csv.writer(SimpleNamespace(write=lines.append), lineterminator="\r\n").writerows(cells)
    numbers = torch.empty(len(lines), 0) if numbers is None else numbers
    digits *= 2 if numbers.dtype == torch.float64 else 1
    ending = f",%.{digits}g" * numbers.shape[1] + "\n"
    template = "".join(line[:-2].replace("%", "%%") + ending for line in lines)
    text = template % tuple(numbers.flatten().tolist())
    return text.encode(errors="surrogateescape")
