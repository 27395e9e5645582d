"""Where the equation is enforced: along the current policies' paths, or uniformly in a box."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hji_cli.errors import DivergedError
from hji_cli.paths import brownian, rollout
from hji_cli.problem.equation import Equation
from hji_cli.solvers.pinn.returns import Tape, lambda_returns
from hji_cli.solvers.pinn.solution import CollocationPoints, NetworkSolution
from hji_cli.solvers.pinn.starts import focused_states, path_times, start_states, uniform
from hji_cli.solvers.settings import Settings

Improve = Callable[[Tensor, Tensor], CollocationPoints]

SCOUT_GAIN = 0.25  # of g's spread: what a random plan must gain over the value to be kept
SCOUT_WEIGHT = 4.0  # of its points, beside the others


class Sample(NamedTuple):
    points: CollocationPoints
    target: Tensor  # (n,): what v is drawn towards, beside its residual
    calls: int  # of the policy, that it took


class Sampler:
    """One policy iteration's draw. `done` is the share of the schedule that is behind.

    With `by_returns` the targets are λ-returns. Otherwise they are the present values, so that an
    iteration is an implicit step in pseudo-time.
    """

    def __init__(
        self,
        equation: Equation,
        settings: Settings,
        by_returns: bool,
        done: float,
        generator: torch.Generator,
    ):
        self.equation, self.settings, self.generator = equation, settings, generator
        self.recipe, self.by_returns, self.done = settings.recipe.pinn, by_returns, done
        # At fidelity 0 paths are coarse and noisy, and explore. At 1 most follow the game closely
        # and gather in its thin layers, where a residual would otherwise bias the value.
        self.fidelity = float(np.interp(done, self.recipe.polish, (0, 1)))
        first, last = self.recipe.return_steps if by_returns else self.recipe.path_steps
        self.steps = round(first + self.fidelity * (last - first))

    def draw(self, solution: NetworkSolution, n: int, held_out: int) -> Sample:
        """n points in random order, of which the first `held_out` do not recur."""
        if self.settings.sampler.kind == "uniform":
            points, calls = self._in_a_box(solution, n), 1
            target, weight = points.v, torch.ones_like(points.v)
        else:
            (points, target, weight), calls = self._along_paths(solution, n), self.steps
        finite = _is_defined(self.equation, points) & target.isfinite()
        if finite.sum() < len(finite) / 4:
            raise DivergedError("the game or the value is not finite along most paths")
        rows = self._resample(weight.where(finite, 0), n, held_out)
        return Sample(points.rows(rows), target[rows], calls)

    def pilot(self, improve: Improve, n: int) -> Tape:
        """Paths of about n points in all, under any policy."""
        times = self._times(n)
        return self._follow(improve, times, lambda t: self._starts(len(t)), 0)

    def _in_a_box(self, solution: NetworkSolution, n: int) -> CollocationPoints:
        equation, centre = self.equation, self.equation.domain.centre
        x = equation.domain.sample(n, self.generator)
        x = equation.project(centre + self.settings.sampler.box_scale * (x - centre))
        return solution.greedy(equation.T * uniform(x, self.generator), x)

    def _along_paths(
        self, solution: NetworkSolution, n: int
    ) -> tuple[CollocationPoints, Tensor, Tensor]:
        """The points of the paths, their targets, and their weights."""
        equation, recipe, times = self.equation, self.recipe, self._times(n)
        spread, paths = solution.ansatz.spec.scales.g_spread, times.shape[1]
        scouts = round(recipe.scout_share * paths) if self.done < recipe.scout_until else 0

        def starts(t: Tensor) -> Tensor:
            if self.by_returns and equation.is_tube:
                return focused_states(solution, self.settings, t, self.generator)
            return self._starts(len(t))

        policy = self._scouting(solution.greedy, times[0, :scouts]) if scouts else solution.greedy
        tape = self._follow(policy, times, starts, scouts)
        points, weight = tape.points, torch.ones_like(tape.points.v)
        if not (self.by_returns or scouts):
            return points, points.v, weight
        trace_decay = torch.full_like(times[0], recipe.trace_decay)
        trace_decay[:scouts] = 1
        returns = lambda_returns(solution, tape, trace_decay)
        target = returns if self.by_returns else points.v.clone()
        if scouts:
            # A plan that beats the value shows it to be wrong, wherever that plan goes.
            rows = torch.arange(len(weight), device=weight.device).view(-1, paths)[:, :scouts]
            gain = equation.objective.lead(returns[rows] - points.v[rows])
            gain[:, 1::2] *= -1 if equation.k else 1
            better = (gain[0] > SCOUT_GAIN * spread) & (gain > 0)
            weight[rows], target[rows] = SCOUT_WEIGHT * better.to(weight), returns[rows]
            kept = rows[better]
            greedy = solution.greedy(points.t[kept], points.x[kept]) if len(kept) else None
            if greedy is not None:
                points.a[kept], points.b[kept] = greedy.a, greedy.b
        return points, target, weight

    def _scouting(self, improve: Improve, start: Tensor) -> Improve:
        """On the first paths one player, each by turns, opens by holding a random action."""
        equation, n = self.equation, len(start)
        a, b = equation.random_actions(n, self.generator)
        until = start + 1.5 * (equation.T - start) * uniform(start, self.generator)
        by_disturbance = (torch.arange(n, device=start.device) % 2 == 1) & bool(equation.k)

        def policy(t: Tensor, x: Tensor) -> CollocationPoints:
            points, opening = improve(t, x), t[:n] < until
            played = [
                torch.cat([own.where((opening & who)[:, None], greedy[:n]), greedy[n:]])
                for own, greedy, who in (
                    (a, points.a, ~by_disturbance),
                    (b, points.b, by_disturbance),
                )
            ]
            return points._replace(a=played[0], b=played[1])

        return policy

    def _follow(
        self, policy: Improve, times: Tensor, starts: Callable[[Tensor], Tensor], scouts: int
    ) -> Tape:
        equation, recipe, generator = self.equation, self.recipe, self.generator
        x, noise = starts(times[0]), None
        if not self.by_returns:
            wander = recipe.wander * uniform(x, generator) ** (1 + 4 * self.fidelity)
            wander[:scouts] = 0
            added = wander[:, None] * equation.domain.half_width / math.sqrt(equation.T)
            noise = brownian(equation, generator, added)
        spare = starts(times[len(times) // 3]) if self._restart_chance else x
        taken, steps = 0, []
        for step in rollout(equation, policy, times, x, noise):
            end = self._restrained(step.x, step.end)
            cut = torch.zeros_like(step.t, dtype=torch.bool)
            step.end = end
            if self._restart_chance:
                cut = self._on_bound(step.choice) & (uniform(x, generator) < self._restart_chance)
                cut[:scouts] = False
                order = taken + cut.cumsum(0)
                step.end, taken = spare[order % len(spare)].where(cut[:, None], end), order[-1]
            steps.append((step.choice, step.middle, end, step.noise, cut))
        choices, *columns = zip(*steps, strict=True)
        points = CollocationPoints(*map(torch.cat, zip(*choices, strict=True)))
        return Tape(points, times, *map(torch.stack, columns))

    @property
    def _restart_chance(self) -> float:
        """In each step. Little depends on where a tube's path goes once it rests on a bound."""
        recipe, equation = self.recipe, self.equation
        if not equation.is_tube:
            return 0.0
        if not self.by_returns:
            return recipe.restarts / self.steps
        rate = recipe.reach_restarts if equation.control_minimises else recipe.avoid_restarts
        return rate / self.steps

    def _on_bound(self, points: CollocationPoints) -> Tensor:
        slack = 0.02 * points.g.std() if self.by_returns else 0.0
        bounds = self.equation.bounds(points.t, points.x)
        return (bounds.clip(points.v + slack) != points.v + slack) | (
            bounds.clip(points.v) != points.v
        )

    def _restrained(self, x: Tensor, moved: Tensor) -> Tensor:
        """Keep paths finite under early policies, and under drifts too fast for the step."""
        centre, half_width = self.equation.domain.centre, self.equation.domain.half_width
        stride, reach = 2 * half_width + 0.3 * (x - centre).abs(), self.recipe.farthest * half_width
        moved = moved.where(moved.isfinite(), centre).clamp(x - stride, x + stride)
        return moved.clamp(centre - reach, centre + reach)

    def _starts(self, n: int) -> Tensor:
        return start_states(self.equation, self.settings, n, self.generator)

    def _times(self, n: int) -> Tensor:
        late = self.recipe.return_late_share if self.by_returns else self.recipe.late_share
        return path_times(
            self.equation, math.ceil(n / self.steps), self.steps, late, self.generator
        )

    def _resample(self, weight: Tensor, n: int, held_out: int) -> Tensor:
        """n row numbers, by systematic resampling."""
        generator, device = self.generator, weight.device
        order = torch.randperm(len(weight), generator=generator, device=device)
        passed = weight[order].double().cumsum(0)
        rows = order[
            torch.searchsorted(passed, (torch.arange(n).to(passed) + 0.5) * passed[-1] / n)
        ]
        rows[held_out:] = rows[held_out:][
            torch.randperm(n - held_out, generator=generator, device=device)
        ]
        return rows


def _is_defined(equation: Equation, points: CollocationPoints) -> Tensor:
    """False where a path strayed to where the game is not finite, (n,)."""
    f, c = points.terms(equation)
    total = c + points.v + f.sum(1) + points.p.sum(1)
    if (sigma := equation.sigma(points.t, points.x)).ndim == 3:
        total = total + sigma.sum((1, 2))
    return total.isfinite()
