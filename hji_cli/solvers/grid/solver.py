"""Find the margin on coarse meshes, then refine until the error or the work says stop."""

import math
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from hji_cli.errors import InputError
from hji_cli.problem.equation import Equation
from hji_cli.solvers.budget import Budget
from hji_cli.solvers.grid.field import Field
from hji_cli.solvers.grid.frame import choose_frame
from hji_cli.solvers.grid.limits import check_grid, memory_share, require_memory, snapshots
from hji_cli.solvers.grid.march import march
from hji_cli.solvers.grid.margin import THINNEST, Excursions, survey_paths
from hji_cli.solvers.grid.mesh import FEWEST_NODES, Margin, Mesh, build_mesh
from hji_cli.solvers.grid.policy_iteration import iterate_policies
from hji_cli.solvers.grid.richardson import estimate_error
from hji_cli.solvers.grid.scheme import Scheme
from hji_cli.solvers.grid.solution import GridSolution
from hji_cli.solvers.grid.symmetry import find_mirrors
from hji_cli.solvers.settings import GridSettings, Settings
from hji_cli.solvers.solution import Convergence, Solution
from hji_cli.solvers.solver import Progress, Solver

COARSEST = {1: 24, 2: 24, 3: 16}  # nodes across the domain, by the number of states
WORK = 6e7  # nodes times steps at effort 1: some 20 seconds of one core
OVERHEAD = 4000  # of a step, in nodes
NUMERICAL_MINIMAX = 20  # its cost over a closed form's
LEAST_RATIO, USUAL_RATIO = 1.25, 1.7  # between one mesh's nodes and the next's, along an axis
MARGIN_ROUNDS = 8


