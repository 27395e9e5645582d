"""A safety filter: the tube's value as a control barrier function.

A state's lead s is v in an avoid tube and −v in the others. An action is safe if, against the
worst disturbance, ds/dt ≥ −rate · (s − margin): the lead may fall towards the margin, but only
ever more slowly. At the margin or below it, or if no action is safe, the optimal control acts.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import normalize

from hji_cli.analysis.feedback import example_points
from hji_cli.analysis.nearest import closest, projection
from hji_cli.analysis.payoff import RunningPayoff
from hji_cli.analysis.safety import Safety
from hji_cli.paths import even_times, rollout
from hji_cli.problem.sets import Finite
from hji_cli.recipe.filter import DEFAULT_RECIPE, FilterRecipe
from hji_cli.solvers.solution import Decision, Solution

Slack = Callable[[Tensor], Tensor]  # actions (n, K, m) -> by how much each is safe, (n, K)
FAR = 100  # half widths from a set, where the nearest member is the farthest in that direction
PROBES, CHUNK, TIME_STEP, TINY = 1024, 512, 0.01, 1e-30  # the step is of the horizon


class SafetyFilter:
    """Probes of the game choose the way: exact where f is affine in a, and else a search."""

    def __init__(self, solution: Solution, recipe: FilterRecipe = DEFAULT_RECIPE):
        self.solution, self.recipe = solution, recipe
        self.equation = equation = solution.equation
        self.admissible = projection(equation.game.control)
        generator = torch.Generator(equation.device).manual_seed(0)
        t, x = example_points(equation, PROBES)
        (a, b), (other_a, other_b) = (equation.random_actions(PROBES, generator) for _ in "12")
        f = partial(equation.drift, t, x)
        change = f(other_a, b) - f(a, b)
        close = partial(torch.allclose, rtol=1e-3, atol=1e-4 * change.abs().max().item())
        is_affine = close(f((a + other_a) / 2, b) - f(a, b), change / 2)
        self.is_coupled = not close(f(other_a, other_b) - f(a, other_b), change)
        finite = [factor for factor in equation.game.control.factors if isinstance(factor, Finite)]
        self.is_linear = is_affine and not self.is_coupled and not finite

        # In an avoid tube that does not change with time, the lead only grows as time passes.
        now, then = (
            torch.column_stack(
                [equation.drift(s, x, a, b), equation.bounds(s, x).clip(t + torch.inf)]
            )
            for s in (t, t.flip(0))
        )
        self.ages = not equation.endless and (equation.objective.reaches or not now.allclose(then))
        v, p = solution.value_and_gradient(t, x)
        self._speed = (p * f(a, b)).sum(1).abs().mean().item()  # of the value, along paths
        self.rate = recipe.approach * max(self._speed / (v.std().item() + TINY), 1 / equation.T)
        widths = a.std(0).clamp_min(1e-6) * (1 if is_affine else 0.01)
        self._steps = torch.cat([torch.zeros_like(a[:1]), widths.diag()])  # for finite differences
        self._widths, self._spread, self._rounds = widths, a[: recipe.candidates], recipe.rounds
        if finite and finite[0].dim == equation.m:
            self._spread, self._rounds = finite[0].points, 0
        self._noise = torch.empty_like(a[: recipe.candidates]).normal_(generator=generator)
        if self.is_coupled:
            self._replies = b[: max(recipe.replies, 2 * equation.k)]
            self._to_slope = (self._replies[1:] - self._replies[:1]).pinverse().T  # least squares
            self._onto_disturbances = projection(equation.game.disturbance)

    @torch.no_grad()
    def __call__(self, t: Tensor, x: Tensor, nominal: Tensor, settings: Tensor) -> list[Tensor]:
        """The action (n, m), and whether training covered the point (n,).

        `settings` (n, 2) are the margin and the rate.
        """
        margin, rate = settings.unbind(1)
        equation, lead_of = self.equation, self.equation.objective.lead
        # Beyond the covered region the value is arbitrary. The domain's nearest state stands in.
        x, covered = equation.wrap(x), self.solution.covers(t, x)
        known = x.where(covered[:, None], x.clamp(equation.domain.lower, equation.domain.upper))
        v, p, optimal, worst = self.solution.decide(t, known)
        lead, slope = lead_of(v), lead_of(p)
        room = lead + (slope * (x - known)).sum(1).clamp_max(0) - margin
        allowance = rate * room
        if self.ages:  # gains with time do not count: the caller's clock may stand still
            h = TIME_STEP * equation.T * torch.where(t < equation.T / 2, 1.0, -1.0)
            ageing = (lead_of(self.solution.value(t + h, known)) - lead) / h
            allowance = allowance + ageing.clamp_max(0)

        def slack(actions: Tensor) -> Tensor:
            return self._least_rise(t, x, slope, worst, actions) + allowance[:, None]

        action, tolerance = self._on_tangent_plane(slack, nominal), 1e-3 * rate * room
        if not self.is_linear:
            action = self._searched(slack, nominal, [action, optimal], tolerance)
        is_safe = (room > 0) & (slack(action[:, None])[:, 0] >= -tolerance)
        return [action.where(is_safe[:, None], optimal), covered]

    def in_chunks(self, *columns: Tensor) -> list[Tensor]:
        """The same for any number of rows, in bounded memory."""
        chunks = zip(*(column.split(CHUNK) for column in columns), strict=True)
        return [torch.cat(parts) for parts in zip(*(self(*chunk) for chunk in chunks), strict=True)]

    def working_margin(self, safety: Safety) -> float:
        """The certified margin, raised to outweigh the errors that a hostile nominal can find.

        The certificate is for uniform starts, whereas a filter lets the state slide along the
        margin to wherever the value is most wrong. So that is tried, on paths from inside it.
        It also allows for the value's movement in one control period.
        """
        equation, recipe, lead_of = self.equation, self.recipe, self.equation.objective.lead
        generator = torch.Generator(equation.device).manual_seed(0)
        x = equation.sample(8 * recipe.trial_paths, generator)
        leads = lead_of(self.solution.value(torch.zeros_like(x[:, 0]), x))
        if not (certified := leads > safety.margin).any():
            return safety.margin
        x = x[certified][leads[certified].argsort()]
        x = x[len(x) // 10 :][: recipe.trial_paths]  # near the margin, but not certified by luck
        settings = x.new_tensor([safety.margin, self.rate]).expand(len(x), -1)
        whims = equation.random_actions(len(x), generator)[0]
        share = torch.linspace(0, 2, len(x)).clamp_max(1).to(x)[:, None]  # of spite, beside whim

        def hostile(t: Tensor, x: Tensor) -> Decision:
            own = self.solution.decide(t, x)
            spite = 2 * equation.game.control.centre - own.a
            return own._replace(a=self(t, x, whims.lerp(spite, share), settings)[0])

        steps = round(equation.T / safety.control_period)
        times, payoff = (
            even_times(torch.zeros_like(x[:, 0]), equation.T, steps),
            RunningPayoff(x[:, 0]),
        )
        for step in rollout(equation, hostile, times, x, None):
            payoff.bound(*equation.bounds(step.t, step.x))
        outcomes = lead_of(payoff.settle(equation.terminal(step.end))[0])
        shortfall = (safety.margin - outcomes).nan_to_num(0).max().item()
        least = self._speed * safety.control_period
        return max(safety.margin, least, recipe.safety_factor * shortfall)

    def _least_rise(self, t: Tensor, x: Tensor, slope: Tensor, worst: Tensor, a: Tensor) -> Tensor:
        """∇s·f for each of the actions a (n, K, m), against the worst reply to it; (n, K)."""

        def rises(b: Tensor) -> Tensor:
            """Replies (n or 1, K or 1, B, k) -> (n, K, B)."""
            shape = len(t), a.shape[1], b.shape[2]
            columns = t[:, None, None, None], x[:, None, None], a[:, :, None], b
            times, *rest = (column.expand(*shape, -1).flatten(0, 2) for column in columns)
            f = self.equation.drift(times[:, 0], *rest).reshape(len(t), -1, x.shape[1])
            return (f @ slope[..., None]).view(shape)

        least = rises(worst[:, None, None])[..., 0]
        if not self.is_coupled:
            return least
        # The set's far side along the slope in b is the worst if f is affine in b.
        disturbances = self.equation.game.disturbance
        probed = rises(self._replies[None, None])
        downhill = (probed[..., :1] - probed[..., 1:]) @ self._to_slope
        far = FAR * disturbances.half_width.max() * normalize(downhill, dim=2)
        extreme = self._onto_disturbances(disturbances.centre + far)
        return least.minimum(probed.amin(2)).minimum(rises(extreme[:, :, None])[..., 0])

    def _on_tangent_plane(self, slack: Slack, nominal: Tensor) -> Tensor:
        """The nearest admissible action whose linearised slack is not negative, if there is one.

        It is the projection of nominal + μ · (the slack's gradient), for the least such μ ≥ 0.
        """
        start, count = self.admissible(nominal), self.recipe.multipliers
        slacks = slack(start[:, None] + self._steps)
        gradient = (slacks[:, 1:] - slacks[:, :1]) / self._widths
        deficit = -slacks[:, :1]
        needed = (gradient * start).sum(1, keepdim=True) + deficit
        unconstrained = deficit.clamp_min(0) / gradient.square().sum(1, keepdim=True).add(TINY)
        rungs = torch.arange(count).to(nominal)
        tried = unconstrained * (2**rungs * 1.0001)
        for _ in range(1 + self.recipe.refinements):
            actions = self.admissible(nominal[:, None] + tried[..., None] * gradient[:, None])
            enough = (actions @ gradient[..., None])[..., 0] >= needed
            low = tried.where(~enough, unconstrained).amax(1, keepdim=True)
            high = tried.where(enough, tried[:, -1:]).amin(1, keepdim=True)
            tried = low + (high - low) * (rungs / (count - 1))
        return self.admissible(nominal + high * gradient)

    def _searched(
        self, slack: Slack, nominal: Tensor, guesses: list[Tensor], tolerance: Tensor
    ) -> Tensor:
        """The nearest safe action among the guesses and all over the set, then ever nearer it."""

        def nearest_safe(actions: Tensor) -> Tensor:
            distances = (actions - nominal[:, None]).square().sum(2)
            is_safe = slack(actions) >= -tolerance[:, None] / 2
            return closest(actions, distances.where(is_safe, torch.inf))

        start = self.admissible(nominal)
        spread = self._spread.expand(len(nominal), -1, -1)
        best = nearest_safe(torch.cat([torch.stack([start, *guesses], 1), spread], 1))
        pulls = torch.linspace(0, 1, len(self._noise)).to(nominal)[:, None]
        for level in range(self._rounds):
            gap = (nominal - best)[:, None]
            moves = pulls * (gap + gap.norm(dim=2, keepdim=True) * self._noise) / 3**level
            best = nearest_safe(self.admissible(best[:, None] + moves))
        return best
