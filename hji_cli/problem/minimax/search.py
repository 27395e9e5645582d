"""The numerical minimax: try candidates all over the set, then refine the best few basins.

It uses values of L alone and a fixed number of steps, so kinks and jumps do not stop it.
"""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from hji_cli.problem.minimax.hamiltonian import ActionPoints, Group, Optimum, is_traced


class Follower(Protocol):
    """The plan of the player who moves second."""

    def solve(self, points: ActionPoints) -> Optimum: ...

    def way(self) -> str: ...


@dataclass
class Candidates:
    """Where one player's search looks."""

    actions: Tensor  # (K, size)
    radii: Tensor  # (K,): the first step from each
    neighbours: Tensor  # (K, few): indices of the nearest other candidates
    frames: Tensor  # (frames, continuous axes, size): directions of the steps, taken by turns


@dataclass
class Search:
    """Optimises one player's `group`. With an `answer`, each trial meets the other's best reply."""

    group: Group
    answer: Follower | None
    candidates: Candidates
    starts: int
    rounds: int
    misses_wells: bool = False  # at some probe, a narrow one that moves with the state

    def solve(self, points: ActionPoints) -> Optimum:
        """The optimal actions, and L there."""
        trials = self.candidates.actions
        costs = self._costs(points, trials[:, None].expand(-1, points.x.shape[0], -1))
        scale = costs.nan_to_num(posinf=-torch.inf).amax(0) - costs.amin(0)
        if self.candidates.frames.shape[1]:
            z, cost = self._refined(points, costs)
        else:
            cost, best = costs.min(0)
            z = trials[best]
        moves = points.hamiltonian.split(self.group, z)
        if self.answer is None:
            return Optimum(moves, points.hamiltonian.sign(self.group[0]) * cost, scale)
        reply = self.answer.solve(points.moved(moves))
        return Optimum(moves | reply.moves, reply.value, scale + reply.scale, reply.solvable)

    def way(self) -> str:
        way = "numerical search" if self.candidates.frames.shape[1] else "every action tried"
        way += " (it misses narrow wells that move: give the game a `minimax`)" * self.misses_wells
        return way if self.answer is None else f"{way}, against the reply ({self.answer.way()})"

    def width(self) -> int:
        """About how many numbers the search holds for each row."""
        axes, size = self.candidates.frames.shape[1:]
        return len(self.candidates.actions) * size + 2 * self.starts * axes * size

    def _refined(self, points: ActionPoints, costs: Tensor) -> tuple[Tensor, Tensor]:
        candidates, lowest = self.candidates, costs
        for neighbour in candidates.neighbours.T:
            lowest = torch.minimum(lowest, costs[neighbour])
        basins, chosen = costs.where(costs <= lowest, torch.inf), []
        for _ in range(self.starts):
            chosen.append(basins.min(0, keepdim=True).indices)
            basins = basins.scatter(0, chosen[-1], torch.inf)
        start = torch.cat(chosen)
        z, radius = candidates.actions[start], candidates.radii[start]
        cost = costs.gather(0, start)
        for count in range(self.rounds):
            before, frame = z, candidates.frames[count % len(candidates.frames)]
            z, cost = self._stepped(points, z, cost, radius[..., None] * frame[:, None, None])
            moved = (z - before).norm(dim=2)
            # On a line a failed step brackets the optimum. Else another frame may yet succeed.
            shrink, stretch = (3, 1) if len(frame) == 1 else (2, 2)
            radius = (stretch * moved).clamp(radius / shrink, 2 * radius)
            if count == self.rounds // 3:  # by now it is clear which basin is the deepest
                cost, best = cost.min(0, keepdim=True)
                z, radius = _picked(z, best), radius.gather(0, best)
        return z[0], cost[0]

    def _stepped(
        self, points: ActionPoints, z: Tensor, cost: Tensor, steps: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The best of z (starts, n, size), z ± each step, and the vertex of their parabolas."""
        around, around_cost = self._tried(points, z + torch.cat([steps, -steps]))
        ahead, behind = around_cost.chunk(2)
        curvature = (ahead + behind - 2 * cost).clamp_min(0)
        length = ((behind - ahead) / (2 * curvature)).nan_to_num(0).clamp(-2, 2)
        vertex = z + (length[..., None] * steps).sum(0, keepdim=True)
        vertex, vertex_cost = self._tried(points, vertex)
        cost, best = torch.cat([cost[None], vertex_cost, around_cost]).min(0, keepdim=True)
        return _picked(torch.cat([z[None], vertex, around]), best)[0], cost[0]

    def _tried(self, points: ActionPoints, trials: Tensor) -> tuple[Tensor, Tensor]:
        """Trials (few, starts, n, size), pulled into the set, and their costs."""
        trials = points.hamiltonian.project(self.group, trials.flatten(0, 2)).view(trials.shape)
        return trials, self._costs(points, trials.flatten(0, 1)).view(trials.shape[:3])

    def _costs(self, points: ActionPoints, trials: Tensor) -> Tensor:
        """What this player minimises, (K, n), at trials (K, n, size). NaN counts as the worst."""
        if not is_traced(trials):
            numbers = 2**19 if trials.is_cpu else 2**25  # bounds memory, and stays in cache
            count = max(1, numbers // (len(points) * (points.p.shape[1] + trials.shape[2])))
            if count < len(trials):
                return torch.cat([self._costs(points, part) for part in trials.split(count)])
        tried = points.with_trials(self.group, trials)
        values = tried.value() if self.answer is None else self.answer.solve(tried).value
        costs = values if points.hamiltonian.sign(self.group[0]) > 0 else -values
        return costs.nan_to_num(torch.inf, torch.inf).view(trials.shape[:2])


def _picked(z: Tensor, index: Tensor) -> Tensor:
    return z.gather(0, index[..., None].expand(*index.shape, z.shape[-1]))
