"""How fast a game moves under a solution's policies, and the time steps that follow it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor

from hji_cli.analysis.payoff import RunningPayoff
from hji_cli.paths import brownian, even_times, rollout
from hji_cli.recipe.analysis import AnalysisRecipe
from hji_cli.solvers.solution import Solution

TYPICAL = 128  # points on which a rate, a cost or a choice of method is measured
NUDGE = 0.1  # in half-widths: wide, so that a policy that switches has a finite rate
RATIO = 1.4  # of successive times to go, in the layer before T
LATER = 0.25, 0.5, 0.75, 0.94, 0.99  # of the horizon
MOST_EVENTS = 4  # on both sides of which the error is measured


@dataclass(frozen=True)
class TimeScales:
    """A rate is the spectral radius of the drift's Jacobian, at a typical point."""

    horizon: float
    span: float  # the time within which nearly all of a payoff is earned, at most the horizon
    own_rate: float  # with the actions held
    rate: float  # under feedback, if that is larger
    final_rate: float  # the same, at T
    most_steps: int
    events: tuple[tuple[float, float], ...] = ()  # each jump or pulse in time: when, and how long

    @classmethod
    @torch.no_grad()
    def of(
        cls, solution: Solution, generator: torch.Generator, recipe: AnalysisRecipe
    ) -> TimeScales:
        equation = solution.equation
        t = equation.domain.centre.new_empty(TYPICAL // 2)
        x = equation.sample_in_play(t.uniform_(0, equation.T, generator=generator), generator)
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
        payoff = RunningPayoff(t)
        for step in islice(path, 8):
            payoff.advance(step, torch.zeros_like(t))
        closed = max(closed, rate(feedback, step.t, step.end))
        final = 0.0 if equation.endless else rate(feedback, torch.full_like(t, equation.T), x)
        events = {
            (each.t, each.width * equation.T if each.width < math.inf else 0.0): None
            for each in equation.irregularities
            if each.variable == "t" and each.kind != "kink"
        }
        span = _span(solution, x, max(steps, 256), generator)
        return cls(equation.T, span, own, closed, final, recipe.most_steps, tuple(events))

    def steps(self, wanted: int, start: float = 0.0) -> int:
        """`wanted`, or as many more as keep explicit steps stable from `start` on."""
        needed = math.ceil(self.rate * min(self.span, self.horizon - start))
        return max(1, wanted, min(needed, self.most_steps))

    def times(self, start: Tensor, steps: int, graded: bool = False) -> Tensor:
        """From each of `start` (n,) to T, in `steps` steps and more round events and before T.

        Graded steps are shorter at both ends: a start may lie on a shock, and g may be rough.
        """
        end, dt = self.horizon, (self.horizon - start.min().item()) / steps
        share = even_times(start.new_zeros(1), 1.0, steps)
        if graded:
            share = share + 0.7 * share * (1 - share) * (2 * share - 1)
        extra = {
            when + width * shift / 2
            for when, width in self.events[: self.most_steps // 16]
            for shift in (range(-4, 5) if width < 4 * dt else [0])
        }
        left = 0.3 / self.final_rate if self.final_rate * dt > 1 else math.inf
        while left < 2 * dt:
            extra.add(end - left)
            left *= RATIO
        extra = {time for time in extra if start.min() < time < end}
        knee = (start + self.span).clamp_max(end)
        nodes = [start.lerp(knee, share)]
        if (rest := end - knee.min().item()) > 1e-6 * end:
            # What little weight is left takes longer steps.
            count = min(max(steps // 4, math.ceil(self.rate * rest), 1), self.most_steps)
            nodes.append(even_times(knee, end, count)[1:])
        nodes += [start.clamp_min(time)[None] for time in extra]
        return torch.cat(nodes).sort(0).values

    def later_times(self) -> list[float]:
        """The times after 0 at which the error is measured: also where the value changes fast."""
        end = self.horizon
        times = [share * end for share in LATER]
        if self.final_rate * (end - times[-1]) > 3:
            times.append(end - 1 / self.final_rate)
        for when, width in self.events[:MOST_EVENTS]:
            times += [when + side * max(2 * width, end / 200) for side in (-1, 1)]
        distinct = {round(time / end, 2 + (time > 0.9 * end) * 4): time for time in times[::-1]}
        return sorted(float(f"{time:.7g}") for time in distinct.values() if 0 < time < end)


def _span(solution: Solution, x: Tensor, steps: int, generator: torch.Generator) -> float:
    """When the discount and the exits have left 3% of the weight of paths from x."""
    equation, t = solution.equation, x.new_zeros(len(x))
    if not equation.objective.has_exit:
        return min(equation.T, 3.5 / (equation.discount or 1e-300))
    payoff, times = RunningPayoff(t), even_times(t, equation.T, steps)
    for step in rollout(equation, solution.decide, times, x, brownian(equation, generator)):
        payoff.advance(step, t)
        if payoff.weight.mean() < 0.03:
            break
    return equation.T * ((step.index + 1) / steps)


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
