"""Samples of v − ṽ at many starts, and what can be read from them despite their noise."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from hji_cli.analysis.integral import ResidualIntegral
from hji_cli.analysis.payoff import RunningPayoff
from hji_cli.analysis.play import PlayEstimator, is_noisy
from hji_cli.analysis.time_scales import TYPICAL, TimeScales
from hji_cli.paths import brownian, even_times, rollout
from hji_cli.recipe.analysis import AnalysisRecipe
from hji_cli.solvers.solution import Solution

Estimator = ResidualIntegral | PlayEstimator


class Error(NamedTuple):
    """Over the domain at one time: the error's root mean square, and the value's own sizes."""

    rms: float
    size: float  # the value's root mean square
    spread: float  # its standard deviation

    @classmethod
    def of(cls, rms: float, value: Tensor) -> Error:
        """No error is less than that of rounding the values (n,) to their dtype."""
        size = value.double().square().mean().sqrt().item()
        rounding = torch.finfo(value.dtype).eps * size / 5
        return cls(math.hypot(rms, rounding), size, value.double().std(correction=0).item())

    @property
    def relative(self) -> float:
        return _ratio(self.rms, self.size)

    @property
    def over_spread(self) -> float:
        return _ratio(self.rms, self.spread)


@dataclass(frozen=True)
class ErrorSamples:
    x: Tensor  # the starts, (n, d)
    value: Tensor  # ṽ, (n,)
    samples: Tensor  # independent ones of v − ṽ, (paths, n), in float64; NaN where a path blew up
    left: Tensor  # whether each path left the covered region, (paths, n)
    weights: Tensor | float = 1.0  # of the starts, (n,), which make their mean one over the domain

    @classmethod
    def take(
        cls,
        estimator: Estimator,
        t: Tensor,
        x: Tensor,
        paths: int,
        steps: int,
        weights: Tensor | float = 1.0,
    ) -> ErrorSamples:
        size = max(256, (2**20 if x.is_cuda else 2**16) // x.shape[1])
        starts = torch.arange(len(t), device=t.device).repeat(paths)
        parts = starts.tensor_split(math.ceil(len(starts) / size))
        results = [estimator(t[part], x[part], steps) for part in parts]
        samples, left = (torch.cat(c).view(paths, -1) for c in zip(*results, strict=True))
        samples = samples.double().nan_to_num(torch.nan, torch.nan, torch.nan)
        return cls(x, estimator.solution.value(t, x), samples, left | samples.isnan(), weights)

    @property
    def errors(self) -> Tensor:
        """The samples. Where a path blew up, the value counts as wholly wrong."""
        size = self.value.double().square().mean().sqrt()
        return self.samples.where(~self.samples.isnan(), size)

    @property
    def squares(self) -> Tensor:
        """(v − ṽ)², (n,), from products of different paths, whose noise cancels on average."""
        errors, paths = self.errors, len(self.samples)
        return errors.mean(0).square() - (errors.var(0) / paths if paths > 1 else 0)

    @property
    def uncertainty(self) -> Tensor:
        """The standard error of the squares' mean."""
        return (self.weights * self.squares).std() / math.sqrt(len(self.x))

    @property
    def mean_square(self) -> Tensor:
        """Of the error; never less than the noise can resolve."""
        return self.mean(self.squares).maximum(self.uncertainty)

    @property
    def error(self) -> Error:
        """Beside the corrected value, which is the nearer to v, and the spread of ṽ."""
        corrected = self.value + self.samples.nan_to_num(0.0).mean(0)
        deviation = self.value.double() - self.mean(self.value)
        size, spread = (self.mean(each.square()).sqrt().item() for each in (corrected, deviation))
        return Error(Error.of(self.mean_square.sqrt().item(), self.value).rms, size, spread)

    def mean(self, figures: Tensor) -> Tensor:
        """Over the domain, of figures (n,) or (paths, n)."""
        return (self.weights * figures.double()).mean()


@torch.no_grad()
def visited(
    solution: Solution, n: int, scales: TimeScales, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """At most n fresh points t (n,) and x (n, d) on closed-loop paths from the domain."""
    equation, steps = solution.equation, scales.steps(16)
    t = equation.domain.centre.new_empty(max(16, n // (1 if equation.objective.has_exit else 4)))
    t.uniform_(0, scales.span / 16, generator=generator)
    x, times = equation.sample_in_play(t, generator), even_times(t, scales.span, steps)
    payoff, nodes = RunningPayoff(t), []
    for step in rollout(equation, solution.decide, times, x, brownian(equation, generator)):
        if step.index % (steps // 16) == 0:
            playing = payoff.weight > 0
            nodes.append((step.t[playing], step.x[playing]))
        payoff.advance(step, torch.zeros_like(t))
    t, x = map(torch.cat, zip(*nodes, strict=True))
    order = torch.randperm(len(t), generator=generator, device=t.device)[:n]
    return t[order], x[order]


def bounded_residual(
    solution: Solution, t: Tensor, x: Tensor, probes: int, generator: torch.Generator
) -> Tensor:
    """R, (n,). In a tube, the gap to a bound counts as a residual once it is divided by T."""
    equation, residual = solution.equation, solution.residual(t, x, probes, generator)
    if not equation.is_tube:
        return residual
    value = solution.value(t, x)
    return (equation.bounds(t, x).clip(value + equation.T * residual) - value) / equation.T


def patchy_starts(
    solution: Solution, t: Tensor, generator: torch.Generator, recipe: AnalysisRecipe
) -> tuple[Tensor, Tensor | float]:
    """A state for each time (n,), and its weight: importance sampling by the residual there.

    Much of an error often lies in a small part of the domain. Half of the starts stay uniform.
    """
    if not solution.has_residual:
        return solution.equation.sample_in_play(t, generator), 1.0
    times = t.repeat(recipe.candidates)
    x = solution.equation.sample_in_play(times, generator)
    squares = bounded_residual(solution, times, x, recipe.probes, generator).double().square()
    squares = squares.nan_to_num(0.0, 0.0)
    density = 1 + (squares / squares.mean()).nan_to_num(0.0)
    chosen = density.multinomial(len(t), replacement=True, generator=generator)
    weights = 1 / density[chosen]
    return x[chosen], weights / weights.mean()


def choose_estimator(
    solution: Solution,
    points: tuple[Tensor, Tensor],
    scales: TimeScales,
    generator: torch.Generator,
    recipe: AnalysisRecipe,
) -> Estimator:
    """The integral if there is noise. Without noise, the residual does not determine the value."""
    typical = points[0][:TYPICAL], points[1][:TYPICAL]
    if solution.has_residual and is_noisy(solution.equation, *typical):
        return ResidualIntegral(solution, typical, scales, generator, recipe)
    return PlayEstimator(solution, recipe.deviations, typical, scales, generator, recipe)


def _ratio(error: float, size: float) -> float:
    return 0.0 if error == 0 else error / size if size else math.inf
