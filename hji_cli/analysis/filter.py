"""A safety filter: the tube's value as a control barrier function.

A state's lead s is v in an avoid tube and −v in the others. An action is safe if, against the
worst disturbance, ds/dt ≥ −rate · (s − margin): the lead may fall towards the margin, but only
ever more slowly. At the margin the optimal control acts. If the lead sinks well below it all the
same, the value's gradient has proved wrong there, and a look ahead at the value itself takes over.
"""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from hji_cli.analysis.feedback import SingleState, example_points
from hji_cli.analysis.nearest import closest
from hji_cli.analysis.payoff import RunningPayoff
from hji_cli.analysis.safe_action import TINY, SafeActions
from hji_cli.analysis.safety import Safety
from hji_cli.paths import even_times, rollout
from hji_cli.recipe.filter import FilterRecipe
from hji_cli.solvers.solution import Decision, Solution

CHUNK = 512  # rows at once
TIME_STEP = 0.01  # of the horizon, for ∂ₜv


class SafetyFilter:
    """Shapes: t (n,), x (n, d), nominal (n, m), and settings (n, 2), the margin and the rate."""

    def __init__(self, solution: Solution, recipe: FilterRecipe):
        self.solution, self.equation, self.recipe = solution, solution.equation, recipe
        equation, self.lead_of = solution.equation, solution.equation.objective.lead
        self.safe_actions = SafeActions(equation, recipe)
        t, x = example_points(equation, recipe.probes)
        a, b = equation.random_actions(len(t), torch.Generator(equation.device).manual_seed(1))

        def model(t: Tensor) -> Tensor:
            sets = equation.bounds(t, x).clip(t + torch.inf)
            return torch.column_stack([equation.drift(t, x, a, b), sets])

        # In an avoid tube that does not change with time, the lead only grows as time passes.
        is_steady = not equation.objective.reaches and model(t).allclose(model(t.flip(0)))
        self.ages = not (equation.endless or is_steady)
        v, p = solution.value_and_gradient(t, x)
        self._speed = (p * equation.drift(t, x, a, b)).sum(1).abs().mean().item()  # of the value
        self.rate = recipe.approach * max(self._speed / (v.std().item() + TINY), 1 / equation.T)
        # Each entry of an escape is at its least, its middle or its most.
        thirds = (3 * torch.quasirandom.SobolEngine(equation.m).draw(recipe.escapes)).floor()
        shares = thirds.unique(dim=0).to(a) / 2
        self._escapes = self.safe_actions.admissible(a.amin(0).lerp(a.amax(0), shares))

    @torch.no_grad()
    def __call__(self, t: Tensor, x: Tensor, nominal: Tensor, settings: Tensor) -> list[Tensor]:
        """The action (n, m), and whether training covered the point (n,)."""
        if len(t) > CHUNK:
            parts = map(
                self, *(column.split(CHUNK) for column in (t, x, nominal, settings)), strict=True
            )
            return [torch.cat(column) for column in zip(*parts, strict=True)]
        action, covered, sinking, *rest = self._barrier(t, x, nominal, settings)
        if sinking.any():
            action[sinking] = self._escape(*(c[sinking] for c in (t, x, action, *rest)))[0]
        return [action, covered]

    def one_state(self, t: np.ndarray, x: np.ndarray, *rest: np.ndarray) -> list[np.ndarray]:
        """The same for NumPy arrays of one row, and many times faster."""
        barrier, escape = self._replays
        action, covered, sinking, *more = barrier(t, x, *rest)
        return [escape(t, x, action, *more)[0] if sinking[0] else action, covered]

    def working_margin(self, safety: Safety) -> float:
        """The certified margin, raised to outweigh the errors that a hostile nominal can find.

        The certificate is for uniform starts, whereas a filter lets the state slide along the
        margin to wherever the value is most wrong. So that is tried. The result is also at least
        the value's usual change in one control period.
        """
        equation, recipe = self.equation, self.recipe
        generator = torch.Generator(equation.device).manual_seed(0)
        x = equation.sample(8 * recipe.trial_paths, generator)
        leads, order = self.lead_of(self.solution.value(torch.zeros_like(x[:, 0]), x)).sort()
        x = x[order[leads > safety.margin]]
        x = x[len(x) // 10 :][: recipe.trial_paths]  # near the margin, but not certified by luck
        least = max(safety.margin, self._speed * safety.control_period)
        if not len(x):
            return least
        start, settings = torch.zeros_like(x[:, 0]), x.new_tensor([[least, self.rate]] * len(x))
        whims = equation.random_actions(len(x), generator)[0]
        spite = torch.linspace(0, 2, len(x)).clamp_max(1).to(x)[:, None]  # its share, beside whim
        for_ever = safety.settled and not self.ages

        def hostile(t: Tensor, x: Tensor) -> Decision:
            t = start if for_ever else t
            own = self.solution.decide(t, x)
            nominal = whims.lerp(2 * equation.game.control.centre - own.a, spite)
            return own._replace(a=self(t, x, nominal, settings)[0])

        span, payoff = equation.T * (recipe.trial_horizons if for_ever else 1), RunningPayoff(start)
        times = even_times(start, span, round(span / safety.control_period))
        for step in rollout(equation, hostile, times, x, None):
            payoff.bound(*equation.bounds(step.t, step.x))
        outcomes = self.lead_of(payoff.settle(equation.terminal(step.end))[0])
        shortfall = (least - outcomes).nan_to_num(0).max().item()
        return max(least, recipe.safety_factor * shortfall)

    @cached_property
    def _replays(self) -> tuple[SingleState, SingleState]:
        """Both at once, so that no later call has to wait."""
        t, x = example_points(self.equation, 1)
        a, b = self.equation.random_actions(1, torch.Generator(x.device).manual_seed(0))
        barrier = SingleState(self._barrier, t, x, a, x.new_ones(1, 2))
        return barrier, SingleState(self._escape, t, x, a, b, t)

    def _barrier(self, t: Tensor, x: Tensor, nominal: Tensor, settings: Tensor) -> list[Tensor]:
        """The action, whether x is covered, whether the lead sinks, and what `_escape` needs."""
        margin, rate = settings.unbind(1)
        x, known, covered = self._stand_in(t, x)
        v, p, optimal, worst = self.solution.decide(t, known)
        own = Decision(self.lead_of(v), self.lead_of(p), optimal, worst)
        lead = own.v + (own.p * (x - known)).sum(1).clamp_max(0)
        allowance = rate * (lead - margin)
        if self.ages:  # gains with time do not count: the caller's clock may stand still
            h = TIME_STEP * self.equation.T * torch.where(t < self.equation.T / 2, 1.0, -1.0)
            ageing = (self.lead_of(self.solution.value(t + h, known)) - own.v) / h
            allowance = allowance + ageing.clamp_max(0)
        action = self.safe_actions.nearest(t, x, own, allowance, nominal)
        sinking = (lead > 0) & (lead < self.recipe.sinking * margin)
        enough = lead - self.recipe.escape_loss * margin
        return [action.where((lead > margin)[:, None], optimal), covered, sinking, worst, enough]

    def _escape(
        self, t: Tensor, x: Tensor, optimal: Tensor, worst: Tensor, enough: Tensor
    ) -> list[Tensor]:
        """Of the optimal action and a few bold ones, the one that leads furthest if it is held.

        If even that lead is not `enough` (n,), the passage is too tight for any held action.
        """
        equation, count = self.equation, 1 + len(self._escapes)
        actions = torch.cat([optimal[:, None], self._escapes.expand(len(t), -1, -1)], 1)
        span = torch.full_like(t, self.recipe.foresight / self.rate)
        span = span.minimum(equation.T - t) if self.ages else span
        t, span, x, b = (c.repeat_interleave(count, 0) for c in (t, span, x, worst))
        a, later = actions.flatten(0, 1), span if self.ages else torch.zeros_like(span)
        middle = x + equation.drift(t, x, a, b) * span[:, None] / 2
        end = x + equation.drift(t + later / 2, middle, a, b) * span[:, None]
        end, known, _ = self._stand_in(t + later, end)
        outcome = equation.bounds(t + later, end).clip(self.solution.value(t + later, known))
        outcome = equation.bounds(t + later / 2, middle).clip(outcome)
        leads = self.lead_of(outcome).view(-1, count)
        return [closest(actions, -leads).where((leads.amax(1) > enough)[:, None], optimal)]

    def _stand_in(self, t: Tensor, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """x with its angles wrapped, the state whose value stands for it, and whether that is x.

        Beyond the covered region the value is arbitrary, so the domain's nearest state stands in.
        """
        covered, x, domain = self.solution.covers(t, x), self.equation.wrap(x), self.equation.domain
        return x, x.where(covered[:, None], x.clamp(domain.lower, domain.upper)), covered
