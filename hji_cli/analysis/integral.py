"""J(α, β) − ṽ as the integral of the residual along the paths of ṽ's own policies."""

import torch
from torch import Tensor

from hji_cli.analysis.payoff import RunningPayoff, final_payoff
from hji_cli.analysis.time_scales import TimeScales
from hji_cli.paths import brownian, rollout
from hji_cli.problem.noise import Noise
from hji_cli.recipe.analysis import AnalysisRecipe
from hji_cli.solvers.solution import Solution
from hji_cli.work import Work

MOST_COLUMNS = 256  # of σ, beyond which even a few exact residuals take seconds


class ResidualIntegral:
    """The residual is taken at one step in `stride`, exactly or from `probes` directions."""

    def __init__(
        self,
        solution: Solution,
        typical: tuple[Tensor, Tensor],
        scales: TimeScales,
        generator: torch.Generator,
        recipe: AnalysisRecipe,
    ):
        """Choose exact residuals at a few steps or Hutchinson's at all, by variance per cost."""
        t, x = typical
        self.solution, self.scales, self.generator = solution, scales, generator
        self.paths, self.steps = recipe.integral_paths, recipe.integral_steps
        self.probes: int | None = recipe.probes
        self.stride = 1
        self.work = Work.of(lambda: self._along(torch.stack([t, t]), x), len(t))  # of one step
        columns = noise_columns(solution, t, x)
        if columns <= recipe.probes:
            self.probes = None
        elif columns <= MOST_COLUMNS:
            stride, few = round((columns + 2) / (recipe.probes + 2)), max(8, 4096 // columns)
            exact = solution.residual(t[:few], x[:few])
            noise = solution.residual(t[:few], x[:few], recipe.probes, generator) - exact
            if noise.square().sum() >= (stride - 1) * exact.square().sum():
                self.probes, self.stride = None, stride
                self.work = Work(self.work.fixed * (1 + stride / 8), self.work.per_row)

    def __call__(self, t: Tensor, x: Tensor, steps: int) -> tuple[Tensor, Tensor]:
        """One sample (n,) from each start, and whether its path left the covered region (n,)."""
        gap, x = self._along(self.scales.times(t, steps, graded=True), x)
        end = torch.full_like(t, self.solution.equation.T)
        return gap.settle(final_payoff(self.solution, end, x) - self.solution.forward(end, x))

    @torch.no_grad()
    def _along(self, times: Tensor, x: Tensor) -> tuple[RunningPayoff, Tensor]:
        """The integral through `times`, and the last states.

        Drift and residual are taken halfway through each step, its noise included. In the thin
        layers round shocks and switching surfaces this needs half of Euler's steps, or less.
        """
        solution, equation, generator = self.solution, self.solution.equation, self.generator
        gap, noise = RunningPayoff(times[0]), brownian(equation, generator)
        turn = torch.randint(self.stride, (len(x),), generator=generator, device=x.device)
        for step in rollout(equation, solution.decide, times, x, noise, reconsider=True):
            if step.index % 2 == 0:
                gap.watch(solution.covers(step.t, step.x))
            due = ((turn == step.index % self.stride) & (gap.weight > 0)).nonzero()[:, 0]
            residual = torch.zeros_like(step.t)
            if len(due):
                t, x = (part[due] for part in step.midway)
                residual[due] = solution.residual(t, x, self.probes, generator)
            gap.advance(step, step.earned(residual * self.stride, self._exit_gap), step.choice.v)
            if gap.is_spent:
                break
        return gap, step.end

    def _exit_gap(self, t: Tensor, x: Tensor) -> Tensor:
        return self.solution.equation.objective.exit_cost(t, x) - self.solution.forward(t, x)


def noise_columns(solution: Solution, t: Tensor, x: Tensor) -> int:
    """How many directions the second-order term has."""
    return Noise.of(solution.equation, t[:1], x[:1], None, *solution.actions(t[:1], x[:1])).columns
