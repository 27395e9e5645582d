"""Whether a tube's controller fails from given starts, against several opponents."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from hji_cli.analysis.play import is_noisy
from hji_cli.paths import Step, brownian, even_times, gradient, rollout
from hji_cli.solvers.solution import Decision, Solution
from hji_cli.work import Work

ATTACKS = {
    "policy": "the solution's own disturbance",
    "pursuit": "one that looks ahead at the sets and ignores the value",
    "feint": "an extreme action held for a random time",
}
BATCH = 8192  # paths
LEG = 8  # steps, after which the paths that are decided are dropped


class Undecided(NamedTuple):
    """The paths that are still undecided."""

    start: Tensor  # which one each came from, (n,)
    x: Tensor  # (n, d)
    span: Tensor  # how long a feint lasts, or how far a pursuit looks ahead, (n,)
    extreme: Tensor  # the feint's action, (n, k)


class Attacker:
    """Plays from t = 0 to T, with the actions held over each of `steps` control periods."""

    def __init__(self, solution: Solution, x: Tensor, generator: torch.Generator):
        """x (n, d) are a few typical states."""
        self.solution, self.equation, self.generator = solution, solution.equation, generator
        self.attacks = list(ATTACKS) if self.equation.k else ["policy"]
        self.noisy = is_noisy(self.equation, x.new_zeros(len(x)), x)
        self.path_steps = 0  # taken so far, by all paths together
        work = Work.of(lambda: [self._wins(x, attack, 1) for attack in self.attacks], len(x))
        self.seconds_per_step = work.per_row / len(self.attacks)  # of one path

    @torch.no_grad()
    def failures(self, x: Tensor, steps: int) -> Tensor:
        """Whether any attack defeats the control, from each of the states x (n, d)."""
        failed = torch.zeros(len(x), dtype=torch.bool, device=x.device)
        for attack in self.attacks:
            for part in (~failed).nonzero()[:, 0].split(BATCH * (32 if x.is_cuda else 1)):
                if len(part):
                    failed[part] = ~self._wins(x[part], attack, steps)
        return failed

    def _wins(self, x: Tensor, attack: str, steps: int) -> Tensor:
        equation, t = self.equation, x.new_zeros(len(x))
        span = equation.T * torch.empty_like(t).uniform_(generator=self.generator) ** 2
        paths = Undecided(torch.arange(len(x), device=x.device), x, span, x[:, :0])
        if attack == "feint":
            slope = torch.empty_like(x).normal_(generator=self.generator)
            paths = paths._replace(
                extreme=self.solution.greedy_actions(t, x, slope / equation.domain.half_width)[1]
            )
        times = even_times(t[:1], equation.T, steps)
        noise = brownian(equation, self.generator) if self.noisy else None
        wins = torch.zeros_like(t, dtype=torch.bool)
        won, lost = self._decided(t, x)
        for first in range(0, steps, LEG):
            wins[paths.start[won]] = True
            paths = Undecided(*(column[~(won | lost)] for column in paths))
            won = lost = torch.zeros_like(paths.start, dtype=torch.bool)
            if not len(won):
                break
            leg = times[first : first + LEG + 1].expand(-1, len(won))
            for step in rollout(equation, partial(self._act, attack, paths), leg, paths.x, noise):
                arrived, crashed = self._decided(step.t + step.dt, step.end)
                lost = lost | (~won & (crashed | self._grazes(step)))
                won = won | (arrived & ~lost)
                step.end = step.end.where(~(won | lost)[:, None], step.x)
                self.path_steps += len(won)
            paths = paths._replace(x=step.end)
        wins[paths.start[won if equation.objective.reaches else ~lost]] = True
        return wins

    def _act(self, attack: str, paths: Undecided, t: Tensor, x: Tensor) -> Decision:
        equation, own = self.equation, self.solution.decide(t, x)
        if attack == "feint":
            return own._replace(b=paths.extreme.where((t < paths.span)[:, None], own.b))
        if attack == "pursuit":
            ahead = paths.span.minimum(equation.T - t)

            def foreseen(t: Tensor, x: Tensor) -> Tensor:
                there = equation.wrap(x + equation.drift(t, x, own.a, own.b) * ahead[:, None])
                return equation.bounds(t + ahead, there).clip(torch.full_like(t, torch.inf))

            return own._replace(b=self.solution.greedy_actions(t, x, gradient(foreseen, t, x))[1])
        return own

    def _decided(self, t: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """Whether the control has won at each point, and whether it has lost. NaN loses."""
        lower, upper = self.equation.bounds(t, x)
        assert upper is not None
        lost = ~x.sum(1).isfinite()
        if not self.equation.objective.reaches:
            return torch.zeros_like(lost), lost | ~(upper > 0)
        if lower is not None:
            lost |= ~(lower <= 0)
        return (upper <= 0) & ~lost, lost

    def _grazes(self, step: Step[Decision]) -> Tensor:
        """Whether the path meets the obstacle between the step's two ends."""
        if not self.equation.objective.avoids:
            return torch.zeros_like(step.t, dtype=torch.bool)
        obstacle = partial(self.equation.call, "obstacle")
        if not self.noisy:
            return obstacle(step.t + step.dt / 2, step.middle) < 0
        draw = torch.empty_like(step.t).uniform_(generator=self.generator)
        return draw < step.crossing(obstacle).chance
