"""Closed-loop paths under a solution's own control."""

from dataclasses import dataclass
from typing import Literal, get_args

import torch
from torch import Tensor

from hji_cli.analysis.payoff import Payoff
from hji_cli.analysis.play import brownian, hold
from hji_cli.errors import InputError
from hji_cli.solvers.solution import Solution

Disturbance = Literal["worst", "random", "none"]


@dataclass(frozen=True)
class Paths:
    """n paths, time first. The actions at the last node are what would be played next."""

    t: Tensor  # (steps + 1, n)
    x: Tensor  # (steps + 1, n, d)
    a: Tensor  # (steps + 1, n, m)
    b: Tensor  # (steps + 1, n, k)
    cost: Tensor  # (n,): ∫ c dt + g, or a tube's payoff along the path
    left: Tensor  # (n,): whether the path was ever outside the covered region


@torch.no_grad()
def simulate(
    solution: Solution,
    t0: Tensor | float,
    x0: Tensor,
    disturbance: Disturbance = "worst",
    steps: int = 200,
    generator: torch.Generator | None = None,
) -> Paths:
    """Run from the states x0 (n, d) at the times t0 (n,) to T, with the game's own noise.

    The disturbance is the solution's, drawn afresh from its set at every step, or zero.
    """
    if disturbance not in get_args(Disturbance):
        raise InputError(f"disturbance must be worst, random or none, not {disturbance!r}")
    equation = solution.equation
    x = equation.wrap(x0)
    start = torch.as_tensor(t0, dtype=x.dtype, device=x.device).expand(len(x))
    dt = (equation.T - start) / steps
    payoff, nodes = Payoff(dt), []
    for step in range(steps + 1):
        t = start.lerp(torch.full_like(start, equation.T), step / steps)
        a, b = solution.actions(t, x)
        if disturbance == "random":
            b = equation.random_actions(len(x), generator)[1]
        elif disturbance == "none":
            b = torch.zeros_like(b)
        nodes.append((t, x, a, b))
        payoff.watch(solution.covers(t, x))
        payoff.bound(*equation.bounds(t, x))
        if step < steps:
            x, cost = hold(equation, t, x, a, b, dt, brownian(equation, t, x, dt, generator))
            payoff.add(cost)
    t, states, a, b = (torch.stack(column) for column in zip(*nodes, strict=True))
    return Paths(t, states, a, b, payoff.settle(equation.terminal(x))[0], payoff.left)
