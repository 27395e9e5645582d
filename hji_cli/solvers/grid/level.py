"""The equation solved on one mesh."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from hji_cli.solvers.grid.exits import extend_into_exit
from hji_cli.solvers.grid.field import Field
from hji_cli.solvers.grid.march import March
from hji_cli.solvers.grid.policy_iteration import PolicyIteration
from hji_cli.solvers.grid.scheme import Scheme
from hji_cli.solvers.grid.solution import GridSolution
from hji_cli.solvers.grid.steady import Settling
from hji_cli.solvers.grid.timeline import Timeline, Trace


class Level:
    """One rung of the ladder of meshes. Its results are there once `solve` has ended."""

    solution: GridSolution  # as yet without an error, and covering only the domain
    trace: Trace  # with no end: over the last window of time
    settling: Settling | None = None

    def __init__(self, scheme: Scheme, timeline: Timeline, across: float, iterations: int = 0):
        self.scheme, self.timeline, self.across = scheme, timeline, across
        self.equation, self.mesh, self.recipe = scheme.equation, scheme.mesh, timeline.recipe
        self.iteration = PolicyIteration(scheme, iterations) if iterations else None
        self.march = March(scheme, (self.iteration or scheme).rate, timeline, across)
        generator = torch.Generator(self.equation.device).manual_seed(0)
        t = scheme.terminal.new_zeros(self.recipe.traced_nodes)
        self.traced = self.equation.sample_in_play(t, generator)
        self._traced_nodes = self.mesh.nearest(self.traced)
        self.steps, self.evaluations = 0, self.recipe.setup_cost
        self.seconds = self.processor_seconds = math.nan  # for whoever runs it to fill in

    def solve(self, snapshots: Tensor, goal: float) -> Iterator[float]:
        """Yields the share of T that has been marched, after each step.

        With no end, it goes on until the change to come is below `goal` times the spread.
        """
        equation, v = self.equation, (self.iteration or self.scheme).terminal
        if equation.endless:
            self.settling = Settling(equation, self.recipe, goal, self._traced(v))
            snapshots = torch.tensor([0, self.settling.window], dtype=torch.float64)
        kept, windows = v.new_empty(len(snapshots), *self.mesh.shape), 0
        stops = {t: k for k, t in enumerate(snapshots.tolist())}
        while True:
            times, traced = [float(snapshots[-1])], [self._traced(v)]
            kept[-1] = self._answer(v)
            for t, v, evaluations in self.march.steps(v, list(stops)[::-1]):  # noqa: B020
                self.steps, self.evaluations = self.steps + 1, self.evaluations + evaluations
                times.append(t)
                traced.append(self._traced(v))
                if t in stops:
                    kept[stops[t]] = self._answer(v)
                    if self.iteration:
                        self.iteration.record(v)
                yield ((windows + 1) * times[0] - t) / equation.T
            windows += 1
            if self.settling is None or self.settling.has_ended(traced[-1]):
                break
        ascending = snapshots.new_tensor(times[::-1])
        self.trace = Trace(ascending, torch.stack(traced[::-1]), self.timeline.breaks(ascending))
        if self.settling:
            snapshots, kept = snapshots[:1], kept[:1] + self.settling.shift
        if equation.objective.has_exit:
            for t, snapshot in zip(snapshots.tolist(), kept, strict=True):
                snapshot.copy_(extend_into_exit(equation, self.mesh, t, snapshot))
        field = Field(self.mesh, snapshots.to(v.device), kept, self.timeline.breaks(snapshots))
        domain = torch.stack([equation.domain.lower, equation.domain.upper])
        self.solution = GridSolution(equation, field, domain[None], self.steps)

    def path_times(self) -> Tensor:
        """Times from 0 to T for paths: dense where the march's steps were, but fewer."""
        times = self.trace.times
        if self.settling:
            steps = (len(times) - 1) * self.recipe.windows
            times = torch.linspace(0, self.equation.T, steps + 1, dtype=times.dtype)
        stride = max(min(math.ceil(self.across / 8), len(times) // 32), len(times) // 2048, 1)
        breaks = [k + side for k in self.trace.breaks for side in (-1, 0)]
        return torch.cat([times[::stride], times[breaks], times[-1:]]).unique()

    def stranded(self) -> Tensor:
        """Which of the `traced` states never reach the exit: their cost goes on growing."""
        if not (self.settling and self.settling.stalled and self.equation.objective.has_exit):
            return torch.zeros(len(self.traced), dtype=torch.bool)
        change, limit = self.settling.change, self.settling.limit
        return (change > change.max() / 2) & (change * self.settling.windows > limit.abs() / 4)

    @property
    def ceiling(self) -> float:
        """Values above this belong to such states."""
        if self.settling is None or not (stranded := self.stranded()).any():
            return math.inf
        return float(self.settling.limit[stranded].median()) / 2

    def _answer(self, v: Tensor) -> Tensor:
        return v[-2] if self.iteration else v

    def _traced(self, v: Tensor) -> Tensor:
        return self._answer(v).take(self._traced_nodes).to("cpu", torch.float64)
