"""The one rollout: paths of a game under a policy, a step at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from hji_cli.problem.equation import Equation
from hji_cli.problem.noise import Noise


class Actions(Protocol):
    """What a policy returns: a (n, m) and b (n, k), beside whatever else it found."""

    @property
    def a(self) -> Tensor: ...

    @property
    def b(self) -> Tensor: ...


Level = Callable[[Tensor, Tensor], Tensor]  # (t, x) -> (n,), negative inside a set
CHORDS = 8  # pieces in which a step is searched for a set that is smaller than it
NEVER = 1e-6  # a chance of crossing that is neglected


class Crossing(NamedTuple):
    """Where n paths meet a set within a step, if they do."""

    chance: Tensor  # that they do, (n,); without noise it is 0 or 1
    after: Tensor  # the time from the step's start, (n,)
    x: Tensor  # just inside the set, (n, d)


@dataclass
class Step[Choice: Actions]:
    """One time step of n paths, with the actions held. Shapes: t and dt (n,), states (n, d).

    Whatever the discount and the exits, a payoff obeys J(t, x) = cost + carry·J(t + dt, end).
    """

    equation: Equation
    index: int
    t: Tensor
    x: Tensor
    choice: Choice  # the policy's, at (t, x)
    dt: Tensor
    noise: Tensor  # σ ΔW
    middle: Tensor  # the state at t + dt/2
    held: Choice  # what is played over the step
    end: Tensor  # the state at t + dt. The caller may replace it, to restart or restrain a path

    @property
    def cost(self) -> Tensor:
        """∫ c dt while play lasts, and the exit cost if it stops, both discounted to t, (n,)."""
        c = self.equation.running_cost(*self.midway, self.held.a, self.held.b)
        return self.earned(c, self.equation.objective.exit_cost)

    @property
    def carry(self) -> Tensor:
        """The discount over the step, times the chance that play goes on, (n,)."""
        discount = torch.exp(-self.equation.discount * self.dt)
        return discount if self.exit is None else discount * (1 - self.exit.chance)

    def earned(self, rate: Tensor, on_exit: Level) -> Tensor:
        """As `cost`, for any rate (n,) taken `midway` and any payment on_exit(t, x)."""
        rho, stop = self.equation.discount, self.exit

        def annuity(time: Tensor) -> Tensor:
            return -torch.expm1(-rho * time) / rho if rho else time

        if stop is None:
            return rate * annuity(self.dt)
        lasts = annuity(self.dt).lerp(annuity(stop.after), stop.chance)
        paid = stop.chance * torch.exp(-rho * stop.after) * on_exit(self.t + stop.after, stop.x)
        return (rate * lasts).where(lasts > 0, 0) + paid.where(stop.chance > 0, 0)

    @property
    def midway(self) -> tuple[Tensor, Tensor]:
        """(t, x) halfway through the part of the step that lies outside the exit set."""
        if self.exit is None:
            return self.t + self.dt / 2, self.middle
        cut = self.exit.chance == 1
        halfway = self._between(self.exit.x, 0.5).where(cut[:, None], self.middle)
        return self.t + self.exit.after.where(cut, self.dt) / 2, halfway

    @cached_property
    def exit(self) -> Crossing | None:
        """Where paths meet the exit set, if there is one. Read it before replacing `end`."""
        objective = self.equation.objective
        return self.crossing(objective.exit_level) if objective.has_exit else None

    def crossing(self, level: Level) -> Crossing:
        """Where paths meet {level ≤ 0}: on the chord of the step, or else by a Brownian bridge."""
        equation, n = self.equation, len(self.t)
        shares = torch.linspace(0, 1, CHORDS + 1).to(self.t)[:, None]
        on_chord = self._between(self.end, shares[..., None])
        levels = level((self.t + shares * self.dt).flatten(), on_chord.flatten(0, 1)).view(-1, n)
        hits, first = (levels <= 0).max(0, keepdim=True)
        outside, inside = (levels.gather(0, at)[0] for at in ((first - 1).relu(), first))
        before, after, hits = levels[0], levels[-1], hits[0]
        on_hit = (first[0] - inside / (inside - outside)) / CHORDS
        share = on_hit.where(hits, before / (before + after)).where(before > 0, 0).nan_to_num(0.0)
        t, x = self.t + share * self.dt, self._between(self.end, share[:, None])

        sigma = equation.sigma(self.t, self.x, self.choice.a, self.choice.b)

        def bridge(normal: Tensor) -> Tensor:
            across = (normal[:, None] @ sigma)[:, 0] if sigma.ndim else normal * sigma
            chance = torch.exp(-2 * before * after / (across.square().sum(1) * self.dt))
            return chance.where(chance > NEVER, 0).where(~hits, 1)

        normal = gradient(level, t, x)
        if not len(near := ((bridge(normal) > 0) & (before > 0)).nonzero()[:, 0]):
            return Crossing(hits.to(t.dtype), t - self.t, x)
        when, edge, slope = t[near], x[near], normal[near]
        for turn in range(3):  # Newton's steps to just inside the boundary
            slope = gradient(level, when, edge) if turn else slope
            towards = slope * equation.domain.half_width**2
            depth = 2e-6 * (slope.abs() * (edge.abs() + equation.domain.half_width)).sum(1)
            move = (level(when, edge) + depth) / (towards * slope).sum(1)
            edge = equation.wrap(edge - (move[:, None] * towards).nan_to_num(0.0, 0.0, 0.0))
        # The mean slope on the way there turns levels into distances, to second order.
        normal[near], x[near] = (normal[near] + slope) / 2, edge
        return Crossing(bridge(normal), t - self.t, x)

    def _between(self, other: Tensor, share: Tensor | float) -> Tensor:
        """The states that share of the way from x to `other`, by the short way round angles."""
        way, centre = other - self.x, self.equation.domain.centre
        if self.equation.game.periodic:
            way = self.equation.wrap(centre + way) - centre
        return self.equation.wrap(self.x + share * way)


def rollout[Choice: Actions](
    equation: Equation,
    policy: Callable[[Tensor, Tensor], Choice],
    times: Tensor,
    x: Tensor,
    noise: Callable[[Tensor, Tensor, Choice], Tensor] | None,
    reconsider: bool = False,
) -> Iterator[Step[Choice]]:
    """Midpoint steps from the states x (n, d), through `times` (steps + 1, n).

    `noise(t, x, choice)` gives σξ (n, d) for standard normal ξ; see `brownian`. With `reconsider`
    the policy is asked again at each midpoint, which follows continuous feedback more closely.
    No path crosses the game's support. Paths go on through an exit set: see `Step.carry`.
    """
    lower, upper = equation.support
    is_confined = bool(lower.isfinite().any() | upper.isfinite().any())

    def confined(moved: Tensor) -> Tensor:
        """A step covers at most nine tenths of the way to an edge."""
        return moved.clamp(0.9 * lower + 0.1 * x, 0.9 * upper + 0.1 * x) if is_confined else moved

    for index, (t, dt) in enumerate(zip(times, times.diff(dim=0), strict=False)):
        choice, span = policy(t, x), dt[:, None]
        shock = torch.zeros_like(x) if noise is None else noise(t, x, choice) * span.sqrt()
        f = equation.drift(t, x, choice.a, choice.b)
        middle = equation.wrap(confined(x + (f * span + shock) / 2))
        held = policy(t + dt / 2, middle) if reconsider else choice
        f = equation.drift(t + dt / 2, middle, held.a, held.b)
        end = equation.project(confined(torch.addcmul(x + shock, f, span)))
        step = Step(equation, index, t, x, choice, dt, shock, middle, held, end)
        yield step
        x = step.end


def brownian(
    equation: Equation, generator: torch.Generator | None, added: Tensor | None = None
) -> Callable[[Tensor, Tensor, Actions], Tensor]:
    """The game's own noise for `rollout`, with independent noise of size `added` in each state."""
    return lambda t, x, act: Noise.of(equation, t, x, added, act.a, act.b).increment(generator)


def gradient(function: Level, t: Tensor, x: Tensor) -> Tensor:
    """∇ₓ of function(t, x), (n, d), without a graph; 0 where it is not finite."""
    with torch.inference_mode(False), torch.enable_grad():
        x = x.detach().clone().requires_grad_()
        total = function(t.clone(), x).sum()
        if not total.requires_grad:
            return torch.zeros_like(x)
        return torch.autograd.grad(total, x, materialize_grads=True)[0].nan_to_num(0.0, 0.0, 0.0)


def even_times(start: Tensor, end: float, steps: int) -> Tensor:
    """From each of `start` (n,) to `end` in equal steps, (steps + 1, n)."""
    shares = torch.linspace(0, 1, steps + 1, dtype=start.dtype, device=start.device)
    return start.lerp(torch.full_like(start, end), shares[:, None])
