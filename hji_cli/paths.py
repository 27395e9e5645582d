"""The one rollout: paths of a game under a policy, a step at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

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


Choice = TypeVar("Choice", bound=Actions)
Level = Callable[[Tensor, Tensor], Tensor]  # (t, x) -> (n,), negative inside a set


@dataclass
class Step(Generic[Choice]):
    """One time step of n paths, with the actions held. Shapes: t and dt (n,), states (n, d)."""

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
        """∫ c dt over the step, (n,)."""
        at = self.t + self.dt / 2, self.middle, self.held.a, self.held.b
        return self.equation.running_cost(*at) * self.dt

    def crossing_chance(self, level: Level) -> Tensor:
        """The probability that `level` ≤ 0 at some time in the step, given its two ends, (n,)."""
        before, after = level(self.t, self.x), level(self.t + self.dt, self.end)
        return self._bridge(before, after, gradient(level, self.t + self.dt / 2, self.middle))

    def _bridge(self, before: Tensor, after: Tensor, normal: Tensor) -> Tensor:
        """The chance that a Brownian bridge between two levels meets 0; `normal` is ∇level."""
        sigma = self.equation.sigma(self.t, self.x)
        across = (normal[:, None] @ sigma)[:, 0] if sigma.ndim else normal * sigma
        variance = across.square().sum(1) * self.dt
        chance = torch.exp(-2 * before * after / variance).nan_to_num(0.0)
        return chance.where((before > 0) & (after > 0), 1.0)


def rollout(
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
    """
    for index, (t, dt) in enumerate(zip(times, times.diff(dim=0), strict=False)):
        choice, span = policy(t, x), dt[:, None]
        shock = torch.zeros_like(x) if noise is None else noise(t, x, choice) * span.sqrt()
        middle = equation.wrap(x + (equation.drift(t, x, choice.a, choice.b) * span + shock) / 2)
        held = policy(t + dt / 2, middle) if reconsider else choice
        f = equation.drift(t + dt / 2, middle, held.a, held.b)
        end = equation.project(torch.addcmul(x + shock, f, span))
        step = Step(equation, index, t, x, choice, dt, shock, middle, held, end)
        yield step
        x = step.end


def brownian(
    equation: Equation, generator: torch.Generator | None, added: Tensor | None = None
) -> Callable[[Tensor, Tensor, Actions], Tensor]:
    """The game's own noise for `rollout`, with independent noise of size `added` in each state."""
    return lambda t, x, _: Noise.of(equation, t, x, added).increment(generator)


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


def euler_step(
    equation: Equation,
    t: Tensor,
    x: Tensor,
    f: Tensor,
    dt: float | Tensor,
    generator: torch.Generator | None,
    added: Tensor | None = None,
) -> Tensor:
    """X(t + dt), (n, d), under the drift f, the game's noise and `added` noise in each state.

    `dt` is a number or (n,).
    """
    dt = dt[:, None] if isinstance(dt, Tensor) else dt
    increment = Noise.of(equation, t, x, added).increment(generator)
    return equation.wrap(x + f * dt + increment * dt**0.5)
