"""Where the equation is enforced: along the current policies' paths, or uniformly in a box."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from hji_cli.errors import DivergedError
from hji_cli.paths import euler_step
from hji_cli.problem.equation import Equation
from hji_cli.solvers.pinn.neural import CollocationPoints

Improve = Callable[[Tensor, Tensor], CollocationPoints]

COARSE_STEPS, FINE_STEPS = 16, 64  # along a path
PADDING = 1.1  # starts lie in the domain enlarged by this
LATE_SHARE = 0.25  # of the paths start after t = 0, since paths bunch up and leave the domain thin
SLICE_SHARE = 0.3  # beyond three states, of the paths start on the game's slices
CENTRE_SHARE = 0.25  # in high dimension, of the starts are drawn towards the centre
WANDER = 0.4  # the most that added noise moves a path over the horizon, in half-widths
RESTART = 7.0  # in a tube, how often over the horizon a stopped path begins anew
REACH = 50.0  # no path goes further from the centre, in half-widths


def uniform(
    equation: Equation, improve: Improve, n: int, generator: torch.Generator, scale: float
) -> CollocationPoints:
    """n points, uniform in time and in the domain enlarged by `scale`."""
    domain = equation.domain
    x = domain.centre + scale * (domain.sample(n, generator) - domain.centre)
    return improve(equation.T * _uniform(x, generator), equation.wrap(x))


def rollout(
    equation: Equation, improve: Improve, n: int, generator: torch.Generator, fidelity: float = 0.0
) -> CollocationPoints:
    """At least n states of closed-loop paths.

    At `fidelity` 0 the paths are many, coarse and noisy, and so explore. At 1 most follow the game
    closely and gather in its thin layers, where a residual would otherwise bias the value.
    """
    steps = path_steps(fidelity)
    domain, T = equation.domain, equation.T
    paths = math.ceil(n / (steps * (1 - LATE_SHARE / 2)))
    waiting = starts(equation, paths, generator)
    dt = T / (steps - 0.5)
    # Each path has its own clock, so that all times are met, and its own amount of noise.
    phase = dt * (_uniform(waiting, generator) - 0.5)
    wander = WANDER * _uniform(waiting, generator) ** (1 + 4 * fidelity)
    added = wander[:, None] * domain.half_width / math.sqrt(T)
    x, visited = waiting[:0], []
    for step in range(steps):
        running = math.ceil(paths * (1 - LATE_SHARE * (1 - step / (steps - 1))))
        x = torch.cat([x, waiting[len(x) : running]])
        t = (step * dt + phase[:running]).clamp(0, T)
        points = improve(t, x)
        visited.append(points)
        x = _tamed(
            equation, x, euler_step(equation, t, x, points.f, dt, generator, added[:running])
        )
        if equation.is_tube:
            # Nothing depends on where a path goes once it has stopped on a bound.
            again = _stopped(equation, points) & (_uniform(x, generator) < RESTART / steps)
            x = starts(equation, len(x), generator).where(again[:, None], x)
    return CollocationPoints(*map(torch.cat, zip(*visited, strict=True)))


def shuffled(
    equation: Equation, points: CollocationPoints, n: int, generator: torch.Generator
) -> CollocationPoints:
    """n of the points in random order, without those that strayed where the game is undefined."""
    total = points.c + points.v + points.f.sum(1) + points.p.sum(1)
    if (sigma := equation.sigma(points.t, points.x)).ndim == 3:
        total = total + sigma.sum((1, 2))
    order = torch.randperm(len(total), generator=generator, device=total.device)
    order = order[total.isfinite()[order]]
    if len(order) < len(total) / 4:
        raise DivergedError("the game or the value is not finite along most paths")
    return points.rows(order.repeat(math.ceil(n / len(order)))[:n])


def path_steps(fidelity: float) -> int:
    return round(COARSE_STEPS + fidelity * (FINE_STEPS - COARSE_STEPS))


def starts(equation: Equation, n: int, generator: torch.Generator) -> Tensor:
    """n states in the padded domain, some on its slices and some near its centre."""
    domain, slices = equation.domain, equation.game.slices
    offset = domain.sample(n, generator) - domain.centre
    # A uniform point of many dimensions is never near the centre.
    sparseness = max(0.0, 1 - 3 / equation.d)
    shrunk = _uniform(offset, generator) < CENTRE_SHARE * sparseness
    offset *= _uniform(offset, generator).where(shrunk, 1.0)[:, None]
    on_slices = SLICE_SHARE * (1 if equation.d > 3 else 1 / 3)
    choice = (_uniform(offset, generator) * len(slices) / on_slices).long()
    for index, plane in enumerate(slices):
        extent = plane.extent(domain)
        s = torch.stack([_uniform(offset, generator) for _ in range(2)], 1)
        on_plane = plane.states(domain, extent.lower.to(s) + 2 * s * extent.half_width.to(s))
        offset = (on_plane - domain.centre).where((choice == index)[:, None], offset)
    return equation.wrap(domain.centre + PADDING * offset)


def _stopped(equation: Equation, points: CollocationPoints) -> Tensor:
    lower, upper = equation.bounds(points.t, points.x)
    return points.v.clamp(lower, upper) != points.v


def _tamed(equation: Equation, x: Tensor, moved: Tensor) -> Tensor:
    """Keep paths finite under early policies, and under drifts too fast for the step."""
    centre, half_width = equation.domain.centre, equation.domain.half_width
    stride = 2 * half_width + 0.3 * (x - centre).abs()
    moved = moved.where(moved.isfinite(), centre).clamp(x - stride, x + stride)
    return moved.clamp(centre - REACH * half_width, centre + REACH * half_width)


def _uniform(like: Tensor, generator: torch.Generator) -> Tensor:
    """One number in [0, 1) for each row."""
    return like.new_empty(len(like)).uniform_(generator=generator)
