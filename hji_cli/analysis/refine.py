"""A better value at given points: ṽ plus the integral of its residual."""

import torch
from torch import Tensor

from hji_cli.analysis.samples import ErrorSamples, choose_estimator, visited
from hji_cli.analysis.time_scales import TYPICAL, TimeScales
from hji_cli.errors import InputError
from hji_cli.recipe.analysis import DEFAULT_RECIPE, AnalysisRecipe
from hji_cli.solvers.solution import Solution

POINTS, MOST_POINTS = 200, 100_000  # beyond the first, more points never mean fewer steps
FEWEST_PATHS, MOST_PATHS = 8, 512


def refine(
    solution: Solution, t: Tensor, x: Tensor, seed: int = 0, recipe: AnalysisRecipe = DEFAULT_RECIPE
) -> tuple[Tensor, Tensor]:
    """The refined value (n,) and its standard error (n,), both NaN where a path blows up.

    The points share the recipe's work, down to FEWEST_PATHS paths each. Without noise the value
    comes from play, and the error given is mostly that of the time step.
    """
    if not solution.has_residual:
        raise InputError("`refine=True` is for a network; to refine a grid, raise `grid.nodes`")
    if len(t) > MOST_POINTS:
        raise InputError(f"`refine=True` takes at most {MOST_POINTS:,} points, not {len(t):,}")
    t = torch.zeros_like(t) if solution.equation.endless else t
    generator = torch.Generator(solution.equation.device).manual_seed(seed)
    scales, seconds = TimeScales.of(solution, generator, recipe), recipe.refine_seconds
    typical, few = visited(solution, TYPICAL, scales, generator), min(len(t), POINTS)
    estimator = choose_estimator(solution, typical, scales, generator, recipe)
    if estimator.paths > 1:
        steps, rows = estimator.work.fit(seconds, 64, FEWEST_PATHS * few, scales.steps(1))
        paths = min(MOST_PATHS, max(FEWEST_PATHS, rows // len(t)))
        found = ErrorSamples.take(estimator, t, x, paths, steps)
        gap, stderr = found.samples.mean(0), found.samples.std(0) / paths**0.5
    else:
        steps = estimator.work.fit(seconds / 1.5, 1024, few, 2 * scales.steps(1))[0]
        found, coarse = (ErrorSamples.take(estimator, t, x, 1, n) for n in (steps, steps // 2))
        gap, stderr = found.samples[0], (found.samples[0] - coarse.samples[0]).abs()
    if solution.equation.objective.has_exit:  # where play has stopped, the value is exact
        stopped = solution.equation.objective.exit_level(t, x) <= 0
        gap, stderr = gap.masked_fill(stopped, 0), stderr.masked_fill(stopped, 0)
    return found.value + gap.to(t.dtype), stderr.to(t.dtype)
