"""Samples of v − ṽ at many starts, and what can be read from them despite their noise."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from hji_cli.analysis.deviation import Playoff
from hji_cli.analysis.integral import Integral
from hji_cli.analysis.score import Score
from hji_cli.analysis.simulate import simulate
from hji_cli.solvers.pinn.neural import NetworkSolution
from hji_cli.solvers.solution import Solution

Method = Integral | Playoff
TYPICAL = 128  # points on which a method is planned
TRIES = 2  # deviations by each player, where play is the only evidence


@dataclass(frozen=True)
class Survey:
    t: Tensor  # (n,)
    x: Tensor  # (n, d)
    value: Tensor  # ṽ, (n,)
    samples: Tensor  # independent ones of v − ṽ, (paths, n), in float64; NaN where a path blew up
    left: Tensor  # whether each path left the covered region, (paths, n)

    @classmethod
    def take(
        cls,
        method: Method,
        t: Tensor,
        x: Tensor,
        paths: int,
        steps: int,
        generator: torch.Generator,
    ) -> "Survey":
        size = max(256, 2**20 // x.shape[1]) if x.is_cuda else max(256, 2**16 // x.shape[1])
        starts = torch.arange(len(t), device=t.device).repeat(paths)
        parts = starts.tensor_split(math.ceil(len(starts) / size))
        results = [method(t[part], x[part], steps, generator) for part in parts]
        samples, left = (torch.cat(c).view(paths, -1) for c in zip(*results, strict=True))
        samples = samples.double().nan_to_num(torch.nan, torch.nan, torch.nan)
        return cls(t, x, method.solution.value(t, x), samples, left | samples.isnan())

    def rows(self, index: slice | Tensor) -> "Survey":
        at = self.t[index], self.x[index], self.value[index]
        return Survey(*at, self.samples[:, index], self.left[:, index])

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
        return self.squares.std() / math.sqrt(len(self.t))

    @property
    def mean_square(self) -> Tensor:
        """Of the error; never less than the noise can resolve."""
        return self.squares.mean().maximum(self.uncertainty)

    @property
    def relative(self) -> float:
        """The relative L2 error, against the corrected value, which is the nearer to v."""
        corrected = self.value + self.samples.nan_to_num(0.0).mean(0)
        return Score.of(self.mean_square, corrected).relative


def visited(solution: Solution, n: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """At most n fresh points t (n,) and x (n, d) on closed-loop paths from the domain."""
    equation, steps = solution.equation, 16
    x0 = equation.domain.sample(max(16, n // 4), generator)
    t0 = x0.new_empty(len(x0)).uniform_(0, equation.T / steps, generator=generator)
    paths = simulate(solution, t0, x0, steps=steps, generator=generator)
    t, x = paths.t[:-1].flatten(), paths.x[:-1].flatten(0, 1)
    order = torch.randperm(len(t), generator=generator, device=t.device)
    order = order[x[order].isfinite().all(1)][:n]
    return t[order], x[order]


def choose_method(solution: Solution, t: Tensor, x: Tensor, generator: torch.Generator) -> Method:
    """The integral if there is noise. Without noise, the residual does not determine the value."""
    t, x = t[:TYPICAL], x[:TYPICAL]
    if isinstance(solution, NetworkSolution) and solution.equation.sigma(t, x).any():
        return Integral.plan(solution, t, x, generator)
    return Playoff(solution, TRIES, t, x, generator)
