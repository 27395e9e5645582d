"""Follow optimal paths out of the domain, to see how much room the grid needs around it."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from hji_cli.paths import brownian, rollout
from hji_cli.solvers.grid.frame import Frame
from hji_cli.solvers.grid.level import Level
from hji_cli.solvers.grid.solution import GridSolution

REACH_TIMES = 32  # intervals between the times at which the covered box is kept


@dataclass
class Excursions:
    """What the paths did. Rows of two are the lower and the upper side."""

    reach: Tensor  # (REACH_TIMES + 1, 2, d): the box of states visited by each time
    farthest: Tensor  # (2, d): beyond the domain, in y
    nearly_all: Tensor  # (2, d): the same, but for one path in a hundred
    usual: Tensor  # (2, d): the same for a usual path of those that leave
    tail: float  # with a discount and no end: the share of the value that comes after the paths
    sharp: list[bool]  # for `Scheme`
    noisy: list[bool]  # for `Spacing`


def beyond_domain(frame: Frame, paths: Tensor) -> Tensor:
    """How far paths (steps, n, d) go beyond each side of the domain, in y: (2, n, d)."""
    y = frame.coordinates(paths.flatten(0, 1)).view_as(paths)
    return (torch.stack([-y.amin(0), y.amax(0)]) - 1).clamp(min=0)


def starts(solution: GridSolution, n: int, generator: torch.Generator) -> Tensor:
    """States from all over the domain, and many on its faces."""
    domain = solution.equation.domain
    x = 1.5 * domain.sample(n, generator) - 0.5 * domain.centre
    return x.clamp(domain.lower, domain.upper)


def follow_policies(level: Level) -> Excursions:
    """Paths under the level's greedy policies."""
    solution, times, recipe, ceiling = (
        level.solution,
        level.path_times(),
        level.recipe,
        level.ceiling,
    )
    equation, field, frame = solution.equation, solution.field, solution.field.mesh.frame
    generator = torch.Generator(equation.device).manual_seed(0)
    x = starts(solution, recipe.paths // 3 ** max(equation.d - 3, 0), generator)
    # A quarter start later: the domain is covered at every time.
    start = (torch.arange(len(x), device=x.device) * 4 / len(x) - 3) * equation.T
    # Paths that explode are stopped well beyond the mesh, which then grows.
    farthest = 4 * torch.stack([y.abs().max() for y in field.mesh.nodes])
    slack = 1e-3 * field.values[-1].std()
    moving = torch.ones_like(start, dtype=torch.bool)
    first: Tensor | None = None
    visited, speeds, noises = [x], [], []
    times = times.to(x)
    noise = brownian(equation, generator)
    for step in rollout(equation, solution.decide, times[:, None].expand(-1, len(x)), x, noise):
        started, (v, _, a, b) = start <= step.t, step.choice
        own = _own_noise(frame.covariance(equation.sigma(step.t, step.x, a, b).double()))
        # A path ends on the value's bounds. Without noise, its value is the one it began with.
        first = v.where(~started | (own > 1e-99).any(-1), v if first is None else first)
        for sign, bound in zip((-1, 1), equation.bounds(step.t, step.x), strict=True):
            if bound is not None:
                moving &= ~started | ((sign * (bound - v)).minimum(sign * (bound - first)) > slack)
        end = step.end
        moving &= ~started | (v <= ceiling)
        moving &= (frame.coordinates(end).abs() < farthest).all(1)
        if equation.objective.has_exit:  # a long step may land deep in it, where nothing matters
            moving &= ~started | (equation.objective.exit_level(step.t + step.dt, end) > 0)
        step.end = end.where((moving & started)[:, None], step.x)
        visited.append(step.end)
        f = equation.drift(step.t, step.x, a, b)
        speeds.append((f @ frame.matrix.to(f).T).abs().nan_to_num(0))
        noises.append(own.expand_as(x))
    paths = torch.stack(visited)
    beyond = beyond_domain(frame, paths)
    usual = beyond.sum(1) / (beyond > 1e-6).sum(1).clamp(min=1)
    reach = torch.stack([paths.amin(1).cummin(0)[0], paths.amax(1).cummax(0)[0]], 1)
    kept = torch.searchsorted(times, torch.linspace(0, times[-1], REACH_TIMES + 1).to(times))
    speed, own = torch.cat(speeds), torch.cat(noises)
    is_weak = own <= recipe.weakest_noise * speed.mean(0) + 1e-99
    noisy = (~is_weak).double().mean(0) > 0.02
    sharp = ((is_weak & (speed > 0)).double().mean(0) > 0.02) | ~noisy
    tail = 0.0
    if equation.endless and equation.discount:
        before, after = (solution.value(0 * start, each).abs().mean() for each in paths[[0, -1]])
        tail = math.exp(-equation.discount * equation.T) * float(after / before.clamp(min=1e-30))
    reach = reach[kept.clamp(max=len(times) - 1)]
    return Excursions(
        reach,
        beyond.amax(1),
        beyond.quantile(0.99, dim=1),
        usual,
        tail,
        sharp.tolist(),
        noisy.tolist(),
    )


def _own_noise(covariance: Tensor) -> Tensor:
    """½σ² of each axis' noise that the other axes do not share: (d,) or (n, d)."""
    covariance = covariance.nan_to_num(0)
    floor = torch.diag_embed(1e-9 * covariance.diagonal(dim1=-2, dim2=-1) + 1e-100)
    return 0.5 / (covariance + floor).inverse().diagonal(dim1=-2, dim2=-1)
