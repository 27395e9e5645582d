"""Where the equation is enforced: along the current policies' paths, or uniformly in a box."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hji_cli.errors import DivergedError
from hji_cli.paths import rollout
from hji_cli.problem.equation import Equation
from hji_cli.solvers.pinn.drift_rates import spectral_radius
from hji_cli.solvers.pinn.path_times import PathTimes
from hji_cli.solvers.pinn.pins import Stops
from hji_cli.solvers.pinn.plan import return_time
from hji_cli.solvers.pinn.prizes import find_prizes
from hji_cli.solvers.pinn.returns import Tape, excess, lambda_returns
from hji_cli.solvers.pinn.scouts import Scouts
from hji_cli.solvers.pinn.solution import CollocationPoints, NetworkSolution
from hji_cli.solvers.pinn.starts import focused_states, start_states, uniform
from hji_cli.solvers.pinn.viscosity import noise_under
from hji_cli.solvers.settings import Settings

Improve = Callable[[Tensor, Tensor], CollocationPoints]


class Sample(NamedTuple):
    points: CollocationPoints
    target: Tensor  # (n,): what v is drawn towards, beside its residual
    calls: int  # of the policy, that it took
    stops: Stops | None
    known: Tensor  # (n,): whether v is pinned to the target, which a scout has earned


class Sampler:
    """One policy iteration's draw. `done` is the share of the schedule that is behind.

    With `by_returns` the targets are λ-returns. Otherwise they are the present values, so that an
    iteration is an implicit step in pseudo-time. `policy` and `layer` are `PathTimes`'s.
    """

    def __init__(
        self,
        equation: Equation,
        settings: Settings,
        by_returns: bool,
        done: float,
        generator: torch.Generator,
        policy: Improve,
        layer: float,
    ):
        self.equation, self.settings, self.generator = equation, settings, generator
        self.recipe, self.by_returns, self.done = settings.recipe.pinn, by_returns, done
        # At fidelity 0 paths are coarse and noisy, and explore. At 1 most follow the game closely
        # and gather in its thin layers, where a residual would otherwise bias the value.
        self.fidelity = float(np.interp(done, self.recipe.polish, (0, 1)))
        first, last = self.recipe.return_steps if by_returns else self.recipe.path_steps
        self.steps = round(first + self.fidelity * (last - first))
        if by_returns and equation.is_tube and not equation.endless:
            turning = self.recipe.steps_per_radian * spectral_radius(equation) * equation.T
            self.steps = max(self.steps, min(round(turning), 2 * last))
        self.policy = policy
        self.times = PathTimes(equation, settings, self.steps, policy, layer, generator)

    def draw(self, solution: NetworkSolution, n: int, held_out: int) -> Sample:
        """n points in random order, of which the first `held_out` do not recur."""
        if self.settings.sampler.kind == "uniform":
            points, calls, stops = self._in_a_box(solution, n), 1, None
            target, weight, known = (
                points.v,
                torch.ones_like(points.v),
                torch.zeros_like(points.v).bool(),
            )
            if self.equation.objective.has_exit or self._rests:
                stops, calls = self.pilot(n).stops, self.steps
        else:
            tape, target, weight, known = self._along_paths(solution, n)
            points, stops = tape.points, tape.stops
            calls = self.steps + self.times.carry_steps
        finite = points.is_defined(self.equation) & target.isfinite()
        if finite.sum() < len(finite) / 4:
            raise DivergedError("the game or the value is not finite along most paths")
        rows = self._resample(weight.where(finite, 0), n, held_out)
        return Sample(points.rows(rows), target[rows], calls, stops, known[rows])

    def pilot(self, n: int) -> Tape:
        """Paths of about n points in all."""
        return self._follow(self.policy, self._times(n), self._starts, 0)

    @property
    def _rests(self) -> bool:
        """Whether only the paths' coming to rest, where v = 0, fixes the level of v."""
        equation = self.equation
        is_fixed = equation.discount or equation.objective.has_exit or equation.is_tube
        return equation.endless and not is_fixed

    def _at_rest(self, last: CollocationPoints) -> Stops:
        """The half of these paths' ends that cost least."""
        cost = last.terms(self.equation)[1].abs()
        rested = last.rows(cost <= cost.nanmedian())
        return Stops(rested.t, rested.x, rested.g)

    def _in_a_box(self, solution: NetworkSolution, n: int) -> CollocationPoints:
        equation, centre = self.equation, self.equation.domain.centre
        t = equation.T * uniform(centre.expand(n, -1), self.generator)
        x = equation.sample_in_play(t, self.generator)
        wider = equation.project(centre + self.settings.sampler.box_scale * (x - centre))
        if equation.objective.has_exit:
            wider = wider.where(equation.objective.exit_level(t, wider)[:, None] > 0, x)
        return solution.greedy(t, wider)

    def _along_paths(
        self, solution: NetworkSolution, n: int
    ) -> tuple[Tape, Tensor, Tensor, Tensor]:
        """The paths, and their points' targets and weights."""
        equation, recipe, times = self.equation, self.recipe, self._times(n)
        paths = times.shape[1]
        has_prizes = len(find_prizes(equation).x)
        share = self.settings.recipe.kinds.prize_scouts if has_prizes else recipe.scout_share
        scouts = round(share * paths) if self.done < recipe.scout_until else 0

        def starts(t: Tensor) -> Tensor:
            if self.by_returns and equation.is_tube:
                return focused_states(solution, self.settings, t, self.generator)
            return self._starts(t)

        plans = Scouts(solution, times[:, :scouts], self.generator) if scouts else None
        tape = self._follow(plans.policy if plans else self.policy, times, starts, scouts)
        points, weight = tape.points, torch.ones_like(tape.points.v)
        known = torch.zeros_like(weight, dtype=torch.bool)
        target = points.v - excess(solution, tape)
        if not (self.by_returns or scouts):
            return tape, target, weight, known
        trace_decay = torch.full_like(times[0], self._trace_decay)
        trace_decay[:scouts] = 1
        returns = lambda_returns(solution, tape, trace_decay)
        target = returns if self.by_returns else target
        if plans:
            weight, known = plans.judge(points, returns, target, paths)
        return tape, target, weight, known

    def _follow(
        self, policy: Improve, times: Tensor, starts: Callable[[Tensor], Tensor], scouts: int
    ) -> Tape:
        equation, recipe, generator = self.equation, self.recipe, self.generator
        x, has_exit = self.times.carried(starts(times[0]), times[0]), equation.objective.has_exit
        wander = torch.zeros_like(times[0])
        if not self.by_returns:
            wander = recipe.wander * uniform(x, generator) ** (1 + 4 * self.fidelity)
            wander[:scouts] = 0
        if has_exit:  # v meets the exit cost only where the game's own paths leave
            wander[::2] = 0
        added = wander[:, None] * equation.domain.half_width / math.sqrt(equation.T)

        def noise(t: Tensor, x: Tensor, actions: CollocationPoints) -> Tensor:
            return noise_under(equation, t, x, actions, added).increment(generator)

        spare = starts(times[len(times) // 3]) if self._restart_chance else x
        fresh = starts(times[1:].flatten()).unflatten(0, (self.steps, -1)) if has_exit else x
        taken, steps, accounts, exits = 0, [], [], []
        for step in rollout(equation, policy, times, x, None if self.by_returns else noise):
            if has_exit or equation.discount or equation.endless:
                accounts.append((step.cost, step.carry))
            crossing, end = step.exit, self._restrained(step.x, step.end)
            cut = torch.zeros_like(step.t, dtype=torch.bool)
            step.end = end
            if self._restart_chance:
                cut = self._on_bound(step.choice) & (uniform(x, generator) < self._restart_chance)
                cut[:scouts] = False
                order = taken + cut.cumsum(0)
                step.end, taken = spare[order % len(spare)].where(cut[:, None], end), order[-1]
            if crossing is not None:
                cut = uniform(x, generator) < crossing.chance
                step.end, own = fresh[step.index].where(cut[:, None], end), cut & (wander == 0)
                exits.append(((step.t + crossing.after)[own], crossing.x[own]))
            if self.by_returns and equation.is_tube:
                kicked = uniform(x, generator) < recipe.kicks / self.steps
                kicked[:scouts] = False
                step.end, cut = self._kicked(step.end, kicked), cut | kicked
            steps.append((step.choice, step.middle, end, step.noise, cut))
        choices, *columns = zip(*steps, strict=True)
        points, stops = CollocationPoints(*map(torch.cat, zip(*choices, strict=True))), None
        if exits:
            when, where = map(torch.cat, zip(*exits, strict=True))
            cost = equation.objective.exit_cost(when, where) if len(when) else when
            stops = Stops(when, where, cost)
        elif self._rests:
            stops = self._at_rest(choices[-1].rows(times[-1] >= equation.T))
        paid = tuple(map(torch.stack, zip(*accounts, strict=True)))
        return Tape(points, times, *map(torch.stack, columns), paid, stops)

    @property
    def _trace_decay(self) -> float:
        """λ. In a tube, a return reaches about as far ahead as the time over which it counts."""
        equation, recipe = self.equation, self.recipe
        if not equation.is_tube:
            return recipe.trace_decay
        reach = recipe.trace_time * return_time(equation, recipe) / equation.T
        return max(0.0, 1 - 1 / (reach * self.steps))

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

    def _kicked(self, x: Tensor, chosen: Tensor) -> Tensor:
        """Noiseless paths gather on surfaces, and the policy needs v's slope across those too."""
        size = self.recipe.kick_size * chosen * 0.1 ** uniform(x, self.generator)
        push = torch.empty_like(x).normal_(generator=self.generator) * ~self.equation.parameters
        return self.equation.project(x + size[:, None] * push * self.equation.domain.half_width)

    def _restrained(self, x: Tensor, moved: Tensor) -> Tensor:
        """Keep paths finite under early policies, and under drifts too fast for the step."""
        centre, half_width = self.equation.domain.centre, self.equation.domain.half_width
        stride, reach = 2 * half_width + 0.3 * (x - centre).abs(), self.recipe.farthest * half_width
        moved = moved.where(moved.isfinite(), centre).clamp(x - stride, x + stride)
        return moved.clamp(centre - reach, centre + reach)

    def _starts(self, t: Tensor) -> Tensor:
        return start_states(self.equation, self.settings, t, self.generator)

    def _times(self, n: int) -> Tensor:
        return self.times.draw(math.ceil(n / self.steps), self.by_returns, self.fidelity)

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
