"""Where and when the training's paths start."""

import torch
from torch import Tensor

from hji_cli.problem.equation import Equation
from hji_cli.solvers.pinn.solution import NetworkSolution
from hji_cli.solvers.settings import Settings

CANDIDATES = 8  # among which each focused start is chosen


def start_states(
    equation: Equation, settings: Settings, n: int, generator: torch.Generator
) -> Tensor:
    """n states in the padded domain, some on its slices and some near its centre."""
    domain, slices, recipe = equation.domain, equation.game.slices, settings.recipe.pinn
    offset = domain.sample(n, generator) - domain.centre
    # A uniform point of many dimensions is never near the centre.
    shrunk = uniform(offset, generator) < recipe.centre_share * max(0.0, 1 - 3 / equation.d)
    offset *= uniform(offset, generator).where(shrunk, 1.0)[:, None]
    on_slices = settings.sampler.slice_share
    if on_slices is None:
        on_slices = recipe.slice_share / (1 if equation.d > 3 and not equation.is_tube else 3)
    choice = uniform(offset, generator) * len(slices) / max(on_slices, 1e-30)
    for index, plane in enumerate(slices):
        extent = plane.extent(domain)
        s = torch.stack([uniform(offset, generator) for _ in range(2)], 1)
        on_plane = plane.states(domain, extent.lower.to(s) + 2 * s * extent.half_width.to(s))
        offset = (on_plane - domain.centre).where((choice.floor() == index)[:, None], offset)
    padding = torch.full_like(domain.centre, recipe.padding)
    padding[equation.game.periodic] = 1
    return equation.project(domain.centre + padding * offset)


def focused_states(
    solution: NetworkSolution, settings: Settings, t: Tensor, generator: torch.Generator
) -> Tensor:
    """A tube's starts for the times t (n,), mostly where v is near zero and off its bound."""
    equation, n = solution.equation, len(t)
    x = start_states(equation, settings, CANDIDATES * n, generator)
    v = solution.value(t.repeat(CANDIDATES), x)
    near = 0.1 * solution.ansatz.spec.scales.g_spread
    worth = ((v - equation.terminal(x)).abs() / (v.abs() + near)).nan_to_num(0.0) + 1e-6
    pick = torch.multinomial(worth.view(CANDIDATES, n).T, 1, generator=generator)[:, 0]
    pick *= uniform(t, generator) < settings.recipe.pinn.focus
    return x.view(CANDIDATES, n, -1)[pick, torch.arange(n, device=t.device)]


def path_times(
    equation: Equation, n: int, steps: int, late_share: float, generator: torch.Generator
) -> Tensor:
    """The nodes of n paths to T, (steps + 1, n). Each has its own phase, so all times are met."""
    like = equation.domain.lower.new_empty(n)
    start = uniform(like, generator) * (uniform(like, generator) < late_share)
    nodes = torch.arange(steps + 1).to(like)[:, None]
    share = ((nodes - uniform(like, generator)) / (steps - 1)).clamp(0, 1)
    return equation.T * start.lerp(torch.ones_like(start), share)


def uniform(like: Tensor, generator: torch.Generator) -> Tensor:
    """One number in [0, 1) for each row."""
    return like.new_empty(len(like)).uniform_(generator=generator)
