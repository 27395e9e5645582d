"""Where and when the training's paths start."""

import torch
from torch import Tensor

from hji_cli.problem.equation import Equation
from hji_cli.solvers.pinn.prizes import find_prizes
from hji_cli.solvers.pinn.solution import NetworkSolution
from hji_cli.solvers.settings import Settings

CANDIDATES = 8  # among which each focused start is chosen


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
    fits = (padded.lerp(domain.centre, -0.02) > lower) & (padded.lerp(domain.centre, -0.02) < upper)
    x = equation.project(padded.where(fits & ~equation.parameters, domain.centre + offset))
    if len(prizes := find_prizes(equation).x):
        goal = prizes[torch.arange(len(x), device=x.device) % len(prizes)]
        left = (1 if equation.endless else 1.03 - t / equation.T) * uniform(x, generator).sqrt()
        on_way = uniform(x, generator) < settings.recipe.kinds.prize_starts
        around = goal + uniform(x, generator)[:, None] * (x - domain.centre)
        around = x.where((x - goal).isfinite() & (uniform(x, generator) < 0.5)[:, None], around)
        x = equation.project(goal.lerp(around, left[:, None])).where(on_way[:, None], x)
    if equation.objective.has_exit:
        stopped = equation.objective.exit_level(t, x) <= 0
        x[stopped] = equation.sample_in_play(t[stopped], generator)
    return x


def focused_states(
    solution: NetworkSolution, settings: Settings, t: Tensor, generator: torch.Generator
) -> Tensor:
    """A tube's starts for the times t (n,), mostly where v is near zero and off its bound."""
    equation, n = solution.equation, len(t)
    x = start_states(equation, settings, t.repeat(CANDIDATES), generator)
    v = solution.value(t.repeat(CANDIDATES), x)
    near = 0.1 * solution.ansatz.spec.scales.g_spread
    worth = ((v - equation.terminal(x)).abs() / (v.abs() + near)).nan_to_num(0.0) + 1e-6
    pick = torch.multinomial(worth.view(CANDIDATES, n).T, 1, generator=generator)[:, 0]
    pick *= uniform(t, generator) < settings.recipe.pinn.focus
    return x.view(CANDIDATES, n, -1)[pick, torch.arange(n, device=t.device)]


def path_times(
    equation: Equation,
    settings: Settings,
    shape: tuple[int, int],
    by_returns: bool,
    fidelity: float,
    layer: float,
    longest: float,
    generator: torch.Generator,
) -> Tensor:
    """The nodes (steps + 1, n) of n paths, that last `longest` at most; `shape` is (steps, n).

    Each has its own phase, so all times are met. `layer` is the width of one at T, or 0.
    """
    (steps, n), T, pinn, kinds = shape, equation.T, settings.recipe.pinn, settings.recipe.kinds
    like = equation.domain.lower.new_empty(n)

    def log_uniform(least: float, most: float) -> Tensor:
        return most * min(1.0, least / most) ** uniform(like, generator)

    start, choice = uniform(like, generator), uniform(like, generator)
    if equation.endless:
        is_exact = by_returns and equation.objective.has_exit
        most = (
            kinds.longest_to_exit
            if is_exact
            else kinds.longest_discounted
            if equation.discount
            else 1.0
        )
        end = log_uniform(kinds.shortest, most)
        end[choice < kinds.anchor_share] = min(most, 1.0)
        end *= 1 - fidelity * is_exact * (1 - kinds.last_span)
        start = (end - longest / T).relu()
    else:
        if layer:
            late = (1 - log_uniform(layer / T, 1.0)).where(choice < kinds.layer_share, start)
            start = late * (choice < 1 - kinds.early_share)
        else:
            start = start * (choice < (pinn.return_late_share if by_returns else pinn.late_share))
        end = (start + longest / T).clamp_max(1)
    nodes = torch.arange(steps + 1).to(like)[:, None]
    share = ((nodes - uniform(like, generator)) / (steps - 1)).clamp(0, 1)
    return T * start.lerp(end, share)


def uniform(like: Tensor, generator: torch.Generator) -> Tensor:
    """One number in [0, 1) for each row."""
    return like.new_empty(len(like)).uniform_(generator=generator)
