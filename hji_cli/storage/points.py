"""Points files: tables of (t, x), read in chunks, as spreadsheets and people write them."""

import csv
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, TextIO

import numpy as np
import torch
from torch import Tensor

from hji_cli.errors import InputError
from hji_cli.problem.equation import Equation

DELIMITERS = ",;\t| "
TITLE_LINES = 100  # the header is looked for this far down
CHUNK_CELLS = 100_000
ROUNDING = 1e-6  # a time printed from float32 may pass T by this share of it
GROUPED = re.compile(r"\s*[-+]?[1-9]\d{0,2},\d{3}\s*")  # 1,234: one and a bit, or a thousand


@dataclass
class Points:
    """t (n,) and x (n, d) like the equation in device and dtype; `reference` (n,) likewise."""

    t: Tensor
    x: Tensor
    reference: Tensor | None


@dataclass
class Chunk(Points):
    """Consecutive points, with each one's cells and its line in the file."""

    rows: list[list[str]]
    lines: list[int]


def read_points(path: str | Path, equation: Equation) -> Points:
    """Every point of a file."""
    return join(PointsFile(path, equation).chunks())


def join(chunks: Iterable[Chunk]) -> Points:
    """The chunks' points, without their text."""
    t, x, references = zip(*((c.t, c.x, c.reference) for c in chunks), strict=True)
    reference = None if references[0] is None else torch.cat(references)
    return Points(torch.cat(t), torch.cat(x), reference)


def some_of(rows: Sequence[object], count: int) -> str:
    """The first few of `count` rows or names, for a message."""
    return ", ".join(map(str, rows[:8])) + (f" and {count - 8:,} more" if count > 8 else "")


def last_time(equation: Equation) -> float:
    """Later times count as this one: T, or 0 in a game with no end, where time does not matter."""
    return 0.0 if equation.endless else equation.T


def early_times(equation: Equation) -> list[float]:
    """The times at which a value is usually shown."""
    return sorted({last_time(equation) * share for share in (0, 0.25, 0.5, 0.75)})


class Layout(NamedTuple):
    """Which of a table's columns hold the time, each state, and the reference."""

    time: int | None
    states: list[int]
    reference: int | None

    @classmethod
    def of(cls, header: Sequence[str], equation: Equation) -> Layout:
        states = equation.game.state_names
        numbered = [f"x{i}" for i in range(len(states))]
        # Exact spellings first: a state may be called Time, or v beside V.
        exact, loose = defaultdict(list), defaultdict(list)
        for column, cell in enumerate(header):
            exact[cell.strip()].append(column)
            if cell.strip() not in ("t", *states):
                loose[_folded(cell)].append(column)

        def find(name: str, alias: str = "", required: bool = False) -> int | None:
            columns = exact[name] or loose[_folded(name)]
            if name == "t" and not exact[name]:  # T may be the horizon, or a temperature
                columns = columns + loose[alias]
            elif not columns and alias and alias not in states:
                columns = exact[alias] or loose[alias]
            if len(columns) > 1:
                spellings = " and ".join(repr(header[column]) for column in columns)
                cause = f"{len(columns)} columns are called {name}: {spellings}"
                raise InputError(f"{cause}, which is ambiguous; keep one, or spell it {name}")
            if required and not columns:
                wanted = name if alias in (name, "time", *states) else f"{name} (or {alias})"
                raise InputError(f"no column {wanted} among {', '.join(map(repr, header[:12]))}")
            return columns[0] if columns else None

        time = find("t", "time", required=not equation.endless)
        columns: Any = [find(*names, required=True) for names in zip(states, numbered, strict=True)]
        if states == numbered and find(surplus := f"x{len(states)}") is not None:
            cause = f"there is a column {surplus}, but the game's last state is {states[-1]}"
            raise InputError(f"{cause}; if it is no state, rename it")
        reference = find("reference")
        return cls(time, columns, None if reference in columns else reference)


