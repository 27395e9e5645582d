"""How much noise a game has, and the vanishing viscosity that is added where it has too little.

Without noise the equation has many solutions almost everywhere. Viscosity selects the right one.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from hji_cli.paths import Actions
from hji_cli.problem.equation import Equation
from hji_cli.problem.noise import Noise
from hji_cli.recipe.pinn import PinnRecipe


class _Probes(NamedTuple):
    t: Tensor
    x: Tensor
    a: Tensor
    b: Tensor


def is_noiseless(equation: Equation) -> bool:
    return not equation.sigma(*_probes(equation)).any()


def noise_under(
    equation: Equation, t: Tensor, x: Tensor, actions: Actions, added: Tensor | None = None
) -> Noise:
    """The game's noise under those actions, with `added` (d,) or (n, d) where states can move."""
    mobility = _mobility(equation, x)
    if added is not None and mobility is not None:
        added = added * mobility
    noise = Noise.of(equation, t, x, added, actions.a, actions.b)
    if noise.columns <= equation.d or not (equation.controls_noise or mobility is not None):
        return noise
    # A square root of the covariance does the same with fewer columns.
    columns = noise.directions(None, None).double()
    covariance = columns.mT @ columns
    covariance += (1e-9 * covariance.diagonal(dim1=1, dim2=2) + 1e-60).diag_embed()
    return Noise(torch.linalg.cholesky_ex(covariance)[0].to(x), None, x)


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
    probes, added = _probes(equation), added_viscosity(equation, recipe, 0.0)
    return noise_under(equation, probes.t, probes.x, probes, added).columns


def _unit(equation: Equation) -> Tensor:
    """The σ that moves a path by one half-width of the domain over the horizon, (d,)."""
    return equation.domain.half_width / math.sqrt(equation.T)


def _mobility(equation: Equation, x: Tensor) -> Tensor | None:
    """A factor (n, d) on added noise: 0 for a parameter, and fading towards the support's edges."""
    if not _is_confined(equation):
        return None
    (lower, upper), domain = equation.support, equation.domain
    room = torch.minimum(x - lower, upper - x) / domain.half_width
    return room.clamp(0, 1) * ~equation.parameters


@lru_cache(maxsize=1)
def _is_confined(equation: Equation) -> bool:
    return bool((torch.stack(equation.support).isfinite() | equation.parameters).any())


def _probes(equation: Equation) -> _Probes:
    generator = torch.Generator(equation.device).manual_seed(0)
    x = equation.sample(32, generator)
    t = torch.linspace(0, equation.T, len(x)).to(x)
    return _Probes(t, x, *equation.random_actions(len(x), generator))


@lru_cache(maxsize=1)
def _weakest(equation: Equation) -> float:
    """The least noise in any direction in which states move, anywhere in the domain."""
    probes, unit, moves = _probes(equation), _unit(equation), ~equation.parameters
    sigma, mobility = equation.sigma(*probes), _mobility(equation, probes.x)
    if sigma.ndim == 0:
        return (sigma.abs() / unit).min().item()
    if not 0 < moves.sum() <= sigma.shape[-1]:
        return 0.0
    unit = unit if mobility is None else unit * mobility.clamp_min(1e-6)
    return torch.linalg.svdvals((sigma / unit[..., None])[..., moves, :]).min().item()
