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
    scheme: Scheme, rate: Rate, v: Tensor, times: Tensor, kept: Callable[[Tensor], None]
) -> Iterator[float]:
    """Hand `kept` v at each of `times`, from the last to the first.

    Yields each step's length over the longest that could have been taken.
    """
    *stops, t = times.tolist()
    slowest = min(scheme.mesh.shape) / t  # where nothing moves fast, time is refined with space

    def measured(t: float, v: Tensor) -> tuple[Tensor, float]:
        """The rate, and the steps per unit of time that keep it stable."""
        loads: list[Tensor] = []
        slope = rate(t, v, loads)
        stiffness = float(torch.stack(loads).max() + 0 * slope.sum())
        if not math.isfinite(stiffness):
            node = slope.isfinite().logical_not().view(-1, scheme.terminal.numel()).any(0).int()
            x = scheme.mesh.states().flatten(0, -2)[node.argmax()]
            raise DivergedError(
                f"the grid's values stopped being finite at t = {t:.4g}, near x = "
                f"({', '.join(f'{state:.3g}' for state in x.tolist())}): the value blows up, or "
                "the game is not defined there, and the grid needs a margin around the domain"
            )
        return slope, max(stiffness / SAFETY, slowest)

    kept(v)
    for stop in reversed(stops):
        while t > stop:
            first, frequency = measured(t, v)
            while True:
                if frequency * t > MOST_STEPS:
                    raise InputError(
                        f"method=grid would take {frequency * t:.1e} time steps from t = {t:.4g}: "
                        "the value blows up there, or the game is too stiff for these grid.nodes"
                    )
                left = math.ceil((t - stop) * frequency)
                dt = (t - stop) / left
                end = stop + (left - 1) * dt
                u = scheme.bound(end, torch.add(v, first, alpha=dt))
                second, ahead = measured(end, u)
                if ahead * dt < 1.3:  # else the speeds grew within the step
                    break
                frequency = min(ahead, 4 / dt)
            u = scheme.bound(t - dt / 2, second.mul_(dt).add_(u).lerp_(v, 3 / 4))
            v = scheme.bound(end, rate(t - dt / 2, u, None).mul_(dt).add_(u).lerp_(v, 1 / 3))
            t = end
            yield dt * frequency
        kept(v)