@dataclass
class Level:
    """The solution on one mesh, and what it cost."""

    across: float
    field: Field
    probes: Tensor  # the value at t = 0 at the solver's test points
    steps: int
    least_steps: float  # had there been no snapshots to stop at
    work: float
    seconds: float
    history: list[dict[str, float]]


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
        check_grid(equation, settings.grid)
        self.equation, self.settings = equation, settings.grid
        self._solution: GridSolution | None = None
        self.steps, self.rounds, self.finished = 0, 1, False

    @property
    def solution(self) -> GridSolution | None:
        return self._solution

    @torch.no_grad()
    def run(self, budget: Budget | None = None) -> Iterator[Progress]:
        if not self.finished:
            self.deadline = time.monotonic() + (budget or Budget()).left
            self._start()
            self._solution = yield from self._solve()
            self.finished = True
            yield Progress(self.steps, 1.0, {"iteration": self.rounds, "step": self.steps})

    def extend(self, factor: float) -> None:
        old = self.settings
        self.settings = replace(old, effort=old.effort * factor, tolerance=old.tolerance / factor)
        self.rounds, self.finished = self.rounds + 1, False

    def state(self) -> dict[str, Any]:
        return {
            "effort": self.settings.effort,
            "tolerance": self.settings.tolerance,
            "steps": self.steps,
            "rounds": self.rounds,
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
        self.settings = replace(self.settings, effort=state["effort"], tolerance=state["tolerance"])
        self.steps, self.rounds, self.finished = state["steps"], state["rounds"], state["finished"]
        if solution is not None:
            self._solution = GridSolution.from_state(equation, solution)
        return self

    def _start(self) -> None:
        equation, settings = self.equation, self.settings
        self.frame, self.axes = choose_frame(equation)
        self.sharp = [True] * equation.d  # until the paths have shown how strong the noise is
        self.spent, self.expected = 0.0, WORK * settings.effort
        self.points = equation.domain.sample(
            16_384, torch.Generator(equation.device).manual_seed(0)
        )
        thinnest = self.frame.matrix.new_full((2, equation.d), THINNEST)
        self._set_margin(Margin(thinnest, thinnest.clone()))

    def _solve(self) -> Generator[Progress, None, GridSolution]:
        coarsest = min(COARSEST[self.equation.d], self.settings.nodes or math.inf)
        pilot, survey = yield from self._settle((yield from self._level(coarsest)))
        self.sharp = survey.sharp
        self._set_margin(survey.margin(1.3))
        if self.settings.nodes:
            nodes = self.settings.nodes
            require_memory(self.equation, self.settings, math.prod(self._mesh(nodes).shape))
            growth = (nodes / pilot.across) ** (self.equation.d + 1)
            self.expected = self.spent + 1.5 * pilot.work * growth * self._repeats
            levels = []
            for n in (nodes / 2.25, nodes / 1.5, nodes):
                if n >= FEWEST_NODES:
                    levels.append((yield from self._level(n)))
        else:
            levels = yield from self._refine(pilot)
        fine, survey = yield from self._settle(levels[-1])  # finer policies may lead elsewhere
        error = self._error([*levels[:-1], fine])[0]
        if self.settings.iterations:
            fine = yield from self._level(fine.across, self.settings.iterations)
            error = math.hypot(error, fine.history[-1]["error"])
        convergence = Convergence({0.0: error * float(fine.probes.square().mean().sqrt())})
        room = THINNEST / 4 * self.equation.domain.half_width
        reach = survey.reach + torch.stack([-room, room])
        return GridSolution(
            self.equation, fine.field, reach, error, fine.steps, fine.history, convergence
        )

    def _settle(self, level: Level) -> Generator[Progress, None, tuple[Level, Excursions]]:
        """Widen the margin and solve again, until the level's own paths keep clear of the edge."""
        for _ in range(MARGIN_ROUNDS):
            survey = survey_paths(self.equation, level.field, level.steps)
            if survey.fits(self.margin):
                return level, survey
            wider, self.sharp = survey.margin(1.5), survey.sharp
            self._set_margin(replace(wider, width=wider.width.maximum(self.margin.width)))
            level = yield from self._level(level.across)
        raise InputError(
            "the optimal paths leave every grid around the domain: they explode before the "
            "horizon, so shorten it or bound the drift"
        )

    def _set_margin(self, margin: Margin) -> None:
        if self.settings.symmetry:
            extent = 1 + margin.width.amax(0)
            mirrors = find_mirrors(self.equation, self.frame, self.axes, extent)
            self.frame = replace(self.frame, mirrors=mirrors)
        flipped = [i for mirror in self.frame.mirrors for i in mirror]
        for sides in (margin.width, margin.fade):
            sides[:, flipped] = sides[:, flipped].amax(0)
        self.margin = margin

    def _refine(self, pilot: Level) -> Generator[Progress, None, list[Level]]:
        """Ever finer levels, in even ratios up to the finest that is needed or affordable."""
        d, tolerance = self.equation.d, self.settings.tolerance
        levels = [(yield from self._level(pilot.across))]
        ratio = min(max(self._affordable(levels[0], d + 2), LEAST_RATIO), 1.5)
        while True:
            levels = [*levels[-2:], (yield from self._level(levels[-1].across * ratio))]
            error, order = self._error(levels)
            # Steps grow as the nodes across, or as their square where noise sets the step.
            growth = math.log(levels[-1].least_steps / levels[-2].least_steps, ratio)
            affordable = self._affordable(levels[-1], d + min(max(growth + 0.25, 1.1), 2))
            if error <= tolerance or affordable < LEAST_RATIO:
                return levels
            needed = 1.15 * (error / tolerance) ** (1 / order)
            ratio = min(affordable, max(needed, LEAST_RATIO))
            ratio **= 1 / max(round(math.log(ratio, USUAL_RATIO)), 1)

    def _affordable(self, level: Level, power: float) -> float:
        """By what ratio the level can be refined with the work, time and memory that are left."""
        by_work = (WORK * self.settings.effort - self.spent) / level.work
        by_time = 0.9 * (self.deadline - time.monotonic()) / level.seconds
        share = memory_share(self.equation, self.settings, math.prod(level.field.mesh.shape))
        by_cost = (max(min(by_work, by_time), 0) / self._repeats) ** (1 / power)
        return min(by_cost, 0.9 / share ** (1 / self.equation.d))

    @property
    def _repeats(self) -> float:
        """The cost of the last level, Algorithm 1 included, over that of one march."""
        return 2 + 1.3 * self.settings.iterations if self.settings.iterations else 1

    def _error(self, levels: list[Level]) -> tuple[float, float]:
        across, probes = [level.across for level in levels], [level.probes for level in levels]
        return estimate_error(across, probes, any(self.sharp))

    def _mesh(self, across: float) -> Mesh:
        return build_mesh(self.frame, self.axes, self.margin, across)

    def _level(self, across: float, iterations: int = 0) -> Generator[Progress, None, Level]:
        equation, began, mesh = self.equation, time.monotonic(), self._mesh(across)
        nodes = math.prod(mesh.shape)
        steps: list[float] = []
        require_memory(equation, self.settings, nodes)
        scheme = Scheme(equation, mesh, self.sharp)
        kept = snapshots(self.settings, nodes, across)
        times = torch.arange(kept + 1).to(self.frame.centre) / kept * equation.T
        cost = (nodes + OVERHEAD) * (1 + sum(self.sharp) / 3) * (1 + 1.3 * iterations)
        cost *= NUMERICAL_MINIMAX if equation.numerical else 1

        def rate(t: float, v: Tensor, stiffness: list[Tensor] | None) -> Tensor:
            return scheme.rate(t, v, None, stiffness)

        history: list[dict[str, float]] = []
        snaps: list[Tensor] = []

        def marching() -> Iterator[float]:
            if iterations:
                values, rows = yield from iterate_policies(scheme, times, iterations)
                snaps.extend(values.flip(0))
                history.extend(rows)
            else:
                yield from march(scheme, rate, scheme.terminal, times, snaps.append)

        for share in marching():
            steps.append(share)
            self.spent, self.steps = self.spent + cost, self.steps + 1
            yield Progress(self.steps, min(self.spent / self.expected, 0.99))
        values = torch.stack(snaps[::-1])
        field, seconds = Field(mesh, times, values), time.monotonic() - began
        start = Field(mesh, times[:4], values[:4])  # a far smaller spline
        probes = start(torch.zeros_like(self.points[:, 0]), self.points)[0].double()
        return Level(
            across, field, probes, len(steps), sum(steps), len(steps) * cost, seconds, history
        )
