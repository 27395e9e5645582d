"""The CSV files that hji-eval writes: commas, decimal points, and the user's cells as they were."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from types import SimpleNamespace

import torch
from torch import Tensor

from hji_cli.analysis.simulate import Paths
from hji_cli.problem.equation import Equation


def numbered(prefix: str, count: int) -> list[str]:
    return [f"{prefix}{i}" for i in range(count)]


def apart_from(theirs: Sequence[str], ours: Sequence[str]) -> list[str]:
    """Our column names, each with _2, _3, … where the user has a column of that name already."""
    taken, names = {name.strip().casefold() for name in theirs}, []
    for name in ours:
        candidates = [name] if name not in taken else (f"{name}_{i}" for i in range(2, 2**31))
        names.append(next(candidate for candidate in candidates if candidate not in taken))
    return names


def encode_rows(
    cells: Iterable[Sequence[object]], numbers: Tensor | None = None, digits: int = 8
) -> bytes:
    """CSV lines of the cells, each followed by its row of `numbers` (n, k)."""
    lines: list[str] = []
    # With this terminator, cells that hold either of its characters are quoted.
    csv.writer(SimpleNamespace(write=lines.append), lineterminator="\r\n").writerows(cells)
    numbers = torch.empty(len(lines), 0) if numbers is None else numbers
    ending = f",%.{digits}g" * numbers.shape[1] + "\n"
    template = "".join(line[:-2].replace("%", "%%") + ending for line in lines)
    text = template % tuple(numbers.flatten().tolist())
    return text.encode(errors="surrogateescape")


def encode_paths(equation: Equation, paths: Paths, per_start: int) -> Iterator[bytes]:
    """A row for each node of each path. It is a points file too."""
    states = equation.game.state_names
    actions = [*numbered("a", equation.m), *numbered("b", equation.k)]
    path, start, *rest = apart_from(states, ["path", "start", *actions, "cost", "left"])
    yield encode_rows([[path, start, "t", *states, *rest]])
    nodes = len(paths.t)
    for i in range(len(paths.cost)):
        whole = torch.stack([paths.cost[i], paths.left[i].to(paths.cost)]).expand(nodes, 2)
        columns = [paths.t[:, i, None], paths.x[:, i], paths.a[:, i], paths.b[:, i], whole]
        yield encode_rows([[i, i // per_start]] * nodes, torch.cat(columns, 1), digits=7)
