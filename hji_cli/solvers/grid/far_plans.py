"""Look beyond the policy's own paths, for places that a player could reach and would want to.

A policy can agree with its value and still never meet a reward that lies off the mesh. A plan is
open-loop: an action for each half of the horizon. One that wins in error only widens the margin.
"""

import copy
import math

import torch
from torch import Tensor

from hji_cli.paths import rollout
from hji_cli.problem.sets import ActionSet, Reals
from hji_cli.recipe.grid import GridRecipe
from hji_cli.solvers.grid.margin import beyond_domain, starts
from hji_cli.solvers.grid.solution import GridSolution
from hji_cli.solvers.solution import Decision

ELITES, GENERATIONS, REPLIES, WELLS = 16, 3, 32, 8
SMALLEST, LARGEST = 0.01, 10.0  # random actions, over the size of the set
FARTHEST = 32.0  # times as far as has been seen; a path that goes further has exploded


class FarPlans:
    """Plans are played without noise, through `times`. They are z (n, 2, unit_dim).

    `seen` (2, d) is how far beyond the domain the grid has already looked, in y.
    """

    def __init__(self, solution: GridSolution, times: Tensor, seen: Tensor, recipe: GridRecipe):
        self.solution, self.times, self.seen, self.recipe = solution, times, seen, recipe
        self.equation = equation = solution.equation
        self.generator = torch.Generator(equation.device).manual_seed(0)
        self.sets: dict[str, ActionSet] = {}  # of the players who have a choice
        given = copy.deepcopy([equation.game.control, equation.game.disturbance])
        for player, actions, crossing in zip("ab", given, self._crossing_sizes(), strict=True):
            sizes = crossing.split([factor.dim for factor in actions.factors])
            for factor, size in zip(actions.factors, sizes, strict=True):
                if isinstance(factor, Reals):
                    factor.half_width = size
            if actions.half_width.any():
                self.sets[player] = actions

    def _crossing_sizes(self) -> list[Tensor]:
        """For each of a and of b, how much of it moves the state by a half width in time T."""
        equation, n = self.equation, 64
        x, parts = equation.sample(n, self.generator), [equation.m, equation.k]
        usual = torch.cat(equation.random_actions(n, self.generator), 1)
        t, sizes = equation.T * self._random(n).abs(), usual.abs().mean(0)
        for j, nudge in enumerate(sizes.diag()):
            f = [equation.drift(t, x, *each.split(parts, 1)) for each in (usual, usual + nudge)]
            moved = ((f[1] - f[0]).abs().nanmean(0) * equation.T / equation.domain.half_width).max()
            sizes[j] /= moved if moved > 0 else 1
        return list(sizes.split(parts))

    def winning_paths(self) -> Tensor:
        """Those (steps + 1, n, d) that beat the policy by going further. The best comes first."""
        nothing = self.solution.reach.new_zeros(len(self.times), 0, self.equation.d)
        return torch.cat([nothing, *(self._winners(player) for player in self.sets)], 1)

    def _winners(self, player: str) -> Tensor:
        """Random plans, then an evolution strategy, then a match against the policy itself."""
        domain, other = self.equation.domain, next(iter(self.sets.keys() - {player}), None)
        n = self.recipe.plans // (3 ** max(self.equation.d - 2, 0) if other else 1)
        x, z = starts(self.solution, n, self.generator), self._random_plans(player, n)
        worthwhile = self.recipe.plan_gain * self.solution.value(0 * x[:, 0], x).std()
        # The other player's feedback is most of the cost, so it looks up only now and then.
        glance = len(self.times) // (4 if other else 1)
        gains, paths = self._gains(player, x, {player: z}, glance)
        wells, depths = self._wells(player, paths, worthwhile)
        for _ in range(GENERATIONS * (3 if len(wells) else 1) - 1):
            best = self._fittest(gains, paths, wells, depths)
            children = max(n // 4 // len(best), 8)
            x, z = (part[best].repeat_interleave(children, 0) for part in (x, z))
            size = 0.3 * self._random(len(x), 1) ** 2
            size[::children] = 0
            x = x + size * domain.half_width * self._random(*x.shape)
            x = x.clamp(domain.lower, domain.upper)
            z = z + size[..., None] * z.abs().amax((1, 2), True) * self._random(*z.shape)
            gains, paths = self._gains(player, x, {player: z}, glance)
        gains, best = gains.where(self._leaves(paths), -math.inf).topk(ELITES)
        x, z = x[best], z[best]
        if gains[0] <= worthwhile:
            return paths[:, :0]
        gains, paths = self._gains(player, x, {player: z}, 1)
        gains = gains - self._gains(player, x, {}, 1)[0].relu()
        if other:  # off the mesh its feedback is a guess, so it may reply with plans too
            plans = {player: z.repeat(REPLIES, 1, 1)}
            plans[other] = self._random_plans(other, REPLIES * ELITES)
            replied = self._gains(player, x.repeat(REPLIES, 1), plans, len(self.times))[0]
            gains = gains.minimum(replied.view(REPLIES, -1).amin(0))
        gains, order = gains.where(self._leaves(paths), 0).sort(descending=True)
        return paths[:, order[gains > worthwhile]]

    def _wells(self, player: str, paths: Tensor, least: Tensor) -> tuple[Tensor, Tensor]:
        """States (wells, d) within the paths' reach where the costs dip, and by how much.

        Random plans seldom meet a narrow well, but states are far cheaper to try than paths.
        """
        equation, domain, n = self.equation, self.equation.domain, self.recipe.scanned
        reached = paths[:, self._leaves(paths)].flatten(0, 1)
        if not len(reached):
            return reached, reached[:, 0]
        stride = self.recipe.well_width * domain.half_width
        rows = torch.randint(len(reached), (n,), generator=self.generator, device=paths.device)
        x = reached[rows] + stride * self._random(n, equation.d)
        x = x[self._leaves(x[None])]
        t = equation.T * self._random(len(x)).abs()
        a, b = (each.expand(len(x), -1) for each in equation.random_actions(1, self.generator))
        step, depths = stride * self._random(*x.shape).sign(), torch.zeros_like(t)
        for k, weight in ((0, 1), (-1, -2 / 3), (1, -2 / 3), (-2, 1 / 6), (2, 1 / 6)):
            at = x + k * step
            cost = equation.terminal(at) + equation.T / 4 * equation.running_cost(t, at, a, b)
            depths += weight * self._lead(player, cost)
        depths, kept = depths.nan_to_num(0, 0, 0), list[int]()
        left = depths.clone()
        while len(kept) < WELLS and len(left) and left.max() > least:
            kept.append(int(left.argmax()))
            left[((x - x[kept[-1]]).abs() < 3 * stride).all(1)] = 0
        return x[kept], depths[kept]

    def _fittest(self, gains: Tensor, paths: Tensor, wells: Tensor, depths: Tensor) -> Tensor:
        """The rows of the best plans, and of those that end nearest to each well, or pass it."""
        gains, unit = gains.where(self._leaves(paths), -math.inf), self.equation.domain.unit
        late = unit(paths.flip(0)[:: len(paths) // 8 or 1]).nan_to_num(0, 0, 0)
        misses = torch.cdist(late, unit(wells)[None].expand(len(late), -1, -1))
        misses = torch.stack([misses[0], misses.amin(0)])
        aimed = gains[:, None] - 2 * depths * misses
        return torch.cat([gains.topk(ELITES).indices, aimed.argmax(1).flatten()])

    def _lead(self, player: str, payoff: Tensor) -> Tensor:
        """The payoff, signed so that more is better for the player."""
        return self.equation.objective.lead(payoff if player == "a" else -payoff)

    def _gains(
        self, player: str, x: Tensor, plans: dict[str, Tensor], glance: int
    ) -> tuple[Tensor, Tensor]:
        """What the player gains over the value (n,), and the paths.

        Whoever has no plan follows the policy, which is asked every `glance` steps.
        """
        equation, decisions = self.equation, list[Decision]()
        halves: list[dict[str, Tensor]] = [{}, {}]
        for who, z in plans.items():
            for half, part in zip(halves, z.unbind(1), strict=True):
                half[who] = self.sets[who].embed(self.sets[who].project(part)).to(x)

        def policy(t: Tensor, x: Tensor) -> Decision:
            looks = len(decisions) % glance == 0
            decisions.append(self.solution.decide(t, x) if looks else decisions[-1])
            return decisions[-1]._replace(**halves[int(2 * t[0] >= equation.T)])

        times = self.times.to(x)[:, None].expand(-1, len(x))
        steps = list(rollout(equation, policy, times, x, None))
        end = steps[-1].end
        payoff = self.solution.value(times[-1], end) if equation.endless else equation.terminal(end)
        for step in reversed(steps):
            payoff = step.cost + (step.carry * payoff).where(step.carry > 0, 0)
            payoff = equation.bounds(step.t, step.x).clip(payoff)
        gains = self._lead(player, payoff - decisions[0].v)
        return gains.nan_to_num(*[-math.inf] * 3), torch.stack([x, *(step.end for step in steps)])

    def _leaves(self, paths: Tensor) -> Tensor:
        beyond = beyond_domain(self.solution.field.mesh.frame, paths)
        seen = self.seen[:, None]
        return (beyond > seen).any(0).any(1) & (beyond < FARTHEST * (1 + seen)).all(0).all(1)

    def _random_plans(self, player: str, n: int) -> Tensor:
        z = self.sets[player].sample_unit(2 * n, self.generator).view(n, 2, -1)
        z[::2, 1] = z[::2, 0]  # half of the plans keep one action
        sizes = SMALLEST * (LARGEST / SMALLEST) ** self._random(n, 1, 1).abs().sqrt()
        return z.to(sizes) * sizes

    def _random(self, *shape: int) -> Tensor:
        like = self.equation.domain.centre
        return like.new_empty(shape).uniform_(-1, 1, generator=self.generator)
