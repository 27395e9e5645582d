"""How fast a game moves under a solution's policies, and the time steps that follow it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor

from hji_cli.paths import brownian, even_times, rollout
from hji_cli.recipe.analysis import AnalysisRecipe
from hji_cli.solvers.solution import Solution

TYPICAL = 128  # points on which a rate, a cost or a choice of method is measured
NUDGE = 0.1  # in half-widths: wide, so that a policy that switches has a finite rate
RATIO = 1.4  # of successive times to go, in the layer before T


@dataclass(frozen=True)
class TimeScales:
    """A rate is the spectral radius of the drift's Jacobian, at a typical point."""

    horizon: float
    own_rate: float  # with the actions held
    rate: float  # under feedback, if that is larger
    final_rate: float  # the same, at T
    most_steps: int

    @classmethod
    @torch.no_grad()
    def of(
        cls, solution: Solution, generator: torch.Generator, recipe: AnalysisRecipe
    ) -> "TimeScales":
        equation = solution.equation
        x = equation.sample(TYPICAL // 2, generator)
        t = x.new_empty(len(x)).uniform_(0, equation.T, generator=generator)
        a, b = solution.actions(t, x)

        def feedback(t: Tensor, x: Tensor) -> Tensor:
            return equation.drift(t, x, *solution.actions(t, x))

        def rate(drift: Callable[[Tensor, Tensor], Tensor], t: Tensor, x: Tensor) -> float:
            return _rate(drift, t, x, equation.domain.half_width, generator)

        own = rate(lambda t, x: equation.drift(t, x, a, b), t, x)
        closed = max(own, rate(feedback, t, x))
        # Paths may gather where the feedback is much stronger than in most of the domain.
        steps = min(max(16, math.ceil(closed * equation.T)), recipe.most_steps)
        times = even_times(torch.zeros_like(t), equation.T, steps)
        path = rollout(equation, solution.decide, times, x, brownian(equation, generator))
        *_, last = islice(path, 8)
        gathered = rate(feedback, last.t, last.end.where(last.end.isfinite(), x))
        final = rate(feedback, torch.full_like(t, equation.T), x)
        return cls(equation.T, own, max(closed, gathered), final, recipe.most_steps)

    def steps(self, wanted: int) -> int:
        """`wanted`, or as many more as keep explicit steps over the horizon stable."""
        return max(1, wanted, min(math.ceil(self.rate * self.horizon), self.most_steps))


def _rate(
    drift: Callable[[Tensor, Tensor], Tensor],
    t: Tensor,
    x: Tensor,
    scale: Tensor,
    generator: torch.Generator,
) -> float:
    """By power iteration on finite differences. Two gains are averaged, as a rotation needs."""
    here, direction = drift(t, x), torch.empty_like(x).normal_(generator=generator)
    gains = []
    for _ in range(4):
        direction = torch.nn.functional.normalize(direction)
        direction = (drift(t, x + NUDGE * scale * direction) - here) / (NUDGE * scale)
        direction = direction.nan_to_num(0.0, 0.0, 0.0)
        gains.append(direction.norm(dim=1))
    return (gains[-1] * gains[-2]).sqrt().nan_to_num(0.0, 0.0).median().item()
