"""A solution's answers at a table of points: a DataFrame, or a file taken a chunk at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from hji_cli.analysis.score import Score, score
from hji_cli.errors import InputError
from hji_cli.problem.equation import Equation
from hji_cli.query import OtherRun, Query, warn
from hji_cli.solvers.solution import Solution
from hji_cli.storage.files import as_text, write_atomically
from hji_cli.storage.points import Chunk, Layout, PointsFile, join, some_of
from hji_cli.storage.tables import apart_from, encode_rows, numbered, with_text_kept

if TYPE_CHECKING:
    import pandas as pd

SHOWN_ROWS, SHOWN_COLUMNS = 10, 7  # as many as fit a terminal
COMPARISONS = {  # a score's name: its caption, and the two columns that it compares
    "reference": ("Error against the reference", "value", "reference"),
    "refined": ("Error once refined", "refined", "reference"),
    "against": ("Difference from the other run", "value", "against"),
}


@dataclass
class Answers:
    """What answering a points file found."""

    columns: list[str]  # those added, under the names that they have in the output
    out: str | Path | None
    count: int = 0
    first_rows: dict[int, list[float]] = field(default_factory=dict)  # by line in the file
    scores: dict[str, Score] = field(default_factory=dict)  # by the names in COMPARISONS

    def __repr__(self) -> str:
        lines = [f"{COMPARISONS[name][0]}: {found}" for name, found in self.scores.items()]
        count = f"{self.count:,} point{'s' * (self.count > 1)}"
        if self.out is None:
            hint = f"{count}. Add out=FILE to write every value, gradient and action."
            return "\n".join([*self._preview(), *lines, hint])
        if ours := [name for name in self.columns if name.rpartition("_")[2].isdigit()]:
            lines += [f"Your columns keep their names, so ours include {some_of(ours, len(ours))}."]
        return "\n".join([*lines, f"The answers at {count} are in {self.out}"])

    def _preview(self) -> Iterator[str]:
        names = self.columns
        shown = [i for i, name in enumerate(names) if name.startswith(("value", "ref", "ag"))]
        shown = list(range(len(names))) if len(names) <= SHOWN_COLUMNS else shown
        yield " ".join([f"{'line':>7}", *(f"{names[i]:>12}" for i in shown)])
        for line, row in self.first_rows.items():
            yield " ".join([f"{line:>7}", *(f"{row[i]:>12.6g}" for i in shown)])


@dataclass
class Answerer:
    """Gives the value, its gradient and the actions; a refined value; another run's value."""

    solution: Solution
    other: OtherRun | None
    refine: bool
    seed: int
    extrapolate: bool

    @property
    def names(self) -> list[str]:
        equation = self.solution.equation
        actions = *numbered("a", equation.m), *numbered("b", equation.k)
        more = ["refined", "refined_stderr"] * self.refine + ["against"] * bool(self.other)
        return ["value", *numbered("grad", equation.d), *actions, *more]

    def frame(self, points: pd.DataFrame) -> pd.DataFrame:
        import pandas as pd

        query = frame_query(points, self.solution.equation)
        for whose, solution in self._solutions().items():
            if not self.extrapolate:
                query.covered_by(solution, whose)
        table = self._table(*query.points, self._refinement(*query.points)).cpu().numpy()
        names = apart_from(list(map(str, points.columns)), self.names)
        return pd.concat([points, pd.DataFrame(table, points.index, names)], axis=1)

    def file(self, source: PointsFile, out: str | Path | None, file: Path | None) -> Answers:
        """`file` is what the guard made of `out`."""
        answers = Answers(apart_from(source.header, self.names), out)
        chunks: Iterable[Chunk] = covered_chunks(source, self._solutions(), self.extrapolate)
        refinement = None
        if self.refine:
            points = join(chunks)  # so that any refusal comes before the long part
            refinement, chunks = self._refinement(points.t, points.x), source.chunks()
        scored = {name: self.names.index(name) for name in self.names if name[-1].isalpha()}
        kept: list[dict[str, Tensor]] = []  # whole columns, for the scores: four bytes a row each
        passed_through = set(range(len(source.header))) - set(source.columns)

        def encoded_rows() -> Iterator[bytes]:
            for chunk in chunks:
                rows = slice(answers.count, answers.count + len(chunk.t))
                table = self._table(chunk.t, chunk.x, refinement and [r[rows] for r in refinement])
                first = table[: SHOWN_ROWS - len(answers.first_rows)].tolist()
                answers.first_rows.update(zip(chunk.lines, first, strict=False))
                answers.count = rows.stop
                kept.append({name: table[:, index].clone() for name, index in scored.items()})
                if chunk.reference is not None:
                    kept[-1]["reference"] = chunk.reference.clone()
                if file:
                    yield encode_rows(with_text_kept(chunk.rows, passed_through), table)

        if file:
            header = encode_rows([[*map(as_text, source.header), *answers.columns]])
            write_atomically(file, chain([header], encoded_rows()))
        else:
            list(encoded_rows())
        for name, (_, *pair) in COMPARISONS.items():
            if all(column in kept[0] for column in pair):
                answers.scores[name] = score(*(torch.cat([k[c] for k in kept]) for c in pair))
        return answers

    def _solutions(self) -> dict[str, Solution | OtherRun]:
        others = {"the other run": self.other} if self.other else {}
        return {"training": self.solution, **others}

    def _refinement(self, t: Tensor, x: Tensor) -> list[Tensor] | None:
        if not self.refine:
            return None
        from hji_cli.analysis.refine import refine

        return list(refine(self.solution, t, x, self.seed))

    def _table(self, t: Tensor, x: Tensor, refinement: list[Tensor] | None) -> Tensor:
        """(n, names)."""
        others = [self.other.value(t, x)] if self.other else []
        return torch.column_stack([*self.solution.decide(t, x), *(refinement or ()), *others])


def frame_query(points: pd.DataFrame, equation: Equation) -> Query:
    """The points of a DataFrame whose columns are named as in a points file."""
    time, states, _ = Layout.of(list(map(str, points.columns)), equation)
    t = 0.0 if time is None else points.iloc[:, time].to_numpy()
    return Query(equation, t, points.iloc[:, states].to_numpy()).valid()


def covered_chunks(
    source: PointsFile, solutions: dict[str, Solution | OtherRun], extrapolate: bool
) -> Iterator[Chunk]:
    """The file's chunks. Uncovered points are refused, or with `extrapolate` reported."""
    lines: list[int] = []
    count, region = 0, ""
    for chunk in source.chunks():
        outside = torch.zeros_like(chunk.t, dtype=torch.bool)
        for whose, solution in solutions.items():
            outside |= ~solution.covers(chunk.t, chunk.x)
            if not region and outside.any():
                t = chunk.t[outside][0].item()
                region = f"At t = {t:g} {whose} covered {solution.covered_region(t)}"
        rows = outside.nonzero()[:, 0].tolist()
        count, lines = count + len(rows), (lines + [chunk.lines[row] for row in rows])[:8]
        if extrapolate or not count:
            yield chunk
    named = f"the row{'s' * (count > 1)} on line{'s' * (count > 1)} {some_of(lines, count)}"
    if count and not extrapolate:
        raise InputError(
            f"{source.path}: training did not cover {named}. {region}. "
            "`extrapolate=True` answers there anyway"
        )
    if count:
        warn(f"Extrapolated, and not to be trusted: {named}.")
