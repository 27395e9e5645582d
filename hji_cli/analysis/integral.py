"""J(α, β) − ṽ as the integral of the residual along the paths of ṽ's own policies."""

from dataclasses import dataclass

import torch
from torch import Tensor

from hji_cli.analysis.payoff import Payoff
from hji_cli.analysis.play import brownian
from hji_cli.analysis.work import Work
from hji_cli.problem.noise import Noise
from hji_cli.solvers.pinn.neural import NetworkSolution

PROBES = 4
MOST_COLUMNS = 256  # of σ, beyond which even a few exact residuals take seconds


@dataclass(frozen=True)
class Integral:
    """The residual is taken at one step in `stride`, exactly or from `probes` directions."""

    solution: NetworkSolution
    probes: int | None
    stride: int
    work: Work  # of one step

    @classmethod
    def plan(
        cls, solution: NetworkSolution, t: Tensor, x: Tensor, generator: torch.Generator
    ) -> "Integral":
        """Whichever way is less noisy at equal cost, on a few typical points."""

        def step() -> None:
            brownian(solution.equation, t, x, t, generator)
            solution.greedy(t, x)
            solution.residual(t, x, PROBES, generator)

        work = Work.of(step, len(t))
        columns = Noise.of(solution.equation, t, x).columns
        if columns <= PROBES:
            return cls(solution, None, 1, work)
        if columns > MOST_COLUMNS:
            return cls(solution, PROBES, 1, work)
        stride = round((columns + 2) / (PROBES + 2))
        few = solution.greedy(t, x).rows(slice(max(8, 4096 // columns)))
        exact = solution.linear_residual(few)
        noise = solution.linear_residual(few, PROBES, generator) - exact
        if noise.square().sum() < (stride - 1) * exact.square().sum():
            return cls(solution, PROBES, 1, work)
        return cls(solution, None, stride, Work(work.fixed * (1 + stride / 8), work.per_row))

    @torch.no_grad()
    def __call__(
        self, t: Tensor, x: Tensor, steps: int, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """One sample (n,) from each start, and whether its path left the covered region (n,).

        Drift and residual are taken halfway through each step, its noise included. In the thin
        layers round shocks and switching surfaces this needs half of Euler's steps, or less.
        """
        solution, equation = self.solution, self.solution.equation
        start, span, gap = t, equation.T - t, Payoff(t)
        turn = torch.randint(self.stride, t.shape, generator=generator, device=t.device)
        for step in range(steps):
            t = start + span * _graded(step / steps)
            dt = span * (_graded((step + 1) / steps) - _graded(step / steps))
            v, p = solution.value_and_gradient(t, x)
            if step % 2 == 0:
                gap.watch(solution.covers(t, x))
            gap.bound(*equation.bounds(t, x), v)
            noise = brownian(equation, t, x, dt, generator)
            ahead = x + (equation.greedy(t, x, p)[0] * dt[:, None] + noise) / 2
            halfway = solution.greedy(t + dt / 2, equation.wrap(ahead))
            due = slice(None) if self.stride == 1 else (turn == step % self.stride).nonzero()[:, 0]
            residual = torch.zeros_like(t)
            if len(residual[due]):
                residual[due] = solution.linear_residual(halfway.rows(due), self.probes, generator)
            gap.add(residual * dt * self.stride)
            x = equation.wrap(x + halfway.f * dt[:, None] + noise)
            x = gap.keep_finite(x, equation.domain.centre)
        end = torch.full_like(t, equation.T)
        return gap.settle(equation.terminal(x) - solution.forward(end, x))


def _graded(share: float) -> float:
    """Shorter steps at both ends: a start may lie on a shock, and g may be rough."""
    return share + 0.7 * share * (1 - share) * (2 * share - 1)
