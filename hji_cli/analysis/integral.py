"""J(α, β) − ṽ as the integral of the residual along the paths of ṽ's own policies."""

import torch
from torch import Tensor

from hji_cli.analysis.payoff import Payoff
from hji_cli.solvers.neural import NetworkSolution
from hji_cli.solvers.paths import euler_step


@torch.no_grad()
def residual_integral(
    solution: NetworkSolution, t: Tensor, x: Tensor, steps: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """One sample (n,) from each start, and whether its path left the covered region (n,)."""
    equation = solution.equation
    dt = (equation.T - t) / steps
    gap, left = Payoff(t), torch.zeros_like(t, dtype=torch.bool)
    for _ in range(steps):
        points = solution.greedy(t, x)
        if equation.is_tube:
            gap.bound(*equation.bounds(t, x), solution.value(t, x))
        gap.add(solution.linear_residual(points, 4, generator) * dt)
        left |= ~solution.covers(t, x)
        t, x = t + dt, euler_step(equation, t, x, points.f, dt, generator)
    return gap.close(equation.terminal(x) - solution.value(t, x)), left
