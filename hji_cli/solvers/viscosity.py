"""Vanishing viscosity: noise added where a game has too little, and taken away in training.

Without noise the equation has many solutions almost everywhere. This selects the right one.
"""

import math

import torch
from torch import Tensor

from hji_cli.games.equation import Equation
from hji_cli.solvers.neural import Greedy

# How far the noise moves a path over the horizon, in half-widths of the domain.
FIRST, LAST = 0.08, 0.004


def added_viscosity(equation: Equation, points: Greedy, maturity: float) -> Tensor | None:
    """The σ to add in each state, (d,), or None if the game's own is enough."""
    unit = equation.domain.half_width / math.sqrt(equation.T)
    level = FIRST * (LAST / FIRST) ** min(1.0, maturity / 0.9)
    missing = level**2 - _weakest(equation.sigma(points.t[:64], points.x[:64]), unit) ** 2
    return math.sqrt(missing) * unit if missing > 0 else None


def _weakest(sigma: Tensor, unit: Tensor) -> float:
    """The least noise in any direction, in `unit`s."""
    if sigma.ndim == 0:
        return (sigma.abs() / unit).min().item()
    if sigma.shape[-1] < sigma.shape[-2]:
        return 0.0
    return torch.linalg.svdvals(sigma / unit[:, None]).min().item()
