"""What a grid may take: states, memory, work and time."""

import math
import time
from pathlib import Path

import psutil
import torch

from hji_cli.errors import InputError
from hji_cli.problem.equation import Equation
from hji_cli.recipe.grid import GridRecipe
from hji_cli.solvers.budget import Budget
from hji_cli.solvers.grid.frame import choose_frame
from hji_cli.solvers.grid.level import Level
from hji_cli.solvers.settings import GridSettings

MOST_STATES = 5
GUIDED = 1.3  # the work of a rate under another iterate's policies, over a plain one's
CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


class Unaffordable(InputError):
    """A mesh needs more memory, work or time than there is. A coarser one may still serve."""


def check_grid(
    equation: Equation,
    settings: GridSettings,
    recipe: GridRecipe = GridRecipe(),  # noqa: B008 (it is frozen)
) -> None:
    """Raise InputError for what can be refused without solving anything."""
    if equation.d > MOST_STATES:
        raise InputError(
            f"`method=grid` solves games of up to {MOST_STATES} states and this one has "
            f"{equation.d}: use `method=pi`"
        )
    if settings.iterations and equation.endless:
        raise InputError("`grid.iterations` needs a finite horizon: leave it out")
    nodes = 0.5**equation.d if settings.symmetry else 1.0
    for axis in choose_frame(equation)[1]:
        nodes *= (settings.nodes or 0) * axis.density
    Limits(equation, settings, recipe, Budget()).require_memory(nodes)


class Limits:
    """The account of one run of the solver. Work is in the recipe's nominal seconds."""

    def __init__(
        self, equation: Equation, settings: GridSettings, recipe: GridRecipe, budget: Budget
    ):
        self.equation, self.settings, self.recipe, self.budget = equation, settings, recipe, budget
        self.allowed = math.inf if settings.nodes else recipe.work * settings.effort
        self.spent = 0.0
        # A model can be far slower than the count supposes, so the processor's time caps it too.
        self._patience = time.thread_time() + recipe.patience * max(self.allowed, recipe.work)
        self._checked = 0, 0.0  # the present level's evaluations and share of T, a while ago

    @property
    def repeats(self) -> float:
        """The work of the last level over that of one march: Algorithm 1 solves it again."""
        return 2 + GUIDED * self.settings.iterations if self.settings.iterations else 1

    def snapshots(self, nodes: float) -> int:
        """The most intervals between kept times."""
        fewest, most = self.recipe.snapshots
        affordable = int(self.recipe.kept_values / max(nodes, 1))
        return self.settings.snapshots or max(min(affordable, most), fewest)

    def memory_share(self, nodes: float) -> float:
        """What a mesh of so many nodes needs, over half of the device's memory."""
        # Fitting the spline holds five copies of the snapshots. A GPU takes the mesh in one slab.
        arrays = 5 * (self.snapshots(nodes) + 1) + 8 * (self.settings.iterations or 0)
        arrays += (10 if self.equation.device.type == "cpu" else 30) * (1 + self.equation.d)
        return nodes * arrays * self.equation.dtype.itemsize / _memory(self.equation.device) * 2

    def require_memory(self, nodes: float) -> None:
        if (share := self.memory_share(nodes)) > 1:
            half = _memory(self.equation.device) / 2e9
            raise Unaffordable(
                f"a grid of at least {nodes:.2g} nodes needs {share * half:,.0f} GB, and the limit "
                f"is {half:.0f} GB, half of the memory here: lower `grid.nodes` or `grid.snapshots`"
            )

    def cost(self, level: Level, nodes: float) -> float:
        """The work of one evaluation of the level's scheme, on a mesh of so many nodes."""
        recipe, scheme = self.recipe, level.scheme
        parts = [recipe.weno_cost if sharp else recipe.upwind_cost for sharp in scheme.sharp]
        parts += [recipe.upwind_cost] * 2 * scheme.cross_terms
        if self.equation.numerical:
            parts.append(recipe.search_cost)
        elif scheme.slabs[0].table is None:
            parts += (
                [recipe.formula_cost] * self.equation.d * (6 if self.equation.controls_noise else 1)
            )
        else:
            parts.append(recipe.table_cost)
        return sum(1e-6 * overhead + 1e-9 * each * nodes for overhead, each in parts)

    def affordable_ratio(self, level: Level, growth: float) -> float:
        """By how much the level can be refined, if its evaluations grow as that to `growth`."""
        nodes = level.mesh.size
        times = min(
            (self.allowed - self.spent) / (level.evaluations * self.cost(level, nodes)),
            0.85 * self.budget.left / level.seconds,
            0.85 * (self._patience - time.thread_time()) / level.processor_seconds,
        )
        ratio = self.recipe.finest / level.across
        while ratio > 1:
            finer = nodes * ratio**self.equation.d
            dearer = ratio**growth * self.cost(level, finer) / self.cost(level, nodes)
            if dearer * self.repeats <= times and self.memory_share(1.2 * finer) <= 1:
                break
            ratio /= 1.02
        return ratio

    def charge(self, level: Level, evaluations: int, done: float, essential: bool) -> None:
        """Account for a step that has brought the level `done` of the way, or stop the level.

        An `essential` level is one without which there would be no answer, or no estimate.
        """
        recipe, cost = self.recipe, self.cost(level, level.mesh.size)
        cost *= self.repeats - 1 if level.iteration else 1
        self.spent += evaluations * cost
        # What is to come is foreseen only once the steps have stopped lengthening.
        ahead, (before, done_before) = 0.0, self._checked if level.steps > 1 else (0, 0.0)
        self._checked = before, done_before
        if level.evaluations >= max(2 * before, 512):
            self._checked = level.evaluations, done
            if 0 < done_before < done < 2.5 * done_before:
                ahead = max(1 - done, 0) * (level.evaluations - before) / (done - done_before)
        limit = recipe.overrun * self.allowed
        if essential:
            limit = recipe.first_overrun * max(self.allowed, recipe.work)
        # Steps may lengthen again, so a forecast alone must be far over.
        is_over = self.spent + ahead * cost / 4 > limit or ahead > recipe.most_evaluations
        if is_over or time.thread_time() > self._patience:
            steps = max(level.steps / done, level.steps)
            raise Unaffordable(
                f"a grid of {' × '.join(map(str, level.mesh.shape))} nodes would take about "
                f"{steps:.0e} time steps: the game is too stiff or too slow for it, or the value "
                "blows up. "
                + ("Lower `grid.nodes`" if self.settings.nodes else "Raise `grid.effort`")
                + ", or use `method=pi`"
            )
        if self.budget.left == 0 and not (essential and self.spent <= recipe.grace):
            raise Unaffordable(
                f"`max_seconds` ran out {min(done, 0.99):.0%} of the way through a grid of "
                f"{' × '.join(map(str, level.mesh.shape))} nodes: raise it, or use `method=pi`"
            )


def _memory(device: torch.device) -> int:
    """Bytes that the device has, or that a container grants of them."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[1]
    granted = CONTAINER_LIMIT.read_text().strip() if CONTAINER_LIMIT.exists() else ""
    total = psutil.virtual_memory().total
    return min(total, int(granted)) if granted.isdigit() else total
