"""How fast the drift itself acts: what the eigenvalues of ∂f/∂x are, over the domain."""

import math
from collections.abc import Callable
from functools import lru_cache

import torch
from torch import Tensor

from hji_cli.problem.equation import Equation

PROBES, STEPS = 32, 32  # points, and steps of a power iteration in one horizon
NUDGE = 0.01  # of the finite differences, in half-widths of the domain


@lru_cache(maxsize=1)
def growth_rate(equation: Equation) -> float:
    """The largest real part of an eigenvalue, at the more unstable of some points."""
    jacobian_times, dt = _jacobian(equation), equation.T / STEPS

    def flow(gap: Tensor) -> Tensor:
        return gap + dt * jacobian_times(gap + dt / 2 * jacobian_times(gap))

    return (_log_growth(equation, flow) / dt).nan_to_num(0.0).quantile(0.75).item()


def spectral_radius(equation: Equation) -> float:
    """The largest modulus of an eigenvalue, at a typical point."""
    return _log_growth(equation, _jacobian(equation)).exp().nan_to_num(0.0).median().item()


def _jacobian(equation: Equation) -> Callable[[Tensor], Tensor]:
    """gap -> ∂f/∂x·gap at the probes, with both in half-widths of the domain."""
    generator = torch.Generator(equation.device).manual_seed(0)
    x, nudge = equation.sample(PROBES, generator), NUDGE * equation.domain.half_width
    t = torch.linspace(0, equation.T, PROBES).to(x)
    a, b = equation.policy(t, x, equation.terminal_and_gradient(x)[1])
    f = equation.drift(t, x, a, b)
    return lambda gap: (equation.drift(t, x + nudge * gap, a, b) - f) / nudge


@torch.no_grad()
def _log_growth(equation: Equation, linear_map: Callable[[Tensor], Tensor]) -> Tensor:
    """Power iteration, (PROBES,). Its first two thirds let polynomial growth die down."""
    generator, growth = torch.Generator(equation.device).manual_seed(1), []
    gap = equation.domain.lower.new_empty(PROBES, equation.d).normal_(generator=generator)
    gap /= math.sqrt(equation.d)
    for _ in range(3 * STEPS):
        gap = linear_map(gap)
        size = gap.norm(dim=1)
        gap = gap / size[:, None]
        growth.append(size.log())
    return torch.stack(growth[-STEPS:]).mean(0)
