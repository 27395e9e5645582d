"""How much noise a game has, and the vanishing viscosity that is added where it has too little.

Without noise the equation has many solutions almost everywhere. Viscosity selects the right one.
"""

import math
from functools import lru_cache

import torch
from torch import Tensor

from hji_cli.problem.equation import Equation
from hji_cli.problem.noise import Noise
from hji_cli.recipe.pinn import PinnRecipe


def is_noiseless(equation: Equation) -> bool:
    return not equation.sigma(*_probes(equation)).any()


def added_viscosity(equation: Equation, recipe: PinnRecipe, maturity: float) -> Tensor | None:
    """The σ to add in each state, (d,), or None if the game's own is enough."""
    first, last = recipe.viscosity
    level = first * (last / first) ** min(1.0, maturity / 0.9)
    missing = level**2 - _weakest(equation) ** 2
    return math.sqrt(missing) * _unit(equation) if missing > 0 else None


def is_smoothing(equation: Equation, recipe: PinnRecipe) -> bool:
    return _weakest(equation) >= recipe.smoothing_noise


def noise_columns(equation: Equation, recipe: PinnRecipe) -> int:
    """Of the diffusion that training starts with."""
    return Noise.of(equation, *_probes(equation), added_viscosity(equation, recipe, 0.0)).columns


def _unit(equation: Equation) -> Tensor:
    """The σ that moves a path by one half-width of the domain over the horizon, (d,)."""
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
