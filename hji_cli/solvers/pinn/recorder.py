"""Follows a policy's paths, with exploring noise and restarts, and records them on a tape."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from hji_cli.paths import rollout
from hji_cli.problem.equation import Equation
from hji_cli.recipe import Recipe
from hji_cli.recipe.returns import Returns
from hji_cli.solvers.pinn.pins import Stops
from hji_cli.solvers.pinn.returns import Tape
from hji_cli.solvers.pinn.solution import CollocationPoints
from hji_cli.solvers.pinn.starts import uniform
from hji_cli.solvers.pinn.viscosity import noise_under

Improve = Callable[[Tensor, Tensor], CollocationPoints]


def comes_to_rest(equation: Equation) -> bool:
    """Whether only the paths' coming to rest, where v = 0, fixes the level of v."""
    is_fixed = equation.discount or equation.objective.has_exit or equation.is_tube
    return equation.endless and not is_fixed


@dataclass(frozen=True)
class Recorder:
    equation: Equation
    recipe: Recipe
    returns: Returns | None  # None if the paths are only a sample, and no returns are taken
    fidelity: float  # from 0, where paths explore, to 1, where most follow the game closely
    steps: int
    starts: Callable[[Tensor], Tensor]  # a fresh state for each time (n,)
    generator: torch.Generator

    def follow(self, policy: Improve, times: Tensor, x: Tensor, scouts: int) -> Tape:
        """Paths from x (n, d) through `times`. The first `scouts` are left undisturbed."""
        equation, recipe, generator = self.equation, self.recipe.pinn, self.generator
        starts, has_exit = self.starts, equation.objective.has_exit
        wander = torch.zeros_like(times[0])
        if not self.returns:
            wander = recipe.wander * uniform(x, generator) ** (1 + 4 * self.fidelity)
            wander[:scouts] = 0
        if has_exit:  # v meets the exit cost only where the game's own paths leave
            wander[::2] = 0
        added = wander[:, None] * equation.domain.half_width / math.sqrt(equation.T)

        def noise(t: Tensor, x: Tensor, actions: CollocationPoints) -> Tensor:
            return noise_under(equation, t, x, actions, added).increment(generator)

        spare = x[:0]  # starts are drawn in bulk, and each is used once
        fresh = starts(times[1:].flatten()).unflatten(0, (self.steps, -1)) if has_exit else x
        steps, accounts, exits = [], [], []
        for step in rollout(equation, policy, times, x, None if self.returns else noise):
            if has_exit or equation.discount or equation.endless:
                accounts.append((step.cost, step.carry))
            crossing, end = step.exit, self._restrained(step.x, step.end)
            cut = torch.zeros_like(step.t, dtype=torch.bool)
            step.end = end
            if self._restart_chance:
                cut = self._on_bound(step.choice) & (uniform(x, generator) < self._restart_chance)
                cut[:scouts] = False
                if (count := int(cut.sum())) > len(spare):
                    spare = starts(step.t + step.dt)
                step.end, spare = end.index_put((cut,), spare[:count]), spare[count:]
            if crossing is not None:
                cut = uniform(x, generator) < crossing.chance
                step.end, own = fresh[step.index].where(cut[:, None], end), cut & (wander == 0)
                exits.append(((step.t + crossing.after)[own], crossing.x[own]))
            if self.returns and self.returns.kicks:
                kicked = uniform(x, generator) < self.returns.kicks / self.steps
                kicked[:scouts] = False
                step.end, cut = self._kicked(step.end, kicked), cut | kicked
            steps.append((step.choice, step.middle, end, step.noise, cut))
        choices, *columns = zip(*steps, strict=True)
        points, stops = CollocationPoints(*map(torch.cat, zip(*choices, strict=True))), None
        if exits:
            when, where = map(torch.cat, zip(*exits, strict=True))
            cost = equation.objective.exit_cost(when, where) if len(when) else when
            stops = Stops(when, where, cost)
        elif comes_to_rest(equation):
            stops = self._at_rest(choices[-1].rows(times[-1] >= equation.T))
        paid = tuple(map(torch.stack, zip(*accounts, strict=True)))
        middles, ends, shocks, cuts = map(torch.stack, columns)
        return Tape(points, times, middles, ends, shocks, cuts, paid, stops)

    def _at_rest(self, last: CollocationPoints) -> Stops:
        """The half of these paths' ends that cost least."""
        cost = last.terms(self.equation)[1].abs()
        rested = last.rows(cost <= cost.nanmedian())
        return Stops(rested.t, rested.x, rested.g)

    @property
    def _restart_chance(self) -> float:
        """In each step. Little depends on where a tube's path goes once it rests on a bound."""
        if not self.equation.is_tube:
            return 0.0
        return (self.returns or self.recipe.pinn).restarts / self.steps

    def _on_bound(self, points: CollocationPoints) -> Tensor:
        slack = 0.02 * points.g.std() if self.returns else 0.0
        bounds = self.equation.bounds(points.t, points.x)
        return (bounds.clip(points.v + slack) != points.v + slack) | (
            bounds.clip(points.v) != points.v
        )

    def _kicked(self, x: Tensor, chosen: Tensor) -> Tensor:
        """Noiseless paths gather on surfaces, and the policy needs v's slope across those too."""
        size = self.recipe.returns.kick_size * chosen * 0.1 ** uniform(x, self.generator)
        push = torch.empty_like(x).normal_(generator=self.generator) * ~self.equation.parameters
        return self.equation.project(x + size[:, None] * push * self.equation.domain.half_width)

    def _restrained(self, x: Tensor, moved: Tensor) -> Tensor:
        """Keep paths finite under early policies, and under drifts too fast for the step."""
        centre, half_width = self.equation.domain.centre, self.equation.domain.half_width
        stride = 2 * half_width + 0.3 * (x - centre).abs()
        reach = self.recipe.pinn.farthest * half_width
        moved = moved.where(moved.isfinite(), centre).clamp(x - stride, x + stride)
        return moved.clamp(centre - reach, centre + reach)
