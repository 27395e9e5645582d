"""A grid solution's error over [0, T], from how it changes with the resolution."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from hji_cli.recipe.grid import GridRecipe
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
    t = equation.domain.centre.new_zeros(recipe.test_points // 3 ** max(equation.d - 3, 0))
    x = equation.sample_in_play(t, torch.Generator(equation.device).manual_seed(0))
    values = torch.cat([_values(level, [0.0], x) for level in levels])
    is_finite = (values <= torch.tensor([[level.ceiling] for level in levels])).all(0)
    values = values[:, is_finite] if is_finite.sum() > 1 else values
    size, spread = max(float(_rms(values[-1])), 1e-300), float(values[-1].std())
    if len(levels) == 1:
        return Estimate({0.0: spread}, spread / size, 1.0, math.inf)
    changes = _rms(values.diff(dim=0)).tolist()
    ratios = [finer.across / coarser.across for coarser, finer in pairwise(levels)]
    order = _order(fine, changes, ratios)
    falls = ratios[-1] ** order - 1
    error = math.hypot(changes[-1] / falls, _unsettled(fine))
    later, lag = ({}, 0.0) if equation.endless else _later_errors(levels[-2], fine, x, falls)
    shortfall = max(error / float(_scales(values[-1:], recipe)), lag / recipe.later_slack)
    return Estimate({0.0: error} | later, error / size, order, shortfall)


def _later_errors(
    coarse: Level, fine: Level, x: Tensor, falls: float
) -> tuple[dict[float, float], float]:
    """The errors after t = 0, the spline's in time included; and the mesh's own, at its largest.

    They are found at some of the coarser level's snapshots, where it has no interpolation error.
    """
    exact, field = coarse.solution.field.times.cpu()[:-1], fine.solution.field
    shares = torch.arange(TIMES, dtype=torch.float64) / TIMES
    even = (exact - fine.equation.T * shares[:, None]).abs().argmin(1)
    times = exact[torch.cat([even, ((shares + 0.5 / TIMES) * len(exact)).long()]).unique()]
    coarser, finer = (
        _values(each, times.tolist(), x[: len(x) // TIMES]) for each in (coarse, fine)
    )
    spatial = _rms(finer - coarser) / falls
    between = fine.trace.interpolation_errors(field.times.cpu(), field.breaks, times)
    between[1] = between[:2].max()  # t = 0 itself is a snapshot
    errors = spatial.hypot(between * spreads(finer))
    later = dict(zip(times[1:].tolist(), errors[1:].tolist(), strict=True))
    return later, float((spatial / _scales(finer, fine.recipe)).max())


def _scales(values: Tensor, recipe: GridRecipe) -> Tensor:
    """What the tolerance is relative to, for each row: its size, unless that is all a constant."""
    sizes = _rms(values)
    return sizes.minimum(recipe.spread_weight * spreads(values)) + 1e-9 * sizes.max() + 1e-300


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


def _unsettled(level: Level) -> float:
    """With no end: the change still to come or, if it never ends, its creep in a settling time."""
    if level.settling is None or level.stranded().any():
        return 0.0
    return level.settling.growth if level.settling.stalled else level.settling.remainder


def _values(level: Level, times: list[float], x: Tensor) -> Tensor:
    """(times, n), on the CPU in float64."""
    t = x.new_tensor(times).repeat_interleave(len(x))
    return level.solution.value(t, x.repeat(len(times), 1)).view(len(times), -1).cpu().double()


def _rms(values: Tensor) -> Tensor:
    return values.square().mean(-1).sqrt()
