"""The side conditions that the ansatz leaves to the loss: points at which v itself is known."""

from typing import NamedTuple

import torch
from torch import Tensor

from hji_cli.paths import even_times, rollout
from hji_cli.solvers.pinn.solution import CollocationPoints, NetworkSolution
from hji_cli.solvers.pinn.viscosity import is_noiseless, noise_under
from hji_cli.solvers.settings import Settings

EARLIEST = 1 / 3  # of a rough layer: nearer to T than this, nothing is asked of the network


class Stops(NamedTuple):
    """Where paths exited, or came to rest in a game with no end, and the value there."""

    t: Tensor  # (n,)
    x: Tensor  # (n, d)
    value: Tensor  # (n,)


class Pins(NamedTuple):
    """At each of n points, a gap to `value` counts as a residual once multiplied by `rate`."""

    rate: Tensor  # (n,), 0 where the equation holds instead
    value: Tensor  # (n,)


def pin(
    solution: NetworkSolution,
    settings: Settings,
    points: CollocationPoints,
    stops: Stops | None,
    earned: Tensor | None,
    generator: torch.Generator,
) -> tuple[CollocationPoints, Pins]:
    """Move some of the points to T and some to the `stops`, and say what v is there.

    `earned` (n,) is what v must be at the points as they are, or NaN where nothing is known.
    """
    equation, ansatz, every = solution.equation, solution.ansatz, settings.recipe.pinn.pinned_every
    T, rate = equation.T, settings.recipe.kinds.pin_rate / equation.T
    pins = Pins(torch.zeros_like(points.t), torch.zeros_like(points.t))
    if earned is not None:
        pins = Pins(earned.isfinite().to(earned) * rate, earned.nan_to_num(0.0))
    if ansatz.hard:
        return points, pins
    points = CollocationPoints(*(column.clone() for column in points))

    def place(rows: slice, there: CollocationPoints, value: Tensor, rate: float) -> None:
        known = value.isfinite() & there.is_defined(equation)
        index = torch.arange(len(points.t), device=value.device)[rows][known]
        for column, new in zip(points, there, strict=True):
            column[index] = new[known]
        pins.rate[index], pins.value[index] = rate, value[known]

    at_end, at_stops = slice(0, None, every), slice(every // 2, None, every)
    if layer := ansatz.spec.scales.layer:
        points.t.clamp_(max=T - EARLIEST * layer)
        to_go = torch.empty_like(points.t[at_end]).uniform_(EARLIEST, 1, generator=generator)
        there = solution.greedy(T - layer * to_go, points.x[at_end])
        draws = settings.recipe.kinds.layer_draws
        place(at_end, there, _last_step(solution, there, draws, generator), every / T)
    elif not equation.endless:
        points.t[at_end], pins.rate[at_end], pins.value[at_end] = T, every / T, points.g[at_end]
    if stops is not None and len(stops.t):
        shape = points.t[at_stops].shape
        picks = torch.randint(len(stops.t), shape, generator=generator, device=stops.t.device)
        t, x, value = (column[picks] for column in stops)
        if equation.objective.has_exit and not is_noiseless(equation):
            rate = settings.recipe.kinds.noisy_exit_rate / T
        place(at_stops, solution.greedy(t, x), value, rate)
    return points, pins


def _last_step(
    solution: NetworkSolution, points: CollocationPoints, draws: int, generator: torch.Generator
) -> Tensor:
    """The mean payoff of holding the actions until T, (n,), by Latin hypercube sampling."""
    equation, n = solution.equation, len(points.t)
    columns = noise_under(equation, points.t, points.x, points).directions(None, None)
    order = torch.rand(draws, columns.shape[1], generator=generator, device=columns.device)
    shift = torch.empty_like(columns[:, None, :, 0]).uniform_(1e-4, 1 - 1e-4, generator=generator)
    normal = torch.special.ndtri((order.argsort(0) + shift) / draws)
    shocks = (normal @ columns).flatten(0, 1)
    many = points.rows(torch.arange(n, device=columns.device).repeat_interleave(draws))
    times = even_times(many.t, equation.T, 1)
    (step,) = rollout(equation, lambda *_: many, times, many.x, lambda *_: shocks)
    payoff = step.cost + (step.carry * equation.terminal(step.end)).where(step.carry > 0, 0)
    return equation.bounds(points.t, points.x).clip(payoff.view(n, draws).mean(1))
