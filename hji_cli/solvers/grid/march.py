"""Backward in time, by steps that are as long as is stable and accurate."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from hji_cli.errors import DivergedError
from hji_cli.solvers.grid.implicit import ImplicitNoise, takes_noise_implicitly
from hji_cli.solvers.grid.scheme import Scheme
from hji_cli.solvers.grid.timeline import Timeline

Rate = Callable[[float, Tensor, list[Tensor] | None], Tensor]
MOST_GROWTH = 1.3  # of the loads within a step, beyond which it is taken again


class TimeLevel(NamedTuple):
    t: float
    v: Tensor
    evaluations: int  # of the rate


class _Slope(NamedTuple):
    """The rate, and the loads of `Scheme.rate`. They are NaN if it is not finite."""

    rate: Tensor
    load: float
    drift_load: float


class March:
    """Third-order strong-stability-preserving Runge-Kutta steps, or Rosenbrock steps.

    The latter take the noise implicitly, where it would make the former very short. `across` sets
    how finely time is resolved.
    """

    def __init__(self, scheme: Scheme, rate: Rate, timeline: Timeline, across: float):
        self.scheme, self.rate, self.timeline, self.across = scheme, rate, timeline, across
        self.recipe = timeline.recipe
        self.implicit_cost = 3 + 4 * scheme.equation.d  # in evaluations of the rate
        self.was_implicit = False

    def steps(self, v: Tensor, times: Sequence[float]) -> Iterator[TimeLevel]:
        """From v at the first of `times`, which descend, with a step ending on each."""
        t, *stops = times
        for stop in stops:
            while t > stop:
                t, v, _ = step = self._step(t, v, stop)
                yield step

    def _step(self, t: float, v: Tensor, stop: float) -> TimeLevel:
        recipe, ahead, evaluations = self.recipe, self._slope(t, v), 1
        first, load, drift_load = ahead
        longest = self.timeline.longest_step(t, self.across)
        accurate = self.timeline.longest_implicit_step(t, self.across)
        while math.isfinite(ahead.load) and t - longest < t:
            dt = 1 / max(1 / longest, 1 / accurate, drift_load / recipe.cfl)
            saving = 3 * min(dt, t - stop) * load / self.implicit_cost
            implicit = (
                takes_noise_implicitly(self.scheme.equation) and saving > recipe.implicit_gain
            )
            dt = dt if implicit else 1 / max(1 / longest, load / recipe.cfl)
            left = math.ceil((t - stop) / dt * (1 - 1e-9))
            dt = (t - stop) / left
            end = stop + (left - 1) * dt
            if implicit:
                solve = ImplicitNoise(self.scheme.mesh, self.scheme.diffusivities(t - dt / 2), dt)
            slope = solve(first) if implicit else first
            u = self.scheme.bound(end, torch.add(v, slope, alpha=dt))
            ahead, evaluations = self._slope(end, u), evaluations + 1
            steps_needed = dt * (ahead.drift_load if implicit else ahead.load)
            if not steps_needed < MOST_GROWTH:
                longest = dt / min(steps_needed / recipe.cfl, 4)
            elif implicit:  # ROS2 with γ = 1, which is second order whatever `solve` inverts
                self.was_implicit = True
                u.add_(solve(ahead.rate.sub_(slope, alpha=2)).add_(slope), alpha=dt / 2)
                return TimeLevel(
                    end, self.scheme.bound(end, u), evaluations + self.implicit_cost - 2
                )
            else:
                u = self.scheme.bound(t - dt / 2, ahead.rate.mul_(dt).add_(u).lerp_(v, 3 / 4))
                u = self.rate(t - dt / 2, u, None).mul_(dt).add_(u).lerp_(v, 1 / 3)
                return TimeLevel(end, self.scheme.bound(end, u), evaluations + 1)
        raise self._diverged(t, ahead.rate)

    def _slope(self, t: float, v: Tensor) -> _Slope:
        loads: list[Tensor] = []
        rate = self.rate(t, v, loads)
        return _Slope(rate, *(torch.stack(loads).amax(0) + 0 * rate.sum()).tolist())

    def _diverged(self, t: float, rate: Tensor) -> DivergedError:
        mesh = self.scheme.mesh
        node = rate.isfinite().logical_not().view(-1, mesh.size).any(0).int().argmax()
        x = mesh.states().flatten(0, -2)[node]
        return DivergedError(
            f"the grid's values stopped being finite at t = {t:.4g}, near x = "
            f"({', '.join(f'{state:.3g}' for state in x.tolist())}): the value blows up, or "
            "the game is not defined there, and the grid needs a margin around the domain"
        )
