"""The admissible action nearest to a nominal one, of those that meet a barrier's condition."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import normalize

from hji_cli.analysis.feedback import example_points
from hji_cli.analysis.nearest import closest, projection
from hji_cli.problem.equation import Equation
from hji_cli.problem.sets import Finite
from hji_cli.recipe.filter import FilterRecipe
from hji_cli.solvers.solution import Decision

Slack = Callable[[Tensor], Tensor]  # actions (n, K, m) -> by how much each is safe, (n, K)
FAR = 100  # half widths from a set, where the nearest member is the farthest in that direction
TINY = 1e-30


class SafeActions:
    """Probes of the game choose the way: exact where f is affine in a, and else a search."""

    def __init__(self, equation: Equation, recipe: FilterRecipe):
        self.equation, self.recipe = equation, recipe
        self.admissible = projection(equation.game.control)
        generator = torch.Generator(equation.device).manual_seed(1)
        f = partial(equation.drift, *example_points(equation, recipe.probes))
        a, b = equation.random_actions(recipe.probes, generator)
        other_a, other_b = a.roll(1, 0), b.roll(1, 0)
        change = f(other_a, b) - f(a, b)
        close = partial(torch.allclose, rtol=1e-3, atol=1e-4 * change.abs().max().item())
        is_affine = close(f((a + other_a) / 2, b) - f(a, b), change / 2)
        self.is_coupled = not close(f(other_a, other_b) - f(a, other_b), change)
        finite = [factor for factor in equation.game.control.factors if isinstance(factor, Finite)]
        self.is_linear = is_affine and not self.is_coupled and not finite

        self._widths = a.std(0).clamp_min(1e-6) * (1 if is_affine else 0.01)
        self._steps = torch.cat([torch.zeros_like(a[:1]), self._widths.diag()])  # for differences
        self._spread, self._rounds = a[: recipe.candidates], recipe.rounds
        if finite and finite[0].dim == equation.m:
            self._spread, self._rounds = finite[0].points, 0
        self._noise = torch.empty_like(a[: recipe.candidates]).normal_(generator=generator)
        if self.is_coupled:
            self._replies = b[: max(recipe.replies, 2 * equation.k)]
            self._to_slope = (self._replies[1:] - self._replies[:1]).pinverse().T  # least squares
            self._onto_disturbances = projection(equation.game.disturbance)

    def nearest(
        self, t: Tensor, x: Tensor, own: Decision, allowance: Tensor, nominal: Tensor
    ) -> Tensor:
        """The nearest a (n, m) with p·f ≥ −allowance (n,) for every b; if none, the optimal one.

        p and the optimal actions are `own`'s, with p pointing to where the control is safer.
        """

        def slack(actions: Tensor) -> Tensor:
            return self._least_rise(t, x, own.p, own.b, actions) + allowance[:, None]

        action, tolerance = self._on_tangent_plane(slack, nominal), 1e-3 * allowance.abs()
        if not self.is_linear:
            action = self._searched(slack, nominal, [action, own.a], tolerance)
        return action.where(slack(action[:, None]) >= -tolerance[:, None], own.a)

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
