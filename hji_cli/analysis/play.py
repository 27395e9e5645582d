"""The payoff that strategies really earn. No residual enters, so no kink is overlooked."""

from collections.abc import Callable

import torch
from torch import Tensor

from hji_cli.analysis.payoff import Payoff
from hji_cli.problem.equation import Equation
from hji_cli.problem.noise import Noise
from hji_cli.solvers.solution import Solution

# (t, x, the solution's a, the solution's b) -> the actions played instead
Deviation = Callable[[Tensor, Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]


def hold(
    equation: Equation, t: Tensor, x: Tensor, a: Tensor, b: Tensor, dt: Tensor, noise: Tensor
) -> tuple[Tensor, Tensor]:
    """Keep the actions for dt (n,) while `noise` (n, d) arrives: the next states, and the cost."""
    halfway = equation.wrap(x + (equation.drift(t, x, a, b) * dt[:, None] + noise) / 2)
    at = t + dt / 2, halfway, a, b
    moved = equation.wrap(x + equation.drift(*at) * dt[:, None] + noise)
    return moved, equation.running_cost(*at) * dt


def brownian(
    equation: Equation, t: Tensor, x: Tensor, dt: Tensor, generator: torch.Generator | None
) -> Tensor:
    """σ ΔW over dt (n,), (n, d)."""
    return Noise.of(equation, t, x).increment(generator) * dt.sqrt()[:, None]


@torch.no_grad()
def play(
    solution: Solution,
    t: Tensor,
    x: Tensor,
    steps: int,
    generator: torch.Generator,
    deviation: Deviation | None = None,
    copies: int = 1,
) -> tuple[Tensor, Tensor]:
    """The payoff (n,) from each start, and whether its path left the covered region (n,).

    The martingale ∫ ∇ṽ·σ dW is taken off, and with it nearly all of the variance. The rows
    are `copies` equal runs of paths, and every run meets the same noise.
    """
    equation = solution.equation
    dt, start, payoff = (equation.T - t) / steps, t, Payoff(t)
    for step in range(steps):
        t = start + step * dt
        p = solution.value_and_gradient(t, x)[1]
        a, b = equation.policy(t, x, p)
        if deviation is not None:
            a, b = deviation(t, x, a, b)
        if step % 4 == 0:
            payoff.watch(solution.covers(t, x))
        payoff.bound(*equation.bounds(t, x))
        state = generator.get_state()
        runs = zip(t.chunk(copies), x.chunk(copies), dt.chunk(copies), strict=True)
        noise = torch.cat([brownian(equation, *run, generator.set_state(state)) for run in runs])
        x, cost = hold(equation, t, x, a, b, dt, noise)
        payoff.add(cost - (p * noise).sum(1))
        x = payoff.keep_finite(x, equation.domain.centre)
    return payoff.settle(equation.terminal(x))
