"""Backward in time from v(T) = g, by third-order strong-stability-preserving Runge-Kutta."""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from hji_cli.errors import DivergedError, InputError
from hji_cli.solvers.grid.scheme import Scheme

MOST_STEPS = 1_000_000
SAFETY = 0.95

Rate = Callable[[float, Tensor, list[Tensor] | None], Tensor]


def march(
    scheme: Scheme, rate: Rate, v: Tensor, times: Tensor, on_step: Callable[[float], None]
) -> Iterator[Tensor]:
    """v at each of `times`, from the last to the first.

    `on_step` is told each step's length over the longest that could have been taken.
    """
    *stops, t = times.tolist()
    # Where nothing moves fast, time must still be refined with space.
    longest = t / min(scheme.mesh.shape)
    yield v
    for stop in reversed(stops):
        while t > stop:
            loads: list[Tensor] = []
            first = rate(t, v, loads)
            stiffness = float(torch.stack(loads).max() + 0 * first.sum())
            if not math.isfinite(stiffness):
                raise DivergedError(f"the grid's values stopped being finite at t = {t:.4g}")
            if stiffness * t > MOST_STEPS:
                raise InputError(
                    f"method=grid would take {stiffness * t:.1e} time steps from t = {t:.4g}: the "
                    "value blows up there, or the game is too stiff for this many grid.nodes"
                )
            frequency = max(stiffness / SAFETY, 1 / longest)
            left = math.ceil((t - stop) * frequency)
            dt = (t - stop) / left
            end = stop + (left - 1) * dt
            u = scheme.bound(end, first.mul_(dt).add_(v))
            u = scheme.bound(t - dt / 2, rate(end, u, None).mul_(dt).add_(u).lerp_(v, 3 / 4))
            v = scheme.bound(end, rate(t - dt / 2, u, None).mul_(dt).add_(u).lerp_(v, 1 / 3))
            t = end
            on_step(dt * frequency)
        yield v
