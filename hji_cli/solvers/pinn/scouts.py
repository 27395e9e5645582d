"""Paths that try a plan of their own, so that training finds what no greedy path leads to."""

import torch
from torch import Tensor

from hji_cli.solvers.pinn.prizes import find_prizes
from hji_cli.solvers.pinn.solution import CollocationPoints, NetworkSolution
from hji_cli.solvers.pinn.starts import uniform

GAIN = 0.25  # of g's spread: what a plan must gain over the value to be kept
WEIGHT = 4.0  # of its points, beside the others
EFFORTS = 0.03, 2.0  # the least and most that steering to a prize is worth, over its gain


class Scouts:
    """The first n paths, whose `times` are (steps + 1, n). On each, one player leaves its policy.

    It opens by holding a random action, or else, if the game has prizes, steers to one.
    """

    def __init__(self, solution: NetworkSolution, times: Tensor, generator: torch.Generator):
        equation, (start, self.end), n = solution.equation, times[[0, -1]], times.shape[1]
        self.solution, self.n = solution, n
        self.held = equation.random_actions(n, generator)
        self.until = start + 1.5 * (self.end - start) * uniform(start, generator)
        index = torch.arange(n, device=start.device)
        self.by_disturbance = (index % 2 == 1) & bool(equation.k)
        prizes = find_prizes(equation)
        self.steering = 2 * n // 3 if len(prizes.gain) else 0
        if self.steering:
            self.goal, gain = (part[index[: self.steering] % len(part)] for part in prizes)
            self.by_disturbance[: self.steering], self.until[: self.steering] = gain < 0, torch.inf
            least, most = EFFORTS
            effort = least * (most / least) ** uniform(gain, generator)
            way = (self.goal - equation.domain.centre) / equation.domain.half_width
            self.pull = gain * effort * equation.T / (1 + way.square().sum(1))
            self.step = times.diff(dim=0).amax(0)[: self.steering]

    def policy(self, t: Tensor, x: Tensor) -> CollocationPoints:
        points, n = self.solution.greedy(t, x), self.n
        own = self._steered(t, x) if self.steering else self.held
        opening = t[:n] < self.until
        a, b = (
            torch.cat([plan.where((opening & who)[:, None], greedy[:n]), greedy[n:]])
            for plan, greedy, who in zip(
                own, (points.a, points.b), (~self.by_disturbance, self.by_disturbance), strict=True
            )
        )
        return points._replace(a=a, b=b)

    def judge(
        self, points: CollocationPoints, returns: Tensor, target: Tensor, paths: int
    ) -> tuple[Tensor, Tensor]:
        """Each point's weight, and whether v is pinned there. Scouts' returns go into `target`.

        A plan that beats the value shows it to be wrong, wherever that plan goes. Other scouts'
        points weigh 0. A prize needs pins, since the value without it has no residual either.
        """
        solution, weight = self.solution, torch.ones_like(target)
        rows = torch.arange(len(weight), device=weight.device).view(-1, paths)[:, : self.n]
        gain = solution.equation.objective.lead(returns[rows] - points.v[rows])
        gain = gain.where(~self.by_disturbance, -gain)
        better = (gain[0] > GAIN * solution.ansatz.spec.scales.g_spread) & (gain > 0)
        weight[rows] = WEIGHT * better.to(weight)
        target[rows] = returns[rows].where(better, target[rows])
        if len(kept := rows[better]):
            greedy = solution.greedy(points.t[kept], points.x[kept])
            points.a[kept], points.b[kept] = greedy.a, greedy.b
        beaten = torch.zeros_like(weight, dtype=torch.bool).index_fill(0, kept, True)
        return weight, beaten & bool(self.steering)

    def _steered(self, t: Tensor, x: Tensor) -> tuple[Tensor, ...]:
        """The actions that are greedy for pull·‖x − goal‖²/2τ, with τ the time to go."""
        n, half_width = self.steering, self.solution.equation.domain.half_width
        t, x = t[:n], x[:n]
        slope = self.pull / (self.end[:n] - t).maximum(self.step)
        p = slope[:, None] * (x - self.goal) / half_width**2
        steered = self.solution.greedy_actions(t, x, p)
        return tuple(torch.cat([a, held[n:]]) for a, held in zip(steered, self.held, strict=True))
