"""Places that pay far better than the domain does, and that no gradient from it leads to."""

from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from hji_cli.paths import even_times, gradient, rollout
from hji_cli.problem.equation import Equation
from hji_cli.solvers.pinn.derived import resting_cost

SEARCHED = 8.0  # half-widths of the domain from its centre
DESCENTS = 14  # ever shorter steps from each trial state
MOST = 4  # for each player
PULLS, TRIAL_STEPS = 24, 16  # of the paths that find what reaching a prize costs


class Prizes(NamedTuple):
    x: Tensor  # (P, d)
    gain: Tensor  # over what the domain typically pays, (P,): positive for the minimiser


class _Steering(NamedTuple):
    a: Tensor
    b: Tensor
    effort: Tensor  # what the steering player pays for it in a unit of time, (n,)


@lru_cache(maxsize=1)
@torch.no_grad()
def find_prizes(equation: Equation) -> Prizes:
    """Local optima of what resting in a state pays: narrow ones, and those beyond the domain."""
    domain, generator = equation.domain, torch.Generator(equation.device).manual_seed(0)
    found = Prizes(domain.centre[None][:0], domain.centre[:0])
    if equation.is_tube or equation.objective.has_exit:  # their levels lead to their sets
        return found
    usual = _promise(equation, equation.sample(512, generator))
    x = domain.sample(min(8192, 2**16 // equation.d + 1), generator)
    scale = SEARCHED ** torch.empty_like(x[:, :1]).uniform_(generator=generator)
    x = domain.centre + (x - domain.centre) * scale.where(~equation.parameters, 1)
    narrow = _beside_narrow_features(equation, generator)
    for sign in [1] * bool(equation.m) + [-1] * bool(equation.k):
        ends, is_optimum = _descend(equation, torch.cat([narrow, x]), sign)
        is_optimum &= ((ends - domain.centre).abs() > domain.half_width).any(1)
        is_optimum[: len(narrow)] = True
        gain, gains = (sign * (usual.nanmedian() - v) for v in (_promise(equation, ends), usual))
        stands_out = gain > gains.nanquantile(0.95) + 0.5 * gains.nan_to_num(0.0).std() + 1e-30
        gain = gain.where(is_optimum & stands_out & gain.isfinite(), 0)
        for _ in range(MOST):
            best = gain.argmax()
            if gain[best] > 0 and not _costs_too_much(equation, ends[best], gain[best], sign):
                found = Prizes(
                    torch.cat([found.x, ends[best][None]]),
                    torch.cat([found.gain, sign * gain[best][None]]),
                )
            gain = gain * (((ends - ends[best]) / domain.half_width).norm(dim=1) > 0.5)
    return found


def _costs_too_much(equation: Equation, prize: Tensor, gain: Tensor, sign: int) -> bool:
    """Whether steering there from the nearest state of the domain spends more than the gain.

    One player steers, gently on some paths and hard on others, while the other is idle. A prize
    stands if one path arrives for less, and also if none can spend so much.
    """
    if equation.controls_noise:
        return False
    domain = equation.domain
    start = prize.clamp(domain.lower, domain.upper).expand(PULLS, -1)

    def way(x: Tensor) -> Tensor:
        return (x - prize) / domain.half_width

    distance = way(start[0]).norm()
    pull = gain * torch.logspace(-2, 2, PULLS).to(gain) * equation.T / (1 + distance**2)

    def steer(t: Tensor, x: Tensor) -> _Steering:
        p = sign * (pull / (equation.T - t))[:, None] * way(x) / domain.half_width
        (a, b), (idle_a, idle_b) = equation.policy(t, x, p), equation.policy(t, x, 0 * p)
        a, b = (a, idle_b) if sign > 0 else (idle_a, b)
        effort = equation.running_cost(t, x, a, b) - equation.running_cost(t, x, idle_a, idle_b)
        return _Steering(a, b, sign * effort)

    times = even_times(torch.zeros_like(pull), equation.T, TRIAL_STEPS)
    steps = list(rollout(equation, steer, times, start, None))
    too_dear = torch.stack([step.choice.effort * step.dt for step in steps]).sum(0) > gain
    arrives = torch.stack([way(step.end).norm(dim=1) for step in steps]).amin(0) <= distance / 4
    return bool(too_dear.any() and not (arrives & ~too_dear).any())


def _promise(equation: Equation, x: Tensor) -> Tensor:
    """g, and the running cost of the middle actions for half of the horizon, (n,)."""
    half = torch.full_like(x[:, 0], equation.T / 2)
    return equation.terminal(x) + half * resting_cost(equation, half, x)


def _beside_narrow_features(equation: Equation, generator: torch.Generator) -> Tensor:
    domain, places = equation.domain, [equation.domain.centre[None][:0]]
    for each in equation.irregularities:
        if each.method.endswith("_cost") and each.variable == "x" and each.width < torch.inf:
            offsets = domain.sample(16, generator) - domain.centre
            places.append(offsets.new_tensor(each.x) + 2 * each.width * offsets)
    return torch.cat(places)


def _descend(equation: Equation, x: Tensor, sign: int) -> tuple[Tensor, Tensor]:
    """Where steps down sign·promise end, and whether they ended by going to and fro."""
    half_width, moves = equation.domain.half_width, []
    lower, upper = (edge.lerp(equation.domain.centre, 0.01) for edge in equation.support)
    inside = lower.nan_to_num(-torch.inf), upper.nan_to_num(torch.inf)
    for step in range(DESCENTS):
        x = x.clamp(*inside)
        slope = gradient(lambda _, x: _promise(equation, x), x[:, 0], x) * ~equation.parameters
        moves.append(functional.normalize(slope * half_width, eps=1e-30))
        x = x - sign * 0.15 * 2 ** (-step / 3) * half_width * moves[-1]
    turned = torch.stack(moves[-4:]).mean(0).norm(dim=1) < 0.6
    return equation.project(x.clamp(*inside)), turned
