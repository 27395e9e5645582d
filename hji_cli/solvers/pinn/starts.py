"""Where and when the training's paths start."""

import torch
from torch import Tensor

from hji_cli.problem.equation import Equation
from hji_cli.solvers.pinn.prizes import find_prizes
from hji_cli.solvers.pinn.return_kinds import returns_for
from hji_cli.solvers.pinn.solution import NetworkSolution
from hji_cli.solvers.settings import Settings

CANDIDATES = 5  # among which each focused start is chosen


def start_states(
    equation: Equation, settings: Settings, t: Tensor, generator: torch.Generator
) -> Tensor:
    """States in play at the times t (n,): in the padded domain, on its slices, near its centre."""
    domain, slices, recipe = equation.domain, equation.game.slices, settings.recipe.pinn
    offset = equation.sample_in_play(t, generator) - domain.centre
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
    padded, (lower, upper) = domain.centre + padding * offset, equation.support
    beyond = padded.lerp(domain.centre, -0.02)
    fits = (beyond > lower) & (beyond < upper) & ~equation.parameters
    x = padded.where(fits, domain.centre + offset)
    if len(find_prizes(equation).x):
        on_way = uniform(x, generator) < settings.recipe.kinds.prize_starts
        x = _towards_prizes(equation, t, x, generator).where(on_way[:, None], x)
    x = equation.project(x)
    if equation.objective.has_exit:
        stopped = equation.objective.exit_level(t, x) <= 0
        x[stopped] = equation.sample_in_play(t[stopped], generator)
    return x


def _towards_prizes(equation: Equation, t: Tensor, x: Tensor, generator: torch.Generator) -> Tensor:
    """States that close in on a prize as t nears T: half from x, and half from all around it."""
    prizes = find_prizes(equation).x
    goal = prizes[torch.arange(len(x), device=x.device) % len(prizes)]
    around = goal + uniform(x, generator)[:, None] * (x - equation.domain.centre)
    origin = x.where(uniform(x, generator)[:, None] < 0.5, around)
    left = (1.03 - t / equation.game.horizon) * uniform(x, generator).sqrt()
    return goal.lerp(origin, left[:, None])


def focused_states(
    solution: NetworkSolution, settings: Settings, t: Tensor, generator: torch.Generator
) -> Tensor:
    """A tube's starts for the times t (n,), mostly where v is near zero and off its bound."""
    equation = solution.equation
    focus = returns_for(equation, settings.recipe.returns).focus
    chosen = (uniform(t, generator) < focus).nonzero()[:, 0]
    times = t[chosen].repeat(CANDIDATES)
    drawn = start_states(equation, settings, torch.cat([t, times]), generator)
    starts, x = drawn.split([len(t), len(times)])
    if not len(chosen):
        return starts
    v = solution.value(times, x)
    near = 0.1 * solution.ansatz.spec.scales.g_spread
    worth = ((v - equation.terminal(x)).abs() / (v.abs() + near)).nan_to_num(0.0) + 1e-6
    pick = torch.multinomial(worth.view(CANDIDATES, -1).T, 1, generator=generator)[:, 0]
    picked = x[pick * len(chosen) + torch.arange(len(chosen), device=t.device)]
    return starts.index_put((chosen,), picked)


def uniform(like: Tensor, generator: torch.Generator) -> Tensor:
    """One number in [0, 1) for each row."""
    return like.new_empty(len(like)).uniform_(generator=generator)
