"""A better value at given points: ṽ plus the integral of its residual."""

import torch
from torch import Tensor

from hji_cli.analysis.integral import Integral
from hji_cli.analysis.survey import TYPICAL, Survey, choose_method, visited
from hji_cli.errors import InputError
from hji_cli.solvers.pinn.neural import NetworkSolution
from hji_cli.solvers.solution import Solution

SECONDS = 18.0  # nominal, on one core
POINTS, MOST_POINTS = 200, 100_000  # beyond the first, more points never mean fewer steps
FEWEST_PATHS, MOST_PATHS = 8, 512


def refine(
    solution: Solution, t: Tensor, x: Tensor, seed: int = 0, seconds: float = SECONDS
) -> tuple[Tensor, Tensor]:
    """The refined value (n,) and its standard error (n,), both NaN where a path blows up.

    The points share `seconds` of work, down to FEWEST_PATHS paths each. Without noise the value
    comes from play, and the error given is mostly that of the time step.
    """
    if not isinstance(solution, NetworkSolution):
        raise InputError("refine=true is for a network's run; to refine a grid, raise grid.nodes")
    if len(t) > MOST_POINTS:
        raise InputError(f"refine=true takes at most {MOST_POINTS:,} points, not {len(t):,}")
    generator = torch.Generator(solution.equation.device).manual_seed(seed)
    method = choose_method(solution, *visited(solution, TYPICAL, generator), generator)
    if isinstance(method, Integral):
        steps, rows = method.work.fit(seconds, 64, FEWEST_PATHS * min(len(t), POINTS))
        paths = min(MOST_PATHS, max(FEWEST_PATHS, rows // len(t)))
        survey = Survey.take(method, t, x, paths, steps, generator)
        gap, stderr = survey.samples.mean(0), survey.samples.std(0) / paths**0.5
    else:
        steps, _ = method.work.fit(seconds / 1.5, 1024, min(len(t), POINTS))
        survey, coarse = (Survey.take(method, t, x, 1, n, generator) for n in (steps, steps // 2))
        gap, stderr = survey.samples[0], (survey.samples[0] - coarse.samples[0]).abs()
    return survey.value + gap.to(t.dtype), stderr.to(t.dtype)
