"""hji-eval points=FILE: the solution at each row, a chunk at a time."""

import gc
from collections.abc import Iterable, Iterator
from itertools import chain

import torch
from torch import Tensor

from hji_cli.analysis.score import score
from hji_cli.cli.evaluate_job import Evaluation
from hji_cli.errors import InputError
from hji_cli.solvers.solution import Solution
from hji_cli.storage.files import write_atomically
from hji_cli.storage.points import Chunk, PointsFile, join, some_of
from hji_cli.storage.tables import apart_from, encode_rows, numbered

SHOWN = 10


def answer_points(job: Evaluation) -> None:
    config, equation = job.config, job.equation
    assert config.points
    gc.freeze()  # or the rows' many small lists have the collector walk through torch's objects
    source = PointsFile(config.points, equation)
    chunks: Iterable[Chunk] = covered_chunks(job, source)
    # Whole columns, for the errors. They take four bytes a row.
    columns: dict[str, list[Tensor]] = {"value": [], "reference": [], "against": []}
    refinement = None
    if config.refine:
        from hji_cli.analysis.refine import refine

        points = join(chunks)  # so that any refusal comes before the long part
        refinement = torch.stack(refine(job.solution, points.t, points.x, config.seed), 1)
        chunks = source.chunks()
    ours = ["value", *numbered("grad", equation.d)]
    ours += [*numbered("a", equation.m), *numbered("b", equation.k)]
    ours += ["refined", "refined_stderr"] * config.refine + ["against"] * bool(job.other)
    names = apart_from(source.header, ours)

    def answers() -> Iterator[tuple[Chunk, Tensor]]:
        done = 0
        for chunk in chunks:
            value, gradient = job.solution.value_and_gradient(chunk.t, chunk.x)
            columns["value"].append(value.clone())
            if chunk.reference is not None:
                columns["reference"].append(chunk.reference.clone())
            parts = [value[:, None], gradient, *equation.policy(chunk.t, chunk.x, gradient)]
            if refinement is not None:
                parts.append(refinement[done : done + len(value)])
            if job.other:
                columns["against"].append(job.other.value(chunk.t, chunk.x))
                parts.append(columns["against"][-1][:, None])
            done += len(value)
            yield chunk, torch.cat(parts, 1)

    if config.out:
        rows = (encode_rows(chunk.rows, table) for chunk, table in answers())
        header = encode_rows([source.header + names])
        write_atomically(job.writable("out", config.out), chain([header], rows))
    else:
        _show(answers(), ours)
    whole = {name: torch.cat(parts) for name, parts in columns.items() if parts}
    _print_errors(whole, refinement)
    count = f"{len(whole['value']):,} point{'s' * (len(whole['value']) > 1)}"
    if not config.out:
        print(f"{count}. Add out=FILE to write every value, gradient and action.")
        return
    if renamed := [name for name, plain in zip(names, ours, strict=True) if name != plain]:
        print(f"Your columns keep their names, so ours include {some_of(renamed, len(renamed))}.")
    print(f"The answers at {count} are in {config.out}")


def covered_chunks(job: Evaluation, source: PointsFile) -> Iterator[Chunk]:
    """The file's chunks. Uncovered points are refused, or with `extrapolate` counted."""
    lines: list[int] = []
    count, region = 0, ""
    solutions: dict[str, Solution | None] = {"training": job.solution, "against": job.other}
    for chunk in source.chunks():
        outside = torch.zeros_like(chunk.t, dtype=torch.bool)
        for name, solution in solutions.items():
            if solution is not None:
                outside |= ~solution.covers(chunk.t, chunk.x)
                if not region and outside.any():
                    t = chunk.t[outside][0].item()
                    region = f"At t = {t:g} {name} covered {solution.covered_region(t)}"
        rows = outside.nonzero()[:, 0].tolist()
        count, lines = count + len(rows), (lines + [chunk.lines[row] for row in rows])[:8]
        if job.config.extrapolate or not count:
            yield chunk
    if count:
        rows_named = (
            f"the row{'s' * (count > 1)} on line{'s' * (count > 1)} {some_of(lines, count)}"
        )
        if not job.config.extrapolate:
            raise InputError(
                f"{source.path}: training did not cover {rows_named}. {region}. "
                "extrapolate=true answers there anyway"
            )
        print(f"Extrapolated, and not to be trusted: {rows_named}.")


def _show(answers: Iterable[tuple[Chunk, Tensor]], names: list[str]) -> None:
    """The first rows, and as many columns as fit a terminal."""
    first: list[tuple[int, list[float]]] = []
    for chunk, table in answers:
        first += zip(chunk.lines, table[: SHOWN - len(first)].tolist(), strict=False)
    shown = [i for i, name in enumerate(names) if len(names) <= 7 or not name[-1].isdigit()]
    print(f"{'line':>7}", *(f"{names[i]:>12}" for i in shown))
    for line, row in first:
        print(f"{line:>7}", *(f"{row[i]:>12.6g}" for i in shown))


def _print_errors(columns: dict[str, Tensor], refinement: Tensor | None) -> None:
    if "reference" in columns:
        print(f"Error against the reference: {score(columns['value'], columns['reference'])}")
        if refinement is not None:
            print(f"Error once refined: {score(refinement[:, 0], columns['reference'])}")
    if "against" in columns:
        print(f"Difference from the other run: {score(columns['value'], columns['against'])}")
