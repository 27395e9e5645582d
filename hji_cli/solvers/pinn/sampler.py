"""Where the equation is enforced: along the current policies' paths, or uniformly in a box."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hji_cli.errors import DivergedError
from hji_cli.problem.equation import Equation
from hji_cli.solvers.pinn.drift_rates import spectral_radius
from hji_cli.solvers.pinn.path_times import PathTimes
from hji_cli.solvers.pinn.pins import Stops
from hji_cli.solvers.pinn.prizes import find_prizes
from hji_cli.solvers.pinn.recorder import Improve, Recorder, comes_to_rest
from hji_cli.solvers.pinn.return_kinds import returns_for
from hji_cli.solvers.pinn.returns import Tape, excess, lambda_returns
from hji_cli.solvers.pinn.scouts import Scouts
from hji_cli.solvers.pinn.solution import CollocationPoints, NetworkSolution
from hji_cli.solvers.pinn.starts import focused_states, start_states, uniform
from hji_cli.solvers.settings import Settings

MOST_STEPS = 88  # of a path, however much the drift bends it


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
        self.returns = returns_for(equation, settings.recipe.returns) if by_returns else None
        first, last = self.returns.steps if self.returns else self.recipe.path_steps
        self.steps = round(first + self.fidelity * (last - first))
        if self.returns and not equation.endless:
            turning = self.returns.steps_per_radian * (spectral_radius(equation) * equation.T - 1)
            self.steps = max(self.steps, min(round(turning), MOST_STEPS))
        self.policy = policy
        self.times = PathTimes(equation, settings, self.steps, policy, layer, generator)

    def draw(self, solution: NetworkSolution, n: int, held_out: int) -> Sample:
        """n points in random order, of which the first `held_out` do not recur."""
        if self.settings.sampler.kind == "uniform":
            points, calls, stops = self._in_a_box(solution, n), 1, None
            target, weight = points.v, torch.ones_like(points.v)
            known = torch.zeros_like(weight, dtype=torch.bool)
            if self.equation.objective.has_exit or comes_to_rest(self.equation):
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
        how = self.returns, self.fidelity, self.steps
        recorder = Recorder(self.equation, self.settings.recipe, *how, starts, self.generator)
        x = self.times.carried(starts(times[0]), times[0])
        return recorder.follow(policy, times, x, scouts)

    @property
    def _trace_decay(self) -> float:
        """λ. In a tube, a return reaches about as far ahead as the time over which it counts."""
        recipe = self.settings.recipe.returns
        if not self.equation.is_tube:
            return recipe.trace_decay
        reach = recipe.trace_time * returns_for(self.equation, recipe).time
        return max(0.0, 1 - 1 / (reach * self.steps))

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
