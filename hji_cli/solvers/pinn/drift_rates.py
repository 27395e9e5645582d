"""How fast the drift itself acts: what the eigenvalues of ∂f/∂x are, over the domain."""

import math
from collections.abc import Callable
from functools import lru_cache

import torch
from torch import Tensor

from hji_cli.paths import Actions
from hji_cli.problem.equation import Equation
from hji_cli.solvers.pinn.solution import greedy_for_terminal
from hji_cli.solvers.pinn.viscosity import noise_under

PROBES, STEPS = 32, 32  # points, and steps of a power iteration in one horizon
SETTLING_STEPS = 16
NUDGE = 0.01  # of the finite differences, in half-widths of the domain


@lru_cache(maxsize=1)
def growth_rate(equation: Equation) -> float:
    """The largest real part of an eigenvalue, at the more unstable of some points."""
    jacobian_times, dt = _jacobian(equation), equation.T / STEPS

    def flow(gap: Tensor) -> Tensor:
        return gap + dt * jacobian_times(gap + dt / 2 * jacobian_times(gap))

    return (_log_growth(equation, flow) / dt).nan_to_num(0.0).quantile(0.75).item()


@lru_cache(maxsize=1)
def spectral_radius(equation: Equation) -> float:
    """The largest modulus of an eigenvalue, at a typical point."""
    return _log_growth(equation, _jacobian(equation)).exp().nan_to_num(0.0).median().item()


def closed_loop_rates(
    equation: Equation, policy: Callable[[Tensor, Tensor], Actions], x: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """How fast each state answers a change of all states, and a change of itself, both (d,).

    They are quantiles, so a policy's switching surfaces do not count.
    """
    t, usual = _probes(equation)
    t, x = t.repeat_interleave(4), (usual if x is None else x).repeat_interleave(4, 0)
    gap = torch.empty_like(x).bernoulli_(generator=torch.Generator(x.device).manual_seed(1)) * 2 - 1
    nudge = NUDGE * equation.domain.half_width * gap
    t, x = t.repeat(2), torch.cat([x, x + nudge])
    actions = policy(t, x)
    f, nudged = equation.drift(t, x, actions.a, actions.b).chunk(2)
    slopes = ((nudged - f) / nudge).nan_to_num(0.0, 0.0, 0.0)
    own = slopes.unflatten(0, (-1, 4)).mean(1)
    return slopes.abs().quantile(0.7, dim=0), own.median(0).values.abs()


def settled_rate(equation: Equation, policy: Callable[[Tensor, Tensor], Actions]) -> float:
    """The fastest that a state answers itself, in the domain or where play from there settles."""
    (t, x), generator = _probes(equation), torch.Generator(equation.device).manual_seed(0)
    fastest = 0.0
    for _ in range(SETTLING_STEPS):
        rates, own = closed_loop_rates(equation, policy, x)
        fastest, actions = max(fastest, own.max().item()), policy(t, x)
        dt = (0.3 / rates).clamp_max(equation.T / SETTLING_STEPS)
        x = own_clock_step(equation, t, x, actions, dt, generator)
    return fastest


def own_clock_step(
    equation: Equation,
    t: Tensor,
    x: Tensor,
    actions: Actions,
    dt: Tensor,
    generator: torch.Generator,
) -> Tensor:
    """An Euler step with a length for each state: slow ones travel, while fast ones settle."""
    shock = noise_under(equation, t, x, actions).increment(generator)
    move = equation.drift(t, x, actions.a, actions.b) * dt + shock * dt.sqrt()
    stride = equation.domain.half_width
    moved = x + move.nan_to_num(0.0).clamp(-stride, stride)
    moved = equation.project(moved.clamp(*(0.9 * edge + 0.1 * x for edge in equation.support)))
    if not equation.objective.has_exit:
        return moved
    return moved.where(equation.objective.exit_level(t, moved)[:, None] > 0, x)


def _probes(equation: Equation) -> tuple[Tensor, Tensor]:
    x = equation.sample(PROBES, torch.Generator(equation.device).manual_seed(0))
    return torch.linspace(0, equation.T, PROBES).to(x), x


def _jacobian(equation: Equation) -> Callable[[Tensor], Tensor]:
    """gap -> ∂f/∂x·gap at the probes, with both in half-widths of the domain."""
    (t, x), nudge = _probes(equation), NUDGE * equation.domain.half_width
    a, b = greedy_for_terminal(equation, t, x)[-2:]
    f = equation.drift(t, x, a, b)
    return lambda gap: (equation.drift(t, x + nudge * gap, a, b) - f) / nudge


@torch.no_grad()
def _log_growth(equation: Equation, linear_map: Callable[[Tensor], Tensor]) -> Tensor:
    """Power iteration, (PROBES,). Its first two thirds let polynomial growth die down."""
    generator, growth = torch.Generator(equation.device).manual_seed(1), []
    gap = equation.domain.lower.new_empty(PROBES, equation.d).normal_(generator=generator)
    gap /= math.sqrt(equation.d)
    for _ in range(3 * STEPS):
        gap = linear_map(gap)
        size = gap.norm(dim=1)
        gap = gap / size[:, None]
        growth.append(size.log())
    return torch.stack(growth[-STEPS:]).mean(0)