class PointsFile:
    """A table with columns t, the states and perhaps `reference`, among any others."""

    def __init__(self, path: str | Path, equation: Equation):
        self.path, self.equation = Path(path).expanduser(), equation
        self.header_line, self.delimiter, self.header = self._find_header()
        try:
            self.layout = Layout.of(self.header, equation)
        except InputError as error:
            self._refuse(self.header_line, str(error))
        time, states, reference = self.layout
        self.columns = [column for column in (time, *states, reference) if column is not None]
        self._marks: dict[str, str] = {}  # each decimal mark met, and where

    def chunks(self) -> Iterator[Chunk]:
        """The points in order, a few megabytes at a time."""
        records, size = self._records(), max(1, CHUNK_CELLS // len(self.header))
        batch = list(islice(records, size))
        if not batch:
            self._refuse(self.header_line, "there are no points below this header")
        while batch:
            yield self._parse([line for line, _ in batch], [row for _, row in batch])
            batch = list(islice(records, size))

    def _refuse(self, line: int, cause: str) -> NoReturn:
        raise InputError(f"{self.path}, line {line}: {cause}") from None

    def _open(self) -> TextIO:
        if self.path.exists() and not self.path.is_file():  # it is read more than once
            raise InputError(f"points file {self.path} is a directory or a pipe, not a file")
        try:  # surrogateescape carries text in a legacy encoding through, byte for byte
            return self.path.open(encoding="utf-8-sig", errors="surrogateescape", newline="")
        except OSError as error:
            raise InputError(f"cannot read points file {self.path}: {error.strerror}") from None

    def _find_header(self) -> tuple[int, str, list[str]]:
        """The line and the delimiter that give the most of the wanted names."""
        states = self.equation.game.state_names
        wanted = {"t", "time", *map(_folded, states), *(f"x{i}" for i in range(len(states)))}
        best, most = (0, "", [""]), 0
        needed = len(states) + (not self.equation.endless)
        with self._open() as file:
            for number in range(1, TITLE_LINES + 1):
                line = file.readline(csv.field_size_limit())
                for delimiter in DELIMITERS:
                    cells: list[str] = next(_reader([line], delimiter, strict=False), [])
                    found = len(wanted.intersection(map(_folded, cells)))
                    if found > most:
                        best, most = (number, delimiter, cells), found
                if most >= needed and best[1] != " ":  # words of a title may match too
                    break
        if not most:
            names = ", ".join(["t", *states[:3], *["…"] * (len(states) > 3)])
            raise InputError(f"{self.path}: no header with {names}; it must be CSV text in UTF-8")
        number, delimiter, cells = best
        return number, delimiter, cells[1:] if cells[0] == "#" and delimiter == " " else cells

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """Each row that is not blank, as wide as the header, with the line it starts on."""
        width = len(self.header)
        with self._open() as file:
            reader = _reader(islice(file, self.header_line, None), self.delimiter, strict=True)
            line = self.header_line + 1
            try:
                for row in reader:
                    if "".join(row).strip():
                        if len(row) > width and "".join(row[width:]).strip():
                            cause = f"{len(row)} cells under a header of {width}"
                            self._refuse(line, f"{cause}; quote cells that hold {self.delimiter!r}")
                        yield line, row if len(row) == width else (row + [""] * width)[:width]
                    line = self.header_line + reader.line_num + 1
            except csv.Error as error:
                self._refuse(line, f"a quoted cell does not end properly ({error})")

    def _parse(self, lines: list[int], rows: list[list[str]]) -> Chunk:
        cells = [row[column] for row in rows for column in self.columns]
        text = "".join(cells)
        self._check_marks(lines, cells, text)
        plain = cells
        if "," in text or "−" in text:
            plain = list(map(_plain, cells))
            for (row, column), cell in zip(product(rows, self.columns), plain, strict=True):
                row[column] = cell
        try:
            numbers = np.array(plain, dtype=np.float64)
        except ValueError:
            numbers = np.array(list(map(_number, plain)))
        equation = self.equation
        table = torch.from_numpy(numbers).view(len(rows), -1).to(equation.device, equation.dtype)
        for index in (~table.isfinite()).flatten().nonzero()[:1, 0].tolist():
            cell = cells[index].strip()
            cause = f"is {cell[:40]!r}, not a finite number" if cell else "is empty"
            self._refuse_cell(lines, index, cause)
        if self.layout.time is None:
            table = torch.cat([torch.zeros_like(table[:, :1]), table], 1)
        t, x, horizon = table[:, 0], table[:, 1 : 1 + equation.d], equation.game.horizon
        for row_index in ((t < 0) | (t > horizon * (1 + ROUNDING))).nonzero()[:1, 0].tolist():
            index = row_index * len(self.columns)
            self._refuse_cell(lines, index, f"is {cells[index].strip()}, outside [0, {horizon:g}]")
        reference = None if self.layout.reference is None else table[:, -1]
        return Chunk(t.clamp(max=last_time(equation)), x, reference, rows, lines)

    def _check_marks(self, lines: list[int], cells: list[str], text: str) -> None:
        """Refuse a comma or a point that might group thousands."""
        for mark in ".,":
            if mark in text and mark not in self._marks:
                marked = [i for i, cell in enumerate(cells) if mark in cell]
                index, cell = marked[0], cells[marked[0]].strip()
                if math.isnan(_number(_plain(cell))):
                    self._refuse_cell(lines, index, f"is {cell[:40]!r}, not a plain number")
                if self._marks:
                    cause = f"is {cell}, but {self._marks.popitem()[1]}"
                    self._refuse_cell(lines, index, f"{cause}; keep to one decimal mark")
                if self.delimiter != ";" and all(GROUPED.fullmatch(cells[i]) for i in marked):
                    choices = f"{cell.replace(',', '.')} or {cell.replace(',', '')}"
                    self._refuse_cell(
                        lines, index, f"is {cell}, which is ambiguous; write {choices}"
                    )
                self._marks[mark] = f"line {lines[index // len(self.columns)]} has {cell}"

    def _refuse_cell(self, lines: list[int], index: int, cause: str) -> NoReturn:
        """`index` counts the numeric cells, row by row."""
        row, column = divmod(index, len(self.columns))
        self._refuse(lines[row], f"{self.header[self.columns[column]].strip()} {cause}")


def _reader(lines: Iterable[str], delimiter: str, strict: bool) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter == " ", strict=strict)


def _folded(name: str) -> str:
    """A column's name without what people vary: case, spaces, underscores, quotes, a leading #."""
    return re.sub(r"[\s_\"'#]", "", name).casefold()


def _plain(cell: str) -> str:
    return cell.replace(",", ".").replace("−", "-")


def _number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return math.nan
