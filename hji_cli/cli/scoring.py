"""The errors that a run logs: against eval.points, and against a built-in game's reference."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from hji_cli.analysis.score import Score, score
from hji_cli.cli.train_config import EvalKeys
from hji_cli.errors import InputError
from hji_cli.games.catalog import GameSpec
from hji_cli.problem.equation import Equation
from hji_cli.references import reference_for
from hji_cli.solvers.solution import Solution
from hji_cli.storage.points import read_points

DOMAIN_POINTS, SLICE_NODES, MOST_POINTS = 2000, 41, 10_000


class Scorer:
    """`points` is what a checkpoint kept of eval.points, so that resuming needs no file."""

    def __init__(
        self, spec: GameSpec, equation: Equation, keys: EvalKeys, points: dict[str, Any] | None
    ):
        self.spec, self.equation, self.keys = spec, equation, keys
        self.points = points or self._read_points()
        self.tables: dict[str, tuple[Tensor, ...]] = {}
        if self.points:
            self.tables["error"] = tuple(v.to(equation.device) for v in self.points.values())
        if keys.reference and spec.name == "custom":
            raise InputError("eval.reference is for built-in games; compare with a method=grid run")
        self.find_reference(compute=False)

    def _read_points(self) -> dict[str, Any] | None:
        if self.keys.points is None:
            return None
        points = read_points(self.keys.points, self.equation)
        if points.reference is None:
            raise InputError(f"eval.points: {self.keys.points} has no column called reference")
        rows = torch.randperm(len(points.t), generator=torch.Generator().manual_seed(0))
        return {name: v.cpu()[rows[:MOST_POINTS]] for name, v in vars(points).items()}

    def find_reference(
        self, compute: bool, progress: Callable[[float], None] | None = None
    ) -> None:
        self.reference = reference_for(self.spec, compute, progress)
        if self.reference is not None:
            generator = torch.Generator(self.equation.device).manual_seed(0)
            x = self.equation.domain.sample(DOMAIN_POINTS, generator)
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
    return score(solution.value(t, x), reference)
