"""Early in a training, v moves the way its residual points, as it would in value iteration.

Left to minimise the residual alone, unstable dynamics settle on a wrong solution. The cure is an
implicit step in pseudo-time, shorter than the time in which the drift pulls paths apart.
"""

import math
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from hji_cli.problem.equation import Equation

RELAXED = (0.3, 0.7)  # the part of the schedule over which the steps grow without bound
FEWEST, MOST = 5.0, 50.0  # steps in one horizon, before that
PER_FOLDING = 2.5  # steps while paths part by a factor e
PROBES, STEPS = 32, 32  # of the search for that time: points, and steps in one horizon
NUDGE = 0.01  # in half-widths of the domain


def relaxation(equation: Equation, maturity: float) -> float:
    """1/τ, for steps of length τ."""
    steps = min(MOST, max(FEWEST, PER_FOLDING * growth_rate(equation) * equation.T))
    return float(np.interp(maturity, RELAXED, (steps, 0))) / equation.T


@lru_cache(maxsize=1)
@torch.no_grad()
def growth_rate(equation: Equation) -> float:
    """The largest real part of an eigenvalue of ∂f/∂x, at the more unstable of some points."""
    domain, generator = equation.domain, torch.Generator(equation.device).manual_seed(0)
    x = domain.sample(PROBES, generator)
    t, dt = torch.linspace(0, equation.T, PROBES).to(x), equation.T / STEPS
    a, b = equation.policy(t, x, equation.terminal_and_gradient(x)[1])
    f = equation.drift(t, x, a, b)

    def jacobian_times(gap: Tensor) -> Tensor:
        nudge = NUDGE * domain.half_width
        return (equation.drift(t, x + nudge * gap, a, b) - f) / nudge

    # Power iteration on exp(dt·∂f/∂x). The first two horizons let polynomial growth die down.
    gap, growth = torch.empty_like(x).normal_(generator=generator) / math.sqrt(equation.d), []
    for _ in range(3 * STEPS):
        gap = gap + dt * jacobian_times(gap + dt / 2 * jacobian_times(gap))
        size = gap.norm(dim=1)
        gap = gap / size[:, None]
        growth.append(size.log())
    return (torch.stack(growth[-STEPS:]).mean(0) / dt).nan_to_num(0.0).quantile(0.75).item()
