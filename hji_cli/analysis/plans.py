"""A search for open-loop plans that beat the policy, wherever a player can reach.

A policy can agree with its own value and never visit a reward that lies far from its paths. A plan
is two actions, one for each half of the horizon, in the unit coordinates z of the player's set.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from hji_cli.analysis.payoff import RunningPayoff
from hji_cli.analysis.play import Player, is_noisy, minimising_sign, play
from hji_cli.analysis.time_scales import TYPICAL, TimeScales
from hji_cli.paths import rollout
from hji_cli.problem.sets import Reals
from hji_cli.recipe.analysis import AnalysisRecipe
from hji_cli.solvers.solution import Decision, Solution
from hji_cli.work import Work

MOST_FITTED = 16  # numbers in a plan, up to which a quadratic is fitted to the payoffs


class Held(NamedTuple):
    a: Tensor
    b: Tensor


class Gains(NamedTuple):
    """What the best plan from each of n starts gains for certain, over ṽ and over the policy."""

    start: Tensor  # (n, d)
    gain: Tensor  # (n,), at least 0
    value: Tensor  # ṽ, corrected by the gain, (n,)
    end: Tensor  # where the plan leads, (n, d)


class PlanSearch:
    """Plans are screened without noise or network, and the best are then played in earnest."""

    def __init__(
        self,
        solution: Solution,
        player: Player,
        scales: TimeScales,
        generator: torch.Generator,
        recipe: AnalysisRecipe,
        seconds: float,
    ):
        """Each call of `gains` takes about `seconds`."""
        equation = self.equation = solution.equation
        self.solution, self.scales, self.generator = solution, scales, generator
        self.recipe, self.own = recipe, "a" if player == "control" else "b"
        self.actions, self.sign = getattr(equation.game, player), minimising_sign(equation, player)
        self.steps = 2 * math.ceil(max(recipe.plan_steps, scales.own_rate * scales.span) / 2)
        x = equation.sample(TYPICAL, generator)
        t, z = x.new_zeros(len(x)), self.actions.sample_unit(len(x), generator)
        at = x, solution.decide(t, x), torch.stack([z, z], 1)
        screening = Work.of(lambda: self._follow(*at, torch.stack([t, t])), len(x))
        playing = Work.of(lambda: play(solution, torch.stack([t, t]), x, generator), len(x))
        rows = 2 * recipe.plan_starts
        self.play_steps, played = playing.fit(seconds / 3, 64, 4 * rows, scales.steps(16))
        self.paths = min(recipe.plan_paths, played // rows) if is_noisy(equation, t, x) else 1
        self.count = min(2**15, int(seconds / 2 / screening.per_row / self.steps * 2 / rows))
        self.tried = 0

    @property
    def affordable(self) -> bool:
        return (
            self.count >= 4 * self.recipe.plan_elites and self.steps <= self.scales.most_steps // 4
        )

    @torch.no_grad()
    def gains(self, careful: bool = False) -> Gains:
        """From fresh starts at t = 0. Care takes off what changes with the time step."""
        t = self.equation.domain.centre.new_zeros(self.recipe.plan_starts)
        x = self.equation.sample_in_play(t, self.generator)
        first = self.solution.decide(t, x)
        plans = self._search(x, first)
        gain, end = self._test(x, first, plans, self.play_steps)
        if careful:
            finer, end = self._test(x, first, plans, 3 * self.play_steps + 2)
            gain = (finer - (gain - finer).relu()).relu()
        return Gains(x, gain, first.v - self.sign * gain, end)

    def _search(self, x: Tensor, first: Decision) -> Tensor:
        """The best plan (n, 2, u) from each start: random ones, then an evolution strategy."""
        elites, brood = self.recipe.plan_elites, self.recipe.plan_children

        def cost(plans: Tensor, steps: int) -> Tensor:
            each = torch.arange(len(x), device=x.device).repeat_interleave(plans.shape[1])
            times = self.scales.times(x.new_zeros(1), steps).expand(-1, len(each))
            at = x[each], Decision(*(column[each] for column in first)), plans.flatten(0, 1)
            self.tried += len(each)
            payoff = self.sign * self._follow(*at, times)[0].view(len(x), -1)
            return payoff.nan_to_num(torch.inf, torch.inf, torch.inf)

        plans, reach = self._random_plans(x, first)
        costs = torch.cat([cost(part, self.steps) for part in plans.split(2048, 1)], 1)
        # The tail of a narrow reward shows long before it pays: as a dip below the smooth trend.
        trend = _QuadraticFit(plans, costs)
        rankings = costs, costs - trend(plans)
        picked = torch.cat([ranking.topk(elites // 2, 1, False).indices for ranking in rankings], 1)
        plans = plans.take_along_dim(picked[..., None, None], 1)
        for turn in range(self.recipe.plan_rounds):
            late = turn >= self.recipe.plan_rounds * 2 // 3
            size = reach * 100 ** -self._uniform(len(x), elites, brood, 1, 1)
            size[:, :, 0] = 0
            change = plans.new_empty(*size.shape[:3], *plans.shape[2:])
            children = plans[:, :, None] + size * change.normal_(generator=self.generator)
            children = self._admissible(children)
            costs = cost(children.flatten(1, 2), max(self.steps, 4 * self.recipe.plan_steps * late))
            if not late:
                half = costs.shape[1] // 2
                costs[:, half:] -= trend(children.flatten(1, 2)[:, half:])
            costs, best = costs.view(len(x), elites, brood).min(2)
            plans = children.take_along_dim(best[..., None, None, None], 2)[:, :, 0]
        return plans.take_along_dim(costs.argmin(1)[:, None, None, None], 1)[:, 0]

    def _random_plans(self, x: Tensor, first: Decision) -> tuple[Tensor, float]:
        """Plans (n, count, 2, u) round the policy's first action, and the change in z that
        moves a path's end by about a half-width."""
        actions, n, like = self.actions, len(x), getattr(first, self.own)
        centre = actions.project(
            actions.unit(like)
            if actions.unit_dim == actions.dim
            else x.new_zeros(n, actions.unit_dim)
        )
        far = actions.sample_unit(n * self.count * 2, self.generator).view(n, self.count, 2, -1)
        far[:, ::2, 1] = far[:, ::2, 0]  # half of the plans keep one action
        times = self.scales.times(x.new_zeros(n), self.steps)
        here, there = (
            self._follow(x, first, plan.expand(-1, 2, -1), times)[1][-1]
            for plan in (centre[:, None], far[:, 0])
        )
        moved = self.equation.domain.unit(self.equation.domain.centre + there - here)
        reach = 1 / moved.abs().amax(1).nan_to_num(1.0).mean().clamp(1e-6, 1e6).item()
        most = math.inf if any(isinstance(s, Reals) for s in actions.factors) else 1.5
        reach = min(reach, most / 2)
        span = min(2 * self.recipe.plan_reach, 2 * most / reach)
        radius = reach / 2 * span ** self._uniform(n, self.count, 1, 1)
        return self._admissible(centre[:, None, None].lerp(far, radius)), reach

    def _follow(
        self, x: Tensor, first: Decision, plans: Tensor, times: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """Payoffs (n,) and paths, without noise, while the other player keeps its first action."""
        equation, payoff, path = self.equation, RunningPayoff(times[0]), [x]
        halves = [
            Held(first.a, first.b)._replace(**{self.own: self.actions.embed(z)})
            for z in plans.unbind(1)
        ]
        for step in rollout(equation, lambda t, _: halves[self._half(t)], times, x, None):
            payoff.advance(step, step.cost)
            path.append(step.end)
        return payoff.settle(equation.terminal(path[-1]))[0], path

    def _test(self, x: Tensor, first: Decision, plans: Tensor, steps: int) -> tuple[Tensor, Tensor]:
        """Play each plan, with feedback towards its own path, beside the policy: gain, end."""
        equation, actions, domain = self.equation, self.actions, self.equation.domain
        times = self.scales.times(x.new_zeros(len(x)), steps + steps % 2)
        path = self._follow(x, first, plans, times)[1]
        nodes, correction = iter(path), self._correction(x, first, plans[:, 0])

        def deviate(t: Tensor, now: Tensor, own: Decision) -> Decision:
            off = now[len(now) // 2 :].view(self.paths, *x.shape) - next(nodes)
            off = domain.unit(equation.wrap((domain.centre + off).flatten(0, 1))).view_as(off)
            left = self.recipe.plan_slack * self.scales.span + (self.scales.span - t[0]).relu()
            z = plans[:, self._half(t)] - (correction @ off[..., None])[..., 0] / left
            planned = actions.embed(actions.project(z.flatten(0, 1)))
            return own._replace(
                **{self.own: torch.cat([getattr(own, self.own)[: len(planned)], planned])}
            )

        rows = 2 * self.paths
        at = times.repeat(1, rows), x.repeat(rows, 1)
        payoffs = play(self.solution, *at, self.generator, deviate, 2)[0].double()
        own, planned = payoffs.view(2, self.paths, -1)
        gains = self.sign * (torch.stack([own, first.v.expand_as(own)]) - planned)
        doubt = 3 * gains.std(1) / math.sqrt(self.paths) if self.paths > 1 else 0
        return (gains.mean(1) - doubt).amin(0).nan_to_num(0.0, 0.0, 0.0).relu(), path[-1]

    def _correction(self, x: Tensor, first: Decision, z: Tensor) -> Tensor:
        """The least change in z that adds a given velocity in half-widths, (n, u, d)."""
        u, t = z.shape[1], x.new_zeros(len(x))
        nudges = torch.cat([z.new_zeros(1, u), 0.01 * torch.eye(u).to(z)])
        held = Held(*(action.repeat(u + 1, 1) for action in (first.a, first.b)))
        held = held._replace(**{self.own: self.actions.embed((z + nudges[:, None]).flatten(0, 1))})
        f = self.equation.drift(t.repeat(u + 1), x.repeat(u + 1, 1), *held).view(u + 1, *x.shape)
        effect = (f[1:] - f[0]).permute(1, 2, 0) / (0.01 * self.equation.domain.half_width[:, None])
        return torch.linalg.pinv(effect.nan_to_num(0.0, 0.0, 0.0), rtol=1e-2)

    def _half(self, t: Tensor) -> int:
        return int(t[0] >= 0.4999 * self.scales.span)

    def _admissible(self, z: Tensor) -> Tensor:
        return self.actions.project(z.flatten(0, -2)).view_as(z)

    def _uniform(self, *shape: int) -> Tensor:
        return self.equation.domain.centre.new_empty(shape).uniform_(generator=self.generator)


class _QuadraticFit:
    """For each start, the least-squares quadratic of the costs (n, count) in the plans."""

    def __init__(self, plans: Tensor, costs: Tensor):
        terms, finite = self._terms(plans[:, :1024]), costs[:, :1024, None].isfinite()
        at = terms * finite, costs[:, :1024, None].double().where(finite, 0)
        self.weights = torch.linalg.pinv(at[0].mT @ at[0], hermitian=True) @ (at[0].mT @ at[1])

    def __call__(self, plans: Tensor) -> Tensor:
        parts = [(self._terms(part) @ self.weights)[..., 0] for part in plans.split(1024, 1)]
        return torch.cat(parts, 1).to(plans.dtype)

    @staticmethod
    def _terms(plans: Tensor) -> Tensor:
        z = torch.nn.functional.pad(plans.flatten(2).double(), (1, 0), value=1.0)
        size = z.shape[2] if z.shape[2] <= 1 + MOST_FITTED else 1
        i, j = torch.triu_indices(size, size, device=z.device)
        return z[..., i] * z[..., j]
