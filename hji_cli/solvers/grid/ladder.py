"""Find the margin on coarse meshes, then refine until the error or the budget says stop."""

import logging
import math
import time
from collections.abc import Generator, Iterator
from dataclasses import replace

import torch

from hji_cli.errors import InputError
from hji_cli.solvers.finiteness import refuse_infinite_value
from hji_cli.solvers.grid.level import Level
from hji_cli.solvers.grid.limits import Limits, Unaffordable
from hji_cli.solvers.grid.mesh import FEWEST_NODES
from hji_cli.solvers.grid.region import Region
from hji_cli.solvers.grid.richardson import Estimate, estimate_error
from hji_cli.solvers.grid.scheme import Scheme
from hji_cli.solvers.grid.solution import GridSolution
from hji_cli.solvers.grid.timeline import Timeline
from hji_cli.solvers.solution import Convergence

log = logging.getLogger(__name__)

type Stepping[Result] = Generator[None, None, Result]  # yields after each time step


class Ladder:
    """Ever finer levels. `solution` is the finest so far, with what is known of its error."""

    def __init__(self, limits: Limits, least_nodes: int = 0):
        """It does not stop at the tolerance until its mesh has more than `least_nodes`."""
        self.equation, self.settings, self.recipe = limits.equation, limits.settings, limits.recipe
        self.limits, self.least_nodes = limits, least_nodes
        self.region = Region(self.equation, self.recipe, self.settings.symmetry)
        self.timeline = Timeline(self.equation, self.recipe)
        self.levels: list[Level] = []  # the last three
        self.estimate = Estimate({}, math.inf, 1.0, math.inf)
        self.solution: GridSolution | None = None
        self.expected = limits.allowed  # the work that the whole run is likely to take

    def climb(self) -> Iterator[None]:
        pilot = yield from self._scout()
        refuse_infinite_value(pilot.solution)
        self._accept(pilot)
        try:
            yield from self._given(pilot) if self.settings.nodes else self._refine()
        except Unaffordable:
            if self.settings.nodes and self.limits.budget.left:
                raise
            log.info("A finer grid would not have fitted into the budget.")
        if self.settings.iterations:
            yield from self._iterate_policies(self.settings.iterations)

    def _scout(self) -> Stepping[Level]:
        """Widen the margin around the coarsest mesh, until it holds all that matters."""
        across = min(self.recipe.coarsest[self.equation.d - 1], self.settings.nodes or math.inf)
        sizes = [math.inf, math.inf]  # with no end: of the value, in each margin
        for _ in range(self.recipe.margin_rounds):
            pilot = yield from self._solve(across)
            if pilot.settling and not pilot.stranded().any():
                # The edge holds back a value that explodes, so that grows with the margin.
                sizes.append(float(pilot.settling.limit.abs().mean()))
                if pilot.settling.explodes or sizes[-1] > 3 * sizes[-2] > 9 * sizes[-3]:
                    raise _no_finite_value(pilot)
            if self.region.holds_paths(pilot) and self.region.holds_plans(pilot):
                self.region.tighten()
                return pilot
        raise InputError(
            "the optimal paths leave every grid around the domain: they explode before the "
            "horizon, so shorten it or bound the drift"
        )

    def _given(self, pilot: Level) -> Stepping[None]:
        """The mesh that was asked for, after two coarser ones for its estimate."""
        nodes = self.settings.nodes or 0
        size = self.region.mesh(nodes).size
        self.limits.require_memory(size)
        work = pilot.evaluations * nodes / pilot.across * self.limits.cost(pilot, size)
        self.expected = self.limits.spent + 1.5 * work * self.limits.repeats
        for across in (nodes / 2.25, nodes / 1.5):
            if across >= FEWEST_NODES:
                self._accept((yield from self._solve(across)))
        for _ in range(self.recipe.margin_rounds):
            fine = yield from self._solve(nodes)
            holds = self.region.holds_paths(fine)  # finer policies may lead elsewhere
            self._accept(fine)
            if holds:
                break

    def _refine(self) -> Stepping[None]:
        """In even ratios, up to the finest level that is needed or affordable."""
        recipe, tolerance = self.recipe, self.settings.tolerance
        ratio = min(max(self.limits.affordable_ratio(self.levels[0], 2), recipe.least_ratio), 1.5)
        while True:
            coarse = self.levels[-1]
            fine = yield from self._solve(coarse.across * ratio)
            self._accept(fine)
            # Evaluations grow as the nodes across, or faster where noise sets the step.
            growth = math.log(fine.evaluations / coarse.evaluations) / math.log(max(ratio, 1.1))
            affordable = self.limits.affordable_ratio(fine, min(max(growth + 0.15, 1.1), 2.7))
            needed = 1.15 * (self.estimate.shortfall / tolerance) ** (1 / self.estimate.order)
            if self.region.spacing.unresolved(fine.mesh) or fine.mesh.size <= self.least_nodes:
                needed = max(needed, recipe.usual_ratio)
            is_last = needed <= 1.15 or affordable < recipe.least_ratio
            ratio = min(affordable, max(needed, recipe.least_ratio))
            ratio **= 1 / max(round(math.log(ratio, recipe.usual_ratio)), 1)
            # Finer policies may lead elsewhere. A cheap level is not worth following.
            work = fine.evaluations * self.limits.cost(fine, fine.mesh.size)
            if is_last or work > recipe.work / 40:
                holds = self.region.holds_paths(fine)
                self._publish()
                if is_last and (holds or affordable <= 1):
                    return
                ratio = 1 if is_last else ratio  # the same again, in the wider margin

    def _iterate_policies(self, iterations: int) -> Stepping[None]:
        assert self.solution is not None
        level = yield from self._solve(self.levels[-1].across, iterations)
        assert level.iteration is not None
        history, before = level.iteration.history(), self.solution
        gap = history[-1]["error"] * float(level.iteration.size)
        errors = {t: math.hypot(error, gap) for t, error in before.convergence.errors.items()}
        self.solution = replace(
            before,
            field=level.solution.field,
            steps=level.steps,
            estimated_error=math.hypot(before.estimated_error, history[-1]["error"]),
            convergence=replace(before.convergence, errors=errors),
            history=history,
        )

    def _solve(self, across: float, iterations: int = 0) -> Stepping[Level]:
        began, mesh = (time.monotonic(), time.thread_time()), self.region.mesh(across)
        self.limits.require_memory(mesh.size)
        # Interpolating in time, and stopping short of a steady state, may each err by this much.
        foreseen = 0 if self.settings.nodes and self.levels else self.estimate.shortfall / 8
        goal = min(max(self.settings.tolerance, foreseen), 1e-2) / 2
        try:
            scheme = Scheme(self.equation, mesh, self.region.sharp, self.recipe)
            level, charged = Level(scheme, self.timeline, across, iterations), 0
            for done in level.solve(self._snapshots(mesh.size, across, goal), goal):
                essential = len(self.levels) < 2 or bool(iterations)
                self.limits.charge(level, level.evaluations - charged, done, essential)
                charged = level.evaluations
                yield
            level.solution.value(level.traced[:1, 0] * 0, level.traced[:1])  # fits the spline
        except (MemoryError, RuntimeError) as error:
            if not (isinstance(error, MemoryError) or "memory" in str(error).lower()):
                raise
            raise Unaffordable(
                f"the memory ran out on a grid of {mesh.size:.2g} nodes: lower `grid.nodes`"
            ) from error
        level.seconds = time.monotonic() - began[0] + 1e-3
        level.processor_seconds = time.thread_time() - began[1] + 1e-3
        return level

    def _snapshots(self, nodes: int, across: float, goal: float) -> torch.Tensor:
        """Even times that keep the quarters of T, and more where the last level changed fast."""
        most = self.limits.snapshots(nodes)
        if self.settings.snapshots:
            return self.timeline.even(most)
        snapshots = self.timeline.even(4 * max(int(min(across, most / 2) / 4), 1))
        if not self.levels or self.equation.endless:
            return snapshots
        most += 4 * (len(self.timeline.starts) - 1)
        return self.timeline.adapted(snapshots, self.levels[-1].trace, most, goal)

    def _accept(self, level: Level) -> None:
        """Put a level on top, in place of any that is not clearly coarser."""
        coarser = [each for each in self.levels if each.across * 1.2 < level.across]
        self.levels = [*coarser[-2:], level]
        self._require_a_finite_value()
        self.estimate = estimate_error(self.levels)
        self._publish()

    def _publish(self) -> None:
        fine = self.levels[-1]
        unresolved = self.region.doubts(fine)
        if len(self.levels) == 1:
            unresolved.append("only one mesh was solved, so nothing shows its error")
        self.solution = replace(
            fine.solution,
            reach=self.region.reach,
            estimated_error=self.estimate.relative,
            convergence=Convergence(self.estimate.errors, tuple(unresolved)),
        )

    def _require_a_finite_value(self) -> None:
        """A mesh's own error can make the value creep for ever, but less so on a finer mesh."""
        fine, settlings = self.levels[-1], [level.settling for level in self.levels[-2:]]
        changes = [settling.change for settling in settlings if settling and settling.stalled]
        if len(changes) == 2 and (changes[1] - changes[0]).norm() < 0.1 * changes[1].norm():
            stranded = fine.stranded().sum() / changes[1].count_nonzero()
            if not 0 < stranded < 0.98:  # else the other states have their answer
                raise _no_finite_value(fine)


def _no_finite_value(level: Level) -> InputError:
    remedy = "a larger discount" if level.equation.discount else "a discount"
    remedy += ", an exit that play can reach" * (not level.equation.is_tube)
    return InputError(
        "the game has no finite value: it grows without end as the horizon lengthens. "
        f"Give it {remedy}, or a finite horizon"
    )
