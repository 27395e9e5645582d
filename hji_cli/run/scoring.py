"""The errors that a run logs: against given points, and against a built-in game's reference."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hji_cli.analysis.score import Score, score
from hji_cli.errors import InputError
from hji_cli.problem.equation import Equation
from hji_cli.references import reference_for
from hji_cli.solvers.solution import Solution
from hji_cli.storage.checkpoint import recorded_spec
from hji_cli.storage.points import read_points

DOMAIN_POINTS, SLICE_NODES, MOST_POINTS = 2000, 41, 10_000
SCORES = {
    "true_error": "True error over the domain at t = 0",
    "slice_error": "True error on the slice at t = 0",
    "error": "Error on `points`",
}


class Scorer:
    """`config` is the run's, as recorded. A `stored` checkpoint has its points already."""

    def __init__(
        self,
        config: dict[str, Any],
        equation: Equation,
        points: Path | None = None,
        stored: dict[str, Any] | None = None,
    ):
        self.spec, self.equation = recorded_spec(config), equation
        self.points = stored["points"] if stored else self._read_points(points)
        self.tables: dict[str, tuple[Tensor, ...]] = {}
        if self.points:
            self.tables["error"] = tuple(v.to(equation.device) for v in self.points.values())
        self.find_reference(compute=False)

    def _read_points(self, file: Path | None) -> dict[str, Any] | None:
        if file is None:
            return None
        points = read_points(file, self.equation)
        if points.reference is None:
            raise InputError(f"`points`: {file} has no column called reference")
        rows = torch.randperm(len(points.t), generator=torch.Generator().manual_seed(0))
        return {name: v.cpu()[rows[:MOST_POINTS]] for name, v in vars(points).items()}

    def find_reference(
        self, compute: bool, progress: Callable[[float], None] | None = None
    ) -> None:
        self.reference = reference_for(self.spec, compute, progress)
        if self.reference is not None:
            generator = torch.Generator(self.equation.device).manual_seed(0)
            t = self.equation.domain.lower.new_zeros(DOMAIN_POINTS)
            x = self.equation.sample_in_play(t, generator)
            self.tables["true_error"] = self._table(x)

    def _table(self, x: Tensor) -> tuple[Tensor, ...]:
        assert self.reference is not None
        t = x.new_zeros(len(x))
        return t, x, self.reference.value(t, x)

    def errors(self, solution: Solution) -> dict[str, float]:
        """Columns of metrics.csv."""
        return {name: _score(solution, *table).relative for name, table in self.tables.items()}

    def final_scores(self, solution: Solution) -> dict[str, Score]:
        """The logged errors, and the true error on the game's first slice."""
        tables, domain = dict(self.tables), self.equation.domain
        if self.reference is not None and self.equation.game.slices:
            plane = self.equation.game.slices[0]
            extent, nodes = plane.extent(domain), torch.linspace(0, 1, SLICE_NODES)
            s = extent.lower + torch.cartesian_prod(nodes, nodes) * (extent.upper - extent.lower)
            tables["slice_error"] = self._table(plane.states(domain, s))
        return {name: _score(solution, *table) for name, table in tables.items()}


def _score(solution: Solution, t: Tensor, x: Tensor, reference: Tensor) -> Score:
    dtype = solution.equation.dtype  # a grid may have turned to double precision
    return score(solution.value(t.to(dtype), x.to(dtype)), reference)
