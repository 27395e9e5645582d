"""How much noise a game has, and the vanishing viscosity that is added where it has too little.

Without noise the equation has many solutions almost everywhere. Viscosity selects the right one.
"""

import math
from functools import lru_cache

import torch
from torch import Tensor

from hji_cli.problem.equation import Equation
from hji_cli.problem.noise import Noise

# How far noise moves a path over the horizon, in half-widths of the domain.
FIRST, LAST = 0.08, 0.004  # the least that training sees, at its start and its end
SMOOTHING = 0.5  # with this much, no thin layers form


def added_viscosity(equation: Equation, maturity: float) -> Tensor | None:
    """The σ to add in each state, (d,), or None if the game's own is enough."""
    level = FIRST * (LAST / FIRST) ** min(1.0, maturity / 0.9)
    missing = level**2 - _weakest(equation) ** 2
    return math.sqrt(missing) * _unit(equation) if missing > 0 else None


def is_smoothing(equation: Equation) -> bool:
    return _weakest(equation) >= SMOOTHING


def noise_columns(equation: Equation) -> int:
    """Of the diffusion that training starts with."""
    return Noise.of(equation, *_probes(equation), added_viscosity(equation, 0.0)).columns


def _unit(equation: Equation) -> Tensor:
    return equation.domain.half_width / math.sqrt(equation.T)


def _probes(equation: Equation) -> tuple[Tensor, Tensor]:
    x = equation.domain.sample(32, torch.Generator(equation.device).manual_seed(0))
    return torch.linspace(0, equation.T, len(x)).to(x), x


@lru_cache(maxsize=1)
def _weakest(equation: Equation) -> float:
    """The least noise in any direction, anywhere in the domain."""
    sigma = equation.sigma(*_probes(equation))
    if sigma.ndim == 0:
        return (sigma.abs() / _unit(equation)).min().item()
    if sigma.shape[-1] < equation.d:
        return 0.0
    return torch.linalg.svdvals(sigma / _unit(equation)[:, None]).min().item()
