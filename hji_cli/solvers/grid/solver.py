"""The grid as a `Solver`."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Self

import torch

from hji_cli.errors import InputError
from hji_cli.problem.equation import Equation
from hji_cli.solvers.budget import Budget
from hji_cli.solvers.grid.ladder import Ladder
from hji_cli.solvers.grid.limits import Limits, Unaffordable, check_grid
from hji_cli.solvers.grid.solution import GridSolution, in_float64
from hji_cli.solvers.settings import GridSettings, Settings
from hji_cli.solvers.solution import Solution
from hji_cli.solvers.solver import Progress, Solver


def solve_grid(
    equation: Equation,
    settings: GridSettings,
    progress: Callable[[float], None] | None = None,
    seconds: float | None = None,
) -> GridSolution:
    """`progress` is told the fraction done. With `seconds`, time too limits the refining."""
    solver = GridSolver(equation, Settings("grid", grid=settings))
    for report in solver.run(Budget(seconds)):
        if progress:
            progress(report.fraction)
    assert solver.solution is not None
    return solver.solution


class GridSolver(Solver):
    """Each schedule climbs from the coarsest mesh, since nearly all the work is in the finest.

    The solution of an earlier or an interrupted one is kept until a finer mesh has been solved.
    """

    fills_time = False

    def __init__(
        self,
        equation: Equation,
        settings: Settings,
        warm_start: Solution | None = None,
        seconds: float | None = None,
    ):
        if warm_start is not None:
            raise InputError("`warm_start` is for networks: a grid starts from the terminal cost")
        self.settings, self.recipe = settings.grid, settings.recipe.grid
        check_grid(equation, self.settings, self.recipe)
        is_rounded = equation.float32_rounding > self.recipe.float64_above
        # Actions that set the noise follow D²v, which loses twice the digits.
        self.equation = in_float64(equation) if is_rounded or equation.controls_noise else equation
        self._solution: GridSolution | None = None
        self.factor = 1.0  # of this schedule's work over the first's
        self.steps, self.schedules, self.finished = 0, 1, False

    @property
    def solution(self) -> GridSolution | None:
        return self._solution

    @torch.no_grad()
    def run(self, budget: Budget | None = None) -> Iterator[Progress]:
        if self.finished:
            return
        budget, earlier, fraction = budget or Budget(), self._solution, 0.0
        nodes, seconds = earlier.field.mesh.size if earlier else 0, budget.left
        limits = Limits(self.equation, self._scaled_settings(), self.recipe, budget)
        ladder = Ladder(limits, nodes if self.factor > 1 else 0)

        def keep_the_finer() -> None:
            new = ladder.solution
            if new is not None and (earlier is None or new.field.mesh.size >= nodes):
                self._solution = new

        try:
            for _ in ladder.climb():
                keep_the_finer()
                timed = 1 - budget.left / seconds if 0 < seconds < math.inf else 0
                fraction = min(max(fraction, limits.spent / ladder.expected, timed), 0.99)
                self.steps += 1
                yield Progress(self.steps, fraction)
        except Unaffordable:
            if earlier is None:
                raise
        keep_the_finer()
        self.finished = True
        yield Progress(self.steps, 1.0, {"iteration": self.schedules, "step": self.steps})

    def extend(self, factor: float) -> None:
        self.factor, self.schedules, self.finished = self.factor * factor, self.schedules + 1, False

    def _scaled_settings(self) -> GridSettings:
        given, finer = self.settings, self.factor ** (1 / (self.equation.d + 1))
        nodes = given.nodes and round(given.nodes * finer)
        effort, tolerance = given.effort * self.factor, given.tolerance / finer**2
        return replace(given, nodes=nodes, effort=effort, tolerance=tolerance)

    def state(self) -> dict[str, Any]:
        return {
            "factor": self.factor,
            "steps": self.steps,
            "schedules": self.schedules,
            "finished": self.finished,
        }

    @classmethod
    def from_state(
        cls,
        equation: Equation,
        settings: Settings,
        state: dict[str, Any],
        solution: dict[str, Any] | None,
    ) -> Self:
        self = cls(equation, settings)
        self.factor, self.steps = state["factor"], state["steps"]
        self.schedules, self.finished = state["schedules"], state["finished"]
        if solution is not None:
            self._solution = GridSolution.from_state(self.equation, solution)
        return self
