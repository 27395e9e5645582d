"""When the training's paths start and end, and where their steps fall."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from hji_cli.paths import Actions
from hji_cli.problem.equation import Equation
from hji_cli.solvers.pinn.derived import time_pieces
from hji_cli.solvers.pinn.drift_rates import closed_loop_rates, own_clock_step
from hji_cli.solvers.pinn.starts import uniform
from hji_cli.solvers.settings import Settings

JUST_AFTER = 1e-5  # of the horizon: a node this far past a jump is on its later side


class PathTimes:
    """For paths of so many `steps` under the `policy`. `layer` is the width of one at T, or 0.

    They are cut short where steps that reach T would be too long for the closed loop.
    """

    def __init__(
        self,
        equation: Equation,
        settings: Settings,
        steps: int,
        policy: Callable[[Tensor, Tensor], Actions],
        layer: float,
        generator: torch.Generator,
    ):
        self.equation, self.pinn, self.kinds = equation, settings.recipe.pinn, settings.recipe.kinds
        self.returns = settings.recipe.returns
        self.steps, self.policy, self.layer, self.generator = steps, policy, layer, generator
        self.longest = math.inf  # of T
        if layer or equation.endless:
            self.longest_steps = self.kinds.stride / closed_loop_rates(equation, policy)[0]
            self.longest = (steps - 1) * self.longest_steps.min().item() / equation.T
        self.carry_steps = 0

    def draw(self, n: int, by_returns: bool, fidelity: float) -> Tensor:
        """The nodes of n paths, (steps + 1, n). Each has its own phase, so all times are met."""
        equation, pinn, kinds = self.equation, self.pinn, self.kinds
        like = equation.domain.lower.new_empty(n)
        start, choice = uniform(like, self.generator), uniform(like, self.generator)
        if equation.endless:
            most = kinds.longest_discounted if equation.discount else 1.0
            if by_returns and equation.objective.has_exit:  # a long step may miss a small exit
                first, last = kinds.exit_span
                most = kinds.longest_to_exit
                self.longest = min(self.longest, first + fidelity * (last - first))
            least = kinds.shortest * min(most, 1.0, 4 * self.longest)
            end = self._log_uniform(like, least, most)
            end[choice < kinds.full_share] = min(most, 1.0)
            end = end.where(choice < kinds.carried_share, end.clamp_max(self.longest))
            start = (end - self.longest).relu()
        else:
            if self.layer:
                in_layer = 1 - self._log_uniform(like, self.layer / equation.T, 1.0)
                start = in_layer.where(choice < kinds.layer_share, start)
            late_share = self.returns.late_share if by_returns else pinn.late_share
            start = start * (choice < (kinds.layer_late_share if self.layer else late_share))
            end = (start + self.longest).clamp_max(1)
        if self.longest < (end.max() if equation.endless else 1):
            self.carry_steps = kinds.carry_steps
        jumps = self._at_jumps(like)[: self.steps // 2]
        nodes = torch.arange(self.steps - len(jumps) + 1).to(like)[:, None]
        share = ((nodes - uniform(like, self.generator)) / (len(nodes) - 2)).clamp(0, 1)
        times = start.lerp(end, share)
        if jumps:
            times = torch.cat([times, torch.stack(jumps).clamp(start, end)]).sort(0).values
        return equation.T * times

    def carried(self, x: Tensor, until: Tensor) -> Tensor:
        """The starts of short paths, some moved to about where play from t = 0 is by then."""
        if not self.carry_steps:
            return x
        if not self.equation.endless:  # the domain itself matters at late times too
            until = until * (uniform(x, self.generator) < self.kinds.carried_share)
        dt = (until[:, None] / self.carry_steps).minimum(self.longest_steps)
        for step in range(self.carry_steps):
            t = until * (step / self.carry_steps)
            x = own_clock_step(self.equation, t, x, self.policy(t, x), dt, self.generator)
        return x

    def _at_jumps(self, like: Tensor) -> list[Tensor]:
        """Nodes, as shares of T, at both ends of each brief piece of the horizon and inside it."""
        T, nodes = self.equation.T, []
        for start, end in time_pieces(self.equation):
            if end - start < 2 * T / self.steps:
                inside = start + (end - start) * uniform(like, self.generator)
                nodes += [
                    inside,
                    *(torch.full_like(like, t + JUST_AFTER * T) for t in (start, end)),
                ]
        return [node / T for node in nodes]

    def _log_uniform(self, like: Tensor, least: float, most: float) -> Tensor:
        return most * min(1.0, least / most) ** uniform(like, self.generator)
