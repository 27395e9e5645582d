"""A grid solution's error over [0, T], from how it changes with the resolution."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from hji_cli.solvers.grid.level import Level
from hji_cli.solvers.grid.timeline import spreads

TIMES = 8  # evenly spaced ones at which the error is found, and as many where snapshots crowd


@dataclass
class Estimate:
    errors: dict[float, float]  # by time: the root mean square over the domain
    relative: float  # at t = 0, over the value's own root mean square
    order: float  # of convergence
    shortfall: float  # the part that a finer mesh would lower, to compare with the tolerance


def estimate_error(levels: Sequence[Level]) -> Estimate:
    """The last level's, by Richardson's method. With one level, the error is the whole spread."""
    fine, recipe, equation = levels[-1], levels[-1].recipe, levels[-1].equation
    generator = torch.Generator(equation.device).manual_seed(0)
    t = equation.domain.centre.new_zeros(recipe.test_points // 3 ** max(equation.d - 3, 0))
    x = equation.sample_in_play(t, generator)
    starts = [_values(level, [0.0], x)[0] for level in levels]
    finite = torch.stack([v <= level.ceiling for level, v in zip(levels, starts, strict=True)]).all(
        0
    )
    starts = [v[finite if finite.sum() > 1 else slice(None)] for v in starts]
    size, spread = max(_rms(starts[-1]), 1e-300), float(starts[-1].std())
    if len(levels) == 1:
        return Estimate({0.0: spread}, spread / size, 1.0, math.inf)
    changes = [_rms(finer - coarser) for coarser, finer in pairwise(starts)]
    ratios = [finer.across / coarser.across for coarser, finer in pairwise(levels)]
    order = _order(fine, changes, ratios)
    falls = ratios[-1] ** order - 1
    errors = {0.0: math.hypot(changes[-1] / falls, fine.settling.remainder if fine.settling else 0)}
    if fine.settling and fine.settling.stalled:
        errors[0.0] = math.hypot(changes[-1] / falls, _creep(fine))
    rounding = 1e-9 * size
    shortfall = errors[0.0] / (min(size, recipe.spread_weight * spread) + rounding)
    if not equation.endless:
        field = fine.solution.field
        snapshots = field.times.cpu()
        # At its own snapshots, the coarser level has no error of interpolation.
        exact = levels[-2].solution.field.times.cpu()[:-1]
        shares = torch.arange(TIMES, dtype=torch.float64) / TIMES
        even = (exact - equation.T * shares[:, None]).abs().argmin(1)
        times = exact[torch.cat([even, ((shares + 0.5 / TIMES) * len(exact)).long()]).unique()]
        coarser, finer = (
            _values(each, times.tolist(), x[: len(x) // TIMES]) for each in levels[-2:]
        )
        spatial = (finer - coarser).square().mean(1).sqrt() / falls
        between = fine.trace.interpolation_errors(snapshots, field.breaks, times)
        between[1] = between[:2].max()  # t = 0 itself is a snapshot
        total = spatial.hypot(between * spreads(finer))
        errors |= dict(zip(times[1:].tolist(), total[1:].tolist(), strict=True))
        sizes = finer.square().mean(1).sqrt().minimum(recipe.spread_weight * spreads(finer))
        later = float((spatial / (sizes + rounding + 1e-300)).max()) / recipe.later_slack
        shortfall = max(shortfall, later)
    return Estimate(errors, errors[0.0] / size, order, shortfall)


def _order(fine: Level, changes: list[float], ratios: list[float]) -> float:
    """The order that the last three levels show, held to what lasts.

    A kink in H soon takes it below three, and one in v to one and a half.
    """
    sharp = any(fine.scheme.sharp)
    if len(changes) == 1:
        return 1.0 if sharp else 2.0
    second_order = fine.march.was_implicit or fine.equation.objective.has_exit
    orders = np.linspace(1, 1.5 if sharp else 2 if second_order else 3, 41)
    falls = (ratios[-2] ** orders - 1) / (1 - ratios[-1] ** -orders)
    return float(orders[np.abs(falls * changes[-1] - changes[-2]).argmin()])


def _creep(level: Level) -> float:
    """How far a value that never settled has drifted in a settling time."""
    assert level.settling is not None
    if level.stranded().any():
        return 0.0
    return _rms(level.settling.change) * level.recipe.windows


def _values(level: Level, times: list[float], x: Tensor) -> Tensor:
    """(times, n), on the CPU in float64."""
    t = x.new_tensor(times).repeat_interleave(len(x))
    return level.solution.value(t, x.repeat(len(times), 1)).view(len(times), -1).cpu().double()


def _rms(values: Tensor) -> float:
    return float(values.square().mean().sqrt())
